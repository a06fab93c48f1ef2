"""An estimate of the unfinished jobs, good enough to enforce `max_depth` without a query."""

from bgtasks.errors import StoreUnavailable


class Depth:
    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._base = 0
        self.admitted = 0
        self.settled = 0
        """How many of the admitted jobs have reached the store, or never will."""
        self.claimed = 0

    def admit(self, jobs: int) -> None:
        if jobs and self._base + self.admitted - self.claimed + jobs > self._limit:
            raise StoreUnavailable(
                f"The store is at max_depth, {self._limit:,} waiting jobs. Let workers catch up, "
                "or raise Supervisor(max_depth=)."
            )
        self.admitted += jobs

    def mark(self) -> int:
        """Take this before counting the store's waiting jobs, and give it to `correct`."""
        return self.settled - self.claimed

    def correct(self, waiting: int, mark: int) -> None:
        self._base = waiting - mark
