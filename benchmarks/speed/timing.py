"""Time the sides of a job in turn, and check that they agree."""

import ctypes
import ctypes.util
import gc
import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import psutil

OURS = "ours"
_SAMPLE_SECONDS = 0.01


@dataclass(frozen=True)
class Job:
    """`agree` gets our result and another side's, and raises if they differ.

    `other_work` names sides that do something else on purpose, and so are not compared.
    `flop` is the useful arithmetic of one run of ours, if the job is also rated by that.
    `most_rounds` is for a peer that takes minutes.
    """

    title: str
    size: str
    sides: Mapping[str, Callable[[], Any]]
    agree: Callable[[Any, Any], None]
    other_work: tuple[str, ...] = ()
    flop: float | None = None
    warm_up: bool = True
    most_rounds: int | None = None


@dataclass
class Timings:
    seconds: list[float] = field(default_factory=list)
    peak_bytes: int = 0


def measure(work: Callable[[], Any]) -> tuple[Any, float, int]:
    """The result, the seconds, and the most resident memory that the work added."""
    _release_memory()
    process, finished = psutil.Process(), threading.Event()
    before = peak = process.memory_info().rss

    def watch() -> None:
        nonlocal peak
        while not finished.wait(_SAMPLE_SECONDS):
            peak = max(peak, process.memory_info().rss)

    watcher = threading.Thread(target=watch)
    watcher.start()
    began = time.perf_counter()
    try:
        result = work()
        seconds = time.perf_counter() - began
    finally:
        finished.set()
        watcher.join()
    return result, seconds, max(peak, process.memory_info().rss) - before


def race(job: Job, rounds: int) -> dict[str, Timings]:
    """Every round runs every side, in the opposite order to the round before."""
    timings = {name: Timings() for name in job.sides}
    if job.warm_up:
        job.sides[OURS]()  # It pages in the weights, which all sides share.
    for number in range(min(rounds, job.most_rounds or rounds)):
        results = {}
        for name in list(job.sides)[:: -1 if number % 2 else 1]:
            results[name], seconds, peak = measure(job.sides[name])
            timings[name].seconds.append(seconds)
            timings[name].peak_bytes = max(timings[name].peak_bytes, peak)
        for name in set(results) - {OURS, *job.other_work}:
            job.agree(results[OURS], results[name])
    return timings


def spread(values: Any, form: str = ".3g") -> str:
    return f"{np.median(values):{form}} ({np.min(values):{form}} to {np.max(values):{form}})"


def _release_memory() -> None:
    """Or one side would reuse what the allocator kept from another, and seem to need none."""
    gc.collect()
    libc = ctypes.util.find_library("c")
    if libc and (trim := getattr(ctypes.CDLL(libc), "malloc_trim", None)):
        trim(0)
