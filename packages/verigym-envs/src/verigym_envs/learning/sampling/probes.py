"""Short trial runs that show whether an environment can be copied, or put in a state."""

import pickle
from contextlib import closing
from typing import Any

import numpy as np
from gymnasium.vector import VectorEnv

from verigym_core.batches import item_of
from verigym_core.bindings.observations import ObservationReader
from verigym_envs.learning.abstraction.scheme import Abstraction
from verigym_envs.learning.sampling.behaviours import Behaviour, Randomised
from verigym_envs.learning.sampling.simulator import Env, Simulator
from verigym_envs.learning.sampling.visits import Visits
from verigym_envs.learning.sampling.walks import Chunk, jump, walk

_TRIAL_STEPS = 200


def copies_repeat(simulator: Simulator, reader: ObservationReader, behaviour: Behaviour) -> bool:
    """Whether a seed decides a run, here and in a copy.

    Otherwise a generator of the environment's or the policy's own would be copied to every worker,
    and the same samples would count many times.
    """
    copies = simulator.env.num_envs if isinstance(simulator.env, VectorEnv) else 0
    chunk = Chunk((0,), _TRIAL_STEPS * max(copies, 1), copies, _TRIAL_STEPS)

    def trial(runner: Simulator, actor: Behaviour) -> bytes:
        visits = Visits.of_blocks(list(walk(runner, reader, actor, chunk)))
        return visits.rows.tobytes() + visits.rewards.tobytes()

    try:
        remake, copied = pickle.loads(simulator.packed(behaviour))
        with closing(Simulator(remake)) as other:
            return trial(simulator, behaviour) == trial(other, copied) == trial(other, copied)
    except Exception:
        return False


def accepts_jumps(simulator: Simulator, abstraction: Abstraction) -> bool:
    """Whether `set_state(observation)` puts the environment in the state that shows it.

    A run must come out the same when, before each step, the environment is put in the state that it
    observes. That fails where observations hide or rename anything.
    """
    env = simulator.env
    if isinstance(env, VectorEnv) or not abstraction.cells.is_lossless:
        return False
    if not env.has_wrapper_attr("set_state"):
        return False
    try:
        return _trial(env, abstraction, jumping=False) == _trial(env, abstraction, jumping=True)
    except Exception:
        return False


def _trial(env: Env, abstraction: Abstraction, *, jumping: bool) -> list[Any]:
    reader, seen = abstraction.cells.reader, []
    observation, info = env.reset(seed=0)
    mask_in = abstraction.actions.mask_in
    masked = mask_in(info) is not None
    choose = Randomised(abstraction.actions).chooser(np.random.default_rng(0), masked=masked)
    for _ in range(_TRIAL_STEPS):
        if jumping:
            state = item_of(reader.observations_of(reader.row_of(observation)[np.newaxis]), 0)
            info = jump(env, state, masked=masked)
        action = choose(observation, info, mask_in(info))[1]
        observation, reward, terminated, truncated, info = env.step(action)
        seen.append((reader.row_of(observation).tolist(), reward, terminated))
        if terminated or truncated:
            observation, info = env.reset()
    return seen
