"""ICA beyond memory: what screening costs, every route, a 4 GB file, and a cluster's passes.

The large file needs twice its size in `--folder`. `--only` picks tables.
"""

import argparse
import pickle
import tempfile
import time
import tracemalloc
from pathlib import Path

import dask.array as da
import h5py
import numpy as np
import zarr
from distributed import Client, LocalCluster

import infomax as im
from infomax._ica.backend import threads
from infomax._ica.densities import DENSITIES
from infomax._ica.feeds import feed_for
from infomax._ica.passes import Pass
from infomax._ica.rows import reader_for
from infomax._ica.screening import screen_rows
from infomax._ica.whitening import whitening_for

from .harness import show, timed

ONE_OPTIMUM = {"tuning": "logistic", "tol": 1e-6}


def mixture(n_samples, n_channels, seed=0):
    """Return Laplace sources in float32, mixed in the same way whatever the seed."""
    mixing = np.random.default_rng(0).standard_normal((n_channels, n_channels), np.float32)
    rng, shape = np.random.default_rng([1, seed]), (n_samples, n_channels)
    first, second = (rng.standard_exponential(shape, np.float32) for _ in range(2))
    return (first - second) @ mixing


def whitened_feed(x):
    with threads():
        rows = reader_for(x)
        return feed_for(rows, whitening_for(screen_rows(rows, None, None), None, True), None)


def cluster(n_workers):
    return LocalCluster(
        n_workers=n_workers, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
    )


def screening():
    rows = []
    for n_samples, n_channels in [(500, 4), (60_000, 64), (1_000_000, 64), (60_000, 256)]:
        x = mixture(n_samples, n_channels).astype(float)
        seconds = timed(lambda x=x: whitened_feed(x), 3)[0]
        rows.append([f"{n_channels} × {n_samples:,}", 1e3 * seconds])
    show("Screening and whitening, float64 input", ["size", "ms"], rows)


def routes(folder):
    x = mixture(2_200_000, 32)  # Just too long for a whitened copy of a file to be kept.
    np.save(folder / "x.npy", x)
    zarr.create_array(folder / "x.zarr", data=x, chunks=(100_000, 32), compressors=None)
    rows = []

    def fit(name, data):
        seconds, result = timed(lambda: im.ica(data, **ONE_OPTIMUM))
        rows.append([name, seconds, result.n_iter, result.objective])

    fit("memory", x)
    fit("memory map", np.load(folder / "x.npy", mmap_mode="r"))
    with h5py.File(folder / "x.h5", "w") as file:
        fit("HDF5", file.create_dataset("x", data=x))
    fit("Zarr", zarr.open_array(folder / "x.zarr"))
    fit("Dask, threads", da.from_zarr(folder / "x.zarr"))
    with cluster(2) as workers, Client(workers):
        fit("Dask, two processes", da.from_zarr(folder / "x.zarr"))
    rows = [[*row[:3], abs(row[3] - rows[0][3])] for row in rows]
    header = ["route", "seconds", "steps", "objective against memory, bits (target 1e-6)"]
    show("32 × 2,200,000, logistic, tol=1e-6", header, rows)


def passes():
    """Time a pass over chunks of two sizes. The smaller holds no work, so it shows the overhead."""
    work = Pass(np.eye(64), DENSITIES["logistic"].initial(64))
    rows = []
    for n_workers in (1, 2):
        with cluster(n_workers) as workers, Client(workers):
            for n_chunks, length in [(2, 1000), (32, 100), (2, 500_000), (32, 31_250)]:
                x = da.random.default_rng(0).laplace(
                    size=(n_chunks * length, 64), chunks=(length, 64)
                )
                feed = whitened_feed(x.persist())
                feed.sum(work)
                seconds, sums = timed(lambda feed=feed: feed.sum(work), 7)
                sizes = [len(pickle.dumps(part)) / 1e3 for part in (work, sums)]
                rows.append([n_workers, n_chunks, n_chunks * length, 1e3 * seconds, *sizes])
    header = ["workers", "chunks", "samples", "ms a pass", "kB to a worker", "kB from a chunk"]
    show("One pass of 64 channels on a cluster on loopback", header, rows)


def large_file(folder, gigabytes):
    length = 250_000
    shape = (length * int(np.ceil(gigabytes * 1e9 / (length * 64 * 4))), 64)
    x, out = (np.memmap(folder / name, np.float32, "w+", shape=shape) for name in ("in", "out"))
    for start in range(0, len(x), length):
        x[start : start + length] = mixture(length, 64, start)
    x.flush()
    tracemalloc.start()
    fitting, fit = timed(lambda: im.ica(x))
    transforming = timed(lambda: fit.transform(x, out=out))[0]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    show(
        f"A file of {x.nbytes / 1e9:.1f} GB, 64 × {len(x):,}, default fit",
        ["fit, s", "steps", "converged", "transform, s", "peak allocated, GB (target 1)"],
        [[fitting, fit.n_iter, fit.converged, transforming, peak / 1e9]],
    )


def refusal():
    began = time.perf_counter()
    try:
        im.ica(np.broadcast_to(np.float32(0), (10**7, 100_000)))
    except im.InputError as error:
        milliseconds = 1e3 * (time.perf_counter() - began)
        show("100,000 channels", ["refused after, ms", "message"], [[milliseconds, error]])


def main():
    parts = ["screening", "routes", "passes", "file", "refusal"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--gigabytes", type=float, default=4)
    parser.add_argument("--folder", help="where to put the scratch files")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=options.folder) as scratch:
        folder = Path(scratch)
        runs = {
            "screening": screening,
            "routes": lambda: routes(folder),
            "passes": passes,
            "file": lambda: large_file(folder, options.gigabytes),
            "refusal": refusal,
        }
        for part in options.only:
            runs[part]()


if __name__ == "__main__":
    main()
