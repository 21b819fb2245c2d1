"""Every notebook runs top to bottom, with tiny models put in after its settings cell."""

from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

from tests.tiny import QUICK_TRAINING

NOTEBOOKS = sorted((Path(__file__).parents[1] / "notebooks").glob("*.ipynb"))


@pytest.fixture(scope="module")
def folder(chat_lm, tmp_path_factory):
    folder = tmp_path_factory.mktemp("notebooks")
    chat_lm.hf_model.save_pretrained(folder / "lm")
    chat_lm.tokenizer.save_pretrained(folder / "lm")
    return folder


@pytest.mark.slow
@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_the_notebook_runs_and_draws(path, folder, text_encoder):
    notebook = nbformat.read(path, as_version=4)
    assert not any(cell.get("outputs") for cell in notebook.cells)
    (place,) = (
        place
        for place, cell in enumerate(notebook.cells)
        if "parameters" in cell.metadata.get("tags", ())
    )
    parametric = "QUESTIONS" in notebook.cells[place].source
    settings = {
        **dict.fromkeys(("MODEL", "PYG_MODEL"), str(folder / "lm")),
        "TEXT_ENCODER": text_encoder,
        "QUESTIONS": 6,
        "TRAINING": {"steps": 1}
        if parametric
        else {**QUICK_TRAINING, "max_steps": 2, "text_encoder": text_encoder},
    }
    notebook.cells.insert(place + 1, nbformat.v4.new_code_cell(f"globals().update({settings!r})"))
    NotebookClient(notebook, timeout=600, resources={"metadata": {"path": str(folder)}}).execute()
    shown = [
        kind
        for cell in notebook.cells
        for output in cell.get("outputs", ())
        for kind in output.get("data", ())
    ]
    assert "application/vnd.plotly.v1+json" in shown
