"""What a store must do for pipes: sets of members under keys, and claims on those that jobs are working on."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol

from msgspec import Struct

from treadle.engines.ops import Op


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


class Claim(Struct, array_like=True):
    """An id that has members with a job. `job` is None while the batch of this `number` is staged."""

    id: str
    number: int
    job: int | None


class Pipes(Protocol):
    """Every change is atomic."""

    def settings(self) -> Op[list[str]]:
        """Those of every pipe that has been added to."""

    def forget(self, pipe: PipeRef) -> Op[None]:
        """Remove its settings and claims."""

    def add(self, pipe: PipeRef, members: Mapping[str, Sequence[bytes]]) -> Op[int]:
        """Add members to each key; returns how many were new."""

    def members(self, pipe: PipeRef, key: str) -> Op[list[bytes]]: ...

    def samples(self, pipe: PipeRef, keys: Sequence[str], most: int) -> Op[list[list[bytes]]]:
        """Up to `most` members of each key."""

    def move(self, pipe: PipeRef, source: str, target: str) -> Op[list[bytes]]:
        """Returns what was moved. The keys differ."""

    def merge(self, pipe: PipeRef, target: str, sources: Sequence[str]) -> Op[list[bytes]]:
        """Copy the sources' members to the target; returns all that it then holds."""

    def clear(self, pipe: PipeRef, keys: Sequence[str]) -> Op[bool]:
        """Whether they held anything."""

    def keys(self, pipe: PipeRef, prefix: str) -> Op[set[str]]: ...

    def sizes(self, pipe: PipeRef, keys: Sequence[str]) -> Op[list[int]]: ...

    def stage(self, pipe: PipeRef, offers: Sequence[Offer]) -> Op[tuple[int, list[str]] | None]:
        """The ids that are on their way to become jobs, and that batch's number, which is above all earlier ones.

        If there is none yet, each offer whose id is unclaimed and whose members are all there is moved and claimed.
        """

    def unstage(self, pipe: PipeRef, number: int, first_job: int) -> Op[None]:
        """If the batch is still this one, give its claims the jobs with keys from `first_job` on, and forget it."""

    def claims(self, pipe: PipeRef) -> Op[list[Claim]]: ...

    def claimed(self, pipe: PipeRef, ids: Sequence[str]) -> Op[list[list[bytes]]]:
        """The members of each id's claim, or none if it has no claim."""

    def settle(self, pipe: PipeRef, id: str, number: int, source: str, target: str) -> Op[None]:
        """End the id's claim, if it has this number, and move those of its members that `source` still holds."""
