import numpy as np
import pytest
from pomdp_examples import BOXES, PEEKING, REACH, encloses, from_text

from verigym_core import FunctionPolicy, check
from verigym_core.environments.observations import factored, numbered
from verigym_core.environments.single import DynamicsEnv
from verigym_core.errors import ArgumentError, UnsupportedError
from verigym_pomdp import BeliefObservation, PomdpEnv, hide, load_controller

TRIES = 'Rmin=? [F "goal"]'


def as_mdp(text):
    return from_text(text).replace(observations=None, observation_valuations={})


def test_what_is_hidden_costs_tries():
    assert encloses(check(hide(as_mdp(BOXES)), TRIES), 1)
    hidden = hide(as_mdp(BOXES), "box")
    assert list(hidden.observation_valuations) == ["phase"]
    assert encloses(check(hidden, TRIES), 1.7)


def test_an_agent_knows_which_actions_it_has():
    blind = hide(as_mdp(BOXES), ["box", "phase"])
    assert list(blind.observation_valuations) == ["available"]
    assert encloses(check(blind, TRIES), 1.7)


def test_of_a_pomdp_observables_are_hidden():
    deaf = hide(from_text(PEEKING), "hint")
    assert list(deaf.observation_valuations) == ["phase"]
    assert encloses(check(deaf, REACH, precision=1e-3), 10 / 17)  # Stirring tends to this.


def test_a_controller_reads_whole_states_too_and_ignores_what_is_hidden(tmp_path):
    check(model := hide(as_mdp(BOXES), "box"), TRIES).policy.save(tmp_path / "boxes.npz")
    controller = load_controller(tmp_path / "boxes.npz")
    for shown in ([[0, 0], [1, 1]], [{"phase": 0, "box": 0}, {"phase": 1, "box": 3}], [[0], [1]]):
        controller.reset()
        assert [model.action_name(controller.get_action(each)) for each in shown] == ["hide", "two"]
    assert PomdpEnv(model, flat=False).reset(seed=0)[0].tolist() == [0]


def test_what_cannot_be_hidden_is_refused():
    with pytest.raises(ArgumentError, match='Did you mean "box"'):
        hide(model := as_mdp(BOXES), "boxx")
    for name in (3, None, [["box"]]):
        with pytest.raises(ArgumentError, match="given by its name"):
            hide(model, name)
    with pytest.raises(ArgumentError, match="no variables"):
        hide(model.replace(valuations={}))
    with pytest.raises(UnsupportedError, match="game"):
        hide(model.replace(owners=np.zeros(model.nr_states, int)), "box")


FORK = """mdp
module fork
  side : [0..2];
  step : [0..3];
  [go] step=0 -> 0.3:(step'=1)&(side'=2) + 0.3:(step'=1)&(side'=1) + 0.4:(step'=1);
  [left] step=1 & side>0 -> (step'=2);
  [right] step=1 & side=0 -> (step'=2);
  [on] step=2 -> (step'=3);
endmodule
"""


class ModelEnv(DynamicsEnv):
    def __init__(self, model, form):
        self.model = model
        super().__init__(model, form(model))

    def to_model(self):
        return self.model


@pytest.mark.parametrize("given", ["env", "model"])
@pytest.mark.parametrize("form", [numbered, factored])
def test_what_the_source_shows_is_not_taken_for_another_observation(form, given, tmp_path):
    source = ModelEnv(from_text(FORK), form)
    model = hide(source if given == "env" else source.model, "side")
    check(model, "Pmax=? [F<=3 step=3]").policy.save(tmp_path / "fork.npz")
    controller = load_controller(tmp_path / "fork.npz")
    for env in (source, PomdpEnv(model), PomdpEnv(model, flat=False)):
        watched = BeliefObservation(env, model)
        for seed in range(10):
            shown = watched.reset(seed=seed)[0]
            controller.reset()
            for _ in range(3):
                shown = watched.step(controller.get_action(shown["observation"]))[0]
            assert model.valuations["step"][env.get_state()] == 3
            assert shown["belief"][env.get_state()] > 0


@pytest.mark.parametrize(
    "first", [lambda: from_text(PEEKING), lambda: hide(as_mdp(PEEKING), "side")]
)
def test_a_controller_reads_the_numbers_of_a_pomdp_that_showed_more(first):
    seeing = first()
    deaf = hide(seeing, "hint")
    controller = check(deaf, "Pmax=? [F<=4 phase=2]").policy
    for state in range(deaf.nr_states):
        for node in range(controller.nr_nodes):
            shown = (each.observations[state] for each in (seeing, deaf))
            assert len({controller.get_successor(node, each) for each in shown}) == 1


def test_a_policy_is_not_asked_about_unused_numbers():
    model = hide(from_text(FORK), "side")
    used = set(model.observations.tolist())
    assert len(used) <= max(used)
    actions = {
        model.observations[s]: model.actions[c] for s, c in enumerate(model.choice_starts[:-1])
    }
    policy = FunctionPolicy(lambda shown: max(actions[shown], 0))
    assert check(model, "Pmax=? [F step=3]", policy=policy).value == 1
