"""When a schedule ticks: cron lines, intervals and time zones."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, tzinfo
from functools import cache
from itertools import islice, takewhile
from zoneinfo import ZoneInfo, available_timezones

from cronsim import CronSim, CronSimError

from bgtasks.errors import did_you_mean
from bgtasks.tasks import units

MOST_MISSED = 1000

_SHORTHANDS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
_DAYS = ("sunday", "monday", "tuesday", "wednesday", "thursday", "friday", "saturday")
_MONTHS = (
    *("january", "february", "march", "april", "may", "june", "july", "august"),
    *("september", "october", "november", "december"),
)
_FIELDS = {"second": 60, "minute": 60, "hour": 24, "day": 31, "month": 12, "weekday": 7}


@dataclass(frozen=True, slots=True)
class Timing:
    cron: str | None
    every: float | None
    timezone: str
    missed: str

    @classmethod
    def parse(cls, cron: object, every: object, timezone: object, missed: object) -> "Timing":
        if (cron is None) == (every is None):
            raise ValueError("A schedule needs either cron= or every=, and not both.")
        return cls(
            None if cron is None else _clean_cron(cron),
            None if every is None else units.positive_seconds("every", every),
            _clean_zone(timezone),
            units.choice("missed", missed, ("once", "skip", "all")),
        )

    def first_after(self, now: float) -> float:
        return now + self.every if self.every else next(self._cron_ticks(now))

    def catch_up(self, due: float, now: float) -> tuple[list[float], float]:
        """The latest ticks from the one at `due` up to now, and the tick after them."""
        if self.every:
            count = int((now - due) / self.every) + 1
            passed = range(max(0, count - MOST_MISSED), count)
            return [due + n * self.every for n in passed], due + count * self.every
        later = takewhile(lambda tick: tick <= now, self._cron_ticks(due))
        ticks = [due, *islice(later, MOST_MISSED)]
        if len(ticks) > MOST_MISSED:
            ticks = sorted(islice(self._cron_ticks(now, reverse=True), MOST_MISSED))
        return ticks, self.first_after(now)

    def _cron_ticks(self, start: float, *, reverse: bool = False) -> Iterator[float]:
        """The ticks after `start`; in reverse, those at or before it."""
        *second, minute, hour, day, month, weekday = str(self.cron).split()
        # cronsim runs a fixed time once across a clock change only if the line has five fields,
        # so seconds are added here.
        offsets = sorted(_seconds(second[0]) if second else [0], reverse=reverse)
        origin = datetime.fromtimestamp(start + (60 if reverse else -60), _zone(self.timezone))
        for moment in CronSim(f"{minute} {hour} {day} {month} {weekday}", origin, reverse=reverse):
            for offset in offsets:
                # In the repeated autumn hour, cronsim can give a time that has passed.
                if ((tick := moment.timestamp() + offset) <= start) == reverse:
                    yield tick


@cache
def _seconds(field: str) -> list[int]:
    return [int(second) for second in CronSim(f"{field} * * * *", datetime.now(UTC)).minutes]


def _zone(name: str) -> tzinfo:
    return UTC if name == "UTC" else ZoneInfo(name)


@cache
def _zone_names() -> dict[str, str]:
    return {name.lower(): name for name in available_timezones()}


def _clean_zone(zone: object) -> str:
    text = str(zone).strip().replace(" ", "_").lower()
    if text in ("utc", "z"):
        return "UTC"
    if name := _zone_names().get(text):
        return name
    in_city = [name for key, name in _zone_names().items() if key.endswith(f"/{text}")]
    hint = did_you_mean(min(in_city) if in_city else text, _zone_names().values())
    raise ValueError(
        f"timezone={zone!r} is not a time zone.{hint} Use an IANA name, such as 'Europe/Berlin'."
    )


def _clean_cron(line: object) -> str:
    try:
        return _read_cron(units.label("cron", " ".join(str(line).lower().split())))
    except (ValueError, CronSimError) as error:
        raise ValueError(
            f"cron={line!r} cannot be used: {error}{'' if str(error)[-1] in '.?' else '.'} A line "
            "is 'minute hour day month weekday', such as '30 2 * * mon-fri'."
        ) from None


def _read_cron(text: str) -> str:
    if text.startswith("@") or text.isalpha():
        if (shorthand := f"@{text.removeprefix('@')}") not in _SHORTHANDS:
            raise ValueError(f"it is no known shorthand.{did_you_mean(shorthand, _SHORTHANDS)}")
        return _SHORTHANDS[shorthand]
    text = re.sub(r" ?([,/-]) ?", r"\1", text).replace("?", "*")
    fields = re.sub(r"[a-z]{3,}", _short_name, text).split()
    if len(fields) not in (5, 6):
        raise ValueError(f"it has {len(fields)} fields, not 5 (or 6, with seconds first)")
    fields[-1] = re.sub(r"\b(mon|tue|wed|thu|fri|sat|[1-6])-(sun|0)\b", r"\1-7", fields[-1])
    for field, (unit, span) in zip(fields[::-1], reversed(_FIELDS.items()), strict=False):
        if any(int(step) > span for step in re.findall(r"/(\d+)", field)):
            raise ValueError(
                f"the {unit} field starts over after {span}, so {field!r} would not keep its "
                "interval. Use every= for that"
            )
    clean = " ".join(fields)
    if next(CronSim(clean, datetime.now(UTC)), None) is None:
        raise ValueError("no date matches it")
    return clean


def _short_name(word: re.Match[str]) -> str:
    if any(name.startswith(word[0]) for name in _DAYS + _MONTHS):
        return word[0][:3]
    hint = did_you_mean(word[0], [*_DAYS, *_MONTHS, *(name[:3] for name in _DAYS + _MONTHS)])
    raise ValueError(f"{word[0]!r} is no day or month.{hint}")
