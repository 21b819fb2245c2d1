"""From a user's documents to questions that a model cannot answer without them."""

import json
import os
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from probes.internal import ENOUGH_GROUPS
from workbench.analysis.measures.scores import has_answer
from workbench.core import workers
from workbench.core.arguments import required_count, seeded
from workbench.core.errors import WorkbenchError, warn
from workbench.core.files import PathLike, write_new_text
from workbench.core.progress import note
from workbench.core.words import contains, words
from workbench.data.dataset import Dataset
from workbench.data.documents import DOCUMENT_SUFFIXES
from workbench.data.layouts.passage_questions import prag_row, selection_notes
from workbench.data.layouts.passage_shapes import make_passage
from workbench.data.load_passages import load_passages
from workbench.data.records import Example, Passage, QuestionAnswer
from workbench.lm.model import LanguageModel, check_lm
from workbench.lm.resuming import run_in_shards
from workbench.parametric.augmentation import checked_pairs, written_for
from workbench.parametric.samples import question_row
from workbench.parametric.writers import Writer, check_writer, writer_name

_SPLIT_IT = (
    "An audit sets each passage against those of other documents, so save each topic or chapter as "
    "a file of its own, and give their folder."
)
_TRAINING_PAIRS = 3
# A longer answer would rarely be repeated word for word, and so could not be scored.
_MOST_ANSWER_WORDS = 6
_ANSWER_TOKENS = 32
_POINTS_AT_TEXT = re.compile(r"\b(?:the|this) (?:passage|text|article|document)\b", re.IGNORECASE)
# A capitalised word after the first, or a number.
_NAME = re.compile(r"(?<=\s)(?:[A-Z][^\W\d]+|\d+)\b")


def write_questions(
    lm: LanguageModel,
    documents: PathLike | Iterable[Passage],
    *,
    writer: Writer | None = None,
    per_passage: int = 1,
    limit: int | None = None,
    seed: int = 0,
    out: PathLike | None = None,
) -> Dataset:
    """Have a model write questions about your documents, and keep those that `lm` cannot answer.

    Adapters can only be shown to store a fact if the model did not know it. Read the questions
    before you publish a number, as nothing checks that an answer is the right one.

    Args:
        lm: The language model that you will study.
        documents: A folder of .txt and .md files, any file that `wb.load_passages` reads, or
            `wb.Passage` objects. An audit's tests need at least 20 documents.
        writer: What writes the questions. A chat model from `wb.load_model`, or a function from a
            prompt to its reply. By default `lm`, but a larger model writes far better ones.
        per_passage: The most questions to keep about one passage.
        limit: Use only this many passages, drawn at random.
        seed: Fixes that draw.
        out: A new JSON Lines file for the questions, which `wb.load_data` and
            `workbench parametric` read. With it, an interrupted call keeps what the writer has
            written.

    Returns:
        A `Dataset` for `wb.audit_parametric`. Each example has its passage, with the rewrite and
        the training pairs that the writer gave. No pair holds the answer to a question that was
        kept for its passage. The notes count what was dropped, and why.

    Example:
        >>> writer = wb.load_model("HuggingFaceTB/SmolLM2-1.7B-Instruct")  # doctest: +SKIP
        >>> new = wb.write_questions(lm, "notes/", writer=writer, out="new.jsonl")  # doctest: +SKIP
        >>> new.to_frame()[["question", "answer"]]  # doctest: +SKIP
    """
    check_lm(lm)
    writer = lm if writer is None else writer
    check_writer(writer)
    per_passage = required_count("per_passage", per_passage)
    passages = _passages(documents, limit, seed)
    with workers.together():
        log = workers.on_main(lambda: _reply_log(out))
        note(f"Writing questions about {len(passages):,} passages.")
        written = written_for(passages, writer, per_passage + _TRAINING_PAIRS, log)
        meta = {"written_by": writer_name(writer), "unknown_to": lm.name}
        dropped: Counter[str] = Counter()
        unknown = _unanswered(lm, _candidates(written, meta, dropped), dropped)
        examples = _with_training_pairs(unknown, per_passage)
        counts = "; ".join(f"{count:,} {reason}" for reason, count in dropped.most_common())
        summary = (
            f"Kept {len(examples):,} questions about {len({one.passages[0].id for one in examples}):,} "
            f"of {len(passages):,} passages. Dropped: {counts or 'none'}."
        )
        if not examples:
            raise WorkbenchError(
                f"{summary} Try a larger writer, or documents that are new to {lm.name}."
            )
        if out is not None:
            workers.on_main(lambda: _save(examples, Path(out), log))
    name = "questions" if out is None else Path(out).name
    return Dataset(examples, name=name, notes=[*selection_notes(examples), summary])


def read_sources(path: PathLike) -> tuple[Passage, ...]:
    if (suffix := Path(path).suffix.lower()) in DOCUMENT_SUFFIXES and Path(
        path
    ).expanduser().is_file():
        if suffix != ".txt":
            raise WorkbenchError(f"{path} is a single document. {_SPLIT_IT}")
        warn(f"{path} is read as one passage a line. If it is a document: {_SPLIT_IT}")
    return load_passages(path)


def _passages(
    documents: PathLike | Iterable[Passage], limit: int | None, seed: int
) -> list[Passage]:
    if isinstance(documents, str | os.PathLike):
        documents = read_sources(documents)
    given = list(documents) if isinstance(documents, Iterable) else []
    if not given or not all(isinstance(passage, Passage) for passage in given):
        raise WorkbenchError(
            "documents must be a folder of texts, a file of passages, or wb.Passage objects."
        )
    # Named by their content, as they will be when the file is read.
    passages = list(dict.fromkeys(make_passage(one.text.strip(), one.title) for one in given))
    if limit is not None:
        chosen = seeded(seed).permutation(len(passages))[: required_count("limit", limit)]
        passages = [passages[place] for place in sorted(chosen)]
    articles = len({passage.title or passage.id for passage in passages})
    if articles < 2:
        raise WorkbenchError(f"All passages are from one document. {_SPLIT_IT}")
    if articles < ENOUGH_GROUPS:
        warn(
            f"The passages are from {articles} documents, and an audit's tests need {ENOUGH_GROUPS}. "
            "Add documents, or split long ones into a file for each topic."
        )
    return passages


def _reply_log(out: PathLike | None) -> Path | None:
    if out is None:
        return None
    if (path := Path(out).expanduser()).exists():
        raise WorkbenchError(
            f"{path} already exists. Read it with wb.load_data, or choose another name."
        )
    if not path.parent.is_dir():
        raise WorkbenchError(f"There is no folder {path.parent} to write {path.name} in.")
    return path.with_name(f".{path.name}.replies")


def _save(examples: Sequence[Example], path: Path, log: Path | None) -> None:
    lines = (json.dumps(prag_row(example), ensure_ascii=False) for example in examples)
    write_new_text(path, "".join(f"{line}\n" for line in lines))
    if log:
        log.unlink(missing_ok=True)


def fault_of(pair: QuestionAnswer, passage: Passage) -> str | None:
    """Why the pair is no fair question about the passage, in words that follow a count."""
    text, answer = words(passage.text), words(pair.answer)
    faults = {
        "whose answer is not in the passage": not contains(text, answer),
        "with too long an answer": len(pair.answer.split()) > _MOST_ANSWER_WORDS,
        "that give their answer away": contains(words(pair.question), answer),
        "that speak of the passage": bool(_POINTS_AT_TEXT.search(pair.question)),
        "with a name or number that is not in the passage": any(
            name.casefold() not in passage.text.casefold() for name in _NAME.findall(pair.question)
        ),
    }
    return next((fault for fault, found in faults.items() if found), None)


def _candidates(
    passages: Sequence[Passage], meta: dict[str, str], dropped: Counter[str]
) -> list[Example]:
    asked = Counter(words(pair.question) for passage in passages for pair in passage.pairs)
    examples = []
    for passage in passages:
        for number, pair in enumerate(passage.pairs):
            # Asked twice, a question is too vague or has several answers.
            repeated = "that were asked more than once" * (asked[words(pair.question)] > 1)
            if fault := fault_of(pair, passage) or repeated:
                dropped[fault] += 1
                continue
            key, group = f"{passage.id}-{number}", passage.title or passage.id
            examples.append(
                Example(
                    key, pair.question, (pair.answer,), passages=(passage,), group=group, meta=meta
                )
            )
    return examples


def _unanswered(lm: LanguageModel, examples: list[Example], dropped: Counter[str]) -> list[Example]:
    """Whether `lm` answers with the passage is not asked: that would make the text arm perfect by design."""
    if not examples:
        return []
    rows = [replace(question_row(example), answer=None) for example in examples]
    outputs = run_in_shards(
        lm.run,
        rows,
        max_new_tokens=_ANSWER_TOKENS,
        folder=None,
        description="Asking without the passage",
    )["output"]
    unknown = [
        one
        for one, output in zip(examples, outputs, strict=True)
        if not has_answer(output, one.answers)
    ]
    dropped.update([f"that {lm.name} can already answer"] * (len(examples) - len(unknown)))
    return unknown


def _teaches(pair: QuestionAnswer, answer: str) -> bool:
    """In a longer or a shorter form too, as "Hartig" would teach "Lena Hartig"."""
    whole = words(f"{pair.question} {pair.answer}")
    return contains(whole, words(answer)) or contains(words(answer), words(pair.answer))


def _with_training_pairs(examples: Sequence[Example], per_passage: int) -> list[Example]:
    """The first questions about each passage. Its pairs are then those that teach none of their answers."""
    by_passage: dict[Passage, list[Example]] = {}
    for example in examples:
        by_passage.setdefault(example.passages[0], []).append(example)
    kept = []
    for passage, candidates in by_passage.items():
        asked = candidates[:per_passage]
        answers = [example.answers[0] for example in asked]
        pairs = tuple(
            pair
            for pair in checked_pairs([passage], ())[0][0].pairs
            if not any(_teaches(pair, answer) for answer in answers)
        )
        trained_on = replace(passage, pairs=pairs[:_TRAINING_PAIRS])
        kept += [replace(example, passages=(trained_on,)) for example in asked]
    return kept
