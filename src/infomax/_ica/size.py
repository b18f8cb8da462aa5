"""What fits in memory."""

from .._core.errors import InputError

SMALL = 2**28
"""Bytes that are allocated without asking, even for a recording that lives on disk."""


def free_memory() -> int:
    """Return the bytes that can be allocated without swapping."""
    import psutil

    return psutil.virtual_memory().available


def fits(n_bytes: int) -> bool:
    """Say whether `n_bytes` can be allocated, with room to spare."""
    return n_bytes <= SMALL or n_bytes <= 0.8 * free_memory()


def check_fits(n_bytes: int, what: str, advice: str) -> None:
    """Refuse a job before it starts, rather than let the system kill it."""
    if not fits(n_bytes):
        raise InputError(
            f"{what} needs about {n_bytes / 1e9:,.1f} GB of memory, but "
            f"{free_memory() / 1e9:,.1f} GB is free. {advice}"
        )
