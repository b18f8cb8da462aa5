import mne
import numpy as np
import pytest
from scipy.io import loadmat, savemat

import infomax as im

NAMES = ("Fz", "Cz", "Pz")


@pytest.fixture(scope="module")
def volts():
    rng = np.random.default_rng(0)
    return 1e-5 * (rng.laplace(size=(4000, 3)) @ rng.normal(size=(3, 3)) + 2)


@pytest.mark.parametrize("n_components", [1, 2, 3])
def test_export_is_in_microvolts_and_ordered_by_variance(volts, tmp_path, n_components):
    fit = im.ica(volts, n_components, channels=NAMES)
    im.io.write_eeglab(fit, tmp_path / "ica.mat", unit="V")
    saved = loadmat(tmp_path / "ica.mat")
    activations = saved["icaweights"] @ saved["icasphere"] @ (1e6 * (volts - fit.mean)).T
    assert pytest.approx(fit.transform(volts)) == activations.T
    assert (np.diff((saved["icawinv"] ** 2).sum(axis=0) * activations.var(axis=1)) <= 0).all()
    back = im.io.read_eeglab(tmp_path / "ica.mat", unit="V")
    assert back.channels == NAMES
    assert 1e6 * back.remove(volts, [0]) == pytest.approx(1e6 * fit.remove(volts, [0]))


def test_import_of_a_dataset_agrees_with_mne(volts, tmp_path):
    path, rng = tmp_path / "run.set", np.random.default_rng(1)
    info = mne.create_info(["EOG", *NAMES], 100, "eeg")
    mne.io.RawArray(volts[:, [0, 0, 1, 2]].T, info, verbose="error").export(path, verbose="error")
    weights, sphere = rng.normal(size=(2, 3, 3))
    content = {key: value for key, value in loadmat(path).items() if key[0] != "_"}
    content |= {"icaweights": weights, "icasphere": sphere, "icachansind": [2.0, 3, 4]}
    savemat(path, {**content, "icawinv": np.linalg.inv(weights @ sphere)}, appendmat=False)
    ours = im.io.read_eeglab(path)
    theirs = mne.preprocessing.read_ica_eeglab(path, verbose="error")
    assert ours.channels == tuple(theirs.ch_names) == NAMES
    assert ours.mixing == pytest.approx(theirs.get_components())
    scaled = im.io.read_eeglab(path, volts, unit="V")
    assert scaled.transform(volts).std(axis=0) == pytest.approx(1)


def test_files_without_ica_are_refused(tmp_path):
    savemat(tmp_path / "plain.mat", {"data": np.ones(3)})
    (tmp_path / "text.mat").write_text("not MATLAB")
    for name, cause in [("plain.mat", "no icaweights"), ("text.mat", "Cannot read")]:
        with pytest.raises(im.InputError, match=cause):
            im.io.read_eeglab(tmp_path / name)
