"""From a response back to the drives that could have caused it."""

import numpy as np

from ..._core.checks import Array
from ..._encoder import Encoder
from ..curves import curve_points
from ..noises import as_rate
from ._likelihood import own_position

# In deviations: where a table has edges around the peak of a Gaussian.
OFFSETS = np.array([-5.5, -3.8, -2.6, -1.65, -0.8, 0, 0.8, 1.65, 2.6, 3.8, 5.5])
_MOST_BRANCHES = 8


class Inverse:
    """Finds the drives at which each neuron's likelihood changes, on every branch of its curve."""

    def __init__(self, encoder: Encoder, drives: Array) -> None:
        """`drives` are draws that show the range which matters."""
        self._encoder = encoder
        low, middle, high = drives.min(axis=0), np.median(drives, axis=0), drives.max(axis=0)
        # The range is stretched more where it is long beside the bulk, since the tails are heavy.
        bulk = np.subtract(*np.percentile(drives, [90, 10], axis=0))
        stretch = np.clip((high - low) / (bulk + 1e-100) / 3, 1, 100) ** 2 * (high - low) / 2
        ends = zip(low - stretch, middle, high + stretch, strict=True)
        self._branches = [self._split(i, *end) for i, end in enumerate(ends)]
        self.width = len(OFFSETS) * max(map(len, self._branches))

    def _split(self, neuron: int, low: float, middle: float, high: float) -> list[Array]:
        """Return tables of position and drive, each in order of position, the likeliest first."""
        drive = curve_points(self._encoder.curves[neuron], low, high)
        position = np.clip(own_position(self._encoder, neuron, drive), -1e100, 1e100)
        steps = np.diff(position)
        moving = np.flatnonzero(np.abs(steps) > 1e-7)
        runs = np.split(moving, np.flatnonzero(np.diff(np.sign(steps[moving]))) + 1)
        table = np.stack([position, drive])
        if not len(moving):
            return [table[:, :1]]
        runs.sort(key=lambda run: np.abs(drive[run] - middle).min())
        pieces = [table[:, run[0] : run[-1] + 2] for run in runs[:_MOST_BRANCHES]]
        return [piece if piece[0, 0] < piece[0, -1] else piece[:, ::-1] for piece in pieces]

    def landmarks(self, response: Array) -> Array:
        """Return responses × neurons × `width` drives, about one noise deviation apart."""
        noise = self._encoder.noise
        observed = noise.stabilise(np.clip(as_rate(noise, response), *noise.rate_range))
        found = np.empty((*response.shape, self.width // len(OFFSETS), len(OFFSETS)))
        for neuron, branches in enumerate(self._branches):
            for index, (position, drive) in enumerate(branches):
                ends = position[0], position[-1]
                wanted = np.clip(np.clip(observed[:, neuron, None], *ends) + OFFSETS, *ends)
                aim = wanted
                for _ in range(2 if np.diff(position).max(initial=0) > 5 else 0):
                    reached = own_position(self._encoder, neuron, np.interp(aim, position, drive))
                    aim = aim + wanted - reached
                found[:, neuron, index:] = np.interp(aim, position, drive)[:, None]
        return found.reshape(*response.shape, -1)
