"""What `evaluate` returns, and the intervals in it."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from verigym_core.arrays import FloatArray
from verigym_envs.learning.arguments import Range
from verigym_envs.learning.evaluation.episodes import Episodes
from verigym_envs.learning.statistics.sequences import frequency_bounds, mean_bounds


class Interval(NamedTuple):
    """The ends of a confidence interval."""

    lower: float
    upper: float

    @property
    def width(self) -> float:
        return self.upper - self.lower


@dataclass(frozen=True, eq=False, repr=False)
class Evaluation:
    """How a policy did on the real environment. All intervals hold together with `confidence`.

    Attributes:
        mean_return: The mean of the undiscounted returns.
        return_interval: Encloses the expected return.
        label_rates: For each label, the share of episodes in which it ever held.
        label_intervals: For each label, encloses the probability of that.
        episodes: How many episodes were run.
        cut_episodes: How many of them were still running at `max_steps`.
        returns: The return of each.
        mean_length: Their mean number of steps.
        confidence: The probability that all intervals hold.
        assumptions: In words, what the intervals rest on.
        stopped_by: `"width"` or `"interrupt"`, if one ended the run early.
    """

    mean_return: float
    return_interval: Interval
    label_rates: Mapping[str, float]
    label_intervals: Mapping[str, Interval]
    episodes: int
    cut_episodes: int
    returns: FloatArray = field(repr=False)
    mean_length: float
    confidence: float
    assumptions: tuple[str, ...]
    stopped_by: str | None = None

    def __repr__(self) -> str:
        def within(value: float, interval: Interval) -> str:
            return f"{value:.6g} in [{interval.lower:.6g}, {interval.upper:.6g}]"

        told = f"mean return {within(self.mean_return, self.return_interval)}"
        if self.return_interval == (0, 0):
            told = "no reward was seen, so only reward_range can bound the return"
        for name, rate in self.label_rates.items():
            told += f'; "{name}" {within(rate, self.label_intervals[name])}'
        cut = f" ({self.cut_episodes:,} cut short)" if self.cut_episodes else ""
        return f"<Evaluation of {self.episodes:,} episodes{cut}: {told}>"


@dataclass(frozen=True)
class Reporter:
    """Turns episodes into an evaluation.

    Attributes:
        label_names: The labels that were watched.
        confidence: The probability that all intervals hold.
        horizon: The most steps that an episode can have.
        return_range: What the user says an episode can earn.
        reward_range: What the user says a step can pay.
        declared_rewards: What the environment says a step can pay.
    """

    label_names: list[str]
    confidence: float
    horizon: int
    return_range: Range | None
    reward_range: Range | None
    declared_rewards: Range | None

    def report(self, done: Episodes, stopped_by: str | None, *, is_planned: bool) -> Evaluation:
        """The evaluation; `is_planned` says that the number of episodes was fixed beforehand."""
        count = len(done.returns)
        risk = (1 - self.confidence) / (1 + len(self.label_names))
        horizon = max(self.horizon, int(done.lengths.max()))
        limits, premise = self._return_limits(done, horizon)
        sums = (np.array([each.sum()]) for each in (done.returns, done.returns**2))
        ends = mean_bounds(next(sums), next(sums), np.array([count]), -np.log([risk]), limits)[0]
        hits = done.met.sum(axis=0)
        rates = (_exact_bounds if is_planned else _anytime_bounds)(hits, count, risk)
        cut = int(done.cut.sum())
        assumptions = [premise, f"An episode ends after at most {horizon:,} steps."]
        return Evaluation(
            mean_return=float(done.returns.mean()),
            return_interval=Interval(*ends.tolist()),
            label_rates=dict(zip(self.label_names, (hits / count).tolist(), strict=True)),
            label_intervals=dict(zip(self.label_names, map(Interval._make, rates), strict=True)),
            episodes=count,
            cut_episodes=cut,
            returns=done.returns,
            mean_length=float(done.lengths.mean()),
            confidence=self.confidence,
            assumptions=tuple(assumptions),
            stopped_by=stopped_by,
        )

    def _return_limits(self, done: Episodes, horizon: int) -> tuple[Range, str]:
        """No sample bounds a mean unless its range is known, so that is built from the rewards."""
        stated, source = self.reward_range or (), ""
        if self.return_range is not None:
            low, high = self.return_range
        else:
            earlier = [done.earlier.min(), done.earlier.max(), *stated]
            last = [done.last.min(), done.last.max(), *(self.declared_rewards or ())]
            low, high = possible_returns(earlier, last, horizon)
            source = "" if stated else " (by the rewards observed; reward_range can widen this)"
        limits = float(min(low, done.returns.min())), float(max(high, done.returns.max()))
        return limits, f"Every episode earns from {limits[0]:zg} to {limits[1]:zg}{source}."


def possible_returns(earlier: list[float], last: list[float], horizon: int) -> Range:
    """What an episode can earn from such rewards, of which the `last` only ever end one."""
    least, most = min([0.0, *earlier]), max([0.0, *earlier])
    return (horizon - 1) * least + min([least, *last]), (horizon - 1) * most + max([most, *last])


def _anytime_bounds(hits: FloatArray, count: int, risk: float) -> list[list[float]]:
    trials, surprise = np.full(len(hits), count), np.full(len(hits), -math.log(risk))
    bounds: list[list[float]] = frequency_bounds(hits, trials, surprise).tolist()
    return bounds


def _exact_bounds(hits: FloatArray, count: int, risk: float) -> list[list[float]]:
    """The intervals of Clopper and Pearson."""
    if not len(hits):
        return []
    from scipy.special import betaincinv

    def least(successes: int) -> float:
        return float(betaincinv(successes, count - successes + 1, risk / 2)) if successes else 0.0

    return [[least(each), 1 - least(count - each)] for each in hits.tolist()]
