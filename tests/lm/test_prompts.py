import pytest
import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import PreTrainedTokenizerFast

import workbench as wb
from tests.tiny import CORPUS, WIDTH, tiny_lm
from workbench.lm.prompts import Prompter
from workbench.lm.rows import PROMPT_PARTS


def text_of(lm, item, part):
    tokens = item.prompt + item.answer
    return lm.tokenizer.decode([tokens[position] for position in item.parts[part]]).strip()


@pytest.mark.parametrize("chat", [False, True])
def test_parts_cover_their_own_text_and_the_whole_prompt(chat):
    lm = tiny_lm(chat=chat)
    row = wb.Row(
        question="what is 猫?", evidence="café cat", answer="red", soft_tokens=torch.ones(2, WIDTH)
    )
    item = lm._prompter.encode(row)
    assert [text_of(lm, item, part) for part in ("evidence", "question", "answer")] == [
        "café cat",
        "what is 猫?",
        "red",
    ]
    assert sorted(p for part in PROMPT_PARTS for p in item.parts[part]) == item.parts["prompt"]
    before = lm.tokenizer.decode(item.prompt[: item.parts["soft_token"][0]])
    assert before == ("<|turn|>user\n" if chat else "<|end|>")


def test_a_chat_prompt_equals_the_tokenizers_own_and_ends_its_turn():
    lm = tiny_lm(chat=True)
    expected = lm.tokenizer.apply_chat_template(
        [{"role": "user", "content": "a cat"}], add_generation_prompt=True
    )
    assert lm._prompter.encode(wb.Row(question="a cat")).prompt == expected["input_ids"]
    assert lm.tokenizer.decode([lm._prompter.end_id]) == "<|done|>"


def test_a_sentencepiece_answer_is_tokenised_as_in_the_running_text():
    core = Tokenizer(models.BPE(unk_token="<unk>"))
    core.pre_tokenizer, core.decoder = (
        pre_tokenizers.Metaspace(prepend_scheme="first"),
        decoders.Metaspace(),
    )
    core.train_from_iterator(
        [CORPUS, "[INST] [/INST]"],
        trainers.BpeTrainer(special_tokens=["<unk>", "</s>"], show_progress=False),
    )
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=core, eos_token="</s>")
    tokenizer.chat_template = (
        "{% for m in messages %}{% if m['role'] == 'user' %}[INST] {{ m['content'] }} [/INST]"
        "{% else %} {{ m['content'] }}</s>{% endif %}{% endfor %}"
    )
    item = Prompter(tokenizer, "auto", 256, []).encode(wb.Row(question="what colour", answer="red"))
    assert item.prompt + item.answer == tokenizer("[INST] what colour [/INST] red").input_ids


@pytest.mark.parametrize("family", ["gpt2", "llama"])
def test_a_long_prompt_loses_only_evidence(family):
    lm = tiny_lm(family)
    long = wb.Row(
        question="what colour?",
        evidence="the cat 猫 " * 400,
        answer="red",
        soft_tokens=torch.ones(3, WIDTH),
    )
    item = lm._prompter.encode(long, 32)
    assert 150 < len(item.prompt) <= 256 - 32
    assert text_of(lm, item, "question") == "what colour?"
    assert len(item.parts["soft_token"]) == 3
    assert long.evidence.startswith(text_of(lm, item, "evidence"))
    assert lm.run([long, wb.Row(question="a", evidence="b")]).evidence_cut.tolist() == [True, False]


def test_the_evidence_limit_counts_tokens():
    lm = tiny_lm()
    item = lm._prompter.encode(
        wb.Row(question="a", evidence=" the cat sat on a mat", evidence_limit=3)
    )
    assert text_of(lm, item, "evidence") == "the cat sat"
    assert item.evidence_cut


def test_a_question_too_long_for_the_context_is_refused():
    with pytest.raises(wb.WorkbenchError, match=r"'q7' needs .* context is 256"):
        tiny_lm().run([wb.Row(id="q7", question="the cat " * 400)])
