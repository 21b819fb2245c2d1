"""Geometry and paired effects of some of the tokens."""

import numpy as np
import pandas as pd

from probes import geometry as formulas
from workbench.analysis.measures.comparison import compare_conditions
from workbench.viz.explore import markup
from workbench.viz.explore.scene import SELECTION
from workbench.viz.explore.token_set import TokenSet
from workbench.viz.figures.labels import readable

_MEASURES = {
    "cosine": "mean cosine",
    "residual_ratio": "residual ratio",
    "effective_rank": "effective rank",
    "participation_ratio": "participation ratio",
}


def slice_table(tokens: TokenSet, stage: str, rows: np.ndarray) -> pd.DataFrame:
    """The rows of `Audit.to_frame()` for the slice, each with the slice's geometry at the stage."""
    measures = {"examples": len(rows), "stage": stage, **_measures(tokens, stage, rows)}
    if tokens.audit is None or not len(rows):
        return pd.DataFrame([measures])
    whole = len(rows) == len(tokens.ids)
    effects = tokens.audit.to_frame() if whole else _effects(tokens, rows)
    return effects.assign(**measures)


def _measures(tokens: TokenSet, stage: str, rows: np.ndarray) -> dict[str, float]:
    measured = tokens.geometry
    if len(rows) == len(tokens.ids) and measured.stages is not None:
        return {name: float(measured.stages.loc[stage, name]) for name in _MEASURES}
    if len(rows) == len(tokens.ids):
        return {name: getattr(measured, name) for name in _MEASURES}
    vectors = tokens.stages[stage][rows]
    if len(rows) < 2 or not vectors.any():
        return dict.fromkeys(_MEASURES, np.nan)
    # Only what is shown: all that wb.geometry measures would keep a large lasso waiting longer.
    spectrum = formulas.singular_values(vectors)
    return {
        "cosine": formulas.mean_pairwise_cosine(vectors),
        "residual_ratio": formulas.residual_ratio(vectors),
        "effective_rank": formulas.effective_rank(spectrum),
        "participation_ratio": formulas.participation_ratio(spectrum),
    }


def _effects(tokens: TokenSet, rows: np.ndarray) -> pd.DataFrame:
    audit, predictions = tokens.audit, tokens.numbered_predictions
    assert audit is not None
    predictions = predictions[np.isin(predictions["id"], rows)]
    parts = []
    # Apart, as in the audit, whose Holm correction covers each of the two tables.
    for kind, whole in (("intervention", audit.conditions), ("baseline", audit.baselines)):
        references = {
            name: None if pd.isna(other) else other for name, other in whole["reference"].items()
        }
        averaged = [name for name in whole if name in predictions and name != "nll"]
        part = compare_conditions(predictions, references, audit.setup["metric"], averaged)
        parts.append(part.assign(kind=kind))
    return pd.concat(parts).reset_index()


def slice_card(tokens: TokenSet, table: pd.DataFrame, selected: int | None) -> markup.Markup:
    """`selected` counts the ids in the lasso, of which another method's audit may lack some."""
    first, total = table.iloc[0], len(tokens.ids)
    count = int(first["examples"])
    measures = [(label, markup.number(first[name]) or "n/a") for name, label in _MEASURES.items()]
    parts = [markup.figures([*measures, ("stage", readable(first["stage"]).replace("_", " "))])]
    if "condition" in table:
        parts.append(_effects_table(table))
    if selected is None:
        hint = markup.tag("span", " Drag a lasso on the map to measure a slice.", class_="wb-quiet")
        return markup.card(markup.join([f"All {total:,} examples.", hint]), *parts)
    if selected > count:
        parts.insert(0, markup.caution(f"{selected - count:,} selected ids are not in this audit."))
    if "condition" in table:
        parts.append(
            markup.caution(
                "A slice picked by eye is exploratory: its p-values and intervals do not allow for "
                "the picking. Confirm what you find on other examples."
            )
        )
    title = [f"Slice: {count:,} of {total:,} examples. ", markup.link("Clear", {SELECTION: None})]
    return markup.card(markup.join(title), *parts)


def _effects_table(table: pd.DataFrame) -> markup.Markup:
    columns = ["condition", "against", "score [95%]", "change in score [95%]", "p", "p (Holm)"]
    lines = [
        (
            markup.named(row.condition),
            "" if pd.isna(row.reference) else markup.named(row.reference),
            markup.estimate(row.score, row.low, row.high),
            markup.estimate(row.delta, row.delta_low, row.delta_high, "+.3f"),
            markup.p_value(row.p_value),
            markup.p_value(row.p_holm),
            markup.estimate(row.nll_delta, row.nll_delta_low, row.nll_delta_high, "+.3g"),
        )
        for row in table.itertuples()
    ]
    return markup.table([*columns, "change in NLL (nats) [95%]"], lines, text=2)
