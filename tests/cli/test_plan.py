"""`rpx-xr plan`: its advice agrees with its numbers. The records are synthetic."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import rpx_xr as rx
from rpx_xr.notes import Note
from tests.report.reading import from_markdown, numbers


def board(n_seeds=1, training_sd=0.0, n_scenes=40, task="t", noise=(0.05, 0.1, 0.2)):
    """Each model has its own noise in a scene, the same in all its seeds, which shift it."""
    rng, runs = np.random.default_rng(0), []
    for place, sd in enumerate(noise):
        scores = 5 - place + rng.normal(0, sd, n_scenes)
        for seed, shift in enumerate(np.linspace(-1, 1, n_seeds) * training_sd):
            labels = {"model": f"m{place}", "task": task, "seed": seed, "scene": range(n_scenes)}
            runs.append(pd.DataFrame(labels | {"score": scores + shift}))
    return pd.concat(runs)


@pytest.fixture
def plan(run):
    """A function from records and flags to the plan's CSV, and the numbers in its advice."""

    def planned(records, flags):
        records.to_csv("pilot.csv", index=False)
        run(f"plan pilot.csv --maximize score {flags} -o plan.csv -o plan.md -o plan.json")
        advice = Path("plan.md").read_text(encoding="utf-8").split("\n\n")[1]
        return pd.read_csv("plan.csv").dropna(subset="buy"), numbers(advice.replace(",", ""))

    return planned


def test_the_files_hold_what_the_function_gives(plan):
    rows, _ = plan(board(), "--difference 0.05 --power 0.9 --reference m1")
    cube = rx.read("pilot.csv", maximize=["score"])
    expected = rx.scenes_needed(cube, difference=0.05, power=0.9, reference="m1")
    needed = expected["scenes_needed"].sel(model=["m0", "m2"], task="t").values.tolist()
    assert rows["scenes_needed"].tolist() == needed
    results = json.loads(Path("plan.json").read_text(encoding="utf-8"))["results"]
    assert [row["scenes_needed"] for row in results if row["buy"]] == needed
    (table,) = from_markdown(Path("plan.md").read_text(encoding="utf-8")).tables
    assert table["scenes needed"].tolist() == [f"{n:,.0f}" for n in needed]


@pytest.mark.parametrize(
    ("records", "difference", "buy", "needs"),
    [
        (board(), 1, "nothing", []),
        (board(), 0.05, "scenes", ["scenes_needed"]),
        (board(3, 0.3, noise=(0.01, 0.02, 0.1)), 0.1, "seeds", ["seeds_needed"]),
        (board(3, 0.02, noise=(0.1, 0.1, 0.1)), 0.08, "either", ["scenes_needed", "seeds_needed"]),
    ],
)
def test_the_advice_is_enough_for_every_pair(plan, records, difference, buy, needs):
    rows, advised = plan(records, f"--difference {difference}")
    assert set(rows["buy"]) == {buy}
    assert advised == [rows[name].max() for name in needs]


def test_where_it_takes_both_the_advice_gives_both(plan):
    rows, (n_scenes, n_seeds) = plan(board(3, 0.05, noise=(0.2, 0.2)), "--difference 0.07")
    assert rows["buy"].tolist() == ["both"]
    larger = board(int(n_seeds), 0.05, int(n_scenes), noise=(0.2, 0.2))
    assert plan(larger, "--difference 0.07")[0]["buy"].tolist() == ["nothing"]


def test_a_group_is_advised_before_its_tasks(plan):
    records = pd.concat([board(task="a"), board(n_scenes=10, task="b")])
    rows, advised = plan(records, "--difference 0.05 --overall")
    assert advised == rows.groupby("is_group")["scenes_needed"].max().tolist()[::-1]


def test_the_plan_decides_an_inconclusive_check(run, plan):
    def nightly(n_scenes):
        old = board(n_scenes=n_scenes, noise=(1,))
        old.to_csv("old.csv", index=False)
        new = old.assign(score=old["score"] + np.resize([0.2, -0.2], n_scenes))
        new.to_csv("new.csv", index=False)
        return new

    check = "check new.csv --against old.csv --maximize score --margin 0.02 --require no-worse"
    pilot = nightly(20)
    assert "rpx-xr plan" in " ".join(run(check, 1).out.split())
    _, (n_scenes,) = plan(pilot, "--against old.csv --margin 0.02")
    nightly(int(n_scenes))
    run(check, 0)


@pytest.mark.parametrize(
    "flags", ["", "--difference 0", "--difference 0.1 --power 2", "--difference 0.1 -o plan.html"]
)
def test_a_plan_without_a_sound_target_is_refused(run, flags):
    assert not run(f"plan records.csv {flags}", 2).out


def test_the_plan_of_a_check_advises_for_all_tasks_together_too(plan):
    old = pd.concat([board(task="a", noise=(1,)), board(n_scenes=10, task="b", noise=(1,))])
    old.to_csv("old.csv", index=False)
    new = old.assign(score=old["score"] + np.resize([0.2, -0.2], len(old)))
    rows, advised = plan(new, "--against old.csv --margin 0.02")
    assert rows.loc[rows["is_group"], "task"].tolist() == ["overall"]
    assert advised == rows.groupby("is_group")["scenes_needed"].max().tolist()[::-1]


def test_scenes_that_one_pair_needs_anyway_spare_another_its_seeds():
    pilot = rx.from_records(board(3, 0.05), maximize=["score"])
    result = rx.scenes_needed(pilot, difference=0.07).sel(model=["m1", "m2"], task="t")
    both = Note.of("plan_both", scenes=500, seeds=8)
    result = result.assign(
        buy=("model", ["either", "both"]),
        scenes_needed=("model", [300, np.inf]),
        seeds_needed=("model", [900, np.inf]),
        notes=("model", ["", both.text]),
        note_codes=("model", ["", both.coded()]),
    )
    rx.write_report(result, "plan.md")
    assert numbers(Path("plan.md").read_text(encoding="utf-8").split("\n\n")[1]) == [500, 8]
