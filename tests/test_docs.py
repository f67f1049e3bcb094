"""Every example in the README and the manual runs, each page in an empty folder of its own.

A block marked `sh` holds `rpx-xr` commands, one marked `text` lines that the page has printed by
then, and one with a title is a file. Only the worked example has real records.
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

ROOT = Path(__file__).resolve().parents[1]
PAGES = {path.name: path for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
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


def lm_evaluation_harness():
    cells = scores(["en", "de", "sw"])
    other = scores(["en", "de", "sw"], seed=1).assign(filter="remove_whitespace")
    rows = pd.concat([other, cells.assign(filter="flexible-extract")], ignore_index=True)
    logged = {
        "doc": {"question": "What is 2 + 2?\nAnswer:", "answer_number": 4},
        "target": "4",
        "arguments": {"gen_args_0": {"arg_0": "What is 2 + 2?", "arg_1": {"until": ["\n"]}}},
        "resps": [[" 4"]],
        "filtered_resps": ["4"],
        "metrics": ["exact_match"],
    }
    rows = rows.assign(**{key: [value] * len(rows) for key, value in logged.items()})
    rows = rows.assign(doc_id=rows.pop("scene").astype(int), exact_match=rows.pop("value"))
    name = "logs/{model}/samples_mgsm_direct_{phase}_2025-01-31T09-30-00.123456.jsonl"
    write_each(rows.assign(doc_hash=rows["phase"] + rows["doc_id"].astype(str)), name, write_lines)
    Path("logs/large/results_2025-01-31T09-30-00.123456.json").write_text('{"results": {}}')
    return cells


def corruption_and_severity():
    cells = scores(["clean/0", "fog/1", "fog/2", "snow/1", "snow/2"])
    rows = cells.rename(columns={"scene": "image", "value": "correct"})
    rows[["corruption", "severity"]] = rows.pop("phase").str.split("/", expand=True)
    rows.astype({"correct": bool}).to_csv("predictions.csv", index=False)
    return cells


def seeds_and_steps():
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
    rows = pd.concat([failed, cells.assign(status="FINISHED")], ignore_index=True)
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
    "lm-evaluation-harness": lm_evaluation_harness,
    "Corruption × severity": corruption_and_severity,
    "Seeds and training steps": seeds_and_steps,
    "A wide spreadsheet": wide_spreadsheet,
    "An MLflow export": mlflow_export,
    "RPX's runner and paper scripts": rpx_runner,
    "Coming from RPX's calculator": calculator,
}
SECTIONS = dict(part.split("\n", 1) for part in text_of("recipes.md").split("\n## ")[1:])


@pytest.mark.parametrize("heading", SECTIONS)
def test_a_recipe_finds_the_cells_of_its_layout(heading):
    expected = RECIPES[heading]().groupby(["model", "scene", "phase"])["value"].mean()
    ((_, _, command),) = BLOCK.findall(SECTIONS[heading])
    run_commands(command, "-o", "found.nc")
    found = rx.read("found.nc").isel(metric=0).squeeze("task").to_series()
    pd.testing.assert_series_equal(
        found.sort_index(), expected, check_names=False, check_index_type=False
    )


@pytest.mark.parametrize(
    "page", [page for page in PAGES if page != "recipes.md" and BLOCK.search(text_of(page))]
)
def test_examples_run_and_print_what_the_page_shows(page, capsys, request):
    if page == "README.md":
        folder_for_each_model()
    if fetched := re.search(r"for model in (.*); do", text_of(page)):
        published = request.getfixturevalue("real_data") / "gift_eval" / "published"
        for model in fetched[1].split():
            shutil.copytree(published / model, f"results/{model}")
    names, printed = {"__name__": "manual"}, ""
    for language, title, text in BLOCK.findall(text_of(page)):
        if title:
            Path(title).write_text(text, encoding="utf-8")
        elif language == "python":
            exec(text, names)
        elif language == "sh":
            run_commands(text)
        elif language == "text":
            printed += "".join(capsys.readouterr())
            shown = [line for line in text.splitlines() if line != "..."]
            assert [line for line in shown if line not in printed.splitlines()] == [], printed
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
