"""The figures of an examination or a token audit, by name."""

from collections.abc import Callable
from typing import Any

import pandas as pd
import plotly.graph_objects as go

from workbench.analysis.results.examination import Audit, Examination
from workbench.core.errors import WorkbenchError, check_choice
from workbench.viz.figures import collapse
from workbench.viz.figures.edit_outcomes import edits_figure
from workbench.viz.figures.effects import effects_figure, labelled, nll_figure
from workbench.viz.figures.probe_scores import answers_figure, decoding_figure
from workbench.viz.figures.style import Panels, finished


def real_predictions(result: Examination) -> pd.DataFrame:
    return result.predictions[result.predictions["condition"] == result.conditions.index[0]]


def _threshold(result: Examination) -> float:
    return float(result.setup["options"]["collapse_threshold"])


def _hover(result: Examination) -> list[str]:
    real = real_predictions(result)
    return list(real["answer"].str[:30] + "\n" + real["question"])


def _compared(result: Examination) -> pd.DataFrame:
    conditions, baselines = (
        labelled(table.rename_axis("condition").reset_index(), result.setup["channel"])
        for table in (result.conditions, result.baselines)
    )
    baselines["against"] = [f"baselines, {against}" for against in baselines["against"]]
    return pd.concat([table for table in (conditions, baselines) if len(table)])


def _overview(result: Examination) -> Panels:
    figures = [_FIGURES[name](result) for name in ("probes", "effects")]
    if result.geometry is not None:
        second = "cosines" if result.geometry.stages is None else "stages"
        figures = [
            collapse.token_map(result.geometry, _hover(result)),
            _FIGURES[second](result),
            *figures,
        ]
    return figures


_FIGURES: dict[str, Callable[[Any], Panels]] = {
    "overview": _overview,
    "tokens": lambda result: collapse.token_maps(result.geometry, _hover(result)),
    "cosines": lambda result: collapse.cosine_histogram(result.geometry, _threshold(result)),
    "stages": lambda result: collapse.stage_figure(result.geometry.stages, _threshold(result)),
    "training": lambda audit: collapse.training_figure(audit.history, _threshold(audit)),
    "effects": lambda result: effects_figure(_compared(result), "Effect on the score"),
    "nll": lambda result: nll_figure(_compared(result)),
    "probes": lambda result: decoding_figure(result.decoding),
    "edits": lambda result: edits_figure(result.edits),
    "answers": lambda audit: answers_figure(audit.answer_frequencies),
}


def figure_names(result: Examination) -> list[str]:
    """Those that can be drawn of this result."""
    geometry, audit = result.geometry, isinstance(result, Audit)
    lacking = {
        "tokens": geometry is None,
        "cosines": geometry is None,
        "stages": geometry is None or geometry.stages is None,
        "training": not isinstance(result, Audit) or result.history.empty,
        "edits": result.edits.table.empty,
        "answers": not audit,
    }
    return [name for name in _FIGURES if not lacking.get(name)]


def examination_figure(result: Examination, name: str) -> go.Figure:
    if name == "training" and isinstance(result, Audit) and result.history.empty:
        raise WorkbenchError("This model was trained elsewhere, so there is no history to draw.")
    if name != "edits":  # That figure says itself why it cannot be drawn.
        check_choice("figure", name, figure_names(result))
    return finished(_FIGURES[name](result), result, figure=name, warnings=result.warnings)
