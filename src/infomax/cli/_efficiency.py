"""`infomax efficiency`."""

from pathlib import Path
from typing import Annotated, Any

import typer

import infomax as im

from . import _options, _output


def efficiency(
    file: Annotated[
        Path, typer.Argument(metavar="FILE", help="A table of trials, or a stimulus over time.")
    ],
    response: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="The column of FILE with the responses.")
    ] = None,
    spikes: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Spike times, in place of --response.")
    ] = None,
    width: Annotated[
        float | None, typer.Option(help="The bin for counting spikes, in the unit of their times.")
    ] = None,
    history: Annotated[
        float, typer.Option(help="How far a window reaches before its bin; cover the latency.")
    ] = 0.0,
    resolution: Annotated[
        float | None, typer.Option(help="The step within a window; by default --width.")
    ] = None,
    sfreq: Annotated[
        float | None,
        typer.Option(help="Stimulus samples per unit of time, if FILE has no time column."),
    ] = None,
    log: Annotated[bool, typer.Option("--log", help="Use the stimulus's logarithm.")] = False,
    noise: Annotated[
        str | None,
        typer.Option(metavar="MODEL", help="A kind to fit, such as poisson. Chosen by default."),
    ] = None,
    min_rate: Annotated[float | None, typer.Option(help="The lowest rate; 0 for counts.")] = None,
    max_rate: Annotated[float | None, typer.Option(help="By default the fitted peak.")] = None,
    mean_rate: Annotated[float | None, typer.Option(help="By default the neuron's own.")] = None,
    columns: _options.Columns = None,
    variable: _options.Variable = None,
    decimal: _options.Decimal = None,
    seed: _options.Seed = 0,
    out: _options.Out = None,
    force: _options.Force = False,
    json: _options.Json = False,
) -> None:
    """Score how close a recorded neuron comes to its capacity.

    Rates are in responses, or spikes, per trial or bin. Spike times, --width, --history and
    --resolution share the unit of FILE's time column.

    \b
    Examples:
      infomax efficiency trials.csv --columns contrast --response count --out score
      infomax efficiency sound.txt --spikes spikes.txt --width 2 --history 15 --resolution 0.5
    """
    output = _output.Output(out, force, json, ("efficiency",))
    if (response is None) == (spikes is None):
        raise im.InputError("Give either --response COLUMN or --spikes FILE.")
    options: dict[str, Any] = {"variable": variable, "decimal": decimal}
    if response is not None:
        if width or history or resolution or sfreq:
            raise im.InputError("--width, --history, --resolution and --sfreq are for --spikes.")
        answers = im.io.read(file, [response], **options)
        if len(answers.names) != 1:
            raise im.InputError(f"--response takes one column, not {response}.")
        x = _options.read_stimulus(file, columns, response=answers.names[0], **options).values
        x, responses = _logarithm(x) if log else x, answers.values[:, 0]
    elif width is None:
        raise im.InputError(
            "Give --width, the bin in which to count spikes, in their unit of time."
        )
    else:
        data = _options.read_stimulus(file, columns, timed=sfreq is None, **options)
        rate = sfreq or (data.sfreq if data.time is None else None)
        if rate is None and data.time is None:
            raise im.InputError(f"{file} has no time column; give --sfreq.")
        x, responses = im.bin_recording(
            _spike_times(Path(str(spikes)), decimal),
            _logarithm(data.values) if log else data.values,
            width=width,
            sampling_rate=rate,
            times=None if rate else data.time,
            history=history,
            resolution=resolution,
        )
    result = im.efficiency(
        x,
        responses,
        noise=noise if noise is None or noise in im.noise.MODELS else _options.noise_model(noise),
        min_rate=min_rate,
        max_rate=max_rate,
        mean_rate=mean_rate,
        rng=seed,
    )
    if spikes and not history:
        _output.tell("Without --history, a response that lags behind the stimulus is missed.")

    def draw() -> dict[str, Any]:
        if result.encoder.n_inputs == 1:
            return {"efficiency": _output.picture(im.plot.efficiency, result)}
        figure = im.plot.figure(10, 3.8)
        left, right = figure.subplots(1, 2)
        im.plot.efficiency(result, ax=left)
        im.plot.filters(result, ax=right)
        return {"efficiency": figure}

    output.deliver(result, f"Efficiency of {(spikes or file).name}", draw)


def _spike_times(path: Path, decimal: str | None) -> Any:
    data = im.io.read(path, signals_only=False, decimal=decimal)
    if min(data.values.shape) > 1 or data.skipped:
        raise im.InputError(
            f"{path.name} has the columns {', '.join([*data.names, *data.skipped][:12])}; "
            "give a file with only the spike times of one neuron."
        )
    return data.values.ravel()


def _logarithm(x: Any) -> Any:
    import numpy as np

    if (x <= 0).any():
        raise im.InputError(f"--log needs a positive stimulus, but it reaches {x.min():g}.")
    return np.log(x)
