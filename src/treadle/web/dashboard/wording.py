"""Numbers, times and long text, as people read them."""

from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

from treadle.model.text import counted, memory

NOTHING = "\N{EN DASH}"
CONSEQUENCES = {
    "retry": "",
    "cancel": "Any jobs that depend on a cancelled job are cancelled too.",
    "delete": "This cannot be undone, and any jobs that wait for a deleted job are cancelled.",
}
RETRY_ALL_LEAVES = "Those that wait for a failed or cancelled job outside this list are left."
_UNITS = ((86_400, "d"), (3600, "h"), (60, "min"), (1, "s"), (0.001, "ms"))


def number(value: float | None) -> str:
    """Format a whole number in full, and a fraction to about three digits."""
    if value is None:
        return NOTHING
    if isinstance(value, int):
        return f"{value:,}"
    return f"{value:,.0f}" if abs(value) >= 99.95 else f"{value:.3g}"


def compact(value: float) -> str:
    for size, suffix in ((1e9, "B"), (1e6, "M"), (1e3, "k")):
        if value >= size * 0.9995:
            return number(value / size) + suffix
    return number(value)


def per_second(rate: float) -> str:
    return f"{compact(rate)}/s"


def per_minute(rate: float) -> str:
    return f"{compact(rate)}/min"


def duration(seconds: float | None) -> str:
    if seconds is None:
        return NOTHING
    if seconds < 0.001:
        return "<1 ms" if seconds > 0 else "0"
    size, unit = next(each for each in _UNITS if seconds >= each[0])
    amount = seconds / size
    return f"{amount:,.0f} {unit}" if amount >= 10 else f"{round(amount, 1):g} {unit}"


def relative(moment: datetime) -> str:
    ahead = (moment - datetime.now(UTC)).total_seconds()
    if abs(ahead) < 1:
        return "now"
    size, unit = next(each for each in _UNITS if abs(ahead) >= each[0])
    amount = f"{int(abs(ahead) / size):,} {unit}"
    return f"in {amount}" if ahead > 0 else f"{amount} ago"


def cut(text: str, most: int = 160) -> str:
    return text if len(text) <= most else text[: most - 1] + "…"


def exact(name: str) -> str:
    """Return a name unchanged, or as a Python literal if a page would make it look like another name."""
    looks_like_a_literal = name.startswith(("'", '"')) and name[0] == name[-1]
    is_plain = name.isprintable() and name == " ".join(name.split()) and not looks_like_a_literal
    return name if is_plain else repr(name).replace("  ", " \\x20")


def named(kind: str, name: str) -> str:
    """Name the object of an action, as in "the queue mail". Every question and message does it this way."""
    return f"the {kind} {exact(name)}"


def cut_middle(text: str, most: int = 20_000) -> str:
    """Shorten a text by leaving out its middle. This suits tracebacks, where both ends matter."""
    if len(text) <= most:
        return text
    return f"{text[: most // 2]}\n… {len(text) - most:,} characters left out …\n{text[-most // 2 :]}"


FILTERS: dict[str, Callable[..., Any]] = {
    each.__name__: each
    for each in (number, compact, counted, duration, relative, memory, exact, cut, cut_middle)
}
