"""How long completed and cancelled jobs are kept."""

from datetime import timedelta

from msgspec import Struct

from treadle.model import limits
from treadle.model.limits import Duration


class Keep(Struct, frozen=True):
    """Bounds on the completed and cancelled jobs that a store keeps, for `App(keep=...)`.

    When any bound is passed, the oldest jobs are deleted first. `bytes` counts arguments and results.
    """

    age: Duration = timedelta(hours=24)
    jobs: int = 1_000_000
    bytes: int = 512 * 2**20

    def __post_init__(self) -> None:
        limits.seconds("keep", self.age)
        limits.whole("Keep.jobs", self.jobs, 0)
        limits.whole("Keep.bytes", self.bytes, 0)

    @property
    def seconds(self) -> float:
        """The `age` bound as a number of seconds."""
        return limits.seconds("keep", self.age)
