"""Compiled passes against the same formulas on arrays, and among competing threads."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
from threadpoolctl import threadpool_limits

import infomax as im
from infomax._ica import backend, compiled
from infomax._ica.backend import column_sums, kept, namespace, row_sums
from infomax._ica.compiled import formulas, library, tiles
from infomax._ica.densities import ExtendedDensity, LearnedDensity, LogisticDensity
from infomax._ica.feeds import MemoryFeed
from infomax._ica.passes import OverSources, Pass, energies, entropies, product
from infomax._ica.reliability import Scatter
from infomax._ica.rows import OverRows
from tests.mixtures import leak, mixture

RNG = np.random.default_rng(0)
X, SOURCES = mixture(20_000, 8)
FIT = """if True:
    import sys, numpy as np, infomax as im
    x = np.random.default_rng(0).laplace(size=(20_000, 8))
    def fit(_=None):
        return im.ica(x, tuning="logistic").objective
"""


def both_feeds(n, lengths):
    """Blocks of any length, among them views and one whose samples are not adjacent."""
    blocks = np.split(RNG.laplace(size=(n, sum(lengths))).astype("f4"), np.cumsum(lengths)[:-1], 1)
    blocks[0] = np.asfortranarray(blocks[0])
    return MemoryFeed(blocks), MemoryFeed(blocks, compiled=True)


def assert_same_sums(found, expected, error):
    assert found.keys() == expected.keys()
    for name, value in expected.items():
        np.testing.assert_allclose(found[name], value, atol=error * abs(value).max(), err_msg=name)


def run(script, cache, **settings):
    settings = os.environ | {"XDG_CACHE_HOME": str(cache)} | settings
    return subprocess.Popen([sys.executable, "-c", script], env=settings, stdout=subprocess.PIPE)


def printed(process):
    try:
        words = process.communicate(timeout=120)[0].split()
    finally:
        process.kill()
    assert process.returncode == 0
    return words


@pytest.mark.parametrize("precise", [False, True])
@pytest.mark.parametrize(("n", "lengths"), [(1, [1]), (3, [63, 1, 513]), (17, [1100, 64, 2047])])
def test_every_density_gives_the_sums_that_arrays_do(n, lengths, precise):
    plain, fast = both_feeds(n, lengths)
    learned = LearnedDensity(0.1 * RNG.random(LearnedDensity.initial(n).coefficients.shape))
    for density in learned, LogisticDensity(), ExtendedDensity(np.resize([1.0, -1.0], n)):
        unmixing = RNG.normal(size=(n, n)) / n**0.5
        work = Pass(unmixing, density, precise, curvature=True, statistics=True, energy=True)
        assert_same_sums(fast.sum(work), plain.sum(work), 1e-12 if precise else 1e-2)
        found, expected = (energies(feed, unmixing, density) for feed in (fast, plain))
        np.testing.assert_allclose(found, expected, rtol=1e-5)


def test_reliability_and_entropies_are_those_of_arrays():
    feeds, unmixing = both_feeds(5, [3000, 1000, 5001]), RNG.normal(size=(5, 5))
    fences = np.outer([-2, 3], np.ones(5))
    plain, fast = (Scatter(feed, unmixing, LogisticDensity(), fences).means for feed in feeds)
    assert_same_sums(fast, plain, 1e-3)
    for directions in unmixing[:2], RNG.normal(size=(11, 5)):
        plain, fast = (entropies(feed, directions, 0.1 * np.eye(5)) for feed in feeds)
        np.testing.assert_allclose(fast, plain, atol=1e-3)


def of_each_sample(y):
    squares = column_sums(y * y)
    return {"y": kept(y), "squares": kept(squares), "weighted": product(y * squares, y)}


@pytest.mark.parametrize("precise", [False, True])
@pytest.mark.parametrize(
    "arrange",
    [
        np.ascontiguousarray,
        np.asfortranarray,
        lambda x: x[::-1, ::-1],
        lambda x: x.astype("f4").repeat(2, axis=1)[:, ::2],
        lambda x: x.astype("i4"),
        lambda x: x.astype(">f8"),
    ],
)
def test_rows_of_any_layout_are_read_where_they_lie(arrange, precise):
    x, skip = arrange(1e6 + 50 * RNG.laplace(size=(1500, 11))), np.array([[0, 103], [700, 701]])
    centre, factors = 1e6 + RNG.normal(size=11), RNG.uniform(0.01, 0.03, 11)
    for matrix, share in (None, 1), (RNG.normal(size=(6, 11)), 1), (np.eye(11), 0.3):
        work = OverRows(centre, factors, matrix, of_each_sample, precise, skip, compiled=True)
        with backend.shared_pool() as pool:
            found, chosen = work(pool, x, 100, share)
        assert share < 1 or chosen.tolist() == [*range(3, 600), *range(601, 1500)]
        y = ((x[chosen] - centre) * factors).T
        y = y if matrix is None else matrix @ y
        squares = np.sum(y * y, axis=0, keepdims=True)
        assert_same_sums(found, {"y": y, "squares": squares, "weighted": y * squares @ y.T}, 1e-5)


@pytest.mark.parametrize(("precise", "error"), [(False, 1e-6), (True, 1e-14)])
@pytest.mark.parametrize("name", ["exp", "log", "tanh"])
def test_functions_are_accurate_to_their_last_digits(name, precise, error):
    sizes = np.geomspace(1e-12, 10 if name == "exp" else 1e30, 150).astype("f4").astype(float)
    values = sizes if name == "log" else np.concatenate([sizes, -sizes, [0]])
    work = OverSources(
        values[:, None], lambda y: {"f": row_sums(getattr(namespace(y), name)(y))}, precise
    )
    found = work.compiled(np.ones((1, 1), "f4"))["f"]
    np.testing.assert_allclose(found, getattr(np, name)(values), rtol=error)


def test_no_value_reaches_outside_a_table():
    block = np.resize(np.array([np.nan, np.inf, -np.inf, 3e38, -3e38, 0], "f4"), (2, 600))
    work = Pass(np.diag([10.0, 1]), LearnedDensity.initial(2), statistics=True, energy=True)
    assert work.compiled(block)["histogram"].sum() == block.size


@pytest.mark.parametrize("features", ["+avx,+avx2,+fma", ""])
def test_narrower_registers_give_the_same_sums(features, monkeypatch):
    own = library.processor()
    if "+avx2" not in own.features.split(","):
        pytest.skip("Needs a processor that can run the code of older ones.")
    for module in (library, tiles, formulas):
        monkeypatch.setattr(
            module, "processor", lambda: own._replace(name="x86-64", features=features)
        )
    for name in ("shared_loops", "formula_loop"):
        monkeypatch.setattr(compiled.jobs, name, getattr(compiled.jobs, name).__wrapped__)
    plain, fast = both_feeds(7, [700, 333])
    for precise in (False, True):
        work = Pass(RNG.normal(size=(7, 7)), LearnedDensity.initial(7), precise, True, True, True)
        assert_same_sums(fast.sum(work), plain.sum(work), 1e-12 if precise else 1e-2)


def test_any_number_of_threads_and_of_callers_gives_one_result(monkeypatch):
    with threadpool_limits(1), ThreadPoolExecutor(3) as callers:
        alone = im.ica(X)
        monkeypatch.setattr(backend, "_blas", list)
        monkeypatch.setenv("OMP_NUM_THREADS", "9")
        for fit in [im.ica(X), *callers.map(im.ica, [X] * 3)]:
            assert np.array_equal(fit.unmixing, alone.unmixing)
    assert leak(alone.transform(X), SOURCES) < 0.01


def test_a_system_that_forbids_new_code_gets_the_same_fit_from_arrays(monkeypatch):
    fit = partial(im.ica, X, tuning="extended", tol=1e-7)
    expected = fit()
    monkeypatch.setattr(compiled, "can_compile", lambda: False)
    monkeypatch.setattr(compiled, "CompiledJob", None)
    np.testing.assert_allclose(fit().unmixing @ expected.mixing, np.eye(8), atol=1e-4)


def test_helpers_go_to_sleep_when_there_is_no_work(monkeypatch):
    work = Pass(np.eye(8), LogisticDensity())
    monkeypatch.setattr(backend, "_blas", list)
    monkeypatch.setenv("OMP_NUM_THREADS", "3")
    with backend.shared_pool() as pool:
        both_feeds(8, [20_000])[1].sum(work)
        pool.executor.shutdown()  # Waits for the helpers, which nobody has recalled.
        assert pool.crew and not pool.recalled.any()


def test_the_cache_may_be_shared_damaged_or_unwritable(tmp_path):
    script, folder = FIT + "    print(fit())", tmp_path / "infomax"
    first, second = map(printed, [run(script, tmp_path), run(script, tmp_path)])
    damaged, *others = files = sorted(folder.iterdir())
    whole, times = damaged.read_bytes(), [file.stat().st_mtime_ns for file in others]
    damaged.write_bytes(whole[:-100])
    assert first == second == printed(run(script, tmp_path)) == printed(run(script, damaged))
    assert sorted(folder.iterdir()) == files and damaged.read_bytes() == whole
    assert [file.stat().st_mtime_ns for file in others] == times


def test_a_small_fit_compiles_nothing(tmp_path):
    script = FIT + "    im.ica(x[:10_000]); print('llvmlite' in sys.modules)"
    assert printed(run(script, tmp_path)) == [b"False"]


@pytest.mark.skipif(sys.platform != "linux", reason="Forks, and sends itself signals.")
def test_a_fit_survives_interrupts_and_forks_from_another_thread(tmp_path):
    script = """
    import multiprocessing, signal, threading, time
    from infomax._ica.backend import threads
    expected, midway, stop = fit(), threading.Event(), threading.Event()
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    for delay in np.linspace(0.001, 0.03, 12):
        try:
            signal.setitimer(signal.ITIMER_REAL, delay)
            while signal.getitimer(signal.ITIMER_REAL)[0]:  # Python drops one in a finaliser.
                fit()
            time.sleep(0.01)
        except (KeyboardInterrupt, RuntimeError):  # Inside Thread.start, Python may raise this.
            assert fit() == expected
    def stop_midway():
        with threads():
            fit(), midway.set(), stop.wait()
    threading.Thread(target=stop_midway).start()
    midway.wait()
    try:
        with multiprocessing.get_context("fork").Pool(3) as children:
            print(children.map_async(fit, range(6)).get(60) == [expected] * 6)
    finally:
        stop.set()"""
    limits = {f"{library}_NUM_THREADS": "2" for library in ("OMP", "OPENBLAS", "MKL")}
    assert printed(run(FIT + script, tmp_path, **limits)) == [b"True"]
