"""The options that decide how a worker appears in the list of workers."""

from collections.abc import Iterable

from msgspec import Struct, structs

from treadle.model import limits
from treadle.model.errors import InvalidOption
from treadle.model.fleet import WorkerGroup
from treadle.model.limits import Duration
from treadle.worker.settings import new_session

_CONCURRENCY = 16
_SHORTEST_INTERVAL = 0.05


class Identity(Struct, frozen=True):
    """A worker's id, group and heartbeat interval.

    A worker with an `id` is registered, so it stays listed after it stops. In a supervised process, `supervisor` is
    the id of the supervisor, which sends one heartbeat for all of its processes.
    """

    id: str | None = None
    group: WorkerGroup | None = None
    report_interval: float = 1
    supervisor: str | None = None

    @classmethod
    def checked(
        cls,
        id: str | None,
        groups: dict[str, WorkerGroup],
        group: str | None,
        report_interval: Duration | None,
    ) -> "Identity":
        """Build an identity from a user's options. Raises InvalidOption."""
        if group is not None and limits.name("group", group) not in groups:
            declared = f"It has {', '.join(groups)}." if groups else "Declare one with app.group()."
            raise InvalidOption(f"The app has no group named {group!r}. {declared}")
        interval = 0 if report_interval is None else limits.seconds("report_interval", report_interval)
        if 0 < interval < _SHORTEST_INTERVAL:
            wanted = f"at least {_SHORTEST_INTERVAL} seconds, or 0 for none"
            raise limits.refuse("report_interval", wanted, interval)
        if id is not None and not interval:
            raise limits.refuse("report_interval", "above 0 for a worker that has an id", report_interval)
        checked_id = None if id is None else limits.name("A worker's id", id)
        return cls(checked_id, groups[group] if group else None, interval)

    def supervised(self) -> "Identity":
        """Return the identity that a new supervisor shares with its children."""
        return structs.replace(self, supervisor=self.id or new_session())

    def defaults_for(
        self, queues: Iterable[str] | None, concurrency: int | None
    ) -> tuple[Iterable[str] | None, int]:
        """Return the queues and the concurrency, taking the group's value for whichever is None."""
        if concurrency is None:
            concurrency = self.group.concurrency if self.group else _CONCURRENCY
        return self.group.queues if self.group and queues is None else queues, concurrency


ANONYMOUS = Identity()
