"""Breaks real processes and stores under load, and checks a ledger. Run it with `make chaos`."""
