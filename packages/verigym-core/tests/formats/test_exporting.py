import numpy as np
import pytest
from format_models import random_model

from verigym_core import Initial, Model, VeriGymWarning, load, save
from verigym_core.bindings.actions import ActionMap
from verigym_core.bindings.binding import Binding
from verigym_core.bindings.states import IndexMap
from verigym_core.errors import UnsupportedError

COIN = [[0.5, 0.5], [0, 1]]
TEXT_FORMATS = ["m.drn", "m.prism"]


@pytest.mark.parametrize("name", TEXT_FORMATS)
@pytest.mark.parametrize("initial", [[0.99, 0.01], [0.5, 0.5], [[0.9, 1], [0, 0.1]]])
def test_an_initial_distribution_is_refused_and_the_old_file_stays(tmp_path, name, initial):
    (tmp_path / name).write_text("precious")
    with pytest.raises(UnsupportedError, match="initial distribution"):
        save(Model.from_arrays(COIN, initial=initial), tmp_path / name)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["precious"]


@pytest.mark.parametrize("name", TEXT_FORMATS)
def test_a_distribution_over_one_state_is_that_state(tmp_path, name):
    save(Model.from_arrays(COIN, initial=[0, 1], labels={"end": [1]}), tmp_path / name)
    loaded = load(tmp_path / name)
    assert loaded.labels["end"][loaded.initial.states].tolist() == [True]


@pytest.mark.parametrize("name", TEXT_FORMATS)
def test_a_label_init_on_other_states_is_refused(tmp_path, name):
    with pytest.raises(UnsupportedError, match='label "init"'):
        save(Model.from_arrays(COIN, labels={"init": [1]}), tmp_path / name)


@pytest.mark.parametrize("name", TEXT_FORMATS)
def test_the_unknown_state_is_labelled_with_a_warning(tmp_path, name):
    with pytest.warns(VeriGymWarning, match="ordinary state"):
        save(Model.from_arrays(COIN, unknown_state=1), tmp_path / name)
    assert load(tmp_path / name).labels["unknown"].tolist() == [False, True]


def test_a_label_of_the_users_called_unknown_stays_theirs(tmp_path):
    model = Model.from_arrays(COIN, unknown_state=1, labels={"unknown": [0]})
    with pytest.warns(VeriGymWarning, match='labelled "unknown_"'):
        save(model, tmp_path / "m.drn")
    labels = load(tmp_path / "m.drn").labels
    assert np.array_equal([labels["unknown"], labels["unknown_"]], np.eye(2))


@pytest.mark.parametrize("name", TEXT_FORMATS)
def test_a_lost_binding_is_announced(tmp_path, name):
    with pytest.warns(VeriGymWarning, match="binding"):
        save(
            Model.from_arrays(COIN, binding=Binding(IndexMap(2), ActionMap(np.ones(1)))),
            tmp_path / name,
        )


@pytest.mark.filterwarnings("ignore:PRISM cannot tell")
@pytest.mark.parametrize("name", ["m.drn", "m.prism", "m.umb"])
def test_a_model_that_is_written_in_pieces_is_written_whole(tmp_path, monkeypatch, name):
    model = random_model(3, "mdp")
    model = model.replace(initial=Initial(np.array([0])))
    save(model, tmp_path / name)
    monkeypatch.setattr("verigym_core.formats.text._ROWS_PER_PIECE", 3)
    monkeypatch.setattr("verigym_core.formats.umb.archive._ITEMS_PER_WRITE", 3)
    save(model, tmp_path / f"pieces-{name}")
    assert (tmp_path / f"pieces-{name}").read_bytes() == (tmp_path / name).read_bytes()


def test_the_advice_to_drop_an_initial_distribution_names_its_price(tmp_path):
    with pytest.raises(UnsupportedError, match="changes the answers"):
        save(Model.from_arrays(np.eye(2), initial=[0.5, 0.5]), tmp_path / "m.drn")
