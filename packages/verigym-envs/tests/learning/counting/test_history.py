import pickle
from itertools import pairwise

import pytest
from learning_examples import coin, frozen_lake

from verigym_core import VeriGymWarning, check
from verigym_envs import learn, synthesize

GOAL = "Pmax=? [F obs=15]"


def test_the_bounds_of_every_stage_enclose_the_truth_and_close_in():
    learned = learn(frozen_lake(), 200_000, min_probability=0.1, objective=GOAL)
    points = learned.history()
    result = check(learned)
    assert len(points) >= 5
    assert points[-1] == (200_000, result.lower, result.upper)
    assert all(lower <= 14 / 17 <= upper for _, lower, upper in points)
    assert all(1.2 < later.steps / point.steps < 3 for point, later in pairwise(points))
    assert points[0].upper - points[0].lower > 2 * (result.upper - result.lower)
    assert pickle.loads(pickle.dumps(learned)).history() == points


def test_a_stage_has_the_bounds_of_a_run_that_stopped_there():
    settings = {"objective": "Pmax=? [F obs=1]", "exploration": "random"}
    longer = learn(coin(0.3), 10**6, precision=0.03, **settings)
    shorter = learn(coin(0.3), 10**6, precision=0.5, **settings)
    assert shorter.counts.steps < longer.counts.steps
    reached = {steps: ends for steps, *ends in longer.history()}
    assert reached[shorter.counts.steps] == [check(shorter).lower, check(shorter).upper]


def test_an_assumption_that_is_refuted_later_narrows_no_stage():
    with pytest.warns(VeriGymWarning, match="min_probability"):
        wrong = learn(coin(0.3), 100_000, min_probability=0.32)
    asked = "Pmax=? [F obs=1]"
    assert wrong.history(asked) == learn(coin(0.3), 100_000).history(asked)


def test_a_history_can_be_that_of_one_policy():
    found = synthesize("CliffWalking-v1", 20_000)
    points = found.learned.history(policy=found.policy)
    assert len(points) > 1
    assert points[-1][1:] == (found.result.lower, found.result.upper)


def test_counts_alone_have_only_their_last_stage():
    counts = learn(coin(0.3), 20_000).counts
    assert [point.steps for point in counts.to_env().history("Pmax=? [F obs=1]")] == [20_000]
