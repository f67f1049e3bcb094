"""Every example in the README and the manual runs, each page in an empty folder of its own.

A block marked `sh` holds `rpx-xr` commands, one marked `text` lines that the page has printed by
then, and one with a title is a file. In a line of `text`, "..." stands for any part of a line that
the commands just above have printed. Only the worked example has real records.
"""

import doctest
import json
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import rpx_xr as rx
from rpx_xr.cli import main
from rpx_xr.cli.arguments import COMMANDS
from rpx_xr.protocol import metrics
from tests.io.harnesses.logs import inspect_log, lm_eval_run, sample

ROOT = Path(__file__).resolve().parents[1]
PAGES = {path.name: path for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]}
BLOCK = re.compile(r'^```(\w+)(?: title="([^"]+)")?\n(.*?)^```$', re.MULTILINE | re.DOTALL)


def text_of(page):
    return PAGES[page].read_text(encoding="utf-8")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "80")


def run_commands(block, *more):
    for line in block.replace("\\\n", "").splitlines():
        program, *words = shlex.split(line, comments=True)
        status = re.search(r"# exits (\d+)", line)
        assert (program, main([*words, *more])) == ("rpx-xr", int(status[1]) if status else 0), line


def scores(phases, seed=0):
    """Synthetic 0/1 scores of two models, which do worse from phase to phase."""
    labels = [["large", "small"], [str(scene) for scene in range(250)], phases]
    table = pd.MultiIndex.from_product(labels, names=["model", "scene", "phase"]).to_frame(False)
    large = table["model"] == "large"
    chance = np.where(large, 0.85, 0.75) - np.where(large, 0.04, 0.12) * table["phase"].map(
        phases.index
    )
    return table.assign(value=(np.random.default_rng(seed).random(len(table)) < chance) * 1.0)


def write_each(table, template, write=lambda rows, path: rows.to_csv(path, index=False)):
    fields = re.findall(r"{(\w+)}", template)
    for labels, rows in table.groupby(fields):
        path = Path(template.format(**dict(zip(fields, labels, strict=True))))
        path.parent.mkdir(parents=True, exist_ok=True)
        write(rows.drop(columns=fields), path)


def write_lines(rows, path):
    rows.to_json(path, orient="records", lines=True, double_precision=15)


# Each writes a recipe's files, and returns the cells that its command should find.


def folder_for_each_model():
    cells = scores(["en", "de", "sw"])
    rows = cells.rename(columns={"scene": "id", "value": "correct"})
    write_each(rows, "results/{model}/{phase}.csv")
    return cells


def inspect_logs():
    cells = scores(["all"])
    for model, rows in cells.groupby("model"):
        samples = [sample(row.scene, match="IC"[int(row.value)]) for row in rows.itertuples()]
        inspect_log(f"logs/{model}.eval", samples, model)
    return cells


def model_card():
    names = {"arc": "acc_norm", "gsm8k": "exact_match", "mmlu_law": "acc", "mmlu_maths": "acc"}
    cells = scores(list(names)).rename(columns={"phase": "task"}).assign(phase="all")
    cells["model"] = "org/" + cells["model"]
    for model, of_model in cells.groupby("model"):
        tasks = {
            task: [{"doc_id": int(row.scene), names[task]: row.value} for row in rows.itertuples()]
            for task, rows in of_model.groupby("task")
        }
        lm_eval_run("logs", model, tasks)
    return cells


def mgsm():
    cells = scores(["en", "de", "sw"])
    other = scores(["en", "de", "sw"], seed=1).assign(filter="remove_whitespace")
    rows = pd.concat([other, cells.assign(filter="flexible-extract")], ignore_index=True)
    rows = rows.assign(doc_id=rows.pop("scene").astype(int), exact_match=rows.pop("value"))
    for model, of_model in rows.groupby("model"):
        tasks = {
            f"mgsm_direct_{phase}": lines.drop(columns=["model", "phase"]).to_dict("records")
            for phase, lines in of_model.groupby("phase")
        }
        lm_eval_run("logs", model, tasks)
    return cells


def swe_bench():
    cells = scores(["all"])
    keyed = {
        model: {row.scene: {"resolved": bool(row.value), "cost": 0.4} for row in rows.itertuples()}
        for model, rows in cells.groupby("model")
    }
    Path("swe.json").write_text(json.dumps(keyed))
    return cells


def mteb():
    def write(rows, path):
        subsets = [{"hf_subset": row.scene, "main_score": row.value} for row in rows.itertuples()]
        other = [subset | {"main_score": 0} for subset in subsets]
        content = {"task_name": path.stem, "scores": {"validation": other, "test": subsets}}
        path.write_text(json.dumps(content))
        path.with_name("model_meta.json").write_text('{"name": "a model"}')

    cells = scores(["STS12", "ArguAna"]).rename(columns={"phase": "task"}).assign(phase="all")
    cells = cells.query("scene == '0' or task == 'STS12'")
    write_each(cells, "results/{model}/e34fab6/{task}.json", write)
    return cells


def pass_at_k():
    attempts = scores(list("abcde")).drop(columns="phase")
    rows = attempts.rename(columns={"scene": "task_id", "value": "passed"}).astype({"passed": bool})
    write_each(rows, "samples/{model}.jsonl", write_lines)
    return attempts.groupby(["model", "scene"], as_index=False).max().assign(phase="all")


def corruption_and_severity():
    cells = scores(["clean/0", "fog/1", "fog/2", "snow/1", "snow/2"])
    rows = cells.rename(columns={"scene": "image", "value": "correct"})
    rows[["corruption", "severity"]] = rows.pop("phase").str.split("/", expand=True)
    rows.astype({"correct": bool}).to_csv("predictions.csv", index=False)
    return cells


def seeds():
    cells = pd.concat(scores(["a", "b"], seed).assign(seed=seed) for seed in range(3))
    write_each(cells.rename(columns={"value": "correct"}), "runs/{model}/seed={seed}/eval.csv")
    return cells


def score_for_each_seed():
    def write(rows, path):
        path.write_text(json.dumps({"accuracy": rows["value"].mean()}))

    cells = pd.concat(scores(["all"], seed).assign(seed=seed) for seed in range(3))
    write_each(cells, "runs/{model}/seed={seed}/metrics.json", write)
    return cells.assign(scene="all")


def checkpoints():
    runs = [(seed, step) for seed in (0, 1) for step in (500, 1000)]
    rows = pd.concat(
        scores(["a", "b"], seed + step).assign(seed=seed, step=step) for seed, step in runs
    )
    name = "runs/{model}/seed={seed}/step={step}/eval.csv"
    write_each(rows.rename(columns={"value": "correct"}), name)
    return rows.query("step == 1000")


def wide_spreadsheet():
    cells = scores(["quiet", "street", "party"])
    sheet = cells.pivot(index=["model", "scene"], columns="phase", values="value")
    sheet.loc[("both", "mean"), :] = sheet.mean()
    sheet = sheet.add_prefix("wer_").reset_index().rename(columns={"scene": "speaker"})
    sheet.to_excel("scores.xlsx", index=False)
    return cells


def mlflow_export():
    cells = scores(["0", "0.1", "0.2"])
    failed = cells.head(3).assign(status="FAILED", value=np.nan)
    parent = pd.DataFrame({"status": ["FINISHED"]})
    rows = pd.concat([parent, failed, cells.assign(status="FINISHED")], ignore_index=True)
    names = {"model": "params.model", "scene": "params.dataset", "phase": "params.noise"}
    run = {"run_id": rows.index.map("{:032x}".format), "experiment_id": 1, "tags.mlflow.user": "me"}
    rows.rename(columns=names | {"value": "metrics.loss"}).assign(**run).to_csv(
        "runs.csv", index=False
    )
    return cells


def depth_records():
    return rx.simulate(n_models=2, n_scenes=30, n_frames=2, tiers=True, rng=0)


def rpx_runner():
    def write(rows, path):
        head = {"model": path.parts[1], "task": "monocular_depth"}
        rows = rows.drop(columns="task")
        path.write_text(json.dumps(head | {"per_sample": rows.to_dict("records")}))
        rows.to_parquet(path.with_name("per_sample_metrics.parquet"))

    records = depth_records()
    write_each(records, "rpx_results/{model}/{difficulty}/result.json", write)
    return records.rename(columns={"absrel": "value"})


def calculator():
    write_lines(depth_records(), "raw.jsonl")
    return depth_records().rename(columns={"absrel": "value"})


RECIPES = {
    "A folder for each model": folder_for_each_model,
    "A harness's folder": inspect_logs,
    "From a folder of logs to a model card's table": model_card,
    "lm-evaluation-harness's tasks as phases": mgsm,
    "The same, by a template": mgsm,
    "SWE-bench's keyed results": swe_bench,
    "MTEB": mteb,
    "pass@k": pass_at_k,
    "Corruption × severity": corruption_and_severity,
    "Seeds": seeds,
    "A score for each seed": score_for_each_seed,
    "The last checkpoint": checkpoints,
    "A wide spreadsheet": wide_spreadsheet,
    "An MLflow export": mlflow_export,
    "RPX's runner and paper scripts": rpx_runner,
    "Coming from RPX's calculator": calculator,
}
SECTIONS = dict(part.split("\n", 1) for part in text_of("recipes.md").split("\n## ")[1:])


@pytest.mark.parametrize("heading", SECTIONS)
def test_a_recipe_finds_the_cells_of_its_layout(heading):
    cells = RECIPES[heading]()
    labels = ["model", "scene", "phase"]
    expected = cells.groupby(labels)["value"].mean()
    ((_, _, command),) = BLOCK.findall(SECTIONS[heading])
    run_commands(command, "-o", "found.nc")
    found = rx.read("found.nc").isel(metric=0).to_series().dropna().groupby(labels).mean()
    pd.testing.assert_series_equal(
        found.sort_index(), expected, check_names=False, check_index_type=False
    )


def test_the_model_card_has_the_average_of_the_tasks():
    averages = model_card().groupby("model")["value"].mean()
    ((_, _, command),) = BLOCK.findall(SECTIONS["From a folder of logs to a model card's table"])
    run_commands(command)
    row = next(line for line in Path("card.md").read_text("utf-8").splitlines() if "Large" in line)
    assert f"{100 * averages['org/large']:.1f}" in row


def is_shown(line, printed, latest):
    if line == "..." or line in printed.splitlines():
        return True
    pattern = ".*".join(r"\s+".join(map(re.escape, part.split())) for part in line.split("..."))
    return "..." in line and any(re.fullmatch(pattern, found) for found in latest.splitlines())


@pytest.mark.parametrize("page", PAGES)
def test_no_example_escapes_these_tests(page):
    """A block that cannot run here says so by its language."""
    blocks = BLOCK.findall(text_of(page))
    assert 2 * len(blocks) == len(re.findall(r"^\s*```", text_of(page), re.MULTILINE))
    known = {"python", "sh", "text", "console", "py", "yaml"}
    assert {language for language, title, _ in blocks if not title} <= known


@pytest.mark.parametrize(
    "page", [page for page in PAGES if page != "recipes.md" and BLOCK.search(text_of(page))]
)
def test_examples_run_and_print_what_the_page_shows(page, capsys, request):
    if page == "README.md":
        folder_for_each_model()
        seeds()
        nightly = scores(["a", "b"], seed=3).query("model == 'small'").assign(model="large", seed=3)
        name = "nightly/{model}/seed={seed}/eval.csv"
        write_each(nightly.rename(columns={"value": "correct"}), name)
    if page in ("README.md", "harnesses.md"):
        inspect_logs()
    if fetched := re.search(r"for model in (.*); do", text_of(page)):
        published = request.getfixturevalue("real_data") / "gift_eval" / "published"
        for model in fetched[1].split():
            shutil.copytree(published / model, f"results/{model}")
    names, printed = {"__name__": "manual"}, ""
    for language, title, text in BLOCK.findall(text_of(page)):
        if title:
            Path(title).parent.mkdir(parents=True, exist_ok=True)
            Path(title).write_text(text, encoding="utf-8")
        elif language == "python":
            exec(text, names)
        elif language == "sh":
            run_commands(text)
        elif language == "text":
            printed += (latest := "".join(capsys.readouterr()))
            absent = [line for line in text.splitlines() if not is_shown(line, printed, latest)]
            assert absent == [], latest or printed
    for name, test in names.items():
        if name.startswith("test_"):
            test()


PUBLIC = {
    f"{module.__name__}.{name}": getattr(module, name)
    for module in (rx, rx.plot, rx.sensitivity)
    for name in module.__all__
    if callable(getattr(module, name)) and name != "RpxError"
}


@pytest.mark.parametrize("name", PUBLIC)
def test_a_public_docstring_has_an_example_that_runs(name, monkeypatch):
    monkeypatch.setattr(metrics, "_catalogue", dict(metrics._catalogue))
    examples = doctest.DocTestParser().get_doctest(PUBLIC[name].__doc__, {}, name, None, None)
    failed, attempted = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS).run(examples)
    assert attempted and not failed


def test_the_reference_has_every_public_name():
    names = {name for name in rx.__all__ if name not in ("plot", "sensitivity", "__version__")}
    for module in ("plot", "sensitivity"):
        names |= {f"{module}.{name}" for name in getattr(rx, module).__all__}
    assert (
        set(re.findall(r"^::: rpx_xr\.(\w+(?:\.\w+)?)", text_of("api.md"), re.MULTILINE)) == names
    )


@pytest.mark.parametrize("command", COMMANDS)
def test_the_reference_has_every_flag(command, capsys):
    with pytest.raises(SystemExit):
        main([command, "--help"])
    flags = set(re.findall(r"--[a-z][a-z-]*[a-z]", capsys.readouterr().out))
    assert flags - set(re.findall(r"--[a-z-]+", text_of("command.md"))) == set()
