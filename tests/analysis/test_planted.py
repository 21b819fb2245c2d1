"""A quick form of benchmarks/planted.py."""

import numpy as np
import pytest

import workbench as wb
from benchmarks.planted import EXPECTED, embed, planted_audit, world


@pytest.mark.parametrize("correlated", [True, False])
@pytest.mark.parametrize("source", EXPECTED)
def test_a_planted_source_gets_its_label(source, correlated):
    verdict = planted_audit(source, seed=0, correlated=correlated).verdict
    assert verdict.label == EXPECTED[source]
    assert verdict.collapsed
    assert ("graph" in verdict.encodes) == source.startswith("graph")
    assert not source.startswith("graph") or verdict.encodes == ("graph",)


def wrapped(token, examples):
    return wb.wrap(
        lambda batch: [token(example) for example in batch],
        answer=lambda rows: ["red"] * len(rows),
        train=examples[:20],
        test=examples[20:],
        text_encoder=embed,
    )


def test_only_what_the_nodes_cannot_tell_needs_the_edges():
    def token(example):
        return np.concatenate(
            [
                embed(example.graph.nodes).sum(0),
                embed([edge[1] for edge in example.graph.edges]).sum(0),
            ]
        )

    table = wb.decode(wrapped(token, world(0, False, 220))).table.set_index("target")
    assert table.found[["graph_relations", "graph_entities"]].all()
    assert table.needs_edges[["graph_relations", "graph_entities"]].tolist() == [True, False]


@pytest.mark.parametrize("holds_graph", [True, False])
def test_cached_tokens_get_the_conditional_design(holds_graph):
    examples = world(0, True, 300)
    asked = embed([example.question for example in examples])
    tokens = (
        np.stack([embed(example.graph.nodes).sum(0) for example in examples])
        if holds_graph
        else asked
    )
    result = wb.decode(tokens, examples, text_encoder=embed)
    assert ("graph" in result.encodes) == holds_graph
    assert ("question" in result.encodes) != holds_graph
    assert "weaker design" in repr(result)


def test_a_token_function_that_looks_tokens_up_is_caught():
    examples = world(0, True, 60)
    stored = {example.id: embed(example.graph.nodes).sum(0) for example in examples}
    with pytest.warns(wb.WorkbenchWarning) as caught:
        wb.audit(wrapped(lambda example: stored[example.id], examples))
    assert any("looks tokens up by id" in str(warning.message) for warning in caught)


def test_a_bad_protocol_is_refused():
    examples = world(0, True, 40)
    parts = {"train": examples[:20], "test": examples[20:], "text_encoder": embed}

    def tokens(batch):
        return np.ones((len(batch), 4))

    def answer(rows):
        return ["red"] * len(rows)

    for function, options, message in [
        (tokens, {}, "give lm=, answer="),
        (tokens, {"answer": answer, "test": examples}, "also in train="),
        (lambda batch: tokens(batch)[1:], {"answer": answer}, "for each of its 20 examples"),
        (lambda batch: np.nan * tokens(batch), {"answer": answer}, "NaN"),
        (tokens, {"answer": lambda rows: [1] * len(rows)}, "a string for each"),
    ]:
        with pytest.raises(wb.WorkbenchError, match=message):
            wb.audit(wb.wrap(function, **{**parts, **options}))
    with pytest.raises(wb.WorkbenchError, match="pass lm="):
        wb.tracing.patch(wb.wrap(tokens, answer=answer, **parts))
