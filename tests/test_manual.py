import re
from pathlib import Path

import pytest
from matplotlib import pyplot

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
PAGES = {
    path.name: blocks
    for path in [*ROOT.glob("*.md"), *(ROOT / "docs").glob("*.md")]
    if (blocks := BLOCK.findall(path.read_text(encoding="utf-8")))
}


@pytest.mark.parametrize("page", sorted(PAGES))
def test_examples_run(page, tmp_path, monkeypatch, request):
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "__main__"}
    for number, block in enumerate(PAGES[page], start=1):
        if re.search("[\"']data/", block) and not Path("data").exists():
            Path("data").symlink_to(request.getfixturevalue("data"))
        exec(compile(block, f"{page}, example {number}", "exec"), namespace)
    pyplot.close("all")
    assert any("infomax" in repr(value) for value in namespace.values()), "uses no infomax"
