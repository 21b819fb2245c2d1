"""A folder of 0.1.0 says which of its numbers would now differ, and is silent if none would."""

import json
import shutil
import warnings
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest

import workbench as wb
from tests.lm.test_token_ids import model_of
from tests.tiny_tokenizers import tokenizer_of
from workbench.store.upgrades import records_within

V1 = Path(__file__).parent / "v1"
LOADERS = {
    "audit": wb.load_audit,
    "parametric": wb.load_audit,
    "cache": wb.load_cache,
    "cache-each-token": wb.load_cache,
    "bank": wb.load_adapters,
}
ADVICE = r"0\.1\.0.*{}.*To recompute it, repeat the call of wb\..*new folder"


@pytest.fixture
def copied(tmp_path):
    def copy(name, with_hypernetwork=False):
        folder = shutil.copytree(V1 / name, tmp_path / name)
        # The fixtures' probes have middling p-values.
        if name == "audit":
            edit_table(folder / "probes.parquet", p_value=1.0)
        # That one had DyP-RAG's arms, whose hypernetwork has been corrected.
        if name == "parametric" and not with_hypernetwork:
            manifest = json.loads((folder / "manifest.json").read_bytes())
            for options in records_within(manifest, "hypernetwork_steps"):
                options["hypernetwork_steps"] = 0
            (folder / "manifest.json").write_text(json.dumps(manifest))
        return folder

    return copy


def edit_table(path, **columns):
    pd.read_parquet(path).assign(**columns).to_parquet(path, index=False)


def edit_model(folder, **entries):
    manifest = json.loads((folder / "manifest.json").read_bytes())
    for model in records_within(manifest["identity"], "template"):
        for key, value in entries.items():
            (model if key in model else model["template"])[key] = value
    (folder / "manifest.json").write_text(json.dumps(manifest))


@pytest.mark.parametrize("name", LOADERS)
def test_a_folder_that_is_still_right_opens_silently(name, copied):
    with warnings.catch_warnings(action="error", category=wb.WorkbenchWarning):
        LOADERS[name](copied(name))


@pytest.mark.parametrize("name", ["audit", "parametric", "cache", "bank"])
@pytest.mark.parametrize(
    ("entries", "said"),
    [
        ({"dtype": "bfloat16"}, "bfloat16"),
        ({"start": "<s>"}, "start token"),
        ({"end": "assistant\n<think>\n"}, "reasoning"),
    ],
    ids=["dtype", "start", "reasoning"],
)
def test_a_changed_prompt_or_a_coarse_dtype_is_named(name, entries, said, copied):
    edit_model(folder := copied(name), **entries)
    with pytest.warns(wb.WorkbenchWarning, match=ADVICE.format(said)):
        LOADERS[name](folder)


def test_scores_that_have_changed_are_counted_but_shown_as_stored(copied):
    folder = copied("audit")
    table = pd.read_parquet(folder / "predictions.parquet")
    # 0.1.0 took the last part of an underscored name for the answer.
    table.loc[0, ["output", "hit"]] = f"count_of_{table.answer[0]}", 1.0
    table.to_parquet(folder / "predictions.parquet", index=False)
    with pytest.warns(
        wb.WorkbenchWarning, match=ADVICE.format("other scores.* 1 outputs.*count_of")
    ):
        assert wb.load_audit(folder).predictions.hit[0] == 1


@pytest.mark.parametrize(
    ("name", "table", "columns", "said"),
    [
        ("audit", "probes", {"p_value": 0.02}, "p-values"),
        ("audit", "predictions", {"answer_tokens": 65}, "whole answers"),
        ("parametric", "noise_predictions", {"token_f1": 0.123}, "other scores"),
        ("cache-each-token", "labels", {"token": "\ufffd"}, "U.FFFD"),
        ("cache-each-token", "labels", {"text": "<|end|>a"}, "second one"),
    ],
)
def test_other_corrected_numbers_are_named(name, table, columns, said, copied):
    edit_table((folder := copied(name)) / f"{table}.parquet", **columns)
    with pytest.warns(wb.WorkbenchWarning, match=ADVICE.format(said)):
        LOADERS[name](folder)


def as_first_format(folder, **entries):
    manifest = json.loads((folder / "manifest.json").read_bytes())
    (folder / "manifest.json").write_text(json.dumps(manifest | {"version": 1} | entries))


@pytest.mark.parametrize(("kind", "changed"), [("llama", True), ("bytes", False)])
def test_a_runs_own_tokenizer_settles_whether_its_start_token_mattered(
    kind, changed, train_tiny, tmp_path
):
    lm = model_of(tokenizer_of(kind, "start"))
    train_tiny(lm=lm, max_steps=0, out=tmp_path)
    as_first_format(tmp_path)
    with warnings.catch_warnings(record=True, action="always") as seen:
        wb.load_run(tmp_path, lm=lm)
    assert any("start token was typed" in str(warning.message) for warning in seen) == changed


def test_an_unfinished_run_is_not_resumed_under_another_prompt(train_tiny, tmp_path):
    lm = model_of(tokenizer_of("llama", "start"))
    train_tiny(lm=lm, max_steps=0, out=tmp_path)
    as_first_format(tmp_path, complete=False)
    with pytest.raises(wb.WorkbenchError, match="mix two kinds of prompt"):
        train_tiny(lm=lm, max_steps=0, out=tmp_path)


def test_an_unfinished_run_is_not_resumed_under_another_loss(train_tiny, toy, tmp_path):
    data = toy.map(lambda example: replace(example, answers=("the cat " * 70,)))
    with pytest.warns(wb.WorkbenchWarning, match="only the first 64"):
        train_tiny(data=data, max_steps=0, out=tmp_path)
        as_first_format(tmp_path, complete=False)
        with pytest.raises(wb.WorkbenchError, match=r"mix two kinds.*whole answers"):
            train_tiny(data=data, max_steps=0, out=tmp_path)


def test_a_bank_is_not_extended_under_another_prompt(demo, tmp_path):
    lm = model_of(tokenizer_of("llama", "start"))
    wb.parameterize(lm, demo.passages[:1], steps=1, out=tmp_path)
    as_first_format(tmp_path)
    with (
        pytest.warns(wb.WorkbenchWarning, match="start token"),
        pytest.raises(wb.WorkbenchError, match="mix two kinds of prompt"),
    ):
        wb.parameterize(lm, demo.passages[:2], steps=1, out=tmp_path)


def test_a_hypernetwork_that_cannot_learn_is_named(copied):
    said = ADVICE.format("cannot fit its adapters")
    with pytest.warns(wb.WorkbenchWarning, match=said):
        wb.load_audit(copied("parametric", with_hypernetwork=True))
    with pytest.warns(wb.WorkbenchWarning, match=said):
        network = wb.adapters.load_hypernetwork(V1 / "hypernetwork", lm=wb.load_model(V1 / "lm"))
    assert network.form == "0.1.0"
