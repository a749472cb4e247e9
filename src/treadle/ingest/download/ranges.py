"""Byte ranges: which of them may be joined (RFC 9110), and how to share them among connections."""

import re
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from itertools import pairwise

import msgspec

SMALLEST_PART = 256 * 1024
CONTENT_RANGE = re.compile(r"bytes (\d{1,18})-(\d{1,18})/(\d{1,18})", re.ASCII | re.IGNORECASE)
STRONG_ETAG = re.compile(r'"[!#-~]*"')


class Version(msgspec.Struct, frozen=True):
    """Identifies one version of a remote file. Parts may be joined only if their versions are equal."""

    place: str  # where redirects led: a validator means nothing at another address
    validator: str
    size: int


class Span(msgspec.Struct, array_like=True):
    """The bytes from `start` up to, but not including, `end`."""

    start: int
    end: int

    def __len__(self) -> int:
        return self.end - self.start


def sent_range(headers: Mapping[str, str]) -> tuple[Span, int] | None:
    """The bytes that a 206 response holds, and the size of the whole file. None if it does not say both."""
    if not (match := CONTENT_RANGE.fullmatch(headers.get("content-range", ""))):
        return None
    first, last, size = map(int, match.groups())
    return (Span(first, last + 1), size) if first <= last < size else None


def version_in(place: str, size: int, headers: Mapping[str, str]) -> Version | None:
    """The version that a response holds, or None if its bytes cannot safely be joined to others."""
    validator = _strong_validator(headers)
    return Version(place, validator, size) if validator and not _is_encoded(headers) else None


def is_part_of(version: Version, place: str, size: int, headers: Mapping[str, str]) -> bool:
    """Whether a 206 response to a request with If-Range holds bytes of this version.

    Such a response must repeat an ETag, but may leave out Last-Modified (RFC 9110, section 15.3.7).
    """
    validator = headers.get("etag", headers.get("last-modified"))
    if validator is None and not STRONG_ETAG.fullmatch(version.validator):
        validator = version.validator
    is_same = (place, validator, size) == (version.place, version.validator, version.size)
    return is_same and not _is_encoded(headers)


def _is_encoded(headers: Mapping[str, str]) -> bool:
    return headers.get("content-encoding", "identity").lower() != "identity"


def _strong_validator(headers: Mapping[str, str]) -> str | None:
    if "etag" in headers:
        return headers["etag"] if STRONG_ETAG.fullmatch(headers["etag"]) else None
    # A date is strong only once its second is over, since the file could change again within it.
    modified, now = http_date(headers.get("last-modified", "")), http_date(headers.get("date", ""))
    return headers["last-modified"] if modified and now and modified < now else None


def http_date(text: str) -> datetime | None:
    try:
        moment = parsedate_to_datetime(text)
    except (ValueError, OverflowError):
        return None
    return moment.replace(tzinfo=moment.tzinfo or UTC) if text.isascii() else None


def split(gaps: Sequence[Span], parts: int) -> list[Span]:
    """Cut the gaps into about `parts` spans of like size."""
    share = max(sum(map(len, gaps)) // parts, SMALLEST_PART)
    spans: list[Span] = []
    for gap in filter(None, gaps):
        pieces = max(1, round(len(gap) / share))
        cuts = (gap.start + len(gap) * piece // pieces for piece in range(pieces + 1))
        spans += (Span(start, end) for start, end in pairwise(cuts))
    return spans
