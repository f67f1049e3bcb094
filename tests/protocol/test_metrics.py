import dataclasses

import pytest
from rpx_benchmark.metrics.specs import registered_specs

import rpx_xr as rx
from rpx_xr.protocol import find_metric, metrics


@pytest.fixture(autouse=True)
def own_catalogue(monkeypatch):
    monkeypatch.setattr(metrics, "_catalogue", dict(metrics._catalogue))


def test_the_catalogue_has_the_calculators_bounds():
    def facts(spec):
        return spec.best, spec.worst, spec.direction, spec.theoretical

    theirs = {name: facts(spec) for name, spec in registered_specs().items()}
    assert len(theirs) > 40
    assert {name: facts(find_metric(name)) for name in theirs} == theirs
    assert all(spec.source for spec in metrics.BUILT_IN)


def test_names_are_found_in_any_case_and_by_alias():
    assert find_metric(" AbsRel").name == "absrel"
    assert find_metric("IDSW").name == "id_sw"
    assert find_metric("smape") is None


def test_a_registered_metric_is_read_and_the_cube_keeps_its_bounds():
    records = [{"scene": "s", "phase": 0, "err": 3}]
    rx.register_metric(rx.MetricSpec("smape", best=0, worst=200, aliases=["err"]))
    cube = rx.from_records(records)
    rx.register_metric(rx.MetricSpec("smape", best=0, worst=2), overwrite=True)
    assert (cube.metric.item(), cube.worst.item()) == ("smape", 200)
    assert find_metric("err") is None


def test_registering_twice_is_harmless_but_changing_needs_overwrite():
    for _ in range(2):
        rx.register_metric(rx.MetricSpec("smape", best=0, worst=200))
    with pytest.raises(rx.RpxError, match="overwrite=True"):
        rx.register_metric(rx.MetricSpec("RMSE", best=0, worst=5))
    assert find_metric("rmse").worst == 2


@pytest.mark.parametrize("spec", ["smape", rx.MetricSpec("smape", best=None, worst=None)])
def test_only_specs_with_bounds_are_registered(spec):
    with pytest.raises(rx.RpxError, match="with bounds"):
        rx.register_metric(spec)


def test_a_spec_is_frozen_and_knows_its_direction():
    spec = rx.MetricSpec("r2", best=1, worst=-2)
    assert (spec.direction, find_metric("rmse").direction) == ("higher", "lower")
    with pytest.raises(dataclasses.FrozenInstanceError):
        spec.best = 2


@pytest.mark.parametrize(
    "fields, cause",
    [
        ({"worst": 0}, "both 0"),
        ({"worst": None}, "worst is missing"),
        ({"worst": float("nan")}, "finite"),
        ({"worst": float("inf")}, "finite"),
        ({"worst": "1"}, "finite"),
        ({"worst": True}, "finite"),
        ({"best": -9e307, "worst": 9e307}, "distance"),
        ({"weight": 0}, "above 0"),
        ({"theoretical": "yes"}, "true or false"),
        ({"source": 1}, "text"),
    ],
)
def test_a_bad_spec_is_refused(fields, cause):
    with pytest.raises(rx.RpxError, match=f"metric 'x'.*{cause}"):
        rx.MetricSpec("x", **{"best": 0, "worst": 1} | fields)
