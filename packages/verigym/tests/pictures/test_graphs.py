from itertools import combinations

import numpy as np
import pytest
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from matplotlib.patches import FancyBboxPatch
from picture_reading import NASTY, rendered, walk, words

from verigym import Model, VeriGymError, check, make_shield, pictures
from verigym.pictures import diagrams
from verigym.pictures.canvas import BLUE, RED


def coloured(figure, colour):
    return sorted(t.get_text() for t in figure.axes[0].texts if to_hex(t.get_color()) == colour)


def test_a_result_shows_values_and_marks_the_best_choices():
    figure = pictures.graph(check(walk(), 'Pmax=? [F "goal"]'))
    assert {"0\n≈ 0.81", '2\n"goal"\n≈ 1', "leap"} <= set(words(figure))
    assert coloured(figure, BLUE) == ["0.1", "0.1", "0.9", "0.9", "step", "step"]


def test_a_shield_marks_what_it_blocks():
    figure = pictures.graph(make_shield(walk(), 'Pmin=? [F "fallen"]', threshold=0.3))
    assert coloured(figure, RED) == ["0.5", "0.5", "leap"]


def test_arrows_follow_the_branches_with_intervals_rounded_outwards():
    model = Model.from_arrays([[1 / 3, 0.5], [0, 1]], upper=[[0.5, 2 / 3], [0, 1]], rewards=[2, 0])
    diagram = diagrams.of_model(model)
    assert diagram.arrows[0, 0, False] == ["[0.333, 0.5]"]
    assert diagram.arrows[0, 1, False] == ["[0.5, 0.667]"]
    assert diagram.boxes[0] == diagrams.Box(("0", "reward 2"), is_initial=True)


def test_a_controller_shows_its_actions():
    coin = [[[0, 0, 1, 0], [0, 0, 0, 1]], [[0, 0, 0, 1], [0, 0, 1, 0]]] + [[[0] * 4] * 2] * 2
    guess = Model.from_arrays(
        coin,
        initial=[0.7, 0.3, 0, 0],
        labels={"right": [2]},
        observations=[0, 0, 1, 1],
        action_names=(NASTY, "tails"),
    )
    result = check(guess, 'Pmax=? [F "right"]')
    assert NASTY in words(pictures.graph(result.policy))
    with pytest.raises(VeriGymError, match=r"graph\(result.policy\)"):
        pictures.policy_map(result)


@pytest.mark.parametrize(("size", "is_given"), [(1, False), (2, True), (7, True), (12, False)])
def test_boxes_lie_apart_and_hold_their_words(size, is_given):
    chances = np.eye(size)[np.random.default_rng(size).integers(size, size=(size, 2))].mean(axis=1)
    model = Model.from_arrays(chances, labels={"a long name of a label": [0]})
    figure = pictures.graph(model, ax=Figure().add_subplot() if is_given else None)
    rendered(figure)
    ax = figure.axes[0]
    boxes = [each.get_window_extent() for each in ax.patches if isinstance(each, FancyBboxPatch)]
    assert len(boxes) == size
    assert not any(first.overlaps(second) for first, second in combinations(boxes, 2))
    for box, text in zip(boxes, ax.texts, strict=False):
        assert box.count_contains(text.get_window_extent().corners()) == 4


def test_a_long_graph_is_folded_to_stay_readable_in_a_subplot():
    chain = Model.from_arrays(np.eye(20)[np.minimum(np.arange(20) + 1, 19)])
    ax = Figure((10, 4)).add_subplot(1, 2, 1)
    rendered(pictures.graph(chain, ax=ax))
    assert min(text.get_fontsize() for text in ax.texts) >= 7
    boxes = [each.get_window_extent() for each in ax.patches if isinstance(each, FancyBboxPatch)]
    assert not any(first.overlaps(second) for first, second in combinations(boxes, 2))


def test_a_large_model_is_refused():
    with pytest.raises(VeriGymError, match=r"up to 40 states.*has 41 states"):
        pictures.graph(Model.from_arrays(np.eye(41)))
