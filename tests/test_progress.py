"""In a notebook, progress shows while the work runs, and the saved file keeps nothing of it."""

import nbformat
import pytest
from nbclient import NotebookClient

from workbench.core.progress import progress_bar
from workbench.store.folders import writing

pytestmark = pytest.mark.slow
SETUP = """
import os, time
from concurrent.futures import ThreadPoolExecutor
from huggingface_hub.utils import tqdm as hub_bar
from transformers.utils.logging import tqdm as transformers_bar
from workbench.core.hub import loading_from_hub
from workbench.core.progress import progress_bar

os.environ["WORKBENCH_QUIET"] = "0"


def advance(*bars):
    for bar in bars:
        # As if the work had begun a while ago.
        bar.start_t -= 5
        bar.last_print_t -= 5
        bar.update()
"""
CELLS = {
    "quick": "with progress_bar(2, 'Quick', 'x') as bar: bar.update()",
    "nested": """
with progress_bar(2, "Outer", "x") as outer, progress_bar(4, "Inner", "x") as inner:
    advance(outer, inner)
""",
    "many": """
for _ in range(60):
    with progress_bar(2, "Again", "x") as bar: advance(bar)
""",
    "failed": "with progress_bar(2, 'Failing', 'x') as bar: advance(bar); 1 / 0",
    "libraries": """
with loading_from_hub("nobody/not-cached", "model"), ThreadPoolExecutor() as pool:
    weights = transformers_bar(total=2, desc="Weights")
    advance(weights)
    pool.submit(lambda: advance(hub_bar(total=4, desc="Download"))).result()
""",
    "the user's": "hub_bar(total=1).close()",
}


@pytest.fixture(scope="module")
def ran():
    """Each cell's saved outputs, and every text that it showed on the way."""
    shown = {name: [] for name in ("setup", *CELLS)}

    class Watcher(NotebookClient):
        def process_message(self, message, cell, place):
            shown[list(shown)[place]].append(
                message["content"].get("data", {}).get("text/plain", "")
            )
            return super().process_message(message, cell, place)

    cells = [nbformat.v4.new_code_cell(source) for source in (SETUP, *CELLS.values())]
    notebook = Watcher(nbformat.v4.new_notebook(cells=cells), allow_errors=True).execute()
    nbformat.validate(notebook)
    return {name: cell.outputs for name, cell in zip(shown, notebook.cells, strict=True)}, shown


@pytest.mark.parametrize(
    ("cell", "bars"),
    [
        ("nested", ["Outer:  50%", "Inner:  25%"]),
        ("many", ["Again:  50%"]),
        ("failed", ["Failing:  50%"]),
        ("libraries", ["Weights:  50%", "Download:  25%"]),
    ],
)
def test_bars_show_and_leave_one_empty_output(ran, cell, bars):
    saved, shown = ran
    assert bars in [[line.split("|")[0] for line in text.splitlines()] for text in shown[cell]]
    left = [output.get("ename") or output.get("data") for output in saved[cell]]
    assert left == ([{}, "ZeroDivisionError"] if cell == "failed" else [{}])


def test_quick_work_shows_nothing_and_the_users_own_bars_stay_widgets(ran):
    saved, _ = ran
    assert saved["setup"] == saved["quick"] == []
    assert "application/vnd.jupyter.widget-view+json" in saved["the user's"][0]["data"]


@pytest.mark.parametrize("stored", [True, False])
def test_an_interrupt_says_once_that_running_again_is_safe(stored, tmp_path):
    with (
        pytest.raises(KeyboardInterrupt) as caught,
        writing(tmp_path if stored else None, "cache", {}),
        progress_bar(3, "Working", "step"),
    ):
        raise KeyboardInterrupt
    afterwards = f"resumes in {tmp_path}" if stored else "starts afresh"
    assert caught.value.__notes__ == [f"Interrupted. Running it again is safe, and {afterwards}."]


def test_so_does_work_without_a_folder_but_an_error_does_not():
    with pytest.raises(KeyboardInterrupt) as caught, progress_bar(3, "Working", "step"):
        raise KeyboardInterrupt
    assert caught.value.__notes__ == ["Interrupted. Running it again is safe."]
    with pytest.raises(ZeroDivisionError) as failed, progress_bar(3, "Working", "step"):
        raise ZeroDivisionError
    assert not hasattr(failed.value, "__notes__")
