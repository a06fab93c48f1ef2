"""What a task is, apart from running it: its options, parameters and stored values."""
