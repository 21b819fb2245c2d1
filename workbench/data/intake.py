"""The one way in: any supported file becomes rows with named values."""

import os
import re
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from workbench.data import decoding
from workbench.data.delimited import Shape, delimited_rows
from workbench.data.json_values import json_records
from workbench.data.rows import Row, Source
from workbench.errors import WorkbenchError, first_line, preview
from workbench.files import PathLike

SUFFIXES = (".json", ".jsonl", ".ndjson", ".parquet", ".csv", ".tsv", ".txt")

# A bare "[" is not enough: a MetaQA question may start with "[Entity]".
_STARTS_AS_JSON = re.compile(r"""\s*(?:\{\s*["}]|\[\s*(?:[{\]"]|\[\s*["\d]))""")
_PARQUET_BATCH_ROWS = 256


def existing_path(source: PathLike, advice: str = "") -> Path:
    if not isinstance(source, str | os.PathLike) or source == "":
        raise WorkbenchError(f"Expected the path of a file, not {source!r:.60}.{advice}")
    path = Path(os.path.expanduser(source))  # noqa: PTH111  (pathlib's raises on "~typo")
    try:
        path.stat()
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", error)
        raise WorkbenchError(f"Could not read {path!s:.300}: {cause}.{advice}") from error
    return path


def read_rows(source: Source, shape: Shape) -> tuple[Row, Iterator[Row]]:
    """The first row, which shows the layout, and all rows."""
    rows = rows_if_any(source, shape)
    first = next(rows, None)
    if first is None:
        raise WorkbenchError(f"{source.path} has no rows.")
    return first, chain([first], rows)


def rows_if_any(source: Source, shape: Shape) -> Iterator[Row]:
    """All rows, or none for a bare header. The content decides the format."""
    if decoding.first_bytes(source.path) == b"PAR1":
        rows = _parquet_rows(source)
    else:
        text = decoding.read_text(source.path, source.notes)
        named_json = suffix_of(source.path) in (".json", ".jsonl", ".ndjson")
        if _STARTS_AS_JSON.match(text) or (named_json and re.match(r"\s*[\[{/#]", text)):
            rows = _json_rows(text, source, shape)
        elif _holds_plain_lines(text, source.path, shape):
            rows = _line_rows(text, source, shape)
        else:
            rows = delimited_rows(text, source, shape)
    first = next(rows, None)
    if first is None:
        return rows
    if not shape.is_header(first.values) and tuple(first.values) != shape.unnamed_columns:
        raise first.error(
            f"no known layout has the columns {preview(first.values, 12)}. "
            + shape.advise(first.values).removesuffix(".")
        )
    return chain([first], rows)


def suffix_of(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def _holds_plain_lines(text: str, path: Path, shape: Shape) -> bool:
    one_column = len(shape.unnamed_columns) == 1
    return one_column and suffix_of(path) == ".txt" and not re.match(r"\s*\S[^\n]*\t\S", text)


def _line_rows(text: str, source: Source, shape: Shape) -> Iterator[Row]:
    blocks = re.split(r"\n\s*\n", text.strip())
    if len(blocks) > 1 and (wrapped := next((block for block in blocks if "\n" in block), None)):
        line = text.count("\n", 0, text.index(wrapped)) + 1
        raise WorkbenchError(
            f"{source.path}, line {line}: a passage could be each line or each block between "
            "blank lines. Put each passage on one line, and remove the blank lines."
        )
    for number, content in enumerate(text.split("\n"), 1):
        if content.strip():
            yield Row({shape.unnamed_columns[0]: content}, source, f"line {number}")


def _json_rows(text: str, source: Source, shape: Shape) -> Iterator[Row]:
    for line, value in json_records(text, source.path):
        row = _json_row(value, source, f"line {line}", shape)
        lists = [name for name, held in row.values.items() if isinstance(held, list) and held]
        # {"version": 1, "data": [...]} wraps the rows.
        if len(lists) == 1 and not shape.is_header(row.values) and _wraps(row, lists[0], shape):
            for number, item in enumerate(row.values[lists[0]], 1):
                yield _json_row(item, source, f"record {number} of {lists[0]!r}", shape)
        else:
            yield row


def _wraps(row: Row, name: str, shape: Shape) -> bool:
    item = row.values[name][0]
    if isinstance(item, dict):
        return shape.is_header(row.as_row(item, name).values)
    return len(row.values) == 1


def _json_row(value: Any, source: Source, place: str, shape: Shape) -> Row:
    if isinstance(value, dict):
        return Row(value, source, place)
    cells = value if isinstance(value, list) else [value]
    if len(cells) != len(shape.unnamed_columns):
        raise WorkbenchError(
            f"{source.path}, {place}: expected an object with named fields, not {value!r:.60}."
        )
    return Row(dict(zip(shape.unnamed_columns, cells, strict=True)), source, place)


def _parquet_rows(source: Source) -> Iterator[Row]:
    try:
        with pq.ParquetFile(source.path) as file:
            groups = map(file.metadata.row_group, range(file.metadata.num_row_groups))
            if sum(group.total_byte_size for group in groups) > decoding.MAX_BYTES:
                raise decoding.too_large(source.path)
            if len(set(names := file.schema_arrow.names)) < len(names):
                raise WorkbenchError(f"{source.path} repeats a column: {preview(names, 12)}.")
            batches = file.iter_batches(_PARQUET_BATCH_ROWS)
            records = chain.from_iterable(batch.to_pylist() for batch in batches)
            for number, record in enumerate(records, 1):
                yield Row(record, source, f"row {number}")
    except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
        raise WorkbenchError(
            f"{source.path} is not a whole Parquet file: {first_line(error)}"
        ) from error
