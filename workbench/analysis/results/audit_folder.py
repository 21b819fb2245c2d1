"""The folder of an examination or an audit: reopen its result, or compute it and leave a report."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from workbench.analysis.results.examination_files import examination_contents, read_examination
from workbench.analysis.results.outdated_audits import changes_since
from workbench.analysis.results.parametric_files import parametric_contents, read_parametric
from workbench.analysis.results.parametric_result import ParametricAudit
from workbench.analysis.results.study_files import read_study
from workbench.core import workers
from workbench.core.errors import AuditWarning, first_line, warn
from workbench.core.files import PathLike, write_text
from workbench.store import contents
from workbench.store.folders import OpenFolder
from workbench.store.manifest import read_manifest, stored_kind, to_json
from workbench.store.outdated import warn_of_changes

REPORT = "report.html"
# The file of each format that holds the arrays, and the notes that go with them.
_ARRAYS = {"audit": "tokens", "examination": "tokens", "parametric": "arrays"}


def load_audit(path: PathLike) -> Any:
    """Reopen what `audit`, `audit_parametric`, `examine`, `study` or a command stored.

    No model is loaded.

    Args:
        path: the folder that was given as `out`.

    Returns:
        The result of the call that made the folder.

    Example:
        >>> first = wb.audit(model, interventions=[], out="runs/audit")
        >>> wb.load_audit("runs/audit").verdict == first.verdict
        True
    """
    folder = Path(path).expanduser()
    if (found := str(stored_kind(folder))) == "study":
        return read_study(folder, load_audit)
    kind = found if found in _ARRAYS else "audit"
    manifest, file = read_manifest(folder, kind), folder / f"{_ARRAYS[kind]}.safetensors"
    with contents.interpreting(folder):
        stored = contents.read_arrays(file), contents.read_notes(file)
        read = read_parametric if kind == "parametric" else partial(read_examination, kind)
        result = read(lambda name: contents.read_table(folder / f"{name}.parquet"), *stored)
        result.summary()  # A table or note of the wrong form fails here, and not in later use.
        changes = changes_since(manifest, result)
    warn_of_changes(folder, kind, changes)
    return result


def finished_audit(
    folder: OpenFolder, compute: Callable[[], Any], load: Callable[[Path], Any] = load_audit
) -> Any:
    """All processes `compute`; only the main one loads, stores and reports."""
    report = folder.path / REPORT
    reopened = workers.on_main(lambda: folder.reopen(load))
    result = compute() if reopened is None else reopened

    def keep() -> None:
        if reopened is None:
            # Unfinished meanwhile, so that a kill cannot leave old files to be read beside new ones.
            folder.update(complete=False)
            report.unlink(missing_ok=True)
            _store(result, folder.path)
            folder.update(complete=True)
        if not report.exists() and not folder.read_only:
            _write_report(result, report)

    workers.on_main(keep)
    return result


def _write_report(result: Any, path: Path) -> None:
    """A cluster may lack the drawing libraries, which must not cost a finished audit."""
    try:
        result.report(path)
    except ImportError as error:
        warn(
            f"The results are stored, but {REPORT} is missing, as a library that draws it cannot be "
            f"imported ({first_line(error)}). Install that and repeat the call, or on another "
            f"machine run wb.load_audit({str(path.parent)!r}).report({REPORT!r})."
        )


def with_warnings_raised(result: Any) -> Any:
    for message in result.warnings:
        warn(message, AuditWarning)
    return result


def _store(result: Any, folder: Path) -> None:
    parametric = isinstance(result, ParametricAudit)
    tables, arrays, notes = (parametric_contents if parametric else examination_contents)(result)
    for name, table in tables.items():
        contents.write_table(folder / f"{name}.parquet", table)
    file = folder / f"{_ARRAYS['parametric' if parametric else 'audit']}.safetensors"
    contents.write_arrays(file, arrays, {**notes, "setup": result.setup})
    write_text(folder / "summary.json", to_json(result.summary()))
