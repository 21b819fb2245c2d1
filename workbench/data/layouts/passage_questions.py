"""Readers for the published data sets of questions about passages."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any

from workbench.data.io.entries import Entry, Source, distinct
from workbench.data.layouts.entities import entities_in
from workbench.data.layouts.passage_shapes import make_passage, passages_in, with_passages
from workbench.data.records import (
    Counterfactual,
    Example,
    Graph,
    Passage,
    QuestionAnswer,
    with_aliases,
)


def read_multihop(row: Entry) -> Example:
    """HotpotQA, and 2WikiMultihopQA, which adds evidence triples."""
    titles = _supporting_titles(row)
    passages = passages_in(row, "context")
    gold = [passage for title in titles for passage in passages if passage.title == title]
    if set(titles) - {passage.title for passage in gold}:
        row.remark("supporting articles are missing from the context")
    example = Example(
        id=row.optional("_id") or row.optional("id"),
        question=row.text("question"),
        answers=row.texts("answer", prose=True),
        graph=Graph.from_triples(row.triples("evidences")),
        group=titles[0] if titles else "",
        meta=row.scalars("type", "level"),
    )
    return with_passages(example, passages, gold)


def _supporting_titles(row: Entry) -> tuple[str, ...]:
    name = "supporting_facts"
    if isinstance(row.require(name), dict):
        return row.as_row(row.values[name], name).texts("title")
    facts = row.items(name)
    if not all(isinstance(fact, list | tuple) and len(fact) == 2 for fact in facts):
        raise row.error(f"{name!r} should hold [title, sentence number] pairs")
    return tuple(dict.fromkeys(row.as_text(title, name) for title, _ in facts))


def read_popqa(row: Entry) -> Example:
    row.require("possible_answers")
    example = Example(
        id=row.optional("id"),
        question=row.text("question"),
        answers=distinct([row.optional("obj"), *row.texts("possible_answers")]),
        group=row.optional("subj"),
        meta={
            "type": row.text("prop"),
            **row.counts("s_pop", "o_pop"),
            **row.scalars("pop_bucket"),
        },
    )
    return with_passages(example, passages_in(row, "contexts"), passages_in(row, "gold_passage"))


def is_complex_web_question(row: Entry) -> bool:
    return bool(row.values.keys() & {"webqsp_id", "compositionality_type"}) or any(
        isinstance(answer, dict) and "aliases" in answer for answer in row.items("answers")
    )


def read_complex_web_question(row: Entry) -> Example:
    entities = [*entities_in(row, "answer"), *entities_in(row, "answers")]
    aliases = [alias for entity in entities for alias in entity.aliases]
    kind = row.optional("compositionality_type")
    example = Example(
        id=row.optional("id"),
        question=row.text("question"),
        answers=tuple(entity.name for entity in entities if entity.name),
        # Questions grown from one WebQSP question share its topic.
        group=row.optional("webqsp_id"),
        meta={"type": kind} if kind else {},
    )
    return with_aliases(example, filter(None, aliases))


def read_confiqa(row: Entry) -> Example:
    original = make_passage(row.text("orig_context"))
    graph = Graph.from_triples(row.triples("orig_path_labeled"))
    answers = distinct([row.text("orig_answer"), *row.texts("orig_alias")])
    edited = distinct([row.text("cf_answer"), *row.texts("cf_alias")])
    if {answer.casefold() for answer in answers} & {answer.casefold() for answer in edited}:
        row.remark("the original and the counterfactual share an answer")
    example = Example(
        id=row.optional("id"),
        question=row.text("question"),
        answers=answers[:1],
        graph=graph,
        counterfactual=Counterfactual((make_passage(row.text("cf_context")),), edited),
        group=graph.nodes[0] if graph.nodes else original.id,
        meta={"hops": len(graph.edges)} if graph.edges else {},
    )
    return with_passages(with_aliases(example, answers[1:]), [], [original])


def read_prag(row: Entry) -> Example:
    """Passages keep the file's order, which is the order of P-RAG's passage_M folders."""
    passages = [_augmented(entry) for entry in row.rows("augment")]
    if set(row.texts("passages", prose=True)) - {passage.text for passage in passages}:
        raise row.error("'passages' holds a text that 'augment' does not")
    return Example(
        id=row.optional("test_id"),
        question=row.text("question"),
        answers=row.texts("answer"),
        passages=tuple(passages),
        group=passages[0].title or passages[0].id if passages else "",
        meta=row.scalars("type", "qid", "written_by", "unknown_to"),
    )


def _augmented(entry: Entry) -> Passage:
    pairs = []
    listed = (entry.rows(name) for name in entry.values if name.endswith("_qa"))
    for pair in chain.from_iterable(listed):
        question, answer = pair.optional("question"), ", ".join(pair.texts("answer", prose=True))
        if question and answer:
            pairs.append(QuestionAnswer(question, answer, full_answer=pair.optional("full_answer")))
        else:
            entry.remark("training pairs with no question or no answer were left out")
    rewrites = (entry.optional(name) for name in entry.values if name.endswith("_rewrite"))
    return replace(
        make_passage(entry.text("passage"), entry.optional("source_document")),
        rewrites=tuple(filter(None, rewrites)),
        pairs=tuple(pairs),
    )


def prag_row(example: Example) -> dict[str, Any]:
    """What `read_prag` reads back, for an example whose passages have at most one rewrite."""
    augment = [
        {
            "passage": passage.text,
            "source_document": passage.title,
            "model_rewrite": "".join(passage.rewrites),
            "model_qa": [
                {"question": pair.question, "answer": pair.answer} for pair in passage.pairs
            ],
        }
        for passage in example.passages
    ]
    asked = {"test_id": example.id, "question": example.question, "answer": example.answers}
    return {**asked, **example.meta, "augment": augment}


def selection_notes(examples: Iterable[Example]) -> list[str]:
    """What a reader of any result must know of questions from `write_questions`."""
    makers = ((one.meta.get("written_by"), one.meta.get("unknown_to")) for one in examples)
    return [
        f"The questions were written by {writer}, and no person has checked them. They were chosen as "
        f"ones that {model} gets wrong without a passage, so its vanilla score is near 0 by design."
        for writer, model in dict.fromkeys(makers)
        if writer and model
    ]


def merge_augmentations(examples: Sequence[Example], source: Source) -> list[Example]:
    """P-RAG augments a passage anew for each question, but one id must mean one passage."""
    versions: dict[str, dict[Passage, None]] = defaultdict(dict)
    for example in examples:
        for passage in example.passages:
            versions[passage.id][passage] = None
    merged = {
        key: replace(
            next(iter(found)),
            rewrites=distinct(text for copy in found for text in copy.rewrites),
            pairs=tuple(dict.fromkeys(pair for copy in found for pair in copy.pairs)),
        )
        for key, found in versions.items()
    }
    if repeated := sum(len(found) > 1 for found in versions.values()):
        source.notes.append(
            f"Passages augmented more than once ({repeated:,}) keep all their rewrites and pairs."
        )
    source.notes += selection_notes(examples)
    return [
        replace(example, passages=tuple(merged[passage.id] for passage in example.passages))
        for example in examples
    ]
