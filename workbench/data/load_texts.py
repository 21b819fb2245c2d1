"""`load_texts`: texts with labels, to be captured as they are written."""

from typing import Any

import pandas as pd

from workbench.core.errors import WorkbenchError, check_choice, preview, warn
from workbench.core.files import PathLike
from workbench.data.io.delimited import Shape
from workbench.data.io.entries import Entry, Source, column_name
from workbench.data.io.intake import existing_path, read_rows
from workbench.data.io.label_types import typed_columns


def load_texts(
    source: PathLike | pd.DataFrame,
    *,
    text: str = "text",
    group: str | None = None,
    id: str | None = None,
) -> pd.DataFrame:
    """Read a table of texts and their labels, to capture activations on and then probe them.

    `wb.capture` runs these texts as they are, with no prompt or chat template, and keeps every
    column as a label.

    Args:
        source: A CSV, TSV, Excel, JSON, JSON Lines or Parquet file, or a DataFrame. A file's column
            names are put in lower case, and its texts lose the spaces around them.
        text: The column of texts.
        group: A column whose equal values keep rows on one side of every split, such as the city
            that statements are about. By default the column "group", or else equal texts.
        id: A column of distinct names for the rows. By default the column "id", or else a
            DataFrame's index, or a file's row numbers from 0.

    Returns:
        A DataFrame with the ids as its index, and the columns `text`, `group` and all your others.

    Example:
        >>> table = pd.DataFrame({"statement": ["Oslo is in Norway.", "Oslo is in Peru."]})
        >>> table = table.assign(city="Oslo", label=[1, 0])
        >>> texts = wb.load_texts(table, text="statement", group="city")
        >>> list(texts.columns)
        ['text', 'group', 'city', 'label']
        >>> cache = wb.capture(lm, texts, "blocks.*.hook_resid_post")
    """
    if isinstance(source, pd.DataFrame):
        return arranged(source, text, group, id)
    file = Source(existing_path(source, " Give a file, or a DataFrame."))
    text, group, id = (name and column_name(str(name)) for name in (text, group, id))  # type: ignore[assignment]
    table = _read(file, text, group, id)
    file.warn()
    return arranged(table, text, group, id)


def _read(file: Source, text: str, group: str | None, id: str | None) -> pd.DataFrame:
    advice = f"None is called {text!r}. Say which column holds the texts, with text= (--text)."
    _, found = read_rows(file, Shape(lambda names: text in names, advice))
    rows: list[Entry] = list(found)
    names = dict.fromkeys(name for row in rows for name in row.values)
    cells = (cell for row in rows for cell in row.values.items())
    nested = {name for name, value in cells if isinstance(value, list | dict)}
    # These are names, so 007 and 7 differ, and none may be missing.
    keys = [name for name in (text, group or "group", id or "id") if name in names]
    if left_out := sorted(nested.difference(keys)):
        file.notes.append(
            f"{file.path.name}: left out the columns of lists or objects: {preview(left_out)}."
        )
    for row in rows:
        if isinstance(written := row.get(text), str) and written != written.strip():
            row.remark("spaces around texts were removed; to keep them, pass a DataFrame")
    typed = typed_columns(rows, [name for name in names if name not in nested and name not in keys])
    table = {**typed, **{name: [row.text(name) for row in rows] for name in keys}}
    return pd.DataFrame({name: table[name] for name in names if name in table})


def arranged(
    table: pd.DataFrame, text: Any = "text", group: Any = None, id: Any = None
) -> pd.DataFrame:
    """The table with its ids as the index, and its texts and groups in the columns of those names."""
    if table.columns.has_duplicates:
        raise WorkbenchError(
            f"The table repeats the columns {preview(table.columns[table.columns.duplicated()])}."
        )
    if table.empty:
        raise WorkbenchError("The table has no texts.")
    chosen = {"text": text, "group": group, "id": id}
    for role, name in chosen.items():
        if name is None:
            chosen[role] = role if role in table else None
        elif name not in table:
            check_choice(f"column for {role}=", name, map(str, table))
    ids = pd.Index(
        map(str, table.index if chosen["id"] is None else table[chosen["id"]]), name="id"
    )
    if ids.has_duplicates:
        raise WorkbenchError(
            f"Rows need distinct ids, but these repeat: {preview(ids[ids.duplicated()].unique())}. "
            "Choose another column with id=, or call reset_index(drop=True) on a DataFrame."
        )
    table = table.set_axis(ids)
    texts, groups = table[text], table[text if chosen["group"] is None else chosen["group"]]
    if bad := [
        key for key, value in texts.items() if not isinstance(value, str) or not value.strip()
    ]:
        raise WorkbenchError(
            f"The column {text!r} holds no text in the rows {preview(bad)}. Drop them."
        )
    if groups.isna().any():
        raise WorkbenchError(f"The rows {preview(ids[groups.isna()])} have no group. Fill it in.")
    labels = table.drop(columns=[text, *(role for role in chosen if chosen[role] == role)])
    if renamed := {role: f"original_{role}" for role in chosen if role in labels}:
        warn(f"The columns {preview(renamed)} are now called {preview(renamed.values())}.")
    labels = labels.rename(columns=renamed).rename(columns=str)
    return pd.DataFrame({"text": texts, "group": groups}).join(labels)
