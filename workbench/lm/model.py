"""A frozen Hugging Face causal language model, with hook points and a lens."""

import copy
import json
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import asdict
from functools import partial
from itertools import chain
from pathlib import PurePath
from typing import Any

import pandas as pd
import torch
from jaxtyping import Float
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from workbench.errors import WorkbenchError, check_choice
from workbench.fingerprint import fingerprint, tensor_fingerprint
from workbench.lm.adapters import Adapter, BatchAdapters, check_are_adapters
from workbench.lm.batching import Batch
from workbench.lm.families import family_of
from workbench.lm.hooks import Hook, HookPoints
from workbench.lm.memory import recomputed
from workbench.lm.prompts import Prompter
from workbench.lm.rows import Edit, Row
from workbench.lm.runner import run_rows

_NOT_BEHAVIOUR = ("_name_or_path", "architectures", "dtype", "transformers_version")


class LanguageModel:
    """Made by `load_model`. It leaves nothing on `hf_model` between calls.

    `token_budget` is the most tokens in one batch: it is halved when a GPU runs out of memory.
    With `gradient_checkpointing`, training keeps one block's activations at a time.
    """

    def __init__(self, hf_model: Any, tokenizer: Any, *, name: str, prompt: str) -> None:
        self.hf_model = hf_model
        self.tokenizer = tokenizer
        self.name = name
        self.family = family_of(hf_model.config.model_type, name)
        self.blocks: nn.ModuleList = hf_model.base_model.get_submodule(self.family.blocks)
        in_blocks = set(self.blocks.modules())
        self.linears: dict[str, nn.Module] = {
            name: module
            for name, module in hf_model.named_modules()
            if module in in_blocks and isinstance(module, nn.Linear | Conv1D)
        }
        self.points = HookPoints(self.blocks, self.family)
        self.prompter = Prompter(
            tokenizer, prompt, _context_length(hf_model.config), _end_ids(hf_model)
        )
        self.token_budget = 3072 if self.device.type == "cpu" else 16384
        self.gradient_checkpointing = False

    @property
    def device(self) -> torch.device:
        return self.hf_model.get_input_embeddings().weight.device

    @property
    def dtype(self) -> torch.dtype:
        return self.hf_model.get_input_embeddings().weight.dtype

    @property
    def width(self) -> int:
        return self.hf_model.config.hidden_size

    @property
    def n_layers(self) -> int:
        return len(self.blocks)

    @property
    def sites(self) -> list[str]:
        """The names of all hook points, in the order in which they are computed."""
        return list(self.points.sites)

    def run(self, rows: Iterable[Row], *, max_new_tokens: int = 32) -> pd.DataFrame:
        """Each row's greedy `output`, and the `nll` of its answer in nats, summed over its tokens.

        With `max_new_tokens=0` nothing is generated.
        """
        return run_rows(self, list(rows), max_new_tokens)

    def hooks(self, fwd_hooks: Iterable[Hook]) -> AbstractContextManager[None]:
        """Within a `with` block, call `function(activation, hook)` at each (site, function).

        Sites may have wildcards. Activations are [row, column, width], padding included; to edit
        a position by its meaning, put an `Edit` on the row.
        """
        return self.points.attached(fwd_hooks)

    def lens(self, residual: Float[Tensor, "... width"]) -> Float[Tensor, "... vocabulary"]:
        """The logits if this were the last layer's residual stream."""
        with self.frozen():
            return self.unembed(self.final_norm(residual))

    def exact_lens(self) -> Callable[[Tensor], Tensor]:
        """The lens in float32 whatever the model's dtype, whose rounding would pass for a divergence."""
        norm = self.hf_model.base_model.get_submodule(self.family.final_norm)
        head = self.hf_model.get_output_embeddings()
        if self.dtype != torch.float32:
            norm, head = copy.deepcopy(norm).float(), copy.deepcopy(head).float()
        return lambda residual: self._capped(head(norm(residual.to(norm.weight)).to(head.weight)))

    def final_norm(self, residual: Float[Tensor, "... width"]) -> Float[Tensor, "... width"]:
        norm = self.hf_model.base_model.get_submodule(self.family.final_norm)
        return norm(torch.as_tensor(residual).to(norm.weight.device, self.dtype))

    def bridge(self) -> Any:
        """A TransformerLens `TransformerBridge` that shares this model's weights."""
        from transformer_lens.model_bridge import TransformerBridge

        # The bridge rewrites the module tree that it is given, so it gets a copy of the tree.
        weights = {
            id(tensor): tensor
            for tensor in chain(self.hf_model.parameters(), self.hf_model.buffers())
        }
        tree = copy.deepcopy(self.hf_model, weights)
        return TransformerBridge.boot_transformers(
            self.name, hf_model=tree, tokenizer=copy.deepcopy(self.tokenizer), device=self.device
        )

    @contextmanager
    def frozen(self) -> Iterator[None]:
        """No dropout and no weight gradients for a while; then the owner's settings again."""
        training = [module for module in self.hf_model.modules() if module.training]
        trainable = [weight for weight in self.hf_model.parameters() if weight.requires_grad]

        def switch(on: bool) -> None:
            for module in training:
                module.training = on
            for weight in trainable:
                weight.requires_grad = on

        try:
            switch(False)
            yield
        finally:
            switch(True)

    def forward(
        self, batch: Batch, cache: Any = None, readers: Iterable[Hook] = ()
    ) -> Float[Tensor, "row column width"]:
        """The normalised final hidden states. `readers` are hooks that run after the rows' edits."""
        adapters = BatchAdapters([item.row.adapters for item in batch.items], self.linears)

        @contextmanager
        def for_this_batch() -> Iterator[None]:
            with (
                self.frozen(),
                adapters.attached(),
                self.hooks([*self._edit_hooks(batch), *readers]),
            ):
                yield

        recompute = self.gradient_checkpointing and torch.is_grad_enabled() and cache is None
        with for_this_batch(), recomputed(self.blocks if recompute else (), for_this_batch):
            return self.hf_model.base_model(
                inputs_embeds=self._embed(batch),
                attention_mask=batch.mask,
                position_ids=batch.position_ids,
                past_key_values=cache,
                use_cache=cache is not None,
            ).last_hidden_state

    def unembed(self, hidden: Float[Tensor, "... width"]) -> Float[Tensor, "... vocabulary"]:
        return self._capped(self.hf_model.get_output_embeddings()(hidden).float())

    def _capped(self, logits: Tensor) -> Tensor:
        cap = getattr(self.hf_model.config, "final_logit_softcapping", None)
        return torch.tanh(logits / cap) * cap if cap else logits

    @torch.no_grad()
    def word_embeddings(self) -> Float[Tensor, "vocabulary width"]:
        """As the first block sees them, which for Gemma is after scaling."""
        table = self.hf_model.get_input_embeddings()
        words = torch.arange(min(len(self.tokenizer), table.num_embeddings), device=self.device)
        return table(words).float().cpu()

    def checkpoint_id(self) -> str:
        """The same for one checkpoint in float32 and bfloat16, however its modules are named."""
        samples = [
            weight.flatten()[:: max(1, weight.numel() // 4093)]
            for weight in self.hf_model.parameters()
        ]
        return fingerprint(
            sorted(tensor_fingerprint({"": sample.bfloat16()}) for sample in samples)
        )

    def details(self) -> dict[str, str]:
        """What tells two loads of one name apart, for a report."""
        return {
            "checkpoint": self.checkpoint_id(),
            "prompt": self.prompter.style,
            "dtype": str(self.dtype).removeprefix("torch."),
        }

    def provenance(self) -> dict[str, Any]:
        """All that the model adds to a result. Weights are hashed anew, as they may have changed."""
        config = json.loads(self.hf_model.config.to_json_string(use_diff=False))
        # By order rather than by name, as Transformers renames modules now and then.
        weights = {f"{place:06d}": own for place, own in enumerate(self.hf_model.parameters())}
        record = {
            "weights": tensor_fingerprint(weights),
            "config": {key: value for key, value in config.items() if key not in _NOT_BEHAVIOUR},
            "tokenizer": fingerprint(sorted(self.tokenizer.get_vocab().items())),
            "template": asdict(self.prompter.template),
            "dtype": str(self.dtype).removeprefix("torch."),
        }
        # What a hook does cannot be known, so work done under one never matches stored work.
        return {**record, "hooks": uuid.uuid4().hex} if self.points.in_use else record

    def _embed(self, batch: Batch) -> Float[Tensor, "row column width"]:
        embeddings = self.hf_model.get_input_embeddings()(batch.ids)
        rows = [item.row for item in batch.items]
        for line, row in enumerate(rows):
            if row.prompt_tokens is not None:
                embeddings[line, batch.columns(line, "prompt_token")] = row.prompt_tokens.to(
                    embeddings
                )
        if not any(row.slots for row in rows):
            return embeddings
        own = [embeddings[0, :0] if row.soft_tokens is None else row.soft_tokens for row in rows]
        padded = nn.utils.rnn.pad_sequence(
            [tokens.to(self.device).float() for tokens in own], batch_first=True
        )
        soft = self.points.soft_token(padded).to(embeddings.dtype)
        lines = [line for line, row in enumerate(rows) for _ in range(row.slots)]
        slots = [slot for row in rows for slot in range(row.slots)]
        columns = [
            column for line in range(len(rows)) for column in batch.columns(line, "soft_token")
        ]
        embeddings[lines, columns] = soft[lines, slots]
        return embeddings

    def _edit_hooks(self, batch: Batch) -> list[Hook]:
        by_site: dict[str, list[tuple[int, list[int], Edit]]] = {}
        for line, item in enumerate(batch.items):
            for edit in item.row.edits:
                by_site.setdefault(edit.site, []).append((line, batch.columns(line, edit.at), edit))
        return [(site, partial(_apply_edits, edits=edits)) for site, edits in by_site.items()]

    def check_adapters(self, adapters: Iterable[Adapter]) -> None:
        """Refuse adapters of another base model: by its weights if they are known, else by its name."""
        adapters = list(adapters)
        check_are_adapters(adapters)
        for base in {adapter.base for adapter in adapters}:
            if base.checkpoint and base.checkpoint != self.checkpoint_id():
                raise WorkbenchError(
                    f"These adapters were trained on other weights ({base.name}) than those of {self.name}."
                )
            if (
                not base.checkpoint
                and base.name
                and PurePath(base.name).name.lower() != PurePath(self.name).name.lower()
            ):
                raise WorkbenchError(
                    f"These adapters name {base.name} as their base model, not {self.name}. If that is the "
                    "same model, open them with check_base=False."
                )

    def check_row(self, row: Row) -> None:
        for edit in row.edits:
            check_choice("site to edit", edit.site, self.sites[1:])
        if row.soft_tokens is None:
            return
        if not isinstance(row.soft_tokens, Tensor) or row.soft_tokens.shape[1:] != (self.width,):
            raise WorkbenchError(
                f"Row {row.id!r} needs its soft tokens as a tensor of shape [slots, {self.width}], not "
                f"a {type(row.soft_tokens).__name__} of shape {list(getattr(row.soft_tokens, 'shape', []))}."
            )
        if not torch.isfinite(row.soft_tokens).all():
            raise WorkbenchError(
                f"The soft token of {row.id!r} holds NaN or infinity. If it comes from training, "
                "lower the learning rate."
            )

    def __repr__(self) -> str:
        return (
            f"LanguageModel({self.name!r}, {self.n_layers} layers of width {self.width}, "
            f"{self.prompter.style} prompt, {self.dtype} on {self.device})"
        )


def check_lm(lm: object) -> None:
    if not isinstance(lm, LanguageModel):
        raise WorkbenchError(f"lm must come from wb.load_model(...), not be a {type(lm).__name__}.")


def _apply_edits(
    activation: Tensor, hook: Any, edits: Sequence[tuple[int, list[int], Edit]]
) -> Tensor:
    for line, columns, edit in edits:
        if columns:
            activation[line, columns] = edit.change(activation[line, columns].float()).to(
                activation
            )
    return activation


def _context_length(config: Any) -> int:
    # Past its original length, long RoPE rescales by the longest row, so rows would affect each other.
    rope = getattr(config, "rope_parameters", None) or {}
    if rope.get("rope_type") == "longrope":
        return int(rope["original_max_position_embeddings"])
    return int(config.max_position_embeddings)


def _end_ids(hf_model: Any) -> list[int]:
    ids = getattr(hf_model.generation_config, "eos_token_id", None)
    return [] if ids is None else [ids] if isinstance(ids, int) else list(ids)
