"""What a click on a probe's cell shows: its statistics, and its held-out errors."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from probes import Sweep
from workbench.viz.explore import markup
from workbench.viz.explore.markup import Markup, card, remark
from workbench.viz.figures.labels import readable

_MOST_LINES = 50
_ERRORS = {
    "r2": "The error is the squared error over the targets' variance.",
    "auroc": "The error is the share of the example's pairs in its fold that are ranked wrongly.",
    "retrieval": "The error is the chance that a distractor comes first.",
}


def cell_cards(sweep: Sweep, cell: pd.Series, questions: Mapping[str, str] | None) -> Markup:
    errors = sweep.errors(cell["site"])
    if sweep.metric in _ERRORS:
        mistakes = [_largest_card(errors, questions, _ERRORS[sweep.metric])]
    else:
        mistakes = [_confusions_card(errors), _wrong_card(errors, questions)]
    return markup.join([markup.cards(_statistics_card(sweep, cell)), markup.cards(*mistakes)])


def _statistics_card(sweep: Sweep, cell: pd.Series) -> Markup:
    def shown(value: float) -> str:
        return "not run" if np.isnan(value) else f"{value:.3f}"

    values = [
        (
            f"{readable(sweep.metric)} [95%]",
            markup.estimate(cell["score"], cell["low"], cell["high"]),
        ),
        ("chance", shown(cell["chance"])),
        ("control task", shown(cell["control_score"])),
        ("selectivity", shown(cell["selectivity"])),
        ("p, corrected", markup.p_value(cell["p_value"]) or "not run"),
        ("effect", shown(cell["effect"])),
    ]
    if sweep.baseline_score is not None:
        values.insert(2, ("baseline alone", shown(sweep.baseline_score)))
    low, high = sweep.interval
    return card(
        f"{cell['target']} at {cell['site']}",
        markup.figures(values),
        remark(
            f"The effect is the share of the gap from the score to beat ({sweep.reference:.3f}) to 1 "
            "that the probe closes; below 0 it is drawn as 0. The best cell of a row is optimistic, "
            f"so report the sweep's own score: {sweep.score:.3f} [{low:.3f}, {high:.3f}]."
        ),
    )


def _confusions_card(errors: pd.DataFrame) -> Markup:
    wrong, sizes = errors[errors["error"] > 0], errors["label"].value_counts()
    pairs = (
        wrong.groupby(["label", "prediction"]).size().sort_values(ascending=False, kind="stable")
    )
    lines = [
        (label, prediction, f"{count:,} of {sizes.loc[label]:,}")
        for (label, prediction), count in pairs.head(_MOST_LINES).items()
    ]
    listed = markup.table(["label", "taken for", "examples"], lines, text=2)
    return card("Confusions", listed if lines else remark("None."), _cut_note(len(pairs)))


def _wrong_card(errors: pd.DataFrame, questions: Mapping[str, str] | None) -> Markup:
    wrong = errors[errors["error"] > 0]
    lines = [
        (_named(key, questions), label, prediction)
        for key, label, prediction in wrong[["label", "prediction"]].head(_MOST_LINES).itertuples()
    ]
    listed = markup.table(["example", "label", "taken for"], lines, text=3)
    title = f"Wrong on {len(wrong):,} of {len(errors):,} held-out examples"
    return card(title, listed if lines else "", _cut_note(len(wrong)), grow=4)


def _largest_card(
    errors: pd.DataFrame, questions: Mapping[str, str] | None, meaning: str
) -> Markup:
    scored = errors.drop(columns="fold").dropna(subset="error")
    lines = [
        (_named(key, questions), *(markup.number(float(value)) for value in values))
        for key, *values in scored.nlargest(_MOST_LINES, "error").itertuples()
    ]
    listed = markup.table(["example", *scored.columns], lines)
    return card("Largest held-out errors", listed, remark(meaning), _cut_note(len(scored)))


def _named(key: str, questions: Mapping[str, str] | None) -> Markup:
    if questions is None:
        return markup.join([key])
    question = markup.shortened(questions[key], 120)
    return markup.join([question, " ", markup.tag("span", key, class_="wb-quiet")])


def _cut_note(count: int) -> Markup:
    note = f"The first {_MOST_LINES} of {count:,}. sweep.errors(site) has every example."
    return remark(note) if count > _MOST_LINES else Markup()
