"""Published benchmark results, against values from the calculator, R and mpmath."""

import csv

import numpy as np
import pytest

import rpx_xr as rx

P_VALUES = {"p_value", "p_blocked", "transition_p", "transition_p_holm", "tier_p", "mixed_p"}


@pytest.mark.parametrize("name", ["dysts", "gift_eval", "sbibm"])
def test_every_expected_value(real_data, real_cube, name):
    summary = rx.summarize(real_cube(name))
    with (real_data / name / "expected.csv").open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    wrong = []
    for row in rows:
        variable = summary[row["variable"]]
        labels = [row.get(dim, row["label"]) for dim in variable.dims]
        places = map(lambda dim, label: summary.indexes[dim].get_loc(label), variable.dims, labels)
        found = variable.values[tuple(places)]
        tolerance = 1e-6 if row["variable"] in P_VALUES else 1e-8
        if not np.isclose(found, float(row["value"]), rtol=tolerance, atol=0, equal_nan=True):
            wrong.append((*row.values(), found))
    assert len(rows) > 150
    assert wrong == []
