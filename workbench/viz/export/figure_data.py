"""The numbers in a figure, as one tidy table."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from workbench.viz.export.facets import standing_alone
from workbench.viz.export.matched_axes import position_letter
from workbench.viz.export.panels import Grid, Panel, letters
from workbench.viz.export.properties import (
    color_values,
    error_interval,
    for_each,
    get,
    numbers,
    traces_and_layout,
)
from workbench.viz.export.rich_text import plain_text
from workbench.viz.export.supported import Json, is_list

_COLUMNS = [
    *("panel", "title", "series", "mark"),
    *("x", "x_low", "x_high", "x_label", "y", "y_low", "y_high", "y_label"),
    *("bin_start", "bin_end", "count", "whisker_low", "q1", "median", "q3", "whisker_high"),
    *("notch_low", "notch_high", "mean"),
    *("value", "size", "text", "x_title", "y_title"),
]


def figure_data(grid: Grid) -> pd.DataFrame:
    """A row for each point, bar, box or cell. Columns that would be empty are left out."""
    grid = standing_alone(grid)
    parts = [
        part.assign(
            panel=letter,
            title=plain_text(panel.title.get("text", "")),
            x_title=plain_text(get(panel.x.axis, "title.text", "")),
            y_title=plain_text(get(panel.y.axis, "title.text", "")),
        )
        for panel, letter in zip(grid.panels, letters(len(grid.panels)), strict=True)
        for part in _panel_data(panel)
    ]
    if not parts:
        return pd.DataFrame(columns=["series", "x", "y"])
    table = pd.concat(parts, ignore_index=True).reindex(columns=_COLUMNS)
    return table.loc[:, (table.notna() & (table != "")).any()]


def _panel_data(panel: Panel) -> Iterator[pd.DataFrame]:
    band = None
    for trace, following in zip(panel.traces, [*panel.traces[1:], None], strict=False):
        if trace["type"] == "box":
            for table in _boxes(trace):
                yield _named(table, panel).assign(series=plain_text(trace["name"]))
        elif following and (found := _band_interval(trace, following)):
            band = found
        elif len(trace["x"]):
            table = _cells(trace, panel) if trace["type"] == "heatmap" else _points(trace, panel)
            if band:
                table["y_low"], table["y_high"] = band
            band = None
            mark = "guide" if trace.get("meta") == "guide" else trace["type"].removesuffix("gl")
            mark = "histogram" if trace.get("is_histogram") else mark
            yield _named(table, panel).assign(series=plain_text(trace["name"]), mark=mark)
    for shape in panel.shapes:
        on_axis = [letter for letter in "xy" if shape[f"{letter}ref"] == "axis"]
        ends = {letter: panel.ends(shape, letter) for letter in on_axis}
        yield pd.DataFrame(ends).assign(series=plain_text(shape.get("name", "")), mark="shape")


def _points(trace: Json, panel: Panel) -> pd.DataFrame:
    columns: dict[str, Any] = {}
    count = len(trace["x"])
    for letter in "xy":
        columns[letter] = panel.places(trace, letter)
        if (interval := error_interval(trace, letter, columns[letter])) is not None:
            columns[f"{letter}_low"], columns[f"{letter}_high"] = interval
    if (values := color_values(trace)) is not None:
        columns["value"] = for_each(values, count)
    if "bins" in trace:
        columns["bin_start"], columns["bin_end"] = trace["bins"]
    if is_list(sizes := get(trace, "marker.size")):
        columns["size"] = for_each(sizes, count)
    texts = for_each(trace.get("text", trace.get("hovertext")), count)
    columns["text"] = ["" if text is None else plain_text(text) for text in texts]
    return pd.DataFrame(columns)


def _boxes(trace: Json) -> Iterator[pd.DataFrame]:
    """The boxes, each at its median, and then the points that are drawn beside them."""
    along = position_letter(trace)
    across = "y" if along == "x" else "x"
    boxes, points = [], []
    for box in trace["boxes"]:
        row = {along: box.place, across: box.median, "count": box.count}
        row |= {"q1": box.q1, "median": box.median, "q3": box.q3}
        row["whisker_low"], row["whisker_high"] = box.whiskers
        if trace.get("notched"):
            row["notch_low"], row["notch_high"] = box.notch
        if trace.get("boxmean"):
            row["mean"] = box.mean
        boxes.append(row)
        points += [{along: box.place, across: value} for value in box.points]
    kind = "point" if trace.get("boxpoints") == "all" else "outlier"
    for mark, rows in (("box", boxes), (kind, points)):
        if rows:
            yield pd.DataFrame(rows).assign(mark=mark)


def _cells(trace: Json, panel: Panel) -> pd.DataFrame:
    centres = []
    for letter, count in zip("xy", trace["z"].shape[::-1], strict=True):
        places = panel.places(trace, letter)
        centres.append(places if len(places) == count else (places[:-1] + places[1:]) / 2)
    x, y = np.meshgrid(*centres)
    table = pd.DataFrame({"x": x.ravel(), "y": y.ravel(), "value": trace["z"].ravel()})
    texts = np.array(trace.get("text", trace.get("hovertext", "")), dtype=object)
    return table.assign(text=list(map(plain_text, texts.flat))) if texts.shape == x.shape else table


def _named(table: pd.DataFrame, panel: Panel) -> pd.DataFrame:
    """Add `x_label` and `y_label`: the category or tick text at each point."""
    for letter in "xy":
        names = {place: plain_text(name) for place, name in panel.scale(letter).labels().items()}
        # To keep series apart, each may be shifted a little from the whole numbers that have names.
        offsets = (table[letter] - table[letter].round()).dropna()
        in_step = offsets.empty or np.ptp(offsets) < 1e-6
        rounded = in_step and list(names) == list(range(len(names)))
        places = table[letter].round() if rounded else table[letter]
        table[f"{letter}_label"] = places.map(names).where((places - table[letter]).abs() < 0.35)
    return table


def any_figure_data(figures: list[Any]) -> pd.DataFrame:
    """For figures that only Plotly can draw: a row for each item of each of a trace's arrays."""
    rows = [
        (letter, index, trace["type"], plain_text(trace.get("name", "")), name, place, value)
        for figure, letter in zip(figures, letters(len(figures)), strict=True)
        for index, trace in enumerate(traces_and_layout(figure)[0])
        if trace.get("visible", True) is True
        for name, place, value in _items(trace, "", "")
    ]
    columns = ["panel", "trace", "mark", "series", "property", "index", "value"]
    return pd.DataFrame(rows, columns=columns, dtype=object)


def _items(value: Any, name: str, place: str) -> Iterator[tuple[str, str, Any]]:
    if isinstance(value, dict):
        for key, item in value.items():
            if key != "colorscale":
                yield from _items(item, f"{name}.{key}".lstrip("."), place)
    elif is_list(value):
        for index, item in enumerate(value):
            yield from _items(item, name, f"{place} {index}".lstrip())
    elif place:
        yield name, place, plain_text(value) if isinstance(value, str) else value


def _band_interval(band: Json, line: Json) -> tuple[np.ndarray, np.ndarray] | None:
    """The edges of `band`, if it is the band that `style.banded_line` draws for `line`."""
    if band.get("fill") != "toself" or not band.get("legendgroup"):
        return None
    x = list(line["x"])
    if band["legendgroup"] != line.get("legendgroup") or list(band["x"]) != x + x[::-1]:
        return None
    there, back = numbers(band["y"])[: len(x)], numbers(band["y"])[len(x) :][::-1]
    return np.minimum(there, back), np.maximum(there, back)
