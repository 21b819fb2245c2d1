"""Claim a folder to write in, or resume in it, for one process or for all of a launch."""

import os
import shutil
import tempfile
import uuid
import weakref
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

from filelock import FileLock, Timeout

from workbench.core import workers
from workbench.core.errors import WorkbenchError, preview, warn
from workbench.core.files import PARTIAL_SUFFIX, PathLike, write_text
from workbench.core.identity import identity_of
from workbench.core.progress import reassuring
from workbench.store.contents import REPAIR_ADVICE, DamagedFileError
from workbench.store.manifest import (
    FORMAT_PREFIX,
    LOCK,
    MANIFEST,
    check_contained,
    library_versions,
    plain,
    read_manifest,
    to_json,
)
from workbench.store.matching import check_same_inputs, differences
from workbench.store.outdated import is_from_first_release, mixing_error, prompt_changes
from workbench.store.upgrades import FORMAT_VERSIONS

_PACKAGE = "injection-workbench"
Contents = TypeVar("Contents")


class OpenFolder:
    """A folder that this process, or this launch, alone is writing.

    A temporary one lasts as long as this object does.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.manifest: dict[str, Any] = {}
        # A finished folder is reopened even where nothing can be written.
        self.read_only = False

    @property
    def complete(self) -> bool:
        return bool(self.manifest["complete"])

    def update(self, **entries: Any) -> None:
        """A manifest that already says this is left as it is, whoever wrote it."""
        updated = self.manifest | plain(entries)
        if updated != self.manifest and workers.rank() == 0:
            write_text(self.path / MANIFEST, to_json(updated))
        self.manifest = updated

    def record_libraries(self) -> None:
        """Call before writing to a folder, as other versions may have begun it."""
        if self.read_only:
            raise WorkbenchError(f"{self.path} is read-only. Copy it, and give the copy as out.")
        if (before := self.manifest["libraries"]) != (now := library_versions()):
            earlier = [*self.manifest.get("earlier_libraries", []), before]
            self.update(libraries=now, earlier_libraries=earlier)

    def reopen(self, load: Callable[[Path], Contents]) -> Contents | None:
        """What a finished folder holds, or None if the caller is to make it, or make it again."""
        if not self.complete:
            return None
        try:
            return load(self.path)
        except DamagedFileError as error:
            self.begin_repair(str(error).removesuffix(REPAIR_ADVICE))
            return None

    def begin_repair(self, problem: str) -> None:
        """Refuse if it would replace another release's results, which this one may not reproduce."""
        if self.complete and (others := self._other_releases()):
            raise WorkbenchError(
                f"{problem} {self.path} was written by {_PACKAGE} {others}, so this release does "
                "not repair it. Nothing was changed: restore it from a copy, open it with that "
                "release, or choose another folder."
            )
        self.record_libraries()

    def _other_releases(self) -> str:
        writers = [*self.manifest.get("earlier_libraries", []), self.manifest["libraries"]]
        releases = {versions.get(_PACKAGE) for versions in writers} - {
            library_versions().get(_PACKAGE)
        }
        return preview(sorted(map(str, releases)))


@contextmanager
def writing(out: PathLike | None, kind: str, identity: Mapping[str, Any]) -> Iterator[OpenFolder]:
    """Claim a new, empty or (for None) temporary folder, or resume in one of exactly this `identity`.

    In a launch the main process holds the lock, until all have left the block.
    """
    identity = identity_of(identity)
    afterwards = ", and starts afresh" if out is None else f", and resumes in {out}"
    with reassuring(afterwards), ExitStack() as held, workers.together():
        check_same_inputs(lambda: {"kind": kind, "out": out is not None, **identity})
        folder = OpenFolder(Path(out or ".").expanduser())
        if out is None:
            folder.path = workers.on_main(lambda: _temporary(folder, kind))
        folder.manifest, folder.read_only = workers.on_main(
            lambda: _claim(folder.path, kind, plain(identity), held)
        )
        if not folder.read_only:
            _check_shared(folder.path)
        if others := folder._other_releases():
            warn(
                f"{folder.path} was written by {_PACKAGE} {others}, and its results are reused as they are. "
                "For this release's results, repeat the call with a new folder as out."
            )
        if not folder.complete:
            folder.record_libraries()
        yield folder
        if out is None:
            _part_ways(folder, kind)


def _temporary(owner: OpenFolder, kind: str, within: Path | None = None) -> Path:
    path = tempfile.mkdtemp(prefix=f"workbench-{kind}-", dir=within)
    weakref.finalize(owner, shutil.rmtree, path, ignore_errors=True)
    return Path(path)


def _part_ways(folder: OpenFolder, kind: str) -> None:
    """Give each process its own links to the files, as the main one may drop its result first."""
    workers.gather(None)  # Everything is written.
    if workers.rank() > 0:
        linked = _temporary(folder, kind, folder.path.parent)
        hidden = shutil.ignore_patterns(".*")
        shutil.copytree(
            folder.path, linked, ignore=hidden, copy_function=os.link, dirs_exist_ok=True
        )
        folder.path = linked


def _check_shared(path: Path) -> None:
    """The same name can be different folders: on two machines, or from two working directories."""
    if workers.count() == 1:
        return

    def leave_mark() -> str:
        name = f".{uuid.uuid4().hex}{PARTIAL_SUFFIX}"
        write_text(path / name, "")
        return name

    mark = path / workers.on_main(leave_mark)
    seen = workers.gather((mark.exists(), str(path.absolute())))
    workers.on_main(mark.unlink)
    for rank, (found, theirs) in enumerate(seen):
        if not found:
            raise WorkbenchError(
                f"{theirs} in process {rank} is not the folder {seen[0][1]} of process 0. Give all "
                "processes the same out=, on a file system that they share."
            )


def _claim(
    path: Path, kind: str, identity: Mapping[str, Any], held: ExitStack
) -> tuple[dict[str, Any], bool]:
    """The folder's manifest, and whether the folder is read-only."""
    # Before the lock, so that a refused folder gains no file.
    manifest = _existing_manifest(path, kind, identity)
    try:
        path.mkdir(parents=True, exist_ok=True)
        held.enter_context(FileLock(path / LOCK, blocking=False))
    except Timeout:
        raise WorkbenchError(
            f"Another process is writing to {path}. Wait for it, or choose another folder."
        ) from None
    except OSError as error:
        if manifest is not None and manifest["complete"]:
            return manifest, True
        raise WorkbenchError(f"Could not write to {path}: {error.strerror}.") from error
    manifest = _existing_manifest(path, kind, identity)
    if manifest is None:
        manifest = {
            "format": FORMAT_PREFIX + kind,
            "version": FORMAT_VERSIONS[kind],
            "complete": False,
            "identity": identity,
            "libraries": library_versions(),
        }
        write_text(path / MANIFEST, to_json(manifest))
    for leftover in path.rglob(f".*{PARTIAL_SUFFIX}"):
        # A writable lock can be left in a folder that is not.
        with suppress(OSError):
            leftover.unlink()
    return manifest, manifest["complete"] and not os.access(path, os.W_OK)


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
        check_contained(path)
        return None
    try:
        manifest = read_manifest(path, kind, finished=False)
    except WorkbenchError as error:
        raise WorkbenchError(f"{error} {advice}") from error
    if changed := differences(manifest["identity"], identity):
        if is_from_first_release(manifest):
            advice += " If the call is the same, the cause is a correction since 0.1.0 (docs/upgrading.md)."
        raise WorkbenchError(
            f"{path} holds another {kind}, which differs in {preview(changed, 4)}. {advice}"
        )
    if not manifest["complete"] and (changes := prompt_changes(manifest, of_ids=True)):
        raise mixing_error(path, changes)
    return manifest
