from bgtasks.testing import ManualClock as ManualClock
