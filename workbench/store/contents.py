"""Arrays as safetensors and tables as Parquet, written atomically and never unpickled."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from workbench.errors import WorkbenchError, first_line
from workbench.files import atomic_path, write_bytes


class DamagedFileError(WorkbenchError):
    """A stored file is missing or cut short. Resumable jobs catch this and redo that file."""


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, SafetensorError, pa.ArrowException) as error:
        raise DamagedFileError(
            f"{path} is missing or damaged ({first_line(error)}). Restore it, or repeat the call that made it."
        ) from error


def write_arrays(path: Path, arrays: Mapping[str, np.ndarray], notes: Any = None) -> None:
    """`notes` is JSON that must stay in step with the arrays, and so shares their file."""
    contiguous = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    write_bytes(path, save(contiguous, metadata={"notes": json.dumps(notes)}))


@contextmanager
def open_arrays(path: Path) -> Iterator[Any]:
    with _reading(path), safe_open(path, framework="numpy") as stored:
        yield stored


def read_arrays(path: Path) -> dict[str, np.ndarray]:
    with open_arrays(path) as stored:
        return {name: stored.get_tensor(name) for name in stored.offset_keys()}


def read_notes(path: Path) -> Any:
    with open_arrays(path) as stored:
        return json.loads(stored.metadata()["notes"])


def write_table(path: Path, table: pd.DataFrame) -> None:
    with atomic_path(path) as scratch:
        table.to_parquet(scratch, index=False)


def read_table(path: Path) -> pd.DataFrame:
    with _reading(path):
        return pd.read_parquet(path)
