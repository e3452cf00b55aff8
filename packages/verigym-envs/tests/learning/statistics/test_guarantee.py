import numpy as np
import pytest
from gymnasium import spaces
from learning_examples import ScriptedEnv, as_vector, optimum, random_table, reach_last

from verigym_core import check
from verigym_envs import learn
from verigym_envs.learning.counting.frame import Frame
from verigym_envs.learning.statistics.guarantee import Guarantee


def test_steered_and_stopped_runs_enclose_the_truth():
    runs, missed, stopped = 30, 0, 0
    for seed in range(runs):
        rng = np.random.default_rng(seed)
        table = random_table(rng)
        rewards = rng.uniform(-1, 1, table.shape[:2]) * (np.arange(6) < 4)[:, np.newaxis]
        text, true = [
            ("Pmax=? [F obs=5]", reach_last(table)),
            ("Pmin=? [F obs=5]", reach_last(table, np.min)),
            ("Rmax=? [Cdiscount=0.7]", optimum(table, rewards, 0.7)),
        ][seed % 3]
        learned = learn(
            as_vector(table, rewards, copies=100),
            20_000,
            confidence=0.9,
            reward_range=(-1, 1),
            objective=text,
            precision=0.25,
            seed=seed,
        )
        result = check(learned)
        missed += not result.lower - 1e-9 <= true <= result.upper + 1e-9
        if learned.stopped_by == "precision":
            assert result.upper - result.lower <= 0.25
            stopped += 1
    assert missed <= 0.1 * runs
    assert stopped >= runs / 2


@pytest.mark.parametrize(("stated", "real"), [(5, 5), (5, 300), (10**9, 300)])
def test_the_shares_of_the_risk_sum_to_no_more_than_it(stated, real):
    space = spaces.Box(0, stated - 1, (), int) if stated < real else spaces.Discrete(stated)
    env = ScriptedEnv(space, 0, lambda env, action: (env.time % real, 0, False))
    counts, guarantee = learn(env, 5000).counts, Guarantee(0.9)
    surprises = guarantee.pair_surprises(Frame(counts.abstraction, counts.tally))
    assert 0.05 < np.exp(-surprises).sum() + np.exp(-guarantee.initial_surprise[0]) <= 0.1


def test_a_hidden_variable_is_noticed():
    def return_to_where_it_came_from(env, action):
        if env.observation:
            env.side = env.observation
            return 0, 0, False
        return env.side if env.time > 1 else int(env.np_random.integers(1, 9)), 0, env.time > 8

    learned = learn(ScriptedEnv(spaces.Discrete(9), 0, return_to_where_it_came_from), 20_000)
    evidence = learned.markov_evidence
    assert evidence.rejected
    assert evidence.state == learned.get_abstraction_map().state_of(0)
    assert any(str(evidence) in text for text in learned.to_model().assumptions)


def test_a_markov_environment_is_not_accused():
    for seed in range(10):
        env = as_vector(random_table(np.random.default_rng(seed)), copies=500)
        evidence = learn(env, 50_000, seed=seed).markov_evidence
        assert evidence.tested > 0
        assert not evidence.rejected
