"""Writes that leave either the whole file or none of it."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from workbench.errors import WorkbenchError, first_line

PathLike = str | os.PathLike[str]
PARTIAL_SUFFIX = ".partial"


@contextmanager
def atomic_path(path: Path) -> Iterator[Path]:
    """Yield a scratch path to write to, and rename it to `path` once it is whole on disk."""
    scratch = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}{PARTIAL_SUFFIX}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield scratch
        with scratch.open("rb+") as written:
            os.fsync(written.fileno())
        scratch.replace(path)
    except OSError as error:
        raise WorkbenchError(
            f"Could not write {path}: {error.strerror or first_line(error)}. What was finished is "
            "kept: fix that and run the same call again."
        ) from error
    finally:
        if scratch.exists():
            scratch.unlink()


def write_bytes(path: Path, content: bytes) -> None:
    with atomic_path(path) as scratch:
        scratch.write_bytes(content)


def write_text(path: Path, text: str) -> None:
    write_bytes(path, text.encode())


def write_new_text(path: PathLike, text: str) -> Path:
    target = Path(path).expanduser()
    if target.exists():
        raise WorkbenchError(f"{target} already exists. Delete it, or choose another name.")
    write_text(target, text)
    return target


def cache_home() -> Path:
    """Where embeddings and other recomputable values are kept."""
    if chosen := os.environ.get("WORKBENCH_CACHE"):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "injection-workbench"
