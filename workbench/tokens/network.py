"""What all soft-token methods share: a projector, optional LoRA, and how training drives them."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import torch
from torch import Tensor, nn

from workbench.core.errors import WorkbenchError
from workbench.data.records import Example
from workbench.tokens.attention import PathAttention
from workbench.tokens.encoders import GraphEncoder, standardiser
from workbench.tokens.features import Features
from workbench.tokens.plugins import OwnEncoder, OwnModules, OwnPooler, trial_output
from workbench.tokens.poolers import POOLERS, Pooled, Pooler, TopK
from workbench.tokens.settings import Settings
from workbench.tokens.token_model import Stages
from workbench.tokens.word_slots import PromptTokens, Vocabulary


@dataclass(frozen=True)
class Blueprint:
    """All that it takes to build a network."""

    settings: Settings
    text_width: int
    lm_width: int
    modules: OwnModules = field(default_factory=dict)
    vocabulary: Vocabulary | None = None
    training_examples: Sequence[Example] = ()

    @property
    def words(self) -> Vocabulary:
        assert self.vocabulary is not None
        return self.vocabulary

    def encoder(self) -> GraphEncoder | OwnEncoder:
        if "encoder" in self.modules:
            return OwnEncoder(self.modules["encoder"], self.text_width)
        return GraphEncoder(self.settings, self.text_width, self.text_width)

    def pooler(self, width: int) -> Pooler:
        if "pooler" in self.modules:
            return OwnPooler(self.modules["pooler"], width)
        if self.settings.pooler == "attention":
            return PathAttention(width, self.text_width, self.settings)
        kind = POOLERS[self.settings.pooler]
        if issubclass(kind, TopK):
            return kind(width, self.settings.slots, self.text_width, self.settings.pool_ratio)
        return kind(width, self.settings.slots, self.text_width)

    def projector(self, width: int) -> nn.Sequential:
        """Its last module gives the token, and those before it the hidden layer."""
        projector = self._own_or_standard_projector(width)
        if self.settings.standardise:
            projector.insert(0, standardiser(width, self.settings))
        return projector

    def _own_or_standard_projector(self, width: int) -> nn.Sequential:
        if "projector" not in self.modules:
            return self.standard_projector(width)
        module = copy.deepcopy(self.modules["projector"]).cpu()
        if getattr(trial_output("projector", module, torch.ones(2, width)), "shape", None) != (
            2,
            self.lm_width,
        ):
            raise WorkbenchError(f"Your projector must map [n, {width}] to [n, {self.lm_width}].")
        return module if type(module) is nn.Sequential else nn.Sequential(module)

    def standard_projector(self, width: int, kind: str | None = None) -> nn.Sequential:
        hidden = self.settings.projector_width
        activation = nn.Sigmoid() if (kind or self.settings.projector) == "sigmoid" else nn.GELU()
        return nn.Sequential(nn.Linear(width, hidden), activation, nn.Linear(hidden, self.lm_width))


class Output(NamedTuple):
    """`losses` are the method's own, by name. Training adds them to the answer loss."""

    stages: Stages
    losses: dict[str, Tensor | float]


class TokenNetwork(nn.Module):
    """Subclasses set `projector` and define `encode`."""

    # The fields of an example that the token depends on.
    reads: tuple[str, ...] = ("graph",)
    projector: nn.Sequential
    token_norm: Tensor | None

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__()
        self.ordered_slots = True
        # Whether it picks nodes by rank, where rounding that depends on the batch could change the pick.
        self.picks_nodes = False
        self.lora: nn.Parameter | None = None
        settings = blueprint.settings
        if settings.pooler == "attention":
            self.reads = ("graph", "question")
        self.prompt_tokens = None
        if settings.prompt_tokens:
            sizes = settings.prompt_tokens, settings.projector_width
            self.prompt_tokens = PromptTokens(blueprint.words, *sizes)
        norm = settings.token_norm and settings.token_norm * blueprint.words.median_norm
        self.register_buffer("token_norm", torch.tensor(norm) if norm else None)

    def encode(self, features: Features) -> tuple[Pooled, Output]:
        """The states to project, and the stages and losses on the way to them."""
        raise NotImplementedError

    def forward(self, features: Features) -> Output:
        return self.finish(*self.encode(features), features)

    def finish(self, pooled: Pooled, encoded: Output, features: Features) -> Output:
        """From what `encode` gives to all stages."""
        stages, losses = encoded
        stages = {**stages, **self.project(pooled)}
        stages["soft_token"] = self.complete(stages["soft_token"], pooled, features)
        return Output(stages, losses)

    def complete(self, tokens: Tensor, pooled: Pooled, features: Features) -> Tensor:
        """All of each example's tokens, given the projected ones."""
        return tokens

    def project(self, pooled: Pooled) -> Stages:
        hidden = self.projector[:-1](pooled.states.flatten(0, 1))
        tokens = self.projector[-1](hidden).unflatten(0, pooled.mask.shape) * pooled.mask[..., None]
        tokens = self.at_token_norm(tokens)
        inner = (
            {"projector_hidden": pooled.mean(hidden.unflatten(0, pooled.mask.shape))}
            if len(self.projector) > 1
            else {}
        )
        return {"encoder_output": pooled.mean(pooled.states), **inner, "soft_token": tokens}

    def at_token_norm(self, tokens: Tensor) -> Tensor:
        if self.token_norm is None:
            return tokens
        return self.token_norm * nn.functional.normalize(tokens, dim=-1)

    def shared(self) -> dict[str, Tensor]:
        """What is learned beside the token and is the same for every example."""
        shared: dict[str, Tensor] = {} if self.lora is None else {"lora": self.lora}
        if self.prompt_tokens is not None:
            shared["prompt_token"] = self.prompt_tokens()
        return shared

    def loss_groups(self) -> list[list[nn.Parameter]]:
        """Parameters whose gradients are clipped together, so that no loss scales another's."""
        return [list(self.parameters())]
