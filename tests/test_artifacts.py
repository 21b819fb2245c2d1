"""The shipped demo runs are whole, and are what the shipped weights give."""

import hashlib
import json
from pathlib import Path

import numpy as np
import pytest
import torch

import workbench as wb
from workbench.analysis.results.advice import Findings, advise

ARTIFACTS = Path(__file__).parents[1] / "artifacts"
MANIFEST = json.loads((ARTIFACTS / "manifest.json").read_bytes())


def test_the_manifest_lists_every_file_and_they_are_small():
    files = [path for path in ARTIFACTS.glob("*/**/*") if path.is_file() and path.suffix != ".pyc"]
    found = {
        path.relative_to(ARTIFACTS).as_posix(): hashlib.sha256(path.read_bytes()).hexdigest()
        for path in files
    }
    assert found == MANIFEST["sha256"]
    assert sum(path.stat().st_size for path in files) < 25e6


@pytest.mark.parametrize(
    "name", [name for name in MANIFEST["folders"] if name.startswith("audits/")]
)
def test_an_audit_is_of_the_demo_world(name):
    audit = wb.load_audit(ARTIFACTS / name)
    demo = wb.load_data(
        next((f"demo-{world}" for world in ("cities", "countries") if world in name), "demo")
    )
    predictions = audit.arms.predictions if name.endswith("countries") else audit.predictions
    assert predictions["question"].tolist() == [demo[key].question for key in predictions["id"]]


@pytest.fixture(scope="module")
def pythia():
    return wb.load_model(MANIFEST["models"][0], device="cpu")


@pytest.mark.slow
@pytest.mark.parametrize("name", ["with-text", "without-text", "age"])
def test_stored_weights_give_the_stored_tokens_and_answers(name, pythia):
    model = wb.load_run(ARTIFACTS / "models" / name, lm=pythia)
    audit = wb.load_audit(ARTIFACTS / "audits" / name)
    examples, vectors = audit.examples[:24], audit.geometry.vectors[:24]
    # Against the tokens' spread, as collapsed tokens are all close to one another.
    error = np.linalg.norm(model.tokens(examples)[:, 0].numpy() - vectors)
    assert error < 0.01 * np.linalg.norm(vectors - vectors.mean(axis=0))
    stored = audit.predictions[audit.predictions["condition"] == audit.conditions.index[0]][:24]
    found = model.run(model.rows(examples), max_new_tokens=audit.setup["options"]["max_new_tokens"])
    np.testing.assert_allclose(found["nll"], stored["nll"], atol=0.03)
    # Another processor's rounding can flip a near tie.
    assert (found["output"].to_numpy() == stored["output"].to_numpy()).sum() >= 22


@pytest.mark.slow
def test_the_with_text_run_keeps_its_score_under_the_dtype_that_a_gpu_is_given(monkeypatch):
    monkeypatch.setattr("workbench.lm.precision._pick_dtype", lambda _: torch.bfloat16)
    lm = wb.load_model(MANIFEST["models"][0], device="cpu")
    model = wb.load_run(ARTIFACTS / "models/with-text", lm=lm)
    stored = wb.load_audit(ARTIFACTS / "audits/with-text").predictions.query("condition == 'real'")
    examples = model.splits.test[:48]
    outputs = model.run(model.rows(examples), max_new_tokens=12)["output"]
    right = [
        output == example.answers[0] for output, example in zip(outputs, examples, strict=True)
    ]
    assert np.mean(right) == pytest.approx(stored["exact_match"][:48].mean(), abs=0.03)
    assert np.mean(right) > 0.9


@pytest.mark.slow
def test_stored_adapters_give_the_stored_answers():
    lm, bank = (
        wb.load_model(MANIFEST["models"][1], device="cpu"),
        wb.load_adapters(ARTIFACTS / "country-bank"),
    )
    stored = wb.load_audit(ARTIFACTS / "audits/countries").arms.predictions
    example = wb.load_data("demo-countries")[stored["id"][0]]
    stored = stored[stored["id"] == example.id].set_index("condition").loc[["vanilla", "p_rag"]]
    adapters = bank.of(example.passages[:3])
    rows = [wb.adapters.question_row(example, adapters=own) for own in ((), adapters)]
    found = lm.run(rows, max_new_tokens=16)
    np.testing.assert_allclose(found["nll"], stored["nll"], atol=0.05)
    assert found["output"].tolist() == stored["output"].tolist()
    # Notebook 10's last example: each question is likeliest under the adapter of its own passage.
    rows = [
        wb.adapters.question_row(asked, adapters=bank.of([passage]))
        for asked in wb.load_data("demo-countries")[:2]
        for passage in asked.passages
    ]
    assert (np.diff(lm.run(rows, max_new_tokens=1)["nll"].to_numpy().reshape(2, 2)) > 0).all()


def test_the_shipped_runs_show_what_the_notebooks_say_of_them():
    audits = {path.name: wb.load_audit(path) for path in (ARTIFACTS / "audits").iterdir()}
    assert audits["with-text"].verdict.label == "graph-ignored"
    assert not audits["age"].verdict.conclusive
    assert audits["cities-grounded"].verdict.binds
    countries = audits["countries"]
    noise = countries.stress["noise"].table.set_index("condition")
    assert (noise.loc[["t_rag/all", "pt_rag/all"], "delta_high"] < 0).all()
    assert countries.stress["transfer"].table.set_index("condition").loc["p_rag", "score"] == 0
    assert len(countries.pks.tokens[0]) > 1


@pytest.mark.filterwarnings("ignore::workbench.WorkbenchWarning")
def test_an_audit_of_the_first_release_gets_a_doubt_and_advice():
    verdict = wb.load_audit(Path(__file__).with_name("formats") / "v1/audit").verdict
    assert (verdict.conclusive, verdict.follows) == (False, None)
    assert "best fixed answer" in verdict.doubt
    assert "wb.train('grounded'" in verdict.advice


@pytest.mark.filterwarnings("ignore::workbench.WorkbenchWarning")
def test_a_used_token_of_the_first_release_is_sent_to_the_edit_tests():
    audit = wb.load_audit(Path(__file__).with_name("formats") / "v1/audit")
    found = Findings(
        setup=audit.setup,
        is_audit=True,
        history=audit.history,
        edits=audit.edits,
        used=True,
        used_without_text=False,
        weak=None,
        unsure=None,
    )
    why, call = advise(found).splitlines()
    assert why.startswith("# Audit again")
    assert call.startswith("wb.audit(model")
