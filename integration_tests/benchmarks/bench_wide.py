"""Every public operation, on a usual input and on one ten times its size."""

import contextlib
import ctypes
import io
import math
import multiprocessing
import os
import re
import time
import warnings
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import gymnasium
import numpy as np

import verigym as vg
from verigym.cli import main

COLUMNS = ("Operation", "Size", "Seconds", "Seconds at 10x", "Growth", "Added MB at 10x")
SAFE, HARM = 'Pmax=? [!"unsafe" U<=60 "goal"]', 'Pmin=? [F "unsafe"]'
FILLED, COST = 'Pmax=? [!"down" U "full"]', 'Rmin=? [F "full" | "down"]'
UPKEEP = 'Pmin=? [F "down"]'
PLANT = """mdp
const int N = {size};
module plant
    stock : [0..N] init floor(N/3); wear : [0..N] init floor(N/4);
    [run] stock > 0 & stock < N & wear < N ->
        {made} : (stock'=stock+1) + {worn} : (wear'=wear+1) + 0.2 : (stock'=stock-1);
    [mend] stock > 0 & stock < N & wear > 1 & wear < N ->
        0.55 : (wear'=wear-2) + 0.35 : (stock'=stock-1) + 0.1 : (wear'=wear+1);
    [rush] stock > 0 & stock < N - 1 & wear < N - 2 & mod(wear, 5) = 0 ->
        (stock'=stock+2) & (wear'=wear+3);
endmodule
label "full" = stock = N;
label "down" = stock = 0 | wear = N;
rewards [run] true : 1 + wear / N; [mend] true : 1.5; [rush] true : 4; endrewards
"""


def program(states, intervals=False):
    """A machine that fills a stock, and wears as it does."""
    made, worn = ("[0.45, 0.55]", "[0.25, 0.35]") if intervals else ("0.5", "0.3")
    path = Path("plant.prism")
    path.write_text(PLANT.format(size=math.isqrt(states), made=made, worn=worn))
    return str(path)


def plant(states, intervals=False):
    return vg.load(program(states, intervals))


def world(cells, **options):
    return vg.AsciiEnv(vg.random_layout(math.isqrt(cells), seed=11), slip_into_lava=True, **options)


def game(states):
    model = plant(states)
    return model.replace(owners=(np.arange(model.nr_states) % 11 == 3).astype(int))


def stored(states, suffix):
    vg.save(plant(states), f"model{suffix}")
    return f"model{suffix}"


def chain_file(states):
    """A Cassandra file with one line for each transition."""
    lines = [
        "discount: 0.9",
        "values: reward",
        f"states: {states}",
        "actions: 2",
        "observations: 2",
    ]
    lines += [f"T: {a} : {s} : {(s + 1 + a) % states} 1" for s in range(states) for a in range(2)]
    Path("ring.pomdp").write_text("\n".join([*lines, "O: * uniform", "R: 0 : 0 : * : * 1"]))
    return "ring.pomdp"


def stepping(env, steps):
    """Random actions, drawn beforehand."""
    env.action_space.seed(0)
    is_vector = isinstance(env, gymnasium.vector.VectorEnv)
    actions = [env.action_space.sample() for _ in range(64)]

    def play():
        env.reset(seed=0)
        for step in range(max(1, steps // env.num_envs) if is_vector else steps):
            _, _, terminated, truncated, _ = env.step(actions[step * 7919 % 61])
            if not is_vector and (terminated or truncated):
                env.reset()

    return play


def shielded(vector):
    env = world(2500)
    shield = vg.make_shield(env, HARM, threshold=0.1)
    return (
        vg.VectorPreShieldWrapper(env.vectorize(1024), shield)
        if vector
        else vg.PreShieldWrapper(env, shield)
    )


def command(*arguments):
    def run():
        with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
            try:
                main(list(arguments))
            except SystemExit as end:
                if end.code:
                    raise RuntimeError(f"{arguments} failed") from end

    return run


def recorded(steps):
    rng = np.random.default_rng(0)
    states = rng.integers(500, size=steps + 1)
    data = {
        "observations": states[:-1],
        "actions": rng.integers(3, size=steps),
        "rewards": rng.random(steps),
        "next_observations": states[1:],
        "terminated": np.zeros(steps, bool),
        "starts": np.arange(steps) == 0,
    }
    return partial(vg.learn_from_data, data, *map(gymnasium.spaces.Discrete, (500, 3)))


def then(function, attribute, *arguments, **options):
    return lambda: getattr(function(*arguments, **options), attribute)


def columns(model):
    choices = np.repeat(np.arange(model.nr_choices), np.diff(model.branch_starts))
    states = np.repeat(np.arange(model.nr_states), np.diff(model.choice_starts))[choices]
    return states, np.maximum(model.actions[choices], 0), model.successors, model.probabilities


STATES, STEPS, MANY_STEPS = (30_000, "states"), (10_000, "steps"), (300_000, "steps")
# For each operation: its usual size, and what makes a job of a given size.
OPERATIONS = {
    "`Model.from_transitions`": (
        STATES,
        lambda n: partial(vg.Model.from_transitions, *columns(plant(n))),
    ),
    "`load` PRISM": (STATES, lambda n: partial(vg.load, program(n))),
    **{
        f"`load` {s}": (STATES, lambda n, s=s: partial(vg.load, stored(n, s)))
        for s in (".umb", ".umb.gz", ".drn")
    },
    "`load` .pomdp": ((3000, "states"), lambda n: partial(vg.load, chain_file(n))),
    **{
        f"`save` {s}": (STATES, lambda n, s=s: partial(vg.save, plant(n), f"m{s}"))
        for s in (".umb", ".drn", ".prism")
    },
    "`to_networkx`": ((3000, "states"), lambda n: partial(vg.to_networkx, plant(n))),
    "`from_networkx`": (
        (3000, "states"),
        lambda n: partial(vg.from_networkx, vg.to_networkx(plant(n))),
    ),
    "`to_stormpy`": (STATES, lambda n: partial(vg.to_stormpy, plant(n))),
    "`from_stormpy`": (STATES, lambda n: partial(vg.from_stormpy, vg.to_stormpy(plant(n)))),
    "`check` probability, with policy": (
        STATES,
        lambda n: then(vg.check, "policy", plant(n), FILLED),
    ),
    "`check` reward": (STATES, lambda n: partial(vg.check, plant(n), COST)),
    "`check` discounted": (
        STATES,
        lambda n: partial(vg.check, plant(n), "Rmax=? [Cdiscount=0.98]"),
    ),
    "`check` 100 steps, with policy": (
        STATES,
        lambda n: then(vg.check, "policy", plant(n), "Rmax=? [C<=100]"),
    ),
    "`check` intervals": (STATES, lambda n: partial(vg.check, plant(n, True), COST)),
    "`check` game": (STATES, lambda n: partial(vg.check, game(n), FILLED)),
    "`check` a given function": (
        STATES,
        lambda n: partial(vg.check, plant(n), COST, policy=lambda s: s % 2),
    ),
    "`check` with counterexample": (
        STATES,
        lambda n: then(vg.check, "counterexample", plant(n), 'P<=0 [F "down"]'),
    ),
    '`check` with `engine="storm"`': (
        STATES,
        lambda n: partial(vg.check, plant(n), "Rmax=? [C<=9]", engine="storm"),
    ),
    "Grid `to_model`": (STATES, lambda n: world(n).to_model),
    "Grid `to_prism`": (STATES, lambda n: world(n).to_prism),
    "Explicit env": (STEPS, lambda n: stepping(vg.ExplicitEnv.from_model(plant(2500)), n)),
    "Explicit vector env": (
        MANY_STEPS,
        lambda n: stepping(vg.ExplicitEnv.from_model(plant(2500)).vectorize(1024), n),
    ),
    "Interval env": (
        STEPS,
        lambda n: stepping(vg.IntervalExplicitEnv.from_model(plant(2500, True)), n),
    ),
    "PRISM env": (STEPS, lambda n: stepping(vg.GenerativeEnv.from_prism(program(10**6)), n)),
    "PRISM vector env": (
        MANY_STEPS,
        lambda n: stepping(vg.GenerativeEnv.from_prism(program(10**6)).vectorize(1024), n),
    ),
    "Grid env": (STEPS, lambda n: stepping(world(2500), n)),
    "Grid vector env": (MANY_STEPS, lambda n: stepping(world(2500).vectorize(1024), n)),
    "Shielded env": (STEPS, lambda n: stepping(shielded(False), n)),
    "Shielded vector env": (MANY_STEPS, lambda n: stepping(shielded(True), n)),
    "POMDP env": (STEPS, lambda n: stepping(vg.PomdpEnv(vg.hide(plant(2500), "wear")), n)),
    "POMDP env with beliefs": (
        (1000, "steps"),
        lambda n: stepping(vg.BeliefObservation(vg.PomdpEnv(vg.hide(plant(2500), "wear"))), n),
    ),
    "RDDL env": ((1000, "steps"), lambda n: stepping(vg.rddl.make("Elevators_MDP_ippc2011", 2), n)),
    "RDDL vector env": (
        (30_000, "steps"),
        lambda n: stepping(vg.rddl.make("Elevators_MDP_ippc2011", 2).vectorize(1024), n),
    ),
    "Old gym env": (STEPS, lambda n: stepping(vg.from_gym("FrozenLake8x8-v1"), n)),
    "`learn`, vector form": (MANY_STEPS, lambda n: partial(vg.learn, world(2500), n)),
    "`learn`, Python env": (STEPS, lambda n: partial(vg.learn, "FrozenLake8x8-v1", n)),
    "`learn_from_data`": ((100_000, "steps"), recorded),
    "`synthesize`": ((100_000, "steps"), lambda n: partial(vg.synthesize, world(400), n)),
    "`evaluate`": (
        (1000, "episodes"),
        lambda n: partial(vg.evaluate, world(400), vg.check(world(400), SAFE).policy, n, 60),
    ),
    "`make_shield` threshold, with risk": (
        STATES,
        lambda n: then(vg.make_shield, "risk_bound", plant(n), UPKEEP, threshold=0.1),
    ),
    "`make_shield` budget": (
        STATES,
        lambda n: partial(vg.make_shield, plant(n), UPKEEP, risk=0.9),
    ),
    "`hide`": (STATES, lambda n: partial(vg.hide, plant(n), "wear")),
    "`verify_with_belief_unfolding`": (
        (10_000, "beliefs"),
        lambda n: partial(
            vg.verify_with_belief_unfolding,
            vg.hide(plant(900), "stock", "wear"),
            FILLED,
            max_exploration_size=n,
        ),
    ),
    "`verigym check`": (STATES, lambda n: command("check", program(n), "-p", COST)),
    "`verigym check --report`": (
        STATES,
        lambda n: command("check", program(n), "-p", COST, "--report", "r.html"),
    ),
    "`verigym info`": (STATES, lambda n: command("info", program(n))),
    "`verigym convert`": (STATES, lambda n: command("convert", program(n), "out.umb")),
    "`verigym shield`": (
        STATES,
        lambda n: command("shield", program(n), "-p", UPKEEP, "--threshold", "0.1"),
    ),
    "`verigym simulate`": (
        (1000, "steps"),
        lambda n: command("simulate", program(10**6), "--steps", str(n)),
    ),
    "`verigym learn`": (
        (100_000, "steps"),
        lambda n: command("learn", "Cliff2-v0", "--steps", str(n)),
    ),
}


def megabytes(field):
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def measure(name):
    """The best seconds at both sizes, and what the last run adds to memory."""
    (size, _), make_job = OPERATIONS[name]
    warnings.simplefilter("ignore")
    with TemporaryDirectory() as folder, contextlib.chdir(folder):
        seconds = []
        for factor in (1, 1, 1, 10, 10):  # The first run loads the code.
            job = make_job(factor * size)
            ctypes.CDLL(None).malloc_trim(0)  # Or the job would reuse free pages unnoticed.
            Path("/proc/self/clear_refs").write_text("5")  # Forgets the peak so far.
            before, start = megabytes("VmRSS"), time.perf_counter()
            job()
            seconds.append(time.perf_counter() - start)
    return min(seconds[1:3]), min(seconds[3:]), megabytes("VmHWM") - before


def rows():
    for name, ((size, unit), _) in OPERATIONS.items():
        if os.environ.get("VERIGYM_OPERATIONS", "") in name:
            with multiprocessing.get_context("fork").Pool(1) as process:
                usual, large, added = process.apply(measure, [name])
            yield name, f"{size:,} {unit}", usual, large, large / usual, added
