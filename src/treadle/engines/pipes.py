"""What a store must do for pipes: sets of members under keys, and claims on those that jobs are working on."""

from collections.abc import Mapping, Sequence
from itertools import chain
from typing import NamedTuple, Protocol

from msgspec import Struct

from treadle.engines.bounds import piece_by_piece
from treadle.engines.ops import Op
from treadle.engines.records import MAX_BATCH_BYTES
from treadle.model.limits import MAX_VALUE_BYTES

MAX_MEMBERS, MAX_MEMBER_BYTES = 10_000, MAX_VALUE_BYTES
"""The most that one atomic change may add, move or copy, since every other client waits for it."""


class PipeRef(NamedTuple):
    """`identity` tells apart pipes of one name. `settings` are opaque, and kept by each `add`."""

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


class Claim(Struct, array_like=True):
    """An id that has members with a job. `job` is None while the batch of this `number` is staged."""

    id: str
    number: int
    job: int | None


class Pipes(Protocol):
    """Every change but `clear` and `forget` is atomic."""

    def settings(self) -> Op[list[str]]:
        """Those of every pipe that has been added to."""

    def forget(self, pipe: PipeRef) -> Op[None]:
        """Remove its settings and claims."""

    def add(self, pipe: PipeRef, members: Mapping[str, Sequence[bytes]]) -> Op[int]:
        """Add members to each key; returns how many were new."""

    def read(
        self, pipe: PipeRef, keys: Sequence[str], cursor: bytes | None, most: int, most_bytes: int
    ) -> Op[tuple[list[list[bytes]], bytes | None]]:
        """Read the keys in turn, the first from `cursor`, up to about `most` members or `most_bytes` in all.

        Gives the members of each key that it reached, and a cursor if the last of those keys may have more.
        A member that is there throughout is given at least once.
        """

    def sample_some(
        self, pipe: PipeRef, keys: Sequence[str], most: int, most_bytes: int = MAX_BATCH_BYTES
    ) -> Op[tuple[int, list[list[bytes]]]]:
        """Up to `most` members, and about `most_bytes`, of each of the first keys, as `piece_by_piece` asks."""
        found, cursor = yield from self.read(pipe, keys, None, most, most_bytes)
        if cursor is not None and len(found) > 1:
            found.pop()  # The keys before it used up its share, so it goes first in the next call.
        return len(found), [members[:most] for members in found]

    def samples(self, pipe: PipeRef, keys: Sequence[str], most: int) -> Op[list[list[bytes]]]:
        """Up to `most` members, and about 1 MiB, of each key."""
        pieces = yield from piece_by_piece(keys, lambda some: self.sample_some(pipe, some, most))
        return list(chain.from_iterable(pieces))

    def move(self, pipe: PipeRef, source: str, target: str) -> Op[list[bytes] | None]:
        """Move all the members to a different key and return them.

        If they are too many for one atomic change, it moves nothing and returns None.
        """

    def move_piece(self, pipe: PipeRef, source: str, target: str) -> Op[list[bytes]]:
        """Move one piece of the members and return it. Unless that piece is full, none are left."""

    def merge(self, pipe: PipeRef, target: str, sources: Sequence[str]) -> Op[Merged]:
        """Copy the members of other keys to the target, unless they are too many for one atomic change."""

    def clear(self, pipe: PipeRef, keys: Sequence[str]) -> Op[bool]:
        """Whether they held anything. It is atomic for one key that is within the limits of a move."""

    def scan(self, pipe: PipeRef, prefix: str, cursor: str | None) -> Op[tuple[list[str], str | None]]:
        """A page of the keys that start with `prefix`, as `page_by_page` asks. A key may come twice."""

    def sizes(self, pipe: PipeRef, keys: Sequence[str]) -> Op[list[int]]: ...

    def stage(self, pipe: PipeRef, offers: Sequence[Offer]) -> Op[tuple[int, list[str]] | None]:
        """The ids that are on their way to become jobs, and that batch's number, which is above all earlier ones.

        If there is none yet, each offer whose id is unclaimed and whose members are all there is moved and claimed.
        """

    def unstage(self, pipe: PipeRef, number: int, first_job: int) -> Op[None]:
        """If the batch is still this one, give its claims the jobs with keys from `first_job` on, and forget it."""

    def claims(self, pipe: PipeRef) -> Op[list[Claim]]: ...

    def claimed(self, pipe: PipeRef, ids: Sequence[str]) -> Op[list[list[bytes]]]:
        """The members of each id's claim, or none if it has no claim, for as many of the ids as fit in one piece."""

    def settle(self, pipe: PipeRef, id: str, number: int, source: str, target: str) -> Op[None]:
        """End the id's claim, if it has this number, and move those of its members that `source` still holds."""
