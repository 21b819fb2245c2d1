import numpy as np
import pytest
import torch
from scipy.spatial.distance import pdist

import workbench as wb


def cosine(vectors):
    return 1 - pdist(np.asarray(vectors, dtype=float), "cosine").mean()


def test_arrays_tensors_and_lists_agree():
    tokens = torch.randn(12, 6, generator=torch.Generator().manual_seed(0)).bfloat16()
    exact = tokens.float().numpy()
    for form in (
        tokens,
        exact,
        exact[:, None],
        list(tokens),
        exact.tolist(),
        tokens.float().requires_grad_(),
    ):
        assert wb.geometry(form).cosine == pytest.approx(cosine(exact))


def test_several_tokens_are_averaged_under_the_mask_and_never_flattened():
    rng = np.random.default_rng(0)
    ragged = [rng.normal(size=(count, 5)) + 1 for count in (3, 1, 2, 3)]
    mask = np.array([[True] * len(own) + [False] * (3 - len(own)) for own in ragged])
    padded = np.full((4, 3, 5), np.nan)
    padded[mask] = np.concatenate(ragged)
    for result in (
        wb.geometry(ragged),
        wb.geometry(padded, mask=mask),
        wb.geometry(np.nan_to_num(padded)),
    ):
        assert result.cosine == pytest.approx(cosine([own.mean(axis=0) for own in ragged]))
        assert result.within_example_cosine == pytest.approx(
            np.mean([cosine(own) for own in ragged if len(own) > 1])
        )
        assert result.slot_cosines is None
    by_slot = wb.geometry(ragged, ordered_slots=True).slot_cosines
    assert by_slot == pytest.approx(
        [cosine([own[k] for own in ragged if len(own) > k]) for k in range(3)]
    )


def test_tokens_near_a_word_name_that_word(lm):
    words = lm.hf_model.get_input_embeddings().weight.detach()
    (cat,) = lm.tokenizer(" cat").input_ids
    result = wb.geometry(3 * words[[cat, cat]], lm=lm)
    assert result.nearest_words[0] == " cat"
    assert result.token_norm_in_words == pytest.approx(
        float(3 * words[cat].norm() / words.norm(dim=1).quantile(0.5)), rel=1e-5
    )


def test_a_model_is_measured_at_each_stage(model):
    result, test = wb.geometry(model), model.splits.test
    assert list(result.stages.index) == [
        "node_features",
        "encoder_output",
        "projector_hidden",
        "soft_token",
    ]
    pooled = [model._text_encoder(example.graph.nodes).mean(axis=0) for example in test]
    assert result.stages.cosine["node_features"] == pytest.approx(cosine(pooled))
    assert (
        result.stages.cosine["soft_token"]
        == result.cosine
        == pytest.approx(cosine(model.tokens(test)[:, 0]))
    )


def test_a_zero_token_is_reported():
    with pytest.warns(wb.WorkbenchWarning, match="1 of 3 tokens are all zero"):
        assert wb.geometry([[1.0, 0], [2, 0], [0, 0]]).cosine == 1


@pytest.mark.parametrize(
    ("tokens", "options", "message"),
    [
        (np.array([[1, 2], [np.nan, 1], [np.inf, 0]]), {}, "examples 1, 2 hold NaN"),
        (np.ones((1, 4)), {}, "at least 2"),
        (np.ones(4), {}, r"\[n, d\]"),
        (np.zeros((3, 4)), {}, "all zeros"),
        (np.array([["a"], ["b"]]), {}, "real numbers"),
        ([np.ones(3), np.ones(4)], {}, "one d for all"),
        (np.ones((2, 2, 3)), {"mask": np.ones((2, 3))}, "mask must have shape"),
        (np.ones((2, 2, 3)), {"mask": [[1, 0], [0, 0]]}, "no token in examples 1"),
    ],
)
def test_bad_tokens_are_refused(tokens, options, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        wb.geometry(tokens, **options)


def test_a_mask_for_a_model_is_not_ignored_in_silence(model):
    with pytest.warns(wb.WorkbenchWarning, match="yours are not used"):
        wb.geometry(model, mask=np.ones((4, 1), dtype=bool))
