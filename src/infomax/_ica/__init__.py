"""Independent component analysis. Start with `api.ica`, which calls the stages in this order.

    rows          reads the recording block by block, from memory, disk, a cluster or a GPU
    screening     decides which samples to leave out, and takes the moments of the rest
                  (`holds` and `glitches` detect, by the `bulk`, its `rounding` and the
                  `thresholds`; it lists `stretches`)
    wide          first reduces data that have more channels than samples
    whitening     finds the rank, and the map to white coordinates
    feeds         holds the white samples, or streams them
    solver        finds the optimum, by `annealing`, `descent` and `escapes`
    refinement    corrects that optimum, for `sensor_noise` and for a shared `loudness`
    disturbances  checks it on the calm samples; this and `loudness` make fits of `excerpts`
    reliability   estimates each component's cross-talk
    result        `Unmixing`, which applies the fit, and `Removal`, which does so across faults

From the solver on, nothing touches samples except through `Feed.sum(function)`: a function of a
block goes in, and small sums come out. So one solver serves every kind of input. `passes` defines
that seam and the functions that several stages share. `densities` has the models of the sources,
`histograms` the grid and splines of the learned one, and `backend` arrays, threads and memory.
On large inputs, a `compilable` pass is recorded by `tracing`, and runs as `compiled` code on all
cores. So do the passes over the recording's own rows, which are each an `OverRows`.

A new density is one class in `densities`, and a new place for samples to live one in `feeds`.
"""

from .api import ica, ica_as_peers, screen, screen_with_moments
from .backend import threads
from .glitches import find_smears
from .reliability import Reliability
from .result import Removal, Unmixing
from .screening import Screening

__all__ = [
    "Reliability",
    "Removal",
    "Screening",
    "Unmixing",
    "find_smears",
    "ica",
    "ica_as_peers",
    "screen",
    "screen_with_moments",
    "threads",
]
