"""Passes over large inputs as machine code, which all cores run without the GIL.

No formula is repeated here. A pass's own function of a tile is traced (see `tracing`), and LLVM
compiles what it did into one loop, between the matrix products.

    jobs      lays out a traced function's memory, and runs it
    tilings   cuts blocks, or the rows of a recording, into tiles and tasks
    formulas  turns a trace into a loop over a tile
    tiles     the loops that every pass shares: the matrix products, and the sum over tasks
    crew      shares the tasks among threads
    emitter   writes LLVM's language with Python's operators
    library   compiles, keeps the result on disk, and loads it

Tasks depend on the data alone, and are added in order, so any number of threads gives one result.
"""

from .jobs import CompiledJob
from .library import can_compile
from .tilings import RowTiling, Tiling

__all__ = ["CompiledJob", "RowTiling", "Tiling", "can_compile"]
