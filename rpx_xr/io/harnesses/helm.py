"""HELM's runs: a folder for each model and scenario.

`per_instance_stats.json` has the statistics of each instance, under each perturbation and in each
trial of the examples in the prompt. Beside it, `run_spec.json` names the model and the scenario.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from rpx_xr.io.harnesses.log import Log, frame_reader
from rpx_xr.io.paths import InputFile, folder_fields
from rpx_xr.io.readers.json_document import parse_json
from rpx_xr.io.readers.layout import RecordLayout
from rpx_xr.io.readers.memory import dicts_to_frame, keys_of
from rpx_xr.io.readers.table import Conventions
from rpx_xr.io.readers.text import decode, read_bytes
from rpx_xr.protocol import MetricSpec

NAME = "HELM"
_STATS = "per_instance_stats.json"
# The phase of the instances as they are, which is also the default baseline.
_UNPERTURBED = "clean"
# Most statistics are counts and costs. These are the scores that HELM's leaderboards lead with,
# and higher is better for all. Where a run has several, the more specific one comes first.
_SCORES = (
    r"math_equiv\w*|final_number_exact_match|chain_of_thought_correctness|exact_match_indicator",
    r"\w+_accuracy|accuracy|pass|test_avg|safety_score|wildbench_score_rescaled|f1_set_match|RR@10|NDCG@10",
    r"f1_score|rouge_2|bleu_4",
    r"rouge_1|rouge_l|bleu_1",
    r"quasi_exact_match",
    r"exact_match",
)
# These keys of a perturbation do not change the instance.
_NO_PARAMETERS = ("name", "robustness", "fairness", "computed_on", "seed")


def knows(head: bytes, file: InputFile) -> bool:
    return (
        bool(re.match(rb'\s*\[\s*\{\s*"instance_id"', head))
        and b'"train_trial_index"' in head
        and b'"stats"' in head
        and b'"predicted_text"' not in head
    )


def by_products(paths: Sequence[Path], metrics: Collection[str]) -> Iterator[Path]:
    runs = {path.parent for path in paths if path.name.removesuffix(".gz") == _STATS}
    return (path for path in paths if path.parent in runs and not path.name.startswith(_STATS))


def read(file: InputFile, content: Path, layout: RecordLayout) -> Log:
    rows = _rows(parse_json(decode(read_bytes(content))))
    splits = {row["split"] for row in rows}
    # Its figures are for each split, and the test split is the one that it reports.
    left_out = splits - {"test"} if "test" in splits and "split" not in layout.mentioned else set()
    kept = [row for row in rows if row["split"] not in left_out]
    names = list(keys_of(kept))
    frame, _ = dicts_to_frame(kept, layout.for_harness(names))

    spec_file = file.path.with_name("run_spec.json")
    spec = parse_json(decode(read_bytes(spec_file))) if spec_file.exists() else {}
    scores = [
        name
        for pattern in _SCORES
        for name in names
        if re.fullmatch(pattern, name) and frame[name].count()
    ]
    if "multiple_choice" in spec.get("adapter_spec", {}).get("method", ""):
        scores.sort(key=lambda name: name == "quasi_exact_match")
    fields = {"model": spec["adapter_spec"]["model"], "task": _task(spec["name"])} if spec else {}
    # The run's folder has its name, whose arguments are no columns.
    of_folder = folder_fields(Path(file.path.parent.name, file.path.name)) if spec else {}
    scenes, phases = frame["scene"], frame["phase"]
    return Log(
        frame_reader(frame, lambda row: f"instance {scenes[row]!r} ({phases[row]})"),
        fields,
        Conventions(
            tuple(MetricSpec(name, direction="higher") for name in scores),
            repeats=("train_trial_index", "perturbation_draw"),
            n_excluded=len(rows) - len(kept),
        ),
        {"other_splits": sorted(map(str, left_out))},
        [key for key, text in of_folder.items() if file.fields.get(key) == text],
    )


def _rows(entries: Sequence[Mapping[str, Any]]) -> list[dict[str, Any]]:
    """Each of HELM's classes of metrics writes its own entry for an instance. These are joined."""
    stats: dict[tuple[Any, ...], dict[str, list[float]]] = defaultdict(dict)
    for entry in entries:
        perturbation = entry.get("perturbation") or {}
        # The others are derived: the worst case, and the originals that had a perturbed twin.
        if perturbation.get("computed_on", "perturbed") != "perturbed":
            continue
        trial = (
            entry["instance_id"],
            _phase(perturbation),
            entry["train_trial_index"],
            perturbation.get("seed"),
        )
        for stat in entry["stats"]:
            name = stat["name"]
            totals = stats[*trial, name.get("split"), name.get("sub_split")].setdefault(
                name["name"], [0, 0]
            )
            totals[0] += stat["sum"]
            totals[1] += stat["count"]
    labels = ("scene", "phase", "train_trial_index", "perturbation_draw", "split", "sub_split")
    return [
        {name: total / count if count else None for name, (total, count) in of_row.items()}
        | dict(zip(labels, key, strict=True))
        | {"instance_id": key[0]}
        for key, of_row in stats.items()
    ]


def _phase(perturbation: Mapping[str, Any]) -> str:
    """Its name, with the parameters that tell it from another of that name."""
    if not perturbation:
        return _UNPERTURBED
    parameters = [
        f"{key}={value}" for key, value in perturbation.items() if key not in _NO_PARAMETERS
    ]
    return perturbation["name"] + (f"({' '.join(parameters)})" if parameters else "")


def _task(run_name: str) -> str:
    """A run's name without its model: mmlu:subject=law,model=x is mmlu:subject=law."""
    scenario, _, text = run_name.partition(":")
    arguments = [
        a
        for a in re.split(r",(?=\w+=)", text)
        if a and not a.startswith(("model=", "model_deployment="))
    ]
    return scenario + (f":{','.join(arguments)}" if arguments else "")
