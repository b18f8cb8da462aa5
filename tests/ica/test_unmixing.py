"""What `ica` returns, what it refuses, and where it can start."""

import mne
import numpy as np
import pandas as pd
import pytest

import infomax as im
from tests.mixtures import leak, mixture

X, SOURCES = mixture(4000)
X = X * [1, 10, 0.1, 3] + 5


@pytest.fixture(scope="module")
def fit():
    return im.ica(X)


def test_conventions(fit):
    sources = fit.transform(X)
    np.testing.assert_allclose(sources, (X - X.mean(axis=0)) @ fit.unmixing.T, atol=1e-10)
    np.testing.assert_allclose(sources.std(axis=0), 1, rtol=1e-9)
    np.testing.assert_allclose(fit.mixing @ fit.unmixing, np.eye(4), atol=1e-10)
    power = np.sum(fit.mixing**2, axis=0)
    np.testing.assert_allclose(fit.explained_variance, power / power.sum())
    assert (np.diff(power) < 0).all()
    assert (fit.mixing.max(axis=0) > -fit.mixing.min(axis=0)).all()
    assert fit == im.ica(X)


@pytest.mark.parametrize("tuning", ["logistic", "extended", "learned"])
def test_objective_is_that_of_the_encoder(tuning):
    fit = im.ica(X, tuning=tuning)
    encoder = fit.encoder
    slopes = encoder.activate(X @ encoder.matrix.T + encoder.bias, 1)
    expected = np.log2(np.abs(np.linalg.det(encoder.matrix))) + np.log2(slopes).mean(axis=0).sum()
    assert fit.objective == pytest.approx(expected, abs=0.01)


def test_objective_at_reduced_rank_is_that_within_the_subspace(fit):
    embedding = np.linalg.qr(np.random.default_rng(0).normal(size=(6, 4)))[0].T
    assert im.ica(X @ embedding).objective == pytest.approx(fit.objective, abs=0.01)


def test_mir_is_counted_from_symmetrically_whitened_channels(fit):
    from scipy.stats import differential_entropy

    variances, axes = np.linalg.eigh(np.cov(X.T, bias=True))
    root = (axes * np.sqrt(variances)) @ axes.T
    entropies = [
        differential_entropy(y, base=2).sum() for y in (X @ np.linalg.inv(root), fit.transform(X))
    ]
    expected = entropies[0] - entropies[1] + np.log2(np.abs(np.linalg.det(fit.unmixing @ root)))
    assert fit.mir == pytest.approx(expected, abs=0.06)


@pytest.mark.parametrize("share", [0.5, 0.9, 0.999])
def test_share_of_the_variance(share):
    x = mixture(4000, 8)[0]
    variances = np.linalg.eigvalsh(np.cov(x.T))[::-1]
    expected = 1 + np.searchsorted(np.cumsum(variances) / variances.sum(), share)
    assert im.ica(x, share, standardise=False).n_components == expected
    fit = im.ica(x, share)
    left = fit.remove(x, range(fit.n_components)).var(axis=0).sum() / x.var(axis=0).sum()
    assert 1 - left == pytest.approx(fit.explained_variance.sum())
    assert left <= 1 - share


def test_remove_keeps_what_lies_outside_the_subspace():
    fit = im.ica(X, 2)
    expected = X - np.outer(fit.transform(X)[:, 1], fit.mixing[:, 1])
    for components in (1, [1], [1, 1], {1}, [False, True]):
        np.testing.assert_allclose(fit.remove(X, components), expected, atol=1e-10)


@pytest.mark.parametrize(("given", "returned"), [("f4", "f4"), ("f8", "f8"), ("i2", "f8")])
def test_types(fit, given, returned):
    x = X.astype(given)
    for result in (fit.transform(x), fit.inverse_transform(x), fit.remove(x, [0])):
        assert result.dtype == returned


def test_out_may_be_the_input(fit):
    x = X.copy()
    assert fit.remove(x, [0], out=x) is x
    assert np.array_equal(x, fit.remove(X, [0]))


def test_data_frames_bring_their_names(fit):
    frame = pd.DataFrame(X, columns=list("abcd"))
    named = im.ica(frame)
    assert named.channels == ("a", "b", "c", "d")
    np.testing.assert_allclose(named.transform(frame), fit.transform(X), atol=1e-3)
    with pytest.raises(im.InputError, match="Column 0 of x is 'd'"):
        named.transform(frame[list("dcba")])
    reordered = im.ica(frame[list("dcba")], start=named)
    np.testing.assert_allclose(reordered.unmixing[:, ::-1], named.unmixing, rtol=0.05, atol=0.02)


def test_starts():
    options = {"tuning": "extended", "tol": 1e-5}
    first = im.ica(X, **options)
    for start in (first, first.unmixing[::-1] * [[1e-9], [-1], [5], [1e9]], "random"):
        again = im.ica(X, start=start, **options)
        np.testing.assert_allclose(again.unmixing, first.unmixing, rtol=1e-3, atol=1e-3)
    assert im.ica(X, start=first, **options).n_iter < first.n_iter
    assert im.ica(X, start=im.ica(X, 2)).n_components == 2


def test_smallest_problems():
    assert im.ica(X[:, :1]).transform(X[:, :1]).std() == pytest.approx(1)
    assert leak(im.ica(X[:500].tolist()).transform(X), SOURCES) < 0.05


def test_warnings():
    with pytest.warns(im.DataWarning, match="2.5 per weight"):
        im.ica(X[:40], tuning="logistic")
    with pytest.warns(im.ConvergenceWarning, match="max_iter"):
        stopped = im.ica(X, max_iter=1)
    assert not stopped.converged
    assert "NOT converged" in repr(stopped)


def spoiled(value):
    x = X.copy()
    x[1234, 2] = value
    return x


@pytest.mark.parametrize(
    ("x", "options", "message"),
    [
        (spoiled(np.nan), {}, "NaN at row 1234, column 2"),
        (spoiled(-np.inf), {}, "infinity at row 1234, column 2"),
        (np.ma.masked_invalid(spoiled(np.nan)), {}, "masked"),
        (X[:0], {}, "empty"),
        (X[:, 0], {}, "must be a matrix"),
        (X.reshape(10, -1, 4), {}, "join epochs"),
        (X.T, {}, "transpose"),
        (X[:4], {}, "too few samples"),
        (X + 0j, {}, "complex"),
        (pd.DataFrame({"a": ["x", "y"], "b": [1, 2]}), {}, "numbers"),
        (None, {}, "must be a matrix"),
        ("run.edf", {}, r"infomax\.io\.read"),
        (mne.io.RawArray(X.T, mne.create_info(4, 100), verbose=False), {}, r"infomax\.mne\.ICA"),
        (np.ones((100, 3)), {}, "constant"),
        (np.ones((7, 3)), {}, "constant"),
        (X[:, [0, 1, 1]], {"n_components": 3}, "rank 2"),
        *[(X, {"n_components": n}, "n_components") for n in (0, 5, -1, 1.0, 2.5, True, "2")],
        (X, {"tuning": "cubic"}, "Unknown tuning"),
        (X, {"tol": 0}, "tol"),
        (X, {"max_iter": 0}, "max_iter"),
        (X, {"bad": np.ones(4000, bool)}, "Too few samples: 0 of"),
        (X, {"bad": np.ones(10, bool)}, "mask of the 4,000"),
        (X, {"bad": [4000]}, "sample 4000"),
        (X, {"bad": [0.5]}, "mask"),
        (X, {"bad": im.screen(X[:100])}, "same samples"),
        (X, {"rounding": [1, 1]}, "2 steps"),
        (X, {"rounding": -1}, "negative"),
        (X, {"start": np.eye(3)}, "4 channels"),
        (X, {"start": np.ones((4, 4))}, "singular"),
        (X, {"start": np.eye(4), "n_components": 2}, "leave n_components out"),
        (X, {"start": "best"}, "Unknown start"),
        (X, {"channels": "abcd"}, "4 names"),
        (X, {"checkpoint": 3}, "path"),
    ],
)
def test_bad_input(x, options, message):
    with pytest.raises(im.InputError, match=message):
        im.ica(x, **options)


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda fit: fit.transform(X.T), "transpose"),
        (lambda fit: fit.transform(spoiled(np.nan)), "NaN at row 1234"),
        (lambda fit: fit.inverse_transform(X[:, :3]), "4 components"),
        (lambda fit: fit.remove(X, [4]), "from 0 to 3"),
        (lambda fit: fit.remove(X, [0.5]), "whole numbers"),
        (lambda fit: fit.transform(X, out=np.empty((5, 4))), "shape"),
        (lambda fit: fit.transform(X, out=np.empty(X.shape, int)), "floating-point"),
        (lambda fit: fit.transform(X, out=np.broadcast_to(0.0, X.shape)), "read-only"),
    ],
)
def test_bad_use(fit, use, message):
    with pytest.raises(im.InputError, match=message):
        use(fit)
