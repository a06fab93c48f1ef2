"""Values as short text for people, the same in the dashboard and on the command line."""

from bgtasks.records import Progress

_UNITS = (("d", 86400), ("h", 3600), ("min", 60), ("s", 1))
_DONE = {"retry": "Retried", "cancel": "Cancelled", "delete": "Deleted"}


def clip(text: str, limit: int) -> str:
    """Long text loses its middle, because a traceback says most at its two ends."""
    if len(text) <= limit:
        return text
    half = limit // 2
    return f"{text[:half]} … {len(text) - 2 * half:,} characters left out … {text[-half:]}"


def duration(seconds: float) -> str:
    """To the two largest units, as in "2 h 5 min"."""
    if seconds < 1:
        return f"{max(seconds, 0) * 1000:.0f} ms"
    if seconds < 60:
        return f"{round(seconds, 1):g} s"
    parts: list[str] = []
    rest = int(seconds)
    for unit, length in _UNITS:
        amount, rest = divmod(rest, length)
        if amount or parts:
            parts.append(f"{amount} {unit}" if amount else "")
    return " ".join(parts[:2]).strip()


def relative(seconds_ahead: float) -> str:
    for unit, length in _UNITS:
        if amount := int(abs(seconds_ahead) // length):
            return f"in {amount} {unit}" if seconds_ahead > 0 else f"{amount} {unit} ago"
    return "now"


def number(amount: float) -> str:
    return f"{amount:,.0f}" if amount == int(amount) else f"{amount:,.2f}"


def progress(report: Progress) -> str:
    amount = number(report.done) + (f" of {number(report.total)}" if report.total else "")
    return f"{amount} · {report.message}" if report.message else amount


def counted(amount: int, noun: str) -> str:
    return f"{amount:,} {noun}{'' if amount == 1 else 's'}"


def changed(action: str, jobs: int) -> str:
    return f"{_DONE[action]} {counted(jobs, 'job')}."


def paused(noun: str, name: str, is_paused: bool) -> str:
    return f"{'Paused' if is_paused else 'Resumed'} the {noun} {name.strip()}."
