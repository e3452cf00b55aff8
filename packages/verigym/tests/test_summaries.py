import gymnasium

from verigym import evaluate
from verigym.summaries import evaluation_rows


def test_no_bound_on_the_return_is_claimed_if_no_reward_was_seen():
    unpaid = gymnasium.wrappers.TransformReward(gymnasium.make("CartPole-v1"), lambda _: 0.0)
    rows = dict(evaluation_rows(evaluate(unpaid, lambda _: 0, 3)))
    assert rows["real return"] == "0 over 3 episodes; no reward was seen"
