"""Time this checkout beside an earlier commit, and a user's own noise beside a built-in one.

Each version runs in one long-lived process, through the public API and the command line only. They
take turns at each case, and the least time counts. Run it on an idle machine, and repeat a doubtful
case with `--only` and more `--seconds`.
"""

import argparse
import inspect
import json
import os
import re
import subprocess
import sys
import tempfile
import time
import warnings
from contextlib import ExitStack, contextmanager, redirect_stdout
from functools import cache, partial
from pathlib import Path
from unittest import mock

import numpy as np
from scipy import stats

import infomax as im
from tests.mixtures import square_mixture
from tests.reference import capacity as capacities
from tests.reference import information as informations

from . import commands, data, efficiency, population
from .harness import geometric_mean, show, timed
from .ica_inputs import lengthened
from .population_information import bumps, filters, normal

ROOT = Path(__file__).resolve().parents[1]
NORMAL = stats.norm()
MOST_ROUNDS = 15


# Each family yields names and cases. A case prepares its input, and returns the call to time.
def call(function, *arguments, **options):
    """Return a case. Arguments that are `partial` are called first, and their time is left out."""

    def prepare():
        ready = [value() if isinstance(value, partial) else value for value in arguments]
        return partial(function, *ready, **options)

    return prepare


def total_bits(function, rows, **options):
    """Add up the finite answers; an approximation that fails may give an infinite one."""
    bits = np.array([function(*row, **options).bits for row in rows])
    return bits[np.isfinite(bits)].sum()


def draws(*shape):
    return partial(np.random.default_rng(0).normal, size=shape)


def information_cases():
    rows = [(case.encoder, case.stimulus) for case in informations.CASES]
    yield "26 reference neurons", call(total_bits, im.information, rows)

    def sweep(curve, stimulus, input_noise=0):
        levels = np.geomspace(1e-6, 10, 20)
        neurons = [im.Encoder(2, curve, noise=b, input_noise=input_noise) for b in levels]
        return sum(im.information(neuron, stimulus).bits for neuron in neurons)

    yield "20 noises, bump, Student t", call(sweep, "bump", stats.t(3))
    yield "20 noises, own function", call(sweep, lambda u: np.tanh(abs(u - 0.3)), NORMAL)
    yield "20 noises, input noise", call(sweep, "logistic", NORMAL, 0.1)
    yield "20 noises, 10,000 samples", call(sweep, "logistic", draws(10_000))
    yield "1,000,000 samples", call(im.information, im.Encoder(1, noise=1e-4), draws(10**6))


def approximation_cases():
    rows = [
        (c.encoder, c.stimulus) for c in informations.CASES if c.encoder.noise.name == "gaussian"
    ]
    layer = im.Encoder(stats.ortho_group.rvs(16, random_state=0), noise=0.01)
    for method in ("small-noise", "second-order", "peaked"):
        yield f"{method}, 22 neurons", call(total_bits, im.information, rows, method=method)
        yield f"{method}, a layer of 16", call(im.information, layer, normal(16), method=method)


def patches(size, count):
    x = data.patches(size, count)
    return (x - x.mean()) / x.std()


def population_information_cases():
    def layer(neurons, inputs, curve="logistic", gain=1, **noises):
        return im.Encoder(gain * filters(neurons, inputs), curve, **noises)

    turn = stats.ortho_group.rvs(16, random_state=0)
    for name, (encoder, stimulus) in {
        "2 × 2, Sobol points": (layer(2, 2, noise=0.3), normal(2)),
        "16 rotated": (im.Encoder(turn, noise=0.01), normal(16)),
        "64 × 16 mixed": (layer(64, 16, noise=0.1), normal(16)),
        "64 × 64 mixed, A = 10": (layer(64, 64, gain=10, noise=0.01), normal(64)),
        "Laplace sources": (
            layer(16, 16, noise=0.05),
            im.stimuli.Independent([stats.laplace()] * 16),
        ),
        "100 Poisson bumps": (bumps(), normal(1)),
        "100 bumps, drive noise": (bumps(drive_noise=0.3), normal(1)),
        "samples in 2-D": (layer(4, 2, "linear", noise=1e-5), draws(10_000, 2)),
        "36 softplus on patches": (
            layer(36, 100, "softplus", gain=3, noise=2, input_noise=0.4),
            partial(patches, 10, 20_000),
        ),
    }.items():
        yield name, call(im.information, encoder, stimulus)
    yield "stimulus-specific", call(im.stimulus_specific_information, bumps(), NORMAL, [-1, 0, 1])


def capacity_cases():
    def certified(noise, max_rate, mean_rate, *_):
        return im.capacity(noise, max_rate=max_rate, mean_rate=mean_rate, tol=1e-9)

    yield "15 reference values", call(total_bits, certified, capacities.CASES)
    yield "Poisson to 30", call(im.capacity, "poisson", max_rate=30)
    yield "Gaussian to 1,000", call(im.capacity, 1.0, max_rate=1e3)
    yield "Poisson to 1,000,000", call(im.capacity, "poisson", max_rate=1e6)
    yield "Gaussian, mean of 100,000", call(im.capacity, 1.0, mean_rate=1e5)


def tuning_cases():
    def pixels():
        from skimage.data import camera

        return camera().ravel()

    best = partial(call, im.optimal_tuning, max_rate=30)
    for family in (None, "smooth", "equalizer", "binary", "logistic"):
        yield f"{family or 'free'}, normal", best(NORMAL, "poisson", family=family)
    for family in (None, "softplus"):
        yield f"{family or 'free'}, pixels", best(partial(pixels), "poisson", family=family)
    yield "free, input noise", best(NORMAL, "poisson", input_noise=0.3)


def population_cases():
    yield "ON–OFF pair", call(population.pair, 5, ["on", "off"])
    yield "pair with input noise", call(lambda: population.noisy_mixture(False) / np.log(2))
    x, options = partial(patches, 10, 100_000), population.RETINA
    short = population.STAND_IN | {"steps": 300}
    yield "36 on 10 × 10, stand-in", call(im.optimal_population, x, 36, **options | short)
    # The first release maximised the stand-in here, so up to three times as long is allowed.
    yield "36 on 10 × 10, default", call(im.optimal_population, x, 36, **options)
    x = partial(patches, 16, 100_000)
    yield "100 on 16 × 16, default", call(im.optimal_population, x, 100, **options)


def efficiency_cases():
    neurons = cache(efficiency.neurons)

    def prepare(name):
        return partial(neurons()[name].score, 0)

    for name in (
        "Poisson, logistic",
        "Poisson, eight orientations",
        "Gaussian, correlated windows",
        "Negative binomial, bump, windows",
        "Optimal Poisson",
    ):
        yield name, partial(prepare, name)


def ica_cases():
    def mixed(*shape):
        return square_mixture(*shape, seed=0)[0]

    def on_disk():
        np.save("x.npy", mixed(16, 500_000).astype(np.float32))
        return np.load("x.npy", mmap_mode="r")

    def long():
        return lengthened(data.recording("S001").astype(np.float32), 300_000)

    def through_mne(x):
        import mne

        from infomax.mne import ICA

        ICA(20).fit(mne.io.RawArray(1e-6 * x.T, mne.create_info(x.shape[1], 160, "eeg")))

    def through_sklearn(x):
        from infomax.sklearn import InfomaxICA

        InfomaxICA().fit(x)

    shapes = (2, 500), (8, 20_000), (32, 100_000)
    inputs = {f"{n} × {length:,}": partial(mixed, n, length) for n, length in shapes}
    if data.DATA.is_dir():
        inputs |= {f"EEG {name}": partial(data.recording, name) for name in ("arithmetic", "S001")}
        inputs["EEG, 64 × 300,000"] = partial(long)
        yield "through MNE", call(through_mne, inputs["EEG S001"])
    for name, x in inputs.items():
        for tuning in ("extended", "learned"):
            yield f"{tuning}, {name}", call(im.ica, x, tuning=tuning)
    yield "logistic, patches", call(im.ica, partial(data.patches, 8, 30_000), tuning="logistic")
    yield "extended, on disk", call(im.ica, partial(on_disk), tuning="extended")
    yield "screening", call(im.screen, partial(mixed, 32, 300_000))
    yield "through scikit-learn", call(through_sklearn, inputs["8 × 20,000"])


def command_cases():
    def run(*words):
        """Return the first amount of bits that the command prints."""
        done = subprocess.run([*commands.INFOMAX, *words], capture_output=True, text=True)
        if done.returncode:
            raise RuntimeError(done.stderr.strip())
        amount = re.search(r"(\d+\.\d+)( ± \S+)? bits", done.stdout)
        return float(amount[1]) if amount else None

    def fitted():
        run("ica", commands.EDF, "--tuning", "extended", "--out", "fit", "--force")
        return "fit"

    def table():
        values = np.random.default_rng(0).laplace(size=(30_000, 64)).round(4)
        im.io.write_table("x.csv", {f"E{n}": column for n, column in enumerate(values.T)})
        return "x.csv"

    yield "--help", call(run, "--help")
    yield "capacity", call(run, "capacity", "--noise", "poisson", "--max-rate", "30")
    yield "info", call(run, "info", "norm", "--noise", "0.1")
    yield "reading a CSV, in Python", call(im.io.read, partial(table))
    if data.DATA.is_dir():
        out = "--out", "new", "--force"
        yield "ica, EDF", call(run, "ica", commands.EDF)
        yield "ica, CSV, with a report", call(run, "ica", commands.CSV, "--sfreq", "128", *out)
        yield "clean, EDF", call(run, "clean", partial(fitted), commands.EDF, "--remove", "0", *out)


FAMILIES = {
    "information": information_cases,
    "approximations": approximation_cases,
    "population_information": population_information_cases,
    "capacity": capacity_cases,
    "tuning": tuning_cases,
    "population": population_cases,
    "efficiency": efficiency_cases,
    "ica": ica_cases,
    "commands": command_cases,
}


def all_cases():
    return {f"{family}: {name}": case for family in FAMILIES for name, case in FAMILIES[family]()}


def bits_of(result):
    if isinstance(result, float):
        return result
    result = getattr(result, "information", result)
    bits = getattr(result, "bits", getattr(result, "mir", None))
    return None if bits is None else float(np.mean(bits))


def serve(source):
    """Time each case that is named on the standard input, and answer with a line of JSON."""
    assert Path(im.__file__).is_relative_to(source), f"{im.__file__} is not in {source}"
    for name in im.__all__:  # Loads the modules.
        getattr(im, name)
    cases, current, run = all_cases(), None, None
    for name in map(str.strip, sys.stdin):
        try:
            with redirect_stdout(sys.stderr):
                if name != current:
                    run, current = cases[name](), name
                seconds, result = timed(run)
            answer = {"seconds": seconds, "bits": bits_of(result)}
        except Exception as error:  # One broken case should not cost the whole table.
            answer = {"error": f"{type(error).__name__}: {error}"}
        print(json.dumps(answer), flush=True)


@contextmanager
def worker(source):
    """Yield a function that times one case once, on the infomax in `source`."""
    paths = os.pathsep.join([str(source), str(ROOT)])
    settings = {"PYTHONPATH": paths, "INFOMAX_DATA": str(data.DATA.resolve())}
    with (
        tempfile.TemporaryDirectory() as folder,
        subprocess.Popen(
            [sys.executable, "-m", "benchmarks.release", "--serve", source],
            cwd=folder,
            env=os.environ | settings | {"MNE_LOGGING_LEVEL": "error"},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            encoding="utf-8",
        ) as process,
    ):

        def ask(name):
            print(name, file=process.stdin, flush=True)
            return json.loads(process.stdout.readline())

        yield ask


def race(name, workers, seconds):
    """Return each worker's quickest answer, or its error. They take turns to go first."""
    answers, spent = {ask: [] for ask in workers}, 0
    for turn in range(MOST_ROUNDS):
        for ask in reversed(workers) if turn % 2 else workers:
            answers[ask].append(ask(name))
            spent += answers[ask][-1].get("seconds", np.inf)
        if spent > seconds:
            break
    return [min(own, key=lambda answer: answer.get("seconds", 0)) for own in answers.values()]


def against_commit(commit, names, seconds):
    rows, ratios = [], {}
    with tempfile.TemporaryDirectory() as folder:
        archive = subprocess.check_output(["git", "archive", commit, "src"], cwd=ROOT)
        subprocess.run(["tar", "-x"], input=archive, cwd=folder, check=True)
        with worker(Path(folder, "src")) as old, worker(ROOT / "src") as new:
            for name in names:
                print(name, file=sys.stderr)
                then, now = answers = race(name, [old, new], seconds)
                if "seconds" in then and "seconds" in now:
                    ratios[name] = now["seconds"] / then["seconds"]
                times = [answer.get("seconds", "") for answer in answers]
                rows.append([name, *times, ratios.get(name, "FAILED"), *map(outcome, answers)])
    header = ["Case", "Then, s", "Now, s", "Now ÷ then", "Then, bits", "Now, bits"]
    show(f"This checkout beside {commit}; ICA's bits are its `mir`", header, rows)
    if ratios:
        worst = max(ratios, key=ratios.get)
        mean = geometric_mean([*ratios.values()])
        print(f"Worst ratio: {ratios[worst]:.2f} ({worst}). Geometric mean: {mean:.2f}.")
    if len(ratios) < len(names):
        print(f"{len(names) - len(ratios)} cases failed.")


def outcome(answer):
    if "error" in answer:
        return answer["error"][:40]
    return "" if answer["bits"] is None else f"{answer['bits']:.8g}"


def verbs(noise):
    """Return a call of every verb, on rates from 1 to 20."""
    limits, rng = {"min_rate": 1, "max_rate": 20}, np.random.default_rng(0)
    curve = im.tuning.Logistic(amplitude=19, baseline=1)
    cells = partial(im.Encoder, tuning=curve, noise=noise)
    one, blurred, pair = cells(2), cells(2, drive_noise=0.3), cells([[2], [-1]])
    x = rng.normal(size=5000)
    return {
        "information, one neuron": partial(im.information, one, NORMAL),
        "information, drive noise": partial(im.information, blurred, NORMAL),
        "information, samples": partial(im.information, one, x),
        "information, two neurons": partial(im.information, pair, NORMAL),
        "information, 6 × 4": partial(
            im.information, cells(filters(6, 4)), normal(4), precision=0.1
        ),
        "response_density": partial(im.response_density, one, NORMAL),
        "fisher_information": partial(im.fisher_information, blurred, [-1, 0, 1]),
        "stimulus_specific_information": partial(im.stimulus_specific_information, blurred, NORMAL),
        "capacity": partial(im.capacity, noise, **limits),
        "optimal_tuning": partial(im.optimal_tuning, NORMAL, noise, family="logistic", **limits),
        "optimal_population": partial(
            im.optimal_population, NORMAL, 2, noise=noise, family="logistic", starts=1, **limits
        ),
        "efficiency": partial(im.efficiency, x, one.respond(x, rng), noise=noise),
    }


def seconds_inside(kind, run):
    """Return the seconds of `run()`, and those of them spent in the methods that `kind` defines."""
    inside, depth = 0.0, 0

    def clocked(method):
        def wrapper(*arguments, **options):
            nonlocal inside, depth
            start, depth = time.perf_counter(), depth + 1
            try:
                return method(*arguments, **options)
            finally:
                depth -= 1
                if not depth:  # One method may call another.
                    inside += time.perf_counter() - start

        return wrapper

    with ExitStack() as patched:
        for name, method in list(vars(kind).items()):
            if inspect.isfunction(method) and not name.startswith("__"):
                patched.enter_context(mock.patch.object(kind, name, clocked(method)))
        return timed(run)[0], inside


def own_noise(word, seconds):
    """Gamma noise stands beside the Gaussian noise that tells as many rates apart."""
    from tests.custom import Gamma, OwnPoisson

    span = np.ptp(Gamma().stabilise(np.array([1.0, 20.0])))
    rows = []
    for own, usual in (OwnPoisson(), im.noise.Poisson()), (Gamma(), im.noise.Gaussian(19 / span)):
        for (verb, run), built_in in zip(verbs(own).items(), verbs(usual).values(), strict=True):
            name = f"own noise: {type(own).__name__}, {verb}"
            if word in name:
                print(name, file=sys.stderr)
                rows.append([name, *beside(type(own), run, built_in, seconds)])
    if rows:
        header = ["Case", "Built-in, s", "Own, s", "In its methods, s", "The rest ÷ built-in"]
        show("A user's own noise (target: at most 5)", header, rows)


def beside(kind, run, built_in, seconds):
    rounds = []
    while len(rounds) < MOST_ROUNDS and sum(usual + own for usual, own, _ in rounds) <= seconds:
        try:
            rounds.append((timed(built_in)[0], *seconds_inside(kind, run)))
        except Exception as error:
            return "", "", "", f"FAILED: {type(error).__name__}: {error}"[:60]
    usual, (_, own, inside) = min(rounds)[0], min(rounds, key=lambda times: times[1])
    return usual, own, inside, (own - inside) / usual


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("commit", nargs="?", default="1943696")
    parser.add_argument("--only", default="", metavar="WORD", help="a part of the cases' names")
    parser.add_argument("--seconds", type=float, default=2, help="repeat each case for this long")
    parser.add_argument("--serve", help=argparse.SUPPRESS)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    if options.serve:
        serve(options.serve)
        return
    if not data.DATA.is_dir():
        print("The cases on real recordings are left out; set INFOMAX_DATA.", file=sys.stderr)
    if names := [name for name in all_cases() if options.only in name]:
        against_commit(options.commit, names, options.seconds)
    own_noise(options.only, options.seconds / 2)


if __name__ == "__main__":
    main()
