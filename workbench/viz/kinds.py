"""The one table of result kinds: the figure, the report and the explorer of each."""

from collections.abc import Callable
from typing import Any, NamedTuple

import pandas as pd
import plotly.graph_objects as go

from workbench.analysis.results.base import Result
from workbench.analysis.results.describing import described
from workbench.analysis.results.table_result import TableResult, kind_of
from workbench.viz.explore.adapter_scenes import ParametricScene, PKSScene, SimilarityScene
from workbench.viz.explore.scene import Scene
from workbench.viz.figures import arm_scores, effects, graphs, traces
from workbench.viz.figures.adapter_cosines import similarity_figure
from workbench.viz.figures.collapse import geometry_figure, training_figure
from workbench.viz.figures.edit_outcomes import edits_figure
from workbench.viz.figures.examined import examination_figure
from workbench.viz.figures.pks_layers import pks_figure
from workbench.viz.figures.probe_scores import decoding_figure
from workbench.viz.figures.study_figures import (
    study_figure,
    study_scores_figure,
    study_tests_figure,
)
from workbench.viz.figures.style import Panels, finished
from workbench.viz.reports.examination_report import examination_report
from workbench.viz.reports.parametric_report import parametric_report


class Views(NamedTuple):
    """Each takes the result. A figure also takes the argument of the result's `plot`, if it has one.

    The token map is not listed, as it takes several results at once: see explore/dispatch.py.
    """

    figure: Callable[..., go.Figure]
    report: Callable[[Any], str] | None = None
    scene: Callable[[Any], Scene] | None = None


def _result(draw: Callable[[TableResult], Panels]) -> Views:
    def figure(result: TableResult) -> go.Figure:
        details = {"kind": kind_of(result), "title": result.title, "notes": result.notes}
        return finished(draw(result), result, **details)

    return Views(figure)


def _table(draw: Callable[[pd.DataFrame, str], Panels]) -> Views:
    """For a figure that needs only the result's table and title."""
    return _result(lambda result: draw(result.table, result.title))


KINDS = {
    "Examination": Views(examination_figure, examination_report),
    "Audit": Views(examination_figure, examination_report),
    "ParametricAudit": Views(lambda audit: audit.arms.plot(), parametric_report, ParametricScene),
    "Geometry": Views(geometry_figure),
    "Decoding": Views(decoding_figure),
    "Edits": Views(edits_figure),
    "Similarity": Views(similarity_figure, scene=SimilarityScene),
    "PKS": Views(pks_figure, scene=PKSScene),
    "Study": Views(study_figure),
    "study_tests": _table(study_tests_figure),
    "study_scores": _table(study_scores_figure),
    "probe_layers": _table(traces.probe_layers_figure),
    "logit_lens": _table(traces.logit_lens_figure),
    "patch": _table(traces.patch_figure),
    "steer": _table(traces.steering_figure),
    "erase": _table(traces.erasure_figure),
    "neurons": _table(traces.neurons_figure),
    "remove_direction": _table(effects.removal_figure),
    "specificity": _table(effects.specificity_figure),
    "key_nodes": _table(graphs.key_nodes_figure),
    "compare": _table(effects.comparison_figure),
    "channels": _table(effects.channels_figure),
    "arms": _result(arm_scores.arms_figure),
    "noise": _table(arm_scores.noise_figure),
    "conflict": _result(arm_scores.conflict_figure),
    "transfer": _table(arm_scores.transfer_figure),
}


def trained_figure(model: Any) -> go.Figure:
    return finished(training_figure(model.history), model, kind="training", setup=described(model))


def views_of(result: Result) -> Views:
    return KINDS[kind_of(result)]
