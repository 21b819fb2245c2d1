"""The cache explorer: a map of one layer, beside the probes' curve, over a table of the chosen rows."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from probes import Sweep
from probes.internal import without_tensors
from workbench.core.errors import WorkbenchError, check_choice, preview
from workbench.store.cache import Cache
from workbench.viz.explore import markup
from workbench.viz.explore.activation_set import GIVEN, PCA, PROBE, ActivationSet
from workbench.viz.explore.coloring import Coloring, recoloured
from workbench.viz.explore.map_points import Points
from workbench.viz.explore.scene import (
    SELECTION,
    Choice,
    Entry,
    Scene,
    Settings,
    Switch,
    View,
    as_options,
    check_obeyed,
    choose,
    selected_ids,
)
from workbench.viz.figures import style
from workbench.viz.figures.labels import readable
from workbench.viz.figures.style import literal

_ROWS_SHOWN, _COLUMNS_SHOWN = 12, 5
# The settings that have no control.
_SWEEP, _DIRECTION = "sweep", "direction"


class CacheScene(Scene):
    names = (
        "site",
        "kind",
        "layer",
        "color",
        "axis",
        "search",
        "curve",
        _SWEEP,
        _DIRECTION,
        SELECTION,
    )

    def __init__(self, cache: Cache) -> None:
        self.rows = ActivationSet(cache)
        self._sweeps: dict[tuple[str, str], Sweep] = {}
        self._coloring: Coloring | None = None

    def read(self, name: str, value: Any) -> Any:
        if name == SELECTION:
            return selected_ids(value, self.rows.known_ids)
        if name == _SWEEP:
            if not isinstance(value, Sweep) or not set(value.to_frame()["site"]) & set(
                self.rows.cache
            ):
                raise WorkbenchError(
                    "sweep= takes the result of probes.sweep on this cache's sites."
                )
            return value
        if name == _DIRECTION:
            direction = np.asarray(without_tensors(getattr(value, "direction_", value)))
            if (
                direction.ndim != 1
                or direction.dtype.kind not in "fi"
                or not 0 < np.linalg.norm(direction) < np.inf
            ):
                raise WorkbenchError(
                    "direction= takes one non-zero vector, or a probe of two classes."
                )
            return tuple(direction.tolist())
        value = super().read(name, value)
        # A slider sends 3.0.
        return (
            int(value)
            if name == "layer" and isinstance(value, float) and value.is_integer()
            else value
        )

    def checked(self, changes: Settings, current: Settings) -> Settings:
        changes = dict(super().checked(changes, current))
        if _SWEEP in changes:
            sweep = changes[_SWEEP]
            implied = {"curve": True, "color": sweep.setup["labels"]}
            implied = {
                key: value
                for key, value in implied.items()
                if value is True or value in self.rows.labels
            }
            if sweep.best_site in self.rows.cache and not {"kind", "layer"} & changes.keys():
                implied["site"] = sweep.best_site
            changes = implied | changes
        if _DIRECTION in changes:
            changes.setdefault("axis", GIVEN)
        if "site" in changes:
            check_choice("site", site := changes.pop("site"), self.rows.cache)
            for kind, sites in self.rows.kinds.items():
                changes |= next(
                    ({"kind": kind, "layer": at} for at in sites if sites[at] == site), {}
                )
        check_obeyed(changes, self._choices({**current, **changes}))
        return changes

    def long_wait(self, settings: Settings) -> str:
        kind, _, color, _ = (choice.value for choice in self._choices(settings).values())
        known = self._given_sweep(settings, kind, color) or (kind, color) in self._sweeps
        return f"Probing every layer for {color}." if settings.get("curve") and not known else ""

    def draw(self, settings: Settings) -> View:
        rows, choices = self.rows, self._choices(settings)
        kind, layer, color, axis = (choice.value for choice in choices.values())
        site, search = rows.kinds[kind][layer], str(settings.get("search") or "")
        places, titles = rows.places(
            site, axis, {PROBE: color, GIVEN: settings.get(_DIRECTION)}.get(axis)
        )
        ids, values = rows.ids, rows.labels[color].reset_index(drop=True)
        selection, inside = settings.get(SELECTION), rows.matching(search)
        if selection:
            inside = inside & ids.isin(selection)
        self._coloring = recoloured(self._coloring, values, color, signed=False)
        points = Points(
            places={"": places},
            texts=rows.short_texts,
            coloring=self._coloring,
            inside=inside,
            # A lone point among many grey ones would be hard to find.
            opened=np.flatnonzero(inside).tolist() if inside.sum() == 1 else [],
        )
        figure = style.new_figure(literal(site), *map(literal, titles), height=420)
        figure.update_layout(xaxis_range=_span(places[:, 0]), yaxis_range=_span(places[:, 1]))
        points.add_to(figure)
        sweep = self._sweep(settings, kind, color) if settings.get("curve") else None
        layers = [] if sweep is None else _add_curve(figure, sweep, rows.kinds[kind], layer)

        def clicked(trace: int, point: int) -> Settings:
            return {"layer": layers[point]} if figure.data[trace].meta == "curve" else {}

        table = rows.labels.assign(map_x=places[:, 0], map_y=places[:, 1])[inside]
        extras: dict[str, Entry | Switch] = {
            "search": Entry("Search", search, "id, or words"),
            "curve": Switch("Probe every layer", sweep is not None),
        }
        return View(
            source=rows.cache,
            heading=markup.heading("Activations.", f"{len(ids):,} rows at {site}."),
            controls={**choices, **extras},
            drawing=figure,
            points=points,
            details=self._details(table, color, bool(selection), sweep, site),
            table=table.reset_index(),
            on_click=clicked,
            on_point=lambda row: {SELECTION: [ids[row]]},
            on_lasso=lambda rows: {SELECTION: ids[rows] if len(rows) else None},
        )

    def _choices(self, settings: Settings) -> dict[str, Choice]:
        rows = self.rows
        kind = choose("Site", settings.get("kind"), rows.kind_names)
        layers = sorted(rows.kinds[kind.value])
        layer = choose("Layer", settings.get("layer"), as_options(layers), layers[len(layers) // 2])
        color = choose("Colour", settings.get("color"), as_options(rows.labels), rows.default_color)
        axes = {PCA: "first component"} | (
            {PROBE: "probe for the colour"} if rows.can_probe(color.value) else {}
        )
        axes |= {GIVEN: "given direction"} if _DIRECTION in settings else {}
        return {
            "kind": kind,
            "layer": Choice(layer.label, layer.value, layer.options, slider=True, wide=True),
            "color": color,
            "axis": choose("Horizontal axis", settings.get("axis"), axes),
        }

    def _given_sweep(self, settings: Settings, kind: str, color: str) -> Sweep | None:
        """The user's, if it is about this label and these sites."""
        sweep = settings.get(_SWEEP)
        if sweep is None or sweep.setup["labels"] not in (None, color):
            return None
        return (
            sweep if set(sweep.to_frame()["site"]) & set(self.rows.kinds[kind].values()) else None
        )

    def _sweep(self, settings: Settings, kind: str, color: str) -> Sweep:
        if given := self._given_sweep(settings, kind, color):
            return given
        if (kind, color) not in self._sweeps:
            self._sweeps[kind, color] = self.rows.sweep(kind, color)
        return self._sweeps[kind, color]

    def _details(
        self, table: pd.DataFrame, color: str, lassoed: bool, sweep: Sweep | None, site: str
    ) -> markup.Markup:
        first = [name for name in (self.rows.texts.name, color) if name in table]
        columns = list(dict.fromkeys([*first, *self.rows.labels.drop(columns="group")]))[
            :_COLUMNS_SHOWN
        ]
        lines = [
            [markup.shortened(str(cell), 90) for cell in line]
            for line in table[columns].head(_ROWS_SHOWN).itertuples()
        ]
        counts = table[color].value_counts()
        shares = preview((f"{value}: {count:,}" for value, count in counts.items()), 6)
        parts = [
            markup.remark(
                f"{color}: {shares}." if len(table) else "No row matches.",
                " ",
                *[markup.link("Select all again", {SELECTION: None})] * lassoed,
            ),
            markup.table(["id", *columns], lines, text=len(columns) + 1),
            *[markup.remark(f"The first {_ROWS_SHOWN} rows. The explorer's .table has them all.")]
            * (len(table) > _ROWS_SHOWN),
        ]
        cards = [markup.card(f"{len(table):,} of {len(self.rows.labels):,} rows", *parts, grow=3)]
        if sweep is not None and len(probed := sweep.to_frame().query("site == @site")):
            score = markup.estimate(*probed.iloc[0][["score", "low", "high"]])
            shown = markup.figures(
                [
                    (f"{readable(sweep.metric)} [95%]", score),
                    ("chance", f"{probed['chance'].iloc[0]:.3f}"),
                ]
            )
            cards.append(
                markup.card(
                    "Probe at this layer", shown, markup.remark("Click the curve to go to a layer.")
                )
            )
        return markup.cards(*cards)


def _span(places: np.ndarray) -> list[float]:
    margin = 0.05 * float(np.ptp(places)) or 1.0
    return [float(places.min()) - margin, float(places.max()) + margin]


def _add_curve(figure: go.Figure, sweep: Sweep, sites: Mapping[int, str], shown: int) -> list[int]:
    """In a panel to the right of the map. Returns the layer of each of its points."""
    table = sweep.to_frame()
    table = table.assign(layer=table["site"].map({site: layer for layer, site in sites.items()}))
    table, first = table.dropna(subset="layer").sort_values("layer"), len(figure.data)
    style.banded_line(figure, table, "score", "probe", 0)
    hover = [
        f"layer {line.layer:.0f}: {line.score:.3f} [{line.low:.3f}, {line.high:.3f}]"
        for line in table.itertuples()
    ]
    figure.data[-1].update(meta="curve", hovertext=hover, hoverinfo="text", hovertemplate=None)
    figure.add_trace(style.guide(table["layer"], table["chance"]))
    here = table[table["layer"] == shown]
    ring = {"symbol": "circle-open", "size": 15, "color": "black"}
    style.add_marks(figure, here["layer"], here["score"], "", **ring).hoverinfo = "skip"
    for trace in figure.data[first:]:
        trace.update(xaxis="x2", yaxis="y2", showlegend=False)
    measure = literal(
        f"held-out {readable(sweep.metric)} for {sweep.setup['labels'] or 'the labels'}", 50
    )
    figure.update_layout(
        xaxis_domain=[0, 0.58],
        xaxis2={"title": "layer", "domain": [0.7, 1], "anchor": "y2", "dtick": 1 + len(table) // 7},
        yaxis2={"title": measure, "anchor": "x2"},
    )
    return [int(layer) for layer in table["layer"]]
