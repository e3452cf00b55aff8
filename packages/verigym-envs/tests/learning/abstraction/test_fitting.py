import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from learning_examples import ScriptedEnv, coin

from verigym_core import VeriGymError, check, load_policy
from verigym_envs import (
    ExplicitEnv,
    PreShieldWrapper,
    VectorPreShieldWrapper,
    evaluate,
    learn,
    load_shield,
    make_shield,
)

AVOID = 'Pmin=? [F "hole"]'


@pytest.mark.parametrize("features", [None, lambda obs: divmod(int(obs), 4)])
def test_what_was_learned_on_a_small_lake_is_refused_on_a_large_one(features, tmp_path):
    hole = {"hole": "terminated & reward = 0"}
    learned = learn("FrozenLake-v1", 2000, labels=hole, features=features)
    make_shield(learned, AVOID, threshold=0.5, horizon=2).save(tmp_path / "shield.npz")
    check(learned, AVOID).policy.save(tmp_path / "policy.npz")
    shield = load_shield(tmp_path / "shield.npz", {"features": features})
    policy = load_policy(tmp_path / "policy.npz", {"features": features})
    for use in (
        lambda name: PreShieldWrapper(gymnasium.make(name), shield),
        lambda name: VectorPreShieldWrapper(gymnasium.make_vec(name, 2), shield),
        lambda name: evaluate(name, policy, 5),
        lambda name: learn(name, 100, exploration=policy),
    ):
        use("FrozenLake-v1")
        with pytest.raises(VeriGymError, match="from 0 to 15, and here that is 0 to 63"):
            use("FrozenLake8x8-v1")


def test_real_observations_may_have_a_narrower_range_but_no_wider_one_or_other_form():
    def env(end, size=1, dtype=np.float32):
        space, zero = spaces.Box(-end, end, (size,), dtype), np.zeros(size, dtype)
        return ScriptedEnv(space, zero, lambda env, action: (zero, 1, True))

    policy = check(learn(env(0.7), 500), "Rmax=? [C<=1]").policy
    for fitting in (env(0.5), env(0.7, dtype=np.float64), env(0.7 + 1e-8, dtype=np.float64)):
        assert evaluate(fitting, policy, 5).mean_return == 1
    for other in (env(0.8), env(0.7, size=2)):
        with pytest.raises(VeriGymError, match="not made for this environment"):
            evaluate(other, policy)


def test_a_policy_for_the_simulator_does_not_run_on_the_learned_states():
    learned = learn(coin(1.0), 500, labels={"won": "obs = 1"})
    assert learned.observation_space == coin(1.0).observation_space
    policy = check(learned, 'Pmax=? [F "won"]').policy
    for run in (lambda: evaluate(learned, policy), lambda: learned.simulate(policy)):
        with pytest.raises(VeriGymError, match="its own state numbers"):
            run()
    own = ExplicitEnv.from_model(learned)
    assert evaluate(own, check(own, 'Pmax=? [F "won"]').policy, 5).mean_length == 1
