"""An audit or a bare geometry, laid out by example for the token explorer."""

import json
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from workbench.analysis.results.examination import Examination
from workbench.analysis.results.geometry import Geometry
from workbench.core.errors import WorkbenchError
from workbench.data.evidence import EVIDENCE, GRAPH
from workbench.viz.explore.cloud import Cloud
from workbench.viz.explore.map_points import LONGEST_TEXT
from workbench.viz.explore.markup import shortened
from workbench.viz.figures.labels import readable

DISTANCE = "distance"
_LABELS = {
    DISTANCE: "distance from the mean",
    "nodes": "graph size (nodes)",
    "edges": "graph size (edges)",
    "passages": "number of passages",
    "nll": "gold-answer NLL (nats)",
    "swap_score": "swap's effect on the score",
    "swap_nll": "swap's effect on NLL (nats)",
    "swap_changed": "output changed by the swap",
}


class TokenSet:
    def __init__(self, result: Examination | Geometry) -> None:
        self.audit = result if isinstance(result, Examination) else None
        geometry = result.geometry if isinstance(result, Examination) else result
        if geometry is None:
            raise WorkbenchError(
                f"The {result.setup['channel']} has no vectors to map. Use plot() or report(path)."
            )
        self.geometry = geometry
        self.evidence = EVIDENCE[result.setup.get("evidence", "graph")] if self.audit else None
        self.last_stage = (
            "soft_token" if result.setup.get("channel", "token") == "token" else "vectors"
        )
        self.ids = pd.Index(
            self.audit.examples.ids if self.audit else map(str, range(self.geometry.count)),
            # Python's own strings, as a lasso looks up many of them.
            dtype=object,
        )
        # In the order of computation, which a stored audit keeps in its table of stages.
        self.stages = {**self.geometry.stage_vectors, self.last_stage: self.geometry.vectors}
        self._clouds: dict[str, Cloud] = {}

    def cloud(self, stage: str) -> Cloud:
        if stage not in self._clouds:
            self._clouds[stage] = Cloud(self.stages[stage])
        return self._clouds[stage]

    @cached_property
    def texts(self) -> list[str]:
        """What pointing at each token shows."""
        if self.audit is None:
            return [f"example {key}" for key in self.ids]
        return [shortened(example.question, LONGEST_TEXT) for example in self.audit.examples]

    @cached_property
    def numbered_predictions(self) -> pd.DataFrame:
        """The audit's predictions with numbers for texts, which are compared many times faster.

        An id becomes the token's row.
        """
        assert self.audit is not None
        lines = self.audit.predictions
        return lines.select_dtypes(["number", "bool"]).assign(
            condition=lines["condition"],
            id=self.ids.get_indexer(lines["id"]),
            group=pd.factorize(lines["group"], sort=True)[0],
            output=pd.factorize(lines["output"])[0],
        )

    @cached_property
    def fields(self) -> pd.DataFrame:
        """What the map can be coloured by, with a row for each token."""
        if self.audit is None:
            return pd.DataFrame(index=range(len(self.ids)))
        examples, metric = self.audit.examples, self.audit.setup["metric"]
        swap = self.audit.verdict.condition
        real = self._outcomes(self.audit, self.audit.conditions.loc[swap, "reference"])
        swapped = self._outcomes(self.audit, swap)
        keys = dict.fromkeys(key for example in examples for key in example.meta)
        sizes = ["nodes", "edges"] if self.evidence is GRAPH else ["passages"]
        fields = {
            **{f"meta.{key}": [_plain(one.meta.get(key)) for one in examples] for key in keys},
            "answer": real["answer"],
            "output": real["output"],
            "score": real[metric],
            "nll": real["nll"],
            "swap_score": swapped[metric] - real[metric],
            "swap_nll": swapped["nll"] - real["nll"],
            "swap_changed": swapped["output"] != real["output"],
            **examples.to_frame()[sizes].reset_index(drop=True),
            "group": [example.group or None for example in examples],
        }
        return pd.DataFrame(fields).dropna(axis="columns", how="all")

    @cached_property
    def colors(self) -> dict[str, str]:
        """Each field's label."""
        labels = _LABELS | (
            {"score": f"score ({readable(self.audit.setup['metric'])})"} if self.audit else {}
        )
        return {name: labels.get(name, name) for name in (*self.fields, DISTANCE)}

    @cached_property
    def default_color(self) -> str:
        kinds = self.fields.filter(regex=r"^meta\.").nunique()
        return str(next(iter(kinds.index[kinds.between(2, 24)]), "answer"))

    def values(self, field: str, stage: str) -> pd.Series:
        return pd.Series(self.cloud(stage).from_mean) if field == DISTANCE else self.fields[field]

    def find(self, text: str) -> int:
        """The row with this id, or else the first whose question holds the text."""
        if text in self.ids:
            return int(self.ids.get_loc(text))
        for row, example in enumerate(self.audit.examples if self.audit else ()):
            if text.casefold() in example.question.casefold():
                return row
        raise WorkbenchError(
            f"No example has the id {text!r} or those words in its question. An id looks like {self.ids[0]!r}."
        )

    def inside(self, selection: tuple[str, ...] | None) -> np.ndarray:
        """Whether each token is in the slice."""
        return np.ones(len(self.ids), bool) if selection is None else self.ids.isin(selection)

    def _outcomes(self, audit: Examination, condition: str) -> pd.DataFrame:
        lines = audit.predictions[audit.predictions["condition"] == condition]
        return lines.set_index("id").loc[self.ids].reset_index(drop=True)


def _plain(value: Any) -> Any:
    if isinstance(value, list | tuple | dict):
        return json.dumps(value, ensure_ascii=False, default=str)
    return value
