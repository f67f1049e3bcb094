"""Synthetic logs in the layouts of Inspect, lm-evaluation-harness and HELM."""

import json
from pathlib import Path

from rpx_xr.io.harnesses.inspect_ai import zipfile

TIME = "2026-01-31T09-30-00.123456"


def sample(sample_id, epoch=1, error=None, metadata=None, **scores):
    scored = {name: {"value": value} for name, value in scores.items()}
    found = {"id": sample_id, "epoch": epoch, "metadata": metadata or {}, "scores": scored}
    return found | ({"error": error} if error else {})


def inspect_log(
    path, samples, model="mock/a", task="sums", status="success", ids=None, reductions=(), **run
):
    """A log as a zip or as JSON. The status "started" leaves only the journal, as a crash does."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    epochs = max((entry["epoch"] for entry in samples), default=1)
    run = {
        "created": "2026-01-31T09:30:00+00:00",
        "task": task,
        "task_id": "x",
        "model": model,
        "dataset": {"sample_ids": ids or list(dict.fromkeys(entry["id"] for entry in samples))},
        "scorers": [{"name": "match", "metrics": [{"name": "inspect_ai/accuracy"}]}],
        **run,
        "config": {"epochs": epochs} | run.get("config", {}),
    }
    header = {"version": 2, "status": status, "eval": run, "plan": {}}
    if path.suffix == ".json":
        whole = [s | {"error": {"message": s["error"]}} if "error" in s else s for s in samples]
        path.write_text(json.dumps(header | {"samples": whole, "reductions": reductions}, indent=2))
        return path
    with zipfile.ZipFile(path, "w", zipfile.ZIP_ZSTANDARD) as archive:
        archive.writestr("_journal/start.json", json.dumps({"version": 2, "eval": run, "plan": {}}))
        archive.writestr("_journal/summaries/1.json", json.dumps(samples))
        if status != "started":
            archive.writestr("summaries.json", json.dumps(samples))
            archive.writestr("reductions.json", json.dumps(reductions))
            archive.writestr("header.json", json.dumps(header))
    return path


def lm_eval_run(folder, model, tasks, time=TIME, aggregations=None, figures=None):
    """`tasks` maps each task to its lines: dicts of a doc_id, the metrics and perhaps a filter."""
    folder = Path(folder, model.replace("/", "__"))
    folder.mkdir(parents=True, exist_ok=True)
    results = {"results": {}, "group_subtasks": {}, "configs": {}, "higher_is_better": {}}
    for task, rows in tasks.items():
        metrics = [key for key in rows[0] if key not in ("doc_id", "filter", "doc")]
        logged = {"target": "4", "resps": [[" 4"]], "filtered_resps": ["4"], "filter": "none"}
        lines = (
            {"doc_id": 0, "doc": {"question": "What is 2 + 2?\nAnswer:"}, **logged}
            | {"metrics": metrics, "doc_hash": f"{task}{row['doc_id']}", **row}
            for row in rows
        )
        text = "".join(json.dumps(line) + "\n" for line in lines)
        (folder / f"samples_{task}_{time}.jsonl").write_text(text)
        listed = [{"metric": m, "aggregation": (aggregations or {}).get(m)} for m in metrics]
        results["results"][task] = figures or {}
        results["configs"][task] = {"metric_list": listed}
        results["higher_is_better"][task] = {m: m not in ("perplexity", "wer") for m in metrics}
    results["model_name"] = model
    (folder / f"results_{time}.json").write_text(json.dumps(results, indent=2))
    return folder


def helm_entry(instance, split="test", perturbation=None, trial=0, **stats):
    context = {"split": split} | ({"perturbation": perturbation} if perturbation else {})
    listed = [
        {"name": {"name": name, **context}, "count": 1, "sum": value, "mean": value}
        for name, value in stats.items()
    ]
    perturbed = {"perturbation": perturbation} if perturbation else {}
    return {"instance_id": instance, **perturbed, "train_trial_index": trial, "stats": listed}


def helm_run(folder, model, entries, scenario="boolq:"):
    name = f"{scenario}model={model.replace('/', '_')}"
    folder = Path(folder, name.replace(":", "-"))
    folder.mkdir(parents=True)
    spec = {"name": name, "adapter_spec": {"model": model, "method": "generation"}}
    for file, content in (("run_spec", spec), ("stats", []), ("per_instance_stats", entries)):
        (folder / f"{file}.json").write_text(json.dumps(content, indent=2))
    return folder
