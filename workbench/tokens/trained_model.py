"""A language model together with the network that makes its soft token."""

import copy
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from workbench.core.display import card_html
from workbench.core.identity import sketch, tensor_fingerprint
from workbench.data.dataset import Splits
from workbench.data.embeddings import TextEncoder
from workbench.data.evidence import evidence_named
from workbench.data.records import Example
from workbench.lm.internals import adapter_holding, lora_layout
from workbench.lm.lora import Adapter
from workbench.lm.model import LanguageModel
from workbench.lm.rows import Row
from workbench.store.matching import encoder_outputs
from workbench.tokens.features import Features, featurize, texts_of
from workbench.tokens.methods.known_methods import METHODS
from workbench.tokens.network import Blueprint
from workbench.tokens.plugins import OwnModules, split_own_modules
from workbench.tokens.seeding import seeded, seeded_outside_torch
from workbench.tokens.settings import Settings
from workbench.tokens.token_model import Stages, TokenModel, joined_stages
from workbench.tokens.training_data import check_passages
from workbench.tokens.word_slots import Vocabulary

if TYPE_CHECKING:
    from plotly.graph_objects import Figure


_LORA_RANK = 8
_TRIAL_EXAMPLES = 32


class GraphModel(TokenModel):
    """A trained soft-token model, from `wb.train`, `wb.load_run` or `wb.import_g_retriever`.

    Pass it to `wb.audit`, `wb.capture`, `wb.explore` or the functions of `wb.tracing`.

    Attributes:
        settings: Everything that decided its training, with the preset's values filled in.
        network: The PyTorch module that makes the tokens. Its parts may change between releases.
        splits: The examples that it was trained on, validated on and left to be tested on.
        history: A DataFrame with the losses and the tokens' collapse at each validation, from step
            0.

    Example:
        >>> model.tokens(model.splits.test).shape
        >>> model.history[["step", "validation_loss", "cosine", "kept"]]
    """

    _text_encoder: TextEncoder

    def __init__(
        self,
        lm: LanguageModel,
        settings: Settings,
        splits: Splits,
        text_encoder: TextEncoder,
        modules: OwnModules | None = None,
    ) -> None:
        super().__init__(
            lm,
            splits,
            text_encoder,
            evidence=evidence_named(settings.evidence),
            text=settings.text,
            graph_format=settings.graph_format,
            max_graph_tokens=settings.max_graph_tokens,
            max_answer_tokens=settings.max_answer_tokens,
        )
        self.settings = settings
        self._modules = copy.deepcopy(dict(modules or {}))
        # A module's name covers its weights, and one that is passed to `load_run` may have others.
        self._knows_initial_weights = (
            split_own_modules(self._modules)[0].items() <= vars(settings).items()
        )
        blueprint = Blueprint(
            settings, text_encoder.width, lm.width, self._modules, Vocabulary(lm), splits.train
        )
        with seeded(settings.seed, torch.device("cpu")):
            self.network = METHODS[settings.method](blueprint)
        self._lora_layout = (
            lora_layout(lm, settings.lora_on, _LORA_RANK, settings.lora_alpha)
            if settings.lora
            else None
        )
        if self._lora_layout is not None:
            self.network.lora = torch.nn.Parameter(self._lora_layout.initial(settings.seed))
        self.network.to(lm.device).eval()
        self._has_own_modules = bool(modules)
        self._reads = self.network.reads
        self._ordered_slots = self.network.ordered_slots
        # Copied now, as a module that has run may hold tensors that cannot be copied.
        self._unused_network = copy.deepcopy(self.network).cpu() if modules else None
        self._untrained_outputs = self._network_outputs("inference", "training")

    @property
    def _runs_user_code(self) -> bool:
        return self._has_own_modules or any(
            module._forward_hooks or module._forward_pre_hooks for module in self.network.modules()
        )

    def _prepare(self, examples: Sequence[Example]) -> None:
        if "passages" in self._reads:
            check_passages(examples)
        self._text_encoder(texts_of(examples, self._evidence))

    def _features(self, examples: Sequence[Example], device: torch.device) -> Features:
        return featurize(examples, self._text_encoder, device, self._evidence)

    def _compute(self, examples: Sequence[Example]) -> Stages:
        if self.network.picks_nodes and len(examples) > 1:
            return joined_stages([self._compute([example]) for example in examples])
        return self.network.eval()(self._features(examples, self.lm.device)).stages

    def rows(
        self,
        examples: Iterable[Example],
        *,
        text: bool | None = None,
        tokens: Iterable[Tensor] | None = None,
    ) -> list[Row]:
        # Every row carries the method's prompt token and LoRA, which no intervention touches.
        shared = {name: value.detach().clone() for name, value in self.network.shared().items()}
        return self._rows_sharing(shared, examples, text=text, tokens=tokens)

    def _rows_sharing(
        self, shared: Mapping[str, Tensor], examples: Iterable[Example], **options: Any
    ) -> list[Row]:
        adapters: tuple[Adapter, ...] = ()
        if self._lora_layout is not None:
            key = tensor_fingerprint({"lora": shared["lora"]})
            adapters = (adapter_holding("lora", key, self._lora_layout.factors(shared["lora"])),)
        rows = super().rows(examples, **options)
        prompt, place = shared.get("prompt_token"), self.settings.tokens_at
        return [
            replace(row, soft_prompt=prompt, adapters=adapters, tokens_at=place) for row in rows
        ]

    def _details(self) -> dict[str, Any]:
        return asdict(self.settings)

    @torch.no_grad()
    def _network_outputs(self, *modes: str) -> dict[str, list[float]]:
        """What a user's modules make of some training examples, as their code cannot be hashed.

        It runs on a copy on the CPU, so that dropout draws the same numbers on any machine.
        """
        if self._unused_network is None:
            return {}
        cpu, outputs = torch.device("cpu"), {}
        network = copy.deepcopy(self._unused_network)
        network.load_state_dict(self.network.state_dict())
        features = self._features(self.splits.train[:_TRIAL_EXAMPLES], cpu)
        with seeded(0, cpu):
            # A weight that starts at zero would hide the code behind it.
            for weight in network.parameters():
                weight.add_(0.01 * torch.randn_like(weight))
        for mode in modes:
            with seeded(0, cpu), seeded_outside_torch():
                stages = network.train(mode == "training")(features).stages
            for stage, values in stages.items():
                outputs[f"your modules' {stage} in {mode}"] = sketch(values.float())
        return outputs

    def _identity(self) -> dict[str, Any]:
        return {
            **recipe_of(self),
            # Modules passed to `load_run` need not have the weights that training began with.
            "outputs": encoder_outputs(self._text_encoder),
            "network": tensor_fingerprint(self.network.state_dict()),
        }

    def _described(self) -> dict[str, Any]:
        return {**super()._described(), "network": tensor_fingerprint(self.network.state_dict())}

    def plot(self) -> "Figure":
        """Draw the validation loss and the collapse of the tokens over training.

        Returns:
            A Plotly figure, which `wb.export` can write for a paper.

        Example:
            >>> figure = model.plot()
        """
        from workbench.viz.kinds import trained_figure

        return trained_figure(self)

    def __repr__(self) -> str:
        return f"{self.settings.method} on {self.lm.name}, {self._trained_on()}"

    def _repr_html_(self) -> str:
        shown = self.history.filter(["step", "train_loss", "validation_loss", "cosine", "kept"])
        return card_html(repr(self), tables=[shown])


def recipe_of(model: GraphModel) -> dict[str, Any]:
    """All that decides what training gives."""
    return {
        "settings": model.settings,
        "model": model.lm,
        "text_encoder": model._text_encoder.weights_id,
        "data": model.splits._asdict(),
        "outputs": {**encoder_outputs(model._text_encoder), **model._untrained_outputs},
    }


def baseline_identity(model: GraphModel) -> dict[str, Any]:
    """Enough for a baseline, whose language model and data are those of the audited model."""
    return {"settings": model.settings, "network": tensor_fingerprint(model.network.state_dict())}


def constant_like(model: GraphModel) -> GraphModel:
    """An untrained constant prompt, to be trained as this model was."""
    return GraphModel(model.lm, model.settings._as_constant(), model.splits, model._text_encoder)


def before_training(model: TokenModel) -> GraphModel | None:
    """The same network at its initial weights. None if those are unknown, or if it reads nothing."""
    if not isinstance(model, GraphModel) or not model._reads or not model._knows_initial_weights:
        return None
    return GraphModel(model.lm, model.settings, model.splits, model._text_encoder, model._modules)
