"""Test the note's formulas and its four conclusions against exact values.

Run `python docs/scripts/note.py [FOLDER]`. It prints the tables of docs/theory.md.
"""

import sys
import warnings
from pathlib import Path

import numpy as np
from scipy import stats

import infomax as im

NORMAL, NARROW = stats.norm(), stats.norm(0, 0.1)
COLOURS = {
    "auto": "black",
    "small-noise": "#0072b2",
    "second-order": "#009e73",
    "peaked": "#d55e00",
}


def bits(encoder, stimulus, method="auto"):
    return im.information(encoder, stimulus, method=method).bits


def cubic(slope, cube=1.0):
    return im.Encoder(1, im.tuning.Polynomial([0, slope, 0, cube]), noise=1e-4)


def limited(encoder, stimulus):
    """Rescale a rising curve so that its rates span 1 over a bounded stimulus."""
    span = np.ptp(encoder.rate(stimulus.support()))
    return im.Encoder(1, lambda u: encoder.tuning(u) / span, noise=encoder.noise)


def sweep(ax, values, build, stimulus, methods, **style):
    for method in methods:
        line = [bits(build(value), stimulus, method) for value in values]
        label = "exact" if method == "auto" else method
        ax.plot(values, line, **{"color": COLOURS[method], "label": label, **style})


def orders(figure):
    """Each error falls with its own power of the noise or of the stimulus's width."""
    by_noise, by_width = figure.subplots(1, 2, sharey=True)
    levels, widths = np.geomspace(3e-4, 0.03, 12), np.geomspace(0.03, 1, 12)

    def errors(cases, method):
        return [abs(bits(*case, method) - bits(*case)) for case in cases]

    smooth = [(im.Encoder(1, noise=level), NORMAL) for level in levels]
    flat = [(im.Encoder(1, "linear", noise=level), stats.uniform()) for level in levels]
    peaked = [(im.Encoder(1, noise=1e-7), stats.norm(1, width)) for width in widths]
    style = {"color": COLOURS["small-noise"]}
    by_noise.loglog(levels, errors(flat, "small-noise"), "--", label="uniform rates: B", **style)
    by_noise.loglog(levels, errors(smooth, "small-noise"), label="small-noise: B²", **style)
    style = {"color": COLOURS["second-order"]}
    by_noise.loglog(levels, errors(smooth, "second-order"), label="second-order: B⁴", **style)
    by_noise.set(xlabel="Noise B", ylabel="Error (bits)")
    own = []
    for case in peaked:
        result = im.information(*case, method="peaked")
        own.append(abs(result.bits - result.terms["second derivative"] - bits(*case)))
    style = {"color": COLOURS["peaked"]}
    by_width.loglog(widths, own, "--", label="without the f″ term: σ²", **style)
    by_width.loglog(widths, errors(peaked, "peaked"), label="peaked: σ⁴", **style)
    by_width.set(xlabel="Width of the stimulus σ")


def conclusions(figure):
    """One panel for each conclusion."""
    gain, slope, third, bump = figure.subplots(2, 2).ravel()
    gains = np.geomspace(0.05, 100, 40)
    methods = ["auto", "small-noise", "peaked"]
    sweep(gain, gains, lambda a: im.Encoder(a, noise=0.01), NORMAL, methods)
    gain.set(title="1. Make A large?", xscale="log", xlabel="A", ylim=(0, 6))

    sweep(slope, np.geomspace(1e-4, 1, 40), cubic, NARROW, methods)
    slope.set(title="2. Make f′ nearly zero?", xscale="log", xlabel="f′(0)", ylim=(0, 16))

    cubes, bounded = np.geomspace(0.1, 1000, 25), stats.truncnorm(-3, 3, scale=0.1)
    sweep(third, 6 * cubes, lambda d: cubic(1, d / 6), bounded, ["auto"], label="unlimited rate")
    style = {"label": "rates span 1", "linestyle": "--"}
    sweep(third, 6 * cubes, lambda d: limited(cubic(1, d / 6), bounded), bounded, ["auto"], **style)
    third.set(title="3. Make f‴ large?", xscale="log", xlabel="f‴(0), with f′(0) = 1")

    tops = np.linspace(0.25, 8, 16)
    three = im.stimuli.Discrete([-1, 0, 1], [1, 2, 1])
    for stimulus, monotone, label, style in (
        (NORMAL, True, "continuous, best of all", "k-"),
        (three, False, "three values, bump allowed", "o"),
        (three, True, "three values, monotone", "k--"),
    ):
        best = [im.optimal_tuning(stimulus, 1.0, max_rate=top, monotone=monotone) for top in tops]
        bump.plot(tops, [optimum.information.bits for optimum in best], style, label=label, ms=4)
    bump.set(title="4. A bump at the likeliest input?", xlabel="Greatest rate / B")
    for ax in figure.axes:
        ax.set_ylabel("Information (bits)")


def tables():
    def row(name, encoder, stimulus):
        values = [bits(encoder, stimulus, m) for m in ("auto", "small-noise", "peaked")]
        print(f"{name:16}", *(f"{value:12.6f}" for value in values))

    print(f"{'bits':16}", *(f"{name:>12}" for name in ("exact", "small-noise", "peaked")))
    row("x ~ N(1, 0.2²)", im.Encoder(1, noise=1e-4), stats.norm(1, 0.2))
    terms = im.information(im.Encoder(1, noise=1e-4), stats.norm(1, 0.2), method="peaked").terms
    own = sum(terms.values()) - terms["second derivative"]
    print(f"without the f″ term {own:.6f}; as printed {own - 2 * terms['noise entropy']:.2f}")
    for gain in (0.1, 1, 2, 10, 100):
        row(f"A = {gain}", im.Encoder(gain, noise=0.01), NORMAL)
    for slope in (1, 1e-2, 1e-4):
        row(f"f′ = {slope}", cubic(slope), NARROW)
    bounded = stats.truncnorm(-3, 3, scale=0.1)
    for third in (0, 60, 6000):
        free = cubic(1, third / 6)
        held = bits(limited(free, bounded), bounded)
        print(f"f‴ = {third}: {bits(free, bounded):.3f} unlimited, {held:.3f} if rates span 1")
    three = im.stimuli.Discrete([-1, 0, 1], [1, 2, 1])
    for monotone in (True, False):
        best = im.optimal_tuning(three, 1.0, max_rate=2, monotone=monotone)
        print(f"three values, monotone={monotone}: {best.information.bits:.3f}")


def main(folder):
    warnings.simplefilter("ignore", im.ApproximationWarning)  # Leaving the range is the point.
    for draw, height in ((orders, 3.2), (conclusions, 6)):
        figure = im.plot.figure(8, height)
        draw(figure)
        for ax in figure.axes:
            ax.spines[["top", "right"]].set_visible(False)
            ax.legend(frameon=False, fontsize=9)
        figure.savefig(folder / f"note-{draw.__name__}.png")
    tables()


if __name__ == "__main__":
    main(Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parents[1] / "images")
