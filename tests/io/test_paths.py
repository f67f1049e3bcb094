import json
from pathlib import Path

import pandas as pd
import pytest

from rpx_xr import RpxError
from rpx_xr.io.harnesses import without_by_products
from rpx_xr.io.paths import find_files, template_for


@pytest.fixture
def make(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def make(*names, text=""):
        for name in names:
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            Path(name).write_text(text)

    return make


def found(paths, metrics=()):
    files = without_by_products(find_files(paths), metrics)
    return {file.path.as_posix(): file.fields for file in files}


@pytest.mark.parametrize(
    "template, name, fields",
    [
        ("r/{model}/image-{task}.tsv", "r/v1.0/image-a-b.tsv", {"model": "v1.0", "task": "a-b"}),
        (
            "{model}/s_{phase}_*.jsonl",
            "a (+b)/s_e_n_2024.jsonl",
            {"model": "a (+b)", "phase": "e_n"},
        ),
        ("{model}_{task}.csv", "a_b_c.csv", {"model": "a_b", "task": "c"}),
        ("**/{model}/x.csv", "p/q/a/x.csv", {"model": "a"}),
        ("**/{model}/x.csv", "a/x.csv", {"model": "a"}),
        ("{model}/**/x.csv", "a/p/q/x.csv", {"model": "a"}),
        ("{model}/**/{phase}.csv", "a/x.csv", {"model": "a", "phase": "x"}),
        ("{model}/**", "a/p/x.csv", {"model": "a"}),
        ("{model}*.csv", "ab.csv", {"model": "ab"}),
        ("run[0-9]-{model}.c?v", "run3-a.csv", {"model": "a"}),
        ("runs [v2]/{model}.csv", "runs [v2]/a[1].csv", {"model": "a[1]"}),
        ("r/{model}", "r/a/deep/x.csv", {"model": "a"}),
        ("{model}/{model}.csv", "a/a.csv", {"model": "a"}),
        ("{model}/x.csv", "{model}/x.csv", {}),
        ("r", "r/model=a%2Fb/phase=1/0.parquet", {"model": "a/b", "phase": "1"}),
        ("r/lr=1,2,seed=3/a=b.csv", "r/lr=1,2,seed=3/a=b.csv", {"lr": "1,2", "seed": "3"}),
        ("model=x/{model}.csv", "model=x/a.csv", {"model": "a"}),
        ("r", "r/model=__HIVE_DEFAULT_PARTITION__/0.csv", {"model": ""}),
    ],
)
def test_a_path_gives_its_fields(template, name, fields, make):
    make(name)
    assert found(template) == {name: fields}


@pytest.mark.parametrize(
    "template, name",
    [
        ("r/{model}.csv", "r/a/b.csv"),
        ("r/a{model}.csv", "r/a.csv"),
        ("{model}/{model}.csv", "a/b.csv"),
        ("{model}.xlsx", "~$a.xlsx"),
        ("{model}.csv", "._a.csv"),
    ],
)
def test_what_a_template_does_not_match(template, name, make):
    make(name)
    with pytest.raises(RpxError, match="No file matches"):
        find_files(template)


def test_a_shells_choice_of_names_is_not_taken_for_a_field(make):
    make("a.csv", "b.csv", "c.csv")
    with pytest.raises(RpxError, match="--where"):
        find_files("{a,b}.csv")


def test_a_link_under_another_label_is_another_input(make):
    make("r/v2/x.csv")
    Path("r/latest").symlink_to("v2")
    assert [fields["model"] for fields in found("r/{model}/x.csv").values()] == ["latest", "v2"]
    assert len(found(["r/*/x.csv", "r"])) == 1


def test_only_a_folders_files_may_be_skipped(make):
    make("r/a.csv", "r/b.csv")
    assert [file.in_folder for file in find_files(["r", "r/a.csv"])] == [False, True]
    assert not any(file.in_folder for file in find_files("r/*.csv"))


@pytest.mark.parametrize(
    "names, template",
    [
        (["r/a/x.csv", "r/b/x.csv"], "r/{model}/x.csv"),
        (["r/v1.0/image-ab.tsv", "r/v2.0/image-ac.tsv"], "r/{model}/image-{part2}.tsv"),
        (["a_b.csv", "a.csv"], "{model}.csv"),
        (["a_x.csv", "a_b_x.csv"], "a_{model}.csv"),
        (["v1.0.csv.gz", "v2.0.csv.gz"], "{model}.csv.gz"),
        (["a.csv", "a.tsv"], "{model}"),
        (["r [1]/a/x[1].csv", "r [1]/b/x[1].csv"], "r [1]/{model}/x[[]1].csv"),
        (
            ["s_en_2024-05-01T10-00-00.12.jsonl", "s_de_2024-05-02T11-00-00.34.jsonl"],
            "s_{model}_*.jsonl",
        ),
    ],
)
def test_the_template_for_paths_finds_them_again(names, template, make):
    make(*names)
    fields = ["model", "part2"]
    text, values = template_for(list(map(Path, names)), lambda parts: fields[: len(parts)])
    assert text == template
    assert [found(text)[name]["model"] for name in names] == values["model"]


def test_paths_of_unequal_depth_have_no_template():
    assert template_for([Path("a/x.csv"), Path("x.csv")]) is None
    assert template_for([Path("a/x.csv")]) is None


def write_split(folder, rows, metrics, cells=("cells.parquet",)):
    """A split's folder as RPX's scripts write it, with synthetic values."""
    Path(folder).mkdir(parents=True)
    result = {"model": "m", "aggregated": dict.fromkeys(metrics, 0.5)}
    if rows:
        result["per_sample"] = [{"scene": "s", "phase": 0} | dict.fromkeys(rows, float("nan"))]
    Path(folder, "result.json").write_text(json.dumps(result, indent=2))
    table = pd.DataFrame([{"scene_id": "s", "phase": 0} | {f"metric:{m}": 0.5 for m in metrics}])
    for name in cells:
        (table.to_csv if name.endswith("csv") else table.to_parquet)(Path(folder, name))


@pytest.mark.parametrize("pattern", ["m", "m/**", "{model}"])
def test_the_tracking_script_gives_its_cells(pattern, make):
    write_split("m/easy", [], ["hota"], cells=("cells.csv", "cells.parquet"))
    make("m/easy/run_metadata.json", "m/combined_cells.parquet", "m/paper_table.csv")
    assert list(found(pattern)) == ["m/easy/cells.parquet"]


def test_the_pose_script_gives_the_file_that_has_the_metrics(make):
    write_split("m/easy", ["rotation_error_deg"], ["auc_5deg"])
    make("m/easy/predictions.csv", "m/easy/phi_jedi.json", "m/easy/pairs_manifest.json")
    assert list(found("m")) == ["m/easy/cells.parquet"]
    assert list(found("m", metrics=["rotation_error_deg"])) == ["m/easy/result.json"]


def test_the_depth_script_gives_each_split_once(make):
    for split in ("easy", "hard"):
        write_split(f"r/m/{split}", ["absrel"], ["absrel"])
    make("r/m/paper/combined_cells.parquet", "r/m/paper/paper_table.csv")
    make("r/m/fast_combined_cells.parquet", "r/m/fast_phase_metrics.csv")
    make("r/other/combined_cells.parquet")
    expected = ["r/m/easy/result.json", "r/m/hard/result.json", "r/other/combined_cells.parquet"]
    assert list(found("r")) == expected
    assert list(found("r/m/paper")) == ["r/m/paper/combined_cells.parquet"]


def test_rpxs_names_mean_nothing_in_other_folders(make):
    make("r/predictions.csv", "r/cells.csv", "r/summary.csv")
    assert len(found("r")) == 3


def test_a_path_on_a_drive_that_is_not_there(monkeypatch):
    monkeypatch.setattr("os.path.isdir", lambda path: False)
    with pytest.raises(RpxError, match="runs"):
        find_files("/runs/{model}.csv")
