"""What bgtasks does for other libraries. None of them is imported unless the app uses it."""
