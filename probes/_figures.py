"""Plotly figures of sweeps and of transfer. Plotly is imported only with this module."""

import re
from collections.abc import Mapping, Sequence
from html import escape
from typing import Any

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from probes._figure_layout import fitted
from probes._site_names import numbered, short_names

# Okabe and Ito's colours. Dashes and symbols tell the series apart in print too.
_COLORS = ("#0072B2", "#D55E00", "#009E73", "#E69F00", "#CC79A7", "#56B4E9")
_DASHES = ("solid", "dash", "dot", "dashdot", "longdash")
_SYMBOLS = ("circle", "diamond", "square", "triangle-up", "x", "cross", "star")
_GREY = "#777777"
_AXIS = {"showline": True, "linecolor": "#333333", "ticks": "outside", "automargin": True}
_AXIS |= {"showgrid": False, "zeroline": False, "title": {"standoff": 12}}
# Plotly's own templates are large, and copying one takes longer than drawing the figure.
_LAYOUT = {
    "paper_bgcolor": "white",
    "plot_bgcolor": "white",
    "font": {"color": "#222222", "size": 12},
}
_TEMPLATE = {"layout": {**_LAYOUT, "xaxis": _AXIS, "yaxis": _AXIS}}
_MOST_MARKED_LAYERS = 16


def sweeps_figure(sweeps: Mapping[str, Any]) -> go.Figure:
    """A curve by layer if the sites' names allow it, a heatmap for heads, and else a point a site."""
    tables = {name: numbered(sweep.to_frame()) for name, sweep in sweeps.items()}
    (first, *others), whole = sweeps.values(), pd.concat(tables, names=["sweep", None])
    if len(metrics := {sweep.metric for sweep in sweeps.values()}) > 1:
        raise ValueError(f"One axis cannot show {sorted(metrics)}. Sweep all with one metric=.")
    measure = f"held-out {_metric_name(first.metric)}"
    setup = {name: sweep.setup for name, sweep in sweeps.items()} if others else first.setup
    figure = _new_figure("Sweep", setup)
    if not others and whole["head"].notna().all() and whole["kind"].nunique() == 1:
        return fitted(_head_map(figure, whole, measure, first.reference))
    by_layer = whole["layer"].notna().all() and whole["head"].isna().all()
    by_layer = by_layer and whole["layer"].nunique() > 1
    places, sites = pd.factorize(whole["site"])
    whole["x"] = whole["layer"] if by_layer else places
    kinds = short_names(list(whole["kind"].unique())) if by_layer else {}
    curves = whole.groupby(["sweep", "kind"] if by_layer else ["sweep"], sort=False)
    for series, ((name, *kind), table) in enumerate(curves):
        label = _text(", ".join(filter(None, [name, *map(kinds.get, kind)])) or "probe")
        if by_layer:
            _add_curve(figure, table, label, series)
        else:
            _add_points(figure, table, label, series, 0.66 * ((series + 0.5) / len(curves) - 0.5))
    _add_levels(figure, whole, sweeps, upright=not by_layer)
    scores: dict[str, Any] = {"title": f"{measure}, 95% interval"}
    if not by_layer:
        # Sites' names are long, so each has a row.
        height = max(160, 80 + len(sites) * max(26, 8 + 13 * len(curves)))
        # Plotly would end the axis at the line for chance, and hide that line behind the other axis.
        ends = pd.Series(
            [*whole["low"], *whole["high"], *(x for one in figure.data for x in one.x)]
        )
        low, high = ends.min(), ends.max()
        scores["range"] = [low - 0.05 * (high - low) - 0.01, high + 0.05 * (high - low) + 0.01]
        return fitted(figure.update_layout(xaxis=scores, yaxis=_rows(sites), height=height))
    low, high = whole["x"].min(), whole["x"].max()
    step = next((step for step in (1, 2, 5) if high - low <= 8 * step), 10)
    margin = 0.3 + (high - low) / 60
    layers = {"title": "layer", "dtick": step, "range": [low - margin, high + margin]}
    return fitted(figure.update_layout(xaxis=layers, yaxis=scores))


def transfer_figure(transfer: Any) -> go.Figure:
    """Each cell's score is written in it. The scale is fixed, so that two figures compare."""
    matrix, figure = transfer.matrix, _new_figure("Transfer", transfer.setup)
    places, shown = list(range(len(matrix))), matrix.to_numpy()
    measure = f"held-out {_metric_name(transfer.metric)}"
    rows: dict[str, Any] = _rows(matrix.index) | {"showline": False}
    _add_cells(figure, rows["ticktext"], places, shown, measure, 0, 1)
    intervals = transfer.to_frame()[["low", "high"]].to_numpy().reshape(*shown.shape, 2)
    figure.update_traces(
        # With the scores written out, a colour bar would only take room from the names.
        showscale=False,
        texttemplate="%{z:.2f}",
        customdata=intervals.tolist(),
        hovertemplate="trained on %{y}<br>tested on %{x}<br>%{z:.3f}, 95% interval "
        "%{customdata[0]:.3f} to %{customdata[1]:.3f}<extra></extra>",
    )
    # On an axis of numbers, Plotly would drop a slanted name that reaches the figure's edge.
    columns = {"type": "category", "tickvals": rows["ticktext"], "range": None}
    figure.update_xaxes(rows | columns, title="tested on")
    figure.update_yaxes(rows, title="trained on")
    return fitted(figure.update_layout(title={"text": f"Transfer: {measure}", "font_size": 14}))


def _rows(names: Sequence[object]) -> dict[str, Any]:
    """An axis with a line for each name, top down."""
    labels = {"tickvals": list(range(len(names))), "ticktext": [_text(name) for name in names]}
    return labels | {"ticks": "", "range": [len(names) - 0.5, -0.5]}


def _new_figure(kind: str, setup: Any) -> go.Figure:
    return go.Figure(layout={"template": _TEMPLATE}).update_layout(
        height=360,
        meta={"source": {"kind": kind, "setup": setup}},
        margin={"l": 60, "r": 20, "t": 30, "b": 50},
        modebar={"remove": ["sendChartToCloud"]},  # That button would upload the figure.
    )


def _add_curve(figure: go.Figure, table: pd.DataFrame, name: str, series: int) -> None:
    x, score, low, high = (
        list(table.sort_values("x")[key]) for key in ("x", "score", "low", "high")
    )
    color, group = _COLORS[series % len(_COLORS)], str(series)
    band = {"fill": "toself", "fillcolor": color, "opacity": 0.15, "mode": "none"}
    unlisted = {"legendgroup": group, "showlegend": False, "hoverinfo": "skip"}
    figure.add_scatter(x=x + x[::-1], y=high + low[::-1], **band, **unlisted)
    line = {"color": color, "dash": _DASHES[series % len(_DASHES)]}
    marker = {"color": color, "symbol": _SYMBOLS[series % len(_SYMBOLS)], "size": 6}
    mode = "lines+markers" if len(x) <= _MOST_MARKED_LAYERS else "lines"
    figure.add_scatter(
        x=x, y=score, name=name, legendgroup=group, mode=mode, line=line, marker=marker
    )


def _add_points(
    figure: go.Figure, table: pd.DataFrame, name: str, series: int, offset: float
) -> None:
    score, lines = table["score"], list(table["x"] + offset)
    errors = {"array": table["high"] - score, "arrayminus": score - table["low"]}
    marker = {"color": _COLORS[series % len(_COLORS)], "symbol": _SYMBOLS[series % len(_SYMBOLS)]}
    figure.add_scatter(x=score, y=lines, name=name, mode="markers", marker=marker)
    figure.data[-1].update(error_x={**errors, "thickness": 1.5, "width": 3}, marker_size=8)


def _add_levels(
    figure: go.Figure, whole: pd.DataFrame, sweeps: Mapping[str, Any], *, upright: bool
) -> None:
    """What to beat. Several series share one line for chance, at the highest of theirs."""
    levels = whole.groupby("x")[["chance", "control_score"]].max()
    name = (
        "highest chance" if np.ptp([sweep.chance for sweep in sweeps.values()]) > 0.02 else "chance"
    )
    lines = [(name, levels["chance"], _GREY, "dash")]
    if len(sweeps) == 1:
        lines.append(("control task", levels["control_score"], _GREY, "dot"))
    for label, sweep in sweeps.items():
        if sweep.baseline_score is not None:
            alone = "words alone" if sweep.setup.get("words") else "baseline alone"
            label = _text(", ".join(filter(None, [label, alone])))
            lines.append((label, np.full(len(levels), sweep.baseline_score), _GREY, "dashdot"))
    for label, level, color, dash in lines:
        if np.isfinite(level).any():
            places, values = list(levels.index), list(level)
            if len(places) == 1:  # A line needs two ends.
                places, values = [places[0] - 0.4, places[0] + 0.4], values * 2
            x, y = (values, places) if upright else (places, values)
            line = {"color": color, "dash": dash, "width": 1}
            figure.add_scatter(x=x, y=y, name=label, mode="lines", line=line)


def _head_map(figure: go.Figure, table: pd.DataFrame, measure: str, reference: float) -> go.Figure:
    grid = table.pivot(index="head", columns="layer", values="score")
    # A layer or head that was not probed stays blank.
    heads, layers = (range(int(axis.min()), int(axis.max()) + 1) for axis in grid.axes)
    scores = grid.reindex(index=heads, columns=layers).to_numpy()
    top = max(np.nanmax(scores), reference + 0.01)
    _add_cells(figure, list(layers), list(heads), scores, measure, reference, top)
    figure.update_traces(hovertemplate="layer %{x}, head %{y}: %{z:.3f}<extra></extra>")
    figure.update_xaxes(title="layer", dtick=_step(len(layers)), showline=False)
    return figure.update_yaxes(title="head", dtick=_step(len(heads)), showline=False)


def _add_cells(
    figure: go.Figure, x: Sequence[Any], y: Sequence[int], z: np.ndarray, title: str, *ends: float
) -> None:
    bar = {"title": {"text": title, "side": "right"}, "thickness": 12}
    figure.add_heatmap(
        x=x, y=y, z=z, zmin=ends[0], zmax=ends[1], colorscale="Cividis", colorbar=bar
    )
    figure.data[-1].update(hoverongaps=False)


def _step(count: int) -> int:
    return next((step for step in (1, 2, 5) if count <= 8 * step), 10)


def _metric_name(metric: str) -> str:
    return {"auroc": "AUROC", "r2": "R²"}.get(metric, metric.replace("_", " "))


def _text(name: object) -> str:
    """Plotly reads tags and %{templates}, and hands what stands between dollar signs to MathJax."""
    return re.sub(r"\$|%(?=\{)", lambda sign: f"&#{ord(sign[0])};", escape(str(name), quote=False))
