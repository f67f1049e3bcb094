import json
import pickle

import numpy as np
import pytest

import rpx_xr as rx

TOML = """
name = "météo"
phases = ["dry", "wet"]
ignore_phases = ["warm-up"]
floor = 0.01
condition_warning = 20

[aliases]
rain = "wet"

[columns]
scene = "station"

[thresholds]
phi = 0.9

[metrics.mae]
best = 0
worst = 10
weight = 3
aliases = ["l1"]

[metrics.mAP]
best = 100
worst = 0

[tasks.wind]
aliases = ["gusts"]
phases = ["wet", "dry", "storm"]
floor = 0.2
condition_limit = inf

[tasks.wind.metrics.mae]
worst = 20
"""
RPX_PHASES = ("clutter", "interaction", "clean")
DEPTH = {"absrel": (0, 0.5), "rmse": (0, 2), "silog": (0, 25), "delta1": (1, 0)}
BOXES = {
    "bbox_accuracy_at_0_5": (1, 0),
    "bbox_mean_giou": (1, -1),
    "bbox_center_in_gt_accuracy": (1, 0),
}


@pytest.fixture
def load(tmp_path):
    def load(text, encoding="utf-8"):
        (tmp_path / "rules.toml").write_bytes(text.encode(encoding))
        return rx.Protocol.from_toml(tmp_path / "rules.toml")

    return load


def as_toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f'"{key}" = {as_toml(item)}' for key, item in value.items()) + "}"
    return json.dumps(value).replace("Infinity", "inf")


@pytest.mark.parametrize(
    "labels, windows",
    [
        (["T1", "monocular_depth"], DEPTH),
        (["T2", "video_depth"], DEPTH | {"tgm": (0, 0.1), "tgse": (0, 0.1)}),
        (["T3", "object_tracking"], {"hota": (1, 0), "mota": (1, 0), "id_sw": (0, 100)}),
        (["T4", "relative_camera_pose"], {f"auc_{n}deg": (1, 0) for n in (5, 10, 20)}),
        (["T5", "T6", "t6"], BOXES),
    ],
)
def test_rpx_is_the_papers_protocol(labels, windows):
    for label in labels:
        task = rx.Protocol.rpx().for_task(label)
        assert [(spec.name, (spec.best, spec.worst)) for spec in task.metrics] == [*windows.items()]
        assert task.phases == (RPX_PHASES[::2] if "T4" in labels else RPX_PHASES)
        assert (task.floor, task.condition_warning, task.condition_limit) == (0, 30, 1000)
    assert rx.Protocol.rpx().thresholds == {"phi": 0.86, "j_min": 0.75}


def test_round_trips(load):
    for protocol in (load(TOML), rx.Protocol.rpx(), rx.Protocol(metrics=["unbounded"])):
        content = protocol.to_dict()
        assert load("\n".join(f"{k} = {as_toml(v)}" for k, v in content.items())) == protocol
        assert rx.Protocol.from_dict(json.loads(json.dumps(content))) == protocol
        assert hash(pickle.loads(pickle.dumps(protocol))) == hash(protocol)


def test_a_protocol_is_frozen(load):
    with pytest.raises(TypeError, match="frozen"):
        load(TOML).aliases["snow"] = "wet"


def test_a_task_overrides_what_it_names_and_inherits_the_rest(load):
    protocol = load(TOML)
    wind, other = protocol.for_task("Gusts"), protocol.for_task("heat")
    assert (wind.phases, other.phases) == (("wet", "dry", "storm"), ("dry", "wet"))
    assert (wind.floor, other.floor, wind.condition_warning) == (0.2, 0.01, 20)
    assert wind.metrics == (rx.MetricSpec("mae", best=0, worst=20, weight=3, aliases=["l1"]),)
    assert [spec.name for spec in other.metrics] == ["mae", "mAP"]


def test_the_protocol_reaches_the_cube_and_jedi(load):
    records = [
        {"task": task, "station": "s", "phase": phase, "L1": 5, "map": 20}
        for task, phases in [("heat", "dry rain warm-up"), ("gusts", "dry Rain storm")]
        for phase in phases.split()
    ]
    cube = rx.from_records(records, protocol=load(TOML))
    assert cube.jedi_floor.values.tolist() == [0.2, 0.01]
    assert cube.condition_limit.values.tolist() == [np.inf, 1000]
    np.testing.assert_allclose(rx.jedi(cube).jedi.squeeze(), [0.75, (0.5**3 * 0.2) ** 0.25])


def test_a_moved_window_loses_the_catalogues_provenance():
    kept, moved = rx.Protocol(metrics={"delta1": {"weight": 2}, "hota": {"best": 100}}).metrics
    assert kept.theoretical and kept.source
    assert not moved.theoretical and not moved.source


def test_a_file_from_windows_and_its_default_name(load):
    assert load("\ufeff" + TOML.replace("\n", "\r\n")) == load(TOML)
    assert load("").name == "rules"
    with pytest.raises(rx.RpxError, match="not UTF-8"):
        load(TOML, "utf-16")


@pytest.mark.parametrize(
    "text, cause",
    [
        ('phase = ["a", "b"]', "unknown key 'phase'. Did you mean 'phases'?"),
        ("[metrics.x]\nbest = 0\nwrost = 1", "unknown key 'wrost'. Did you mean 'worst'?"),
        ("[tasks.a]\nflor = 0.1", "task 'a' has the unknown key 'flor'"),
        ("[tasks.a.metrics.x]\nbest = 1\nworst = 1", "task 'a': metric 'x': best and worst are"),
        ("[metrics.x]\nbest = 1\nworst = 1.0", "best and worst are both 1"),
        ("[metrics.x]\nbest = 1", "worst is missing"),
        ("[metrics.rmse]\nweight = -1", "weight must be above 0"),
        ("[metrics]\nx = 3", "must be a table"),
        ('[columns]\nsceen = "a"', "Did you mean 'scene'?"),
        ("[thresholds]\nphi = 86", "thresholds.phi"),
        ('phases = ["a", "A"]', "twice"),
        ('phases = ["a", "b"]\n[aliases]\nx = "c"', "not one of the phases"),
        ('metrics = ["id_sw", "idsw"]', "twice"),
        ("floor = 1", "floor must be"),
        ("condition_limit = 0.5", "at least 1"),
        ("name = ", "not valid TOML"),
    ],
)
def test_a_bad_protocol_names_its_file_and_the_cause(text, cause, load):
    with pytest.raises(rx.RpxError) as caught:
        load(text)
    assert "rules.toml" in str(caught.value)
    assert cause in str(caught.value)


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(rx.RpxError, match=r"absent\.toml: cannot read"):
        rx.Protocol.from_toml(tmp_path / "absent.toml")


def test_a_direction_needs_no_window_and_yields_to_one(load):
    protocol = load('[metrics.rmse]\ndirection = "lower"\nlog = true')
    assert protocol.metrics == (rx.MetricSpec("rmse", direction="lower", log=True),)
    assert rx.Protocol.from_dict(protocol.to_dict()) == protocol
    assert rx.MetricSpec("x", best=1, worst=0, direction="lower").direction == "higher"


def test_a_task_inherits_the_baseline_and_the_reference(load):
    protocol = load('baseline = "en"\nrelative_to = "naive"\n[tasks.a]\nbaseline = "de"')
    found = [(task.baseline, task.relative_to) for task in map(protocol.for_task, "ab")]
    assert found == [("de", "naive"), ("en", "naive")]
    assert rx.Protocol.rpx().for_task("relative_pose").baseline == "clean"
