"""A cache, laid out for its explorer: sites by layer, labels to colour by, and places on the map."""

from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import pandas as pd

import probes
from probes import geometry as formulas
from probes.internal import default_groups, held_out_scores, parts_of, short_names
from workbench.core.errors import WorkbenchError
from workbench.store.cache import Cache
from workbench.viz.explore.map_points import LONGEST_TEXT
from workbench.viz.explore.markup import shortened

PCA, PROBE, GIVEN = "pca", "probe", "direction"
_FEW_CLASSES = 12


class ActivationSet:
    def __init__(self, cache: Cache) -> None:
        self.cache, self.labels = cache, cache.labels
        # By kind of site, such as the residual stream, each layer's site.
        self.kinds: dict[str, dict[int, str]] = {}
        for site in cache:
            kind, layer, head = parts_of(site)
            if not np.isnan(head):
                kind = f"{head:.0f}".join(kind.rsplit("*", 1))
            self.kinds.setdefault(kind, {})[0 if np.isnan(layer) else int(layer)] = site
        shortened = short_names(list(self.kinds))
        self.kind_names = {kind: shortened[kind] or kind for kind in self.kinds}
        shown = next((name for name in ("token", "text", "question") if name in self.labels), None)
        self.texts = (
            self.labels.index.to_series() if shown is None else self.labels[shown]
        ).astype(str)
        # Python's own strings and set, as a lasso looks up many of them.
        self.ids = self.labels.index.astype(object)
        self.known_ids = frozenset(self.ids)
        self.matching = lru_cache(maxsize=8)(self._matching)
        self.places = lru_cache(maxsize=256)(self._places)

    @cached_property
    def short_texts(self) -> list[str]:
        """What pointing at each row shows."""
        return [shortened(str(text), LONGEST_TEXT) for text in self.texts.tolist()]

    @cached_property
    def default_color(self) -> str:
        counts = self.labels.drop(columns="group").nunique()
        few = list(counts.index[counts.between(2, _FEW_CLASSES)])
        return "label" if "label" in self.labels else next(iter(few), "group")

    def can_probe(self, label: str) -> bool:
        """Only two classes, or a quantity, have one direction."""
        values = self.labels[label]
        kinds = values.nunique()
        is_quantity = pd.api.types.is_float_dtype(values) and kinds > 2
        return bool(values.notna().all()) and (kinds == 2 or is_quantity)

    def _matching(self, words: str) -> np.ndarray:
        """Whether each row's id is these words, or its text holds them."""
        held = self.texts.str.casefold().str.contains(words.casefold(), regex=False)
        return (held | (self.labels.index == words)).to_numpy()

    def sweep(self, kind: str, label: str) -> probes.Sweep:
        """A quick one, for the curve: without permutations or a control task."""
        sites = _Chosen(self.cache, list(self.kinds[kind].values()))
        metric = (
            "r2"
            if self.labels[label].dtype.kind == "f" and self.labels[label].nunique() > 2
            else "accuracy"
        )
        try:
            return probes.sweep(
                sites, label, metric=metric, permutations=0, control=False, progress=False
            )
        except ValueError as error:
            raise WorkbenchError(f"{label!r} cannot be probed. {error}") from error

    def _places(self, site: str, axis: str, by: Any) -> tuple[np.ndarray, list[str]]:
        """Each row's place, and the two axes' titles. `by` is the probe's label, or the direction."""
        vectors = self.cache[site]
        if axis == PCA:
            places = formulas.principal_coordinates(vectors)
            total = np.square(vectors - formulas.mean_vector(vectors)).sum()
            shares = np.square(places).sum(axis=0) / (total or 1)
            titles = [
                f"PC {number} ({share:.0%} of the variance)"
                for number, share in enumerate(shares, 1)
            ]
            # A component's sign is arbitrary. Without a rule, the map would flip from layer to layer.
            return places * np.where(places[0] < 0, -1, 1), titles
        if axis == PROBE:
            try:
                along = held_out_scores(_Chosen(self.cache, [site]), site, by)
            except ValueError as error:
                raise WorkbenchError(f"{by!r} cannot be probed. {error}") from error
            title = f"held-out score of a probe for {by}"
        else:
            if len(by) != vectors.shape[1]:
                raise WorkbenchError(
                    f"direction= has width {len(by)}, but {site} has {vectors.shape[1]}."
                )
            along = (vectors - formulas.mean_vector(vectors)) @ np.array(by) / np.linalg.norm(by)
            title = "along the given direction"
        centred = along - along.mean()
        rest = vectors - np.outer(centred, centred @ vectors / (centred @ centred or 1))
        first = formulas.principal_coordinates(rest)[:, 0]
        return np.c_[along, first * (-1 if first[0] < 0 else 1)], [title, "PC 1 of the rest"]


class _Chosen:
    """Some of a cache's sites, with all else that the probes read of it."""

    def __init__(self, cache: Cache, sites: list[str]) -> None:
        self._cache, self._sites = cache, sites
        self.ids, self.labels, self.setup = cache.ids, cache.labels, cache.setup

    def keys(self) -> list[str]:
        return self._sites

    def __getitem__(self, site: str) -> np.ndarray:
        return self._cache[site]

    def _groups_for(self, label: str | None) -> Any:
        return default_groups(self._cache, label)
