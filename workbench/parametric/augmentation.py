"""Rewrites and question-answer pairs for passages. Only a passage's text is ever shown."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from workbench.core.errors import check_counts
from workbench.core.words import contains, words
from workbench.data.dataset import Dataset, as_dataset
from workbench.data.records import Example, Passage, QuestionAnswer
from workbench.parametric.writers import Writer, check_writer, replies, writer_name

_REWRITE = "Rewrite the passage in other words. Keep every name and fact.\n\nPassage: {text}"
# Without the example, a small model answers in sentences that are not in the passage. The prompt for
# rewrites has none, as such a model copies an example's facts into its rewrite.
_PAIRS = (
    "Write {count} questions about a passage. Each asks for one fact, and its answer is a few words "
    "copied from the passage. For example:\n\n"
    "The Orvan Bridge was built in 1932 by Lena Hartig. It crosses the river Tessel.\n"
    "Question: Who built the Orvan Bridge?\nAnswer: Lena Hartig\n"
    "Question: Which river does the Orvan Bridge cross?\nAnswer: Tessel\n"
    "Question: When was the Orvan Bridge built?\nAnswer: 1932\n\n"
    "Now write {count} for this one.\n\nPassage: {text}"
)
_PAIR = re.compile(
    r"question\s*\d*\W*?[:\uff1a][\s*]*(.+?)[\s*]*answer\s*\d*\W*?[:\uff1a][\s*]*([^\n]+)",
    re.IGNORECASE,
)


def augment(data: Iterable[Example], writer: Writer | None, *, pairs: int = 3) -> Dataset:
    """Have a model write what each passage's adapter is trained on: a rewrite, and questions.

    These replace any rewrites and pairs that the passages have. A pair whose answer is not in the
    passage is dropped. Nothing checks that a rewrite is true, so read some. To keep the replies
    with an audit, give the writer to `wb.audit_parametric` as `augment` instead.

    Args:
        data: Examples with passages. The writer sees only the passages, counterfactual ones
            included.
        writer: A chat model from `wb.load_model`, whose replies are cached on this machine, or a
            function from a prompt to its reply. None removes all rewrites and pairs.
        pairs: How many pairs of a question and its answer to ask for, for each passage.

    Returns:
        A `Dataset` of the examples with their augmented passages. Its last note counts what was
        kept.

    Example:
        >>> def writer(prompt):  # In place of a call to a hosted model.
        ...     if prompt.startswith("Rewrite"):
        ...         return "Emma is a novel by Austen."
        ...     return "Question: Whose novel is Emma? Answer: Austen"
        >>> passage = wb.Passage("emma", "Austen wrote Emma.")
        >>> example = wb.Example("q1", "Who wrote Emma?", ("Austen",), passages=(passage,))
        >>> wb.adapters.augment([example], writer).passages[0].pairs[0].question
        'Whose novel is Emma?'
    """
    return augment_logged(data, writer, pairs, None)


def augment_logged(
    data: Iterable[Example], writer: Writer | None, pairs: int, log: Path | None
) -> Dataset:
    check_counts(pairs=pairs)
    examples = as_dataset(data)
    edited = (
        passage
        for example in examples
        if example.counterfactual
        for passage in example.counterfactual.passages
    )
    passages = [
        replace(passage, rewrites=(), pairs=())
        for passage in {passage.id: passage for passage in (*examples.passages, *edited)}.values()
    ]
    note = "The passages have no augmentation."
    if writer is not None:
        passages, note = checked_pairs(written_for(passages, writer, pairs, log), ())
        rewritten = sum(bool(passage.rewrites) for passage in passages)
        note = f"{writer_name(writer)} wrote the augmentation, with {rewritten:,} rewrites. {note}"
    by_id = {passage.id: passage for passage in passages}

    def augmented(example: Example) -> Example:
        counterfactual = example.counterfactual and replace(
            example.counterfactual,
            passages=tuple(by_id[passage.id] for passage in example.counterfactual.passages),
        )
        return replace(
            example,
            passages=tuple(by_id[passage.id] for passage in example.passages),
            counterfactual=counterfactual,
        )

    return Dataset(map(augmented, examples), name=examples.name, notes=[*examples.notes, note])


def written_for(
    passages: Sequence[Passage], writer: Writer, pairs: int, log: Path | None
) -> list[Passage]:
    """The passages with the writer's rewrite, unless it is a copy, and with its unchecked pairs."""
    check_writer(writer)
    texts = [passage.text for passage in passages]
    rewrites = replies(writer, [_REWRITE.format(text=text) for text in texts], "", log)
    prompts = [_PAIRS.format(text=text, count=pairs) for text in texts]
    return [
        replace(
            passage,
            rewrites=(rewrite.strip(),) * (words(rewrite) not in ((), words(passage.text))),
            pairs=_parsed(reply)[:pairs],
        )
        for passage, rewrite, reply in zip(
            passages, rewrites, replies(writer, prompts, "Question:", log), strict=True
        )
    ]


def checked_pairs(
    passages: Sequence[Passage], questions: Iterable[str]
) -> tuple[list[Passage], str]:
    """Drop pairs that the passage does not support or that ask an evaluation question, and say so."""
    evaluated = set(map(words, questions))
    counts: Counter[str] = Counter()

    def is_kept(passage: Passage, pair: QuestionAnswer) -> bool:
        supported = contains(words(passage.text), words(pair.answer))
        fate = (
            "leaked"
            if words(pair.question) in evaluated
            else "kept"
            if supported
            else "unsupported"
        )
        counts[fate] += 1
        return fate == "kept"

    checked = [
        replace(passage, pairs=tuple(pair for pair in passage.pairs if is_kept(passage, pair)))
        for passage in passages
    ]
    return checked, (
        f"Kept {counts['kept']:,} question-answer pairs; dropped {counts['unsupported']:,} whose answer is not in the "
        f"passage and {counts['leaked']:,} that ask an evaluation question. "
        f"{sum(not passage.pairs for passage in checked):,} of {len(checked):,} passages have no pair."
    )


def _parsed(reply: str) -> tuple[QuestionAnswer, ...]:
    return tuple(
        dict.fromkeys(
            QuestionAnswer(question.strip(), answer.rstrip(" *.。।\r"))
            for question, answer in _PAIR.findall(reply)
        )
    )
