import errno
import json
import os

import numpy as np
import pytest

from workbench import WorkbenchError
from workbench.store.contents import read_arrays, write_arrays
from workbench.store.folders import writing
from workbench.store.manifest import FORMAT_VERSIONS, UPGRADES, read_manifest


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_another_runs_folder_is_refused_with_the_difference(tmp_path):
    with writing(tmp_path, "run", {"settings": {"seed": 0, "width": 8}}):
        pass
    before = snapshot(tmp_path)
    with (
        pytest.raises(
            WorkbenchError, match=r"differs in settings\.seed \(0 there, 1 now\)\. Nothing"
        ),
        writing(tmp_path, "run", {"settings": {"seed": 1, "width": 8}}),
    ):
        pass
    with (
        pytest.raises(WorkbenchError, match="holds a stored run, not a stored audit"),
        writing(tmp_path, "audit", {}),
    ):
        pass
    assert snapshot(tmp_path) == before


@pytest.mark.parametrize(
    ("name", "message"), [("thesis.tex", "other files"), ("manifest.json", "not the workbench's")]
)
def test_somebody_elses_folder_is_left_alone(name, message, tmp_path):
    (tmp_path / name).write_text("[1]")
    with pytest.raises(WorkbenchError, match=message), writing(tmp_path, "run", {}):
        pass
    assert list(tmp_path.iterdir()) == [tmp_path / name]


def test_a_second_writer_is_refused_until_the_first_is_done(tmp_path):
    with (
        writing(tmp_path, "run", {}),
        pytest.raises(WorkbenchError, match="Another process"),
        writing(tmp_path, "run", {}),
    ):
        pass
    with writing(tmp_path, "run", {}) as folder:
        assert not folder.complete


def test_unfinished_and_newer_folders_are_refused_by_name(tmp_path):
    with writing(tmp_path, "run", {}) as folder:
        pass
    with pytest.raises(WorkbenchError, match="unfinished"):
        read_manifest(tmp_path, "run")
    (tmp_path / "manifest.json").write_text(json.dumps({**folder.manifest, "version": 99}))
    with pytest.raises(WorkbenchError, match="run format 99"):
        read_manifest(tmp_path, "run")


def test_a_full_disk_leaves_the_old_file_and_no_litter(tmp_path, monkeypatch):
    def no_space(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    write_arrays(tmp_path / "a", {"x": np.arange(6).reshape(2, 3).T})
    monkeypatch.setattr(os, "fsync", no_space)
    with pytest.raises(WorkbenchError, match="No space left"):
        write_arrays(tmp_path / "a", {"x": np.zeros(2)})
    assert list(tmp_path.iterdir()) == [tmp_path / "a"]
    assert read_arrays(tmp_path / "a")["x"].tolist() == [[0, 3], [1, 4], [2, 5]]


def test_every_older_version_has_an_upgrade():
    older = {(kind, old) for kind, now in FORMAT_VERSIONS.items() for old in range(1, now)}
    assert set(UPGRADES) == older


def test_upgrades_run_in_order_and_once(tmp_path, monkeypatch):
    monkeypatch.setitem(FORMAT_VERSIONS, "audit", 1)
    with writing(tmp_path, "audit", {"steps": []}) as folder:
        first = folder.manifest
    monkeypatch.setitem(FORMAT_VERSIONS, "audit", 3)
    monkeypatch.setitem(UPGRADES, ("audit", 1), lambda old: old["identity"]["steps"].append(2))
    monkeypatch.setitem(UPGRADES, ("audit", 2), lambda old: old["identity"]["steps"].append(3))
    with writing(tmp_path, "audit", {"steps": [2, 3]}) as folder:
        folder.update(complete=True)
    assert json.loads((tmp_path / "manifest.json").read_text())["version"] == 3
    assert read_manifest(tmp_path, "audit")["identity"] == {"steps": [2, 3]}
    (tmp_path / "manifest.json").write_text(json.dumps({**first, "identity": {}}))
    with pytest.raises(WorkbenchError, match=r"damaged.*not in format 1"):
        read_manifest(tmp_path, "audit")
