import json
import math
import shlex
from pathlib import Path

import numpy as np
import pytest

import rpx_xr as rx
from rpx_xr.cli import main
from tests.io.harnesses.logs import lm_eval_run

REAL = Path(__file__).parents[2] / "data" / "harnesses" / "lm_eval"
pytestmark = pytest.mark.filterwarnings("ignore:Left out")


def lines(**metrics):
    rows = zip(*metrics.values(), strict=True)
    return [{"doc_id": n, **dict(zip(metrics, row, strict=True))} for n, row in enumerate(rows)]


def test_the_means_are_the_harnesss_own(noted):
    figures = json.loads(next(REAL.glob("*/results_*")).read_text())["results"]
    with noted("no_item_scores") as caught:
        means = rx.means(rx.read(REAL)).overall_mean.sel(model="org/large").to_series().dropna()
    assert caught[0].message.note.arguments["names"] == ["f1"]
    assert len(means) == 4
    for (task, metric), mean in means.items():
        assert mean == pytest.approx(figures[task][f"{metric},none"])


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"minimize": ["perplexity"], "columns": {"scene": "doc_id"}},
        {"metrics": ["perplexity"]},
        {"minimize": ["ppl"], "columns": {"ppl": "perplexity"}},
    ],
)
def test_perplexity_is_no_log_likelihood_under_any_option(options, tmp_path):
    lm_eval_run(tmp_path, "a", {"lambada": lines(perplexity=[-1, -3])})
    cube = rx.read(tmp_path / "{model}" / "samples_*.jsonl", **options)
    assert rx.means(cube).overall_mean.item() == pytest.approx(math.exp(2))
    assert cube.direction.item() == -1


def test_a_rise_in_perplexity_fails_a_check(tmp_path):
    for side, shift in (("old", 2), ("new", 4)):
        values = [-shift - n / 30 for n in range(30)]
        lm_eval_run(tmp_path / side, "a", {"lambada": lines(perplexity=values)})
    assert main(["check", str(tmp_path / "new"), "--against", str(tmp_path / "old")]) == 1


def test_directions_come_from_the_results(tmp_path, noted):
    lm_eval_run(tmp_path, "a", {"speech": lines(wer=[0.1, 0.2], bonus=[3, 4])})
    assert rx.read(tmp_path).direction.values.tolist() == [[-1, 1]]
    with noted("against_harness"):
        rx.read(tmp_path, maximize=["wer"])


def test_a_metric_of_the_whole_corpus_is_left_out_or_refused(tmp_path, refused):
    rows = lines(bleu=[["a", "b"]] * 3, middle=[0, 1, 5], custom=[0, 1, 5])
    aggregations = {"middle": "median", "custom": "def agg(items): ..."}
    tasks = {"arc": lines(acc=[1]), "wmt": rows}
    lm_eval_run(
        tmp_path,
        "a",
        tasks,
        aggregations=aggregations,
        figures={"middle,none": 1, "custom,none": 2},
    )
    assert rx.read(tmp_path).metric.values.tolist() == ["acc", "custom"]
    refused(tmp_path, "'bleu'", "--exclude task=", "--exclude task=wmt", metrics=["bleu"])
    refused(tmp_path, "'middle'", "--exclude task=", maximize=["middle"])


def test_the_hint_for_several_filters_keeps_the_tasks_that_have_one(tmp_path, noted):
    two = [
        row | {"filter": name}
        for name in ("strict", "loose")
        for row in lines(exact_match=[name == "loose"])
    ]
    lm_eval_run(tmp_path, "a", {"gsm8k": two, "arc": lines(acc=[1, 0])})
    with pytest.raises(rx.RpxError) as caught:
        rx.read(tmp_path)
    column, kept = shlex.split(str(caught.value).partition("--where ")[2])[0].rstrip(",").split("=")
    cube = rx.read(tmp_path, where={column: kept.split(",")})
    assert (cube.task.values.tolist(), cube.sel(task="gsm8k").max()) == (["arc", "gsm8k"], 0)
    with noted("emptied_logs"):
        rx.read(tmp_path, where={"filter": "loose"})


def test_a_rerun_is_refused_with_the_option_that_picks_one(tmp_path, refused):
    lm_eval_run(tmp_path, "a", {"arc": lines(acc=[0, 0])})
    lm_eval_run(tmp_path, "a", {"arc": lines(acc=[1, 1])}, "2026-02-01T08-00-00")
    refused(tmp_path, "two files", "--last timestamp")
    assert rx.read(tmp_path, last=["timestamp"]).mean() == 1


def test_tasks_become_phases_by_a_split_or_a_template(tmp_path):
    tasks = {f"mgsm_direct_{name}": lines(exact_match=[1, name == "en"]) for name in ("de", "en")}
    lm_eval_run(tmp_path, "org/a", tasks)
    split = rx.read(tmp_path, split={"task": "mgsm_direct_{phase}"})
    template = rx.read(tmp_path / "{model}" / "samples_mgsm_direct_{phase}_*.jsonl")
    assert (split.model.item(), split.task.item()) == ("org/a", "mgsm_direct")
    assert (template.model.item(), template.task.item()) == ("org__a", "unspecified")
    for cube in (split, template):
        assert cube.mean("scene").squeeze().to_series().to_dict() == {"de": 0.5, "en": 1}


def test_scores_of_different_names_join_without_a_direction(tmp_path, refused):
    tasks = {"arc": lines(acc=[0], acc_norm=[1]), "gsm8k": lines(exact_match=[0.5])}
    lm_eval_run(tmp_path, "a", tasks)
    cube = rx.read(tmp_path, columns={"score": ["acc_norm", "acc", "exact_match"]})
    assert (cube.values.ravel().tolist(), cube.direction.values.tolist()) == ([1, 0.5], [[1], [1]])
    refused(tmp_path, "'acc'", "--exclude task=gsm8k", metrics=["acc"])


def test_a_log_is_known_by_its_content_and_its_documents_are_columns(tmp_path, refused):
    rows = [row | {"doc": {"topic": "xy"[row["doc_id"]]}} for row in lines(acc=[1, None])]
    (path,) = lm_eval_run(tmp_path, "a", {"arc": rows}).glob("samples_*")
    path = path.rename(tmp_path / "renamed.jsonl")
    refused(path, "line 2", "'acc'")
    cube = rx.read(path, columns={"cluster": "doc.topic"}, missing="worst")
    assert cube.scene_cluster.values.tolist() == [["x", "y"]]
    refused(next(tmp_path.glob("a/results_*")), "--log_samples")


def test_an_early_log_is_a_list_that_does_not_name_its_metrics(write):
    logged = {"doc": {}, "target": "4", "resps": [], "filtered_resps": []}
    path = write("log.json", [{"doc_id": 0, **logged, "perplexity": -2.0, "acc": 1}])
    assert rx.read(path).values.ravel() == pytest.approx([math.exp(2), 1])


def test_perplexities_do_not_join_an_archive_of_log_likelihoods(tmp_path, refused):
    lines = [{"doc_id": n, "perplexity": -1.0 - n} for n in range(3)]
    logs = lm_eval_run(tmp_path / "logs", "new", {"lambada": lines})

    def archive(value):
        rows = [{"task": "lambada", "scene": n, "perplexity": value} for n in range(3)]
        rx.save(rx.from_records(rows, minimize=["perplexity"]), tmp_path / "old.nc")
        return tmp_path / "old.nc"

    refused([archive(-2.0), logs], "--log perplexity")
    refused([archive(-2.0), logs], "no logarithm", log=["perplexity"])
    cube = rx.read([archive(7.0), logs], log=["perplexity"])
    assert cube.sel(model="new").squeeze().values == pytest.approx(np.exp([1, 2, 3]))


def test_a_metric_that_is_declared_as_a_function_gives_its_scores_their_direction(tmp_path):
    folder = lm_eval_run(tmp_path, "m", {"humaneval": lines(**{"pass@1": [1, 0]})})
    results = next(folder.glob("results_*"))
    results.write_text(results.read_text().replace("pass@1", "pass_at_k"))
    cube = rx.read(tmp_path)
    assert (cube.metric.item(), cube.direction.item(), cube.mean()) == ("pass@1", 1, 0.5)
