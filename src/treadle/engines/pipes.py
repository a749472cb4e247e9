"""What an engine must do for pipes. `structures/pipe.py` and `structures/pipe_jobs.py` build on it.

A pipe keeps sets of members under keys. While a job works on some of an id's members, the id has a claim, which records
those members. `structures/handover.py` explains how a staged batch of claims becomes jobs, and `bounds.py` explains
what a piece is.
"""

from bisect import bisect_left
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple, Protocol

from msgspec import Struct

from treadle.engines.bounds import is_full
from treadle.engines.ops import Op
from treadle.model.limits import MAX_VALUE_BYTES

MAX_MEMBERS, MAX_MEMBER_BYTES = 10_000, MAX_VALUE_BYTES
"""The most that one atomic change may add, move or copy, since every other client waits for it."""


class PipeRef(NamedTuple):
    """Names a pipe to an engine. Pipes can share a `name`, but not an `identity`. The `settings` are opaque."""

    name: str
    identity: str
    settings: str


class Offer(NamedTuple):
    """Members of one id that are to move from the key `source` to the key `target`, for a job."""

    id: str
    source: str
    target: str
    members: list[bytes]


class Merged(NamedTuple):
    """Whether a merge copied the members, and all that its target then held, perhaps with repeats.

    `held` is None if nothing was copied, or if the target held too much to give at once.
    """

    copied: bool
    held: list[bytes] | None


class Claim(Struct, gc=False):
    """Members of one id that a job is working on. `job` is None while the batch with this `number` is staged."""

    id: str
    number: int
    job: int | None
    members: Sequence[bytes]


class Batch(NamedTuple):
    """The staged claims that are about to become jobs, as each id's members. An id whose claim has ended has none."""

    number: int
    members: dict[str, list[bytes]]


class Pipes(Protocol):
    """The pipes of one namespace. Every change is atomic, except for `clear` and `forget`.

    A cursor is None for the first page of a listing, and a listing gives None as its next cursor after the last page.
    Whatever exists throughout a listing is on some page, and may be on more than one.
    """

    def settings(self) -> Op[list[str]]:
        """Return the settings of every pipe that has been added to."""

    def forget(self, pipe: PipeRef) -> Op[None]:
        """Delete the pipe's settings, claims and staged batch. Its members stay."""

    def add(self, pipe: PipeRef, members: Mapping[str, Sequence[bytes]]) -> Op[int]:
        """Add members to each key, and save the pipe's settings. Returns how many members were new."""

    def read(
        self, pipe: PipeRef, keys: Sequence[str], cursor: bytes | None, most: int, most_bytes: int
    ) -> Op[tuple[list[list[bytes]], bytes | None]]:
        """Read the keys in turn, the first from `cursor`, up to about `most` members or `most_bytes` in all.

        Returns the members of each key that it reached, and a cursor if the last of those keys may have more.
        """

    def scan(self, pipe: PipeRef, prefix: str, cursor: str | None) -> Op[tuple[list[str], str | None]]:
        """Return a page of the keys that start with `prefix`, and the next cursor."""

    def sizes(self, pipe: PipeRef, keys: Sequence[str]) -> Op[list[int]]:
        """Return the number of members in each key."""

    def move(self, pipe: PipeRef, source: str, target: str, *, whole: bool) -> Op[tuple[list[bytes], bool]]:
        """Move a piece of the members to a different key. Returns them, and whether `source` has more.

        With `whole`, it moves all of them, provided that they are within MAX_MEMBERS and MAX_MEMBER_BYTES.
        """

    def merge(self, pipe: PipeRef, target: str, sources: Sequence[str]) -> Op[Merged]:
        """Copy the members of other keys to the target, unless they are too many for one atomic change."""

    def clear(self, pipe: PipeRef, keys: Sequence[str]) -> Op[bool]:
        """Delete the keys, and return whether any had members. It is atomic for one key that could be moved whole."""

    def stage(self, pipe: PipeRef, offers: Sequence[Offer]) -> Op[Batch | None]:
        """Return the pipe's staged batch. If it has none, first try to make one from the offers.

        An offer is accepted if its id has no claim and its source holds all of its members. They are then moved and
        claimed. A new batch's number is above all earlier ones. If no offer is accepted, there is no batch.
        With no offers it only reads, so it works on a full store.
        """

    def unstage(self, pipe: PipeRef, number: int, jobs: Mapping[str, int]) -> Op[None]:
        """If the staged batch has this number, record the key of each id's job in its claim, and delete the batch."""

    def claims(
        self, pipe: PipeRef, cursor: str | None, *, with_members: bool
    ) -> Op[tuple[list[Claim], str | None]]:
        """Return about one piece of the claims, and the next cursor. Without `with_members`, members are left out."""

    def settle(self, pipe: PipeRef, id: str, number: int, source: str, target: str) -> Op[None]:
        """End the id's claim, if it has this number, and move those of its members that `source` still holds."""


def page_of_members(
    keys: int, positions: list[int], members: list[bytes], most: int, most_bytes: int
) -> tuple[list[list[bytes]], bytes | None]:
    """Make the answer of `Pipes.read` for an engine whose cursor is the last member that it has read.

    `keys` is how many keys were asked for, and `positions` says which of them each member belongs to.
    """
    more = is_full(list(map(len, members)), most, most_bytes)
    reached = positions[-1] + 1 if more else keys
    starts = [bisect_left(positions, position) for position in range(reached + 1)]
    return [members[start:end] for start, end in pairwise(starts)], members[-1] if more else None
