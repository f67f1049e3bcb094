"""What the page's script needs to give the verdict on any pair of one board's models.

A board of M models has M² limits, which are most of a large page. So each is rounded to the
decimals that are shown, and sent as a whole number of steps of that size.
"""

import json
import math
from typing import Any

import numpy as np
import pandas as pd

from rpx_xr.display import visible
from rpx_xr.report import coverage, formatting, verdicts
from rpx_xr.report.notation import Notation
from rpx_xr.report.runs import Runs, names_of

# A ratio's limits are sent as logarithms, with this many more decimals than the ratio shows.
LOG_DECIMALS = 4


def as_json(board: Runs) -> str:
    """The models are in the order of the leaderboard's rows."""
    results, ranked = board.results, board.ranked()
    left_out = board.take(np.isnan(board["rank_estimate"]))
    notation = Notation.of(ranked, ranked.common("ranked_by"))
    is_ratio = bool(ranked.variable(board.comparison, "is_ratio")[0] == 1)
    estimates, decimals = ranked["shared_estimate"] * notation.factor, notation.decimals
    if is_ratio:
        digits = results.appearance.digits
        estimates, decimals = np.log(estimates), formatting.DECIMALS if digits is None else digits
    step_decimals = decimals + (LOG_DECIMALS if is_ratio else 0)

    # The models that others were tested against: all of them, or only the reference.
    others = pd.Index(results.analyses[board.comparison].labels("other"))
    columns = others.get_indexer(ranked["model"])
    rivals = np.flatnonzero(columns >= 0)

    def limits(name: str) -> list[list[Any]]:
        values = ranked.variable(board.comparison, name, "other")[:, columns[rivals]]
        return _in_steps(values * notation.factor * 10.0**step_decimals)

    def names(runs: Runs) -> list[str]:
        return list(map(visible, names_of(runs, ["model"], results.appearance)))

    is_higher_better = bool(ranked.common("higher_is_better"))
    remarks = ["% points" if notation.unit else "", "" if is_higher_better else "lower is better"]
    remark = ", ".join(filter(None, remarks))
    confidence = results.analyses[board.comparison].options.get("confidence_level")
    data = {
        "models": names(ranked),
        "leftOut": list(zip(names(left_out), verdicts.why_left_out(left_out), strict=True)),
        "hasSeeds": (ranked.n_seeds > 1).tolist(),
        "estimates": [_json_number(value) for value in estimates.tolist()],
        "rivals": rivals.tolist(),
        "low": limits("ci_low"),
        # Among all pairs, the upper limit of A − B is the lower one of B − A, negated.
        "high": None if len(rivals) == len(ranked) else limits("ci_high"),
        "step": 10.0**-step_decimals,
        "decimals": decimals,
        "spareDecimals": formatting.SPARE_DECIMALS if results.appearance.digits is None else 0,
        "isRatio": is_ratio,
        "higherIsBetter": is_higher_better,
        "statistic": f"{notation.name} ({remark})" if remark else notation.name,
        "interval": f"{formatting.level(confidence)} interval" if confidence else "interval",
        "units": coverage.units(ranked, board.comparison),
    }
    return json.dumps(data, ensure_ascii=False, separators=(",", ":"))


def _in_steps(values: np.ndarray) -> list[list[Any]]:
    """Rounded to whole numbers, but never to 0: a limit's side of 0 is the verdict."""

    def rounded(value: float) -> Any:
        if not math.isfinite(value) or abs(value) > 2**53:  # beyond which every float is whole
            return _json_number(value)
        return round(value) or (value and float(f"{value:.1g}"))

    return [list(map(rounded, row)) for row in values.tolist()]


def _json_number(value: float) -> float | str:
    """JSON has no NaN or infinity, but JavaScript's `Number` reads them from these words."""
    return value if math.isfinite(value) else json.dumps(value)
