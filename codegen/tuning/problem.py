"""The search for one group of kernels, at one `bench` line, on one back end."""

import json
import math
import random
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace

from codegen.tuning.space import Configs, Space
from codegen.tuning.trial import Outcome, Trial

_PARENTS = 4
_DRAWS = 30


def _key(configs: Configs) -> str:
    return json.dumps(configs, sort_keys=True)


@dataclass(eq=False)
class Problem:
    """A local search that starts from the model's config, and borrows from its siblings."""

    first: Trial
    backend: str
    space: Space
    seeds: list[Configs] = field(default_factory=list)  # what an earlier run found
    recorded: bool = False  # the first seed is the entry that this search will replace
    best: Outcome | None = None
    outcomes: list[Outcome] = field(default_factory=list)  # the model's first
    started: int = 0
    _seen: set[str] = field(default_factory=set)
    _draw: random.Random = field(default_factory=lambda: random.Random(0))

    @property
    def to_beat(self) -> float:
        return self.best.microseconds or math.inf if self.best else math.inf

    @property
    def has_baselines(self) -> bool:
        """Whether the model's config and the recorded one are done. No budget cuts them off."""
        if len(self.outcomes) != 1 or not self.recorded or not self.outcomes[0].microseconds:
            return bool(self.outcomes)
        first = self.outcomes[0].configs
        return self.space.restrict(self.seeds[0], first) == first

    def propose(self, siblings: Iterable["Problem"]) -> Trial | None:
        """The next candidate. None while a baseline runs, and when nothing new can be found."""
        if not self.started:
            self.started = 1
            return self.first
        if not self.has_baselines and self.started > len(self.outcomes):
            return None
        for configs in self._candidates(siblings):
            if _key(configs) not in self._seen:
                self._seen.add(_key(configs))
                self.started += 1
                return replace(self.first, configs=configs)
        return None

    def record(self, outcome: Outcome) -> None:
        self.outcomes.append(outcome)
        self._seen.add(_key(outcome.configs))
        if outcome.accepted and (outcome.microseconds or math.inf) < self.to_beat:
            self.best = outcome

    def _candidates(self, siblings: Iterable["Problem"]) -> Iterator[Configs]:
        timed = [x for x in self.outcomes if x.microseconds]
        if not timed:
            return
        # A config that failed its check still leads the way if no other has passed.
        ranked = sorted(timed, key=lambda x: (bool(x.problem), x.microseconds))
        base = ranked[0].configs
        yield from (self.space.restrict(seed, base) for seed in self.seeds)
        others = [x.best.configs for x in siblings if x.best and x.best is not x.outcomes[0]]
        if others and self._draw.random() < 0.3:
            yield self.space.restrict(self._draw.choice(others), base)
        yield from self._by_promise(base, list(self.space.neighbours(base)), others)
        for _ in range(_DRAWS):
            parent = self._draw.choice(ranked[:_PARENTS]).configs
            steps = list(self.space.neighbours(parent)) or [parent]
            yield self._draw.choice(
                [self._draw.choice(steps), self.space.mutate(parent, self._draw)]
            )

    def _by_promise(
        self, base: Configs, steps: list[Configs], others: list[Configs]
    ) -> list[Configs]:
        """Steps to values not yet tried go first, and among them those that won elsewhere."""

        def order(configs: Configs) -> tuple[int, int]:
            moves = [
                (k, knob, x)
                for k, c in configs.items()
                for knob, x in c.items()
                if base[k][knob] != x
            ]
            tried = sum(
                all(seen.configs.get(k, {}).get(knob) == x for k, knob, x in moves)
                for seen in self.outcomes
            )
            won = sum(all(other[k].get(knob) == x for k, knob, x in moves) for other in others)
            return tried + len(moves), -won

        return sorted(steps, key=order)
