"""The soft-token methods. A new one is a `TokenNetwork` and a table entry."""

import torch
from torch import nn

from workbench.tokens.features import Features
from workbench.tokens.methods.age import Age
from workbench.tokens.methods.amar import AgeOnAmar, Amar
from workbench.tokens.methods.g_retriever import GRetriever
from workbench.tokens.methods.grasp import Grasp
from workbench.tokens.methods.passage_token import PassageToken
from workbench.tokens.methods.two_stage import TwoStage
from workbench.tokens.network import Blueprint, Output, TokenNetwork
from workbench.tokens.poolers import Pooled


class Constant(TokenNetwork):
    """One learned vector. It goes through the projector, as a raw soft prompt is far weaker."""

    reads = ()

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__(blueprint)
        self.projector = blueprint.projector(blueprint.settings.width)
        self.vector = nn.Parameter(torch.randn(blueprint.settings.width))

    def encode(self, features: Features) -> tuple[Pooled, Output]:
        return Pooled.full(self.vector.expand(len(features), 1, -1)), Output({}, {})


class QuestionOnly(TokenNetwork):
    reads = ("question",)

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__(blueprint)
        width = blueprint.settings.width
        self.projector = blueprint.projector(width)
        self.encoder = nn.Sequential(
            nn.Linear(blueprint.text_width, width),
            nn.LayerNorm(width),
            nn.ReLU(),
            nn.Linear(width, width),
        )

    def encode(self, features: Features) -> tuple[Pooled, Output]:
        return Pooled.full(self.encoder(features.questions)[:, None]), Output(
            {"question_features": features.questions}, {}
        )


METHODS: dict[str, type[TokenNetwork]] = {
    "g-retriever": GRetriever,
    "constant": Constant,
    "question-only": QuestionOnly,
    "two-stage": TwoStage,
    "age": Age,
    "amar": Amar,
    "age-amar": AgeOnAmar,
    "grasp": Grasp,
    "passage-token": PassageToken,
    "grounded": GRetriever,
}
