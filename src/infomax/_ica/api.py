"""The public functions `ica` and `screen`."""

import numbers
import os
from contextlib import nullcontext
from contextvars import ContextVar, copy_context
from typing import Any

import numpy as np

from .._core import checks
from .._core.checks import Array, Seed
from .._core.errors import ConvergenceWarning, DataWarning, InputError, warn
from .._core.files import Checkpoint
from .._core.results import LN2
from .._encoder import Encoder
from .backend import check_fits, threads
from .densities import DENSITIES
from .disturbances import allow_for_disturbances
from .feeds import feed_for
from .passes import information_reduction
from .refinement import Refinement
from .reliability import assess
from .result import Unmixing, checked_names, column_names
from .rows import RowReader, moved, reader_for
from .screening import Screened, Screening, screen_rows
from .solver import solve
from .thresholds import THRESHOLDS
from .whitening import Whitening, signs_of, whitening_for
from .wide import Projection

_FEWEST_PER_WEIGHT = 4
"""Samples, below which a fit warns. A two-minute run of 64-channel EEG has 5, and is usable."""
_FEWEST_PER_COMPONENT = 4
"""Samples, below which data with more channels than samples are taken to be transposed."""
_WORTH_COMPILING = 2**17
"""Numbers in a recording. A fit of fewer is over before compiled code would have been loaded."""
_UNCONVERGED = ContextVar("unconverged", default=ConvergenceWarning)
_CHECKPOINT_VERSION = "infomax ica checkpoint 1"
_SAME_WHITENING = 1e-4
"""Another route or machine changes the whitening by less, and other samples by more."""
_WORST_CONDITION = 1e7
"""The rows of a start that is worse cannot be told apart in float32."""
_WIDE_NOTE = "x has more channels than samples; if not, transpose it."


class AtMost(int):
    """A number of components that is lowered to the rank, where a plain one is refused."""


def ica(
    x: Any,
    n_components: int | float | None = None,
    *,
    tuning: str = "learned",
    bad: Any = None,
    rounding: Any = None,
    standardise: bool = True,
    sensor_noise: bool = True,
    start: Any = None,
    tol: float | None = None,
    max_iter: int | None = None,
    device: Any = None,
    checkpoint: str | os.PathLike[str] | None = None,
    channels: Any = None,
    rng: Seed = 0,
    progress: bool | None = None,
) -> Unmixing:
    """Unmix `x` into independent components, by maximising information as the noise vanishes.

    Glitches, constant stretches, flat channels and dimensions that hold only rounding noise are
    left out of the fit, and listed in the result. `x` is never modified.

    Args:
        x: Samples × channels: an array, a data frame, a PyTorch, CuPy or Dask array, or anything
            with `shape`, `dtype` and slices of rows, such as a memory map or an HDF5 dataset.
        n_components: How many principal dimensions to unmix, or between 0 and 1 the share of the
            variance to keep. By default all of them: the rank of `x`. With more channels than
            samples, it must be a number, and at most a quarter of the samples.
        tuning: "learned" fits each source's density. "extended" chooses between a sub- and a
            super-Gaussian one, and "logistic" is the super-Gaussian one of classic Infomax.
        bad: More samples to leave out, which may hold NaN: a mask, their numbers, or the result
            of `screen` on the same recording before it was filtered.
        rounding: The rounding step, or one per channel, of data that were filtered afterwards.
            Otherwise it is read from the values.
        standardise: Whether `n_components` picks dimensions whatever the channels' units, and
            passes over channels of pure noise. False is plain PCA in the units given.
        sensor_noise: Whether a fit of learned densities is corrected for Gaussian sensor noise,
            where the data show that it has mixed the sources. False gives the noiseless optimum.
        start: An earlier result or an unmixing matrix (components × channels) to start from, or
            "random". By default, the whitened channels.
        tol: Stop when no entry of the relative gradient exceeds this. By default, when further
            steps are far below the sampling error.
        max_iter: The most steps to take.
        device: A PyTorch device to work on, such as "cuda". A tensor is fitted where it is.
        checkpoint: A file for the solver's state. If it exists, the fit resumes from it.
        channels: The channels' names. A data frame brings its own.
        rng: A seed or generator for `start="random"`. Nothing else is random.
        progress: Whether to show a bar. By default, on a terminal or in a notebook.

    Raises:
        InputError: If `x` is not finite, is transposed or too large, or an argument is wrong.

    Warns:
        DataWarning: If there are fewer than 4 samples for each weight.
        ConvergenceWarning: If the fit stops before it reaches `tol`.
    """
    rows = _recording(x, n_components)
    names = checked_names(column_names(x) if channels is None else channels, rows.n_channels)
    tuning = checks.choice(tuning, "tuning", DENSITIES)
    tol = None if tol is None else checks.positive(tol, "tol")
    max_iter = None if max_iter is None else checks.whole(max_iter, "max_iter")
    generator = checks.generator(rng)
    matrix = _checked_start(start, rows.n_channels, names)
    wanted = _checked_count(n_components, rows.n_channels, matrix)
    store = None if checkpoint is None else Checkpoint(checkpoint, "ica")
    projection = None
    if wanted and rows.n_samples <= rows.n_channels:
        projection = Projection.of(rows, bad, int(wanted), standardise)
        rows, bad, rounding = projection.scores, projection.bad, 0
    rows = _for_a_fit(moved(rows, device))

    with threads(), store or nullcontext():
        found = screen_rows(rows, bad, rounding, progress)
        whitening = inner = whitening_for(found, wanted, standardise)
        rounding = inner.noise(found.screening.rounding)
        _check_rank(wanted, inner.rank)
        if projection:
            found, whitening = projection.restored(found, inner)
        _check_problem(len(whitening.matrix), found.screening)
        initial = None if matrix is None else _whitened_start(matrix, whitening)
        if isinstance(start, str):
            initial = np.linalg.qr(generator.standard_normal((len(whitening.matrix),) * 2))[0]
        feed = feed_for(rows, inner, device)
        solution = solve(
            feed,
            tuning,
            tol=tol,
            max_iter=max_iter,
            start=initial,
            rounding=rounding,
            progress=progress,
            resume=_resumed(store, tuning, whitening) if store else None,
            on_step=store.step if store else None,
        )
        refine = Refinement(sensor_noise, tol, max_iter, rows.compiled)
        refined = refine(feed, solution, bool(len(found.screening.clipped)), _pulses(found, inner))
        solution, pairs, _, notes = allow_for_disturbances(
            feed, refined, whitening.patterns, refine
        )
        mixing = whitening.patterns @ np.linalg.inv(solution.unmixing)
        shares = _shares(mixing, whitening.patterns, found.deviation)
        order = np.argsort(-shares, kind="stable")
        signs = signs_of(mixing[:, order])
        solution = solution.arranged(order, signs)
        mir = information_reduction(feed, solution.weights, whitening.reference, solution.rounding)

    if not solution.converged:
        warn(
            f"ICA stopped short of an optimum, after {solution.n_iter} steps and with a gradient "
            f"of {solution.gradient:.2g}. Raise max_iter or tol, or go on with start=.",
            _UNCONVERGED.get(),
        )
    unmixing = solution.unmixing @ whitening.matrix
    weights = solution.gains[:, None] * unmixing
    return Unmixing(
        unmixing=unmixing,
        mixing=mixing[:, order] * signs,
        mean=found.mean,
        explained_variance=shares[order],
        rank=whitening.rank,
        tuning=tuning,
        objective=float(whitening.log_volume - solution.loss) / LN2,
        mir=float(mir),
        gradient=float(solution.gradient),
        converged=bool(solution.converged),
        n_iter=int(solution.n_iter),
        reliability=assess(pairs, order),
        encoder=Encoder(weights, solution.curves(), noise=0, bias=-weights @ found.mean),
        screening=found.screening,
        channels=names,
        notes=(_WIDE_NOTE,) * bool(projection) + notes,
        noise_corrected=solution.noise_corrected,
    )


def ica_as_peers(
    x: Array,
    n_components: Any,
    unconverged: type[ConvergenceWarning] = ConvergenceWarning,
    **options: Any,
) -> Unmixing:
    """Fit as MNE and scikit-learn do: reduce by plain PCA, and only warn of too many components."""
    asked = int(n_components) if _is_whole(n_components) else 0
    wanted = AtMost(min(asked, x.shape[1])) if asked > 0 else n_components
    context = copy_context()
    context.run(_UNCONVERGED.set, unconverged)
    fit = context.run(ica, x, wanted, standardise=False, **options)
    if fit.n_components < asked:
        warn(f"n_components={asked} is above the rank, so {fit.rank} were fitted.", DataWarning)
    return fit


def screen(x: Any, bad: Any = None, *, progress: bool | None = None) -> Screening:
    """Find what `ica` would leave out of `x`, and each channel's rounding step.

    A filter smears glitches and padding, and hides the rounding. So screen first, filter each of
    the stretches `.kept` alone, and pass the result to `ica` as `bad=`.

    Args:
        x: Samples × channels, of any kind that `ica` takes.
        bad: Samples known to be bad, which may hold NaN: a mask or their numbers.
        progress: Whether to show a bar. By default, on a terminal or in a notebook.
    """
    return screen_rows(_recording(x), bad, None, progress).screening


def screen_with_moments(x: Array, bad: Any, rounding: Any) -> Screened:
    """Screen `x` as `ica` does, which takes the result as `bad=` and then goes on from there."""
    return screen_rows(_for_a_fit(_recording(x)), bad, rounding, progress=False)


def _for_a_fit(rows: RowReader) -> RowReader:
    rows.compiled = rows.n_samples * rows.n_channels >= _WORTH_COMPILING
    return rows


def _recording(x: Any, wanted: Any = None) -> RowReader:
    rows = reader_for(x)
    n, n_channels = rows.n_samples, rows.n_channels
    fewest = 1 if isinstance(wanted, AtMost) else _FEWEST_PER_COMPONENT
    if n <= n_channels and _is_whole(wanted) and wanted < n >= fewest * wanted:
        return rows
    if n <= n_channels:
        gigabytes = 8e-9 * n_channels**2
        cost = f", whose covariance alone takes {gigabytes:,.0f} GB of memory"
        size = cost if gigabytes > 4 else ""
        raise InputError(
            f"x has shape {(n, n_channels)}: too few samples for {n_channels:,} channels{size}. "
            "ICA takes samples × channels, with many more samples. If x is channels × samples, "
            "transpose it: x.T. If it is not, ask for a few components with n_components=."
        )
    check_fits(
        8 * 60 * n_channels**2,  # Mostly the sample for the robust statistics, and its copies.
        f"Whitening {n_channels:,} channels",
        "Pick fewer channels, or reduce them first, as with a randomised PCA.",
    )
    return rows


def _checked_count(wanted: Any, n_channels: int, start: Array | None) -> int | float | None:
    if wanted is None:
        return None if start is None else len(start)
    if isinstance(wanted, numbers.Real) and 0 < float(wanted) < 1:
        return float(wanted)
    if not _is_whole(wanted) or not 1 <= wanted <= n_channels:
        raise InputError(
            f"n_components must be a whole number from 1 to the {n_channels} channels, or a share "
            f"of the variance between 0 and 1, not {wanted!r}."
        )
    return wanted if isinstance(wanted, int) else int(wanted)


def _is_whole(value: Any) -> bool:
    return isinstance(value, numbers.Integral) and not isinstance(value, bool)


def _check_rank(wanted: int | float | None, rank: int) -> None:
    if wanted is not None and wanted > rank and not isinstance(wanted, AtMost):
        raise InputError(
            f"{wanted} components were asked for, but x has rank {rank}: its other "
            f"dimensions are flat or hold only rounding noise. Ask for at most {rank}."
        )


def _check_problem(n_components: int, screening: Screening) -> None:
    what = f"Unmixing {n_components:,} components"
    check_fits(8 * 100 * n_components**2, what, "Ask for fewer with n_components=.")
    n_kept = screening.n_samples - screening.n_left_out
    if n_kept < _FEWEST_PER_WEIGHT * n_components**2:
        ample = THRESHOLDS.ample
        warn(
            f"Too few samples: {n_kept:,} give {n_kept / n_components**2:.2g} per weight of "
            f"{n_components} components, so many will fit noise. About {ample} per weight are "
            f"wanted: give more samples, or n_components={max(int((n_kept / ample) ** 0.5), 1)}.",
            DataWarning,
        )


def _resumed(store: Checkpoint, tuning: str, whitening: Whitening) -> dict[str, Array] | None:
    """Return the solver's saved state, if there is one. The whitening stands for the data."""

    def is_close(saved: Array, current: Array) -> bool:
        return np.allclose(saved @ whitening.patterns, np.eye(len(saved)), atol=_SAME_WHITENING)

    problem = {"version": _CHECKPOINT_VERSION, "tuning": tuning, "whitening": whitening.matrix}
    return store.resume(problem, is_close)


def _pulses(found: Screened, whitening: Whitening) -> tuple[Array, Array] | None:
    patterns, counts = found.pulses
    return (whitening.matrix @ patterns.T, counts) if len(counts) else None


def _shares(mixing: Array, patterns: Array, deviation: Array) -> Array:
    """Divide the subspace's share of the variance among sources that may be a little correlated."""
    powers, kept, whole = ((part / deviation.max()) ** 2 for part in (mixing, patterns, deviation))
    return powers.sum(axis=0) / powers.sum() * min(kept.sum() / whole.sum(), 1)


def _checked_start(start: Any, n_channels: int, names: tuple[str, ...] | None) -> Array | None:
    """Return the unmixing matrix in `start`, if it has one, with columns in the order of x."""
    if start is None or (isinstance(start, str) and checks.choice(start, "start", ["random"])):
        return None
    earlier = start if isinstance(start, Unmixing) else None
    matrix = checks.finite(earlier.unmixing if earlier else start, "start", [2])
    if matrix.shape[1] != n_channels:
        raise InputError(
            f"start has shape {matrix.shape}, but must be components × the {n_channels} channels."
        )
    if earlier and earlier.channels and names and earlier.channels != names:
        if sorted(earlier.channels) != sorted(set(names)):
            raise InputError("start was fitted on other channels; pass start.unmixing to use it.")
        return matrix[:, [earlier.channels.index(name) for name in names]]
    return matrix


def _whitened_start(start: Array, whitening: Whitening) -> Array:
    if len(start) != len(whitening.matrix):
        raise InputError(
            f"start has {len(start)} components, but n_components gives {len(whitening.matrix)}; "
            "leave n_components out."
        )
    matrix = start @ whitening.patterns
    sizes = np.abs(matrix).max(axis=1, keepdims=True)
    if not sizes.all() or np.linalg.cond(matrix / sizes) > _WORST_CONDITION:
        raise InputError("start is singular on these data: its rows do not give distinct sources.")
    return matrix / sizes
