"""`infomax info`, `capacity`, `tuning` and `population`: measure and optimise model neurons."""

from pathlib import Path
from typing import Annotated, Any

import typer

import infomax as im

from . import _options, _output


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
    columns: _options.Columns = None,
    variable: _options.Variable = None,
    decimal: _options.Decimal = None,
    seed: _options.Seed = 0,
    out: _options.Out = None,
    force: _options.Force = False,
    json: _options.Json = False,
) -> None:
    """Measure the information that neurons carry about a stimulus.

    \b
    Examples:
      infomax info norm:0,1 --weights 2 --tuning logistic --noise 0.05
      infomax info gamma:20,0,0.02 --noise 0.001 --method peaked --about mode
      infomax info contrasts.csv --amplitude 30 --noise poisson --out info
      infomax info contrasts.csv --encoder best/result.npz --json
    """
    output = _output.Output(out, force, json, ("information",))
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


def capacity(
    noise: _options.Noise,
    min_rate: _options.MinRate = 0.0,
    max_rate: _options.MaxRate = None,
    mean_rate: _options.MeanRate = None,
    tol: Annotated[float | None, typer.Option(help="The largest gap to accept, in bits.")] = None,
    out: _options.Out = None,
    force: _options.Force = False,
    json: _options.Json = False,
) -> None:
    """Find the most that any neuron can carry within limits on its rate.

    \b
    Examples:
      infomax capacity --noise poisson --max-rate 30
      infomax capacity --noise 1 --max-rate 20 --mean-rate 3 --json
    """
    output = _output.Output(out, force, json, ("levels",))
    model = _options.noise_model(noise)
    result = im.capacity(model, min_rate=min_rate, max_rate=max_rate, mean_rate=mean_rate, tol=tol)
    output.deliver(
        result, "Capacity", lambda: {"levels": _output.picture(im.plot.capacity, result)}
    )


def tuning(
    stimulus: _options.Stimulus,
    noise: _options.Noise,
    min_rate: _options.MinRate = 0.0,
    max_rate: _options.MaxRate = None,
    mean_rate: _options.MeanRate = None,
    family: _options.Family = None,
    monotone: Annotated[bool, typer.Option(help="Allow only rising or falling curves.")] = True,
    polarity: Annotated[str | None, typer.Option(help="on or rising; off or falling.")] = None,
    max_slope: Annotated[float | None, typer.Option(help="For the smooth family.")] = None,
    input_noise: _options.InputNoise = 0.0,
    drive_noise: _options.DriveNoise = 0.0,
    columns: _options.Columns = None,
    variable: _options.Variable = None,
    decimal: _options.Decimal = None,
    seed: _options.Seed = 0,
    out: _options.Out = None,
    force: _options.Force = False,
    json: _options.Json = False,
) -> None:
    """Find the tuning curve that carries the most about a stimulus.

    \b
    Examples:
      infomax tuning contrasts.csv --noise poisson --max-rate 30 --out best
      infomax tuning laplace:0,1 --noise 0.1 --max-rate 1 --family logistic
    """
    output = _output.Output(out, force, json, ("tuning",))
    model = _options.noise_model(noise)
    x = _options.values(_options.source(stimulus, columns, variable, decimal))
    result = im.optimal_tuning(
        x,
        model,
        min_rate=min_rate,
        max_rate=max_rate,
        mean_rate=mean_rate,
        family=family,
        monotone=monotone,
        polarity=polarity,
        max_slope=max_slope,
        input_noise=input_noise,
        drive_noise=drive_noise,
        rng=seed,
    )
    title = f"The best tuning curve for {Path(stimulus).name}"
    output.deliver(result, title, lambda: {"tuning": _output.picture(im.plot.tuning, result, x)})


def population(
    stimulus: Annotated[
        list[str],
        typer.Argument(metavar="STIMULUS...", help="Images, or one table or SciPy distribution."),
    ],
    neurons: Annotated[int, typer.Option(help="How many neurons.")],
    noise: _options.Noise,
    min_rate: _options.MinRate = 0.0,
    max_rate: _options.MaxRate = None,
    mean_rate: _options.MeanRate = None,
    total_rate: Annotated[
        float | None, typer.Option(help="The most that the sum of all rates may average.")
    ] = None,
    max_variance: Annotated[float | None, typer.Option(help="For linear neurons.")] = None,
    input_noise: _options.InputNoise = 0.0,
    drive_noise: _options.DriveNoise = 0.0,
    family: _options.Family = None,
    polarity: Annotated[str | None, typer.Option(help="on, off, or on,off,... per neuron.")] = None,
    filters: Annotated[str, typer.Option(help="free or centre-surround.")] = "free",
    patch: Annotated[int, typer.Option(help="The side of the patches cut from images.")] = 10,
    patches: Annotated[int, typer.Option(help="How many patches to cut.")] = 100_000,
    method: Annotated[
        str, typer.Option(help="auto for the true information, or stochastic for its stand-in.")
    ] = "auto",
    steps: Annotated[int | None, typer.Option(help="Steps of a search that draws samples.")] = None,
    checkpoint: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Save the run here, and resume from it.")
    ] = None,
    device: Annotated[str | None, typer.Option(help="Such as cuda.")] = None,
    columns: _options.Columns = None,
    variable: _options.Variable = None,
    decimal: _options.Decimal = None,
    seed: _options.Seed = 0,
    out: _options.Out = None,
    force: _options.Force = False,
    json: _options.Json = False,
) -> None:
    """Find the filters and curves of the population that carries the most.

    Patches of images are shifted and scaled together to mean 0 and deviation 1, which is the
    unit of --input-noise. Ctrl-C gives the best result so far.

    \b
    Examples:
      infomax population *.png --neurons 36 --noise 2 --input-noise 0.4 --mean-rate 1 --out retina
      infomax population stimuli.csv --neurons 2 --noise poisson --max-rate 5 --polarity on,off
    """
    output = _output.Output(out, force, json, ("filters", "curves", "mosaic"))
    model = _options.noise_model(noise)
    inputs = [_options.source(text, columns, variable, decimal) for text in stimulus]
    shape = None
    if all(getattr(data, "kind", "") == "image" for data in inputs):
        x = im.io.patches([data.values for data in inputs], patch, patches, seed)
        x, shape = (x - x.mean()) / (x.std() or 1), (patch, patch)
    elif len(inputs) == 1:
        x = _options.values(inputs[0])
    else:
        raise im.InputError("Give several files only if all of them are images.")
    result = im.optimal_population(
        x,
        neurons,
        noise=model,
        min_rate=min_rate,
        max_rate=max_rate,
        mean_rate=mean_rate,
        total_rate=total_rate,
        max_variance=max_variance,
        input_noise=input_noise,
        drive_noise=drive_noise,
        family=family,
        polarity=polarity.split(",") if polarity and "," in polarity else polarity,
        filters=filters,
        image_shape=shape,
        method=method,
        steps=steps,
        checkpoint=checkpoint,
        device=device,
        rng=seed,
    )

    def draw() -> dict[str, Any]:
        figures = {
            "filters": _output.picture(im.plot.filters, result, shape),
            "curves": _output.picture(im.plot.tuning, result, x),
        }
        if shape:
            figures["mosaic"] = _output.picture(im.plot.mosaic, result, shape)
        return figures

    output.deliver(result, f"The best population of {neurons} neurons", draw)
