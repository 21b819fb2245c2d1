"""The record beside a figure: what it came from, and how each of its files was made."""

import hashlib
import json
from importlib.metadata import version
from pathlib import Path
from typing import Any

from workbench.store.manifest import FORMAT_PREFIX, library_versions, plain
from workbench.viz.export.supported import Json

_FORMAT = f"{FORMAT_PREFIX}figure"


def sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def source_of(figure: Any) -> Json:
    """What the figure says of itself."""
    meta = figure.layout.meta
    return (dict(meta.get("source", {})) if isinstance(meta, dict) else {}) or {"kind": "unknown"}


def new_record(sources: list[Json], data_name: str, data: bytes) -> Json:
    return {
        "format": _FORMAT,
        "version": 1,
        "sources": json.loads(json.dumps(plain(sources), default=str)),
        "data": {"file": data_name, "sha256": sha256(data)},
        "files": {},
    }


def file_entry(content: bytes, options: Json) -> Json:
    drawing = {name: version(name) for name in ("plotly", "matplotlib", "tueplots", "pandas")}
    return {
        "sha256": sha256(content),
        "options": options,
        "libraries": library_versions() | drawing,
    }


def read_record(path: Path) -> Json | None:
    """None if there is no such file, or if it is something else."""
    try:
        record = json.loads(path.read_bytes())
    except (OSError, ValueError):
        return None
    ours = isinstance(record, dict) and record.get("format") == _FORMAT
    return record if ours and isinstance(record.get("files"), dict) else None


def same_figure(first: Json, second: Json) -> bool:
    return all(first.get(key) == second.get(key) for key in ("version", "sources", "data"))
