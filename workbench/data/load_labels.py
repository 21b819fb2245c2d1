"""`load_labels`: a table with an id column and a column for each label."""

from collections.abc import Mapping

import pandas as pd

from workbench.core.errors import WorkbenchError, preview
from workbench.core.files import PathLike
from workbench.data.io.columns import Columns, Roles, chosen_roles, role_columns
from workbench.data.io.delimited import Shape
from workbench.data.io.entries import Entry, Source
from workbench.data.io.intake import existing_path, read_rows
from workbench.data.io.label_types import typed_columns
from workbench.data.layouts import own_table

_SUMMARY_IDS = ("total", "totals", "grand total", "sum", "mean", "average")


def load_labels(path: PathLike, *, columns: Mapping[str, str | None] | None = None) -> pd.DataFrame:
    """Read a table of labels by example id, for `probes.sweep` to join to a cache.

    A column becomes numbers, or true and false, only if all its values are. Otherwise it is text,
    so `007` and `NA` stay as written. An empty cell is a missing value.

    Args:
        path: A CSV, TSV, Excel, JSON, JSON Lines or Parquet file, with a column of ids and at least
            one other.
        columns: The column of ids, as in `{"id": "item"}`, if it has no usual name such as "id".

    Returns:
        A DataFrame that is indexed by the ids, as text. Its column names are in lower case, with
        `_` between words.

    Example:
        >>> table = pd.DataFrame({"id": ["007", "008"], "Region": ["EU", "NA"]})
        >>> table.to_csv("labels.csv", index=False)
        >>> wb.load_labels("labels.csv")["region"].to_dict()
        {'007': 'EU', '008': 'NA'}
    """
    source = Source(existing_path(path))
    labels = read_labels(source, columns)
    source.warn()
    return labels


def label_shape(columns: Columns) -> Shape:
    ids = _roles(columns)["id"]
    return Shape(
        is_header=lambda names: len(names) > 1 and any(name in names for name in ids),
        advice="A file of labels has a column id and at least one other. "
        "If the ids have another name, give it with columns={'id': ...}.",
    )


def read_labels(source: Source, columns: Columns) -> pd.DataFrame:
    first, rows = read_rows(source, label_shape(columns))
    id_column = role_columns(first, _roles(columns))["id"]
    by_id: dict[str, Entry] = {}
    for row in rows:
        if (earlier := by_id.setdefault(key := row.text(id_column), row)) is not row:
            raise row.repeated_id(key, earlier.place)
        row.remark_on_floats("ids", [key])
    if key.casefold() in _SUMMARY_IDS:
        row.remark(f"the last id, {key!r}, was kept, but may be that of a row of totals")
    entries = list(by_id.values())
    names = dict.fromkeys(name for row in entries for name in row.values if name != id_column)
    cells = (cell for row in entries for cell in row.values.items())
    nested = dict.fromkeys(name for name, value in cells if isinstance(value, list | dict))
    if len(nested) == len(names):
        raise WorkbenchError(
            f"{source.path} has no column of labels. Add one with a single value for each id."
        )
    if nested:
        source.notes.append(
            f"{source.path.name}: left out the columns that hold lists or objects: {preview(nested, 12)}."
        )
    labels = pd.DataFrame(typed_columns(entries, [name for name in names if name not in nested]))
    return labels.set_axis(pd.Index(list(by_id), dtype="str", name="id"))


def _roles(columns: Columns) -> Roles:
    return chosen_roles({"id": own_table.ROLES["id"]}, columns)
