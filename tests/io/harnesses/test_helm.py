import json

import pytest

import rpx_xr as rx
from tests.io.harnesses.logs import helm_entry, helm_run


@pytest.mark.filterwarnings("ignore:Only the split")
@pytest.mark.parametrize("split", ["test", "valid"])
def test_the_means_are_helms_own(split, real_data):
    stats = json.loads(next(real_data.glob("helm/runs/*/stats.json")).read_text())
    own = {
        s["name"]["name"]: s.get("mean")
        for s in stats
        if s["name"] == {"name": s["name"]["name"], "split": split}
    }
    options = {"where": {"split": split}} if split == "valid" else {}
    cube = rx.read(real_data / "helm", **options)
    assert (cube.model.item(), cube.metric[0]) == ("openai/gpt2", "exact_match")
    assert cube.sel(metric="exact_match").mean() == pytest.approx(own["exact_match"])
    cost = rx.read(real_data / "helm", minimize=["num_prompt_tokens"], **options)
    assert cost.sel(metric="num_prompt_tokens").mean() == pytest.approx(own["num_prompt_tokens"])


def test_perturbations_are_phases_and_trials_are_repeats(tmp_path, noted, origin):
    typos = {"name": "typos", "robustness": True, "computed_on": "perturbed", "prob": 0.05}
    entries = [
        entry
        for instance in ("id1", "id2")
        for trial in (0, 1)
        for entry in (
            helm_entry(instance, trial=trial, exact_match=1),
            helm_entry(instance, trial=trial, num_tokens=9),
            helm_entry(instance, perturbation=typos, trial=trial, exact_match=trial),
            helm_entry(instance, perturbation=typos | {"computed_on": "worst"}, exact_match=0),
        )
    ]
    for model in ("org/a", "org/b"):
        helm_run(tmp_path, model, [*entries, helm_entry("id3", "valid", exact_match=0)])
    with noted("other_splits"):
        cube = rx.read(tmp_path)
    assert (cube.model.values.tolist(), cube.task.item()) == (["org/a", "org/b"], "boolq")
    means = cube.mean(["model", "scene"]).squeeze().to_series().to_dict()
    assert means == {"clean": 1, "typos(prob=0.05)": 0.5}
    assert origin(cube)["n_excluded"] == 1
    assert rx.means(cube).overall_mean.values.ravel().tolist() == [0.75, 0.75]
