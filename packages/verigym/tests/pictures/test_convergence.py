from dataclasses import replace

import numpy as np
import pytest
from picture_reading import NASTY, walk, words

from verigym import VeriGymError, check, learn, pictures

REACH = 'Pmax=? [F "goal"]'


def test_bounds_are_drawn_in_the_order_of_their_cost_and_may_be_infinite():
    exact = check(walk(), REACH)
    results = {100: replace(exact, lower=0.8, upper=0.9), 1: replace(exact, lower=0, upper=np.inf)}
    figure = pictures.bounds_plot(results, NASTY, truth=0.81)
    lower, upper, truth = figure.axes[0].lines
    assert lower.get_xydata().tolist() == [[1, 0], [100, 0.8]]
    assert upper.get_ydata().tolist() == [np.inf, 0.9]
    assert truth.get_ydata()[0] == 0.81
    assert NASTY in words(figure)


def test_each_number_of_samples_gets_the_bounds_that_learning_gives():
    options = {"labels": {"goal": "obs = 1"}, "min_probability": 0.3}
    lower, upper = pictures.bounds_by_samples("FrozenLake-v1", REACH, 1000, **options).axes[0].lines
    assert lower.get_xdata().tolist() == [250, 500, 1000]
    result = check(learn("FrozenLake-v1", 500, **options), REACH)
    assert (lower.get_ydata()[1], upper.get_ydata()[1]) == (result.lower, result.upper)


def test_the_history_of_a_run_ends_with_the_bounds_of_its_model():
    learned = learn("FrozenLake-v1", 8000, labels={"goal": "obs = 15"}, min_probability=0.3)
    lower, upper = pictures.bounds_history(learned, REACH).axes[0].lines
    result = check(learned, REACH)
    assert lower.get_xydata()[-1].tolist() == [8000, result.lower]
    assert lower.get_ydata()[0] < lower.get_ydata().max() <= 14 / 17 <= upper.get_ydata().min()
    with pytest.raises(VeriGymError, match="no history"):
        pictures.bounds_history(learned.counts.to_env(), REACH)


def test_timed_runs_end_with_bounds_that_meet():
    lower, upper = pictures.bounds_by_time(walk(), REACH, 60).axes[0].lines
    assert (lower.get_ydata() <= 0.81).all()
    assert (upper.get_ydata() >= 0.81).all()
    assert upper.get_ydata()[-1] - lower.get_ydata()[-1] < 1e-5


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda: pictures.bounds_plot({}), "must map costs to results"),
        (lambda: pictures.bounds_plot({1: 0.5}), "expected the result of check"),
        (lambda: pictures.bounds_plot({"a": check(walk(), REACH)}), "a finite number, got 'a'"),
        (lambda: pictures.bounds_history(walk(), REACH), "a model from learn"),
        (lambda: pictures.bounds_by_time(walk(), REACH, 0), "positive number of seconds"),
        (lambda: pictures.bounds_by_samples("FrozenLake-v1", REACH, 0), "steps must be"),
    ],
)
def test_wrong_arguments_are_named(draw, message):
    with pytest.raises(VeriGymError, match=message):
        draw()
