"""Disk, cluster, tensors and checkpoints all reach the optimum that memory does."""

import os
import shutil
import signal
import tracemalloc
from pathlib import Path

import dask.array as da
import h5py
import numpy as np
import pytest
import zarr
from distributed import Client, LocalCluster
from threadpoolctl import threadpool_limits

import infomax as im
from infomax._core.files import Checkpoint
from infomax._ica import backend, feeds
from tests.mixtures import leak, mixture

OPTIONS = {"tuning": "logistic", "tol": 1e-6}
BAD = np.arange(30_000, 41_000)


def recording(n_samples=80_000, n_channels=5):
    """Laplace sources, which leave one optimum, with a hidden rank and every kind of fault."""
    rng = np.random.default_rng(0)
    x = rng.laplace(size=(n_samples, n_channels - 1)) @ rng.normal(
        size=(n_channels - 1, n_channels)
    )
    x = np.round(200 * x + 1000).astype(np.float32)
    x[777, 1], x[9_990:20_005], x[BAD] = 1e7, 0, np.nan
    return x


X = recording()


@pytest.fixture(scope="module")
def expected():
    return im.ica(X, bad=BAD, **OPTIONS)


def assert_same(fit, expected):
    assert fit.screening == expected.screening
    assert fit.objective == pytest.approx(expected.objective, abs=1e-6)
    np.testing.assert_allclose(fit.unmixing @ expected.mixing, np.eye(4), atol=1e-3)
    np.testing.assert_allclose(fit.reliability.crosstalk, expected.reliability.crosstalk, rtol=1)


class Sliceable:
    """The least that a recording must offer."""

    def __init__(self, x):
        self._x, self.shape, self.dtype = x, x.shape, x.dtype

    def __getitem__(self, rows):
        return self._x[rows.start : rows.stop].copy()


@pytest.fixture(params=["memmap", "hdf5", "zarr"])
def create(request, tmp_path):
    """A maker of empty arrays on disk."""
    with h5py.File(tmp_path / "arrays.h5", "w") as file:
        yield {
            "memmap": lambda name, shape: np.memmap(tmp_path / name, "f4", "w+", shape=shape),
            "hdf5": lambda name, shape: file.create_dataset(name, shape, "f4", chunks=(3000, 2)),
            "zarr": lambda name, shape: zarr.create_array(
                tmp_path / name, shape=shape, dtype="f4", chunks=(30_000, 3)
            ),
        }[request.param]


def test_arrays_on_disk(create, expected, monkeypatch):
    monkeypatch.setattr(backend, "SMALL", 200_000)
    x = create("x", X.shape)
    x[:] = X
    fit = im.ica(x, bad=BAD, **OPTIONS)
    assert_same(fit, expected)
    assert np.array_equal(fit.transform(x, out=create("y", (len(X), 4)))[:], fit.transform(X), True)
    assert np.array_equal(fit.remove(x, [1], out=create("z", X.shape))[:], fit.remove(X, [1]), True)


def peak(run):
    tracemalloc.start()
    try:
        run()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_memory(monkeypatch):
    x = np.random.default_rng(0).laplace(size=(2_000_000, 8))
    copy = 4 * x.size
    with threadpool_limits(1):
        assert peak(lambda: im.ica(x, tuning="logistic", tol=0.01)) < 1.75 * copy
        monkeypatch.setattr(backend, "SMALL", 2**22)
        assert peak(lambda: im.ica(Sliceable(x), tuning="logistic", tol=0.01)) < 0.6 * copy


@pytest.mark.parametrize("chunks", [(10_000, 5), (3_333, 2), ((1, 0, 79_999), (5,))])
def test_dask_arrays(chunks, expected):
    x = da.from_array(X, chunks)
    fit = im.ica(x, bad=BAD, **OPTIONS)
    assert_same(fit, expected)
    lazy = fit.remove(x, [0])
    assert isinstance(lazy, da.Array)
    np.testing.assert_allclose(lazy.compute(), fit.remove(X, [0]), rtol=1e-6)
    out = fit.transform(x, out=np.empty((len(X), 4)))
    np.testing.assert_allclose(out, fit.transform(X), rtol=1e-6)


def test_dask_array_of_unknown_length():
    x = da.from_array(X, (10_000, 5))
    assert im.screen(x[da.isfinite(x[:, 0])]).n_samples == len(X) - len(BAD)


def test_cluster_survives_the_death_of_a_worker(expected, monkeypatch):
    options = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": 50}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        Client(cluster) as client,
    ):
        real_sum, passes, killed = feeds.DaskFeed.sum, [], []

        def sum_and_kill(feed, function):
            passes.append(feed.n_samples == len(X) - expected.screening.n_left_out)
            if sum(passes) == 2 and not killed:
                held = client.has_what()
                victim = max(held, key=lambda worker: len(held[worker]))
                killed.append(len(held[victim]))
                os.kill(client.run(os.getpid)[victim], signal.SIGTERM)
            return real_sum(feed, function)

        monkeypatch.setattr(feeds.DaskFeed, "sum", sum_and_kill)
        fit = im.ica(da.from_array(X, (20_000, 5)), bad=BAD, **OPTIONS)
    assert killed[0] > 0
    assert_same(fit, expected)


@pytest.mark.parametrize("route", ["tensor", "device", "disk to device"])
def test_tensors(route, expected):
    torch = pytest.importorskip("torch")
    x = {"tensor": torch.tensor(X, requires_grad=True), "device": X}.get(route, Sliceable(X))
    fit = im.ica(x, bad=BAD, device=None if route == "tensor" else "cpu", **OPTIONS)
    assert_same(fit, expected)
    cleaned = fit.remove(torch.tensor(X), [0])
    assert cleaned.dtype == torch.float32
    np.testing.assert_allclose(cleaned.numpy(), fit.remove(X, [0]), rtol=1e-6)


def test_integer_tensors():
    torch = pytest.importorskip("torch")
    x = X[50_000:].astype(np.int16)
    assert im.screen(torch.tensor(x)) == im.screen(x)


@pytest.mark.parametrize("tuning", ["logistic", "learned"])
def test_an_interrupted_fit_resumes(tuning, tmp_path, monkeypatch):
    x, path = X[50_000:], tmp_path / "fit.npz"
    whole = im.ica(x, tuning=tuning)
    real_step, steps = Checkpoint.step, []

    def step(self, state):
        real_step(self, state)
        steps.append(None)
        if len(steps) == whole.n_iter - 2:
            raise KeyboardInterrupt

    monkeypatch.setattr(Checkpoint, "step", step)
    with pytest.raises(KeyboardInterrupt):
        im.ica(x, tuning=tuning, checkpoint=path)
    resumed = im.ica(x, tuning=tuning, checkpoint=path)
    assert len(steps) <= whole.n_iter + 2
    assert resumed.objective == pytest.approx(whole.objective, abs=1e-5)


def test_a_fit_that_is_stopped_while_it_anneals_resumes(tmp_path):
    (x, sources), path = mixture(20_000, 8), tmp_path / "fit.npz"
    with pytest.warns(im.ConvergenceWarning):
        im.ica(x, max_iter=3, checkpoint=path)
    assert leak(im.ica(x, checkpoint=path).transform(x), sources) < 0.005


def test_a_checkpoint_of_version_1_resumes(tmp_path):
    path = shutil.copy(Path(__file__).parents[1] / "saved" / "ica-checkpoint-1.npz", tmp_path)
    x, sources = mixture()
    assert leak(im.ica(x, checkpoint=path).transform(x), sources) < 0.005


def test_a_checkpoint_of_another_fit_is_refused_and_kept(tmp_path):
    x, path = X[70_000:], tmp_path / "fit.npz"
    im.ica(x, checkpoint=path)
    saved = path.read_bytes()
    for other, options in [(x[1000:], {}), (x, {"n_components": 3}), (x, {"tuning": "logistic"})]:
        with pytest.raises(im.InputError, match="belongs to other data"):
            im.ica(other, checkpoint=path, **options)
    assert path.read_bytes() == saved
    path.write_bytes(saved[:100])
    with pytest.raises(im.InputError, match="damaged"):
        im.ica(x, checkpoint=path)


@pytest.mark.parametrize("n_samples", [1000, 10**7])
def test_too_many_channels_are_refused_unread(n_samples):
    x = Sliceable(np.broadcast_to(np.float32(0), (n_samples, 100_000)))
    x._x = None
    with pytest.raises(im.InputError, match=r"100,000 channels.* GB of memory"):
        im.ica(x)


def test_a_result_too_large_for_memory_asks_for_out(expected):
    with pytest.raises(im.InputError, match="out="):
        expected.transform(np.broadcast_to(0.0, (10**12, 5)))


def test_many_threads_give_the_same_fit():
    rng = np.random.default_rng(0)
    x = rng.laplace(size=(300_000, 8)) @ rng.normal(size=(8, 8))
    objectives = []
    for count in (1, 16):
        with threadpool_limits(count):
            objectives.append(im.ica(x, tuning="logistic", tol=1e-6).objective)
    assert objectives[1] == pytest.approx(objectives[0], abs=1e-6)
