"""`infomax capacity`, `infomax tuning` and `infomax population`."""

from pathlib import Path
from typing import Annotated, Any

import typer

import infomax as im

from . import _common, _options


def capacity(
    noise: _options.Noise,
    min_rate: _options.MinRate = 0.0,
    max_rate: _options.MaxRate = None,
    mean_rate: _options.MeanRate = None,
    tol: Annotated[float | None, typer.Option(help="The largest gap to accept, in bits.")] = None,
    out: _common.Out = None,
    force: _common.Force = False,
    json: _common.Json = False,
) -> None:
    """Find the most that any neuron can carry within limits on its rate.

    \b
    Examples:
      infomax capacity --noise poisson --max-rate 30
      infomax capacity --noise 1 --max-rate 20 --mean-rate 3 --json
    """
    output = _common.Output(out, force, json, ("levels",))
    model = _options.noise_model(noise)
    result = im.capacity(model, min_rate=min_rate, max_rate=max_rate, mean_rate=mean_rate, tol=tol)
    output.deliver(
        result, "Capacity", lambda: {"levels": _common.picture(im.plot.capacity, result)}
    )


def tuning(
    stimulus: _options.Stimulus,
    noise: _options.Noise,
    min_rate: _options.MinRate = 0.0,
    max_rate: _options.MaxRate = None,
    mean_rate: _options.MeanRate = None,
    family: _options.Family = None,
    monotone: Annotated[bool, typer.Option(help="Allow only rising or falling curves.")] = True,
    polarity: Annotated[str | None, typer.Option(help="on for rising, off for falling.")] = None,
    max_slope: Annotated[float | None, typer.Option(help="For the smooth family.")] = None,
    input_noise: _options.InputNoise = 0.0,
    drive_noise: _options.DriveNoise = 0.0,
    columns: _common.Columns = None,
    variable: _options.Variable = None,
    decimal: _options.Decimal = None,
    seed: _common.Seed = 0,
    out: _common.Out = None,
    force: _common.Force = False,
    json: _common.Json = False,
) -> None:
    """Find the tuning curve that carries the most about a stimulus.

    \b
    Examples:
      infomax tuning contrasts.csv --noise poisson --max-rate 30 --out best
      infomax tuning laplace:0,1 --noise 0.1 --max-rate 1 --family logistic
    """
    output = _common.Output(out, force, json, ("tuning",))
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
    output.deliver(result, title, lambda: {"tuning": _common.picture(im.plot.tuning, result, x)})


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
    max_variance: Annotated[float | None, typer.Option(help="For linear neurons.")] = None,
    input_noise: _options.InputNoise = 0.0,
    drive_noise: _options.DriveNoise = 0.0,
    family: _options.Family = None,
    polarity: Annotated[str | None, typer.Option(help="on, off, or on,off,... per neuron.")] = None,
    filters: Annotated[str, typer.Option(help="free or centre-surround.")] = "free",
    patch: Annotated[int, typer.Option(help="The side of the patches cut from images.")] = 10,
    patches: Annotated[int, typer.Option(help="How many patches to cut.")] = 100_000,
    steps: Annotated[int | None, typer.Option(help="Steps of the stochastic optimiser.")] = None,
    checkpoint: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Save the run here, and resume from it.")
    ] = None,
    device: Annotated[str | None, typer.Option(help="Such as cuda.")] = None,
    columns: _common.Columns = None,
    variable: _options.Variable = None,
    decimal: _options.Decimal = None,
    seed: _common.Seed = 0,
    out: _common.Out = None,
    force: _common.Force = False,
    json: _common.Json = False,
) -> None:
    """Find the filters and curves of the population that carries the most.

    Patches of images are shifted and scaled together to mean 0 and deviation 1, which is the
    unit of --input-noise. Ctrl-C gives the best result so far.

    \b
    Examples:
      infomax population *.png --neurons 36 --noise 2 --input-noise 0.4 --mean-rate 1 --out retina
      infomax population stimuli.csv --neurons 2 --noise poisson --max-rate 5 --polarity on,off
    """
    output = _common.Output(out, force, json, ("filters", "curves", "mosaic"))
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
        max_variance=max_variance,
        input_noise=input_noise,
        drive_noise=drive_noise,
        family=family,
        polarity=polarity.split(",") if polarity and "," in polarity else polarity,
        filters=filters,
        image_shape=shape,
        steps=steps,
        checkpoint=checkpoint,
        device=device,
        rng=seed,
    )

    def draw() -> dict[str, Any]:
        figures = {
            "filters": _common.picture(im.plot.filters, result, shape),
            "curves": _common.picture(im.plot.tuning, result, x),
        }
        if shape:
            figures["mosaic"] = _common.picture(im.plot.mosaic, result, shape)
        return figures

    output.deliver(result, f"The best population of {neurons} neurons", draw)
