"""The blink and the heartbeat of a real recording, as the report shows them."""

import io
import os
import sys
from pathlib import Path

from PIL import Image

import infomax as im

ROOT = Path(__file__).parents[2]
folder = Path(sys.argv[1]) if len(sys.argv) > 1 else ROOT / "docs" / "images"
path = Path(os.environ.get("INFOMAX_DATA", ROOT.parent / "shared" / "data")) / "eeg-motor"
if not path.is_dir():
    print("The real recordings are absent, so cleaning.png stays as it is; set INFOMAX_DATA.")
    sys.exit()

data = im.io.read(path / "S001R03.edf")
prepared = im.io.prepare(data)
fit = im.ica(prepared.values[:], bad=prepared.screening, channels=data.names)
found = im.io.suggest(fit, prepared, im.io.positions(data))
numbers = [next(s.component for s in found if s.kind == kind) for kind in ("blink", "heartbeat")]
pictures = list(im.plot.component_pictures(fit, prepared.excerpt, sfreq=data.sfreq))
top, bottom = (Image.open(io.BytesIO(pictures[number])) for number in numbers)
both = Image.new("RGB", (top.width, 2 * top.height))
both.paste(top, (0, 0))
both.paste(bottom, (0, top.height))
both.save(folder / "cleaning.png", optimize=True)
