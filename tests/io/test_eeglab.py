import re
import shutil
import subprocess
from pathlib import Path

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


# As in EEGLAB, sources are worked out only if there are none, and removal rebuilds from the rest.
CHECKSET = """function EEG = eeg_checkset(EEG)
  if isempty(EEG.icaact)
    EEG.icaact = EEG.icaweights * EEG.icasphere * EEG.data(EEG.icachansind, :);
  end
end
"""
REMOVE = """EEG.data(EEG.icachansind, :) = EEG.icawinv(:, 2:end) * EEG.icaact(2:end, :);
save('-v7', 'cleaned.mat', '-struct', 'EEG');
"""


def octave(script, folder):
    if not shutil.which("octave-cli"):
        pytest.skip("Octave is absent")
    (folder / "script.m").write_text(script)
    subprocess.run(["octave-cli", "--no-init-file", "script.m"], cwd=folder, check=True)


def test_the_manuals_snippet_replaces_an_earlier_ica(volts, tmp_path):
    manual = (Path(__file__).parents[2] / "docs" / "adapters.md").read_text(encoding="utf-8")
    fit = im.ica(volts, channels=NAMES)
    im.io.write_eeglab(fit, tmp_path / "ica.mat", unit="V")
    labels = np.rec.fromarrays([np.array(NAMES[::-1], object)], names="labels")
    earlier = {"data": 1e6 * volts.T[::-1], "icaact": 1e6 * volts.T, "chanlocs": labels}
    savemat(tmp_path / "run.mat", earlier)
    (tmp_path / "eeg_checkset.m").write_text(CHECKSET)
    snippet = re.search("```matlab\n(.*?)```", manual, re.S)[1]
    octave(f"EEG = load('run.mat');\n{snippet}{REMOVE}", tmp_path)
    cleaned = loadmat(tmp_path / "cleaned.mat")["data"][::-1].T
    assert np.diff(cleaned, axis=0) == pytest.approx(1e6 * np.diff(fit.remove(volts, 0), axis=0))


def test_octave_finds_its_own_classes_in_a_patched_file(tmp_path):
    others = "s.on = true; s.n = int8([1 2]); c = {'', {1}}; m = sparse([1 0]);"
    octave(f"{others} s.x = single(rand(50, 2)); save('-v7', 'x.mat')", tmp_path)
    data = im.io.read(tmp_path / "x.mat", variable="s.x")
    im.io.write(tmp_path / "y.mat", -data.values, like=data)
    checks = "assert(b, a); assert(class(b.s.x), 'single'); assert(islogical(b.s.on))"
    octave(f"a = load('x.mat'); b = load('y.mat'); a.s.x = -a.s.x; {checks}", tmp_path)
