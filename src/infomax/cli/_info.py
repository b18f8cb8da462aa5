"""`infomax info`."""

from pathlib import Path
from typing import Annotated, Any

import typer

import infomax as im

from . import _common, _options


def info(
    stimulus: _options.Stimulus,
    noise: _options.OptionalNoise = None,
    weights: Annotated[
        str, typer.Option(metavar="A", help="A number, a row 1,2, rows '1,2;3,4', or a file.")
    ] = "1",
    tuning: Annotated[
        str, typer.Option(metavar="CURVE", help="Such as tanh, naka_rushton:2 or polynomial:0,1,1.")
    ] = "logistic",
    amplitude: Annotated[float, typer.Option(help="Scales the curve.")] = 1.0,
    baseline: Annotated[float, typer.Option(help="Is added to the curve.")] = 0.0,
    bias: Annotated[str, typer.Option(metavar="b", help="A number, or one per neuron.")] = "0",
    input_noise: _options.InputNoise = 0.0,
    drive_noise: _options.DriveNoise = 0.0,
    encoder: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="A saved encoder or result, in place of those options."),
    ] = None,
    method: Annotated[
        str, typer.Option(help="auto, quadrature, monte-carlo, small-noise, second-order, peaked.")
    ] = "auto",
    about: Annotated[
        str | None, typer.Option(metavar="POINT", help="For peaked: mean, mode, or numbers.")
    ] = None,
    precision: Annotated[float | None, typer.Option(help="The error to reach, in bits.")] = None,
    columns: _common.Columns = None,
    variable: _options.Variable = None,
    decimal: _options.Decimal = None,
    seed: _common.Seed = 0,
    out: _common.Out = None,
    force: _common.Force = False,
    json: _common.Json = False,
) -> None:
    """Measure the information that neurons carry about a stimulus.

    \b
    Examples:
      infomax info norm:0,1 --weights 2 --tuning logistic --noise 0.05
      infomax info gamma:20,0,0.02 --noise 0.001 --method peaked --about mode
      infomax info contrasts.csv --amplitude 30 --noise poisson --out info
      infomax info contrasts.csv --encoder best/result.npz --json
    """
    output = _common.Output(out, force, json, ("information",))
    if encoder:
        described = (noise, weights, tuning, amplitude, baseline, bias, input_noise, drive_noise)
        if described != (None, "1", "logistic", 1, 0, "0", 0, 0):
            raise im.InputError(
                "--encoder holds the whole model; drop the options that describe it."
            )
        saved = im.load(encoder)
        neurons = getattr(saved, "encoder", saved)
        if not isinstance(neurons, im.Encoder):
            raise im.InputError(f"{encoder} holds a {type(saved).__name__}, with no encoder.")
    elif noise is None:
        raise im.InputError("Give --noise, as in --noise 0.1 or --noise poisson, or --encoder.")
    else:
        neurons = im.Encoder(
            _matrix(weights, decimal),
            _options.curve(tuning, amplitude=amplitude, baseline=baseline),
            noise=_options.noise_model(noise),
            bias=_options.numbers(bias, "--bias"),
            input_noise=input_noise,
            drive_noise=drive_noise,
        )
    x = _options.values(_options.source(stimulus, columns, variable, decimal))
    point = about if about is None or about.isalpha() else _options.numbers(about, "--about")
    result = im.information(neurons, x, method=method, precision=precision, about=point, rng=seed)

    def draw() -> dict[str, Any]:
        figure = im.plot.figure(10, 3.8)
        left, right = figure.subplots(1, 2)
        im.plot.tuning(neurons, x, ax=left)
        if neurons.matrix.size == 1 and not result.terms and neurons.noise != im.noise.Gaussian(0):
            im.plot.density(im.response_density(neurons, x), ax=right)
            right.set_title(f"{result.bits:.4f} bits")
        else:
            im.plot.information(result, ax=right)
        return {"information": figure}

    output.deliver(result, f"Information about {Path(stimulus).name}", draw)


def _matrix(text: str, decimal: str | None) -> Any:
    if Path(text).suffix[1:].isalpha():
        return im.io.read(text, signals_only=False, decimal=decimal).values
    return [_options.numbers(row, "--weights") for row in text.split(";")]
