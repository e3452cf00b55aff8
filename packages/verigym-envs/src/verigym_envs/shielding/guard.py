"""A shield at work on a batch of running episodes. A single environment is a batch of one."""

import warnings
from abc import ABC, abstractmethod
from typing import Any, Literal, TypeAlias, get_args

import numpy as np
from numpy.typing import ArrayLike

from verigym_core.arguments import one_of
from verigym_core.arrays import BoolArray, FloatArray, IndexArray, frozen
from verigym_core.compiled import lean_kernel
from verigym_core.environments.interfaces import Info
from verigym_core.environments.misuse import not_started, outside_action_space
from verigym_core.errors import ArgumentError, VeriGymWarning
from verigym_envs.shielding.budgets import Accounts, BudgetRule
from verigym_envs.shielding.shield import Shield
from verigym_envs.shielding.thresholds import ThresholdRule

Correction: TypeAlias = Literal["safest", "random", "nearest"]
_Verdicts: TypeAlias = tuple[BoolArray, IndexArray, IndexArray]
"""A table of masks, the safest action for each of its rows, and the row of each episode."""


class Guard(ABC):
    """Call `enter` with the states that a reset or a step led to, and `screen` before each step.

    Attributes:
        interventions: How many actions were replaced.
        budgets: The risk that each episode may still take, if the shield keeps a budget.
    """

    def __init__(self, shield: Shield, numbers: IndexArray, count: int) -> None:
        self.interventions = 0
        self.budgets: FloatArray | None = None
        self._rng = np.random.default_rng()
        self._shield = shield
        self._unknown = shield.model.unknown_state
        self._nr_actions = len(numbers)
        self._length = shield.config.episode_length
        self._turns = np.zeros(count, np.int64)
        self._states: IndexArray | None = None
        self._correction: Correction = "safest"
        self._distances = np.zeros((0, 0))
        self._has_warned = False
        # For each choice of the model, its place in a mask, or -1. So is that of `NO_ACTION`.
        places = np.full(shield.model.nr_actions + 1, -1, np.int32)
        places[numbers[numbers >= 0]] = np.flatnonzero(numbers >= 0)
        self._places = frozen(places[shield.model.actions])

    @staticmethod
    def of(shield: Shield, numbers: IndexArray, count: int) -> "Guard":
        """A guard for `count` episodes, whose masks list the model's actions `numbers`."""
        if isinstance(shield.rule, BudgetRule):
            return _BudgetGuard(shield, shield.rule, numbers, count)
        return _ThresholdGuard(shield, shield.rule, numbers, count)

    def correct_by(self, correction: Correction, distances: ArrayLike | None, table: Any) -> None:
        """Choose what replaces a forbidden action. `table` is that of the `ActionMap`."""
        one_of("correction", correction, get_args(Correction))
        if distances is not None and correction != "nearest":
            raise ArgumentError('distances only apply with correction="nearest"')
        self._correction = correction
        if correction == "nearest":
            self._distances = _distances(distances, table, self._nr_actions)

    def seed(self, seed: Any) -> None:
        """Make random corrections follow the seed of a reset, yet not draw the env's numbers."""
        given = [] if seed is None else [int(each) for each in np.ravel(seed) if each is not None]
        if given:
            self._rng = np.random.default_rng(np.random.SeedSequence(given).spawn(1)[0])

    def enter(self, states: IndexArray, fresh: BoolArray, info: Info) -> None:
        """Go on in `states`, of which the env tells `info`. The `fresh` episodes start there."""
        self._states = states
        if self._length is not None:
            self._turns[fresh] = 0
        self._verdicts = self._judge(states, fresh)
        if self._unknown is not None and "action_mask" in info:
            lost = (states == self._unknown) & info.get("_action_mask", True)
            self._keep_to_offer(lost, info["action_mask"])

    def masks(self) -> BoolArray:
        """The allowed actions of each episode, as a new array."""
        if self._states is None:
            raise not_started()
        table, _, rows = self._verdicts
        return table.take(rows, axis=0)

    def screen(self, actions: IndexArray, idle: BoolArray) -> BoolArray:
        """Replace the forbidden `actions` in place, and tell which. `idle` episodes take none."""
        if self._states is None:
            raise not_started()
        table, safest, rows = self._verdicts
        replaced = np.empty(len(actions), bool)
        proposed = actions.copy() if self._correction == "nearest" else actions
        count = _replace(table, safest, rows, idle, actions, replaced)
        if count < 0:
            place = f" of copy {~count}" * (len(actions) > 1)
            raise outside_action_space(int(actions[~count]), self._nr_actions, place)
        self.interventions += count
        if count and self._correction != "safest":
            masks = table[rows[replaced]]
            is_random = self._correction == "random"
            costs = (
                self._rng.random(masks.shape) if is_random else self._distances[proposed[replaced]]
            )
            actions[replaced] = np.where(masks, costs, np.inf).argmin(axis=1)
        self._commit(actions, idle)
        return replaced

    @abstractmethod
    def _judge(self, states: IndexArray, fresh: BoolArray) -> _Verdicts: ...

    def _keep_to_offer(self, lost: BoolArray, offered: Any) -> None:
        """A learned model does not know which actions there are where no sample went."""
        if lost.any() and np.size(offered) == len(lost) * self._nr_actions:
            offered = np.reshape(offered, (len(lost), -1)).astype(bool)
            lost &= offered.any(axis=1)
            table, safest, rows = self._verdicts
            masks, safest = table[rows], safest[rows]
            masks[lost], safest[lost] = offered[lost], offered[lost].argmax(axis=1)
            self._verdicts = masks, safest, np.arange(len(lost))

    def _commit(self, actions: IndexArray, idle: BoolArray) -> None:
        if self._length is None or self._states is None:
            return
        longest = _count_turns(self._shield.arena.agent, self._states, idle, self._turns)
        if longest > self._length and not self._has_warned:
            self._has_warned = True
            warnings.warn(
                f"an episode has outrun the {self._length:,} turns that the shield's risk bound "
                "covers; give the environment that time limit, or raise episode_length",
                VeriGymWarning,
                stacklevel=4,
            )


class _ThresholdGuard(Guard):
    def __init__(
        self, shield: Shield, rule: ThresholdRule, numbers: IndexArray, count: int
    ) -> None:
        super().__init__(shield, numbers, count)
        self._table = np.ascontiguousarray(shield.allowed[:, numbers] & (numbers >= 0))
        # Where the model knows none of these actions, none of them makes a difference.
        self._table[~self._table.any(axis=1)] = True
        self._safest = np.maximum(self._places[rule.safest], 0).astype(np.int64)

    def _judge(self, states: IndexArray, fresh: BoolArray) -> _Verdicts:
        return self._table, self._safest, states


class _BudgetGuard(Guard):
    def __init__(self, shield: Shield, rule: BudgetRule, numbers: IndexArray, count: int) -> None:
        super().__init__(shield, numbers, count)
        self._rule = rule
        self._rows = np.arange(count)
        self._accounts = Accounts.at(self._rows, 0, rule.share)._replace(turns=self._turns)
        self.budgets = self._accounts.budgets

    def _judge(self, states: IndexArray, fresh: BoolArray) -> _Verdicts:
        accounts = self._accounts
        accounts.states[:] = states
        np.putmask(accounts.shares, fresh, self._rule.share)
        masks = np.zeros((len(states), self._nr_actions), bool)
        return masks, self._rule.open(self._shield.arena, self._places, accounts, masks), self._rows

    def _commit(self, actions: IndexArray, idle: BoolArray) -> None:
        self._rule.spend(self._shield.arena, self._places, self._accounts, actions)
        super()._commit(actions, idle)


def _distances(given: ArrayLike | None, table: Any, count: int) -> FloatArray:
    if given is None:
        if table is not None and table.dtype.names:
            from numpy.lib.recfunctions import structured_to_unstructured

            table = structured_to_unstructured(table, np.float64)
        from scipy.spatial.distance import cdist

        points = np.asarray(np.arange(count) if table is None else table, float).reshape(count, -1)
        return np.asarray(cdist(points, points), np.float64)
    try:
        distances = np.array(given, np.float64)
    except (TypeError, ValueError):
        distances = np.zeros(0)
    if distances.shape != (count, count) or not np.isfinite(distances).all():
        raise ArgumentError(f"distances must be finite numbers, shaped ({count}, {count})")
    return distances


@lean_kernel
def _replace(
    table: BoolArray,
    safest: IndexArray,
    rows: IndexArray,
    idle: BoolArray,
    actions: IndexArray,
    replaced: BoolArray,
) -> int:
    """Return how many actions were replaced, or the complement of a copy whose action is none."""
    count = 0
    for copy in range(len(actions)):
        row, action = np.uint64(rows[copy]), actions[copy] * (1 - idle[copy])
        if not 0 <= action < table.shape[1]:
            return ~copy
        replaced[copy] = forbidden = ~(table[row, np.uint64(action)] | idle[copy])
        actions[copy] = action + forbidden * (safest[row] - action)  # A branch would be missed.
        count += forbidden
    return count


@lean_kernel
def _count_turns(agent: BoolArray, states: IndexArray, idle: BoolArray, turns: IndexArray) -> int:
    """Count a turn for each episode in which the agent moves; return the largest count."""
    longest = 0
    for copy in range(len(states)):
        turns[copy] += agent[states[copy]] & ~idle[copy]
        longest = max(longest, turns[copy])
    return longest
