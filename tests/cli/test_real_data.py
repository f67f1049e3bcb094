"""The command on published results, unchanged."""

import shlex

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import rpx_xr as rx

CRPS = "eval_metrics/mean_weighted_sum_quantile_loss"
GIFT_EVAL = f"--split 'dataset={{scene}}/{{phase}}' --column crps={CRPS} --minimize crps"


@pytest.mark.parametrize("name", ["dysts", "gift_eval", "sbibm"])
def test_records_with_a_protocol(real_data, real_cube, run, name):
    folder = shlex.quote(str(real_data / name))
    out, _ = run(f"summarize {folder}/records.csv --protocol {folder}/protocol.toml -o board.nc")
    board = rx.load("board.nc")
    xr.testing.assert_equal(board["summary"].to_dataset(), rx.summarize(real_cube(name)))
    assert all(model in out for model in board["summary"]["model"].values)
    assert max(map(len, out.splitlines())) <= 80


@pytest.fixture
def published(real_data, run):
    """gift-eval's results by model, with their leaderboard in board.nc."""
    folder = real_data / "gift_eval" / "published"
    template = shlex.quote(f"{folder}/{{model}}/all_results.csv")
    run(f"compare {template} {GIFT_EVAL} --log crps --relative-to seasonal_naive -o board.nc")
    return {file.parent.name: pd.read_csv(file) for file in folder.glob("*/all_results.csv")}


def test_gift_evals_own_leaderboard(published):
    crps = pd.DataFrame({name: t.set_index("dataset")[CRPS] for name, t in published.items()})
    expected = np.exp(np.log(crps.div(crps["seasonal_naive"], axis=0)).mean())
    found = rx.load("board.nc")["comparison"].to_dataset().squeeze("task").sel(model=expected.index)
    np.testing.assert_allclose(found["estimate"], expected, rtol=1e-10)
    np.testing.assert_array_equal(found["rank_estimate"], expected.rank())


def test_a_nightly_check_needs_only_the_two_paths(published, run):
    old = published["TiRex"]
    scene, _, horizon = old["dataset"].str.rpartition("/").T.values
    is_single = ~pd.Series(scene).duplicated(keep=False)
    for rows, factor, flags, status in [
        (old, 1, "--require no-worse", 0),
        (old, 1.03, "", 1),
        (old, 1.03, "--margin 0.05 --require no-worse", 0),
        (old, np.where(horizon == "long", 1.03, 1), "", 1),
        (old, np.where(is_single, 1.03, 1), "", 1),
        (old[horizon != "long"], 1, "", 1),
    ]:
        rows.assign(**{CRPS: rows[CRPS] * factor}).to_csv("new-TiRex.csv", index=False)
        run(f"check 'new-{{model}}.csv' --against board.nc {flags}", status)
