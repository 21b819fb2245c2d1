"""A result, and the record beside its exported figure, say what it was computed from."""

import json

import numpy as np
import pytest

import probes
import workbench as wb


def exported_setup(figure, folder):
    wb.export(figure, folder / "figure.html")
    (source,) = json.loads((folder / "figure.json").read_bytes())["sources"]
    return source["setup"]


def test_a_tracing_figure_names_its_model_data_and_options(model, tmp_path):
    setup = exported_setup(wb.tracing.neurons(model, top=3, seed=4).plot(), tmp_path)
    assert (setup["analysis"], setup["top"], setup["seed"], setup["at"]) == (
        "neurons",
        3,
        4,
        "last_prompt",
    )
    assert setup["model"]["settings"]["method"] == "g-retriever"
    assert setup["model"]["data"]["test"]["examples"] == len(model.splits.test)
    assert setup["model"] == exported_setup(model.plot(), tmp_path / "training")


def test_an_adapter_figure_tells_banks_apart(chat_lm, demo, bank, tmp_path):
    setup = exported_setup(wb.adapters.arms(chat_lm, demo, bank, max_new_tokens=1).plot(), tmp_path)
    assert (setup["data"]["name"], setup["bank"]["adapters"]) == ("demo", len(bank))
    one, other = (
        wb.parameterize(chat_lm, demo.passages[:2], steps=1, seed=seed) for seed in (0, 1)
    )
    first, second = (wb.adapter_similarity(own, text_encoder=None).setup for own in (one, other))
    assert first["bank"]["id"] != second["bank"]["id"]


def test_an_audits_parts_and_a_comparison_carry_its_setup(audit):
    assert audit.geometry.setup == audit.decoding.setup == audit.setup
    assert wb.compare({"a": audit, "b": audit}).setup == {"a": audit.setup, "b": audit.setup}
    with pytest.raises(wb.WorkbenchError, match="at least two audits"):
        wb.compare(audit.geometry, audit.geometry)


def test_a_sweep_names_its_cache(model, tmp_path):
    cache = wb.capture(model, model.splits.train, "soft_token")
    setup = exported_setup(probes.sweep(cache, "answer", permutations=3).plot(), tmp_path)
    assert (setup["labels"], setup["permutations"]) == ("answer", 3)
    assert setup["sites"]["model"]["weights"] == cache.setup["model"]["weights"]


def test_long_inputs_hooks_and_numpy_numbers_are_told_apart(lm, model):
    one, other = (wb.pks(lm, [f"{word} {n}" for n in range(17)], [" sat"] * 17) for word in "ab")
    assert one.setup["prompts"] != other.setup["prompts"]
    with lm.hooks([("blocks.0.hook_mlp_out", lambda values, hook: 2 * values)]):
        assert wb.pks(lm, "a", " sat").setup["lm"]["under_hooks"]
    assert wb.tracing.neurons(model, top=1, seed=np.int64(3)).setup["seed"] == 3
    assert wb.geometry(np.eye(3)).setup != wb.geometry(2 * np.eye(3)).setup
