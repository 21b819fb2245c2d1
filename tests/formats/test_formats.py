"""Folders that a release stored open whole, and give what they gave then."""

import json
import shutil
from pathlib import Path

import pytest

import workbench as wb
from tests.formats.make import RUNS, readings, relative_names, train
from tests.tiny import toy_examples
from workbench.store.manifest import FORMAT_PREFIX, FORMAT_VERSIONS

FIXTURES = sorted(Path(__file__).parent.glob("v[0-9]*"))
pytestmark = pytest.mark.filterwarnings("ignore::workbench.WorkbenchWarning")


@pytest.fixture(params=FIXTURES, ids=lambda path: path.name)
def stored(request, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(request.param, tmp_path / "stored"))
    with relative_names():
        yield wb.load_model("lm", device="cpu")


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*.safetensors")}


def test_every_current_format_version_has_a_fixture():
    paths = [path for folder in FIXTURES for path in folder.glob("*/manifest.json")]
    found = {
        (own["format"], own["version"]) for own in (json.loads(path.read_bytes()) for path in paths)
    }
    assert {(FORMAT_PREFIX + kind, version) for kind, version in FORMAT_VERSIONS.items()} <= found


def test_stored_folders_give_what_they_gave(stored):
    before, found = contents(), readings(stored)
    for folder, expected in json.loads(Path("expected.json").read_bytes()).items():
        for name, values in expected.items():
            wanted = (
                values if isinstance(values[0], str) else pytest.approx(values, rel=1e-4, abs=1e-6)
            )
            assert found[folder][name] == wanted, (folder, name)
    assert contents() == before


@pytest.mark.parametrize("name", ["audit", "parametric"])
def test_a_stored_audit_can_be_reported_and_compared(stored, name):
    audit = wb.load_audit(name)
    assert audit.verdict.label in audit.report("report.html").read_text(encoding="utf-8")
    assert (
        audit.summary()["verdict"] == json.loads(Path(name, "summary.json").read_bytes())["verdict"]
    )
    assert not wb.compare(audit, audit).differing


def test_the_calls_that_made_runs_and_banks_still_reopen_them(stored):
    """A new setting fails this, until folders that lack it are read as having its default."""
    before = contents()
    for method in RUNS:
        train(stored, toy_examples(44), method)
    wb.parameterize(stored, wb.load_adapters("bank").passages.values(), steps=1, out="bank")
    assert contents() == before
