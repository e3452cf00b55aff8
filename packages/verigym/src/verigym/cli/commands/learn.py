"""`verigym learn`: from an environment id to bounds and a policy that runs."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Context, Option

from verigym.cli.options import AsJson, check_target, count_option
from verigym.cli.output import print_json, print_rows, result_fields
from verigym.cli.reporting import Report, ReportFile
from verigym.summaries import DIGITS, evaluation_rows
from verigym_core.errors import ArgumentError
from verigym_core.summaries import format_bounds, result_rows

if TYPE_CHECKING:
    from verigym_core import Result
    from verigym_envs import Synthesis


def run(
    context: Context,
    env_id: Annotated[
        str, Argument(help="A Gymnasium id, such as CartPole-v1, or module:Id-v0 for your own.")
    ],
    steps: Annotated[int, count_option("How many steps to sample.")] = 2_000_000,
    label: Annotated[
        list[str] | None,
        Option(metavar="NAME=EXPR", help="A label, such as goal='obs=15'. May be repeated."),
    ] = None,
    objective: Annotated[
        str | None,
        Option("--property", "-p", help="What to bound and optimise [default: discounted return]."),
    ] = None,
    min_probability: Annotated[
        float | None, Option(help="Assume that no transition is less likely than this.")
    ] = None,
    reward_range: Annotated[
        tuple[float, float] | None,
        Option(metavar="LOW HIGH", help="What a step can pay [default: the range observed]."),
    ] = None,
    confidence: Annotated[float, Option(help="The probability that the bounds hold.")] = 0.95,
    bins: Annotated[int | None, Option(help="Bins for each real feature.")] = None,
    episodes: Annotated[int, count_option("Real episodes that measure the policy.")] = 100,
    jobs: Annotated[int, Option(help="Worker processes; -1 for all cores.")] = 1,
    seed: Annotated[int, Option(help="Decides all random numbers.")] = 0,
    save_policy: Annotated[Path | None, Option(help="Store the policy in this .npz file.")] = None,
    report_file: ReportFile = None,
    as_json: AsJson = False,
) -> None:
    """Learn a model of an environment, bound a property on it, and run the best policy found."""
    from verigym_core import TablePolicy, check
    from verigym_core.environments.objective import single_query
    from verigym_envs import synthesize

    check_target(save_policy)
    report = Report(context, report_file, output=save_policy)
    found = synthesize(
        env_id,
        steps,
        objective,
        seed,
        bins=bins,
        labels=_labels(label or []),
        confidence=confidence,
        min_probability=min_probability,
        reward_range=reward_range,
        n_jobs=jobs,
        episodes=episodes,
    )
    # A quantity asks about the best of all policies, and a threshold about the one that was found.
    is_own = objective is None or single_query(objective).threshold is not None
    result = found.result if is_own else check(found.learned, objective)
    if as_json:
        print_json(_fields(found, result))
    else:
        print_rows(_rows(found, result))
    if save_policy is not None and isinstance(found.policy, TablePolicy):
        found.policy.save(save_policy)
    report.add(*([] if result is found.result else [result]), found)
    report.write(f"Learning {env_id}")


def _labels(definitions: list[str]) -> dict[str, str]:
    labels: dict[str, str] = {}
    for definition in definitions:
        name, equals, expression = map(str.strip, definition.partition("="))
        if not equals:
            raise ArgumentError(f"--label takes NAME=EXPR, as in goal='obs=15'; got '{definition}'")
        if name in labels:
            raise ArgumentError(f'label "{name}" is defined twice')
        labels[name] = expression
    return labels


def _rows(found: Synthesis, result: Result) -> list[tuple[str, str]]:
    rows = [("model", repr(result.model).strip("<>"))]
    if found.learned.stopped_by is not None:
        rows.append(("stopped by", found.learned.stopped_by))
    if result is found.result:
        rows.append(("policy", "the best one found; the bounds below are for it"))
    rows += result_rows(result)
    if result is not found.result:
        own = format_bounds(found.result.lower, found.result.upper, DIGITS)
        rows.append(("policy", f"the best one found has the bounds {own}"))
    return rows + (evaluation_rows(found.evaluation) if found.evaluation else [])


def _fields(found: Synthesis, result: Result) -> dict[str, Any]:
    real = found.evaluation
    return {
        **result_fields(result),
        "steps": found.learned.counts.steps,
        "stopped_by": found.learned.stopped_by,
        "policy_bounds": [found.result.lower, found.result.upper],
        "mean_return": real and real.mean_return,
        "return_interval": real and real.return_interval,
        "label_rates": real and real.label_rates,
        "label_intervals": real and real.label_intervals,
        "episodes": real and real.episodes,
        "cut_episodes": real and real.cut_episodes,
    }
