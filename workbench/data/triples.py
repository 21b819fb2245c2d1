"""A file of triples: three cells a row, or three named columns in any order."""

from collections.abc import Sequence
from dataclasses import replace

from workbench.data.delimited import Shape
from workbench.data.intake import read_rows
from workbench.data.records import Triple
from workbench.data.roles import Columns, Roles, chosen_roles
from workbench.data.rows import Row, Source, column_name
from workbench.data.triple_names import (
    TRIPLE_ROLES,
    USUAL_HEADERS,
    WORDS_FOR_RELATION,
    has_usual_header,
    is_numbered,
    role_of,
    triple_columns,
)

_USUAL_NAMES = {name for names in USUAL_HEADERS for name in names if len(name) > 2} - {"from"}
_CHOOSE = "say which they are with columns={'head': ..., 'relation': ..., 'tail': ...}"


def triple_shape(columns: Columns) -> Shape:
    chosen = _chosen(columns)
    return Shape(
        is_header=lambda names: triple_columns(names, chosen) is not None,
        advice=f"With columns={columns}, the file must still have a head, a relation and a tail."
        if columns
        else "A triple file has three cells a row, separated by tabs, bars, semicolons or commas. "
        f"If it has a header, name the columns head, relation and tail, or {_CHOOSE}.",
        unnamed_columns=() if columns else TRIPLE_ROLES,
    )


def read_triples(source: Source, columns: Columns = None) -> list[Triple]:
    shape = triple_shape(columns)
    first, names, triples = _read(source, shape, columns)
    if not columns and not has_usual_header(names) and _continues_numbering(names, triples):
        source.notes.clear()
        first, names, triples = _read(source, replace(shape, is_header=has_usual_header), None)
    if not source.has_header:
        _check_not_a_header(first, triples)
    elif names != TRIPLE_ROLES:
        source.notes.append(f"The head, relation and tail are the columns {', '.join(names)}.")
    source.notes += first.unused_notes()
    heads, relations, tails = _distinct_counts(triples)
    if relations > 10 * min(heads, tails) and relations > max(heads, tails) / 2:
        source.notes.append(
            f"{source.path.name} has {heads:,} heads, {relations:,} relations and {tails:,} tails. "
            "If its order is not head, relation, tail, add a header with those three names."
        )
    return triples


def _read(
    source: Source, shape: Shape, columns: Columns
) -> tuple[Row, Sequence[str], list[Triple]]:
    first, rows = read_rows(source, shape)
    names = triple_columns(first.values, _chosen(columns)) or TRIPLE_ROLES
    triples = [row.as_triple([row.text(name) for name in names], "triple") for row in rows]
    return first, names, triples


def _continues_numbering(names: Sequence[str], triples: Sequence[Triple]) -> bool:
    """Whether node1, link, node2 is no header but a triple, as node2, link, node3 follows."""
    return is_numbered(names[0]) and any(is_numbered(column_name(head)) for head, _, _ in triples)


def _chosen(columns: Columns) -> Roles:
    return chosen_roles(dict.fromkeys(TRIPLE_ROLES, ()), columns)


def _distinct_counts(triples: Sequence[Triple]) -> list[int]:
    return [len({triple[part] for triple in triples}) for part in range(3)]


def _check_not_a_header(first: Row, triples: Sequence[Triple]) -> None:
    """Read as a triple, an unknown header would leave the order of the columns to chance."""
    cells = triples[0]
    others = [triple for triple in triples if triple != cells]
    if any(relation == cells[1] for _, relation, _ in others):
        return
    if _continues_numbering([column_name(cell) for cell in cells], others):
        return
    if _reads_like_a_header(cells) or _stands_above_another_order(cells, others):
        raise first.error(
            f"{list(cells)} looks like a header, but not a known one. Add or change the header, to "
            f"name the columns head, relation and tail, or {_CHOOSE}"
        )


def _reads_like_a_header(cells: Triple) -> bool:
    names = [column_name(cell) for cell in cells]
    short = [words for name in names if len(words := name.split("_")) < 3]
    return (
        sum(not _USUAL_NAMES.isdisjoint(words) for words in short) > 1
        or sum(len(name) > 1 and role_of(name) is not None for name in names) > 1
        or any(name.removesuffix("_type") in WORDS_FOR_RELATION.split() for name in names[::2])
    )


def _stands_above_another_order(cells: Triple, others: Sequence[Triple]) -> bool:
    """In any language: its names never recur, and an outer column repeats as relations do."""
    if not others or any(name in cells for triple in others for name in triple):
        return False
    heads, relations, tails = _distinct_counts(others)
    # One head with several relations is an ordinary graph, so heads must repeat far more.
    return relations >= 3 * tails or relations >= 10 * heads
