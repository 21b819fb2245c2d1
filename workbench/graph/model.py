"""A language model together with the network that makes its soft token."""

from collections.abc import Iterable
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import pandas as pd
import torch
from jaxtyping import Float
from torch import Tensor

from workbench.data.dataset import Splits
from workbench.data.embeddings import TextEncoder
from workbench.data.records import Example
from workbench.display import card_html
from workbench.errors import WorkbenchError
from workbench.fingerprint import fingerprint, tensor_fingerprint
from workbench.graph.features import featurize, texts_of
from workbench.graph.methods import Stages, build_network
from workbench.graph.settings import Settings
from workbench.graph.verbalize import graph_text
from workbench.lm.model import LanguageModel
from workbench.lm.rows import Row

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

_GRAPHS_AT_ONCE = 64


class GraphModel:
    """Made by `train` or `load_run`.

    `splits` holds the examples it was trained, validated and left to be tested on, and `history`
    has a row for each validation, from step 0.
    """

    def __init__(
        self, lm: LanguageModel, settings: Settings, splits: Splits, text_encoder: TextEncoder
    ) -> None:
        self.lm = lm
        self.settings = settings
        self.splits = splits
        self.text_encoder = text_encoder
        self.network = build_network(settings, text_encoder.width, lm.width).to(lm.device).eval()
        self.history = pd.DataFrame()

    def tokens(self, examples: Iterable[Example]) -> Float[Tensor, "example slot width"]:
        return self.stages(examples)["soft_token"]

    @torch.no_grad()
    def stages(self, examples: Iterable[Example]) -> Stages:
        """Each stage on the way to the token, in float32 on the CPU.

        Equal inputs are computed once, in a fixed order. Their tokens are then equal to the last
        bit, and a probe cannot read the order of examples from rounding noise.
        """
        examples = list(examples)
        if not examples:
            raise WorkbenchError("There are no examples to compute tokens for.")
        keys = [
            fingerprint([repr(getattr(example, name)) for name in self.network.reads])
            for example in examples
        ]
        by_key = dict(zip(keys, examples, strict=True))
        places = {key: place for place, key in enumerate(sorted(by_key))}
        distinct = [by_key[key] for key in places]
        self.text_encoder(texts_of(distinct))
        self.network.eval()
        parts = [
            self.network(
                featurize(
                    distinct[start : start + _GRAPHS_AT_ONCE], self.text_encoder, self.lm.device
                )
            )
            for start in range(0, len(distinct), _GRAPHS_AT_ONCE)
        ]
        order = [places[key] for key in keys]
        return {
            stage: torch.cat([part[stage] for part in parts]).cpu()[order] for stage in parts[0]
        }

    def rows(
        self,
        examples: Iterable[Example],
        *,
        text: bool | None = None,
        tokens: Float[Tensor, "example slot width"] | None = None,
    ) -> list[Row]:
        """Rows for `lm.run`, by default with the graph text as in training and their own tokens."""
        examples = list(examples)
        text = self.settings.text if text is None else text
        return [
            Row(
                id=example.id,
                question=example.question,
                evidence=graph_text(example.graph, self.settings.graph_format) if text else "",
                evidence_limit=self.settings.max_graph_tokens,
                answer="|".join(example.answers),
                soft_tokens=own,
            )
            for example, own in zip(
                examples, self.tokens(examples) if tokens is None else tokens, strict=True
            )
        ]

    def recipe(self) -> dict[str, Any]:
        """All that decides what training gives."""
        return {
            "settings": asdict(self.settings),
            "model": self.lm.provenance(),
            "text_encoder": self.text_encoder.weights_id,
            "data": {name: part.fingerprint for name, part in self.splits._asdict().items()},
        }

    def provenance(self) -> dict[str, Any]:
        return {**self.recipe(), "network": tensor_fingerprint(self.network.state_dict())}

    def plot(self) -> "Figure":
        """Validation loss and token collapse over training."""
        from workbench.viz.collapse import training_figure

        return training_figure(self.history)

    def __repr__(self) -> str:
        text = "with" if self.settings.text else "without"
        return f"{self.settings.method} on {self.lm.name}, trained on {self.splits.train.name} {text} the graph text"

    def _repr_html_(self) -> str:
        shown = self.history.filter(["step", "train_loss", "validation_loss", "cosine", "kept"])
        return card_html(repr(self), tables=[shown])
