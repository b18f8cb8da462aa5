"""The thresholds of screening, which the manual quotes."""

from dataclasses import dataclass


@dataclass(frozen=True)
class _Thresholds:
    """Every threshold of screening, with its reason."""

    chance: float = 1e-3
    """How often chance may pass for a finding: a run for a fault, or two glitches for a source."""

    sample: int = 2048
    """Scattered rows that describe the bulk. They put 20 beyond its last percentile."""

    shortest_hold: int = 16
    """One channel is stuck only for this long or longer. Smooth, rounded peaks last a few."""

    row_margin: float = 1.5
    channel_margin: float = 3
    """A run is a fault when it is so many times as long as a geometric tail allows. Real tails are
    heavier, above all at the smooth peaks of one channel."""

    habit: float = 1 / 4
    """What takes this share of a channel is its signal, and neither clipping nor a transient."""

    rest: float = 1 / 20
    """A value that takes this share of the samples may be where the sources fall silent."""

    floor: float = 3
    """If so, it is within this many deviations of the median. A lost packet need not be."""

    fewest_rests: int = 10
    """Padding and a few drop-outs can take that share too, but not in more runs than this."""

    filler: float = 2
    """A filler is over this many times as common as any other row. Where rows repeat by chance,
    several do."""

    fewest_levels: int = 12
    """With fewer distinct values, a channel is a few-valued signal, neither rounded nor clipped."""

    pile: float = 4
    """A rail is this many times as common as the values inside it. A sine's peak is 2.4 times."""

    ample: float = 20
    """Samples for each weight beyond which a faulty channel is worth more than further samples."""

    tails: tuple[float, float] = (0.01, 0.1)
    most_glitches: int = 30
    """The share that is set aside when the bulk is described is the first, or up to the second if
    a short recording needs more to hold so many glitches."""

    ringing: float = 0.03
    """The same share once a filter has made each glitch ring for some tens of samples."""

    spare: int = 12
    """From this many channels on, giving up a component costs the others under a tenth."""

    far: float = 50
    """Deviations within which nothing is a glitch. Blinks and muscle stay within about 30."""

    far_if_long: float = 10
    long: float = 1 / 16
    """An excursion that lasts for this share of the recording is far from the first on. It then has
    several times the variance of any source, and no blink or twitch lasts so long."""

    beyond_tail: float = 5
    """A glitch is also this many times as far out as the tail begins, so busy sources stay in."""

    slack: float = 4
    """What lies beneath a fault is within this many median distances, or within the tail."""

    most_pops: int = 60
    """More jumps of one channel than this are worth a component, as a spiking source is."""

    link: float = 3 / 4
    """A sample continues an excursion if it has moved by less than this share of its distance."""

    trail: float = 1 / 2
    """A transient goes on unseen for this share of its length: a decay from 300 to 5, down to 1."""

    drift: float = 1 / 2
    """A recording drifts if its sixteenths differ by this share of some direction's variance."""

    apart: int = 32
    """Excursions that are closer in time are one fault and its ringing, and not a repetition."""

    reach: float = 12
    """A repetition is no smaller than this many times, which spans the top of a Cauchy sample."""

    cone: float = 1 / 3
    """The sine of the widest angle between two repetitions of one pattern."""


THRESHOLDS = _Thresholds()
