"""The statistics written plainly and slowly, from their definitions. Nothing here uses rpx_xr.

`x` is one run's (scenes, phases, metrics) array of complete scenes.
"""

import mpmath
import numpy as np
from scipy import linalg, optimize, special, stats


def complete(x):
    return x[~np.isnan(x).any(axis=(1, 2))]


def sscp(rows):
    rows = rows.reshape(-1, rows.shape[-1])
    return rows.T @ rows


def scaled(x):
    """On a common scale. Medians keep the other scenes' digits when one value is extreme."""
    centred = x - np.median(x, axis=(0, 1))
    return centred / np.abs(centred).max(axis=(0, 1))


def contrasts_and_error(x, *, paired=False):
    """M, the orthonormal contrasts of the phase means, and E; H is N·MᵀM."""
    residuals = x - x.mean(axis=0)
    if paired:
        residuals = residuals - residuals.mean(axis=1, keepdims=True)
    return linalg.helmert(x.shape[1]) @ x.mean(axis=0), sscp(residuals)


def phi_of(m, error, n, *, pillai=False):
    """Φ from contrasts and error matrices, over any leading axes."""
    total = n * np.swapaxes(m, -1, -2) @ m + error
    s = min(m.shape[-2:])
    if pillai:
        return 1 - np.trace(np.linalg.solve(total, total - error), axis1=-2, axis2=-1) / s
    return np.exp((np.linalg.slogdet(error)[1] - np.linalg.slogdet(total)[1]) / s)


def phi(x, *, paired=False, pillai=False):
    return phi_of(*contrasts_and_error(scaled(x), paired=paired), len(x), pillai=pillai)


def condition_number(x):
    z = scaled(x)
    return np.linalg.cond(contrasts_and_error(z / z.std(axis=(0, 1)))[1])


def jedi_phases(x, best, worst, weight=None, floor=0.0):
    best, worst = np.asarray(best), np.asarray(worst)
    weight = np.ones(len(best)) if weight is None else np.asarray(weight)
    desirability = np.clip((x - worst) / (best - worst), floor, 1)
    return np.prod(desirability ** (weight / weight.sum()), axis=-1).mean(axis=0)


def statistic(name, x, phases, best, worst, **jedi_options):
    """Any statistic of `bootstrap`, by its name."""
    kind, _, argument = name.removesuffix("]").partition("[")
    if kind == "transition_phi":
        return phi(x[:, [phases.index(each) for each in argument.split("->")]], paired=True)
    if kind.startswith("phi"):
        return phi(x, paired=kind == "phi_paired", pillai=kind == "phi_pillai")
    scores = jedi_phases(x, best, worst, **jedi_options)
    if kind == "jedi_phase":
        return scores[phases.index(argument)]
    return {"jedi": scores.mean(), "j_min": scores.min()}[kind]


def resample(x, counts):
    return complete(np.repeat(x, counts, axis=0))


def rao(wilks, d, q, v, sqrt=np.sqrt):
    """F and its degrees of freedom."""
    t = sqrt((d * d * q * q - 4) / (d * d + q * q - 5)) if d * d + q * q > 5 else 1
    df1, df2 = d * q, t * (v - (d - q + 1) / 2) - (d * q - 2) / 2
    return (wilks ** (-1 / t) - 1) * df2 / df1, df1, df2


def exact(x, digits=150):
    """Φ and the p-values in arbitrary precision, which no scale or outlier can upset."""
    n, p, k = x.shape
    with mpmath.workdps(digits):
        x = np.vectorize(mpmath.mpf, otypes=[object])(x)
        x = x / np.abs(x).max(axis=(0, 1))

        def wilks(hypothesis, residuals):
            error = mpmath.matrix(sscp(residuals).tolist())
            return mpmath.det(error) / mpmath.det(error + mpmath.matrix(hypothesis.tolist()))

        def tail(f, df1, df2):
            limit = df2 / (df2 + df1 * f)
            return mpmath.betainc(df2 / 2, mpmath.mpf(df1) / 2, 0, limit, regularized=True)

        means = x.sum(axis=0) / n
        hypothesis = n * sscp(means - means.sum(axis=0) / p)
        residuals = x - means
        pooled = wilks(hypothesis, residuals)
        paired = wilks(hypothesis, residuals - residuals.sum(axis=1, keepdims=True) / p)
        root = 1 / mpmath.mpf(min(k, p - 1))
        found = {
            "phi": pooled**root,
            "phi_paired": paired**root,
        }
        changes = (x[:, 1:] - x[:, :1]).reshape(n, -1)
        if n > changes.shape[1]:
            mean = changes.sum(axis=0) / n
            hotelling = wilks(n * sscp(mean), changes - mean)
            found["p_value"] = tail(*rao(hotelling, changes.shape[1], 1, n - 1, mpmath.sqrt))
        return {name: float(value) for name, value in found.items()}


def tango(up, down, n, delta):
    """The score statistic for a paired difference of `delta`, with the likelihood maximised."""

    def surprise(share):
        rates = [share + delta, share, 1 - 2 * share - delta]
        return -special.xlogy([up, down, n - up - down], rates).sum()

    share = optimize.minimize_scalar(
        surprise, bounds=(0, (1 - delta) / 2), method="bounded", options={"xatol": 1e-12}
    ).x
    return (up - down - n * delta) / np.sqrt(n * (2 * share + delta * (1 - delta)))


def hotelling_power(effect, d, n, alpha):
    return stats.ncf.sf(stats.f.isf(alpha, d, n - d), d, n - d, n * effect)


def is_singular(error):
    spread = np.sqrt(np.diag(error))
    return spread.min() < 1e-9 or np.linalg.cond(error / np.outer(spread, spread)) > 1e10


def guarded_paired_phi(x):
    """Paired Φ of the metrics that change, for values of order 1; NaN if E is singular."""
    x = x[..., np.ptp(x, axis=1).any(axis=0)]
    if not x.size:
        return 1.0
    m, error = contrasts_and_error(x, paired=True)
    return np.nan if is_singular(error) else phi_of(m, error, len(x))


def guarded_p_value(x):
    """Hotelling's test of the metrics that change, for values of order 1."""
    x = x[..., np.ptp(x, axis=1).any(axis=0)]
    if not x.size:
        return 1.0
    changes = np.diff(x, axis=1).reshape(len(x), -1)
    (n, d), mean = changes.shape, changes.mean(axis=0)
    error = sscp(changes - mean)
    if n <= d or is_singular(error):
        return np.nan
    return stats.f.sf(n * mean @ np.linalg.solve(error, mean) * (n - d) / d, d, n - d)


def guarded(x):
    """The status, and what it allows, for values of order 1."""
    x = x[..., np.ptp(x, axis=(0, 1)) > 0]
    n, _, k = x.shape
    found = dict.fromkeys(["phi", "phi_paired", "p_value", "first_transition"], np.nan)
    if n <= k or n < 2:
        return found | {"status": "too_few_scenes"}
    if k == 0 or not np.ptp(x, axis=0).any(axis=0).all():
        return found | {"status": "no_variation"}
    if condition_number(x) > 1000:
        return found | {"status": "collinear"}
    return {
        "status": "ok",
        "phi": phi(x),
        "phi_paired": guarded_paired_phi(x),
        "p_value": guarded_p_value(x),
        "first_transition": guarded_paired_phi(x[:, :2]),
    }


def capped_p(parts):
    """Twice the normal tail of the largest T over a fine grid of caps, if any cap gains."""
    if parts.sum() <= 0 or parts.max() <= (parts**2).sum() / parts.sum():
        return 1.0
    capped = np.minimum(parts, np.linspace(0, parts.max(), 20_001)[1:, None])
    return 2 * stats.norm.sf((capped.sum(axis=1) / np.linalg.norm(capped, axis=1)).max())
