"""A hook that steers the output reaches the NLL too, or warns."""

import warnings
from contextlib import contextmanager
from unittest.mock import patch

import pytest
import torch

import workbench as wb
from tests.tiny import WIDTH, tiny_lm

SITE = "blocks.0.hook_resid_post"
VECTOR = 4 * torch.randn(WIDTH, generator=torch.Generator().manual_seed(1))
ROWS = [
    wb.Row(id=answer, question=question, answer=answer, verbatim=True)
    for question, answer in [
        ("the cat sat on a mat and saw a", " dog"),
        ("the cat sat on a big mat and", " saw a red box"),
    ]
]


def adding(columns):
    def steer(activation, hook=None):
        activation = activation.clone()
        activation[:, columns] += VECTOR
        return activation

    return steer


@contextmanager
def hooked(lm, how, steer):
    block = lm.hf_model.model.layers

    def by_keyword(_, args, keywords):
        return args, keywords | {"hidden_states": steer(keywords["hidden_states"])}

    inner = block[0].forward
    with {
        "beside another": lambda: lm.hooks(
            [(SITE, lambda values, hook: values + 1e-5), (SITE, steer)]
        ),
        "replaced": lambda: patch.object(
            block[0], "forward", lambda *a, **k: steer(inner(*a, **k))
        ),
        "keyword": lambda: block[1].self_attn.register_forward_pre_hook(
            by_keyword, with_kwargs=True
        ),
        "ours": lambda: lm.hooks([(SITE, steer)]),
        "after": lambda: block[0].register_forward_hook(lambda _, __, output: steer(output)),
        "before": lambda: block[1].register_forward_pre_hook(lambda _, x: (steer(x[0]), *x[1:])),
    }[how]():
        yield


def by_transformers(lm, row, how, steer):
    """The answer's NLL and the greedy output, both with the model's own cached steps."""
    prompt, answer = (lm.tokenizer(text).input_ids for text in (row.question, row.answer))
    with hooked(lm, "keyword" if how == "keyword" else "after", steer), torch.no_grad():
        step, nll = lm.hf_model(torch.tensor([prompt])), 0.0
        for token in answer:
            nll -= step.logits[0, -1].log_softmax(-1)[token].item()
            step = lm.hf_model(torch.tensor([[token]]), past_key_values=step.past_key_values)
        output = lm.hf_model.generate(torch.tensor([prompt]), max_new_tokens=4, do_sample=False)
    return nll, lm.tokenizer.decode(output[0, len(prompt) :], skip_special_tokens=True)


@pytest.mark.parametrize(
    "how", ["ours", "after", "before", "beside another", "replaced", "keyword"]
)
@pytest.mark.parametrize(
    "columns", [slice(-1, None), slice(-3, None), slice(-2, -1), slice(None)], ids=str
)
def test_the_nll_is_steered_as_the_output_is(how, columns):
    lm, steer = tiny_lm(), adding(columns)
    nlls, outputs = zip(*(by_transformers(lm, row, how, steer) for row in ROWS), strict=True)
    with hooked(lm, how, steer), warnings.catch_warnings(action="error"):
        both, scored = (lm.run(ROWS, max_new_tokens=count) for count in (4, 0))
    assert both.nll.tolist() == pytest.approx(nlls, abs=1e-3) == scored.nll.tolist()
    assert tuple(both.output) == outputs


def test_a_hook_that_counts_from_the_start_or_only_reads_still_sees_one_whole_pass():
    lm, row, widths = tiny_lm(), ROWS[1], []
    ids = torch.tensor([lm.tokenizer(row.question + row.answer).input_ids])
    with lm.hooks([(SITE, lambda values, hook: widths.append(values.shape[1]))]):
        count = lm.run([row], max_new_tokens=0).answer_tokens[0]
    assert widths == [ids.shape[1]]
    with lm.hooks([(SITE, adding(slice(2, None)))]):
        logits = lm.hf_model(ids).logits[0, -count - 1 : -1]
        right = torch.nn.functional.cross_entropy(logits, ids[0, -count:], reduction="sum")
        assert lm.run([row], max_new_tokens=0).nll[0] == pytest.approx(right.item(), abs=1e-3)


def test_a_patch_that_needs_the_whole_text_keeps_working():
    lm, kept = tiny_lm(), []
    with lm.hooks([(SITE, lambda values, hook: kept.append(values.clone()))]):
        plain = lm.run(ROWS[1:], max_new_tokens=0).nll[0]

    def patch_answer(values, hook):
        values[:, 9:] = 2 * kept[0][:, 9:]

    with lm.hooks([(SITE, patch_answer)]):
        assert lm.run(ROWS[1:], max_new_tokens=0).nll[0] != pytest.approx(plain)


@pytest.mark.parametrize("place", ["lm_head", ""])
def test_a_hook_that_the_runner_cannot_honour_warns(place):
    lm = tiny_lm()

    def boost(_, __, logits):
        logits[..., -1, :] += 1

    with (
        lm.hf_model.get_submodule(place).register_forward_hook(boost),
        pytest.warns(wb.WorkbenchWarning, match="put it on a block"),
    ):
        lm.run(ROWS, max_new_tokens=0)


def test_a_hook_on_generation_alone_warns():
    lm, steer = tiny_lm(), adding(-1)
    hook = (SITE, lambda values, hook: steer(values) if values.shape[1] == 1 else values)
    with lm.hooks([hook]), pytest.warns(wb.WorkbenchWarning, match="output but not the NLL"):
        lm.run(ROWS, max_new_tokens=4)


def test_reading_answers_under_a_last_position_hook_warns():
    lm, later = tiny_lm(), "blocks.1.hook_resid_post"
    with lm.hooks([(SITE, adding(-1))]):
        with warnings.catch_warnings(action="error"):
            wb.capture(lm, ROWS, later)
        for read in (
            lambda: wb.capture(lm, ROWS, later, at="answer"),
            lambda: wb.capture(lm, ROWS, SITE, at="before_answer"),
            lambda: wb.pks(lm, ROWS),
        ):
            with pytest.warns(wb.WorkbenchWarning, match="last column"):
                read()
