"""How often each move was seen. A tally's size depends on what was visited, not on how often.

A *place* is the key of an observation. A *move* is a source place and an action, with the place
that they led to and the flags of that step. Both are numbered in the order of their first sample,
which the shares of the confidence rely on.
"""

from collections.abc import Mapping
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from verigym_core.arrays import AnyArray, BoolArray, FloatArray, IndexArray
from verigym_core.compiled import lean_kernel
from verigym_core.dynamics.state_table import Keys, StateTable
from verigym_core.errors import ArgumentError
from verigym_envs.learning.abstraction.scheme import TERMINATED, Abstraction
from verigym_envs.learning.sampling.visits import AGAIN, GIVEN, Visits, refuse_nonsense

NR_CONTEXTS = 4
"""A move is counted apart by what came before it, which a Markov state makes irrelevant."""

_LOW_HALF = (1 << 32) - 1
MIXER = 0x5851F42D4C957F2D


class Moves(NamedTuple):
    """The columns of all moves. The source of a reset is `START`, and of a first record `GIVEN`."""

    sources: NDArray[np.int64]
    actions: NDArray[np.int64]
    targets: NDArray[np.int64]
    flags: NDArray[np.int64]

    def keys(self) -> Keys:
        return np.column_stack([self.sources << 32 | self.actions, self.flags << 32 | self.targets])


class Stage(NamedTuple):
    """The least that recalls a tally: its places and moves come first in all later ones."""

    nr_places: int
    hits: NDArray[np.int64]
    paid: FloatArray


class Tally:
    """Counts under one abstraction.

    Attributes:
        places: The keys of the observations seen.
        reward_ends: The least and the greatest reward: of steps that go on, then of final ones.
    """

    def __init__(self, nr_words: int, nr_actions: int) -> None:
        self.places = StateTable(nr_words)
        self.reward_ends = np.array([[np.inf, -np.inf], [np.inf, -np.inf]])
        self._moves = StateTable(2)
        self._counts = np.zeros((0, NR_CONTEXTS), np.int64)
        self._paid = np.zeros((0, 2))
        self._available = np.zeros((0, nr_actions), bool)

    @classmethod
    def empty(cls, abstraction: Abstraction) -> Self:
        return cls(abstraction.cells.nr_words, abstraction.actions.size)

    @property
    def move_keys(self) -> Keys:
        """`moves`, packed as by `Moves.keys`."""
        return self._moves.keys

    @property
    def moves(self) -> Moves:
        first, second = self._moves.keys.T
        return Moves(first >> 32, first & _LOW_HALF, second & _LOW_HALF, second >> 32)

    @property
    def counts(self) -> NDArray[np.int64]:
        """For each move, how often it was seen in each context."""
        return self._counts[: len(self._moves)]

    @property
    def paid(self) -> FloatArray:
        """For each move, the sum of its rewards and the sum of their squares."""
        return self._paid[: len(self._moves)]

    @property
    def available(self) -> BoolArray:
        """For each place, the actions that a mask allowed there; none, if no mask was seen."""
        return _grown(self._available, len(self.places))[: len(self.places)]

    @property
    def nr_steps(self) -> int:
        return int(self.counts.sum() - self.counts[self.move_keys[:, 0] < 0].sum())

    def add(self, abstraction: Abstraction, visits: Visits) -> None:
        """Count a block of experience. If it is refused, nothing of it is counted."""
        rows, previous, actions, rewards, terminated, masks = visits
        refuse_nonsense(rows, rewards)
        keys = abstraction.cells.keys_of(rows)
        flags = abstraction.flags_of(rows, rewards, terminated)
        nr_known = len(self.places)
        places = self.places.add(keys)
        abstraction.refuse_outside(self.places.keys[nr_known:])
        move_keys, details = np.empty((2, len(rows), 2), np.int64)
        size = _list_moves(keys, places, previous, actions, flags, move_keys, details)
        numbers = self._numbers(move_keys[:size])
        _add_up(
            numbers, details, previous, flags, rewards, self._counts, self._paid, self.reward_ends
        )
        if masks is not None:
            steps, allowed = np.nonzero(masks & (previous >= 0)[:, np.newaxis])
            self._available = _grown(self._available, len(self.places))
            self._available[places[previous[steps]], allowed] = True

    def allow_for(self, visits: Visits) -> None:
        """Widen the range of rewards by steps that are not counted, since they too were paid."""
        for ends, is_final in zip(self.reward_ends, (False, True), strict=True):
            paid = visits.rewards[(visits.previous >= 0) & (visits.terminated == is_final)]
            ends[:] = paid.min(initial=ends[0]), paid.max(initial=ends[1])

    def absorb(self, other: "Tally") -> None:
        """Add the counts of `other`, as if they were sampled after these."""
        places = self.places.add(other.places.keys).astype(np.int64)
        sources, actions, targets, flags = other.moves
        sources = np.where(sources >= 0, places[np.maximum(sources, 0)], sources)
        numbers = self._numbers(Moves(sources, actions, places[targets], flags).keys())
        self._counts[numbers] += other.counts
        self._paid[numbers] += other.paid
        self.reward_ends[:, 0] = np.minimum(self.reward_ends[:, 0], other.reward_ends[:, 0])
        self.reward_ends[:, 1] = np.maximum(self.reward_ends[:, 1], other.reward_ends[:, 1])
        if other._available.any():
            self._available = _grown(self._available, len(self.places))
            self._available[places] |= other.available

    def stage(self) -> Stage:
        """The counts as they are now, without their contexts."""
        return Stage(len(self.places), self.counts.sum(axis=1), self.paid.copy())

    def at_stage(self, stage: Stage) -> "Tally":
        """This tally as it was, but for what it knows by now of rewards' range and of masks."""
        nr_places, hits, paid = stage
        tally = Tally(self.places.keys.shape[1], self._available.shape[1])
        tally.places.add(self.places.keys[:nr_places])
        tally._moves.add(self._moves.keys[: len(hits)])
        tally._counts = np.pad(hits[:, np.newaxis], [(0, 0), (0, NR_CONTEXTS - 1)])
        tally._paid, tally._available = paid, self.available[:nr_places]
        tally.reward_ends = self.reward_ends
        return tally

    def to_arrays(self) -> dict[str, ArrayLike]:
        """This tally as data."""
        return {
            "places": self.places.keys,
            "moves": self._moves.keys,
            "counts": self.counts,
            "paid": self.paid,
            "available": self.available,
            "reward_ends": self.reward_ends,
        }

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, AnyArray], abstraction: Abstraction) -> Self:
        """The tally that `to_arrays` described."""
        tally = cls.empty(abstraction)
        tally.places.add(arrays["places"])
        tally._moves.add(arrays["moves"])
        nr_places, nr_moves = len(tally.places), len(tally._moves)
        tally._counts = arrays["counts"].astype(np.int64).reshape(nr_moves, NR_CONTEXTS)
        tally._paid = arrays["paid"].astype(np.float64).reshape(nr_moves, 2)
        tally._available = arrays["available"].reshape(nr_places, abstraction.actions.size)
        tally.reward_ends = arrays["reward_ends"].reshape(2, 2)
        sources, actions, targets, _ = tally.moves
        inside = (sources >= GIVEN) & (sources < nr_places) & (targets < nr_places)
        seen = (tally.counts.min(axis=1) >= 0) & tally.counts.any(axis=1)
        if not (inside & seen & (actions < abstraction.actions.size)).all():
            raise ArgumentError("its counts do not fit its cells")
        return tally

    def _numbers(self, move_keys: Keys) -> IndexArray:
        numbers = self._moves.add(move_keys)
        self._counts = _grown(self._counts, len(self._moves))
        self._paid = _grown(self._paid, len(self._moves))
        return numbers


@lean_kernel
def _list_moves(
    keys: Keys,
    places: NDArray[np.int32],
    previous: NDArray[np.int64],
    actions: NDArray[np.int64],
    flags: NDArray[np.int64],
    move_keys: Keys,
    details: NDArray[np.int64],
) -> int:
    """Write the key of each move, with its row and context in `details`; return how many.

    The context is 0 unless the source was entered from another place, and then a hash of that one.
    """
    size = 0
    for row in range(len(keys)):
        left = previous[row]
        context = 0
        if left == AGAIN:
            continue
        if left < 0:
            move_keys[size, 0] = left << 32
        else:
            move_keys[size, 0] = np.int64(places[left]) << 32 | actions[row]
            before = previous[left]
            if before >= 0:
                mixed = np.int64(0)
                for word in range(keys.shape[1]):
                    mixed = (mixed + keys[before, word]) * MIXER
                bucket = 1 + ((mixed >> 32 & _LOW_HALF) * (NR_CONTEXTS - 1) >> 32)
                context = bucket * (places[before] != places[left])
        move_keys[size, 1] = flags[row] << 32 | places[row]
        details[size, 0], details[size, 1] = row, context
        size += 1
    return size


@lean_kernel
def _add_up(
    numbers: IndexArray,
    details: NDArray[np.int64],
    previous: NDArray[np.int64],
    flags: NDArray[np.int64],
    rewards: FloatArray,
    counts: NDArray[np.int64],
    paid: FloatArray,
    reward_ends: FloatArray,
) -> None:
    for entry in range(len(numbers)):
        move, row = numbers[entry], details[entry, 0]
        counts[move, details[entry, 1]] += 1
        if previous[row] >= 0:
            reward, kind = rewards[row], flags[row] & TERMINATED
            paid[move, 0] += reward
            paid[move, 1] += reward * reward
            if reward < reward_ends[kind, 0]:
                reward_ends[kind, 0] = reward
            if reward > reward_ends[kind, 1]:
                reward_ends[kind, 1] = reward


def _grown(array: AnyArray, size: int) -> AnyArray:
    if size <= len(array):
        return array
    larger = np.zeros((max(size, 2 * len(array)), array.shape[1]), array.dtype)
    larger[: len(array)] = array
    return larger
