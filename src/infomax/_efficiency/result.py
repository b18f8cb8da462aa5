"""The result of comparing a recorded neuron with the best possible one."""

from collections.abc import Mapping
from dataclasses import dataclass

from .._core.checks import Array
from .._core.results import Information, Result
from .._encoder import Encoder
from .._optimise.optimum import Optimum


@dataclass(frozen=True, eq=False, repr=False)
class Efficiency(Result):
    """How much of its capacity a neuron uses. Every amount of information is in bits per trial.

    Attributes:
        ratio: The information over the capacity, or None if the recording cannot tell.
        interval: Holds the true ratio with 95% confidence.
        reason: Why there is no ratio.
        information: What the fitted model carries, scored on trials that it was not fitted to.
        capacity: The most that any curve could carry with this noise and these limits.
        encoder: The fitted neuron. Its drive has mean 0 and deviation 1 over the recording.
            A neuron whose rate falls with the stimulus has negative weights and a rising curve.
        optimum: The best rising curve of that same drive.
        min_rate: The least rate that the capacity allows.
        max_rate: The greatest.
        mean_rate: The greatest mean rate.
        drive: The mean drive in each of about 20 bins of trials.
        mean_response: The mean response in each bin.
        response_error: Its standard error.
        bin_shares: The share of the trials in each bin.
        noise_scores: The held-out log-likelihood of each noise model, less the chosen one's.
        converged: False if the fit or the capacity stopped early.
        notes: What was fitted, and anything else needed to read the result.
    """

    ratio: float | None
    interval: tuple[float, float] | None
    reason: str | None
    information: Information
    capacity: float | None
    encoder: Encoder
    optimum: Optimum | None
    min_rate: float
    max_rate: float
    mean_rate: float
    drive: Array
    mean_response: Array
    response_error: Array
    bin_shares: Array
    noise_scores: Mapping[str, float]
    converged: bool
    notes: tuple[str, ...] = ()

    def _summary(self) -> list[str]:
        if self.ratio is None or self.interval is None:
            lines = [f"Efficiency: no ratio. {self.reason}"]
        else:
            low, high = self.interval
            lines = [f"Efficiency: {self.ratio:.3f} (95% interval {low:.3f} to {high:.3f})"]
        lines += self.information._summary()
        if self.capacity is not None:
            lines.append(
                f"Capacity: {self.capacity:.4g} bits for rates from {self.min_rate:.4g} to "
                f"{self.max_rate:.4g}, with a mean of at most {self.mean_rate:.4g}"
            )
        lines.append(f"Noise: {self.encoder.noise!r}")
        return lines + list(self.notes) + ([] if self.converged else ["Did not converge"])
