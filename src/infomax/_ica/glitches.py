"""Glitches: excursions far beyond the bulk, with a pattern that does not come again.

What does come again is a source, however rare: a spike, a blink, a stimulator's pulse.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import special

from .._core.checks import Array
from .._core.devices import to_numpy
from .._core.errors import DataWarning, warn
from .._core.numerics import HUGE
from . import stretches as _stretches
from .backend import Block, Pool, Sums, column_sums, double, kept, thread_map, threads
from .bulk import Bulk, RowSample, excursions, fit_bulk
from .rows import OverRows, RowReader, samples_per_block
from .thresholds import THRESHOLDS

_EXACT = 1e-14
"""A squared sine below this is an error of the arithmetic."""
_MOST_COMPARED = 1024
"""Of more excursions, as many are compared, spread evenly over their sizes."""
_ARITHMETIC = 1e-12
"""A filter adds errors of less than this share of a channel's size to a constant."""


@dataclass(frozen=True, eq=False)
class Excursions:
    """Stretches of samples outside the bulk.

    Attributes:
        stretches: The [start, stop) of each.
        peaks: Its furthest sample, whitened.
        channels: The one channel that explains that sample, as `_lone_channels` gives it.
        heights: That sample's value in the channel where it is furthest out.
    """

    stretches: Array
    peaks: Array
    channels: Array
    heights: Array

    def __getitem__(self, chosen: Any) -> Self:
        return type(self)(*(field[chosen] for field in vars(self).values()))

    @property
    def squares(self) -> Array:
        """The squared distance of each peak."""
        return np.vecdot(self.peaks, self.peaks)

    def events(self, apart: int) -> Self:
        """Return those with no further one within `apart` samples: each without its ringing."""
        starts, squares = self.stretches[:, 0], self.squares
        windows = np.searchsorted(starts, starts[:, None] + [1 - apart, apart])
        return self[squares >= np.maximum.reduceat(np.append(squares, 0), windows.ravel())[::2]]


class Pulses(NamedTuple):
    """Far patterns that repeat: each one's mean in a row, in the channels' units, and its count."""

    patterns: Array
    counts: Array


def find_glitches(
    rows: RowReader, skip: Array, bulk: Bulk, apart: int = THRESHOLDS.apart, fewest: int = 1
) -> tuple[Excursions, Pulses]:
    """Return the glitches outside the stretches `skip`, and the patterns that are none.

    Excursions that are fewer samples `apart` count as one event, and a source repeats at least
    `fewest` times.
    """
    far = _excursions(rows, skip, bulk, bulk.far)
    if not len(far.peaks):
        return far, _pulses(far.peaks, bulk)
    # A sensor's pops are no source, unless they are many in a few sensors, or spoil no mixture.
    found = _excursions(rows, skip, bulk, bulk.far / THRESHOLDS.reach**2).events(apart)
    pops = found.channels[(found.channels >= 0) & (found.squares > bulk.far)]
    many = np.bincount(pops, minlength=2 * rows.n_channels) > THRESHOLDS.most_pops
    signal = np.tile(bulk.alone, 2) | (many & (many.sum() <= rows.n_channels / 2))
    found = found[(found.channels < 0) | signal[found.channels]]
    suspects = _thinned(found[found.squares > bulk.far])
    witnesses = _thinned(found[found.squares <= bulk.far])
    company = _company(suspects, witnesses, bulk)
    company[company < fewest] = 0
    pulses = _pulses(suspects.peaks[company > 0], bulk)
    if not company.any():
        return far, pulses

    # Distances are taken again with each source's pattern as one deviation. That clears all of
    # its events, also where two sources overlap, but not a transient that strays from its pattern.
    patterns = suspects.peaks[company > 0] / np.sqrt(1 + company[company > 0, None])
    _, sizes, axes = np.linalg.svd(np.vstack([patterns, np.eye(rows.n_channels)]), False)
    wider = replace(bulk, matrix=bulk.matrix @ axes.T / sizes)
    beyond = _excursions(rows, skip, wider, bulk.far).stretches
    return far[_stretches.overlap(far.stretches, beyond)], pulses


def find_long(rows: RowReader, skip: Array, bulk: Bulk) -> Excursions:
    """Return the excursions that are not far, but are glitches by their length."""
    found = _excursions(rows, skip, bulk, bulk.typical + THRESHOLDS.far_if_long**2)
    shortest = THRESHOLDS.long * (rows.n_samples - _stretches.count(skip))
    return found[(np.diff(found.stretches)[:, 0] > shortest) & (found.squares <= bulk.far)]


def find_smears(x: Array, stride: int, length: int) -> Array:
    """Mark what a filter of `length` samples has made of glitches and of constant stretches.

    `screen` would take such faults for sources. But their sudden changes survive the filter, so
    the same tests are put to the samples' differences. Every `stride`-th sample is enough to hold
    the band that the filter passes.
    """
    with threads():
        return _smears(x, stride, length)


def _changes(x: Array) -> tuple[Array, Array]:
    """Return the differences of the samples, and which of them are only errors of arithmetic."""
    changes = np.empty_like(x[1:])
    still = np.empty_like(changes, bool)

    def fill(first: int) -> None:
        some = np.s_[:, first : first + group]
        least = _ARITHMETIC * np.maximum(x[some].max(axis=0), -x[some].min(axis=0))
        np.subtract(x[1:][some], x[:-1][some], out=changes[some])
        np.less_equal(np.abs(changes[some]), least, out=still[some])

    group = max(samples_per_block(1) // len(x), 1)
    thread_map(fill, range(0, x.shape[1], group))
    return changes, still


def _smears(x: Array, stride: int, length: int) -> Array:
    changes, still = _changes(x[::stride])
    flat = np.array([2 * np.count_nonzero(channel) > len(still) for channel in still.T])
    held = _stretches.from_mask(np.any(still.T[~flat], axis=0) | np.all(still, axis=1))
    held = held[held[:, 1] - held[:, 0] >= THRESHOLDS.shortest_hold]
    n_moving = len(changes) - _stretches.count(held)
    if flat.all() or n_moving < 10 * x.shape[1]:
        return np.zeros(len(x), bool)
    rows = RowReader(changes)
    bulk = fit_bulk(
        RowSample.of(rows, held), THRESHOLDS.ringing, np.zeros(len(flat)), np.flatnonzero(flat)
    )
    # Lost packets now look like pulses, and only many channels can spare a component for them.
    fewest = 1 if len(flat) >= THRESHOLDS.spare else THRESHOLDS.most_glitches
    jumps = find_glitches(rows, held, bulk, length // stride, fewest)[0]
    faults = stride * np.vstack([held, jumps.stretches + np.array([0, 1])])
    # The spread fades with distance, so that of a modest jump is soon lost in the signal.
    # A stretch is seen to be constant only half a filter's length after the step that starts it.
    fading = np.minimum(stride * (np.sqrt(jumps.squares) - THRESHOLDS.far), length // 2)
    reach = np.append(np.full(len(held), length), fading)
    for share in (1, 1 / 2, 1 / 4, 1 / 8, 0):
        spread = _stretches.union(faults + np.outer((share * reach).astype(int), [-1, 1]))
        marks = _stretches.to_mask(spread, 0, len(x))
        if marks.mean() < 0.75:
            break
    if share < 1 or marks.mean() > 0.5:
        warn(
            "Filtering has spread glitches or drop-outs over most of the recording, which distorts "
            "the fit. Annotate them as BAD_ACQ_SKIP before filtering, or use infomax ica.",
            DataWarning,
        )
    return marks & (share > 0)


def _pulses(peaks: Array, bulk: Bulk) -> Pulses:
    """Average the whitened `peaks` that share a direction, the commonest first."""
    if not len(peaks):
        return Pulses(peaks, np.empty(0))
    units = peaks / np.linalg.norm(peaks, axis=1, keepdims=True)
    cosines = units @ units.T
    signs = np.sign(cosines) * (cosines**2 > 1 - THRESHOLDS.cone**2)
    groups: list[Array] = []
    while signs.any() and len(groups) < peaks.shape[1]:
        groups.append(signs[np.count_nonzero(signs, axis=1).argmax()].copy())
        signs[groups[-1] != 0] = signs[:, groups[-1] != 0] = 0
    counts = np.count_nonzero(groups, axis=1)
    means = np.array(groups) @ peaks / counts[:, None]
    return Pulses(means @ np.linalg.pinv(bulk.matrix) * bulk.scale, counts)


def _excursions(rows: RowReader, skip: Array, bulk: Bulk, least: float) -> Excursions:
    """Return the excursions that reach a squared distance over `least`."""
    work = OverRows(
        bulk.centre, 1 / bulk.scale, bulk.matrix.T, _squares, False, skip, rows.compiled
    )
    sums = rows.shared_sum(partial(_block_excursions, work, bulk, least))
    stretches, values = np.concatenate(sums["stretches"]), np.concatenate(sums["peaks"])
    peaks, furthest = (
        bulk.white(values),
        np.argmax(np.abs(values - bulk.centre) / bulk.scale, axis=1),
    )
    heights = values[np.arange(len(values)), furthest]
    if not len(peaks):
        return Excursions(stretches, peaks, furthest, heights)
    squares = np.vecdot(peaks, peaks)
    # Pieces that meet at the edge of a block are one.
    joined = (stretches[1:, 0] == stretches[:-1, 1]) & np.isin(stretches[1:, 0], sums["starts"])
    bridged = _bridged(stretches)
    joined |= np.searchsorted(bridged.ravel(), stretches[1:, 0]) % 2 == 1
    firsts = np.flatnonzero(np.append(True, ~joined))
    highest = np.lexsort([-squares, np.cumsum(np.append(True, ~joined))])[firsts]
    stops = np.maximum.reduceat(stretches[:, 1], firsts)
    stretches, peaks = np.column_stack([stretches[firsts, 0], stops]), peaks[highest]
    found = Excursions(stretches, peaks, _lone_channels(peaks, bulk), heights[highest])
    return found[found.squares > least]


def _bridged(stretches: Array) -> Array:
    """Return the long stretches, joined across the brief gaps that a source's spike can cut."""
    long = stretches[stretches[:, 1] - stretches[:, 0] >= THRESHOLDS.apart]
    reach = np.array([0, THRESHOLDS.apart])
    return _stretches.union(long + reach) - reach - [0, 1]


def _lone_channels(peaks: Array, bulk: Bulk) -> Array:
    """Return the channel whose jump explains each peak, or -1.

    A jump that an average reference has shared out has its channel's number plus their count.
    """
    jumps = bulk.matrix
    if bulk.referenced:
        shares = bulk.scale[:, None] / bulk.scale / len(jumps)
        jumps = np.vstack([jumps, jumps - shares @ jumps])
    lines = jumps / np.maximum(np.linalg.norm(jumps, axis=1, keepdims=True), np.finfo(float).tiny)
    along = peaks @ lines.T
    best = np.abs(along).argmax(axis=1)
    rest = peaks - np.take_along_axis(along, best[:, None], axis=1) * lines[best]
    slack = min(bulk.tail, THRESHOLDS.slack**2 * bulk.typical) + _EXACT * np.vecdot(peaks, peaks)
    return np.where(np.vecdot(rest, rest) <= slack, best, -1)


def _squares(y: Block) -> Sums:
    return {"squares": kept(column_sums(y * y))}


def _block_excursions(
    work: OverRows, bulk: Bulk, least: float, pool: Pool | None, block: Any, start: int
) -> Sums:
    """Return the excursions that reach `least` or may be part of such a one, with their peaks."""
    terms, chosen = work(pool, block, start)
    edges, numbers = (start, start + len(block)), start + chosen
    squares = np.fmin(to_numpy(double(terms["squares"][0])), HUGE)  # Overflow may give NaN.
    stretches, peaks = _stretches.NONE, np.empty(0, np.intp)
    if squares.max(initial=0) > least or squares[[0, -1][: len(squares)]].sum() > bulk.tail:
        out = np.flatnonzero(squares > bulk.tail)
        changes = np.diff(bulk.white(to_numpy(double(block[chosen[out]]))), axis=0)
        steps = np.where(np.diff(numbers[out]) == 1, np.vecdot(changes, changes), np.inf)
        found = excursions(squares[out], steps, bulk.tail) if len(out) else stretches
        owners = np.repeat(np.arange(len(found)), found[:, 1] - found[:, 0])
        peaks = out[np.lexsort([-squares[out], owners])[found[:, 0]]]
        stretches = numbers[out][found - np.array([0, 1])] + [0, 1]
        wanted = (squares[peaks] > least) | (stretches == edges).any(axis=1)
        wanted |= found[:, 1] - found[:, 0] >= THRESHOLDS.apart
        stretches, peaks = stretches[wanted], peaks[wanted]
    values = to_numpy(double(block[chosen[peaks]]))
    return {"stretches": [stretches], "peaks": [values], "starts": [start]}


def _thinned(found: Excursions) -> Excursions:
    return found[np.argsort(-found.squares)[:: len(found.peaks) // _MOST_COMPARED + 1]]


def _company(suspects: Excursions, witnesses: Excursions, bulk: Bulk) -> Array:
    """Count the other events in each suspect's direction, or give 0 if chance explains them."""
    peaks = np.vstack([suspects.peaks, witnesses.peaks])
    own, other = suspects.squares[:, None], np.vecdot(peaks, peaks)
    eligible = other * THRESHOLDS.reach**2 >= own
    np.fill_diagonal(eligible, False)
    if bulk.typical > 0:  # A pulse adds to the signal, so an exact repeat has replaced it.
        eligible &= suspects.heights[:, None] != np.append(suspects.heights, witnesses.heights)
    sines = np.maximum(1 - (suspects.peaks @ peaks.T) ** 2 / own / other, 0)
    # Two pulses of one pattern differ only by the two samples of the bulk that lie beneath them.
    aligned = eligible & (sines * np.minimum(own, other) <= 2 * bulk.tail + _EXACT * own)
    sines[~aligned] = 1

    company, dimensions = np.zeros(len(own)), max(peaks.shape[1] - 1, 1)
    for cone in THRESHOLDS.cone ** np.arange(2, 14, 2):
        count = np.sum(sines < cone, axis=1)
        expected = eligible.sum(axis=1) * special.betainc(dimensions / 2, 0.5, cone)
        unlikely = (count > 0) & (special.gammainc(count, expected) < THRESHOLDS.chance)
        company = np.maximum(company, count * unlikely)
    return company
