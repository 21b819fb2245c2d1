"""A result's tables as a reader needs them: plain labels, units, and each interval beside its value."""

from collections.abc import Callable

import pandas as pd

from workbench.analysis.measures.comparison import p_text
from workbench.core.display import format_number
from workbench.viz.figures.labels import readable
from workbench.viz.reports.phrases import capitalised, deciding_p, is_shown, percent, signed


def points(change: float) -> str:
    return signed(100 * change)


def decimals(value: float) -> str:
    return signed(value, 2).removeprefix("+")


def p_cell(p_value: float) -> str:
    return p_text(p_value).removeprefix("p ").removeprefix("= ")


def yes_or_no(value: object) -> str:
    return "yes" if value else "no"


def cells(table: pd.DataFrame, column: str, shown: Callable[[float], str]) -> list[str]:
    """A missing value is an empty cell."""
    return ["" if pd.isna(value) else shown(value) for value in table[column]]


def with_intervals(
    table: pd.DataFrame, column: str, shown: Callable[[float], str] = percent
) -> list[str]:
    """The interval's ends are named like delta_low, or else just low and high."""
    prefix = f"{column}_" if f"{column}_low" in table else ""
    parts = (cells(table, name, shown) for name in (column, f"{prefix}low", f"{prefix}high"))
    return [
        f"{value} ({low} to {high})" if value and low else value
        for value, low, high in zip(*parts, strict=True)
    ]


def _conditions(table: pd.DataFrame, of: str) -> dict[str, list[str]]:
    tasks = {"Task": list(table["task"])} if "task" in table else {}
    return tasks | {"Condition": [readable(name, of=of) for name in table["condition"]]}


def _references(table: pd.DataFrame, of: str) -> list[str]:
    return ["" if pd.isna(name) else readable(name, of=of) for name in table["reference"]]


def effects_table(table: pd.DataFrame, of: str = "") -> pd.DataFrame:
    """Of a `compare_conditions` table with the column `condition`. `of` is as for `readable`."""
    effects = [None if pd.isna(row["delta"]) else row for _, row in table.iterrows()]
    return pd.DataFrame(
        {
            **_conditions(table, of),
            "Score (95% interval)": with_intervals(table, "score"),
            "Change (points)": with_intervals(table, "delta", points),
            "Against": _references(table, of),
            "p": ["" if row is None else p_cell(deciding_p(row)) for row in effects],
            "Shown?": ["" if row is None else yes_or_no(is_shown(row)) for row in effects],
        }
    )


def likelihood_table(table: pd.DataFrame, of: str = "") -> pd.DataFrame:
    table = table.dropna(subset="nll")
    return pd.DataFrame(
        {
            **_conditions(table, of),
            "NLL (nats)": cells(table, "nll", decimals),
            "Change (95% interval)": with_intervals(
                table, "nll_delta", lambda nats: signed(nats, 3)
            ),
            "Against": _references(table, of),
            "p": cells(table, "nll_p_value", p_cell),
        }
    )


def other_scores_table(table: pd.DataFrame, metrics: list[str], of: str = "") -> pd.DataFrame:
    """The other scores and tests of each condition."""
    shares = [*metrics, "judged", "outputs_changed", "evidence_cut", "output_cut"]
    formats = dict.fromkeys(shares, percent) | {"output_tokens": format_number}
    columns = {
        capitalised(readable(name)): cells(table, name, shown)
        for name, shown in formats.items()
        if name in table
    }
    tests = {"p (by question)": "p_value", "p (by group)": "p_groups", "p (Holm)": "p_holm"}
    columns |= {label: cells(table, name, p_cell) for label, name in tests.items()}
    return pd.DataFrame(_conditions(table, of) | columns)


def probes_table(table: pd.DataFrame) -> pd.DataFrame:
    columns = {
        "Property": list(map(readable, table["target"])),
        "Found?": list(map(yes_or_no, table["found"])),
        "Measured by": list(map(readable, table["metric"])),
        "Score (95% interval)": with_intervals(table, "score", decimals),
        "Score to beat": cells(table, "chance", decimals),
        "p (Holm)": cells(table, "p_holm", p_cell),
    }
    if "untrained" in table:
        columns["Before training"] = with_intervals(table, "untrained", decimals)
    if "bag_of_nodes" in table and table["bag_of_nodes"].notna().any():
        columns["Bag of nodes"] = cells(table, "bag_of_nodes", decimals)
        columns["Needs the edges?"] = [
            "" if pd.isna(bag) else yes_or_no(needs)
            for bag, needs in zip(table["bag_of_nodes"], table["needs_edges"], strict=True)
        ]
    return pd.DataFrame(columns)


def labelled(table: pd.DataFrame, **headers: str) -> pd.DataFrame:
    """Any table under plain headers. The keywords give those that `readable` lacks."""
    return table.rename(
        columns=lambda name: headers.get(name) or capitalised(readable(name).replace("_", " "))
    )
