"""Whole jobs, each of which passes through several packages."""

import warnings

import gymnasium
import numpy as np
import pytest

import verigym as vg

stormpy = pytest.importorskip("stormpy")

REACH_AVOID = 'Pmax=? [!"unsafe" U "goal"]'


def storm_value(model, text):
    stormpy.developer.set_log_level(stormpy.developer.LogLevel.OFF)
    result = stormpy.model_checking(model, stormpy.parse_property(text))
    return result.get_value(model.initial_states[0])


def falls_while_learning(env, episodes):
    """Tabular Q-learning that ignores the masks; how often it came to harm, and how it ended."""
    rng, returns = np.random.default_rng(0), []
    values = np.ones((*env.observation_space.nvec, env.action_space.n))
    for episode in range(episodes):
        (state, _), ended = env.reset(seed=episode), False
        while not ended:
            row = values[tuple(state)]
            action = rng.integers(len(row)) if rng.random() < 0.1 else row.argmax()
            state, reward, terminated, truncated, _ = env.step(action)
            onwards = 0 if terminated else 0.95 * values[tuple(state)].max()
            row[action] += 0.3 * (reward + onwards - row[action])
            ended = terminated or truncated
        returns.append(reward)
    return returns.count(-1), np.mean(returns[-50:])


def test_a_grid_goes_through_prism_to_storm_and_to_a_shield_for_training(tmp_path):
    env, path = gymnasium.make("Cliff1-v0"), tmp_path / "cliff.prism"
    env.unwrapped.write_prism(path)
    theirs = stormpy.build_model(stormpy.parse_prism_program(str(path)))
    for text in (REACH_AVOID, 'Pmax=? [F<=15 "goal"]', 'Pmax=? [F<=4 "unsafe"]'):
        assert vg.check(vg.load(path), text).value == pytest.approx(storm_value(theirs, text))

    factory = vg.ShieldFactory(model_path=path, property_str='Pmin=? [F "unsafe"]')
    shield = factory.compute(vg.ShieldConfig(threshold=0))
    falls, final_return = falls_while_learning(vg.PreShieldWrapper(env, shield), 300)
    assert (shield.risk_bound, falls) == (0, 0)
    assert final_return > 0.8
    assert falls_while_learning(env, 300)[0] > 20


def test_a_controller_gets_past_an_adversary_that_it_cannot_see():
    guard = vg.Adversary((2, 0), tasks=[vg.DoRandom()])
    world = vg.AsciiEnv(["##.##", "A...G", "##.##"], adversaries=[guard])
    blind, text = vg.hide(world, "adv0_x", "adv0_y"), 'Pmax=? [!"unsafe" U<=8 "goal"]'
    result = vg.check(blind, text, precision=1e-3)
    assert 0 < result.lower <= result.upper < vg.check(world, text).lower

    played = vg.evaluate(vg.PomdpEnv(blind), result.policy, 2000, 8, labels={"won": "reward > 0"})
    low, high = played.label_intervals["won"]
    assert low <= result.upper
    assert result.lower <= high


@pytest.mark.filterwarnings("ignore:.*unknown")
def test_an_old_gym_env_is_learned_stored_as_umb_and_checked_by_storm(tmp_path):
    pytest.importorskip("gym")
    learned = vg.learn(vg.from_gym("FrozenLake-v1"), 60_000, labels={"goal": "obs = 15"})
    estimate, text = learned.to_model().point_estimate(), 'Pmax=? [F<=50 "goal"]'
    vg.save(estimate, tmp_path / "lake.umb")
    value = storm_value(stormpy.build_model_from_umb(str(tmp_path / "lake.umb")), text)
    bounds = vg.check(learned, text)
    assert value == pytest.approx(vg.check(estimate, text).value)
    assert bounds.lower <= value <= bounds.upper


def test_the_optimal_policy_of_an_rddl_domain_earns_its_value_there(tmp_path):
    env = vg.rddl.make("Navigation_MDP_ippc2011", 1)
    result = vg.check(env)
    result.policy.save(tmp_path / "policy.npz")
    played = vg.evaluate(env, vg.load_policy(tmp_path / "policy.npz"), 4000, return_range=(-40, 0))
    low, high = played.return_interval
    assert low <= result.value <= high < low + 2


def blind_to_an_adversary(**options):
    roamer = vg.Adversary((3, 0), tasks=[vg.DoRandom()])
    world = vg.AsciiEnv(["A...", ".##.", "...G"], adversaries=[roamer], **options)
    return world, vg.hide(world, "adv0_x", "adv0_y"), 'Pmax=? [!"unsafe" U<=8 "goal"]'


@pytest.mark.parametrize("observation", ["state", "image"])
def test_a_controller_acts_alike_on_every_environment_of_a_world(observation):
    world, blind, text = blind_to_an_adversary(observation=observation)
    controller, model = vg.check(blind, text).policy, world.to_model()
    states = np.arange(model.nr_states)
    shown = [states, model.binding.states.observations_of(states), blind.observations]
    readings = [controller.vocabulary.read(each)[0].tolist() for each in shown]
    assert readings == [blind.observations.tolist()] * 3
    for env in (vg.ExplicitEnv.from_model(model), world):
        assert controller.get_successor(0, env.reset(seed=0)[0]) == controller.get_successor(0, 0)


@pytest.mark.parametrize("suffix", [".umb", ".drn", ".prism"])
def test_a_model_with_hidden_variables_keeps_its_value_in_a_file(suffix, tmp_path):
    _, blind, text = blind_to_an_adversary()
    with warnings.catch_warnings(action="ignore"):  # Some formats drop the binding.
        vg.save(blind, path := tmp_path / f"blind{suffix}")
    assert vg.check(vg.load(path), text).value == pytest.approx(vg.check(blind, text).value)


@pytest.mark.parametrize(
    "make",
    [
        lambda **options: gymnasium.make("Cliff1-v0", **options),
        lambda **options: gymnasium.make_vec("Cliff1-v0", 2, **options),
        lambda **options: vg.ExplicitEnv.from_model(gymnasium.make("Cliff1-v0"), **options),
        lambda **options: vg.PomdpEnv(vg.hide(gymnasium.make("Cliff1-v0"), "y"), **options),
    ],
)
def test_every_env_is_checked_for_its_objective(make):
    result = vg.check(make(objective='P>=0.5 [F<=2 "goal"]'))
    assert (result.query, result.value) == ('Pmax>=0.5 [F<=2 "goal"]', False)


def test_a_table_of_actions_goes_by_observation_on_a_learned_model():
    reach, lake = "P=? [F obs=15]", vg.ExplicitEnv.from_toy_text("FrozenLake-v1")
    best = vg.check(lake, "Pmax=? [F obs=15]")
    assert best.value == pytest.approx(14 / 17)
    learned, actions = vg.learn("FrozenLake-v1", 20_000, min_probability=0.1), best.policy.actions
    expected = vg.check(learned, reach, policy=lambda obs: actions[obs])
    assert 0 < expected.lower < 14 / 17 < expected.upper
    on_ice = {obs: action for obs, action in enumerate(actions) if obs not in (5, 7, 11, 12, 15)}
    for table in (actions, on_ice):
        result = vg.check(learned, reach, policy=table)
        assert (result.lower, result.upper) == (expected.lower, expected.upper)
    for table, fault in [([0] * 17, "17 actions"), ({0: 1}, "no action for observation")]:
        with pytest.raises(vg.VeriGymError, match=fault):
            vg.check(learned, reach, policy=table)


def test_a_shield_for_an_id_says_what_to_call_and_a_shield_is_not_taken_to_watch():
    avoid, env = 'Pmin=? [F "unsafe"]', gymnasium.make("Cliff1-v0")
    with pytest.raises(vg.VeriGymError, match=r"gymnasium\.make"):
        vg.make_shield("Cliff1-v0", avoid, risk=0.1)
    with pytest.raises(vg.VeriGymError, match=r"learn\(\) the whole$"):
        vg.check(vg.PreShieldWrapper(env, vg.make_shield(env, avoid, risk=0.1)), avoid)
