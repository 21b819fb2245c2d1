import os

import pytest

import workbench as wb
from workbench.cli import course, main


@pytest.fixture
def started(monkeypatch):
    commands = []
    monkeypatch.setattr(os, "execv", lambda _, command: commands.append(command))
    return commands


def test_a_clone_serves_its_own_notebooks(started, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert main(["lab", "--no-browser", "--port", "8999"]) == 0
    assert f"--ServerApp.root_dir={course.CHECKOUT / 'notebooks'}" in started[0]
    assert {"--no-browser", "--port=8999"} <= set(started[0])
    assert not list(tmp_path.iterdir())


def test_a_copy_of_the_course_opens_and_keeps_edits(started, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("WORKBENCH_QUIET", "0")
    assert main(["lab", str(tmp_path)]) == 0
    edited, deleted, *_ = sorted(tmp_path.glob("notebooks/*.ipynb"))
    edited.write_text("mine")
    deleted.unlink()
    assert main(["lab", str(tmp_path)]) == 0
    assert edited.read_text() == "mine"
    assert deleted.read_bytes() == (course.CHECKOUT / "notebooks" / deleted.name).read_bytes()
    assert f"Kept your {edited.name}." in capsys.readouterr().err
    assert f"--ServerApp.root_dir={tmp_path / 'notebooks'}" in started[1]
    assert wb.load_audit(tmp_path / "artifacts/audits/with-text").verdict.label
    assert len(wb.load_adapters(tmp_path / "artifacts/country-bank")) == 2
    assert not list(tmp_path.rglob(".copying-*"))


def test_a_folder_that_cannot_be_written_is_one_line(started, tmp_path, capsys):
    (tmp_path / "file").write_text("")
    assert main(["lab", str(tmp_path / "file")]) == 2
    assert "Name another folder" in capsys.readouterr().err
    assert not started
