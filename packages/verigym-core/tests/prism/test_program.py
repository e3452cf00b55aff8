import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, settings
from random_expressions import conditions, integers, where_defined

from verigym_core.dynamics.explorer import explore
from verigym_core.errors import EvaluationError, LimitError
from verigym_core.logic.evaluation import evaluate
from verigym_core.logic.parsing import parse_expression
from verigym_core.models.parts import NO_ACTION
from verigym_core.prism import load_program, machine, parse_program

WALK = """// A walk à la Pólya
mdp
const int N = 2 * half;
const half;

formula done = x = N;
module walker
    x : [0..N];
    [step] !done -> 0.5 : (x'=x+1) + 0.5 : true;
    [jump] x = 0 -> (x'=N);
endmodule
label "arrivé" = done;
rewards "cost" [step] true : x + 1; x = 0 : 10; endrewards
"""


def build(text, **constants):
    return parse_program(text, constants).to_model()


def successors_of(model, choice, variable="x"):
    branches = slice(*model.branch_starts[choice : choice + 2])
    values = model.valuations[variable][model.successors[branches]]
    return dict(zip(values.tolist(), model.probabilities[branches].tolist(), strict=True))


def summary(model):
    arrays = (model.successors, model.probabilities, model.actions, *model.labels.values())
    return repr(model), [array.tolist() for array in arrays]


@settings(derandomize=True, deadline=None, max_examples=150)
@given(integers() | conditions())
def test_compiled_expressions_agree_with_python(case):
    text, meaning = case
    program = parse_program(
        f'pomdp formula f = {text}; observable "o" = f;'
        "module m x : [-3..3]; y : [0..2]; b : bool; endmodule"
    )

    def shown(states):
        keys = program.layout.pack({name: [state[name] for state in states] for name in "xyb"})
        return program.annotate(keys).observables["o"].tolist()

    defined, expected, _ = where_defined(meaning)
    assert repr(shown(defined)) == repr(expected)


@pytest.mark.parametrize(
    ("text", "expected"),
    [("log(8, x)", 3), ("x ^ 52 - 1", 2**52 - 1), ("pow(x + 7, 0.5)", 3), ("round(-x - 0.5)", -2)],
)
def test_compiled_functions(text, expected):
    model = build(f"module m x : [2..2]; endmodule rewards true : {text}; endrewards")
    assert model.rewards[""].state.tolist() == [expected]


def test_a_step_pays_for_its_state_and_its_action():
    model = build(WALK, half=1)
    assert model.valuations["x"].tolist() == [0, 2, 1]
    assert list(map(model.action_name, model.actions)) == ["jump", "step", "", "step"]
    assert model.rewards["cost"].per_choice(model.choice_starts).tolist() == [10, 11, 0, 2]


@pytest.mark.parametrize(
    "data",
    [
        WALK.encode("utf-8-sig"),
        WALK.replace("\n", "\r\n").encode(),
        WALK.replace("\n", "\r").encode(),
        WALK.replace(" ", "\t").replace("\n", "\n\n").rstrip().encode(),
        WALK.replace("mdp", "nondeterministic").encode(),
        WALK.replace("mdp", "").encode(),
    ],
    ids=["BOM", "CRLF", "CR", "tabs and blank lines", "old type", "no type"],
)
def test_a_file_reads_the_same_however_it_was_saved(data, tmp_path):
    (tmp_path / "walk.prism").write_bytes(data)
    model = load_program(tmp_path / "walk.prism", "half=2").to_model()
    assert summary(model) == summary(build(WALK, half=2))


def test_repeated_names_get_action_numbers_by_their_rank():
    program = parse_program("""mdp
        module one x : [0..4];
            [b] x=0 -> (x'=1); [] x=0 -> (x'=3); [b] x=0 -> (x'=2); [a] x=4 -> true;
        endmodule
        module two y : [0..2]; [b] y=0 -> (y'=1); [b] y=0 -> (y'=2); [] x=0 -> (y'=1); endmodule""")
    rows = program.expand(program.initial_states()[0])
    reached = zip(
        *(c.tolist() for c in program.layout.unpack(rows.successors).values()), strict=True
    )
    assert program.action_names == ("", "a", "b")
    assert dict(zip(rows.actions.tolist(), reached, strict=True)) == {
        0: (3, 0),
        3: (0, 1),
        2: (1, 1),
        5: (1, 2),
        8: (2, 1),
        11: (2, 2),
    }
    assert program.nr_actions == 12


def test_overlapping_commands_of_a_chain_are_equally_likely():
    model = build("""probabilistic module m x : [0..2];
        [a] x=0 -> (x'=1); [b] x=0 -> 0.5 : (x'=1) + 0.5 : (x'=2); endmodule
        rewards [a] true : 4; endrewards""")
    assert successors_of(model, 0) == {1: 0.75, 2: 0.25}
    assert model.rewards[""].choice.tolist() == [2, 0, 0]


def test_a_deadlock_loops_and_keeps_its_state_reward():
    model = build("module m x : bool; [] !x -> (x'=true); endmodule rewards x : 3; endrewards")
    assert model.labels["deadlock"].tolist() == [False, True]
    assert (model.actions[1], model.successors[1], model.rewards[""].state[1]) == (NO_ACTION, 1, 3)


def test_what_is_not_taken_is_no_error():
    model = build("""const N = 0; const double p = N = 0 ? 1 : 1 / N;
        module one x : [0..1];
            [] x=0 -> p : (x' = x=0 ? 1 : floor(1/x)) + x : (x'=-1);
            [] x!=0 & 1/x > 1 -> 1/N : true;
            [blocked] true -> (x'=7);
        endmodule
        module two [blocked] false -> true; endmodule""")
    assert model.valuations["x"].tolist() == [0, 1]


def test_constant_arithmetic_leaves_no_transition_made_of_rounding():
    model = build(
        """const double p = 0.7; const double third;
        module m x : [0..3];
            [] x=0 -> p : (x'=1) + 0.3 : (x'=2) + 1-p-0.3 : (x'=3) + 1-3*third : (x'=3);
        endmodule""",
        third=1 / 3,
    )
    assert successors_of(model, 0) == {1: 0.7, 2: 0.3}


def test_nearly_a_distribution_is_scaled_before_modules_multiply():
    text = "module m x : [0..1]; [a] x=0 -> 0.333332 : (x'=1) + 0.66666 : true; endmodule"
    model = build(text + " module n = m [x=y] endmodule module o = n [y=z] endmodule")
    assert model.probabilities[:8].sum() == pytest.approx(1, abs=1e-14)


def test_renaming_reaches_constants_actions_and_formulas():
    model = build("""const A = 1; const B = 2; formula below = x < A;
        module m x : [0..A]; [up] below -> (x'=x+1); endmodule
        module n = m [x=y, A=B, up=rise] endmodule""")
    assert (model.nr_states, model.action_names) == (6, ("rise", "up"))


def test_an_init_block_is_solved_without_trying_every_valuation():
    variables = " ".join(f"v{n} : [0..1000000000];" for n in range(4))
    model = build(f"""module m {variables} b : bool; endmodule
        init v0 = 5 & v1 < 3 & 7 = v2 & v3 <= 1.5 & v1 + v3 = 2 & !b
            | v0 = 0 & v1 = 0 & v2 = 0 & v3 = 0 endinit""")
    assert model.initial.is_set
    assert set(zip(*(column.tolist() for column in model.valuations.values()), strict=True)) == {
        (5, 2, 7, 0, False),
        (5, 1, 7, 1, False),
        (0, 0, 0, 0, False),
        (0, 0, 0, 0, True),
    }


def test_an_init_block_stops_at_the_first_operand_that_decides():
    model = build("module m x : [0..6]; endmodule init x = 0 | 6 / x = 2 endinit")
    assert sorted(model.valuations["x"]) == [0, 3]


def test_states_of_several_words():
    names = [f"v{n}" for n in range(5)]
    variables = " ".join(f"{name} : [-1000000000..1000000000] init 1000000000;" for name in names)
    commands = " ".join(f"[] {name} > 0 -> ({name}' = -{name});" for name in names)
    model = build(f"module m {variables} {commands} endmodule")
    assert model.nr_states == 2**5
    assert [column[-1] for column in model.valuations.values()] == [-(10**9)] * 5


def test_a_long_counter():
    model = build("dtmc module m x : int; [] x < 50000 -> (x'=x+1); endmodule")
    assert np.array_equal(model.valuations["x"], np.arange(50_001))
    assert np.array_equal(model.successors[:-1], np.arange(1, 50_001))


@pytest.mark.parametrize("limit", [3, 4, 1000])
def test_the_state_limit_stops_a_counter(limit):
    program = parse_program(f"module m x : int; [] x < {limit} -> (x'=x+1); endmodule")
    assert program.to_model(max_states=limit + 1).nr_states == limit + 1
    with pytest.raises(LimitError, match="max_states"):
        program.to_model(max_states=limit)


def test_a_state_may_have_many_transitions_up_to_a_limit(monkeypatch):
    text = "module m x : bool; [a] !x -> 0.5 : (x'=true) + 0.5 : true; endmodule"
    text += "".join(f" module m{n} = m [x=x{n}] endmodule" for n in range(11))
    assert build(text).nr_states == 2**12
    monkeypatch.setattr(machine, "MOST_BRANCHES_OF_A_STATE", 500)
    with pytest.raises(LimitError, match=r"state \(x=false.* more than 500 transitions"):
        build(text)


def test_formulas_that_double_at_each_step_stay_small():
    formulas = "".join(f"formula f{n + 1} = max(f{n}, f{n}) + 1;" for n in range(1200))
    model = build(f"""formula f0 = x; {formulas}
        module m x : [0..2]; [] f1200 < 1202 -> (x'=x+1); endmodule module n = m [x=y] endmodule""")
    assert model.nr_states == 9


def test_a_long_list_of_cases_is_a_label():
    cases = " | ".join(f"x={n} & y={n % 2}" for n in range(0, 3000, 3))
    model = build(f"""module m x : [0..20]; y : [0..1]; [] x<20 -> (x'=x+1); endmodule
        label "l" = {cases};""")
    assert np.flatnonzero(model.labels["l"]).tolist() == [0, 6, 12, 18]


def test_a_case_that_may_fail_keeps_its_turn():
    text = 'module m x : [0..3]; endmodule label "l" = {};'
    assert build(text.format("!(x>0) | 1/x > 2 & x=0 | x=1 | x=2 | x=3")).labels["l"].all()
    with pytest.raises(EvaluationError):
        build(text.format("1/x > 2 | x=1 | x=2 | x=3"))


def test_players_own_actions_and_modules():
    model = build("""smg player max [go] endplayer player min m endplayer
        module m x : [0..2]; [] x=0 -> (x'=1); [go] x=1 -> (x'=2); endmodule""")
    assert (model.player_names, model.owners.tolist()) == (("max", "min"), [1, 0, 0])


def test_observables_are_shown_and_serve_in_properties():
    model = build("""pomdp observables b endobservables observable "half" = floor(x / 2);
        module m x : [0..3]; b : bool; [] x < 3 -> (x'=x+1); endmodule""")
    assert model.observations.tolist() == [0, 0, 1, 1]
    shown = {name: column.tolist() for name, column in model.observation_valuations.items()}
    assert shown == {"b": [False, False], "half": [0, 1]}
    mask = evaluate(parse_expression('"half" = 1'), model.valuations, model.definitions)
    assert mask.tolist() == [False, False, True, True]


def test_keywords_of_other_places_are_names():
    model = build("""const C = 1; const double rate = 1;
        module clock player : [0..C]; min : bool; [system] min(player, C) = 0 -> rate : (player'=1);
        endmodule""")
    assert model.nr_states == 2


def test_unnamed_reward_structures_are_kept_apart():
    model = build("module m endmodule rewards true : 1; endrewards rewards true : 2; endrewards")
    assert {name: each.state.tolist() for name, each in model.rewards.items()} == {
        "": [1],
        "#2": [2],
    }


def test_a_policy_is_followed_through_a_program_too_large_to_build():
    program = parse_program(WALK, {"half": 10**9})
    assert explore(program, policy=lambda _: program.action_names.index("jump")).nr_states == 2


def test_a_program_is_pickled_copied_and_shared_by_threads():
    program = parse_program(WALK, {"half": np.int64(2000)})
    twins = [program, program, copy.deepcopy(program), pickle.loads(pickle.dumps(program))]
    with ThreadPoolExecutor(2) as pool:
        first, *others = pool.map(lambda each: summary(each.to_model()), twins)
    assert others == [first] * 3


def test_renaming_may_swap_one_formula_for_another():
    model = parse_program(
        """formula first = x < 2; formula second = y < 1; formula may = first;
        module m x : [0..2]; [] may -> (x'=x+1); endmodule
        module n = m [x=y, first=second] endmodule"""
    ).to_model()
    assert (model.valuations["x"].max(), model.valuations["y"].max()) == (2, 1)
