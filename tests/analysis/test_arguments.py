"""Bad arguments get an RpxError that names the cause."""

import json

import numpy as np
import pytest
import xarray as xr

import rpx_xr as rx
from tests.analysis import cubes

CUBE = cubes.cube(12, 3, 2, models=2)
ANALYSES = [
    *(rx.summarize, rx.phi, rx.transitions, rx.jedi, rx.standardise, rx.bootstrap, rx.compare),
    *(rx.permutation_test, rx.influence, rx.scenes_needed, rx.analyze),
]


def bounded(best, worst=(0, 0), **others):
    given = {"best": best, "worst": worst} | others
    return CUBE.assign_coords({name: ("metric", list(each)) for name, each in given.items()})


BAD_CUBES = {
    "an array": (CUBE.values, "DataArray"),
    "a dataset": (CUBE.to_dataset(), "DataArray"),
    "a path": ("records.csv", "rpx_xr.read"),
    "no scene": (CUBE.rename(scene="item"), "'scene'"),
    "empty": (CUBE[:, :0], "'scene'"),
    "no model": (CUBE[:0], "'model'"),
    "text": (CUBE.astype(str), "numbers"),
    "booleans": (CUBE > 0, "numbers"),
    "complex": (CUBE + 0j, "numbers"),
    "all NaN": (CUBE * np.nan, "NaN"),
    "infinite": (CUBE.where(CUBE["scene"] != "s004", np.inf), "s004"),
    "a phase twice": (CUBE.assign_coords(phase=list("aab")), "phase.*'a'"),
    "a metric twice": (CUBE.assign_coords(metric=["m", "m"]), "metric.*'m'"),
    "no window": (bounded([0, 1]), "'m0'"),
    "an infinite bound": (bounded([1, np.inf]), "'m1'"),
    "half a window": (bounded([1, np.nan]), "'m1'"),
    "only best": (CUBE.drop_vars("worst"), "worst"),
    "bounds as text": (bounded(["high", "low"]), "best"),
    "a negative weight": (bounded([1, 1], weight=[1, -1]), "weight"),
    "bounds by model": (CUBE.assign_coords(best=(("model", "metric"), [[1, 1], [1, 2]])), "model"),
}


@pytest.mark.parametrize(("cube", "words"), BAD_CUBES.values(), ids=BAD_CUBES)
def test_a_bad_cube(cube, words):
    for analysis in ANALYSES:
        with pytest.raises(rx.RpxError, match=words):
            analysis(cube)


RESAMPLING = {
    "n_resamples": [49, -1, 100.5, "100", None, True, 10**12],
    "rng": [-1, 1.5, "seed", True, [1, 2]],
    "by": ["tier", "cluster", "scenes", 1, ["scene"]],
    "condition_limit": [0.5, np.nan, "1000", True],
}
INTERVALS = RESAMPLING | {"confidence_level": [0, 1, 95, np.nan, "0.95", None], "floor": [1, -0.1]}
BAD_OPTIONS = {
    rx.summarize: {
        "by": RESAMPLING["by"],
        "pairs": ["a->z", ["a->a"], [("a", "b"), ("b", "a")], [("a", "b", "c")], [None], 3],
        "floor": [1, -0.1, np.nan, "0"],
        "condition_warning": [0, "30"],
    },
    rx.bootstrap: INTERVALS
    | {
        "statistics": ["Phi", [], ["phi", "phi"], "jedi_phase[z]", "transition_phi[a->a]", None],
        "method": ["BCa ", None],
        "min_success": [2, -1, None],
        "chunks": [{"scene": 2}, {"draw": 0}, {"draw": 1.5}, 100, "auto"],
    },
    rx.bootstrap_distribution: RESAMPLING,
    rx.compare: INTERVALS
    | {
        "statistic": ["p_value", ["phi", "jedi"], "mean[nothing]"],
        "reference": ["nobody", 0, ["model0"], np.array(["model0", "model1"])],
        "min_coverage": [90, None],
    },
    rx.means: {"by": RESAMPLING["by"], "baseline": ["z"], "confidence_level": [95, None]},
    rx.permutation_test: RESAMPLING,
    rx.influence: {"top": [0, 1.5, None], "statistics": ["p_value"]},
    rx.scenes_needed: {
        "power": [0, 1, 80],
        "alpha": [0, 5, "0.05"],
        "width": [0, -1, 5],
        "statistic": ["phi"],
    },
    rx.analyze: {"reference": ["nobody"], "method": ["best"], "n_resamples": [10]},
}


@pytest.mark.parametrize(
    ("analysis", "option", "values"),
    [
        pytest.param(analysis, option, values, id=f"{analysis.__name__}-{option}")
        for analysis, options in BAD_OPTIONS.items()
        for option, values in options.items()
    ],
)
def test_a_bad_option(analysis, option, values):
    for value in values:
        with pytest.raises(rx.RpxError, match=option):
            analysis(CUBE, **{option: value})


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: rx.mixed_design(CUBE), "tier"),
        (lambda: rx.compare(CUBE.rename(model="system")), "'model'"),
        (lambda: rx.compare(CUBE[[0, 0]]), "'model0'"),
        (lambda: rx.scenes_needed(CUBE, power=0.8, width=0.1), "power.*width"),
        (lambda: rx.bootstrap(CUBE.rename(model="statistic")), "'statistic'"),
        (lambda: rx.bootstrap(CUBE.rename(model="draw"), chunks={"draw": 500}), "'draw'"),
        (lambda: rx.scenes_needed(CUBE, width=0.1, alpha=0.01), "alpha"),
        (lambda: rx.summarize(CUBE.assign_coords(phi=1)), "'phi'"),
        (lambda: rx.interpret_phi(1.2), r"value.*1\.2"),
        (lambda: rx.interpret_phi("0.9"), r"value.*'0\.9'"),
        (lambda: rx.scenes_needed(CUBE, difference=0.1, confidence_level=0), "confidence_level"),
    ],
)
def test_a_call_that_cannot_work(call, words):
    with pytest.raises(rx.RpxError, match=words):
        call()


def test_numpy_numbers_are_numbers():
    plain = {"n_resamples": 50, "confidence_level": 0.75, "floor": 0.25, "condition_limit": 500}
    types = [np.int16, np.float32, np.float32, np.int64]
    typed = {name: kind(value) for (name, value), kind in zip(plain.items(), types, strict=True)}
    ours = rx.analyze(CUBE, rng=0, **typed)
    xr.testing.assert_identical(ours, rx.analyze(CUBE, rng=0, **plain))
    assert plain.items() <= json.loads(ours.attrs["options"]).items()


def test_one_pair_needs_no_list():
    for pairs in ("a->c", ("a", "c")):
        assert list(rx.transitions(CUBE, pairs=pairs)["transition"]) == ["a->c"]


def test_interpret_phi_takes_arrays_and_nan():
    values, labels = [0.995, np.nan, 0.2], ["negligible", "", "large"]
    assert list(rx.interpret_phi(values)) == labels
    assert list(rx.interpret_phi(xr.DataArray(values))) == labels
    assert isinstance(rx.interpret_phi(0.9), str)
