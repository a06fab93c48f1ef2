"""The bars of the overview's chart: how attempts ended, over the last hour or day."""

from collections import Counter
from dataclasses import dataclass
from datetime import datetime

from bgtasks.engine.engine import Engine
from bgtasks.engine.infos import as_datetime

SPANS = {"hour": (60, 60), "day": (72, 20 * 60)}
"""How many bars, and the seconds in each."""


@dataclass(frozen=True, slots=True)
class Chart:
    bars: dict[datetime, Counter[str]]
    """By their start, oldest first: attempts by outcome."""
    seconds: int
    totals: Counter[str]
    top: int
    """The end of the scale: a round number that no bar passes."""


async def chart(engine: Engine, span: str) -> Chart:
    count, seconds = SPANS[span]
    now = int(engine.clock.now())
    starts = range((now // seconds - count + 1) * seconds, now + 1, seconds)
    bars: dict[int, Counter[str]] = {start: Counter() for start in starts}
    for minute, outcome, amount in await engine.run(engine.tallies.minutes(starts[0], now)):
        bars[minute // seconds * seconds][outcome] += int(amount)
    return Chart(
        {as_datetime(start): bar for start, bar in bars.items()},
        seconds,
        sum(bars.values(), Counter[str]()),
        _round_up(max(bar.total() for bar in bars.values())),
    )


def _round_up(amount: int) -> int:
    """To a number whose half, the middle of the scale, is whole too."""
    power: int = 10 ** (len(str(amount)) - 1)
    steps = (step * power for step in (1, 2, 3, 4, 5, 6, 8, 10))
    return next(top for top in steps if top >= amount and top % 2 == 0)
