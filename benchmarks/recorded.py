"""`efficiency` on real cells, beside the usual methods: held-out bits a spike, time and memory.

Run `python -m benchmarks.recorded [CELL ...]`. Each method is fitted to four fifths of a recording
and scored on the rest: the gain in Poisson log-likelihood over a constant rate, per spike. Each
peer's setting is the best of several on those same held-out bins, which flatters the peers.

The fly's H1 is by R. de Ruyter van Steveninck and the cat's LGN cell by Kara et al. (2000), both
from Dayan and Abbott's exercises. The place cell is from Kramer and Eden, and the grasshopper's
receptors from Rokem et al. (2006).
"""

import subprocess
import sys
import time

import numpy as np
from scipy.io import loadmat

import infomax as im

from .data import DATA
from .harness import show


def fly(width):
    file = loadmat(DATA / "neurons" / "fly-h1.mat")
    spikes, steps = 2 * np.flatnonzero(file["rho"]) + 1, {"width": width, "history": 200 - width}
    return im.bin_recording(spikes, file["stim"].ravel(), sampling_rate=0.5, **steps)


def cat():
    file = loadmat(DATA / "neurons" / "cat-lgn.mat")
    spikes = np.repeat(np.arange(file["counts"].size) + 0.5, file["counts"].ravel())
    return im.bin_recording(
        spikes, np.moveaxis(file["stim"], 2, 0), sampling_rate=1, width=1, history=11
    )


def rat(with_velocity):
    file = loadmat(DATA / "neurons" / "place-cell.mat")
    place = file["X"].ravel()
    place = np.c_[place, np.gradient(place)] if with_velocity else place
    return im.bin_recording(file["spiketimes"], place, times=file["t"].ravel(), width=0.05)


def grasshopper(number):
    times, amplitude = np.loadtxt(DATA / "grasshopper" / f"grasshopper_stimulus{number}.txt").T
    spikes = np.loadtxt(DATA / "grasshopper" / f"grasshopper_spike_times{number}.txt")
    steps = {"width": 2000, "history": 15_000, "resolution": 500}
    return im.bin_recording(spikes, np.log(amplitude), times=times, **steps)


CELLS = {
    "H1, 10 ms": lambda: fly(10),
    "H1, 4 ms": lambda: fly(4),
    "LGN": cat,
    "place": lambda: rat(False),
    "place and velocity": lambda: rat(True),
    "grasshopper 1": lambda: grasshopper(1),
    "grasshopper 2": lambda: grasshopper(2),
}


def histogram(drive, counts, new, bins):
    edges = np.unique(np.quantile(drive, np.linspace(0, 1, bins + 1)[1:-1]))
    which = np.searchsorted(edges, drive)
    sums, sizes = (np.bincount(which, each, len(edges) + 1) for each in (counts, None))
    return ((sums + counts.mean()) / (sizes + 1))[np.searchsorted(edges, new)]


def whitened(x, new):
    """Yield both sets of windows in white coordinates, under several ridges."""
    mean, sd = x.mean(axis=0), x.std(axis=0)
    x, new = (x - mean) / sd, (new - mean) / sd
    variances, axes = np.linalg.eigh(x.T @ x / len(x))
    x, new = x @ axes, new @ axes
    for ridge in (1e-4, 1e-2, 0.3):
        yield x / np.sqrt(variances + ridge), new / np.sqrt(variances + ridge)


def triggered_average(x, counts, new):
    for white, other in whitened(x, new):
        average = counts.astype(x.dtype) @ white
        yield from (histogram(white @ average, counts, other @ average, n) for n in (10, 25, 60))


def covariance_filters(x, counts, new):
    """A quadratic Poisson regression on the average and the covariance's strongest axes."""
    from sklearn.linear_model import PoissonRegressor
    from sklearn.preprocessing import PolynomialFeatures

    for white, other in whitened(x, new):
        weights = (counts / counts.sum() - 1 / len(counts)).astype(x.dtype)
        changes, axes = np.linalg.eigh(white.T * weights @ white)
        filters = np.c_[weights @ white, axes[:, np.argsort(-np.abs(changes))]]
        filters /= np.linalg.norm(filters, axis=0)
        for count in (2, 4, 8):
            terms = [
                PolynomialFeatures().fit_transform(u @ filters[:, :count]) for u in (white, other)
            ]
            fit = PoissonRegressor(alpha=1e-4, solver="newton-cholesky").fit(terms[0], counts)
            yield fit.predict(terms[1])


def nemos_fit(x, counts, strength):
    import nemos

    model = nemos.glm.GLM(regularizer="Ridge", regularizer_strength=strength, solver_name="LBFGS")
    return model.fit(x, counts.astype(np.float32))


def nemos_glm(x, counts, new):
    """A place goes through B-splines first, as nemos's own guide has it."""
    import nemos

    if x.shape[1] <= 2:
        basis = nemos.basis.BSplineEval(12)
        basis = basis * nemos.basis.BSplineEval(5) if x.shape[1] == 2 else basis
        x, new = np.split(np.asarray(basis.compute_features(*np.r_[x, new].T)), [len(x)])
        strengths = 1e-6, 1e-5, 1e-4, 1e-3
    else:
        x, new = ((each - x.mean(axis=0)) / x.std(axis=0) for each in (x, new))
        strengths = 1e-4, 1e-2, 1e-1
    for strength in strengths:
        yield np.asarray(nemos_fit(x, counts, strength).predict(new))


def compare(name):
    windows, counts = CELLS[name]()
    unseen = np.arange(len(counts)) * 25 // len(counts) % 5 == 4  # Five stretches.
    mean, answers = counts[~unseen].mean(), counts[unseen]

    def bits(rates):
        gain = answers @ np.log(np.maximum(rates, 1e-9) / mean) - np.sum(rates - mean)
        return float(gain / answers.sum() / np.log(2))

    start = time.process_time()
    result = im.efficiency(windows[~unseen], counts[~unseen], progress=False)
    seconds, ours = time.process_time() - start, bits(result.rate(windows[unseen]))
    x, new = (np.asarray(windows[rows], dtype=np.float32) for rows in (~unseen, unseen))
    methods = triggered_average, covariance_filters, nemos_glm
    peers = [max(map(bits, method(x, counts[~unseen], new))) for method in methods]
    return [name, ours, *peers, len(result.filters), result.encoder.noise.name, seconds]


def whole_movie(method):
    """Print the CPU seconds of one fit to the whole LGN movie, and this process's peak memory."""
    import resource

    windows, counts = cat()
    if method == "nemos":
        import nemos  # noqa: F401 (so that its import is not timed)

        windows = np.asarray(windows, dtype=np.float32)
    start = time.process_time()
    if method == "nemos":
        nemos_fit(windows, counts, 1e-2).coef_.block_until_ready()
    else:
        im.efficiency(windows, counts, progress=False)
    print(time.process_time() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024)


if __name__ == "__main__":
    names = sys.argv[1:] or ["movie", *CELLS]
    if "movie" in names:
        rows = []
        for method in ("infomax", "nemos"):
            code = f"from benchmarks.recorded import whole_movie; whole_movie({method!r})"
            found = subprocess.check_output([sys.executable, "-c", code], text=True)
            rows.append([method, *map(float, found.split()[-2:])])
        show("The whole LGN movie, 16 × 16 × 12", ["Method", "CPU seconds", "Peak MB"], rows)
    header = ["Cell", "infomax", "Average", "Covariance", "nemos", "Filters", "Noise", "Seconds"]
    show("Held-out bits a spike", header, [compare(name) for name in names if name != "movie"])
