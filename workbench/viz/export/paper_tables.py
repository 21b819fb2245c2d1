"""A result's table as a paper prints it: few columns, plain names, and each interval by its estimate."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from workbench.analysis.measures.comparison import ALPHA
from workbench.analysis.results.base import Result
from workbench.analysis.results.table_result import kind_of
from workbench.core.errors import check_choice
from workbench.viz.export.renaming import Rename, by_shown_name
from workbench.viz.export.tables import Estimate
from workbench.viz.figures.labels import readable

_EFFECTS = "task condition reference score delta p_holm"
_WITH_NLL = f"{_EFFECTS} nll_delta"
# The columns that each kind of result shows by default. Any other kind shows all but `_DETAILS`.
_SHOWN = {
    **dict.fromkeys(("Audit", "Examination", "noise", "transfer", "channels"), _EFFECTS),
    **dict.fromkeys(("arms", "specificity", "remove_direction"), _WITH_NLL),
    "Decoding": "target metric score chance p_holm found",
    "Edits": "condition examples share unedited control p_value shown",
    "PKS": "layer pks without delta p_holm",
    "Study": "name seeds score score_without_text swap verdicts conclusive",
    "Sweep": "site score chance control_score p_value",
    "compare": "run score cosine swap verdict conclusive",
    "study_tests": "name reference delta p_value p_holm covers",
}
_DETAILS = ("edges", "norm", "prefers_first")
# The kinds whose conditions are about one channel, and those whose score is always has_answer.
_SUBJECTS = {"specificity": "adapters", "channels": "channels", "remove_direction": "direction"}
_OF_ANSWERS = ("arms", "specificity", "noise", "transfer", "channels")
# These hold the workbench's own names. All other text is the user's, and is left as it is.
_CODE_NAMES = ("condition", "reference", "target", "metric", "test")
_HEADINGS = {
    "reference": "against",
    "swap": "effect of another's evidence",
    "PKS:delta": "change in PKS",
    "PKS:without": "without adapters",
    "Edits:delta": "margin over the controls",
    "study_tests:delta": "difference",
}


def paper_table(
    result: Any, table: pd.DataFrame, columns: Sequence[str] | None, labels: Mapping[str, str]
) -> pd.DataFrame:
    """`table` is the result's whole table, and `columns` are those to show if not the usual ones."""
    if type(result).__name__ == "ParametricAudit":
        result = result.arms
    kind = kind_of(result) if isinstance(result, Result) else type(result).__name__
    cells, suffixes = _with_estimates(table)
    for name in columns or ():
        check_choice("column", name, dict.fromkeys([*cells, *table]))
    chosen = list(columns or _usual_columns(kind, cells, table))
    setup = getattr(result, "setup", None) or {}
    subject = _SUBJECTS.get(kind, setup.get("channel", ""))
    metric = "has_answer" if kind in _OF_ANSWERS else getattr(result, "metric", setup.get("metric"))

    def worded(rename: Rename) -> pd.DataFrame:
        def label(code: str, shown: str) -> str:
            return next((new for new in (rename(code), rename(shown)) if new is not None), shown)

        def cell(name: str, value: Any) -> Any:
            if isinstance(value, bool | np.bool_):
                return "yes" if value else "no"
            if not isinstance(value, str):
                return value
            if (kind, name) == ("Geometry", "measure"):
                return label(value, readable(value).replace("_", " "))
            is_ours = name in _CODE_NAMES and not kind.startswith("study_")
            return label(value, readable(value, of=subject) if is_ours else value)

        body = {
            name: [cell(name, value) for value in cells.get(name, table.get(name))]
            for name in chosen
        }
        headings = {name: _heading(name, kind, metric) for name in chosen}
        endings = {name: suffixes.get(name, "") for name in chosen}
        # What is the same in every row is said once, in the heading that it qualifies.
        for name, qualified, wording in (
            ("reference", ("delta", "nll_delta"), " vs. {}"),
            ("measure", ("value", "effect", "gain"), " ({})"),
        ):
            values = {value for value in body.get(name, ()) if isinstance(value, str)}
            if columns is None and len(values) == 1 and (targets := set(qualified) & set(body)):
                ending = wording.format(*values)
                endings |= {target: ending + endings[target] for target in targets}
                del body[name]
        titles = [label(name, headings[name]) + endings[name] for name in body]
        return pd.DataFrame(body, dtype=object).set_axis(titles, axis="columns")

    names: list[str] = []
    worded(names.append)
    return worded(by_shown_name(labels, names, "label").get)


def _with_estimates(table: pd.DataFrame) -> tuple[dict[str, list[Any]], dict[str, str]]:
    """The columns, with intervals and deviations moved into their estimates, and what each adds."""
    cells = {name: column.tolist() for name, column in table.items()}
    suffixes = {}
    names = list(cells)
    for index, name in enumerate(names):
        stem = name.removesuffix("_low")
        if name == "low":
            # An interval without a name of its own stands right after its estimate.
            stem = next(earlier for earlier in reversed(names[:index]) if earlier != "std")
        high = name.removesuffix("low") + "high"
        if stem != name and stem in cells and high in cells:
            parts = zip(cells[stem], cells.pop(name), cells.pop(high), strict=True)
            cells[stem] = [Estimate.of(value, interval=(low, high)) for value, low, high in parts]
            suffixes[stem] = " [95% CI]"
        elif (stem := name.removesuffix("_mean")) != name and f"{stem}_std" in cells:
            pairs = zip(cells.pop(name), cells.pop(f"{stem}_std"), strict=True)
            cells[stem] = [Estimate.of(mean, deviation=deviation) for mean, deviation in pairs]
            suffixes[stem] = " (mean ± SD)"
    return cells, suffixes


def _usual_columns(kind: str, cells: Mapping[str, list[Any]], table: pd.DataFrame) -> list[str]:
    listed = _SHOWN[kind].split() if kind in _SHOWN else [n for n in cells if n not in _DETAILS]
    # Where examples share their evidence, Holm's p alone may show an effect that the groups do not.
    if {"p_holm", "p_groups"} <= set(table) and "p_holm" in listed:
        p_values = table[["p_holm", "p_groups"]].astype(float)
        if ((p_values["p_holm"] < ALPHA) & (p_values["p_groups"] >= ALPHA)).any():
            listed.insert(listed.index("p_holm") + 1, "p_groups")
    present = [name for name in listed if name in cells]
    return [name for name in present if table.empty or pd.Series(cells[name]).notna().any()]


def _heading(name: str, kind: str, metric: Any) -> str:
    words = _HEADINGS.get(f"{kind}:{name}") or _HEADINGS.get(name) or readable(name)
    words = words.replace("_", " ")
    if name == "score" and isinstance(metric, str) and kind not in ("Decoding", "compare"):
        words += f" ({readable(metric)})"
    # The symbol p stays small.
    return words if words.split()[:1] == ["p"] else words[:1].upper() + words[1:]


def relabelled(table: pd.DataFrame, labels: Mapping[str, str]) -> pd.DataFrame:
    """A table as it is, but for the headings and the cells that `labels` names."""
    if not labels:
        return table
    texts = [value for value in table.to_numpy(dtype=object).flat if isinstance(value, str)]
    new = by_shown_name(labels, [*table.columns, *texts], "label")
    cells = table.astype(object).map(
        lambda cell: new.get(cell, cell) if isinstance(cell, str) else cell
    )
    return cells.rename(columns=new)
