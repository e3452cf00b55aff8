import json

import numpy as np
import pytest
from hypothesis import given, settings
from pomdp_examples import BOXES, PEEKING, REACH, assert_attained, doors, from_text, pomdps

from verigym_core import FunctionPolicy, check
from verigym_core.errors import ArgumentError, FormatError, UnsupportedError
from verigym_core.storage import save_arrays
from verigym_pomdp import PomdpEnv, load_controller, solve, verify_with_belief_unfolding

TRIES = 'Rmin=? [F "goal"]'


def returns(model, controller, *, discount=1.0, flat=True, steps=300, **options):
    env = PomdpEnv(model, flat=flat, **options).vectorize(4000)
    observations, _ = env.reset(seed=0)
    controller.reset()
    controller.seed(0)
    totals, running = np.zeros(4000), np.ones(4000, bool)
    for step in range(steps):
        observations, rewards, ended, _, _ = env.step(controller.get_actions(observations))
        totals += running * rewards * discount**step
        running &= ~ended
    return totals


def assert_mean(totals, value):
    assert abs(totals.mean() - value) < 4 * totals.std() / len(totals) ** 0.5 + 1e-3


@pytest.mark.parametrize("flat", [True, False])
def test_in_simulation_a_controller_earns_its_bound(flat):
    result = solve(model := doors())
    assert_mean(returns(model, result.policy, discount=0.95, flat=flat), result.value)


def test_in_simulation_a_controller_reaches_the_goal_as_often_as_promised():
    result = solve(model := from_text(PEEKING), REACH, time_limit=0.2)
    assert_mean(returns(model, result.policy, objective=REACH), result.value)


def test_in_simulation_a_controller_that_draws_its_actions_earns_its_bound():
    model = from_text(BOXES)
    result = verify_with_belief_unfolding(
        model, TRIES, max_exploration_size=1, generate_policy=True
    )
    assert not result.policy.is_deterministic
    assert_mean(returns(model, result.policy), result.value)
    episodes = PomdpEnv(model).simulate(result.policy, 4000, seed=0)[:-1]
    assert_mean(np.array([len(episode) - 1 for episode in episodes]), result.value)


def test_a_controller_remembers_within_an_episode_only():
    controller = solve(model := from_text(BOXES), TRIES).policy
    for form in (lambda phase: phase, lambda phase: [phase], lambda phase: {"phase": phase}):
        controller.reset()
        names = [model.action_name(controller.get_action(form(phase))) for phase in (0, 1, 1, 1)]
        assert names == ["hide", "two", "three", "one"]


def test_copies_of_a_batch_are_reset_one_by_one():
    controller = solve(model := from_text(BOXES), TRIES).policy
    controller.get_actions(np.array([0, 0]))
    controller.get_actions(np.array([1, 1]))
    controller.reset(np.array([True, False]))
    assert [*map(model.action_name, controller.get_actions(np.array([0, 1])))] == ["hide", "three"]
    with pytest.raises(ArgumentError, match="remembers 2 episodes"):
        controller.get_action(0)


def test_a_controller_has_an_available_action_for_every_node_and_observation():
    controller = solve(from_text(BOXES), TRIES).policy
    offered = [{"hide"}, {"one", "two", "three"}]
    for node, shown in np.ndindex(controller.nr_nodes, 3):
        assert controller.has_output(node, shown)
        chances = controller.get_action_distribution(node, shown)
        assert sum(chances.values()) == pytest.approx(1)
        assert (
            shown == 2 or {controller.get_action_name(shown, a) for a in chances} <= offered[shown]
        )
    with pytest.raises(ArgumentError):
        controller.get_successor(0, 3)


@settings(max_examples=15, derandomize=True, deadline=None)
@given(pomdps())
def test_minimising_keeps_the_behaviour_and_leaves_no_two_nodes_alike(model):
    whole = verify_with_belief_unfolding(
        model, """Pmax=? [!"bad" U "goal"]""", max_exploration_size=30, generate_policy=True
    ).policy
    small, shown = whole.minimize(), range(model.observations.max() + 1)

    def alike(first, second, start):
        pairs = [start]
        for a, b in pairs:
            if first.machine.distribution(a) != second.machine.distribution(b):
                return False
            following = {(first.get_successor(a, o), second.get_successor(b, o)) for o in shown}
            pairs += following.difference(pairs)
        return True

    assert alike(whole, small, (0, 0))
    assert not any(alike(small, small, (a, b)) for a in range(small.nr_nodes) for b in range(a))


def test_a_saved_controller_acts_and_is_drawn_as_before(tmp_path):
    result = solve(model := doors())
    result.policy.save(tmp_path / "doors.npz")
    loaded = load_controller(tmp_path / "doors.npz")
    assert loaded.to_json() == result.policy.to_json()
    assert check(model, policy=loaded).value == pytest.approx(result.value, rel=2e-6)
    assert_attained(model, None, result)


def test_a_damaged_file_is_refused(tmp_path):
    solve(doors()).policy.save(path := tmp_path / "doors.npz")
    with np.load(path) as stored:
        arrays = dict(stored)
    save_arrays(path, "controller", 1, arrays | {"machine.targets": arrays["machine.targets"] + 99})
    with pytest.raises(FormatError, match="not an intact"):
        load_controller(path)


def test_a_drawing_uses_the_names_of_the_model():
    controller = solve(doors()).policy.minimize()
    graph = controller.to_networkx()
    assert {label for _, label in graph.nodes(data="label")} == {
        *("start", "listen", "open-left", "open-right")
    }
    assert {"hear-left", "hear-right"} <= {label for *_, label in graph.edges(data="label")}
    assert json.loads(controller.to_json())["observations"][0]["name"] == "hear-left"


def test_names_stay_text_in_a_drawing():
    model = doors().replace(action_names=('a"]; evil [', "b\\", "c"))
    drawing = solve(model).policy.to_dot()
    assert r'label="a\"]; evil ["' in drawing
    assert r'label="b\\"' in drawing


def test_a_policy_without_memory_is_verified_on_observations():
    model = from_text(BOXES)
    hide, two = map(model.action_names.index, ("hide", "two"))
    assert check(model, REACH, policy=lambda seen: two if seen else hide).value == pytest.approx(
        0.5
    )
    stuck = check(model, REACH, policy=lambda seen: two)
    assert stuck.value == 0
    assert "unavailable" in stuck.assumptions[0]


def test_a_policy_that_cannot_be_verified_is_refused():
    with pytest.raises(ArgumentError, match="other observations or actions"):
        check(from_text(BOXES), REACH, policy=solve(doors()).policy)
    counting = FunctionPolicy(abs)
    counting.has_memory = True
    with pytest.raises(UnsupportedError, match="has memory"):
        check(doors(), policy=counting)


def test_mistakes_in_using_a_controller_are_named():
    controller = solve(from_text(BOXES), TRIES).policy
    with pytest.raises(ArgumentError, match="observation 9 does not exist; the observations are"):
        controller.get_action(9)
    with pytest.raises(ArgumentError, match="remembers 1 episodes and got 3"):
        controller.reset(np.ones(3, bool))
    with pytest.raises(ArgumentError, match="seed must be"):
        controller.seed(-1)
    with pytest.raises(ArgumentError, match="no action -1"):
        controller.get_action_name(0, -1)
