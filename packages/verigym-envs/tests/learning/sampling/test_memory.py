import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from learning_examples import ScriptedEnv

from verigym_core import PolicyClass, VeriGymError, check
from verigym_envs import evaluate, learn


def clock():
    """Pays 1 for naming the number of steps so far, which it does not show."""

    def step(env, action):
        ended = env.time == 3 or env.np_random.random() < 0.3
        return 0, float(action == env.time - 1), ended

    return ScriptedEnv(spaces.Discrete(1), 0, step, spaces.Discrete(4))


class Recurrent:
    def predict(self, obs, state=None, episode_start=None, deterministic=False):
        steps = np.where(episode_start, 0, 0 if state is None else state + 1)
        return steps, steps


class Forwarding:
    def predict(self, obs, **options):
        return Recurrent().predict(obs, **options)


class Resettable:
    def reset(self):
        self.steps = -1

    def act(self, obs):
        self.steps += 1
        return self.steps


class Calling(Resettable):
    __call__ = Resettable.act


class Predicting(Resettable):
    def predict(self, obs):
        return np.full(np.shape(obs), self.act(obs)), None


class Subclass(Resettable, PolicyClass):
    reset = Resettable.reset

    def get_action(self, obs, info=None):
        return self.act(obs)


ALONE = [Calling, Predicting, Subclass, lambda: Resettable().act]
ALL = [Recurrent, Forwarding, *ALONE]


def assert_always_paid(env, make):
    report = evaluate(env, make(), 100)
    assert report.mean_return == report.mean_length > 1.5
    assert "pays 1 " in learn(env, 2000, exploration=make()).to_model().assumptions[-1]


@pytest.mark.parametrize("make", ALL)
def test_memory_lasts_for_exactly_one_episode(make):
    assert_always_paid(clock, make)
    assert_always_paid(clock(), make)


@pytest.mark.parametrize("mode", AutoresetMode)
def test_each_copy_of_a_vector_has_its_own_state(mode):
    assert_always_paid(SyncVectorEnv([clock] * 5, autoreset_mode=mode), Recurrent)


@pytest.mark.parametrize("make", ALONE)
def test_one_memory_is_not_shared_among_copies(make):
    with pytest.raises(VeriGymError, match="remembers one episode"):
        evaluate(SyncVectorEnv([clock] * 5), make())


@pytest.mark.parametrize("make", ALL)
def test_no_chain_is_made_of_a_policy_with_memory(make):
    for env in (clock, clock()):
        with pytest.raises(VeriGymError, match="has memory"):
            learn(env, 20_000, policy=make())
    with pytest.raises(VeriGymError, match="has memory"):
        check(learn(clock, 100), "R=? [C<=3]", policy=make())


@pytest.mark.parametrize(
    ("make", "cause"), [(Recurrent, "returns a state"), *((each, "has reset") for each in ALONE)]
)
def test_the_refusal_of_memory_names_its_cause(make, cause):
    with pytest.raises(VeriGymError, match=f"^the policy has memory .*{cause}"):
        learn(clock, 20_000, policy=make())
