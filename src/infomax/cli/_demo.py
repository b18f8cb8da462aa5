"""`infomax demo`."""

from pathlib import Path
from typing import Annotated, Any

import typer

import infomax as im

from . import _options, _output

_PATCH, _PATCHES, _CONTRASTS, _MAX_RATE = 10, 40_000, 20_000, 30


def demo(
    out: Annotated[
        Path, typer.Option(metavar="DIR", help="Folder for the pictures and the report.")
    ] = Path("infomax-demo"),
    force: _options.Force = False,
    json: _options.Json = False,
) -> None:
    """Learn filters and a tuning curve from photographs, offline.

    \b
    Examples:
      infomax demo
      infomax demo --out pictures --force
    """
    output = _output.Output(out, force, json, ("filters", "tuning"))
    photographs = im.io.sample_photographs()
    patches = im.io.patches(photographs, _PATCH, _PATCHES)
    # Without its own mean a patch has one dimension fewer, and its filters see only contrast.
    fit = im.ica(patches - patches.mean(axis=1, keepdims=True), tuning="logistic")

    contrasts = im.io.contrasts(photographs, _CONTRASTS)
    noise = im.noise.Poisson()
    ramp = im.tuning.Spline([contrasts.min(), contrasts.max()], [0, _MAX_RATE])  # type: ignore[arg-type]
    before = im.information(im.Encoder(1, ramp, noise=noise), contrasts)
    best = im.optimal_tuning(contrasts, noise, max_rate=_MAX_RATE)

    def draw() -> dict[str, Any]:
        return {
            "filters": _output.picture(im.plot.filters, fit, (_PATCH, _PATCH)),
            "tuning": _output.picture(im.plot.tuning, best, contrasts),
        }

    figures = {
        "filters_gain_bits": fit.mir,
        "before_bits": before.bits,
        "after_bits": best.information.bits,
        "gap_bits": best.gap,
    }
    text = (
        f"{fit.n_components} filters from {_PATCHES:,} patches of {_PATCH} × {_PATCH} pixels\n"
        f"  They carry {fit.mir:.2f} bits more per patch than its principal components.\n"
        f"One neuron with up to {_MAX_RATE} Poisson spikes, on {_CONTRASTS:,} contrasts\n"
        f"  Before, with a straight curve: {before.bits:.3f} ± {before.error:.3f} bits\n"
        f"  After, with the best curve:    {best.information.bits:.3f} ± "
        f"{best.information.error:.3f} bits\n"
        f"  No curve can carry more than {best.gap:.2g} bits above that."
    )
    _output.show(figures if json else text, json)
    output.write(best, "infomax on photographs", draw, text)
