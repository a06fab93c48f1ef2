"""Spares the garbage collector the crowds that group commit makes.

A request that never waits is freed before the collector sees it. One that waits for a commit keeps
about a hundred objects alive, so a crowd of them sets off collection after collection that finds
nothing, and promotes enough to set off full ones, which stop the process for tens of milliseconds.
"""

import gc

_PYTHONS_OWN = (700, 2000)
"""The first threshold before and since Python 3.13. Any other is the user's, and is left alone."""
_ROOMY = 20_001
"""Odd, so that it is not taken for one that the user sets meanwhile."""


class Collector:
    def __init__(self) -> None:
        self._usual: int | None = None

    def make_room(self) -> None:
        if (threshold := gc.get_threshold()[0]) in _PYTHONS_OWN:
            self._usual = threshold
            gc.set_threshold(_ROOMY)

    def restore(self) -> None:
        """Called every two seconds even under load, so that real garbage is never left for long."""
        if self._usual and gc.get_threshold()[0] == _ROOMY:
            gc.set_threshold(self._usual)
        self._usual = None
