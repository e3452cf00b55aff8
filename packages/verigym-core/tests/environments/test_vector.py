import numpy as np
import pytest
from environment_sources import Walk
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from gymnasium.wrappers.vector import DictInfoToList, RecordEpisodeStatistics

from verigym_core import Model, parse_program
from verigym_core.environments.single import DynamicsEnv
from verigym_core.errors import ArgumentError, SimulationError


def ladder():
    """Without chance, so that any two vector envs must agree step by step."""
    model = Model.from_transitions(
        states=[0, 0, 1, 2, 2],
        actions=[0, 1, 0, 0, 1],
        successors=[1, 2, 2, 3, 0],
        probabilities=np.ones(5),
        rewards=np.arange(8).reshape(4, 2) + 1,
        labels={"top": [3]},
        valuations={"height": np.arange(4)},
    )
    return DynamicsEnv(model, max_episode_steps=4)


def assert_same_info(ours, theirs):
    """Where a mask is false, Gymnasium leaves the value, or even the key, open."""
    for key in {key for key in (*ours, *theirs) if not key.startswith("_")}:
        present = theirs.get(f"_{key}", np.zeros(6, bool))
        assert np.array_equal(ours[f"_{key}"], present), key
        if isinstance(ours[key], dict):
            assert_same_info(ours[key], theirs[key])
        for copy in () if isinstance(ours[key], dict) else np.flatnonzero(present):
            assert np.array_equal(ours[key][copy], theirs[key][copy]), key


@pytest.mark.parametrize("mode", AutoresetMode)
def test_the_native_vector_steps_exactly_as_gymnasiums_sync_vector(mode):
    native = ladder().vectorize(6, autoreset_mode=mode)
    sync = SyncVectorEnv([ladder] * 6, autoreset_mode=mode)
    assert_same_info(native.reset()[1], sync.reset()[1])
    for actions in np.random.default_rng(0).integers(2, size=(60, 6)):
        ours, theirs = native.step(actions), sync.step(actions)
        assert np.array_equal(ours[:4], theirs[:4])
        assert_same_info(ours[4], theirs[4])
        if mode is AutoresetMode.DISABLED and (ended := ours[2] | ours[3]).any():
            ours, theirs = (env.reset(options={"reset_mask": ended}) for env in (native, sync))
            assert np.array_equal(ours[0], theirs[0])
            assert_same_info(ours[1], theirs[1])


def test_gymnasiums_vector_wrappers_work_on_it():
    env = DictInfoToList(RecordEpisodeStatistics(ladder().vectorize(2)))
    env.reset(seed=0)
    env.step(np.array([1, 0]))
    infos = env.step(np.array([0, 0]))[-1]
    assert infos[0]["episode"]["r"] == 2 + 5
    assert infos[1]["state_valuations"] == {"height": 2}


def test_copies_draw_independently_and_a_list_of_seeds_repeats():
    env = DynamicsEnv(Walk()).vectorize(200)
    first = env.reset(seed=list(range(200)))[0]
    assert 20 < first[:, 0].sum() < 60
    assert np.array_equal(env.reset(seed=list(range(200)))[0], first)


def test_misuse_names_the_copy():
    env = ladder().vectorize(3)
    env.reset()
    with pytest.raises(SimulationError, match="action 2 of copy 1 is outside the action space"):
        env.step([0, 2, 0])
    with pytest.raises(SimulationError, match="expected 3 integer actions, got float64"):
        env.step(np.zeros(3))
    with pytest.raises(ArgumentError, match="reset_mask must hold 3 Booleans"):
        env.reset(options={"reset_mask": [1, 0, 0]})
    with pytest.raises(ArgumentError, match="state 9 does not exist"):
        env.set_state([0, 9, 0])
    assert env.get_state() == [0, 0, 0]


def test_a_reset_into_a_state_reaches_the_chosen_copies():
    vector = ladder().vectorize(3)
    assert vector.reset(options={"state": 1})[0].tolist() == [1, 1, 1]
    chosen = np.array([True, False, True])
    assert vector.reset(options={"state": 2, "reset_mask": chosen})[0].tolist() == [2, 1, 2]


def test_an_array_of_states_is_taken_and_refused_like_a_list():
    program = parse_program("mdp module m x : [-2..3]; b : bool; [] x<3 -> (x'=x+1); endmodule")
    for env, states, wrong, message in (
        (ladder(), [3, 0, 2], [0, 4, 0], "state 4 does not exist"),
        (DynamicsEnv(program), [[-2, 1], [3, 0], [0, 1]], [[0, 0], [0, 2], [0, 0]], "b must be"),
    ):
        vector = env.vectorize(3)
        vector.set_state(np.array(states))
        assert vector.observe()[0].tolist() == states
        with pytest.raises(ArgumentError, match=message):
            vector.set_state(np.array(wrong))
