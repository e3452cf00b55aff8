"""`evaluate`: run a policy on the real environment until its intervals are narrow enough."""

from collections.abc import Iterator
from contextlib import closing

from verigym_core.bindings.cells import CellMap
from verigym_core.bindings.observations import ObservationReader
from verigym_core.policies.base import PolicyClass, PolicyLike, as_policy
from verigym_core.policies.table import TablePolicy
from verigym_core.progress import progress_bar
from verigym_envs.learning.abstraction.fitting import check_policy
from verigym_envs.learning.abstraction.labels import Labels, LabelsLike, read_labels
from verigym_envs.learning.arguments import Range, fraction, number_range, positive, whole
from verigym_envs.learning.evaluation.episodes import FIRST_WAVE, Episodes, Runner
from verigym_envs.learning.evaluation.report import Evaluation, Reporter
from verigym_envs.learning.sampling.seeds import Stream, env_seed, generator
from verigym_envs.learning.sampling.simulator import EnvLike, Simulator

MAX_STEPS = 10_000
_EPISODES = 1000
_MOST_EPISODES = 1_000_000


def evaluate(
    env: EnvLike,
    policy: PolicyLike,
    episodes: int | None = None,
    max_steps: int = MAX_STEPS,
    *,
    labels: LabelsLike = None,
    confidence: float = 0.95,
    width: float | None = None,
    return_width: float | None = None,
    reward_range: Range | None = None,
    return_range: Range | None = None,
    seed: int | None = 0,
) -> Evaluation:
    """Measure a policy on the real environment, time limit included.

    Ctrl-C ends the run and reports the episodes so far.

    Args:
        env: An id, an environment, a vector environment, or a function that makes one.
        policy: A `PolicyClass`, an agent with `predict`, or a function of one observation.
        episodes: How many to run: 1,000 by default, or up to a million if a width is asked for.
        max_steps: Episodes are cut after this many steps.
        labels: As for `learn`. By default, those of the learned model that `policy` comes from.
        confidence: The probability that all intervals hold together.
        width: Stop once the interval of each label is this narrow; without labels, the return's.
        return_width: Stop once the interval of the return is this narrow, and `width` is met.
        reward_range: The least and the most that a step can pay; by default, the range observed.
        return_range: The least and the most that an episode can earn, which narrows the interval.
        seed: Decides the environment's random numbers; `None` draws them.

    Example:
        >>> report = evaluate("CartPole-v1", lambda obs: 0, 100, labels={"fell": "terminated"})
        >>> report.label_rates, report.label_intervals["fell"].lower > 0.95
        ({'fell': 1.0}, True)
    """
    confidence, max_steps = fraction("confidence", confidence), whole("max_steps", max_steps)
    actor = as_policy(policy)
    watched = _labels_of(actor) if labels is None else read_labels(labels)
    if width is not None and not (watched.functions or watched.expressions):
        width, return_width = None, return_width or width
    width = None if width is None else positive("width", width)
    return_width = None if return_width is None else positive("return_width", return_width)
    is_planned = width is None and return_width is None
    default = _EPISODES if is_planned else _MOST_EPISODES
    episodes = default if episodes is None else whole("episodes", episodes)
    rng = generator(None if seed is None else whole("seed", seed, least=0), Stream.EVALUATION)
    with closing(Simulator(env)) as simulator:
        check_policy(actor, simulator.env, simulator.observation_space)
        parts = watched.parts_in(simulator.observation_space)
        reader = ObservationReader(parts, labels=watched.functions)
        watched.check(reader)
        runner = Runner(actor, reader, watched.expressions, max_steps)
        reporter = Reporter(
            runner.label_names,
            confidence,
            min(max_steps, simulator.time_limit or max_steps),
            None if return_range is None else number_range("return_range", return_range),
            None if reward_range is None else number_range("reward_range", reward_range),
            simulator.declared_rewards,
        )
        waves = runner.waves(simulator, env_seed(rng), episodes, growing=not is_planned)
        return _collect(waves, reporter, episodes, width, return_width)


def _labels_of(policy: PolicyClass) -> Labels:
    states = policy.binding.states if isinstance(policy, TablePolicy) else None
    if not isinstance(states, CellMap):
        return Labels({}, {}, {})
    return Labels.of_cells(states.cells)


def _collect(
    waves: Iterator[Episodes],
    reporter: Reporter,
    total: int,
    width: float | None,
    return_width: float | None,
) -> Evaluation:
    is_planned = width is None and return_width is None
    parts: list[Episodes] = []
    count, next_look = 0, FIRST_WAVE
    try:
        with progress_bar("Evaluating", "episodes", total if is_planned else None) as advance:
            for wave in waves:
                parts.append(wave)
                count += len(wave.returns)
                advance(len(wave.returns))
                if is_planned or count < next_look:
                    continue
                parts, next_look = [Episodes.joined(parts)], count + count // 20
                report = reporter.report(parts[0], "width", is_planned=False)
                if _is_narrow(report, width, return_width):
                    return report
    except KeyboardInterrupt:
        if not parts:
            raise
        return reporter.report(Episodes.joined(parts), "interrupt", is_planned=False)
    return reporter.report(Episodes.joined(parts), None, is_planned=is_planned)


def _is_narrow(report: Evaluation, width: float | None, return_width: float | None) -> bool:
    labels = width is None or all(each.width <= width for each in report.label_intervals.values())
    # While all rewards were 0, the observed range says nothing.
    returns = return_width is None or (
        report.return_interval != (0, 0) and report.return_interval.width <= return_width
    )
    return labels and returns
