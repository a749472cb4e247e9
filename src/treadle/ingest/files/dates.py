"""Dates and times in a table, as people and spreadsheets write them."""

import re
import reprlib
from contextlib import suppress
from datetime import date, datetime, time, timedelta, timezone
from functools import lru_cache

from dateutil import parser

from treadle.ingest.files.ambiguity import AmbiguousCell
from treadle.model.errors import InvalidArguments

_DAY_FIRST, _MONTH_FIRST = "day", "month"
_TIME_OF_DAY = re.compile(r"(?i)\d\d?:\d\d(:\d\d([.,]\d+)?)?\s*([AP]M)?\s*(UTC|GMT)?\s*([+-]\d[\d:]*)?")
_ZONE_BEFORE_OFFSET = re.compile(r"(?:UTC|GMT)\s*(?=[+-]\d)")
_ENGLISH = parser.parserinfo()


class Dates:
    """Reads one column of dates. It learns whether the day or the month comes first, and requires that order."""

    def __init__(self, date_format: str | None) -> None:
        self._format = date_format
        self._order: str | None = None

    def day(self, text: str) -> date:
        if (moment := self.moment(text)).time() != time():
            raise InvalidArguments(f"{reprlib.repr(text)} has a time of day, which a date would lose")
        return moment.date()

    def moment(self, text: str) -> datetime:
        if self._format:
            with suppress(ValueError, re.error):
                return datetime.strptime(text, self._format)
        with suppress(ValueError):
            return datetime.fromisoformat(text.replace("/", "-", 2))
        if self._format:
            raise InvalidArguments(f"{reprlib.repr(text)} is not a date like {self._format}")
        readings = _readings(text)
        if len(set(readings.values())) == 1 < len(readings):
            return readings[_DAY_FIRST]
        if self._order is None and len(readings) > 1:
            raise AmbiguousCell(
                f"no date in the column shows whether {reprlib.repr(text)} has the day or the month first. "
                "Give --date-format, such as %d/%m/%Y or %m/%d/%Y",
                lambda: self._order is not None,
            )
        self._order = self._order or next(iter(readings))
        if self._order not in readings:
            raise InvalidArguments(
                f"{reprlib.repr(text)} does not have the {self._order} first, as other dates in the column do"
            )
        return readings[self._order]


@lru_cache(4096)
def _readings(text: str) -> dict[str, datetime]:
    """What the text means in each order of day and month that it can have.

    dateutil guesses at what is missing or out of place, so its answer is checked against the numbers in the text.
    """
    try:
        # dateutil would read GMT+2 as two hours behind GMT, and GMT +2 as GMT.
        moment = parser.parse(_ZONE_BEFORE_OFFSET.sub("", text), tzinfos=_zone)
    except KeyError as zone:
        raise InvalidArguments(
            f"the time zone {zone} has no fixed meaning. Write its offset, such as +01:00"
        ) from None
    except (ValueError, ArithmeticError):
        raise _not_a_date(text) from None
    day_part = _TIME_OF_DAY.sub(" ", text, count=1)
    digits = re.findall(r"\d+", day_part)
    numbers, year, month, day = list(map(int, digits)), moment.year, moment.month, moment.day
    names_month = any(_ENGLISH.month(word) for word in re.findall(r"[A-Za-z]+", day_part))
    if len(digits) + names_month != 3:
        raise _not_a_date(text)
    if f"{year:04}" not in digits:
        raise InvalidArguments(
            f"{reprlib.repr(text)} has no four-digit year, so its century is unknown. "
            "Give --date-format, such as %d/%m/%y"
        )
    if numbers in ([year, month, day], [day, year], [year, day]):
        return {_DAY_FIRST: moment, _MONTH_FIRST: moment}
    if numbers == [month, day, year]:
        swapped = {_DAY_FIRST: moment.replace(month=day, day=month)} if day <= 12 else {}
        return {_MONTH_FIRST: moment} | swapped
    if numbers == [day, month, year]:
        return {_DAY_FIRST: moment}
    raise _not_a_date(text)


def _zone(name: str | None, offset: int | None) -> timezone | None:
    if name and offset is None:
        raise KeyError(name)
    return None if offset is None else timezone(timedelta(seconds=offset))


def _not_a_date(text: str) -> InvalidArguments:
    return InvalidArguments(
        f"{reprlib.repr(text)} is not a date with a day, a month and a year. "
        "For another form, give --date-format, such as %d/%m/%Y"
    )
