"""Running one trial on several systems, round after round, and reading rows off the figures."""

import subprocess
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from statistics import median

from benchmarks.cases import Plan
from benchmarks.rows import Row
from benchmarks.yardstick.systems import RIVALS, System

CLOSE = 1.15  # a runner-up within this factor of the best stays in


def rivals(plan: Plan) -> list[System]:
    return [system for system in RIVALS if system.engine == plan.engine and system.name in plan.peers]


class Contest:
    """Every peer runs in the first round. Only the best one or two at each of `judged` run in the others.

    `judged` gives for each figure `max` or `min`, whichever picks the best.
    """

    def __init__(
        self,
        systems: Sequence[System],
        trial: Callable[[System], Mapping[str, float]],
        judged: Mapping[str, Callable],
        rounds: int,
    ) -> None:
        self.notes: dict[str, str] = {}
        self.floors = [system for system in systems if system.name == "floor"]
        self._judged = judged
        self._samples: dict[System, list[Mapping[str, float]]] = defaultdict(list)
        self._left = list(systems)
        for number in range(rounds):
            for system in list(self._left):
                self._run(system, trial)
            if number == 0:
                finalists = {peer for name in judged for peer in self._finalists(name)}
                self._left = [system for system in self._left if not system.is_peer or system in finalists]

    def figure(self, system: System, name: str) -> float:
        """The median of its rounds."""
        return median(sample[name] for sample in self._samples[system])

    def beside(self, what: str, ours: System, name: str, peer_name: str) -> Iterator[Row]:
        """Treadle beside one peer, if that has run."""
        for peer, theirs in self._peers(name).items():
            if peer.name == peer_name:
                yield Row(what, self.figure(ours, name), peer.label, theirs)

    def row(self, what: str, ours: System, name: str, target: float | None, bound: str = "") -> Row:
        """Treadle beside the best peer."""
        pick, peers = self._judged[name], self._peers(name)
        rounds = [sample[name] for sample in self._samples[ours]]
        best = pick(peers, key=peers.get, default=None)
        return Row(
            what,
            self.figure(ours, name),
            best.label if best else "no peer",
            peers.get(best),
            target,
            at_most=pick is min,
            interface=ours.interface,
            bound=bound,
            note="; ".join(f"{peer} {note}" for peer, note in self.notes.items()),
            peers={peer.label: value for peer, value in peers.items()},
            spread=(max(rounds) - min(rounds)) / 2 / median(rounds) if len(rounds) > 1 else None,
        )

    def _run(self, system: System, trial: Callable[[System], Mapping[str, float]]) -> None:
        try:
            sample = trial(system)
        except (RuntimeError, subprocess.SubprocessError) as error:
            if not system.is_peer:
                raise
            print(f"{system.name}: {error}", file=sys.stderr)
            self.notes[system.name] = f"failed: {str(error).splitlines()[0]}"
            self._left.remove(system)
        else:
            self._samples[system].append(sample)

    def _peers(self, name: str) -> dict[System, float]:
        return {system: self.figure(system, name) for system in self._samples if system.is_peer}

    def _finalists(self, name: str) -> list[System]:
        peers = self._peers(name)
        top = sorted(peers, key=peers.get, reverse=self._judged[name] is max)[:2]
        return [peer for peer in top if peers[top[0]] / CLOSE <= peers[peer] <= peers[top[0]] * CLOSE]
