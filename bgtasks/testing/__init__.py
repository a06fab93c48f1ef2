"""Test an app's jobs with no store, no waiting, and nothing running until it is asked to."""

from bgtasks.testing.clock import ManualClock
from bgtasks.testing.jobs import BackgroundJobs

__all__ = ["BackgroundJobs", "ManualClock"]
