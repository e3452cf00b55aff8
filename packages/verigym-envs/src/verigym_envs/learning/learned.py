"""What `learn` returns: an interval environment that remembers its counts."""

from dataclasses import replace
from typing import Any, NamedTuple, Self

import verigym_core
from verigym_core.environments.base import Trajectory
from verigym_core.policies.base import PolicyLike, as_policy
from verigym_envs.explicit.interval import IntervalAbstractedExplicitEnv
from verigym_envs.learning.abstraction.fitting import check_policy
from verigym_envs.learning.abstraction.mapper import AbstractionMapper
from verigym_envs.learning.counting.counts import Counts
from verigym_envs.learning.counting.frame import Frame
from verigym_envs.learning.counting.history import History
from verigym_envs.learning.counting.models import as_upheld, interval_model
from verigym_envs.learning.statistics.guarantee import Guarantee
from verigym_envs.learning.statistics.markov import MarkovEvidence, find_memory


class Progress(NamedTuple):
    """The bounds on a property after a number of counted steps."""

    steps: int
    lower: float
    upper: float


class LearnedEnv(IntervalAbstractedExplicitEnv):
    """An interval model learned from samples. Its observations are the numbers of its states.

    A policy that `check` finds for it takes the observations of the original environment.

    Attributes:
        counts: What was counted, to be saved, merged or resumed.
        markov_evidence: What the samples say against the Markov property.
        stopped_by: `"precision"`, `"interrupt"` or `"error"`, if one ended the sampling early.
    """

    counts: Counts
    markov_evidence: MarkovEvidence
    stopped_by: str | None = None
    _history: History

    @classmethod
    def from_counts(
        cls,
        counts: Counts,
        guarantee: Guarantee,
        default_property: str | None = None,
        history: History | None = None,
        **options: Any,
    ) -> Self:
        """The model that `counts` support. `from_model` describes the options."""
        frame = Frame(counts.abstraction, counts.tally)
        evidence = find_memory(frame, guarantee)
        model = interval_model(frame, guarantee, counts.declared_rewards, evidence)
        if default_property is not None:
            model = model.replace(default_property=default_property)
        mapper = AbstractionMapper(counts.abstraction, frame.cell_map, frame.terminated)
        learned = cls.from_model(model, abstraction_map=mapper, **options)
        learned.counts = replace(counts, guarantee=as_upheld(guarantee, model))
        learned.markov_evidence, learned._history = evidence, history or History()
        return learned

    def history(self, property: str | None = None, **options: Any) -> list[Progress]:
        """The bounds on a property as the steps doubled, ending with those of this model.

        They all hold together. Each costs a call of `check`, which takes the `options`.
        """
        counts, final = self.counts, self.to_model()
        text = final.default_property if property is None else property
        points = []
        for tally in self._history.tallies(counts.tally):
            frame = Frame(counts.abstraction, tally)
            model = interval_model(frame, counts.guarantee, counts.declared_rewards)
            result = verigym_core.check(model, text, **options)
            points.append(Progress(tally.nr_steps, result.lower, result.upper))
        result = verigym_core.check(final, text, **options)
        return [*points, Progress(counts.steps, result.lower, result.upper)]

    def get_abstraction_map(self) -> AbstractionMapper:
        mapper: AbstractionMapper = self.abstraction_map
        return mapper

    def simulate(
        self, policy: PolicyLike, n_steps: int = 1, verbose: bool = True, seed: int | None = None
    ) -> list[Trajectory]:
        """As for any environment. A policy for the simulator's observations is refused."""
        check_policy(as_policy(policy), self, self.observation_space)
        return super().simulate(policy, n_steps, verbose, seed)

    def __repr__(self) -> str:
        sizes = f"{self.nr_states:,} states, {self.nr_actions:,} actions"
        steps = f", from {self.counts.steps:,} steps" if hasattr(self, "counts") else ""
        stopped = f", stopped by {self.stopped_by}" if self.stopped_by else ""
        return f"<LearnedEnv: {sizes}{steps}{stopped}>"

    __str__ = __repr__
