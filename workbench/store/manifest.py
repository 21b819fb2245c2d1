"""A stored folder's manifest: its format, and what produced its contents."""

import json
import math
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from workbench.errors import WorkbenchError, WorkbenchWarning, first_line, preview
from workbench.files import PARTIAL_SUFFIX, PathLike, write_text

MANIFEST = "manifest.json"
FORMAT_PREFIX = "injection-workbench/"
FORMAT_VERSIONS = {"run": 1, "audit": 1, "cache": 1, "bank": 1, "hypernetwork": 1, "parametric": 1}
_LOCK = ".lock"
_LIBRARIES = (
    "injection-workbench",
    "torch",
    "transformers",
    "torch-geometric",
    "numpy",
    "scikit-learn",
)


def library_versions() -> dict[str, str]:
    versions = {}
    for library in _LIBRARIES:
        with suppress(PackageNotFoundError):
            versions[library] = version(library)
    return versions


def plain(value: Any) -> Any:
    """The value in JSON's own types. NaN and infinity, which JSON lacks, become null."""
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if hasattr(value, "tolist"):
        return plain(value.tolist())
    return None if isinstance(value, float) and not math.isfinite(value) else value


def to_json(value: Any) -> str:
    return json.dumps(plain(value), indent=2, ensure_ascii=False) + "\n"


def read_manifest(folder: PathLike, kind: str, *, finished: bool = True) -> dict[str, Any]:
    path = Path(folder) / MANIFEST
    if not path.is_file():
        problem = f"it has no {MANIFEST}" if Path(folder).exists() else "there is no such folder"
        raise WorkbenchError(f"{folder} is not a stored {kind}: {problem}.")
    try:
        manifest: dict[str, Any] = json.loads(path.read_text(encoding="utf-8"))
        found, number = manifest["format"].removeprefix(FORMAT_PREFIX), int(manifest["version"])
        complete, _ = manifest["complete"], manifest["identity"].keys()
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise WorkbenchError(
            f"{path} is damaged, or not the workbench's ({first_line(error)})."
        ) from error
    if found != kind:
        raise WorkbenchError(f"{folder} holds a stored {found}, not a stored {kind}.")
    if number > FORMAT_VERSIONS[kind]:
        raise WorkbenchError(
            f"{folder} is in {kind} format {number}, and this release reads up to format "
            f"{FORMAT_VERSIONS[kind]}. Upgrade injection-workbench."
        )
    if finished and not complete:
        raise WorkbenchError(
            f"The {kind} in {folder} is unfinished. Repeat the call that began it to resume."
        )
    return manifest


def stored_kind(folder: Path) -> str | None:
    """What the folder says it holds, such as "run". `read_manifest` explains why if it does not say."""
    with suppress(OSError, ValueError, KeyError, TypeError, AttributeError, RecursionError):
        return str(
            json.loads((folder / MANIFEST).read_bytes())["format"].removeprefix(FORMAT_PREFIX)
        )
    return None


def differences(
    stored: Mapping[str, Any], wanted: Mapping[str, Any], prefix: str = ""
) -> list[str]:
    """Each setting that differs, by its dotted name."""
    found = []
    for key in {**stored, **wanted}:
        old, new = stored.get(key), wanted.get(key)
        if isinstance(old, Mapping) and isinstance(new, Mapping):
            found += differences(old, new, f"{prefix}{key}.")
        elif old != new:
            found.append(f"{prefix}{key} ({repr(old)[:60]} there, {repr(new)[:60]} now)")
    return found


class OpenFolder:
    """A folder that this process alone is writing."""

    def __init__(self, path: Path, manifest: dict[str, Any]) -> None:
        self.path = path
        self.manifest = manifest

    @property
    def complete(self) -> bool:
        return bool(self.manifest["complete"])

    def update(self, **entries: Any) -> None:
        self.manifest.update(entries)
        write_text(self.path / MANIFEST, to_json(self.manifest))


@contextmanager
def writing(folder: PathLike, kind: str, identity: Mapping[str, Any]) -> Iterator[OpenFolder]:
    """Claim a new or empty folder, or resume in one whose `identity` is exactly this one."""
    path, identity = Path(folder).expanduser(), plain(identity)
    _existing_manifest(path, kind, identity)  # Before the lock, so a refused folder gains no file.
    lock = FileLock(path / _LOCK, blocking=False)
    try:
        path.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except Timeout:
        raise WorkbenchError(
            f"Another process is writing to {path}. Wait for it, or choose another folder."
        ) from None
    except OSError as error:
        raise WorkbenchError(f"Could not write to {path}: {error.strerror}.") from error
    try:
        manifest = _existing_manifest(path, kind, identity)
        opened = OpenFolder(path, manifest or {})
        if manifest is None:
            opened.update(
                format=FORMAT_PREFIX + kind,
                version=FORMAT_VERSIONS[kind],
                complete=False,
                identity=identity,
                libraries=library_versions(),
            )
        elif (begun := manifest["libraries"].get(_LIBRARIES[0])) != library_versions().get(
            _LIBRARIES[0]
        ):
            message = f"{path} was written by injection-workbench {begun}, and its results are reused as they are."
            warnings.warn(message, WorkbenchWarning, stacklevel=3)
        for leftover in path.rglob(f".*{PARTIAL_SUFFIX}"):
            leftover.unlink()
        yield opened
    finally:
        lock.release()


def _existing_manifest(path: Path, kind: str, identity: Mapping[str, Any]) -> dict[str, Any] | None:
    advice = "Nothing was changed: choose another folder."
    if path.is_file():
        raise WorkbenchError(f"{path} is a file, not a folder. {advice}")
    if not (path / MANIFEST).exists():
        others = sorted(entry.name for entry in path.glob("*") if not entry.name.startswith("."))
        if others:
            raise WorkbenchError(
                f"{path} already holds other files ({preview(others, 3)}). {advice}"
            )
        return None
    try:
        manifest = read_manifest(path, kind, finished=False)
    except WorkbenchError as error:
        raise WorkbenchError(f"{error} {advice}") from error
    if changed := differences(manifest["identity"], identity):
        raise WorkbenchError(
            f"{path} holds another {kind}, which differs in {preview(changed, 4)}. {advice}"
        )
    return manifest
