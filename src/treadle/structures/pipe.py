"""Pipes: messages collected for each id, and moved together from state to state."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from itertools import chain
from typing import Any, TypeVar

from msgspec import json, structs

from treadle.client.client import Client
from treadle.client.job import Job
from treadle.engines.bounds import in_pieces, page_by_page
from treadle.engines.ops import Op, twins
from treadle.engines.pipes import MAX_MEMBER_BYTES, MAX_MEMBERS, PipeRef, Pipes
from treadle.engines.records import MAX_BATCH_BYTES
from treadle.model import limits
from treadle.model.errors import InvalidMessage, InvalidOption, UnstorableValue
from treadle.structures import text
from treadle.structures.messages import read_message
from treadle.structures.pipe_jobs import PipeJobs
from treadle.structures.pipe_settings import (
    COLLECTOR,
    DEFAULT_STATES,
    DONE,
    FAILED,
    Id,
    PipeKey,
    PipeSettings,
    id_text,
)
from treadle.structures.taking import stop_at_refusal
from treadle.tasks.task import Enqueuer

R = TypeVar("R")

MAX_MESSAGES, MAX_MESSAGE_BYTES = 1_000_000, 256 * 2**20


def list_pipes(client: Client) -> Op[list["Pipe"]]:
    stored = yield from _stored_settings(client.engine.pipes)
    return [
        Pipe(client, each) for each in sorted(stored, key=lambda each: (each.name, each.prefix, each.postfix))
    ]


def find_pipe(client: Client, name: str, given: Mapping[str, Any]) -> Op["Pipe"]:
    """Return the pipe with this name and the given settings.

    A setting that is not given comes from the stored pipe that matches, or is the default if no stored pipe does.
    """
    prefix, postfix = given.get("prefix"), given.get("postfix")
    fitting = [
        each
        for each in (yield from _stored_settings(client.engine.pipes))
        if each.name == name and prefix in (None, each.prefix) and postfix in (None, each.postfix)
    ]
    exact = [each for each in fitting if (each.prefix, each.postfix) == (prefix or "", postfix or "")]
    known, *others = exact or fitting or [PipeSettings(name, DEFAULT_STATES, "", "", COLLECTOR)]
    if others:
        raise InvalidOption(f"Several pipes are named {name!r}. Give the prefix and postfix of one.")
    return Pipe(client, PipeSettings.checked(**{**structs.asdict(known), **given}))


def add_in_pieces(pipes: Pipes, pipe: PipeRef, members: list[tuple[str, bytes]]) -> Op[int]:
    """Add any number of members, each given after its key. Returns how many were new."""
    added = 0
    for piece in in_pieces(members, [len(member) for _, member in members]):
        by_key = defaultdict(list)
        for key, member in piece:
            by_key[key].append(member)
        added += yield from pipes.add(pipe, by_key)
    return added


def slice_members(pipes: Pipes, pipe: PipeRef, key: str, offset: int, most: int) -> Op[list[str]]:
    """Return up to `most` of a key's members from `offset` on, in an order that holds while the members do.

    Redis cannot sort a set, so each piece that is read is sorted by itself. Most keys fit in one piece.
    """
    found: list[bytes] = []
    cursor = None
    while True:
        (piece,), cursor = yield from pipes.read(pipe, [key], cursor, MAX_MEMBERS, MAX_BATCH_BYTES)
        if offset < len(piece):
            found += sorted(piece)[offset : offset + most - len(found)]
        offset = max(offset - len(piece), 0)
        if cursor is None or len(found) == most:
            return text.decode_all(found)


def _stored_settings(pipes: Pipes) -> Op[list[PipeSettings]]:
    return [json.decode(each, type=PipeSettings) for each in (yield from pipes.settings())]


class Pipe:
    """Collects messages under ids, and moves them through a series of states. `app.pipe(name)` returns one.

    Each id has a set of strings, its members, in each state. Members come back sorted. A change of up to 10,000
    members and 16 MiB is atomic. A larger one is made in pieces, so that other clients are not kept waiting, and
    they may see it half done.

    `name` is the pipe's name. `collector` is the name of its first state, in which new messages are collected.
    """

    def __init__(self, client: Client, settings: PipeSettings) -> None:
        self._client = client
        self.settings = settings
        self.name = settings.name
        self.collector = settings.collector
        self._ref = settings.ref

    def __repr__(self) -> str:
        return f"<Pipe {self.name}>"

    @property
    def _pipes(self) -> Pipes:
        return self._client.engine.pipes

    def states(self) -> list[str]:
        """Return every state in order, the collector first."""
        return list(self.settings.all_states)

    def next_state(self, state: str) -> str | None:
        """Return the state that `next` moves to.

        It is None after the last state, and after `done` if `failed` follows.
        """
        states = self.settings.all_states
        following = next(iter(states[states.index(self.settings.state(state)) + 1 :]), None)
        return None if (state, following) == (DONE, FAILED) else following

    def key(self, id: Id, state: str) -> str:
        """Return the name of the key that holds an id's members in a state."""
        return self.settings.key(id_text(id), self.settings.state(state))

    def parse_key(self, key: str) -> PipeKey:
        """Return the id and state in one of this pipe's keys, as a named tuple with the fields `id` and `state`."""
        if not isinstance(key, str) or not (parts := self.settings.parse(key)):
            raise limits.refuse("key", f"of the form {self.settings.key('<id>', '<state>')}", key)
        return parts

    def _register_messages(self, messages: Iterable[Mapping[str, Any]]) -> Op[int]:
        """Collect each message's action under its receiver's id. Returns how many were new.

        Every message is checked before the first is written.
        """
        if isinstance(messages, str | Mapping) or not isinstance(messages, Iterable):
            raise limits.refuse("messages", "a list of messages", messages)
        by_id: defaultdict[str, list[bytes]] = defaultdict(list)
        # This saves turning an id into text again. It includes the type, because 1e21 equals an int with other text.
        by_given_id: dict[tuple[Id, type], list[bytes]] = {}
        size = 0
        for index, message in enumerate(messages):
            try:
                id, member = read_message(message)
                if (collected := by_given_id.get(given := (id, type(id)))) is None:
                    collected = by_given_id[given] = by_id[id_text(id)]
                collected.append(member)
            except (InvalidMessage, InvalidOption) as error:
                raise InvalidMessage(
                    f"Invalid message at index {index}: {error} Nothing was registered."
                ) from None
            size += len(member)
            if index >= MAX_MESSAGES or size > MAX_MESSAGE_BYTES:
                raise InvalidOption(
                    "One call registers at most a million messages and 256 MiB. Split them up."
                )
        members = {self.settings.key(id, self.collector): each for id, each in by_id.items()}
        if members and index < MAX_MEMBERS and size <= MAX_MEMBER_BYTES:
            return (yield from self._pipes.add(self._ref, members))
        pairs = [(key, member) for key, each in members.items() for member in each]
        return (yield from add_in_pieces(self._pipes, self._ref, pairs))

    def _add(self, id: Id, state: str, member: str) -> Op[bool]:
        """Add any string to a state. False if it was already there."""
        return bool(
            (yield from self._pipes.add(self._ref, {self.key(id, state): [text.encode("A member", member)]}))
        )

    def _members(self, id: Id, state: str | None = None) -> Op[list[str]]:
        """Return what an id holds in a state, by default the collector."""
        key = self.key(id, self.collector if state is None else state)
        return _sorted((yield from self._each_page(key, _decoded)))

    def _move(self, id: Id, source: str, target: str) -> Op[list[str]]:
        """Move all of an id's members to join those in another state. Returns them, to this caller alone."""
        keys = self.key(id, source), self.key(id, target)
        if source == target:
            return []
        piece, more = yield from self._pipes.move(self._ref, *keys, whole=True)
        moved = text.decode_all(piece)
        if not more:
            return sorted(moved)
        with stop_at_refusal(moved):
            (left,) = yield from self._pipes.sizes(self._ref, keys[:1])
            # The call must end even if others add members faster than it moves them.
            enough = 2 * (len(moved) + left)
            while more and len(moved) < enough:
                piece, more = yield from self._pipes.move(self._ref, *keys, whole=False)
                moved += text.decode_all(piece)
        return _sorted([moved])

    def _next(self, id: Id, state: str) -> Op[list[str]]:
        """Move an id's members from `state` to the next state, and return them.

        If there is no next state, nothing moves.
        """
        return self._move(id, state, self.next_state(state) or state)

    def _merge(self, id: Id, target: str, sources: Iterable[str]) -> Op[list[str]]:
        """Copy other states' members into `target`, which keeps its own. Returns all that it then holds."""
        several = isinstance(sources, Iterable) and not isinstance(sources, str)
        if not (keys := {self.key(id, source) for source in sources} if several else None):
            raise limits.refuse("sources", "a list of one or more states", sources)
        keys.discard(into := self.key(id, target))

        def copy(members: list[bytes]) -> Op[int]:
            return add_in_pieces(self._pipes, self._ref, [(into, member) for member in members])

        copied, held = yield from self._pipes.merge(self._ref, into, list(keys))
        if held is not None:
            return _sorted([text.decode_all(held)])
        if not copied:
            for key in keys:
                yield from self._each_page(key, copy)
        return (yield from self._members(id, target))

    def _clear(self, id: Id, state: str) -> Op[bool]:
        """Remove an id's members from a state. False if it had none."""
        return self._pipes.clear(self._ref, [self.key(id, state)])

    def _drop(self) -> Op[None]:
        """Remove the whole pipe, in pieces. Jobs that were made from it stay."""
        keys = list((yield from self._keys()))
        for piece in in_pieces(keys, map(len, keys)):
            yield from self._pipes.clear(self._ref, piece)
        yield from self._pipes.forget(self._ref)

    def _ids(self, state: str | None = None) -> Op[list[str]]:
        """Return the ids that have members, in any state or in one. On Redis they are found by a scan."""
        states = self.settings.all_states if state is None else [self.settings.state(state)]
        return text.readable((yield from self._stored_ids(states)))

    def _stored_ids(self, states: Sequence[str]) -> Op[list[str]]:
        return sorted({parts.id for parts in (yield from self._keys()).values() if parts.state in states})

    def _counts(self, id: Id | None = None) -> Op[dict[str, int]]:
        """Return the number of members in each state, of one id or of all."""
        counts = dict.fromkeys(self.settings.all_states, 0)
        if id is None:
            states = {key: parts.state for key, parts in (yield from self._keys()).items()}
        else:
            states = {self.key(id, state): state for state in counts}
        for piece in in_pieces(list(states), map(len, states)):
            for key, size in zip(piece, (yield from self._pipes.sizes(self._ref, piece)), strict=True):
                counts[states[key]] += size
        return counts

    def _process(self, task: Enqueuer[..., R], id: Id | None = None) -> Op[list[Job[R]]]:
        """Give each id's collected members, or one id's, to a job that calls `task(id, members)`. Returns the jobs.

        The members move to the state after the collector, and with the job's end to `done` or `failed`.
        An id has one job at a time. Whatever crashes, the next `process` finishes what this one began.
        """
        jobs = PipeJobs(self._client, self.settings)
        ids = (yield from self._stored_ids([self.collector])) if id is None else [id_text(id)]
        text.require_utf8(f"In the pipe {self.name}, the id", ids, UnstorableValue)
        # If only RPipe has written to the pipe, its settings are not saved yet. An export needs them.
        if ids:
            yield from self._pipes.add(self._ref, {})
        return (yield from jobs.start(task, ids))

    def _each_page(self, key: str, handle: Callable[[list[bytes]], Op[R]]) -> Op[list[R]]:
        """Read a key's members a page at a time. Returns what `handle` makes of each page."""

        def read(cursor: bytes | None) -> Op[tuple[R, bytes | None]]:
            (members,), cursor = yield from self._pipes.read(
                self._ref, [key], cursor, MAX_MEMBERS, MAX_BATCH_BYTES
            )
            return (yield from handle(members)), cursor

        return page_by_page(read)

    def _keys(self) -> Op[dict[str, PipeKey]]:
        """Return each of this pipe's keys, with its id and state.

        The keys of a pipe `a:b` look like keys of the pipe `a` whose ids start with `b:`. Those are left out.
        """
        head = self.settings.head
        keys = set(chain.from_iterable((yield from page_by_page(partial(self._pipes.scan, self._ref, head)))))
        for other in (yield from _stored_settings(self._pipes)):
            if other.head != head and other.head.startswith(head):
                keys = {key for key in keys if not other.parse(key)}
        return {key: parts for key in keys if (parts := self.settings.parse(key))}

    register_messages, aregister_messages = twins(_register_messages)
    add, aadd = twins(_add)
    members, amembers = twins(_members)
    move, amove = twins(_move)
    next, anext = twins(_next)
    merge, amerge = twins(_merge)
    clear, aclear = twins(_clear)
    drop, adrop = twins(_drop)
    ids, aids = twins(_ids)
    counts, acounts = twins(_counts)
    process, aprocess = twins(_process)


def _decoded(members: list[bytes]) -> Op[list[str]]:
    yield from ()
    return text.decode_all(members)


def _sorted(pages: list[list[str]]) -> list[str]:
    """Sort the members of all the pages, and drop repeats. A set that changes meanwhile can give a member twice."""
    return sorted(dict.fromkeys(chain.from_iterable(pages)))
