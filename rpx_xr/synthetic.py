"""Synthetic records with a known true Φ.

A cell's standardised metrics are its phase's mean plus noise of unit variance. Part of the noise
is shared by a scene's phases. The metrics are then mixed to correlate, and put in RPX's units.
"""

import math
from collections.abc import Sequence
from numbers import Real

import numpy as np
import pandas as pd

from rpx_xr.errors import RpxError, check_choice, check_count, check_fraction
from rpx_xr.kernels.phi import helmert
from rpx_xr.protocol.labels import RPX_PHASES, RPX_TIERS, SYNTHETIC_PHASE, SYNTHETIC_TASK
from rpx_xr.provenance import Rng, resolve_seed

# Each metric's typical value, and its step towards worse for one standard deviation.
METRICS = {
    "absrel": (0.14, 0.015),
    "rmse": (0.55, 0.06),
    "silog": (8.0, 0.8),
    "delta1": (0.78, -0.012),
    "tgm": (0.03, 0.003),
    "tgse": (0.03, 0.003),
}
# The next five only make the data plausible, and are not measured from any benchmark.
METRIC_CORRELATION = 0.4
SCENE_SHARE = 0.5  # of the variance within a phase
FRAME_DEVIATION = 0.3  # of frames about their cell
T_FREEDOM = 5  # the fewest degrees of freedom at which Student's t has a finite kurtosis
DEFAULT_PHI = (0.99, 0.8)  # of the first model and the last: from a small effect to a large one
# delta1 is cut off at 1, which lies 18 standard deviations out. Nearer means would falsify Φ.
MAX_ADVANTAGE = 12
MAX_VALUES = 500_000_000  # 4 GB in one array


def simulate(
    *,
    n_models: int = 4,
    n_scenes: int = 100,
    n_phases: int = 3,
    n_metrics: int = 4,
    n_frames: int = 1,
    phi: float | Sequence[float] | None = None,
    quality_spread: float = 1.0,
    errors: str = "normal",
    n_clusters: int | None = None,
    tiers: bool = False,
    rng: Rng = None,
) -> pd.DataFrame:
    """Synthetic RPX-shaped records, a row a frame, for `from_records` or `to_csv`.

    The column `true_phi` holds each model's pooled Φ in the population. Half of the variance
    within a phase is the scene's own, and metrics correlate at 0.4.

    Parameters
    ----------
    n_models
        Named model-01, model-02 and so on.
    n_scenes
        For each model.
    n_phases
        Three are RPX's; any other number are phase-1, phase-2 and so on.
    n_metrics
        The first six are RPX's depth metrics. Later ones have no bounds.
    n_frames
        Rows for each cell. They average to the cell, so they leave Φ as it is.
    phi
        The true Φ of all models or of each. The default spreads them from 0.99 to 0.8.
    quality_spread
        The gap in standard deviations from the average model to the first and the last. With 0
        and one `phi`, the models are equal in distribution.
    errors
        "normal", "t" (heavy tails: 5 degrees of freedom) or "skewed".
    n_clusters
        Adds a `cluster` column, whose clusters hold half of every variance.
    tiers
        Adds a `difficulty` column, which has no effect on the values.
    rng
        The seed.

    Examples
    --------
    >>> import rpx_xr as rx
    >>> records = rx.simulate(n_models=2, n_scenes=10, n_metrics=2, rng=0)
    >>> list(records.columns), len(records)
    (['model', 'task', 'scene', 'phase', 'absrel', 'rmse', 'true_phi'], 60)
    """
    sizes = {
        "n_models": n_models,
        "n_scenes": n_scenes,
        "n_metrics": n_metrics,
        "n_frames": n_frames,
    }
    for name, size in sizes.items():
        check_count(name, size, 1)
    check_count("n_phases", n_phases, 2)
    shape = (n_models, n_scenes, n_phases, n_frames, n_metrics)
    check_count(
        "The number of values to simulate", int(np.prod(shape, dtype=object)), 1, MAX_VALUES
    )
    check_choice("errors", errors, ("normal", "t", "skewed"))
    true_phi = _checked_phi(phi, n_models)
    if not isinstance(quality_spread, Real) or not math.isfinite(quality_spread):
        raise RpxError(f"quality_spread must be a finite number, not {quality_spread!r}.")

    correlation = METRIC_CORRELATION + (1 - METRIC_CORRELATION) * np.eye(n_metrics)
    mixing = np.linalg.cholesky(correlation).T
    with np.errstate(over="ignore", invalid="ignore"):
        means = _phase_means(true_phi, n_phases, n_metrics) @ mixing
    if n_models > 1:
        means += np.linspace(-quality_spread, quality_spread, n_models)[:, None, None]
    if not means.min() > -MAX_ADVANTAGE:
        raise RpxError(
            "The scores would pass the metrics' theoretical best. Raise phi or lower "
            "quality_spread."
        )

    generator = np.random.default_rng(resolve_seed(rng))

    def noise(n_units: int) -> np.ndarray:
        of_cell = _standard_noise(generator, errors, (n_models, n_units, n_phases, n_metrics))
        of_unit = _standard_noise(generator, errors, (n_models, n_units, 1, n_metrics))
        return np.sqrt(1 - SCENE_SHARE) * of_cell + np.sqrt(SCENE_SHARE) * of_unit

    cells, cluster = noise(n_scenes), np.arange(n_scenes)
    if n_clusters is not None:
        check_count("n_clusters", n_clusters, 1, n_scenes)
        cluster = cluster * n_clusters // n_scenes
        cells = (cells + noise(n_clusters)[:, cluster]) / np.sqrt(2)
    cells = cells @ mixing + means[:, None]
    frames = generator.normal(scale=FRAME_DEVIATION, size=shape)
    frames += cells[:, :, :, None] - frames.mean(axis=3, keepdims=True)

    model, scene, phase, _ = np.indices(shape[:-1]).reshape(4, -1)
    phases = RPX_PHASES if n_phases == len(RPX_PHASES) else _numbered(SYNTHETIC_PHASE, n_phases, 1)
    rpx_tasks = {4: "T1", 6: "T2"} if phases is RPX_PHASES else {}
    columns = {
        "model": _numbered("model", n_models, 2)[model],
        "task": rpx_tasks.get(n_metrics, SYNTHETIC_TASK),
        "scene": _numbered("scene", n_scenes, 3)[scene],
        "phase": np.array(phases, dtype=object)[phase],
    }
    if tiers:
        columns["difficulty"] = np.array(RPX_TIERS, dtype=object)[cluster[scene] % len(RPX_TIERS)]
    if n_clusters is not None:
        columns["cluster"] = _numbered("site", n_clusters, 2)[cluster[scene]]
    unbounded = {f"metric{k + 1}": (0.0, 1.0) for k in range(len(METRICS), n_metrics)}
    for k, (name, (typical, step)) in enumerate(list((METRICS | unbounded).items())[:n_metrics]):
        values = typical + step * frames[..., k].ravel()
        # A rare heavy tail must not pass the metric's best, which reading would refuse.
        lowest, highest = (0, 1) if step < 0 else (0 if name in METRICS else -np.inf, np.inf)
        columns[name] = values.clip(lowest, highest)
    return pd.DataFrame(columns | {"true_phi": true_phi[model]})


def _checked_phi(phi: float | Sequence[float] | None, n_models: int) -> np.ndarray:
    """Each model's true Φ."""
    if phi is None:
        return np.linspace(*DEFAULT_PHI, n_models)
    given = np.array(phi, object, ndmin=1)
    if given.shape not in ((1,), (n_models,)):
        raise RpxError(f"phi must be one number, or one for each of the {n_models} models.")
    for value in given.tolist():
        check_fraction("phi", value, one=True)
    return np.broadcast_to(given, n_models).astype(float)


def _numbered(noun: str, size: int, digits: int) -> np.ndarray:
    width = max(digits, len(str(size)))
    return np.array([f"{noun}-{number:0{width}}" for number in range(1, size + 1)], dtype=object)


def _standard_noise(
    generator: np.random.Generator, errors: str, shape: tuple[int, ...]
) -> np.ndarray:
    """Noise with mean 0 and variance 1."""
    if errors == "t":
        return generator.standard_t(T_FREEDOM, shape) * np.sqrt((T_FREEDOM - 2) / T_FREEDOM)
    if errors == "skewed":
        return generator.exponential(size=shape) - 1
    return generator.standard_normal(shape)


def _phase_means(phi: np.ndarray, n_phases: int, n_metrics: int) -> np.ndarray:
    """(models, P, K) means with that Φ under unit variance: the second phase is the hardest."""
    rank = min(n_metrics, n_phases - 1)
    # With one nonzero eigenvalue θ of HE⁻¹, Φ = (1 + θ)^(−1/s).
    theta = phi**-rank - 1
    # A contrast of unit length, with its odd phase second, that moves all metrics alike.
    pattern = np.outer(np.roll(-helmert(n_phases)[-1], 2), np.full(n_metrics, n_metrics**-0.5))
    return np.sqrt(theta * n_phases)[:, None, None] * pattern
