import joblib
import numpy as np
import pytest
from learning_examples import same_model

from verigym_core import Model, check
from verigym_core.environments.vector import DynamicsVectorEnv
from verigym_envs import ExplicitEnv, learn


@pytest.fixture
def calls(monkeypatch):
    """The number of copies in each step of a vector environment."""
    sizes, step = [], DynamicsVectorEnv.step

    def counting(self, actions):
        sizes.append(self.num_envs)
        return step(self, actions)

    monkeypatch.setattr(DynamicsVectorEnv, "step", counting)
    return sizes


def corridor(length, entry, limit):
    """State 0 ends the episode at once, but for the chance `entry` of a walk through all states."""
    inner = np.arange(1, length)
    states, successors = [0, 0, *inner], [1, length, *(inner + 1)]
    chances = [entry, 1 - entry, *np.ones(length - 1)]
    model = Model.from_transitions(states, np.zeros(length + 1, int), successors, chances)
    return ExplicitEnv.from_model(model, max_episode_steps=limit)


def test_short_episodes_under_a_long_limit_run_in_many_copies(calls):
    assert learn(corridor(5, 0.5, 5000), 100_000).counts.steps == 100_000
    assert 0 < len(calls) < 500


def test_a_rare_long_episode_is_followed_to_its_end():
    learned = learn(corridor(400, 5e-5, 2000), 1_000_000)
    assert 399 in learned.to_model().valuations["obs"]


def test_copies_jump_together_to_states_that_episodes_are_too_short_for(calls):
    learned = learn(corridor(30, 0.3, 5), 100_000, exploration="optimistic", min_probability=0.2)
    result = check(learned, "Pmax=? [F obs=29]")
    assert 0.25 < result.lower <= 0.3 <= result.upper < 0.35
    assert learned.counts.steps == 100_000 <= sum(calls)
    assert learned.to_model().initial.states.tolist() == [1, 0]


def test_a_subclass_with_its_own_set_state_is_asked_itself():
    class Watched(ExplicitEnv):
        jumps = 0

        def set_state(self, state):
            self.jumps += 1
            super().set_state(state)

    env = Watched.from_model(corridor(30, 0.3, 5), max_episode_steps=5)
    learn(env, 20_000, exploration="optimistic")
    assert env.jumps > 2000


@pytest.mark.parametrize("exploration", ["random", "optimistic"])
def test_workers_follow_the_same_horizon(exploration):
    env, steps = corridor(30, 0.3, 3000), 400_000 if exploration == "random" else 30_000
    with joblib.parallel_config(backend="threading"):
        shared = learn(env, steps, exploration=exploration, n_jobs=2)
    assert same_model(shared, learn(env, steps, exploration=exploration))
