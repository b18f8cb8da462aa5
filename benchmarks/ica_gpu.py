"""ICA of 64 × 1,000,000 samples on a CUDA GPU, from the call to the result."""

import argparse
import warnings

import cupy
import numpy as np
import torch
from threadpoolctl import threadpool_limits

import infomax as im
from infomax._ica.densities import DENSITIES
from infomax._ica.feeds import DeviceFeed
from infomax._ica.passes import Pass

from . import data
from .harness import show, timed
from .ica_inputs import lengthened


def finished(run):
    """Return the median seconds and the result of `run`, after a first call that loads kernels."""
    run()
    return timed(lambda: (run(), torch.cuda.synchronize())[0], 3)


def fits(x):
    tensor = torch.as_tensor(x, device="cuda")
    routes = {
        'NumPy, device="cuda"': (x, "cuda"),
        "PyTorch": (tensor, None),
        "CuPy": (cupy.asarray(x), None),
    }
    first = timed(lambda: im.ica(tensor))[0]
    rows = []
    for tuning in DENSITIES:
        for count in (2, 4, 8, 16):
            with threadpool_limits(count):
                seconds, base = timed(lambda tuning=tuning: im.ica(x, tuning=tuning))
            rows.append(
                [tuning, f"CPU, {count} threads", seconds, base.n_iter, base.converged, 0.0]
            )
        for name, (array, device) in routes.items():
            seconds, fit = finished(
                lambda a=array, t=tuning, d=device: im.ica(a, tuning=t, device=d)
            )
            gap = fit.objective - base.objective
            rows.append([tuning, name, seconds, fit.n_iter, fit.converged, gap])
    header = ["tuning", "input", "s", "steps", "converged", "objective − CPU's, bits"]
    show(
        f"Default fits of {x.shape[1]} × {len(x):,} on {torch.cuda.get_device_name()}", header, rows
    )

    seconds, tight = finished(lambda: im.ica(tensor, tuning="extended", tol=1e-7))
    rows = [
        ["first fit of the process (learned, PyTorch)", first],
        [f"extended to tol=1e-7 ({tight.n_iter} steps, converged: {tight.converged})", seconds],
        ["transform, PyTorch", finished(lambda: fit.transform(tensor))[0]],
        ["remove, PyTorch", finished(lambda: fit.remove(tensor, [0, 1]))[0]],
    ]
    show("Other calls", ["call", "s"], rows)


def passes(n_channels, n_samples):
    feed = DeviceFeed([torch.randn(n_channels, n_samples, device="cuda")])
    rows = []
    for name, kind in DENSITIES.items():
        plain = Pass(np.eye(n_channels), kind.initial(n_channels))
        survey = Pass(np.eye(n_channels), kind.initial(n_channels), curvature=True, statistics=True)
        times = [1e3 * finished(lambda one=one: feed.sum(one))[0] for one in (plain, survey)]
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            torch.cuda.set_sync_debug_mode("warn")
            feed.sum(survey)
            torch.cuda.set_sync_debug_mode("default")
        rows.append([name, *times, sum("called a synchronizing" in str(w.message) for w in caught)])
    header = ["tuning", "gradient, ms", "with curvature and statistics, ms", "synchronisations"]
    show(f"One pass over {n_channels} × {n_samples:,}", header, rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recording", nargs="?", help="an .npy file to lengthen; by default S001")
    path = parser.parse_args().recording
    recording = np.load(path) if path else data.recording("S001")
    fits(lengthened(recording.astype(np.float32), 1_000_000))
    passes(recording.shape[1], 1_000_000)
