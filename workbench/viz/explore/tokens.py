"""The token explorer: a map, the example that was clicked, and the slice in the lasso."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd

from workbench.analysis.results.examination import Examination
from workbench.analysis.results.geometry import Geometry
from workbench.analysis.results.verdict import headline
from workbench.viz.explore import markup
from workbench.viz.explore.cloud import FEWEST_FOR_UMAP, WITHIN_ROUNDING, Cloud
from workbench.viz.explore.coloring import Coloring, recoloured
from workbench.viz.explore.given_colors import values_by_id
from workbench.viz.explore.map_points import Points
from workbench.viz.explore.scene import (
    SELECTION,
    Choice,
    Entry,
    Scene,
    Settings,
    View,
    as_options,
    check_obeyed,
    choose,
    selected_ids,
)
from workbench.viz.explore.slices import slice_card, slice_table
from workbench.viz.explore.token_details import token_cards
from workbench.viz.explore.token_map import token_axes
from workbench.viz.explore.token_set import TokenSet
from workbench.viz.figures.labels import readable

_NEIGHBOURS = 5
# The colour option for values that the user gave, and the setting that keeps them.
_GIVEN, _GIVEN_VALUES = "given", "given_values"


class TokenScene(Scene):
    names = ("method", "stage", "projection", "color", "example", SELECTION)

    def __init__(self, results: Mapping[str, Examination | Geometry]) -> None:
        self.sets = {name: TokenSet(result) for name, result in results.items()}
        self.known_ids = {key for tokens in self.sets.values() for key in tokens.ids}
        # A click or a new colour leaves the slice as it was.
        self.measured = lru_cache(maxsize=16)(_measured)
        self._coloring: Coloring | None = None

    def checked(self, changes: Settings, current: Settings) -> Settings:
        changes = dict(super().checked(changes, current))
        if _several(changes.get("color")):
            method = self._method({**current, **changes})
            check_obeyed(changes, {"method": method})
            given = values_by_id(changes["color"], self.sets[method.value].ids)
            changes |= {"color": _GIVEN, _GIVEN_VALUES: given}
        check_obeyed(changes, self._choices({**current, **changes}))
        return changes

    def read(self, name: str, value: Any) -> Any:
        if name == SELECTION:
            return selected_ids(value, self.known_ids)
        return value if name == "color" and _several(value) else super().read(name, value)

    def long_wait(self, settings: Settings) -> str:
        choices = self._choices(settings)
        cloud = self.sets[choices["method"].value].cloud(choices["stage"].value)
        if choices["projection"].value == "umap" and cloud.umap_pending:
            return "Fitting UMAP. The first fit loads and compiles it, which can take minutes."
        return ""

    def draw(self, settings: Settings) -> View:
        choices = self._choices(settings)
        method, stage, projection, color = (choice.value for choice in choices.values())
        tokens, selection = self.sets[method], settings.get(SELECTION)
        cloud = tokens.cloud(stage)
        table = self.measured(tokens, stage, selection)
        row = self._opened(tokens, settings.get("example"))
        nearest, distances = ((), ()) if row is None else cloud.neighbours(row, _NEIGHBOURS)
        label = choices["color"].options[color]
        if color == _GIVEN:
            values = settings[_GIVEN_VALUES].reindex(tokens.ids).reset_index(drop=True)
        else:
            values = tokens.values(color, stage)
        signed = color in ("swap_score", "swap_nll")
        self._coloring = recoloured(self._coloring, values, label, signed=signed)
        drawing, places = token_axes(cloud, umap=projection == "umap")
        points = Points(
            places=places,
            texts=tokens.texts,
            coloring=self._coloring,
            inside=tokens.inside(selection),
            opened=[] if row is None else [row],
            neighbours=list(nearest),
        )
        details = [_map_notes(cloud, umap=projection == "umap", opened=row is not None)]
        if row is not None:
            details.append(token_cards(tokens, cloud, row, np.array(nearest), np.array(distances)))
        details.append(markup.cards(slice_card(tokens, table, selection and len(selection))))
        example = Entry("Example", "" if row is None else tokens.ids[row], "id, or words to find")
        return View(
            source=tokens.audit or tokens.geometry,
            heading=_heading(tokens),
            controls={**choices, "example": example},
            drawing=points.add_to(drawing),
            points=points,
            details=markup.join(details),
            table=table,
            on_point=lambda row: {"example": tokens.ids[row]},
            on_lasso=lambda rows: {SELECTION: tokens.ids[rows] if len(rows) else None},
        )

    def _method(self, settings: Settings) -> Choice:
        return choose("Method", settings.get("method"), as_options(self.sets))

    def _choices(self, settings: Settings) -> dict[str, Choice]:
        method = self._method(settings)
        tokens = self.sets[method.value]
        colors = tokens.colors
        if (given := settings.get(_GIVEN_VALUES)) is not None:
            colors = colors | {_GIVEN: "given values" if given.name is None else str(given.name)}
        stages = {name: readable(name).replace("_", " ") for name in tokens.stages}
        return {
            "method": method,
            "stage": choose("Stage", settings.get("stage"), stages, tokens.last_stage),
            "projection": choose("Map", settings.get("projection"), {"pca": "PCA", "umap": "UMAP"}),
            "color": choose("Colour", settings.get("color"), colors, tokens.default_color),
        }

    def _opened(self, tokens: TokenSet, wanted: object) -> int | None:
        text = "" if wanted is None else str(wanted)
        only_elsewhere = text in self.known_ids and text not in tokens.ids
        return None if not text or only_elsewhere else tokens.find(text)


def _several(value: Any) -> bool:
    return np.iterable(value) and not isinstance(value, str | bytes)


def _measured(tokens: TokenSet, stage: str, selection: tuple[str, ...] | None) -> pd.DataFrame:
    return slice_table(tokens, stage, np.flatnonzero(tokens.inside(selection)))


def _heading(tokens: TokenSet) -> str:
    if tokens.audit is None:
        return markup.heading("Tokens.", f"{len(tokens.ids):,} of width {tokens.geometry.width:,}.")
    setup = tokens.audit.setup
    caption = f"{setup['description']}. Score: {readable(setup['metric'])}."
    return markup.heading(f"{headline(tokens.audit.verdict)}.", caption)


def _map_notes(cloud: Cloud, *, umap: bool, opened: bool) -> markup.Markup:
    count = len(cloud.vectors)
    unit = "the vectors' mean length" if cloud.centred else "the mean vector's length"
    notes = [f"The circle's radius is {unit}."]
    if not cloud.copy_of.any():
        notes.append(f"All {count:,} vectors are identical.")
    else:
        notes.append(
            f"True spread: vectors lie on average {cloud.from_mean.mean():.2g} of it from their mean. "
            f"The two components hold {cloud.variance_shown:.0%} of the variance."
        )
        if cloud.distinct == 1:
            notes.append(f"All {count:,} vectors are equal ({WITHIN_ROUNDING}).")
        elif cloud.distinct < count:
            notes.append(
                f"The {count:,} examples share {cloud.distinct:,} distinct points ({WITHIN_ROUNDING})."
            )
    if umap and not cloud.umap_possible:
        notes.append(f"UMAP needs {FEWEST_FOR_UMAP} distinct vectors, so this is PCA.")
    elif umap:
        notes.append("UMAP fills its panel however small that spread is.")
    if not opened:
        notes.append("Click a point to open it.")
    return markup.tag("p", " ".join(notes), class_="wb-quiet", style="margin:0 0 8px")
