"""A pipe's settings, and the keys that follow from them: `[prefix:]name:id:state:state[:postfix]`."""

import math
import re
from collections.abc import Iterable
from typing import NamedTuple, TypeAlias

from msgspec import Struct, json

from treadle.engines.pipes import PipeRef
from treadle.model import limits
from treadle.model.errors import InvalidOption
from treadle.model.lazy import lazy
from treadle.structures.messages import number_text

Id: TypeAlias = str | float

COLLECTOR, DONE, FAILED = "collector", "done", "failed"
DEFAULT_STATES = ("processing", DONE, FAILED)
_MARK = ":state:"
_UNFIT_FOR_A_KEY = re.compile(r"[\0\ud800-\udfff]")


class PipeKey(NamedTuple):
    id: str
    state: str


class PipeSettings(Struct, frozen=True, dict=True):
    """The arguments of `app.pipe`. `states` are those after the collector."""

    name: str
    states: tuple[str, ...]
    prefix: str
    postfix: str
    collector: str

    @classmethod
    def checked(
        cls, name: str, states: Iterable[str], prefix: str | None, postfix: str | None, collector: str
    ) -> "PipeSettings":
        if isinstance(states, str) or not isinstance(states, Iterable):
            raise limits.refuse("states", "a list of names", states)
        named = [_state_name(state) for state in states]
        if len(set(named)) < len(named):
            raise limits.refuse("states", "all different", named)
        return cls(
            limits.name("A pipe's name", name),
            tuple(state for state in named if state != collector),
            "" if prefix in (None, "") else limits.name("prefix", prefix),
            "" if postfix in (None, "") else limits.name("postfix", postfix),
            _state_name(collector),
        )

    @lazy
    def all_states(self) -> tuple[str, ...]:
        return (self.collector, *self.states)

    @lazy
    def head(self) -> str:
        """The text that each of the pipe's keys starts with."""
        return f"{self.prefix}:{self.name}:" if self.prefix else f"{self.name}:"

    @lazy
    def ref(self) -> PipeRef:
        return PipeRef(self.name, f"{self.prefix}\t{self.name}\t{self.postfix}", json.encode(self).decode())

    @lazy
    def _tail(self) -> str:
        return self.postfix and f":{self.postfix}"

    def state(self, state: str) -> str:
        return limits.one_of("state", state, self.all_states)

    def key(self, id: str, state: str) -> str:
        return f"{self.head}{id}{_MARK}{state}{self._tail}"

    def parse(self, key: str) -> PipeKey | None:
        """Return the id and state in a key, or None if it is not one of this pipe's.

        A state's name has no colon, so the last `:state:` ends the id, whatever colons the id has.
        """
        if not (key.startswith(self.head) and key.endswith(self._tail)):
            return None
        id, mark, state = key[len(self.head) : len(key) - len(self._tail)].rpartition(_MARK)
        return PipeKey(id, state) if mark and state in self.all_states else None


def id_text(id: Id) -> str:
    """Return an id as it appears in a key.

    Numbers become text as they do in JavaScript, so 1, 1.0 and "1" are one id.
    """
    if isinstance(id, float) and math.isfinite(id):
        return number_text(float(id))
    if isinstance(id, int) and not isinstance(id, bool) and id.bit_length() < 3 * limits.MAX_NAME_BYTES:
        return str(int(id))
    if not isinstance(id, str) or _UNFIT_FOR_A_KEY.search(id) or len(id.encode()) > limits.MAX_NAME_BYTES:
        raise limits.refuse("An id", "a number, or up to 1 KiB of text with no NUL or lone surrogate", id)
    return str.__str__(id)


def _state_name(state: str) -> str:
    if ":" in limits.name("A state", state):
        raise InvalidOption(f"A state's name cannot hold a colon, as {state!r} does.")
    return str.__str__(state)
