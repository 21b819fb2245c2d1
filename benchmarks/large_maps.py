"""How long a large map takes to answer the mouse, in real JupyterLab and headless Chromium.

    python -m benchmarks.large_maps --points 100000 --width 512

Each time runs from the gesture until the page has drawn the kernel's answer. Beside the wall time are
the CPU times of the kernel with its server, and of the browser. Other work on the machine changes
those far less. The browser has no graphics card.
"""

import argparse
import os
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
import psutil
from playwright.sync_api import expect

import workbench as wb
from tests.viz.lab import ROOT, Notebook, Shown, chromium, lab_server, new_notebook

_TWO_FRAMES = "() => new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))"


def _vectors(count: int, width: int) -> np.ndarray:
    """A collapsed cloud, so that the token map has two panels."""
    return 1 + 0.01 * np.random.default_rng(0).standard_normal((count, width), dtype=np.float32)


def large_audit(count: int, width: int) -> Any:
    """A shipped audit's examples and outcomes again and again, under new ids and with new tokens."""
    audit = wb.load_audit(ROOT / "artifacts/audits/with-text")
    copies = range(-(-count // len(audit.examples)))
    examples = [
        replace(old, id=f"{old.id}/{copy}", question=f"{old.question} (row {copy})")
        for copy in copies
        for old in audit.examples
    ][:count]
    lines = audit.predictions
    lines = pd.concat([lines.assign(id=lines["id"] + f"/{copy}") for copy in copies])
    return replace(
        audit,
        examples=wb.Dataset(examples),
        predictions=lines[lines["id"].isin({example.id for example in examples})],
        geometry=wb.geometry(_vectors(count, width)),
    )


def large_cache(count: int, width: int) -> Any:
    texts = [f"A statement of a usual length, which is row {row} of these." for row in range(count)]
    labels = pd.DataFrame({"text": texts, "label": np.arange(count) % 2})
    return wb.as_cache({"layer.0": _vectors(count, width)}, labels=labels)


def _clocks() -> np.ndarray:
    """The wall time, and the CPU seconds so far of Jupyter's processes and of the browser's."""
    jupyter = browser = 0.0
    for process in psutil.Process().children(recursive=True):
        seconds = sum(process.cpu_times()[:2])
        if "chrom" in process.name():
            browser += seconds
        elif "python" in process.name():
            jupyter += seconds
    return np.array([time.perf_counter(), jupyter, browser])


def _timed(work: Callable[[], object]) -> np.ndarray:
    before = _clocks()
    work()
    return _clocks() - before


def _gestures(shown: Shown, panel: str, rounds: int) -> dict[str, list[np.ndarray]]:
    mouse, times = shown.page.mouse, defaultdict(list)

    def release() -> None:
        revision = shown.stage.evaluate("stage => stage.state.revision")
        mouse.up()
        shown.page.wait_for_function(
            "([stage, revision]) => stage.state.revision > revision",
            arg=[shown.stage.element_handle(), revision],
            polling=20,
        )
        shown.page.evaluate(_TWO_FRAMES)

    def hover(place: tuple[float, float]) -> None:
        expect(shown.hover(place, panel)).to_contain_text("row ")

    reach = 0.9 * min(map(abs, shown.read(f"plot._fullLayout.xaxis{panel}.range")))
    for turn in range(rounds):
        times["hover"].append(_timed(partial(hover, (0.1 * turn * reach, 0))))
        mouse.down()
        times["click"].append(_timed(release))
        for name, radius in (("lasso of a tenth", 0.115), ("lasso of half", 0.29)):
            # A little wider each time, since the explorer remembers the slices that it has measured.
            angles, size = np.linspace(0, 2 * np.pi, 24), (1 + turn / 100) * radius * reach
            start, *others = shown.pixels(size * np.c_[np.cos(angles), np.sin(angles)], panel)
            mouse.move(*start)
            mouse.down()
            for corner in others:
                mouse.move(*corner)
            times[name].append(_timed(release))
    return times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--points", type=int, default=100_000)
    parser.add_argument("--width", type=int, default=512)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    print(f"{options.points:,} points of width {options.width}, medians of {options.rounds}.")
    print(f"{os.cpu_count()} cores, with a load of {os.getloadavg()[0]:.1f} at the start.\n")
    print("| Map | Gesture | Wall seconds | Kernel, CPU | Browser, CPU |\n" + "|---" * 5 + "|")
    with (
        TemporaryDirectory(prefix="workbench-bench-") as scratch,
        chromium() as browser,
        lab_server(Path(scratch)) as address,
    ):
        notebook = Notebook(browser, address(new_notebook(Path(scratch), "maps.ipynb")))
        notebook.run("from benchmarks.large_maps import *")
        for name, panel in (("audit", "2"), ("cache", "")):
            notebook.run(f"result = large_{name}({options.points}, {options.width})")
            before = _clocks()
            shown = notebook.explore("wb.explore(result)")
            times = {"open": [_clocks() - before], **_gestures(shown, panel, options.rounds)}
            for gesture, rounds in times.items():
                medians = " | ".join(f"{seconds:.2f}" for seconds in np.median(rounds, axis=0))
                print(f"| {name} | {gesture} | {medians} |", flush=True)
        notebook.close()


if __name__ == "__main__":
    main()
