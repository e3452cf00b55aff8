"""An evaluation as rows of text, for the command line and for reports."""

from __future__ import annotations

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
    expected = "no reward was seen" if real.return_interval == (0, 0) else f"expected in {bounds}"
    rows = [("real return", f"{mean} over {real.episodes:,} episodes{cut}; {expected}")]
    for name, rate in real.label_rates.items():
        bounds = format_bounds(*real.label_intervals[name], DIGITS)
        rows.append(("real rate", f'"{name}" in {rate:.1%} of episodes; probability in {bounds}'))
    return rows + assumption_rows(real.assumptions)
