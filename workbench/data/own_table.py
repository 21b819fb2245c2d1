"""A user's own table of questions, read by common column names or by `columns=`."""

from collections.abc import Collection

from workbench.data.passages import flagged_gold, passages_in, with_passages
from workbench.data.records import Example, Graph, with_aliases
from workbench.data.roles import Roles, role_columns
from workbench.data.rows import Row
from workbench.errors import preview

ROLES = {
    "id": ("id", "_id", "qid", "question_id", "example_id", "uid"),
    "question": ("question", "questions", "query", "prompt", "input", "question_text"),
    "answers": (
        "answers",
        "answer",
        "gold_answer",
        "gold_answers",
        "golden_answers",
        "possible_answers",
        "correct_answer",
        "answer_text",
        "target",
        "output",
    ),
    "aliases": ("aliases", "answer_aliases"),
    "graph": ("graph", "triples", "subgraph"),
    "passages": (
        "passages",
        "passage",
        "context",
        "contexts",
        "ctxs",
        "documents",
        "document",
        "paragraphs",
        "evidence",
    ),
    "gold_passages": ("gold_passages", "gold_passage", "golden_passages"),
    "title": ("title",),
    "topics": ("topics", "topic", "q_entity", "topic_entity", "entity"),
    "group": ("group",),
    "split": ("split",),
}
SPLIT_WORDS = {
    "train": "train",
    "training": "train",
    "validation": "validation",
    "valid": "validation",
    "val": "validation",
    "dev": "validation",
    "test": "test",
    "testing": "test",
}


def has_question_and_answers(names: Collection[str], roles: Roles) -> bool:
    return all(any(name in names for name in roles[role]) for role in ("question", "answers"))


def describe_columns(row: Row, roles: Roles) -> str:
    used = role_columns(row, roles)
    kept = row.scalars(*(name for name in row.values if name not in used.values()))
    played = ", ".join(f"{role} from {name!r}" for role, name in used.items())
    return f"Columns: {played}" + (f"; kept in meta: {preview(kept, 12)}." if kept else ".")


def read_own_row(row: Row, roles: Roles = ROLES) -> Example:
    used = role_columns(row, roles)
    for role in ("question", "answers"):
        if role not in used:
            raise row.error(f"no column holds the {role}. This row has {preview(row.values, 12)}")
    column = {role: used.get(role, "") for role in roles}
    topics, title = row.texts(column["topics"]), row.optional(column["title"])
    meta = row.scalars(*(name for name in row.values if name not in used.values()))
    example = Example(
        id=row.text(column["id"]) if column["id"] else "",
        question=row.text(column["question"]),
        answers=_answers(row, column["answers"]),
        graph=Graph.from_triples(row.triples(column["graph"])),
        split=_split(row, column["split"]),
        group=row.optional(column["group"]) or (topics[0] if topics else title),
        meta={**meta, "topics": list(topics)} if topics else meta,
    )
    example = with_aliases(example, _answers(row, column["aliases"]))
    gold = passages_in(row, column["gold_passages"], title)
    gold += flagged_gold(row, column["passages"], title)
    return with_passages(example, passages_in(row, column["passages"], title), gold)


def _answers(row: Row, name: str) -> tuple[str, ...]:
    value = row.get(name)
    # SQuAD's answers are {"text": [...]} on the hub and [{"text": ...}] in its own files.
    if isinstance(value, dict) and "text" in value:
        return row.as_row(value, name).texts("text")
    if any(isinstance(item, dict) for item in row.items(name)):
        return tuple(answer.text("text") for answer in row.rows(name))
    if isinstance(value, str) and "|" in value and row.items(name) == [value.strip()]:
        row.remark("'|' was read as separating answers")
        return tuple(filter(None, (row.as_text(part, name) for part in value.split("|"))))
    return row.texts(name)


def _split(row: Row, name: str) -> str:
    if not name:
        return ""
    if (word := row.text(name).lower()) not in SPLIT_WORDS:
        raise row.error(f"the split {word!r} is not train, validation or test")
    return SPLIT_WORDS[word]
