"""Every Python example of the manual runs, and prints the numbers that its comments quote.

A comment beside a statement that prints, or on the lines just below it, quotes its output: each
number must be printed, in that order, to the digits given. "under 1e-6" quotes a bound. A number
that follows a phrase of `TRUTHS` is not printed, and is worked out here instead.
"""

import ast
import contextlib
import io
import re
import tokenize
from decimal import Decimal
from pathlib import Path

import numpy as np
import pytest
from matplotlib import pyplot
from scipy import stats

from tests.reference.derive import derive_capacity, derive_information

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
PAGES = {
    path.name: blocks
    for path in [*ROOT.glob("*.md"), *(ROOT / "docs").glob("*.md")]
    if (blocks := BLOCK.findall(path.read_text(encoding="utf-8")))
}
NUMBER = r"(?<![\w.])-?\d+(?:,\d{3})*(?:\.\d*)?(?:e[-+]?\d+)?"


def true_ratio():
    """The neuron's mean rate of 5 is above that of the best code, so it sets no limit."""
    nats = derive_information(stats.norm(), 2, "logistic", 10, "poisson")
    return nats / derive_capacity("poisson", 10, None).upper


TRUTHS = {
    ("efficiency.md", "The true ratio is"): true_ratio,
    ("information.md", "The truth is"): lambda: np.log2(1 + 1 / 1e-4**2) / 2,
    ("tuning.md", "against a capacity of"): lambda: derive_capacity(0.1, 1, None).upper / np.log(2),
}


def rounds_to(value, quoted):
    quoted = Decimal(quoted.replace(",", ""))
    return abs(Decimal(value) - quoted) <= Decimal("0.5").scaleb(quoted.as_tuple().exponent)


def misquoted(comment, output):
    """Return the first number of the comment that the output lacks, or None."""
    printed = (float(number.replace(",", "")) for number in re.findall(NUMBER, output))
    for under, quoted in re.findall(f"(under )?({NUMBER})", comment):
        if under:
            found = next(printed, np.inf) < float(quoted)
        else:
            found = any(rounds_to(value, quoted) for value in printed)
        if not found:
            return quoted
    return None


def statements(block):
    """Yield each statement, with the comments within it and just below it."""
    tokens = tokenize.generate_tokens(io.StringIO(block).readline)
    comments = {token.start[0]: token.string for token in tokens if token.type == tokenize.COMMENT}
    lines = [*block.splitlines(), ""]
    for statement in ast.parse(block).body:
        last = statement.end_lineno
        while lines[last].lstrip().startswith("#"):
            last += 1
        own = [comments[line] for line in range(statement.lineno, last + 1) if line in comments]
        yield ast.Module([statement], []), " ".join(own)


def check_comment(page, comment, output):
    for (own_page, phrase), truth in TRUTHS.items():
        if own_page == page and (claim := re.search(f"{phrase} ({NUMBER})", comment)):
            assert rounds_to(truth(), claim[1]), f"{claim[0]}, but it is {truth()}"
            comment = comment.replace(claim[0], "")
    wrong = misquoted(comment, output)
    assert wrong is None, f"{wrong} of {comment!r} is not in {output!r}"


@pytest.mark.parametrize("page", sorted(PAGES))
def test_examples_run_and_print_what_they_quote(page, tmp_path, monkeypatch, request):
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "__main__"}
    for number, block in enumerate(PAGES[page], start=1):
        if re.search("[\"']data/", block) and not Path("data").exists():
            Path("data").symlink_to(request.getfixturevalue("data"))
        for statement, comment in statements(block):
            with contextlib.redirect_stdout(io.StringIO()) as output:
                exec(compile(statement, f"{page}, example {number}", "exec"), namespace)
            if output.getvalue():
                check_comment(page, comment, output.getvalue())
    pyplot.close("all")
    assert any("infomax" in repr(value) for value in namespace.values()), "uses no infomax"


@pytest.mark.parametrize(
    ("comment", "wrong"),
    [
        ("# 1.856, under 1e-6, and 10,000 for Fp1.", None),
        ("# 1.85", "1.85"),
        ("# 1.8560", "1.8560"),
        ("# -1.856", "-1.856"),
        ("# 1.856, under 1e-7", "1e-7"),
        ("# 10000, 1.856", "1.856"),
    ],
)
def test_a_wrong_quotation_is_noticed(comment, wrong):
    assert misquoted(comment, "1.856271 3e-07 [10000.]") == wrong


def test_each_truth_is_still_quoted():
    for page, phrase in TRUTHS:
        assert phrase in "".join(PAGES[page])
