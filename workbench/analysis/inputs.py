"""The many things that a user may hand to an analysis, as rows for the runner."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from workbench.errors import WorkbenchError, preview
from workbench.lm.rows import Row


def as_rows(inputs: Any) -> list[Row]:
    """Rows, or strings that are taken verbatim. Ids come from a dict's keys, or else from position."""
    if isinstance(inputs, str | Row):
        inputs = [inputs]
    if not isinstance(inputs, Iterable):
        raise WorkbenchError(
            f"Expected a list of strings or of rows, not a {type(inputs).__name__}."
        )
    rows = []
    for key, item in inputs.items() if isinstance(inputs, Mapping) else enumerate(inputs):
        if not isinstance(item, str | Row):
            raise WorkbenchError(
                f"Input {key} is a {type(item).__name__}, not a string or a wb.Row."
            )
        row = Row(question=item, verbatim=True) if isinstance(item, str) else item
        rows.append(replace(row, id=str(key)) if isinstance(inputs, Mapping) or not row.id else row)
    if not rows:
        raise WorkbenchError("There are no inputs.")
    if repeated := [key for key, count in Counter(row.id for row in rows).items() if count > 1]:
        raise WorkbenchError(f"Rows need distinct ids, but these repeat: {preview(repeated)}.")
    return rows
