"""Old gym environments are learned and solved, and old scripts run VeriGym's environments."""

import subprocess
import sys

import pytest

from verigym_compat import from_gym, to_gym
from verigym_core import check
from verigym_envs import ExplicitEnv, GenerativeEnv, learn, synthesize

gym = pytest.importorskip("gym")

WALK = """
mdp
module walk
  x : [-2..1] init -2;
  [right] x<1 -> 0.5:(x'=x+1) + 0.5:true;
endmodule
"""


def play(env, policy, seed):
    """The return of one episode, in gym's own loop."""
    is_v26 = gym.__version__.startswith("0.26")
    observation = env.reset(seed=seed)[0] if is_v26 else env.reset(seed=seed)
    total, ends = 0.0, ()
    while not any(ends):
        observation, reward, *ends, _ = env.step(policy.get_action(observation))
        total += reward
    return total


def test_a_policy_learned_through_the_shim_solves_gyms_own_cartpole():
    found = synthesize(from_gym("CartPole-v1"), steps=1_000_000)
    bare = gym.make("CartPole-v1")
    returns = [play(bare, found.policy, seed) for seed in range(20)]
    assert sum(returns) / len(returns) >= bare.spec.reward_threshold


def test_the_bounds_learned_from_gyms_lake_contain_the_true_values():
    labels = {"goal": "obs = 15"}
    learned = learn(from_gym("FrozenLake-v1"), 100_000, labels=labels, min_probability=0.3)
    result = check(learned, 'Pmax=? [F "goal"]')
    assert 0.2 < result.lower <= 14 / 17 <= result.upper


def test_an_old_script_attains_the_checked_probability_on_an_explicit_env():
    explicit = ExplicitEnv.from_toy_text(
        "FrozenLake-v1", labels={"goal": [15]}, max_episode_steps=None
    )
    policy = check(explicit, 'Pmax=? [F "goal"]').policy
    env, wins = to_gym(explicit, api="v21"), 0
    env.seed(0)
    for _ in range(400):
        observation, done = env.reset(), False
        while not done:
            observation, _, done, _ = env.step(policy.get_action(observation))
        wins += observation == 15
    assert wins / 400 == pytest.approx(14 / 17, abs=0.07)


def test_negative_variables_of_a_prism_env_lie_in_the_gym_space(tmp_path):
    (path := tmp_path / "walk.prism").write_text(WALK, encoding="utf-8")
    env = to_gym(GenerativeEnv.from_prism(path), api="v21")
    seen, done = [env.reset(seed=0)], False
    while not done:
        observation, _, done, _ = env.step(0)
        seen.append(observation)
    assert {int(each[0]) for each in seen} == {-2, -1, 0, 1}
    assert all(each in env.observation_space for each in seen)


@pytest.mark.parametrize("names", ["*", "convert_space", "strip_default_wrappers"])
def test_importing_does_not_print_gyms_notice(names):
    command = [sys.executable, "-c", f"from verigym_compat import {names}"]
    run = subprocess.run(command, capture_output=True, text=True, check=True)
    assert run.stdout + run.stderr == ""
