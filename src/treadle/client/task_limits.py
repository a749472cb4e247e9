"""The limits that are in force for each task, and `app.limits`, which overrides them."""

from collections.abc import Callable, Mapping, Sequence
from difflib import get_close_matches

from msgspec import Struct, json, msgpack

from treadle.client.client import Client
from treadle.client.overrides import KEY, decode_overrides, loosen, read_overrides, read_stored
from treadle.client.profiles import Profile, read_profiles
from treadle.engines.ops import Op, twins
from treadle.engines.primitives import Put
from treadle.engines.protocol import Engine
from treadle.engines.records import MAX_BATCH_JOBS, split_line
from treadle.model import limits
from treadle.model.errors import InvalidOption
from treadle.policy.throttling import OVERALL, Limit, Overrides, TaskLimits

_PUBLISHED = "limits"
MAX_OVERRIDES = MAX_BATCH_JOBS  # Workers send those of their tasks with every claim.


class Override(Struct, frozen=True):
    """A limit that has been set at run time, for a task or a shared limit. With a `lane`, it is that lane's alone."""

    name: str
    lane: str | None
    limit: Limit


def publish_limits(engine: Engine, declared: Mapping[str, TaskLimits]) -> Op[None]:
    """Store the limits that a worker's tasks declare, so that they are still known when no worker is running."""
    stored = yield from _read_published(engine)
    for task, own in declared.items():
        if (encoded := json.encode(own)) != json.encode(stored.get(task, TaskLimits(task))):
            yield from engine.maps.write(_PUBLISHED, task, Put(encoded.decode(), None))


def _read_published(engine: Engine) -> Op[dict[str, TaskLimits]]:
    _, entries = yield from engine.maps.read(_PUBLISHED)
    return {each.key: json.decode(each.value, type=TaskLimits) for each in entries}


def declared_limits(client: Client, workers: Sequence[Profile]) -> Op[dict[str, TaskLimits]]:
    """Return the limits of each known task.

    The newest live worker's code counts, or else the code of this process, or else that of the last worker to start.
    """
    live = {task: each.task_limits.get(task) or TaskLimits(task) for each in workers for task in each.tasks}
    return (yield from _read_published(client.engine)) | client.declared_limits | live


def read_limits(client: Client, workers: Sequence[Profile]) -> Op[Callable[[str], TaskLimits]]:
    """Return a function that gives the limits in force for a task."""
    declared = yield from declared_limits(client, workers)
    overrides = yield from read_overrides(client.engine)
    return lambda task: (declared.get(task) or TaskLimits(task)).overridden(overrides)


class Limits:
    """Overrides the limits that tasks declare, for all workers and until they are cleared. It is `app.limits`."""

    def __init__(self, client: Client) -> None:
        self._client = client

    def _set(self, name: str, limit: Limit, *, lane: str | int | None = None) -> Op[None]:
        """Override a limit without a deploy. `name` is the name of a task or of a shared limit.

        With `lane`, the override applies to that lane only. An option that `limit` leaves out keeps the value that the
        task declares. You can also limit a task that declares no limit. Workers apply the change within a second.
        """
        name, key, limit = limits.name("name", name), _key_of(lane), as_override(limit)
        yield from self._check(name, key, limit)
        yield from self._change(name, key, limit)

    def _clear(self, name: str, *, lane: str | int | None = None) -> Op[bool]:
        """Go back to the limit that the code declares. Returns whether there was an override."""
        name, key = limits.name("name", name), _key_of(lane)
        if (old := (yield from self._change(name, key, None))) is None:
            return False
        # Workers do this too, but one that starts later cannot know that there was an override.
        for task in (yield from self._known()).values():
            yield from loosen(self._client.engine, task.overridden({name: {key: old}}), task)
        return True

    def _list(self) -> Op[list[Override]]:
        """Return the overrides, in order of name and lane."""
        overrides = yield from read_overrides(self._client.engine)
        return [
            Override(name, lane or None, overrides[name][lane])
            for name in sorted(overrides)
            for lane in sorted(overrides[name])
        ]

    def _known(self) -> Op[dict[str, TaskLimits]]:
        tallies, _ = yield from self._client.engine.tallies()
        stored = {task: TaskLimits(task) for _, task in (split_line(each.line) for each in tallies)}
        workers = yield from read_profiles(self._client.engine)
        return stored | (yield from declared_limits(self._client, workers))

    def _check(self, name: str, key: str, override: Limit) -> Op[None]:
        """Refuse an override that would do nothing, since the operator would believe that it had."""
        tasks, declared = (yield from self._known()), dict[str, Limit | None]()
        for each in tasks.values():
            declared |= {each.name_of(each.lane_limit): each.lane_limit} if key else each.overall_names
        if name in declared:
            if override.running and (limit := declared[name]) and limit.ordered:
                raise InvalidOption(
                    f"The lanes of {name} are ordered, so each runs one job at a time. Give only a rate."
                )
        elif task := tasks.get(name):
            shared = task.name_of(task.lane_limit if key else task.limit)
            raise InvalidOption(f"That limit of {name} is counted under the name {shared!r}. Override that.")
        else:
            alike = [each for each in declared if each.endswith(f".{name}")] or get_close_matches(
                name, declared
            )
            hint = f" Did you mean {alike[0]!r}?" if alike else ""
            kind = "lane_limit" if key else "limit"
            raise InvalidOption(f"No task and no shared {kind} is called {name!r}.{hint}")

    def _change(self, name: str, key: str, limit: Limit | None) -> Op[Limit | None]:
        """Set or remove one override, and return the one before."""
        engine = self._client.engine
        while True:
            overrides = decode_overrides(stored := (yield from read_stored(engine)))
            old = overrides.setdefault(name, {}).pop(key, None)
            if limit:
                overrides[name][key] = limit
            if limit == old or (
                yield from engine.keyspaces["private"].swap(KEY, stored, _encode(overrides), None)
            ):
                return old

    set, aset = twins(_set)
    clear, aclear = twins(_clear)
    list, alist = twins(_list)


def as_override(limit: Limit) -> Limit:
    """Check that a limit can be an override, and return it in the form that is stored."""
    if not isinstance(limit, Limit) or limit.name or limit.ordered:
        raise limits.refuse("An override", "a treadle.Limit with only running= or rate=", limit)
    return Limit(running=limit.running, rate=limit.rate_as_text)


def _key_of(lane: str | int | None) -> str:
    return OVERALL if lane is None else limits.label("lane", lane)


def _encode(overrides: Overrides) -> bytes:
    if sum(map(len, overrides.values())) > MAX_OVERRIDES:
        raise InvalidOption(f"A namespace can have {MAX_OVERRIDES:,} overrides. Clear some first.")
    return msgpack.encode({name: by_lane for name, by_lane in overrides.items() if by_lane})
