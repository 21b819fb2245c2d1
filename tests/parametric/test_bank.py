import copy
import re
from dataclasses import replace

import pytest
import torch
from peft import PeftModel

import workbench as wb
from tests.tiny import hooks_left_on, tiny_lm
from workbench.data.records import QuestionAnswer
from workbench.lm.lora import Adapter, Base
from workbench.parametric import bank_training as training
from workbench.parametric.bank_settings import BankSettings, bank_settings
from workbench.parametric.cohort import ffn_layout
from workbench.parametric.samples import schedule, training_rows
from workbench.store.contents import read_arrays, write_arrays


def flat(adapter):
    return torch.cat(
        [side.flatten() for update in adapter.factors().values() for side in update[:2]]
    )


@pytest.mark.parametrize("family", ["llama", "gpt2", "gpt_neox"])
def test_an_adapter_trained_in_a_batch_equals_peft_training_it_alone(family, demo, tmp_path):
    lm = tiny_lm(family, chat=True, initializer_range=0.05)
    passages = [*demo.passages[:3], wb.Passage("plain", "the cat sat on a mat")]
    together = wb.parameterize(lm, passages, epochs=1, learning_rate=3e-4)
    assert together.training.steps.nunique() > 1
    layout = ffn_layout(lm, BankSettings())
    start = wb.adapters.write_peft(
        Adapter._holding("start", "", layout.factors(layout.initial(0)), Base()), tmp_path
    )
    for passage in passages[2:]:
        model = PeftModel.from_pretrained(
            copy.deepcopy(lm.hf_model), start, is_trainable=True
        ).eval()
        optimizer = torch.optim.AdamW(
            [weight for weight in model.parameters() if weight.requires_grad], lr=3e-4
        )
        rows = training_rows(passage, 256)
        for row in schedule(rows, len(rows), 0):
            evidence = row.evidence + "\n" if row.evidence else ""
            chat = f"<|turn|>user\n{evidence}{row.question}<|done|>\n"
            chat += f"<|turn|>assistant\nThe answer is {row.answer}<|done|>"
            ids = torch.tensor([lm.tokenizer(chat if passage.pairs else passage.text).input_ids])
            optimizer.zero_grad()
            model(input_ids=ids, labels=ids).loss.backward()
            optimizer.step()
        alone = wb.parameterize(lm, [passage], epochs=1, learning_rate=3e-4)[passage.id].factors()
        for module, ours in together[passage.id].factors().items():
            theirs = model.base_model.model.get_submodule(module)
            assert (ours.scale, ".mlp." in module) == (16, True)
            for a, b in [
                (theirs.lora_A.default.weight, theirs.lora_B.default.weight),
                alone[module][:2],
            ]:
                assert (ours.a - a).norm() < 1e-4 * a.norm()
                assert (ours.b - b).norm() < 2e-3 * b.norm()


def test_half_of_the_pairs_are_shown_with_each_version():
    pairs = tuple(QuestionAnswer(f"q{number}", "a") for number in range(3))
    rows = training_rows(wb.Passage("p", "text", rewrites=("again",), pairs=pairs), 9)
    assert [(row.question, row.evidence) for row in rows] == [
        ("q0", "text"),
        ("q0", "again"),
        ("q1", "text"),
        ("q1", "again"),
        ("q2", ""),
    ]


def test_an_interrupted_bank_resumes_repairs_grows_and_reopens(
    chat_lm, demo, tmp_path, monkeypatch
):
    passages, options = demo.passages[:6], {"steps": 2, "together": 2}
    expected = wb.parameterize(chat_lm, passages, **options)
    train, cohorts = training.train_cohort, []

    def interrupted(*arguments):
        cohorts.append(1)
        if len(cohorts) == 2:
            raise KeyboardInterrupt
        return train(*arguments)

    monkeypatch.setattr(training, "train_cohort", interrupted)
    with pytest.raises(KeyboardInterrupt):
        wb.parameterize(chat_lm, passages, out=tmp_path, **options)
    assert hooks_left_on(chat_lm.hf_model) == []
    with pytest.raises(wb.WorkbenchError, match="unfinished"):
        wb.load_adapters(tmp_path)
    wb.parameterize(chat_lm, passages, out=tmp_path, **options)
    assert len(cohorts) == 4
    shard = next(tmp_path.glob("shards/*"))
    shard.write_bytes(shard.read_bytes()[:-3])
    with pytest.raises(wb.WorkbenchError, match="damaged"):
        wb.load_adapters(tmp_path)
    wb.parameterize(chat_lm, passages, out=tmp_path, **options)
    assert wb.parameterize(chat_lm, demo.passages[5:8], out=tmp_path, **options).ids == [
        p.id for p in demo.passages[5:8]
    ]
    assert len(cohorts) == 6
    reopened = wb.load_adapters(tmp_path)
    assert [reopened.passages[key] for key in reopened] == list(demo.passages[:8])
    assert all(torch.equal(flat(reopened[key]), flat(expected[key])) for key in expected)
    with pytest.raises(wb.WorkbenchError, match="other text or augmentation"):
        wb.parameterize(chat_lm, [replace(passages[0], pairs=())], out=tmp_path, **options)
    with pytest.raises(wb.WorkbenchError, match=r"differs in settings\.rank \(2 there, 4 now\)"):
        wb.parameterize(chat_lm, passages, out=tmp_path, rank=4, **options)


def test_opening_a_bank_reads_no_factors(chat_lm, demo, tmp_path):
    wb.parameterize(chat_lm, demo.passages[:2], steps=1, out=tmp_path)
    bank = wb.load_adapters(tmp_path)
    next(tmp_path.glob("shards/*")).unlink()
    with pytest.raises(wb.WorkbenchError, match="missing or damaged"):
        bank[bank.ids[0]].factors()
    with pytest.raises(wb.WorkbenchError, match="lost the shards"):
        wb.load_adapters(tmp_path)


def test_augmentation_sees_only_passages_and_drops_unsupported_pairs(demo):
    prompts = []

    def writer(prompt):
        prompts.append(prompt)
        text = prompt.split("Passage: ")[1]
        if prompt.startswith("Rewrite"):
            return f"Put otherwise: {text}"
        last = text.split()[-1]
        return f"1. **Question:** Which word is last?\n**Answer:** {last}\n\nQuestion 2: Who? Answer 2: Zebedee"

    augmented = wb.adapters.augment(demo, writer)
    assert not any(example.question in prompt for example in demo for prompt in prompts)
    for passage in (*augmented.passages, *augmented[0].counterfactual.passages):
        assert passage.rewrites == (f"Put otherwise: {passage.text}",)
        assert passage.pairs == (
            QuestionAnswer("Which word is last?", passage.text.split()[-1].rstrip(".")),
        )
    assert f"dropped {len(prompts) // 2} whose answer is not in the passage" in augmented.notes[-1]
    assert not any(
        passage.pairs or passage.rewrites for passage in wb.adapters.augment(demo, None).passages
    )


def test_a_local_model_augments_if_it_can_chat(chat_lm, lm, demo):
    assert any(passage.rewrites for passage in wb.adapters.augment(demo[:1], chat_lm).passages)
    with pytest.raises(wb.WorkbenchError, match="no chat template"):
        wb.adapters.augment(demo, lm)


def test_a_pair_that_asks_an_evaluation_question_is_never_trained_on(chat_lm, demo):
    example, passage = demo[0], demo[0].passages[0]
    leaky = replace(
        passage,
        pairs=(QuestionAnswer(example.question.upper(), example.answers[0]), *passage.pairs),
    )
    assert (
        wb.parameterize(chat_lm, [replace(example, passages=(leaky,))], steps=1).passages[
            passage.id
        ]
        == passage
    )


def test_bad_requests_are_refused(chat_lm, demo, toy):
    for data, options, message in [
        (toy, {}, "no passages"),
        ("demo", {}, "wb.load_data"),
        (demo, {"rnak": 2}, "Unknown setting"),
        (demo, {"rank": 0}, "rank must be"),
        ([wb.Passage("p", "one"), wb.Passage("p", "two")], {}, "Two different passages"),
        ([wb.Passage("p", "a")], {}, "single token"),
    ]:
        with pytest.raises(wb.WorkbenchError, match=message):
            wb.parameterize(chat_lm, data, **options)


def test_a_banks_passages_keep_their_order_however_they_were_sharded(chat_lm, demo):
    """The noise test and the hypernetwork draw from them by position."""
    passages = demo.passages[:7]
    for together in (2, 16):
        bank = wb.parameterize(chat_lm, passages, steps=1, together=together)
        assert list(bank.passages) == [passage.id for passage in passages]


@pytest.mark.parametrize(
    "notes",
    [
        {},
        {"layout": 3},
        {"layout": {"shapes": {"a": [1, 1]}, "rank": 1, "scale": 1}, "entries": [{}]},
    ],
)
def test_a_malformed_shard_is_one_error(notes, chat_lm, demo, tmp_path):
    wb.parameterize(chat_lm, demo.passages[:1], steps=1, out=tmp_path)
    (shard,) = tmp_path.glob("shards/*")
    write_arrays(shard, read_arrays(shard), notes)
    with pytest.raises(wb.WorkbenchError, match="damaged"):
        wb.load_adapters(tmp_path)


def test_a_bank_resumes_after_transformers_adds_to_the_config_but_not_after_it_changes(
    demo, tmp_path
):
    lm = tiny_lm(chat=True)
    wb.parameterize(lm, demo.passages[:1], steps=1, out=tmp_path)
    lm.hf_model.config.an_option_of_a_later_release = False
    wb.parameterize(lm, demo.passages[:2], steps=1, out=tmp_path)
    lm.hf_model.config.rms_norm_eps = 0.1
    with pytest.raises(wb.WorkbenchError, match="rms_norm_eps"):
        wb.parameterize(lm, demo.passages[:3], steps=1, out=tmp_path)


def test_adapters_lost_with_a_shard_are_named_when_the_bank_grows(chat_lm, demo, tmp_path):
    lost, added = demo.passages[:2]
    wb.parameterize(chat_lm, [lost], steps=1, out=tmp_path)
    next(tmp_path.glob("shards/*")).write_bytes(b"cut")
    with pytest.warns(wb.WorkbenchWarning, match=f"lost its adapters for {re.escape(lost.id)}"):
        wb.parameterize(chat_lm, [added], steps=1, out=tmp_path)


def test_epochs_beside_steps_are_not_ignored_in_silence():
    with pytest.warns(wb.WorkbenchWarning, match="epochs= is not used"):
        assert bank_settings("cpu", 0, {"steps": 3, "epochs": 5}).steps == 3
