import importlib.util
import sys

import numpy as np
import pytest
from matplotlib import pyplot

import infomax as im
from infomax.mne import ICA

mne = pytest.importorskip("mne")
EEG = ["Fp1", "Fp2", "C3", "C4", "O1", "O2"]


@pytest.fixture(scope="module")
def recording():
    """Six EEG channels and two magnetometers that mix eight sources, the first of them blinks."""
    rng = np.random.default_rng(0)
    sources = np.vstack([rng.laplace(size=(5, 12_000)), rng.uniform(-2, 2, (3, 12_000))])
    sources[0] = 0.2 * sources[0] + 6 * np.exp(-(((np.arange(12_000) % 400 - 200) / 12) ** 2))
    mixing = rng.normal(size=(8, 8)) * np.array([1e-5] * 6 + [1e-13] * 2)[:, None]
    info = mne.create_info([*EEG, "M1", "M2", "EOG"], 100, ["eeg"] * 6 + ["mag"] * 2 + ["eog"])
    raw = mne.io.RawArray(np.vstack([mixing @ sources, 1e-4 * sources[0]]), info)
    raw.set_montage("easycap-M1")
    return raw, sources


def worst_match(fit, raw, sources):
    found = fit.get_sources(raw).get_data()
    correlations = np.corrcoef(found, sources)[: len(found), len(found) :]
    return np.abs(correlations).max(axis=0).min()


def test_mixed_channel_types_come_apart_and_blinks_are_removed(recording):
    raw, sources = recording
    fit = ICA().fit(raw)
    assert worst_match(fit, raw, sources) > 0.995
    assert fit.get_sources(raw).get_data().var(axis=1) == pytest.approx(1, abs=1e-3)
    assert fit.crosstalk_.max() < 0.01
    scale = raw.get_data().std(axis=1, keepdims=True)
    assert np.abs((fit.apply(raw.copy()).get_data() - raw.get_data()) / scale).max() < 1e-9
    fit.exclude, _ = fit.find_bads_eog(raw, measure="correlation", threshold=0.8)
    cleaned = fit.apply(raw.copy()).get_data()[:8]
    assert len(fit.exclude) == 1
    assert np.abs(np.corrcoef(cleaned, sources[0])[-1, :-1]).max() < 0.05
    same = fit.to_unmixing().remove(raw.get_data()[:8].T, fit.exclude).T
    assert np.abs((same - cleaned) / scale[:8]).max() < 1e-9


def test_epochs(recording):
    raw, sources = recording
    epochs = mne.make_fixed_length_epochs(raw, 2, preload=True)
    fit = ICA(random_state=np.random.RandomState(0)).fit(epochs)
    assert fit.current_fit == "epochs" and worst_match(fit, raw, sources) > 0.995


def test_bad_channels_and_annotations_are_left_out(recording):
    raw, sources = recording
    spoilt = raw.copy()
    spoilt[:6, 1000:3000] = np.random.default_rng(1).normal(0, 1e-4, (6, 2000))
    spoilt.set_annotations(mne.Annotations(10, 20, "BAD_movement"))
    fit = ICA().fit(spoilt)
    assert fit.n_samples_ == 10_000 and worst_match(fit, raw, sources) > 0.995
    spoilt.info["bads"] = ["C3"]
    assert "C3" not in ICA().fit(spoilt).ch_names


def test_nan_under_an_annotation_leaves_the_order_alone(recording):
    raw, spoilt = recording[0], recording[0].copy()
    spoilt[:, 1000:1100] = np.nan
    with pytest.raises(im.InputError, match="BAD annotations"):
        ICA().fit(spoilt)
    spoilt.set_annotations(mne.Annotations(10, 1, "BAD_gap"))
    first = [ICA().fit(each).get_sources(raw).get_data()[0] for each in (raw, spoilt)]
    assert np.corrcoef(first)[0, 1] > 0.99


FAULTS = {
    "glitches": (np.s_[:, [700, 4000, 4001, 9000]], 300),
    "lost packets": (np.s_[:, [700, 701, 702, 4000, 4001, 4002]], -1000),
    "glitches in one channel": (np.s_[2, [700, 4000, 9000]], 10_000),
    "padding": (np.s_[:, -2000:], -1000),
    "short padding": (np.s_[:, -50:], -1000),
    "stuck channel": (np.s_[1, 9000:], -1000),
}


@pytest.mark.parametrize("band", [(1, None), (1, 30)])
@pytest.mark.parametrize("fault", FAULTS)
def test_faults_that_a_filter_has_smeared(recording, fault, band):
    raw, sources = recording
    (where, value), data = FAULTS[fault], raw.get_data()
    scale = data.std(axis=1, keepdims=True)
    data = data / scale
    data[where] = value
    fit = ICA().fit(mne.io.RawArray((data + 1000) * scale, raw.info).filter(*band))
    assert fit.n_samples_ > 8000 and worst_match(fit, raw, sources) > 0.99


def test_a_flat_channel_stays_flat_through_a_filter(recording):
    raw = recording[0].copy()
    raw[2, :] = 3e-3
    fit = ICA().fit(raw.filter(1, 30))
    assert (fit.n_components_, fit.screening_.flat.tolist()) == (7, [2])
    assert np.allclose(fit.apply(raw.copy()).get_data(), raw.get_data(), rtol=1e-6, atol=1e-15)


def test_filtered_recordings(data):
    raw = mne.io.read_raw(data / "eeg-arithmetic" / "Subject00_1.edf", preload=True).filter(1, 40)
    assert ICA(method="logistic").fit(raw, decim=4).n_components_ == 18
    raw = mne.io.read_raw(data / "eeg-motor" / "S001R03.edf", preload=True).filter(1, None)
    blinks = raw.get_data("Fp1.")[0] > 200e-6
    assert blinks.any() and not ICA(2).fit(raw).screening_.left_out[blinks].any()


def test_more_components_than_the_rank_only_warn_and_a_copy_refits(recording):
    raw = recording[0]
    with pytest.warns(im.DataWarning, match="7 were fitted"):
        fit = ICA(8).fit(raw.copy().set_eeg_reference())
    again = fit.copy().fit(raw, decim=2, reject={"eeg": 1e-3})
    assert (fit.n_components_, again.n_components_, len(again.crosstalk_)) == (7, 8, 8)


@pytest.mark.parametrize("projection", [False, True])
def test_average_reference_costs_one_component(recording, projection):
    raw = recording[0].copy().set_eeg_reference(projection=projection)
    assert ICA().fit(raw.apply_proj() if projection else raw).n_components_ == 7


@pytest.mark.parametrize("n_components", [4, 0.9])
def test_fewer_components_span_what_mne_would_keep(recording, n_components):
    raw = recording[0]
    ours = ICA(n_components).fit(raw)
    theirs = mne.preprocessing.ICA(n_components, method="infomax", max_iter=1).fit(raw)
    assert ours.n_components_ == theirs.n_components_
    assert ours.pca_explained_variance_ == pytest.approx(theirs.pca_explained_variance_)
    overlap = ours.pca_components_ @ theirs.pca_components_.T
    assert np.abs(overlap) == pytest.approx(np.eye(8), abs=1e-6)


def test_a_noise_covariance_whitens(recording):
    raw, sources = recording
    fit = ICA(noise_cov=mne.make_ad_hoc_cov(raw.info)).fit(raw)
    assert worst_match(fit, raw, sources) > 0.995


@pytest.mark.parametrize(
    ("method", "options", "tuning"),
    [
        ("learned", {"tol": np.float32(0.01), "device": None}, "learned"),
        ("infomax", {"l_rate": 0.01}, "logistic"),
        ("infomax", {"extended": True}, "extended"),
        ("picard", {}, "extended"),
        ("picard", {"ortho": False}, "logistic"),
        ("picard", {"ortho": False, "extended": True}, "extended"),
        ("fastica", {"fun": np.tanh, "w_init": np.eye(8)}, "extended"),
    ],
)
def test_plain_mne_reads_the_saved_fit(recording, tmp_path, monkeypatch, method, options, tuning):
    monkeypatch.setitem(sys.modules, "picard", None)  # Its name must work without the package.
    raw = recording[0]
    fit = ICA(method=method, fit_params=options, max_iter=400, random_state=97).fit(raw)
    fit.save(tmp_path / "fit-ica.fif")
    read = mne.preprocessing.read_ica(tmp_path / "fit-ica.fif")
    assert (fit.method, fit.fit_params["tuning"]) == (method, tuning)
    assert read.method == method.replace("learned", "infomax")
    assert np.allclose(read.get_sources(raw).get_data(), fit.get_sources(raw).get_data())
    monkeypatch.undo()
    if method != "picard" or importlib.util.find_spec("picard"):
        assert type(read) is mne.preprocessing.ICA and read.fit(raw, decim=10).n_components_ == 8


def test_mnes_plots_work(recording):
    raw = recording[0].copy().pick("eeg")
    fit = ICA().fit(raw)
    assert len(fit.plot_components(show=False).axes) >= 6
    assert len(fit.plot_properties(raw, picks=[0], show=False)) == 1
    assert fit.plot_sources(raw, show=False) and fit.plot_overlay(raw, [0], show=False)
    assert "6 ICA components" in repr(fit) and "learned" in fit._repr_html_()
    pyplot.close("all")


def test_mistyped_options_are_refused():
    with pytest.raises(im.InputError, match="tolerance"):
        ICA(fit_params={"tolerance": 1})
    with pytest.raises(im.InputError, match="method"):
        ICA(method="sobi")
