"""Every notebook runs top to bottom: as shipped, and switched to tiny models of "one's own"."""

import re
import shutil
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

from tests.tiny import QUICK_TRAINING

ROOT = Path(__file__).parents[1]
NOTEBOOKS = sorted(ROOT.glob("notebooks/*.ipynb"))
each_notebook = pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)


def read(path):
    notebook = nbformat.read(path, as_version=4)
    (settings,) = (cell for cell in notebook.cells if "parameters" in cell.metadata.get("tags", ()))
    return notebook, settings


@each_notebook
def test_a_notebook_is_clean_and_uses_only_the_public_api(path):
    notebook, _ = read(path)
    assert not any(cell.get("outputs") for cell in notebook.cells)
    assert notebook.cells[0].source.split("\n")[0].endswith("?")
    for cell in notebook.cells:
        if cell.cell_type == "code":
            assert not re.search(r"(from|import) (workbench|probes)\.|\._[a-z]", cell.source)
        for link in re.findall(r"\]\((.+?\.ipynb)\)", cell.source):
            assert (path.parent / link).exists()


@pytest.mark.slow
@each_notebook
def test_a_notebook_runs_as_shipped(path, tmp_path):
    shutil.copytree(ROOT / "artifacts", tmp_path / "artifacts")
    (folder := tmp_path / "notebooks").mkdir()
    notebook, _ = read(path)
    NotebookClient(notebook, timeout=900, resources={"metadata": {"path": str(folder)}}).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    assert any("application/vnd.plotly.v1+json" in output.get("data", ()) for output in outputs)


@pytest.mark.slow
def test_the_settings_cells_switch_the_whole_course_to_other_models(
    chat_lm, text_encoder, tmp_path
):
    """In one kernel, to import once. There are no artifacts here to fall back on."""
    chat_lm.hf_model.save_pretrained(tmp_path / "lm")
    chat_lm.tokenizer.save_pretrained(tmp_path / "lm")
    course = nbformat.v4.new_notebook()
    for path in NOTEBOOKS:
        notebook, settings = read(path)
        if "OWN_RUN" not in settings.source:
            continue
        parametric = "QUESTIONS" in settings.source
        training = {"steps": 1} if parametric else {**QUICK_TRAINING, "max_steps": 2}
        own = {"OWN_RUN": True, "MODEL": "lm", "QUESTIONS": 8}
        own["TRAINING"] = {**training, "text_encoder": text_encoder}
        settings.source += f"\nglobals().update({own!r})"
        code = [cell.source for cell in notebook.cells if cell.cell_type == "code"]
        course.cells += map(nbformat.v4.new_code_cell, ["%reset -f", *code])
    NotebookClient(course, timeout=900, resources={"metadata": {"path": str(tmp_path)}}).execute()
    assert (tmp_path / "runs/parametric/report.html").exists()
    assert (tmp_path / "figures/effects.pdf").exists()
