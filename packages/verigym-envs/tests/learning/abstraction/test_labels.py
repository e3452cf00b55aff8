import numpy as np
import pytest
from gymnasium import spaces
from learning_examples import ScriptedEnv

from verigym_core import VeriGymError
from verigym_envs import evaluate, learn


def showing(key, value):
    """Always observes `value` under `key`, after an entry that is 0."""
    inner = spaces.MultiDiscrete([5] * len(value)) if np.ndim(value) else spaces.Discrete(5)
    observation = {"a": 0, key: np.array(value)}
    space = spaces.Dict({"a": spaces.Discrete(5), key: inner})
    return ScriptedEnv(space, observation, lambda env, action: (observation, 0.0, True))


def rate(env, label):
    return evaluate(env, lambda obs: 0, 2, labels={"g": label}).label_rates["g"]


@pytest.mark.parametrize("key", ["reward", "terminated", "obs", "my-key"])
def test_a_key_that_would_be_misread_is_refused_with_its_entry(key):
    env, labels = showing(key, 4), {"g": f"{key} = 4"}
    for attempt in (
        lambda: rate(env, labels["g"]),
        lambda: learn(env, 100, labels=labels),
        lambda: learn(env, 100, labels=labels, features=lambda obs: 0),
    ):
        with pytest.raises(VeriGymError, match=rf'"{key}", write obs\[1\]'):
            attempt()
    assert rate(env, "obs[1] = 4 & a = 0") == 1


def test_an_array_under_a_taken_name_is_not_misread():
    with pytest.raises(VeriGymError, match=r"write obs\[1\]"):
        rate(showing("reward", [4]), "reward = 4")
    assert rate(showing("reward", [4]), "reward[0] = 4") == 1
    env = showing("obs", [3, 4])
    with pytest.raises(VeriGymError, match="write a function"):
        rate(env, "obs[0] = 3")
    with pytest.raises(VeriGymError, match=r"write obs\[2\]"):
        rate(env, "obs[1] = 4")
    assert rate(env, "obs[2] = 4") == 1
