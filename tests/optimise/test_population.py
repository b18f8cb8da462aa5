"""`optimal_population` against closed forms, other verbs and simulation."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from scipy import optimize, special, stats

import infomax as im
from infomax._optimise.population import api as _verb
from infomax._optimise.population import plan as _plan
from tests import populations as cases
from tests.marks import slow

NORMAL = stats.norm()
CORRELATED = im.noise.Gaussian(covariance=[[0.1, 0.08], [0.08, 0.1]])
QUICK = {"noise": 0.5, "input_noise": 0.3, "mean_rate": 1, "method": "stochastic", "steps": 150}


@pytest.fixture(scope="module")
def pixels():
    """Heavy-tailed patches of 3 × 3, whose neighbours are correlated."""
    positions = np.indices((3, 3)).reshape(2, -1).T
    blur = np.exp(-((positions[:, None] - positions) ** 2).sum(axis=2))
    return np.random.default_rng(0).laplace(size=(4000, 9)) @ blur


@pytest.fixture
def unmeasured(monkeypatch):
    """Skip the measurement, which takes longer than a short search, and keep what it was given."""
    given = []

    def information(encoder, stimulus, **_):
        given.append(stimulus)
        return im.Information(0.0, 0.0, 0.0, 0.0, "skipped")

    monkeypatch.setattr(_verb, "information", information)
    return given


def binary_pair(stimulus=NORMAL, **options):
    return im.optimal_population(stimulus, 2, noise="poisson", family="binary", **options)


def thresholds(best):
    neurons = zip(best.encoder.curves, best.encoder.matrix[:, 0], strict=True)
    return np.sort([curve.thresholds[0] * weight for curve, weight in neurons])


@pytest.mark.parametrize(
    "problem",
    [
        {"noise": "poisson", "max_rate": 10, "mean_rate": 2},
        slow({"noise": "poisson", "mean_rate": 2, "family": "softplus"}),
        slow({"noise": 0.1, "max_rate": 1, "family": "logistic", "drive_noise": 0.3}),
    ],
)
def test_one_neuron_matches_optimal_tuning(problem):
    expected = im.optimal_tuning(NORMAL, **problem).information.nats
    padded = im.stimuli.Gaussian([0, 0], np.diag([1, 0]))  # Two inputs, so the search runs.
    for stimulus in (NORMAL, padded):
        best = im.optimal_population(stimulus, 1, **problem)
        assert best.information.nats == pytest.approx(expected, abs=1e-4)
        assert best.encoder.weights.ndim == 2


@pytest.mark.parametrize("count", [0.3, 1, 5, 1000])
def test_on_off_equals_on_on_with_fewer_spikes(count):
    on_off, on_on = (
        binary_pair(max_rate=count, polarity=polarity).information
        for polarity in (["on", "off"], "on")
    )
    silent = np.exp(-count)  # The capacity of this three-state channel tends to log 3.
    expected = np.log1p(2 * (1 - silent) * silent ** (silent / (1 - silent)))
    assert [on_off.nats, on_on.nats] == pytest.approx([expected] * 2, abs=1e-7)
    assert on_off.bits_per_spike > 1.05 * on_on.bits_per_spike


@pytest.mark.parametrize(
    ("polarity", "count", "stimulus"),
    [
        (["on"] * 10, 1, NORMAL),
        (["on"] * 18, 3, stats.laplace()),
        (["on", "off", "on"] * 4, 0.3, stats.lognorm(1)),
        ([None] * 7, 8, stats.uniform()),
    ],
)
def test_binary_cells_meet_the_closed_form(polarity, count, stimulus):
    size, silent = len(polarity), np.exp(-count)
    best = im.optimal_population(
        stimulus, size, noise="poisson", max_rate=count, family="binary", polarity=polarity
    )
    expected = np.log2(1 + size * (1 - silent) * silent ** (silent / (1 - silent)))
    assert best.information.bits == pytest.approx(expected, abs=1e-5)


def test_a_total_rate_alone_is_shared_by_the_neurons_needs():
    """The cell with the higher threshold fires less often, and the split must survive rescaling."""
    options = {"noise": "poisson", "family": "binary", "polarity": "on"}
    best = im.optimal_population(NORMAL, 2, total_rate=2, **options).information.bits
    for first in (0.6, 0.8, 1):
        fixed = im.optimal_population(NORMAL, 2, mean_rate=[first, 2 - first], **options)
        assert best >= fixed.information.bits - 1e-5


@pytest.mark.parametrize(("size", "total"), [(2, 0.4), (6, 1)])
def test_reliable_cells_under_a_total_rate_reach_the_greatest_entropy(size, total):
    """Their summed count then has the geometric distribution, cut off at their number."""
    counts = np.arange(size + 1)
    ratio = optimize.brentq(lambda x: np.average(counts, weights=x**counts) - total, 0.01, 1)
    options = {"family": "binary", "polarity": "on", "total_rate": total}
    best = im.optimal_population(NORMAL, size, noise=im.noise.Binomial(1), **options)
    assert best.information.nats == pytest.approx(stats.entropy(ratio**counts), abs=2e-4)


def test_own_noise_merges_thresholds_and_shared_noise_parts_them():
    plain, own, shared = (
        np.ptp(thresholds(binary_pair(max_rate=5, polarity="on", **noise)))
        for noise in ({}, {"drive_noise": 0.8}, {"input_noise": 0.8})
    )
    assert own < 0.01
    assert shared > 1.5 * plain


@pytest.mark.parametrize(
    "stimulus", [stats.cauchy(), stats.lognorm(1), stats.norm(3e12, 1e12), stats.norm(0, 1e-12)]
)
def test_only_quantiles_matter_without_input_noise(stimulus):
    assert binary_pair(stimulus, max_rate=40).information.nats == pytest.approx(np.log(3), abs=1e-6)


def test_many_binary_neurons_share_out_the_stimulus():
    best = im.optimal_population(NORMAL, 7, noise=0.01, max_rate=1, family="binary", starts=1)
    assert best.information.bits == pytest.approx(3, abs=5e-3)


def test_a_discrete_stimulus_is_told_apart_and_the_gap_closes():
    corners = im.stimuli.Discrete([[0, 0], [0, 1], [1, 0], [1, 1]])
    best = im.optimal_population(corners, 2, noise=0.01, max_rate=1)
    assert best.information.bits == pytest.approx(2, abs=1e-5)
    assert best.gap < 1e-5


def test_independent_inputs_let_each_neuron_reach_capacity():
    stimulus = im.stimuli.Gaussian(np.zeros(4), np.eye(4))
    best = im.optimal_population(stimulus, 2, noise=1, max_rate=3, starts=1, steps=200)
    assert best.information.bits == pytest.approx(2 * im.capacity(1, max_rate=3).bits, abs=0.02)
    assert best.objective == best.information.bits


@pytest.mark.parametrize(
    ("noise", "limits"),
    [
        (1, {"max_rate": 2}),
        slow("poisson", {"max_rate": 12}),
        slow("poisson", {"mean_rate": 0.5}),
        slow(0.01, {"max_rate": 1}),
    ],
)
def test_many_neurons_on_a_white_stimulus_each_reach_capacity(noise, limits):
    white = im.stimuli.Gaussian(np.zeros(16), 1)
    best = im.optimal_population(white, 14, noise=noise, steps=250, **limits)
    assert best.information.bits > 0.98 * 14 * im.capacity(noise, **limits).bits
    # Any rotation would do as well, so each filter is all but a single input.
    squares = best.encoder.matrix**2
    assert (squares.max(axis=1) > 0.95 * squares.sum(axis=1)).all()


def test_a_shared_budget_goes_where_it_buys_most():
    """Independent neurons carry their capacities, so the best split is found by trying them all."""
    splits = np.linspace(0.02, 0.98, 25)
    capacities = [
        [im.capacity(sd, max_rate=4, mean_rate=m).bits for m in splits] for sd in (0.7, 2)
    ]
    totals = np.add(capacities[0], capacities[1][::-1])
    for inputs in (2, 3):  # By quadrature, and by the search that draws samples.
        white = im.stimuli.Gaussian(np.zeros(inputs), 1)
        options = {"max_rate": 4, "total_rate": 1, "starts": 1, "steps": 300}
        best = im.optimal_population(white, 2, noise=[0.7, 2], **options)
        means = best.encoder.rate(white.sample(400_000, 0)).mean(axis=0)
        assert means.sum() == pytest.approx(1, abs=0.01)
        assert means[0] == pytest.approx(splits[totals.argmax()], abs=0.06)
        assert best.information.bits == pytest.approx(totals.max(), rel=0.01)
        assert best.information.lower + best.gap >= totals.max()


@pytest.mark.parametrize(
    "noises",
    [{"noise": CORRELATED}, slow({"noise": 0.2, "drive_noise": [[0.3, -0.2], [-0.2, 0.3]]})],
)
def test_no_thresholds_beat_the_pair_found_under_correlated_noise(noises):
    best = im.optimal_population(NORMAL, 2, max_rate=1, family="binary", **noises).information
    step = im.tuning.Staircase([0], [0, 1])
    for sign in (1, -1):
        for apart in (0, 0.25, 0.5, 0.75):
            pair = im.Encoder([[1], [sign]], step, bias=[apart, -sign * apart], **noises)
            assert im.information(pair, NORMAL).lower <= best.upper + 1e-4


def test_a_large_population_makes_use_of_correlated_noise(unmeasured):
    """Noise that two neurons share cancels if one is ON and the other OFF on the same input."""
    noise = im.noise.Gaussian(covariance=np.kron(np.eye(2), [[1, 0.95], [0.95, 1]]))
    white = im.stimuli.Gaussian(np.zeros(4), 1)
    best = im.optimal_population(white, 4, noise=noise, max_rate=0.3, starts=1, steps=300)
    overlaps = best.encoder.matrix @ best.encoder.matrix.T
    assert max(overlaps[0, 1], overlaps[2, 3]) < -0.9
    assert abs(overlaps[0, 2]) < 0.3


def switches_bits(overlap):
    """What two unit steps at the median carry, through unit noise whose correlation is 0.95."""
    grid, differ = np.mgrid[-5:6:0.05, -5:6:0.05].T, np.arccos(overlap) / np.pi
    noise = stats.multivariate_normal(cov=[[1, 0.95], [0.95, 1]])
    shares = {(0, 0): 1 - differ, (1, 1): 1 - differ, (0, 1): differ, (1, 0): differ}
    density = sum(share / 2 * noise.pdf(grid - rates) for rates, share in shares.items())
    return (special.entr(density).sum() * 0.05**2 - noise.entropy()) / np.log(2)


def test_a_pair_reaches_its_optimum_under_correlated_noise():
    noise = im.noise.Gaussian(covariance=[[1, 0.95], [0.95, 1]])
    white = im.stimuli.Gaussian(np.zeros(3), 1)
    best = im.optimal_population(white, 2, noise=noise, max_rate=1, starts=1, steps=200)
    assert best.information.bits > 0.99 * max(map(switches_bits, np.linspace(-0.9, 0, 10)))


def test_so_do_pairs_that_together_carry_too_much_for_draws(unmeasured):
    noise = im.noise.Gaussian(covariance=np.kron(np.eye(10), [[1, 0.95], [0.95, 1]]))
    white = im.stimuli.Gaussian(np.zeros(20), 1)
    weights = im.optimal_population(white, 20, noise=noise, max_rate=1, steps=200).encoder.matrix
    found = np.mean([switches_bits(overlap) for overlap in np.diag(weights @ weights.T, 1)[::2]])
    assert found > 0.98 * max(map(switches_bits, np.linspace(-0.9, 0, 10)))


def test_on_a_line_the_cells_that_share_noise_are_opposed():
    noise = im.noise.Gaussian(covariance=np.kron(np.eye(2), [[1, 0.8], [0.8, 1]]))
    best = im.optimal_population(NORMAL, 4, noise=noise, max_rate=1, family="binary", starts=1)
    assert best.encoder.matrix.reshape(2, 2).prod(axis=1).max() < 0


def test_no_neuron_is_lost_among_inputs_of_pure_noise(unmeasured):
    """Four of sixty inputs carry a signal, and a filter that loses it has no gradient back."""
    stimulus = im.stimuli.Gaussian(np.zeros(60), np.diag([2.0] * 4 + [1e-3] * 56))
    best = im.optimal_population(stimulus, 16, noise=4, input_noise=1, mean_rate=1, steps=300)
    squares = best.encoder.matrix**2
    assert (squares[:, :4].sum(axis=1) > 0.9 * squares.sum(axis=1)).all()


def test_input_noise_makes_the_ica_filters_poor():
    stimulus = im.stimuli.Independent([cases.SOURCE] * 2, cases.MIXING)
    unmixing, step = np.linalg.inv(cases.MIXING), im.tuning.Staircase([0], [0, cases.PAIR_RATE])
    with_ica = im.information(im.Encoder(unmixing, step, **cases.PAIR), stimulus)
    best = im.optimal_population(
        stimulus, 2, max_rate=cases.PAIR_RATE, family="binary", **cases.PAIR
    )
    assert with_ica.nats == pytest.approx(cases.pair_nats(unmixing, [0, 0]), abs=0.005)
    assert best.information.nats == pytest.approx(cases.best_pair_nats(), abs=0.005)
    assert best.information.nats > 3 * with_ica.nats


def test_vanishing_noise_gives_the_ica_filters(unmeasured):
    rng = np.random.default_rng(0)
    sources = np.hstack([rng.laplace(size=(20_000, 2)), rng.uniform(-2, 2, (20_000, 1))])
    x = sources @ rng.standard_normal((3, 3))
    with_glitch = np.vstack([x, np.full(3, 1e6)])
    best = im.optimal_population(with_glitch, 3, noise=1e-4, max_rate=1, starts=1, steps=600)
    assert cases.amari(best.encoder.matrix @ im.ica(x).mixing) < 0.02


@pytest.mark.parametrize(("neurons", "drive_noise"), [(1, 0), (2, 0), (3, 0.3), (5, 0)])
def test_no_linear_population_beats_water_filling(neurons, drive_noise):
    rng = np.random.default_rng(neurons)
    root = rng.standard_normal((3, 3)) * [2, 1, 0.2]
    signal, noise = root @ root.T, np.diag([0.2, 0.5, 0.3]) ** 2

    def loss(flat):
        rows = flat.reshape(neurons, 3)
        rows = (
            rows
            * np.sqrt((2 - drive_noise**2) / np.diag(rows @ (signal + noise) @ rows.T))[:, None]
        )
        floor = rows @ noise @ rows.T + (1 + drive_noise**2) * np.eye(neurons)
        return np.linalg.slogdet([floor, floor + rows @ signal @ rows.T])[1] @ [0.5, -0.5]

    best = im.optimal_population(
        stats.multivariate_normal([1, 2, 3], signal),
        neurons,
        noise=1,
        max_variance=2,
        input_noise=[0.2, 0.5, 0.3],
        drive_noise=drive_noise,
        polarity="off",
    )
    searched = optimize.minimize(loss, rng.standard_normal(3 * neurons), tol=1e-8)
    assert best.information.nats == pytest.approx(-searched.fun, abs=1e-6)
    weights = best.encoder.matrix
    assert np.diag(weights @ (signal + noise) @ weights.T) == pytest.approx(2 - drive_noise**2)
    assert (weights.sum(axis=1) < 0).all()


def test_water_filling_gives_centre_surround_filters_on_a_ring():
    """The most local of the equally good filters are shifted copies of the symmetric one."""
    distance = np.abs(np.arange(16) - np.arange(16)[:, None])
    ring = im.stimuli.Gaussian(np.zeros(16), np.exp(-np.minimum(distance, 16 - distance) / 3))
    best = im.optimal_population(ring, 16, noise=1, max_variance=30, input_noise=0.1)
    centred = np.array([np.roll(row, -row.argmax()) for row in best.encoder.matrix])
    assert sorted(best.encoder.matrix.argmax(axis=1)) == list(range(16))
    assert centred == pytest.approx(np.tile(centred[0], (16, 1)), abs=0.01 * centred.max())
    assert max(centred[0, 1], centred[0, -1]) < -0.2 * centred[0, 0]


def test_linear_neurons_under_correlated_noise():
    """With inputs to spare, the rates can have any correlation, and one number is left to find."""
    white = im.stimuli.Gaussian(np.zeros(3), 1)
    best = im.optimal_population(white, 2, noise=CORRELATED, max_variance=1)
    assert best.information.nats == pytest.approx(np.log(1.1**2 / (0.1**2 - 0.08**2)) / 2, abs=1e-7)


@pytest.mark.parametrize("method", ["exact", "stochastic"])
@pytest.mark.parametrize("family", [None, "binary", slow("equalizer"), "softplus", slow(np.tanh)])
def test_the_result_meets_its_limits(family, method, unmeasured):
    x = np.random.default_rng(0).laplace(size=3000)
    limits = {"min_rate": 0.5, "max_rate": [4, 6], "mean_rate": [1.2, 1.5]}
    options = {"family": family, "method": method, "starts": 1, "steps": 150}
    best = im.optimal_population(x, 2, noise=1, input_noise=0.3, **limits, **options)
    noisy = x + 0.3 * stats.norm.ppf((np.arange(200)[:, None] + 0.5) / 200)
    rates = best.encoder.rate(noisy.ravel())
    assert rates.min() >= 0.5 - 1e-12
    assert (rates.max(axis=0) <= np.array([4, 6]) + 1e-12).all()
    assert rates.mean(axis=0) == pytest.approx(
        [1.2, 1.5], rel=0.01 if family == "equalizer" else 3e-3
    )


@pytest.mark.parametrize("method", ["auto", "stochastic"])
@pytest.mark.parametrize("filters", ["free", "centre-surround"])
def test_polarity_and_saving(pixels, filters, method, tmp_path, unmeasured):
    options = {"polarity": ["on", "off", "off", 1], "filters": filters, "method": method}
    best = im.optimal_population(pixels, 4, starts=1, **QUICK | options)
    weights = best.encoder.matrix
    peaks = weights[range(4), np.abs(weights).argmax(axis=1)]
    assert np.sign(weights.sum(axis=1) if filters == "free" else peaks).tolist() == [1, -1, -1, 1]
    im.save(best, tmp_path / "best.npz")
    assert im.load(tmp_path / "best.npz") == best


def test_the_objective_is_the_published_one_on_unseen_samples(pixels, unmeasured):
    options = QUICK | {"noise": cases.OUTPUT_NOISE, "input_noise": cases.INPUT_NOISE}
    best = im.optimal_population(pixels, 5, starts=1, **options)
    unseen = unmeasured[0].values
    assert len(unseen) == len(pixels) // 10
    expected = cases.held_out_objective(best.encoder.matrix, best.encoder.bias, pixels, unseen)
    assert best.objective == pytest.approx(expected, rel=5e-3)


@pytest.mark.parametrize("method", ["auto", "stochastic"])
def test_a_device_gives_the_same_population(pixels, method, unmeasured):
    pytest.importorskip("torch")
    here, there = (
        im.optimal_population(pixels, 4, starts=1, device=device, **QUICK | {"method": method})
        for device in (None, "cpu")
    )
    assert there.objective == pytest.approx(here.objective, abs=1e-3)
    assert there.encoder.matrix == pytest.approx(here.encoder.matrix, abs=0.05)


@pytest.mark.parametrize(
    ("method", "calls"), [("stochastic", 20), slow("stochastic", 200), slow("auto", 100)]
)
def test_ctrl_c_returns_and_the_checkpoint_resumes(
    pixels, method, calls, tmp_path, monkeypatch, unmeasured
):
    def run(**options):
        return im.optimal_population(pixels, 3, starts=2, **QUICK | {"method": method} | options)

    whole, step, countdown = run(), _plan.Plan._batch, iter(range(calls, -10_000, -1))

    def interrupted(*args):
        if next(countdown) == 0:
            raise KeyboardInterrupt
        return step(*args)

    monkeypatch.setattr(_plan.Plan, "_batch", interrupted)
    with pytest.warns(im.ConvergenceWarning, match="interrupted"):
        stopped = run(checkpoint=tmp_path / "run")
    assert not stopped.converged
    assert 0.5 * whole.objective <= stopped.objective
    assert stopped.encoder != whole.encoder
    assert run(checkpoint=tmp_path / "run") == whole
    before = next(countdown)
    assert run(checkpoint=tmp_path / "run") == whole
    assert next(countdown) == before - 1  # A finished search takes no more steps.
    for change in (
        {"mean_rate": 2},
        {"total_rate": 2},
        {"method": "stochastic" if method == "auto" else "auto"},
    ):
        with pytest.raises(im.InputError, match="other settings"):
            run(checkpoint=tmp_path / "run", **change)


def test_a_checkpoint_of_the_first_release_resumes(tmp_path, monkeypatch, unmeasured):
    """That release stopped at step 76 of the final 150. Unbroken, it gave the result below."""
    path = shutil.copy(Path(__file__).parents[1] / "saved/population-checkpoint-1.npz", tmp_path)
    covariance = [[2, 0.6, 0.2], [0.6, 1, -0.3], [0.2, -0.3, 0.5]]
    step, calls = _plan.StandInPlan._stand_in, []
    monkeypatch.setattr(
        _plan.StandInPlan, "_stand_in", lambda *args: calls.append(1) or step(*args)
    )
    best = im.optimal_population(
        im.stimuli.Gaussian([1, 0, -1], covariance), 2, starts=2, checkpoint=path, **QUICK
    )
    assert len(calls) < QUICK["steps"]
    assert best.objective == pytest.approx(1.837734632, abs=1e-6)
    expected = [[1.360741, 2.783898, -1.371593], [3.055152, -1.460795, 2.039105]]
    np.testing.assert_allclose(best.encoder.matrix, expected, atol=1e-4)


def test_such_a_checkpoint_gives_the_default_search_its_first_filters(
    tmp_path, monkeypatch, unmeasured
):
    path = shutil.copy(Path(__file__).parents[1] / "saved/population-checkpoint-1.npz", tmp_path)
    with np.load(path) as saved:
        filters = saved["best" if saved["value"] < saved["best_value"] else "parameters"][:, :3]
    stimulus = im.stimuli.Gaussian([1, 0, -1], [[2, 0.6, 0.2], [0.6, 1, -0.3], [0.2, -0.3, 0.5]])
    step, seen = _plan.ConditionalPlan._conditional, []
    monkeypatch.setattr(
        _plan.ConditionalPlan, "_conditional", lambda *args: seen.append(args[1]) or step(*args)
    )
    options = QUICK | {"method": "auto", "starts": 1, "checkpoint": path}
    with pytest.raises(im.InputError, match="other settings"):
        im.optimal_population(stimulus, 2, **options | {"mean_rate": 2})
    best = im.optimal_population(stimulus, 2, **options)
    assert seen[0][:, :3] == pytest.approx(filters)
    assert im.optimal_population(stimulus, 2, **options) == best


def test_another_file_is_not_overwritten(tmp_path):
    (tmp_path / "notes").write_text("mine")
    with pytest.raises(im.InputError, match="not a checkpoint"):
        binary_pair(max_rate=1, checkpoint=tmp_path / "notes")
    assert (tmp_path / "notes").read_text() == "mine"


def test_too_few_steps_warn(pixels, unmeasured):
    with pytest.warns(im.ConvergenceWarning, match="steps="):
        assert not im.optimal_population(pixels, 4, **QUICK | {"steps": 5}).converged


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"max_rate": None}, "no maximum"),
        ({"min_rate": 2}, "above min_rate"),
        ({"mean_rate": -1}, "above min_rate"),
        ({"noise": "poisson", "min_rate": -1}, "needs rates"),
        ({"noise": 0}, "im.ica"),
        ({"noise": [1, 2, 3]}, "3 neurons"),
        ({"noise": CORRELATED, "method": "stochastic"}, "independent"),
        ({"total_rate": 0}, "above the sum"),
        ({"total_rate": [1, 2]}, "total_rate"),
        ({"max_rate": None, "max_variance": 1, "total_rate": 1}, "linear neurons"),
        ({"drive_noise": np.eye(3) + 1}, "3 neurons"),
        ({"max_variance": 1}, "linear neurons"),
        ({"max_rate": None, "max_variance": 1, "noise": "poisson"}, "Gaussian noise"),
        ({"max_rate": None, "max_variance": 1, "drive_noise": 1}, "cannot be met"),
        ({"max_rate": None, "max_variance": 1, "stimulus": stats.cauchy()}, "finite variance"),
        (
            {"max_rate": None, "mean_rate": 1, "stimulus": stats.cauchy(), "family": "softplus"},
            "mean",
        ),
        ({"n_neurons": 0}, "n_neurons"),
        ({"n_neurons": 10**6}, "too many"),
        ({"polarity": ["on", "up"]}, "polarity"),
        ({"family": "sigmoidal"}, "Unknown family"),
        ({"filters": "centre-surround", "image_shape": (2, 2)}, "image_shape"),
        ({"input_noise": -1}, "negative"),
        ({"stimulus": np.full((50, 2), 0.1)}, "constant"),
        ({"stimulus": [1, 2, np.nan]}, "NaN"),
    ],
)
def test_bad_input(change, message):
    with pytest.raises(im.InputError, match=message):
        im.optimal_population(
            **{"stimulus": NORMAL, "n_neurons": 2, "noise": 1, "max_rate": 1} | change
        )


def test_count_noise_may_differ_between_neurons():
    white, trials = im.stimuli.Gaussian(np.zeros(3), 1), [1, 4]
    best = im.optimal_population(white, 2, noise=im.noise.Binomial(trials), starts=1, steps=200)
    expected = sum(im.capacity(im.noise.Binomial(each)).bits for each in trials)
    assert best.information.bits == pytest.approx(expected, rel=0.01)
