"""Stable-Baselines3 and sb3-contrib train on a PRISM env, and `check` verifies the agents."""

import numpy as np
import pytest

from verigym_core import check
from verigym_envs import GenerativeEnv

stable_baselines3 = pytest.importorskip("stable_baselines3")
sb3_contrib = pytest.importorskip("sb3_contrib")

# Walking is safe on rock, but crawling is safer on the ice in the middle. `x` does not start at 0.
CROSSING = """mdp
formula icy = x=3 | x=4;
formula moving = x<6 & !fallen;
module robot
  x : [1..6] init 1;
  fallen : bool init false;
  [walk]  moving -> (icy ? 0.6 : 1) : (x'=x+1) + (icy ? 0.4 : 0) : (fallen'=true);
  [crawl] moving -> (icy ? 0.98 : 0.6) : (x'=x+1) + (icy ? 0.02 : 0.4) : (fallen'=true);
  [leap]  moving & x<3 -> 0.3 : (x'=6) + 0.7 : (fallen'=true);
endmodule
label "goal" = x=6;
"""
OBJECTIVE = 'Pmax=? [!fallen U "goal"]'
BEST = 0.98**2


@pytest.fixture
def env(tmp_path):
    """With a spare action, as when the bound of a program is not tight."""
    (tmp_path / "crossing.prism").write_text(CROSSING, encoding="utf-8")
    return GenerativeEnv.from_prism(
        tmp_path / "crossing.prism", n_actions=4, objective=OBJECTIVE, max_episode_steps=20
    )


def test_the_checker_of_stable_baselines_accepts_the_env(env):
    from stable_baselines3.common.env_checker import check_env

    check_env(env)


@pytest.mark.filterwarnings("ignore:the policy picks action 3")
@pytest.mark.parametrize("algorithm", [stable_baselines3.PPO, sb3_contrib.MaskablePPO])
def test_a_trained_agent_is_verified_to_be_optimal(algorithm, env):
    agent = algorithm(
        "MlpPolicy", env, n_steps=512, learning_rate=1e-3, ent_coef=0.01, seed=0, device="cpu"
    )
    assert check(env, OBJECTIVE).value == pytest.approx(BEST)
    assert check(env, OBJECTIVE, policy=agent).upper < BEST - 0.1
    for _ in range(30):
        agent.learn(1024, reset_num_timesteps=False)
        verified = check(env, OBJECTIVE, policy=agent)
        if verified.lower > BEST - 0.01:
            break
    assert verified.lower == pytest.approx(BEST, abs=1e-5)
    episodes = env.simulate(agent, 2000, seed=0)[:-1]
    assert np.mean([episode[-1][2] for episode in episodes]) == pytest.approx(BEST, abs=0.04)
