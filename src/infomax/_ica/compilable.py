"""The way into `compiled`, which is imported only when a pass is large enough to need it."""

from collections.abc import Callable
from typing import Any

import numpy as np

from .backend import Block, Sums


def can_compile() -> bool:
    """Say whether this process may compile passes. Asking loads LLVM."""
    from . import compiled

    return compiled.can_compile()


class Compilable:
    """A function of blocks that is traced on first use. It is pickled without its machine code."""

    terms: Callable[[Block], Sums]

    def _job(self, n_rows: int, precise: bool) -> Any:
        if "_compiled_job" not in vars(self):
            from .compiled import CompiledJob

            dtype = np.float64 if precise else np.float32
            vars(self)["_compiled_job"] = CompiledJob(self.terms, n_rows, dtype)
        return vars(self)["_compiled_job"]

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_compiled_job"}
