"""Sobol' indices of a model: the share of its output's variance that each factor causes."""

import numpy as np
import xarray as xr

from rpx_xr.errors import RpxError
from rpx_xr.provenance import Rng
from rpx_xr.sensitivity.arguments import choose_output
from rpx_xr.sensitivity.cube_model import CubeModel
from rpx_xr.sensitivity.inputs import Samples
from rpx_xr.sensitivity.model import Model, ModelCaller, note_variables
from rpx_xr.sensitivity.protocols import DEFAULT_SPREAD, OtherProtocols
from rpx_xr.sensitivity.variance import Sampling, Swappable, share_variance


def sobol(
    model: Model,
    *,
    output: str | None = None,
    n_samples: int = 4096,
    n_resamples: int = 1000,
    confidence_level: float = 0.95,
    rng: Rng = None,
) -> xr.Dataset:
    """The share of the output's variance that each factor causes, in (k + 2)·n evaluations.

    A and B are independent samples of the inputs, and ABᵢ is A with factor i taken from B. With f
    centred, the first-order index is mean(f(B)·(f(ABᵢ) − f(A)))/Var f [1]_ and the total-order
    index is mean((f(A) − f(ABᵢ))²)/(2 Var f) [2]_. The model's noise is no part of f.

    Parameters
    ----------
    model : Model
        Its jointly distributed inputs are one factor.
    output : str, optional
        Which of several named outputs to take.
    n_samples : int
        The size n of A and of B. A power of two is the most accurate.
    n_resamples : int
        For the percentile intervals.
    confidence_level : float
        Of those intervals.
    rng : int, numpy Generator or SeedSequence, optional
        The state of the random generator, which the result records.

    Returns
    -------
    xarray.Dataset
        Along `factor`: `first_order`, `total_order` and their difference `interaction`, each with
        `_low` and `_high`. Also `unexplained`, which is 1 less the sum of the first-order indices,
        and the output's `expectation` and `variance`. Where the variance is zero the indices are
        NaN, and `notes` and `note_codes` say so.

    References
    ----------
    .. [1] Saltelli et al. (2010), Computer Physics Communications 181, 259-270.
    .. [2] Jansen (1999), Computer Physics Communications 117, 35-43.

    Examples
    --------
    >>> from scipy import stats
    >>> from rpx_xr.sensitivity import Model, sobol
    >>> model = Model(lambda x, y: x + 2 * y, inputs={"x": stats.norm(), "y": stats.norm()})
    >>> sobol(model, rng=0).total_order.values.round(2)
    array([0.2, 0.8])
    """
    sampling = Sampling.checked(n_samples, n_resamples, confidence_level, rng)
    swaps: Swappable
    if isinstance(model, CubeModel) and not model.factors:
        # A cube with no inputs varies its windows and weights, as in `of_scores`.
        choose_output([model.runs.statistic.name], output)
        swaps = OtherProtocols(model, DEFAULT_SPREAD)
        defaults = {
            "distributions": dict.fromkeys(swaps.names, "uniform"),
            "spread": DEFAULT_SPREAD,
        }
    else:
        swaps, defaults = _ModelOutput(model, output), {}
    variables, constant, _ = share_variance(swaps, sampling)
    notes = model.notes(constant.size)
    notes.add(constant, "zero_variance")
    attrs = model.stamp(
        "sobol",
        output=swaps.labels.name,
        n_evaluations=(len(swaps.names) + 2) * sampling.n_samples,
        **sampling._asdict(),
        **defaults,
    )
    coords = {**swaps.labels.coords, "factor": swaps.names}
    return xr.Dataset(variables | note_variables(notes, swaps.labels), coords, attrs)


class _ModelOutput:
    """One output of a model, when its factors are swapped between two samples."""

    def __init__(self, model: Model, output: str | None) -> None:
        self.outputs = ModelCaller(model, output)
        if not model.factors:
            raise RpxError("Sobol indices need inputs. Give a parameter a distribution in inputs.")
        self.factors, self.values_per_sample = model.factors, model.values_per_sample
        self.names = [factor.label for factor in model.factors]

    def __call__(self, a: Samples, b: Samples) -> np.ndarray:
        """(2 + factor, sample, element) at A, at B, and at A with each factor from B."""
        mixed = (a | {name: b[name] for name in factor.names} for factor in self.factors)
        evaluated = (self.outputs(samples) for samples in (a, b, *mixed))
        values = np.array([array for by_name in evaluated for array in by_name.values()])
        return values.reshape(*values.shape[:2], -1)

    @property
    def labels(self) -> xr.DataArray:
        return next(iter(self.outputs.labels.values()))
