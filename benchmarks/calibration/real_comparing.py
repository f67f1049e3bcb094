"""`compare` beside Wilcoxon–Holm and Nemenyi, on samples from real boards.

Each board in ../shared/data is a population of scenes. A claim is wrong if the population's order
is the other way.
"""

import numpy as np
import xarray as xr
from scipy import stats

import rpx_xr as rx
from benchmarks.calibration import ALPHA, DATA, SEEDS, in_batches, percent
from benchmarks.timing import print_table

SAMPLES = 200
SIZES = (21, 33, 100)


def populations():
    """Each task's complete scenes, for the models that have them all."""
    for name in ("gift_eval", "dysts", "sbibm"):
        cube = rx.read(DATA / name / "records.csv", protocol=DATA / name / "protocol.toml")
        for task in cube["task"].values:
            board = cube.sel(task=task).drop_vars(["scene_cluster", "scene_tier"], errors="ignore")
            complete = board.notnull().all(["phase", "metric"])
            board = board.sel(scene=complete.mean("model") > 0.5)
            board = board.sel(model=board.notnull().all(["scene", "phase", "metric"]))
            yield name if cube.sizes["task"] == 1 else f"{name}, {task}", board


def samples(board, n_scenes):
    picks = np.random.default_rng(next(SEEDS)).integers(
        board.sizes["scene"], size=(SAMPLES, n_scenes)
    )
    unlabelled = board.drop_vars([name for name, at in board.coords.items() if "scene" in at.dims])
    return unlabelled.isel(scene=xr.Variable(("trial", "scene"), picks))


def scene_jedi(cube):
    """(trials, models, scenes) what the rank tests are given."""
    desirability = ((cube - cube.worst) / (cube.best - cube.worst)).clip(0, 1)
    jedi = desirability.prod("metric") ** (1 / cube.sizes["metric"])
    return jedi.mean("phase").transpose(..., "model", "scene").values


def wilcoxon_holm(scores):
    """(M, M) whether the row's model is claimed to be better, from (M, N) scores."""
    first, second = np.triu_indices(len(scores), 1)
    gaps = scores[first] - scores[second]
    z = stats.wilcoxon(gaps, axis=1, method="asymptotic", alternative="greater").zstatistic
    p = 2 * stats.norm.sf(np.abs(np.nan_to_num(z)))
    order = np.argsort(p)
    found = order[np.maximum.accumulate(p[order] * np.arange(len(p), 0, -1)) <= ALPHA]
    claims = np.zeros((len(scores),) * 2, bool)
    claims[first[found], second[found]], claims[second[found], first[found]] = (
        z[found] > 0,
        z[found] < 0,
    )
    return claims


def nemenyi(scores):
    """The same for (trials, M, N) scores."""
    n_models, n_scenes = scores.shape[-2:]
    mean_rank = stats.rankdata(scores, axis=-2).mean(axis=-1)
    error = np.sqrt(n_models * (n_models + 1) / (12 * n_scenes))
    critical = stats.studentized_range.isf(ALPHA, n_models, np.inf) * error
    return mean_rank[..., None] - mean_rank[..., None, :] > critical


def judged(claims, gaps):
    """The mean number of claims, and how often any has the wrong direction."""
    wrong = (claims & (gaps <= 0)).any(axis=(1, 2))
    return f"{claims.sum(axis=(1, 2)).mean():.0f} / {percent(wrong)}"


def rows():
    for name, board in populations():
        for n_scenes in SIZES:
            drawn, cells, coverages = samples(board, n_scenes), [], []
            for statistic in ("jedi", "j_min", "win_rate[jedi]", "phi_rank"):
                gaps = rx.compare(board, statistic=statistic, rng=0)["difference"].values
                found = in_batches(rx.compare, drawn, "trial", statistic=statistic, n_resamples=599)
                low = found["ci_low"].transpose("trial", "model", "other").values
                cells.append(judged(low > 0, gaps))
                missed = low > gaps
                each = 1 - 2 * missed[:, ~np.eye(len(gaps), dtype=bool)].mean()
                coverages.append(f"{percent(~missed.any(axis=(1, 2)))} / {percent(each)}")
            means, scores = scene_jedi(board).mean(axis=1), scene_jedi(drawn)
            for claims in (np.array([wilcoxon_holm(each) for each in scores]), nemenyi(scores)):
                cells.append(judged(claims, means[:, None] - means))
            yield name, board.sizes["model"], n_scenes, *cells, coverages[0], coverages[2]


def main():
    print("Pairs separated / samples with a claim in the wrong direction (%).")
    print("The rank tests take each scene's JEDI, and are judged by the order of `jedi`.\n")
    tests = ["`jedi`", "`j_min`", "`win_rate[jedi]`", "`phi_rank`", "Wilcoxon–Holm", "Nemenyi"]
    covered = [f"{test} covers: all pairs / each" for test in (tests[0], tests[2])]
    print_table(["board", "models", "scenes", *tests, *covered], rows())


if __name__ == "__main__":
    main()
