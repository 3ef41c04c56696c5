"""Refuse at once a call that cannot fit in memory, and say what would."""

from bisect import bisect_right
from collections.abc import Callable

from jdistest.core.execution import default_device


def available_bytes() -> float:
    """What the default device has left; for a CPU, within the limits set on this process."""
    if limit := (stats := default_device().memory_stats() or {}).get("bytes_limit"):
        return limit - stats.get("bytes_in_use", 0)
    import psutil

    free, process = psutil.virtual_memory().available, psutil.Process()
    if hasattr(process, "rlimit") and (cap := process.rlimit(psutil.RLIMIT_AS)[0]) > 0:
        free = min(free, cap - process.memory_info().vms)
    return free


def require_memory(
    size: int, bytes_at: Callable[[int], float], things: str, advice: str = ""
) -> None:
    """``bytes_at(size)`` is a call's peak memory with ``size`` of the ``things``, and rises."""
    needed = bytes_at(size)
    if needed < 2**28 or needed <= (free := available_bytes()):
        return
    fits = bisect_right(range(1, size), free, key=bytes_at)
    raise ValueError(
        f"{size:,} {things} need about {needed / 1e9:,.1f} GB, and {free / 1e9:,.1f} GB are free; "
        f"use at most {fits:,}{advice and ', or '}{advice}."
    )
