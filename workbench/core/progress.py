"""Progress bars and notes: from the main process, unless WORKBENCH_QUIET=1.

In a notebook, bars are text that is erased when they end. A widget would stay in the saved file,
and reopen as "Error displaying widget: model not found".
"""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from threading import RLock
from typing import Any

from tqdm import tqdm

from workbench.core.workers import is_main

_INTERRUPTED = "Interrupted. Running it again is safe"


@contextmanager
def reassuring(detail: str = "") -> Iterator[None]:
    """Add to an interrupt's traceback that the work can be repeated. The outermost call has the last word."""
    try:
        yield
    except KeyboardInterrupt as interrupt:
        _reassure(interrupt, detail)
        raise


def _reassure(interrupt: KeyboardInterrupt, detail: str = "") -> None:
    others = [note for note in getattr(interrupt, "__notes__", ()) if _INTERRUPTED not in note]
    interrupt.__notes__ = [*others, f"{_INTERRUPTED}{detail}."]


class _Bar(tqdm):
    def __exit__(self, kind: object, error: BaseException | None, traceback: Any) -> None:
        if isinstance(error, KeyboardInterrupt):
            _reassure(error)
        super().__exit__(kind, error, traceback)


def progress_bar(total: int, description: str, unit: str, *, initial: int = 0) -> tqdm:
    """A bar that only appears if the work takes long enough to wonder about."""
    in_notebook = _notebook_shell() is not None
    to_log_file = not in_notebook and not sys.stderr.isatty()
    # In a notebook each bar has its own line, so nested bars must not move the cursor.
    place = {"file": _Line(), "position": 0, "ncols": 100} if in_notebook else {}
    return _Bar(
        total=total,
        initial=initial,
        desc=description,
        unit=unit,
        delay=10 if to_log_file else 1,
        mininterval=10 if to_log_file else 0.2,
        leave=False,
        disable=is_quiet(),
        **place,
    )


def note(message: str) -> None:
    if not is_quiet():
        tqdm.write(message, file=sys.stderr)


@contextmanager
def library_bars_as_text() -> Iterator[None]:
    """In a notebook, show other libraries' widget bars as text that is erased, like ours."""
    if (shell := _notebook_shell()) is None:
        yield
        return
    from tqdm.notebook import TqdmHBox

    followed = []

    def follow(widget: TqdmHBox) -> None:
        line = _Line()
        followed.append((widget.children[-1], line))
        widget.children[-1].observe(lambda _: line.write(_bar_text(widget.pbar)), "value")

    formatter = shell.display_formatter.ipython_display_formatter
    outer = formatter.for_type(TqdmHBox, follow)
    try:
        yield
    finally:
        formatter.pop(TqdmHBox)
        if outer:
            formatter.for_type(TqdmHBox, outer)
        for label, line in followed:
            label.unobserve_all()
            line.write("")


def _bar_text(bar: tqdm) -> str:
    return bar.format_meter(**bar.format_dict | {"ncols": 100, "colour": None})


def is_quiet() -> bool:
    return os.environ.get("WORKBENCH_QUIET", "") not in ("", "0") or not is_main()


def _notebook_shell() -> Any:
    """IPython's shell if this process is a notebook's kernel, and otherwise None."""
    shell = sys.modules["IPython"].get_ipython() if sys.modules.get("ipykernel") else None
    return shell if hasattr(shell, "kernel") else None


class _Board:
    """The output that shows a cell's running bars, and is empty when there are none.

    A cell has only one, since JupyterLab folds away whatever follows a cell's 50th output.
    """

    def __init__(self) -> None:
        self._lines: dict[object, str] = {}
        self._output: Any = None
        self._cell: object = None
        # Downloads report from several threads.
        self._lock = RLock()

    def show(self, line: object, text: str) -> None:
        from IPython.display import display

        with self._lock:
            if text == self._lines.get(line, ""):
                return
            self._lines[line] = text
            if not text:
                del self._lines[line]
            bundle = {"text/plain": "\n".join(self._lines.values())} if self._lines else {}
            cell = _notebook_shell().get_parent().get("msg_id")
            if self._output is None or (text and cell != self._cell):
                self._cell, self._output = cell, display(bundle, raw=True, display_id=True)
            else:
                self._output.update(bundle, raw=True)


class _Line:
    """A file for tqdm to write one bar to. Blanks, with which tqdm erases a bar, remove the line."""

    encoding = "utf-8"

    def write(self, text: str) -> None:
        _BOARD.show(self, text.strip())

    def flush(self) -> None:
        """Nothing is buffered."""


_BOARD = _Board()
