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
    """The distinct passages of a table, a JSON list of texts, or a .txt file with one a line.

    Args:
        path: such a file, or a folder of .txt and .md documents. These are cut into passages of
            about 100 words, each with its file's name as its title.
        columns: for a table, names the "text" and the "title".

    Returns:
        The passages. Their ids come from the content, not from the file.

    Example:
        >>> wb.retrieve_passages(data, pool=wb.load_passages("corpus.csv"))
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
