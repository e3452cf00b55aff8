"""What `learn` returns: an interval environment that remembers its counts."""

from typing import Any, NamedTuple, Self

import verigym_core
from verigym_envs.explicit.interval import IntervalAbstractedExplicitEnv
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
    _guarantee: Guarantee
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
        learned.counts, learned.markov_evidence = counts, evidence
        learned._guarantee, learned._history = as_upheld(guarantee, model), history or History()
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
            model = interval_model(frame, self._guarantee, counts.declared_rewards)
            result = verigym_core.check(model, text, **options)
            points.append(Progress(tally.nr_steps, result.lower, result.upper))
        result = verigym_core.check(final, text, **options)
        return [*points, Progress(counts.steps, result.lower, result.upper)]

    def get_abstraction_map(self) -> AbstractionMapper:
        mapper: AbstractionMapper = self.abstraction_map
        return mapper
