"""The contract of the sync, async and native vectors of an environment."""

from contextlib import closing
from copy import deepcopy
from typing import Any

import numpy as np
from gymnasium.spaces import flatten
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv

from verigym_core.batches import item_of
from verigym_core.testing.playing import (
    EnvMaker,
    play,
    play_from_reset,
    random_actions,
    require,
    require_equal,
    require_refusal,
    through_pickle,
)

_COPIES = 16
_STEP_LIMIT = 5


def check_sync_vector(make: EnvMaker) -> None:
    """Each copy of a sync vector runs as a single environment with its seed does."""
    rng, single = np.random.default_rng(0), make()
    with closing(SyncVectorEnv([make] * 3)) as vector:
        _, infos = vector.reset(seed=10)
        single.reset(seed=12)
        for _ in range(20):
            actions = random_actions(vector, infos, rng)
            observations, rewards, terminations, _, infos = vector.step(actions)
            observation, reward, terminated, truncated, _ = single.step(item_of(actions, 2))
            same = (rewards[2], terminations[2]) == (reward, terminated)
            pair = (observation, item_of(observations, 2))
            seen: list[Any] = [flatten(single.observation_space, each) for each in pair]
            require(same and np.array_equal(seen[0], seen[1]), "the copies interfere")
            if terminated or truncated:
                break


def check_async_vector(make: EnvMaker) -> None:
    """Copies in worker processes run exactly as copies in this process do."""
    with closing(SyncVectorEnv([make] * 2)) as near, closing(AsyncVectorEnv([make] * 2)) as far:
        require_equal(play_from_reset(far, 10), play_from_reset(near, 10), "workers differ")


def check_native_vector(make: EnvMaker) -> None:
    """The native vector has the spaces and infos of a sync one, seeds, copies, refuses misuse."""
    if not make().has_native_vector:
        return
    native, sync = make().vectorize(_COPIES), SyncVectorEnv([make] * _COPIES)
    for name in ("observation_space", "action_space"):
        for each in (name, f"single_{name}"):
            require(getattr(native, each) == getattr(sync, each), f"{each} differs from sync's")
    require_refusal(lambda: native.step(native.action_space.sample()), "a step before reset")
    record, reference = play_from_reset(native, seed=1), play_from_reset(sync, seed=1, steps=1)
    for ours, theirs in zip(record, reference, strict=False):
        require(_keys(ours[-1]) == _keys(theirs[-1]), "the infos have other keys than sync's")
        for array, like in zip(ours[1:-1], theirs[1:-1], strict=True):
            same = (array.shape, array.dtype) == (like.shape, like.dtype)
            require(same, "rewards or flags have another shape or type than sync's")
    for observations, *_ in record:
        require(observations in native.observation_space, "observations are outside the space")
    require_equal(play_from_reset(native, seed=1), record, "one seed gave two runs")
    twins = [deepcopy(native), through_pickle(native)]
    info = record[-1][-1]
    continued = play(native, info)
    for twin in twins:
        require_equal(play(twin, info), continued, "a copy went on differently")
    if "action_mask" in info:
        require_refusal(lambda: native.step(np.zeros(_COPIES + 1, int)), "one action too many")
        require_refusal(lambda: native.step(np.full(_COPIES, -1)), "action -1")


def check_native_autoreset(make: EnvMaker) -> None:
    """In each autoreset mode, episodes end and restart when Gymnasium's contract says."""
    env = make()
    if not env.has_native_vector:
        return
    env.max_episode_steps = _STEP_LIMIT
    for mode in AutoresetMode:
        vector, rng = env.vectorize(_COPIES, autoreset_mode=mode), np.random.default_rng(0)
        require(vector.metadata["autoreset_mode"] is mode, "the metadata names another mode")
        _, info = vector.reset(seed=2)
        ages, ended = np.zeros(_COPIES, int), np.zeros(_COPIES, bool)
        for _ in range(4 * _STEP_LIMIT):
            if mode is AutoresetMode.DISABLED and ended.any():
                info = _reset_by_hand(vector, ended)
            _, rewards, terminated, truncated, info = vector.step(random_actions(vector, info, rng))
            ages = np.where(ended, 0 if mode is AutoresetMode.NEXT_STEP else 1, ages + 1)
            require(np.array_equal(truncated, ages == _STEP_LIMIT), f"{mode}: wrong truncations")
            idle = ages == 0
            require(not (rewards[idle].any() or terminated[idle].any()), "a reset was a step")
            ended = terminated | truncated
            if mode is AutoresetMode.SAME_STEP:
                _check_final_observations(vector, info, ended)


def _reset_by_hand(vector: Any, ended: Any) -> Any:
    require_refusal(lambda: vector.step(vector.action_space.sample()), "a step past the end")
    before = vector.get_state()
    _, info = vector.reset(options={"reset_mask": ended})
    after = vector.get_state()
    for copy in np.flatnonzero(~ended):
        require_equal(after[copy], before[copy], "a copy outside reset_mask was reset")
    return info


def _check_final_observations(vector: Any, info: Any, ended: Any) -> None:
    for key in ("_final_obs", "_final_info"):
        marked = info.get(key, np.zeros(_COPIES, bool))
        require(np.array_equal(marked, ended), f"{key} does not mark the finished copies")
    for copy in np.flatnonzero(ended):
        inside = info["final_obs"][copy] in vector.single_observation_space
        require(inside, "a final observation is outside the space")


def _keys(info: Any) -> Any:
    return {key: _keys(part) for key, part in info.items()} if isinstance(info, dict) else None
