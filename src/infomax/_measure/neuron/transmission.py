"""The information between rate and response, as an integral or a sum over responses."""

import numpy as np
from scipy.special import entr, ndtr

from ..._core.checks import Array
from ..._core.quadrature import WEIGHTS, Panels
from ...noise import Counts
from ..noises import top_count
from .atoms import Atoms
from .channel import Channel
from .rates import WORST_NATS
from .response import Response

# Within 160 of a limit, counts are summed one by one. Beyond 40 their terms vary so smoothly that
# the sum is an integral. Each way takes its share of the counts between.
_SUMMED, _INTEGRATED = 160, 40
_CUT_OFF = 2e-11  # Covers the tails of the stimulus and of the noise that are left out.


def transmitted(response: Response, tol: float) -> tuple[Array, Array]:
    """Return each group's information, and its error."""
    channel, error = response.channel, response.rates.errors + _CUT_OFF
    whole = response.rates.masses  # Just under 1, for the tails that are left out.
    total, response = _without_lone_atoms(response)
    total -= entr(whole)
    error += WORST_NATS * np.abs(1 - whole)
    lost = response.rates.masses
    if not lost.any():
        return total, error

    def by_group(group: Array, values: Array) -> Array:
        return np.bincount(group, values, len(total))

    def term(at: Array, density: Array, negentropy: Array) -> Array:
        return (negentropy + entr(density)) * _integrated_share(channel, at)

    panels = response.first_panels()
    if isinstance(channel.noise, Counts):
        at, weights, panels = _split_counts(response, panels)
        groups = np.repeat(np.arange(len(total)), len(at))
        density, negentropy = response.sums(np.tile(at, len(total)), groups)
        total += (negentropy + entr(density)).reshape(len(total), len(at)) @ weights
        lost -= density.reshape(len(total), len(at)) @ weights
    if len(panels.low):
        panels, errors, values, density = response.tabulate(term, panels, tol)
        density *= _integrated_share(channel, panels.nodes())
        total += by_group(panels.group, values @ WEIGHTS * panels.width)
        lost -= by_group(panels.group, density @ WEIGHTS * panels.width)
        error += by_group(panels.group, errors)
    # Whatever the integral stepped over shows as probability that is missing.
    return total, error + np.abs(lost) * (WORST_NATS + np.abs(total))


def _without_lone_atoms(response: Response) -> tuple[Array, Response]:
    """Return the information in atoms that no response confuses with others, and the rest."""
    rates, channel = response.rates, response.channel
    position, mass, group = rates.atoms
    apart = (np.diff(position) > 2 * channel.reach) | (np.diff(group) != 0)
    lone = (np.r_[True, apart] & np.r_[apart, True])[: len(mass)] & (mass > 0)
    entropy = np.zeros(len(rates.errors))
    if lone.any():
        keys, (low, high, owner) = group + 1j * position, rates.slabs
        begun = np.searchsorted(np.sort(owner + 1j * (low - 2 * channel.reach)), keys, side="right")
        lone &= begun == np.searchsorted(np.sort(owner + 1j * (high + 2 * channel.reach)), keys)
        np.add.at(entropy, group[lone], entr(mass[lone]))
        others = Atoms(position[~lone], mass[~lone], group[~lone])
        response = Response(rates._replace(atoms=others), channel)
    return entropy, response


def _split_counts(response: Response, panels: Panels) -> tuple[Array, Array, Panels]:
    """Return the positions and weights of the counts to sum, and the panels to integrate."""
    channel, top = response.channel, top_count(response.channel.noise)
    least, most = response.count_range()
    counts = np.arange(_SUMMED + 1.0)
    counts = np.unique(np.r_[counts, top - counts])
    at = channel.locate(counts[(least <= counts) & (counts <= most)])
    if most <= _SUMMED or top <= 2 * _SUMMED:
        return at, 1 / channel.spacing(at), panels.take(slice(0))
    ends = channel.locate(np.clip([least, most], _INTEGRATED, top - _INTEGRATED))
    blend = channel.locate(np.linspace(_INTEGRATED, _SUMMED, 4))  # Where the shares change.
    groups = np.unique(panels.group)
    panels = Panels.between(
        np.r_[panels.low, panels.high, np.tile(blend, len(groups))],
        np.r_[panels.group, panels.group, np.repeat(groups, len(blend))],
    )
    weights = (1 - _integrated_share(channel, at)) / channel.spacing(at)
    return at, weights, panels.within(*ends)


def _integrated_share(channel: Channel, at: Array) -> Array | float:
    if not isinstance(channel.noise, Counts):
        return 1.0
    count = channel.response(at)
    margin = np.minimum(count, top_count(channel.noise) - count)
    return ndtr(15 * (margin - (_SUMMED + _INTEGRATED) / 2) / (_SUMMED - _INTEGRATED))
