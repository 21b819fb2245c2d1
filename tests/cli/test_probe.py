import json

import pandas as pd
import pytest

import probes
import workbench as wb
from workbench.cli import main


@pytest.fixture
def probe(lm_folder, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    rows = [
        (
            f"<i>item</i> {n} is {colour}",
            int(colour == "red"),
            n,
            colour,
            "train" if n < 20 else "test",
        )
        for n in range(30)
        for colour in ("red", "blue")
    ]
    columns = ["My Text", "Truth", "item", "colour", "side"]
    pd.DataFrame(rows, columns=columns).to_csv("texts.csv", index=False)

    def probe(*options):
        named = ["--text", "My Text", "--label", "Truth", "--group", "item", "--out", "out"]
        status = main(["probe", "texts.csv", "--model", str(lm_folder), *named, *options])
        return status, *capsys.readouterr()

    return probe


def test_it_stores_what_the_python_calls_give_and_reopens_it(probe, lm, tmp_path):
    status, printed, _ = probe()
    texts = wb.load_texts("texts.csv", text="My Text", group="item")
    expected = probes.sweep(wb.capture(lm, texts, "blocks.*.hook_resid_post", at=-1), "truth")
    pd.testing.assert_frame_equal(
        probes.load_sweep("out/sweep.safetensors").to_frame(), expected.to_frame()
    )
    assert json.loads((tmp_path / "out/summary.json").read_bytes())["score"] == expected.score == 1
    assert "“truth” can be decoded" in (tmp_path / "out/report.html").read_text(encoding="utf-8")
    assert probe()[:2] == (status, printed) == (0, printed)
    status, _, complaint = probe("--at", "0")
    assert (status, "options.at" in complaint) == (2, True)


@pytest.mark.parametrize(
    ("options", "said"),
    [
        (["--at", "0"], "is not shown to be decodable"),
        (["--at", "column:colour", "--test", "side"], "on the fixed test set"),
        (["--words", "--limit", "50"], "not shown to be decodable beyond the words"),
        (
            ["--probe", "attention", "--sites", "blocks.0.hook_resid_pre", "--limit", "24"],
            "attention probe",
        ),
        (["--sites", "blocks.*.attn.hook_z"], "hook_z"),
    ],
    ids=lambda value: value[0] if isinstance(value, list) else "",
)
def test_its_options_reach_the_report(options, said, probe, tmp_path):
    assert probe(*options)[0] == 0
    report = (tmp_path / "out/report.html").read_text(encoding="utf-8")
    assert said in report
    assert "<i>item</i>" not in report


@pytest.mark.parametrize(
    ("options", "said"),
    [
        (["--label", "truht"], "truth"),
        (["--at", "last"], "--at takes"),
        (["--test", "colour"], "test"),
    ],
    ids=str,
)
def test_a_mistake_is_named_before_anything_is_written(options, said, probe, tmp_path):
    status, _, complaint = probe(*options)
    assert (status, said in complaint, (tmp_path / "out").exists()) == (2, True, False)
