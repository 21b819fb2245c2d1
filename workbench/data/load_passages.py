"""`load_passages`: a pool of passages that is kept apart from the questions."""

from collections.abc import Mapping

from workbench.core.errors import WorkbenchError
from workbench.core.files import PathLike
from workbench.data.documents import read_documents
from workbench.data.io.columns import (
    Columns,
    Roles,
    check_chosen_columns,
    chosen_roles,
    role_columns,
)
from workbench.data.io.delimited import Shape
from workbench.data.io.entries import Source
from workbench.data.io.intake import existing_path, read_rows
from workbench.data.layouts.passage_shapes import (
    TEXT_COLUMNS,
    TITLE_COLUMNS,
    joined_text,
    titled_passage,
)
from workbench.data.records import Passage


def load_passages(
    path: PathLike, *, columns: Mapping[str, str | None] | None = None
) -> tuple[Passage, ...]:
    """Read a collection of passages, to retrieve from or to train adapters on.

    Args:
        path: A table with a column of texts and perhaps one of titles, a JSON list of texts, or a
            .txt file with one passage a line. Or a folder of .txt and .md documents, which are cut
            into passages of about 100 words, each with its file's name as its title.
        columns: For a table, which columns to read, as in `{"text": "body", "title": "article"}`.

    Returns:
        A tuple of the distinct passages. Their ids are hashes of title and text, so equal passages
        have one id in all files.

    Example:
        >>> table = pd.DataFrame({"title": ["Emma"], "text": ["Jane Austen wrote Emma."]})
        >>> table.to_csv("corpus.csv", index=False)
        >>> wb.load_passages("corpus.csv")[0].text
        'Jane Austen wrote Emma.'
    """
    source = Source(existing_path(path))
    if source.path.is_dir():
        if columns:
            raise WorkbenchError(f"{source.path} is a folder of documents, which have no columns.")
        return read_documents(source.path)
    passages = read_passages(source, columns)
    source.warn()
    return passages


def passage_shape(columns: Columns) -> Shape:
    texts = _roles(columns)["text"]
    return Shape(
        is_header=lambda names: any(name in names for name in texts),
        advice="Name the column of passages text, or say which it is with columns={'text': ...}.",
        unnamed_columns=() if columns else ("text",),
    )


def read_passages(source: Source, columns: Columns) -> tuple[Passage, ...]:
    roles = _roles(columns)
    first, rows = read_rows(source, passage_shape(columns))
    check_chosen_columns(first, columns)
    pool: dict[str, Passage] = {}
    for row in rows:
        used = role_columns(row, roles)
        name = used.get("text", "text")
        text = joined_text(row, row.require(name), name)
        passage = titled_passage(text, row.optional(used.get("title", "")))
        if not passage.text:
            raise row.error(f"{name!r} is empty")
        if passage.id in pool:
            row.remark("repeated passages were kept once")
        pool[passage.id] = passage
    return tuple(pool.values())


def _roles(columns: Columns) -> Roles:
    return chosen_roles({"text": TEXT_COLUMNS, "title": TITLE_COLUMNS}, columns)
