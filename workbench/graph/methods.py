"""The networks that turn an example into a soft token. A method is a class and a table entry."""

from typing import ClassVar

import torch
from torch import nn

from workbench.errors import check_choice
from workbench.graph.base import Stages
from workbench.graph.encoders import GraphEncoder
from workbench.graph.features import Features
from workbench.graph.settings import Settings


class TokenNetwork(nn.Module):
    """An encoder and a projector. Returns every stage; "soft_token" is [example, slot, width]."""

    # The fields of an example that the token depends on.
    reads: ClassVar[tuple[str, ...]]

    def __init__(self, settings: Settings, text_width: int, lm_width: int) -> None:
        super().__init__()
        self.projector = nn.Sequential(
            nn.Linear(settings.width, settings.projector_width),
            nn.Sigmoid() if settings.projector == "sigmoid" else nn.GELU(),
            nn.Linear(settings.projector_width, lm_width),
        )

    def encode(self, features: Features) -> Stages:
        """The stages before the projector, the last being "encoder_output"."""
        raise NotImplementedError

    def forward(self, features: Features) -> Stages:
        stages = self.encode(features)
        hidden = self.projector[:-1](stages["encoder_output"])
        return {
            **stages,
            "projector_hidden": hidden,
            "soft_token": self.projector[-1](hidden)[:, None],
        }


class GRetriever(TokenNetwork):
    reads = ("graph",)

    def __init__(self, settings: Settings, text_width: int, lm_width: int) -> None:
        super().__init__(settings, text_width, lm_width)
        self.encoder = GraphEncoder(settings, text_width)

    def encode(self, features: Features) -> Stages:
        return {
            "node_features": features.mean_pool(features.nodes),
            "encoder_output": features.mean_pool(self.encoder(features)),
        }


class Constant(TokenNetwork):
    """One learned vector. It goes through the projector, as a raw soft prompt is far weaker."""

    reads = ()

    def __init__(self, settings: Settings, text_width: int, lm_width: int) -> None:
        super().__init__(settings, text_width, lm_width)
        self.vector = nn.Parameter(torch.randn(settings.width))

    def encode(self, features: Features) -> Stages:
        return {"encoder_output": self.vector.expand(len(features), -1)}


class QuestionOnly(TokenNetwork):
    reads = ("question",)

    def __init__(self, settings: Settings, text_width: int, lm_width: int) -> None:
        super().__init__(settings, text_width, lm_width)
        self.encoder = nn.Sequential(
            nn.Linear(text_width, settings.width),
            nn.LayerNorm(settings.width),
            nn.ReLU(),
            nn.Linear(settings.width, settings.width),
        )

    def encode(self, features: Features) -> Stages:
        return {
            "question_features": features.questions,
            "encoder_output": self.encoder(features.questions),
        }


METHODS: dict[str, type[TokenNetwork]] = {
    "g-retriever": GRetriever,
    "constant": Constant,
    "question-only": QuestionOnly,
}


def build_network(settings: Settings, text_width: int, lm_width: int) -> TokenNetwork:
    """Seeded by the settings, without disturbing the caller's random numbers."""
    check_choice("method", settings.method, METHODS)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(settings.seed)
        return METHODS[settings.method](settings, text_width, lm_width)
