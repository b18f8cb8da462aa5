import numpy as np
import pandas as pd
import pytest
from sklearn.decomposition import FastICA
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.estimator_checks import check_estimator

import infomax as im
from infomax.sklearn import InfomaxICA


@pytest.fixture(scope="module")
def x():
    rng = np.random.default_rng(0)
    return rng.laplace(size=(5000, 3)) @ rng.normal(size=(3, 3)) + 5


@pytest.mark.filterwarnings("ignore")  # The checks fit a few dozen Gaussian samples.
def test_it_passes_scikit_learns_checks():
    results = check_estimator(InfomaxICA())
    assert sum(result["status"] == "passed" for result in results) > 40


def test_attributes_agree_with_fastica(x):
    ours, theirs = InfomaxICA().fit(x), FastICA(random_state=0).fit(x)
    assert np.abs(ours.components_ @ theirs.mixing_).max(axis=1) == pytest.approx(1, abs=0.01)
    assert ours.mean_ == pytest.approx(theirs.mean_)
    assert np.abs(ours.whitening_) == pytest.approx(np.abs(theirs.whitening_) * 5000**0.5)
    assert ours.transform(x) == pytest.approx((x - ours.mean_) @ ours.components_.T)
    assert ours.inverse_transform(ours.transform(x)) == pytest.approx(x)


def test_float32_and_feature_names_are_kept(x):
    frame = pd.DataFrame(x.astype(np.float32), columns=["a", "b", "c"])
    model = InfomaxICA(2).set_output(transform="pandas").fit(frame)
    sources = model.transform(frame)
    assert model.feature_names_in_.tolist() == ["a", "b", "c"]
    assert sources.columns.tolist() == ["infomaxica0", "infomaxica1"]
    assert {*sources.dtypes, model.components_.dtype} == {np.dtype("float32")}


def test_too_many_components_only_warn_as_in_fastica():
    x = np.random.default_rng(0).laplace(size=(2000, 3))
    with pytest.warns(UserWarning, match="3 were fitted"):
        assert InfomaxICA(5).fit(x).components_.shape == (3, 3)


@pytest.mark.parametrize("whiten", ["unit-variance", "arbitrary-variance"])
def test_it_takes_the_arguments_of_fastica(x, whiten):
    theirs = FastICA(whiten=whiten, fun="exp", algorithm="deflation", random_state=0)
    ours = InfomaxICA(**theirs.get_params())
    assert ours.fit_transform(x).std(axis=0) == pytest.approx(theirs.fit_transform(x).std(axis=0))
    assert ours.inverse_transform(ours.transform(x, copy=False), copy=False) == pytest.approx(x)


def test_a_column_of_mixing_that_is_set_to_zero_removes_its_source(x):
    model = InfomaxICA().fit(x)
    model.mixing_[:, 0] = 0
    assert model.inverse_transform(model.transform(x)) == pytest.approx(model.result_.remove(x, 0))


@pytest.mark.parametrize("category", [ConvergenceWarning, im.ConvergenceWarning])
def test_stopping_short_warns_as_either_library_does(x, category):
    with pytest.warns(category) as caught:
        InfomaxICA(max_iter=1, tol=1e-9).fit(x)
    assert len(caught) == 1
