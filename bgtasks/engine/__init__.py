"""Runs jobs: one module for each loop, and for each decision made above the store."""
