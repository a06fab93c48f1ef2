"""Measures bgtasks against its peers and against itself. Run it with `make bench`."""
