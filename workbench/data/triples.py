"""A file of triples: three cells a row, or three named columns in any order."""

from workbench.data.delimited import Shape
from workbench.data.intake import read_rows
from workbench.data.records import Triple
from workbench.data.roles import Columns, chosen_roles
from workbench.data.rows import TRIPLE_COLUMNS, Row, Source, column_name

TRIPLE_ROLES = TRIPLE_COLUMNS[0]
_COLUMN_NAMES = {name for names in TRIPLE_COLUMNS for name in names if len(name) > 1} - {
    "from",
    "to",
}
_CHOOSE = "say which they are with columns={'head': ..., 'relation': ..., 'tail': ...}"


def triple_shape(columns: Columns) -> Shape:
    headers = _headers(columns)
    return Shape(
        is_header=lambda names: any(set(header) <= set(names) for header in headers),
        advice=f"With columns={columns}, the file must still have a head, a relation and a tail."
        if columns
        else "A triple file has three cells a row, separated by tabs, bars, semicolons or commas. "
        f"If it has a header, name the columns head, relation and tail, or {_CHOOSE}.",
        unnamed_columns=() if columns else TRIPLE_ROLES,
    )


def read_triples(source: Source, columns: Columns = None) -> list[Triple]:
    first, rows = read_rows(source, triple_shape(columns))
    names = next(header for header in _headers(columns) if set(header) <= first.values.keys())
    if not source.has_header:
        _check_not_a_header(first)
    triples = [row.as_triple([row.text(name) for name in names], "triple") for row in rows]
    source.notes += first.unused_notes()
    heads, relations, tails = (len({triple[part] for triple in triples}) for part in range(3))
    if relations > 10 * min(heads, tails) and relations > max(heads, tails) / 2:
        source.notes.append(
            f"{source.path.name} has {heads:,} heads, {relations:,} relations and {tails:,} tails. "
            "If its order is not head, relation, tail, add a header with those three names."
        )
    return triples


def _headers(columns: Columns) -> list[tuple[str, ...]]:
    """The common sets of names, with the user's choices in their places."""
    chosen = chosen_roles(dict.fromkeys(TRIPLE_ROLES, ()), columns)
    return [
        tuple((*chosen[role], name)[0] for role, name in zip(TRIPLE_ROLES, header, strict=True))
        for header in TRIPLE_COLUMNS
    ]


def _check_not_a_header(first: Row) -> None:
    """Read as a triple, an unknown header would leave the order of the columns to chance."""
    cells = [first.text(name) for name in TRIPLE_ROLES]
    names = [column_name(cell).split("_") for cell in cells]
    if sum(len(words) < 3 and not _COLUMN_NAMES.isdisjoint(words) for words in names) > 1:
        raise first.error(
            f"{cells} looks like a header, but not a known one. Add or change the header, to name "
            f"the columns head, relation and tail, or {_CHOOSE}"
        )
