"""Running whole episodes of a policy, one at a time or many in step."""

import reprlib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces
from gymnasium.vector import VectorEnv

from verigym_core.arrays import AnyArray, BoolArray, FloatArray
from verigym_core.bindings.cells import labels_of
from verigym_core.bindings.observations import ObservationReader
from verigym_core.errors import SimulationError, VeriGymError
from verigym_core.logic.syntax import Expression
from verigym_core.policies.base import PolicyClass
from verigym_envs.gymnasium_envs import old_api_fault
from verigym_envs.learning.sampling.behaviours import batching_of
from verigym_envs.learning.sampling.lockstep import Lockstep
from verigym_envs.learning.sampling.seeds import env_seed
from verigym_envs.learning.sampling.simulator import Env, Simulator, Vector
from verigym_envs.learning.sampling.visits import refuse_nonsense, reward_of

FIRST_WAVE = 32


class Episodes(NamedTuple):
    """One row for each episode.

    Attributes:
        returns: The sum of its rewards.
        lengths: Its number of steps.
        cut: Whether it was still running at `max_steps`.
        met: For each label, whether it ever held.
        earlier: The least and the greatest reward before its last step; 0 is among them.
        last: The reward of its last step.
    """

    returns: FloatArray
    lengths: AnyArray
    cut: BoolArray
    met: BoolArray
    earlier: FloatArray
    last: FloatArray

    @classmethod
    def joined(cls, parts: list["Episodes"]) -> "Episodes":
        return cls._make(map(np.concatenate, zip(*parts, strict=True)))


@dataclass(frozen=True, eq=False)
class Runner:
    """Runs `policy` for up to `max_steps` steps an episode, and watches the labels."""

    policy: PolicyClass
    reader: ObservationReader
    expressions: Mapping[str, Expression]
    max_steps: int

    @property
    def label_names(self) -> list[str]:
        return [*self.reader.labels, *self.expressions]

    def waves(
        self, simulator: Simulator, seed: int, total: int, *, growing: bool = False
    ) -> Iterator[Episodes]:
        """Run `total` episodes: as many at once as possible or, if `growing`, few at first."""
        most_copies, done = simulator.most_copies(batching_of(self.policy)), 0
        rng = np.random.default_rng(seed)
        while done < total:
            wanted = min(total - done, max(done // 4, FIRST_WAVE) if growing else total)
            env = simulator.running(min(most_copies, wanted))
            if isinstance(env, VectorEnv):
                wave = self._together(env, env_seed(rng), min(env.num_envs, total - done))
            else:
                wave = self._alone(env, None if done else env_seed(rng))
            done += len(wave.returns)
            yield wave

    def _alone(self, env: Env, seed: int | None) -> Episodes:
        """One episode."""
        self.policy.reset()
        observation, info = env.reset(seed=seed)
        ask, step, row_of = self.policy.get_action, env.step, self.reader.row_of
        watching = self.reader.width > 0
        rows, paid = [row_of(observation)], [0.0]
        terminated = truncated = False
        while len(paid) <= self.max_steps and not (terminated or truncated):
            action = ask(observation, info)
            try:
                observation, reward, terminated, truncated, info = step(action)
            except Exception as error:
                _explain(error, action, env.action_space)
                raise
            paid.append(reward_of(reward))
            if watching:
                rows.append(row_of(observation))
        rewards = np.array(paid)
        ends = (np.arange(len(paid)) == len(paid) - 1) & bool(terminated)
        seen = np.array(rows) if watching else np.zeros((len(paid), 0))
        return Episodes(
            rewards.sum(keepdims=True),
            np.array([len(paid) - 1]),
            np.array([not (terminated or truncated)]),
            np.atleast_2d(self._holding(seen, rewards, ends).any(axis=0)),
            np.array([[rewards[:-1].min(), rewards[:-1].max()]]),
            rewards[-1:],
        )

    def _together(self, env: Vector, seed: int, count: int) -> Episodes:
        """The first episode of each of the first `count` copies.

        Taking episodes as they finish would favour the short ones.
        """
        self.policy.reset()
        copies, size = Lockstep(env, self.reader, seed), env.num_envs
        running = np.arange(size) < count
        returns, last, least, most = np.zeros((4, size))
        lengths = np.zeros(size, np.int64)
        met = self._holding(copies.first_rows, last, np.zeros(size, bool))
        for _ in range(self.max_steps):
            actions = self.policy.get_actions(copies.observations, copies.infos)
            try:
                stride = copies.step(actions)
            except Exception as error:
                _explain(error, actions, env.action_space, env.single_action_space)
                raise
            np.minimum(least, last, out=least, where=running)
            np.maximum(most, last, out=most, where=running)
            np.copyto(last, stride.rewards, where=running)
            np.add(returns, last, out=returns, where=running)
            lengths += running
            met |= self._holding(stride.rows, last, stride.terminated) & running[:, np.newaxis]
            running &= ~stride.ended
            if not running.any():
                break
        columns = (returns, lengths, running, met, np.column_stack([least, most]), last)
        return Episodes._make(column[:count] for column in columns)

    def _holding(self, rows: FloatArray, rewards: FloatArray, terminated: Any) -> BoolArray:
        refuse_nonsense(rows, rewards)
        holds = labels_of(
            self.reader, self.expressions, rows, reward=rewards, terminated=terminated
        )
        return np.array([*holds.values()], bool).reshape(len(holds), len(rows)).T.copy()


def _explain(
    error: Exception, action: Any, space: spaces.Space[Any], single: spaces.Space[Any] | None = None
) -> None:
    """Raise in place of a step's error, if the kind of environment or the action is at fault."""
    if fault := old_api_fault(error):
        raise SimulationError(fault) from error
    is_valid = False
    with suppress(TypeError, ValueError):  # Most environments clip the actions of a Box.
        is_valid = (
            np.shape(action) == space.shape if isinstance(space, spaces.Box) else action in space
        )
    if not (is_valid or isinstance(error, VeriGymError)):
        raise SimulationError(
            f"the policy chose {reprlib.repr(action)}, which is outside the action space "
            f"{space if single is None else single}; the step raised {type(error).__name__}"
        ) from error
