"""A test of the assumption that the next state depends on nothing but the state and the action.

If that holds, a pair's successors have the same probabilities whichever way its state was entered,
so the confidence sequences of the different ways overlap. Where they do not, the assumption fails.
"""

import math
from dataclasses import dataclass

import numpy as np

from verigym_core.arrays import FloatArray, IndexArray, rows_of, select_rows
from verigym_envs.learning.counting.frame import Frame
from verigym_envs.learning.counting.tally import NR_CONTEXTS
from verigym_envs.learning.statistics.guarantee import Guarantee
from verigym_envs.learning.statistics.sequences import frequency_bounds

_MOST_PAIRS_TESTED = 1000
_ENTRIES_AT_ONCE = 1 << 13


@dataclass(frozen=True)
class MarkovEvidence:
    """What the samples say against the Markov property. Finding nothing does not prove it.

    Attributes:
        tested: How many state-action pairs were examined: the most sampled ones.
        violations: In how many of them the next state depends on the state before.
        share: The part of the examined samples that falls on those pairs.
        difference: By at least how much the past changes a probability, at worst.
        state: Where that worst case is, if there is one.
        action: Its action number.
    """

    tested: int
    violations: int
    share: float = 0.0
    difference: float = 0.0
    state: int | None = None
    action: int | None = None

    @property
    def rejected(self) -> bool:
        """Whether the abstraction is shown not to be Markov, at the model's confidence."""
        return self.violations > 0

    def __str__(self) -> str:
        if not self.rejected:
            return f"No sign of memory in {self.tested:,} tested state-action pairs."
        return (
            f"In {self.violations:,} of {self.tested:,} tested state-action pairs the next state "
            f"also depends on the one before, by up to {self.difference:.2g} in probability."
        )


def find_memory(frame: Frame, guarantee: Guarantee) -> MarkovEvidence:
    """Compare the successors of the most sampled pairs across the ways of entering their state."""
    outcomes = frame.outcomes
    rows = np.argsort(-outcomes.trials[:-1], kind="stable")[:_MOST_PAIRS_TESTED]
    if not len(rows):
        return MarkovEvidence(0, 0)
    surprises = guarantee.pair_surprises(frame) + math.log(NR_CONTEXTS)
    nr_entries = int(np.diff(outcomes.starts)[rows].sum())
    blocks = np.array_split(rows, min(nr_entries // _ENTRIES_AT_ONCE + 1, len(rows)))
    gaps = np.concatenate([_gaps(frame, block, surprises[block]) for block in blocks])
    if not (violated := gaps > 0).any():
        return MarkovEvidence(len(rows), 0)
    choice = int(np.argmax(frame.choice_rows == rows[gaps.argmax()]))
    return MarkovEvidence(
        tested=len(rows),
        violations=int(violated.sum()),
        share=float(outcomes.trials[rows[violated]].sum() / outcomes.trials[rows].sum()),
        difference=float(gaps.max()),
        state=int(frame.choice_states[choice]),
        action=int(frame.actions[choice]),
    )


def _gaps(frame: Frame, rows: IndexArray, surprises: FloatArray) -> FloatArray:
    """For each row, by how much two contexts' intervals for one outcome lie apart, at most."""
    starts, entries = select_rows(frame.outcomes.starts, rows)
    moves, entry_rows = frame.outcomes.moves[entries], rows_of(starts)
    hits = frame.contexts[moves] * (moves >= 0)[:, np.newaxis]
    trials = np.add.reduceat(hits, starts[:-1])[entry_rows]
    bounds = frequency_bounds(
        hits.ravel(), trials.ravel(), surprises[entry_rows].repeat(NR_CONTEXTS), discovered=True
    ).reshape(-1, NR_CONTEXTS, 2)
    return np.maximum.reduceat(bounds[..., 0].max(axis=1) - bounds[..., 1].min(axis=1), starts[:-1])
