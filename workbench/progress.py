"""Progress bars and notes on stderr: from the main process, unless WORKBENCH_QUIET=1."""

import os
import sys

from tqdm.auto import tqdm

from workbench.workers import is_main


def _quiet() -> bool:
    return os.environ.get("WORKBENCH_QUIET", "") not in ("", "0") or not is_main()


def progress_bar(total: int, description: str, unit: str, *, initial: int = 0) -> tqdm:
    """A bar that only appears if the work takes long enough to wonder about."""
    to_log_file = not sys.stderr.isatty() and "ipykernel" not in sys.modules
    return tqdm(
        total=total,
        initial=initial,
        desc=description,
        unit=unit,
        delay=10 if to_log_file else 1,
        mininterval=10 if to_log_file else 0.2,
        leave=False,
        disable=_quiet(),
    )


def note(message: str) -> None:
    if not _quiet():
        tqdm.write(message, file=sys.stderr)
