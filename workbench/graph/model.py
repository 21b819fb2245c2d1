"""A language model together with the network that makes its soft token."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from workbench.data.dataset import Splits
from workbench.data.embeddings import TextEncoder
from workbench.data.records import Example
from workbench.display import card_html
from workbench.fingerprint import tensor_fingerprint
from workbench.graph.base import Stages, TokenModel
from workbench.graph.features import featurize, texts_of
from workbench.graph.methods import build_network
from workbench.graph.settings import Settings
from workbench.lm.model import LanguageModel

if TYPE_CHECKING:
    from plotly.graph_objects import Figure


class GraphModel(TokenModel):
    """Made by `train` or `load_run`. `history` has a row for each validation, from step 0."""

    text_encoder: TextEncoder

    def __init__(
        self, lm: LanguageModel, settings: Settings, splits: Splits, text_encoder: TextEncoder
    ) -> None:
        super().__init__(
            lm,
            splits,
            text_encoder,
            text=settings.text,
            graph_format=settings.graph_format,
            max_graph_tokens=settings.max_graph_tokens,
        )
        self.settings = settings
        self.network = build_network(settings, text_encoder.width, lm.width).to(lm.device).eval()
        self.reads = self.network.reads

    def prepare(self, examples: Sequence[Example]) -> None:
        self.text_encoder(texts_of(examples))

    def compute(self, examples: Sequence[Example]) -> Stages:
        return self.network.eval()(featurize(examples, self.text_encoder, self.lm.device))

    def details(self) -> dict[str, Any]:
        return asdict(self.settings)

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
