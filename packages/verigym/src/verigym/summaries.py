"""What the command line and the pictures both say about a learning run."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from verigym_core.summaries import Rows, assumption_rows, format_bounds

if TYPE_CHECKING:
    from verigym_envs import Evaluation

DIGITS = 6


def evaluation_rows(real: Evaluation) -> Rows:
    """How a policy did in real episodes, and what those bounds assume."""
    bounds = format_bounds(*real.return_interval, DIGITS)
    cut = f", {real.cut_episodes:,} of them cut short" if real.cut_episodes else ""
    mean = f"{real.mean_return:.{DIGITS}g}"
    rows = [("real return", f"{mean} over {real.episodes:,} episodes{cut}; expected in {bounds}")]
    for name, rate in real.label_rates.items():
        bounds = format_bounds(*real.label_intervals[name], DIGITS)
        rows.append(("real rate", f'"{name}" in {rate:.1%} of episodes; probability in {bounds}'))
    return rows + assumption_rows(real.assumptions)


def for_best_policy(text: str) -> str:
    """A threshold as a question about the policy that is best for it; all else as it is.

    Example:
        >>> for_best_policy('P<=0.1 [F "bad"]')
        'Pmin<=0.1 [F "bad"]'
    """
    from verigym_core.environments.objective import direction_of
    from verigym_core.logic.parsing import parse_property
    from verigym_core.logic.printing import to_text
    from verigym_core.logic.syntax import Query

    query = parse_property(text)
    if not isinstance(query, Query) or query.direction or query.threshold is None:
        return text
    return to_text(replace(query, direction=direction_of(query)))
