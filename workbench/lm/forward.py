"""One pass over a batch, with its rows' soft tokens, adapters and edits."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor, nn

from workbench.lm.backbone import Backbone
from workbench.lm.batch_adapters import BatchAdapters
from workbench.lm.batching import Batch
from workbench.lm.hooks import Hook
from workbench.lm.memory import recomputed
from workbench.lm.prefix import Prefix, remembering_prefixes
from workbench.lm.rows import Edit
from workbench.lm.widening import quickest_kernels


@contextmanager
def frozen(lm: Backbone) -> Iterator[None]:
    """No dropout and no weight gradients for a while; then the owner's settings again.

    The weights must not change meanwhile, as the template's opening is computed only once.
    """
    training = [module for module in lm.hf_model.modules() if module.training]
    trainable = [weight for weight in lm.hf_model.parameters() if weight.requires_grad]

    def switch(on: bool) -> None:
        for module in training:
            module.training = on
        for weight in trainable:
            weight.requires_grad = on

    try:
        switch(False)
        with remembering_prefixes(lm):
            yield
    finally:
        switch(True)


def forward(
    lm: Backbone, batch: Batch, cache: Any = None, readers: Sequence[Hook] = (), first_read: int = 0
) -> Float[Tensor, "row column width"]:
    """The normalised final hidden states. An empty `cache` gets all columns' keys and values.

    `readers` are hooks that run after the rows' edits. Their activations may lack columns before
    `first_read`, so they count columns from the end.
    """
    adapters = BatchAdapters([item.row.adapters for item in batch.items], lm._linears)
    width = batch.ids.shape[1]

    @contextmanager
    def attached() -> Iterator[None]:
        with adapters.attached(), lm._points.attached(_edit_hooks(lm, batch), readers):
            yield

    @contextmanager
    def for_recomputing() -> Iterator[None]:
        kernels = quickest_kernels(lm.hf_model.get_input_embeddings().weight, width)
        with frozen(lm), attached(), kernels:
            yield

    recompute = lm.gradient_checkpointing and torch.is_grad_enabled() and cache is None
    with frozen(lm):
        prefix = Prefix.of(lm, batch, min(_first_edited(batch), first_read if readers else width))
        start, cache = (prefix.width, prefix.cache(cache)) if prefix else (0, cache)
        with attached(), recomputed(lm._blocks if recompute else (), for_recomputing):
            states = lm._trunk(
                batch.ids[:, start:], _embed(lm, batch)[:, start:], batch.mask, cache
            )
    return prefix.before(states) if prefix else states


def columns_from_end(batch: Batch, line: int, part: str) -> list[int]:
    """As negative indices, which also hold in a pass that leaves out a shared prefix."""
    return [column - batch.ids.shape[1] for column in batch.columns(line, part)]


def _embed(lm: Backbone, batch: Batch) -> Float[Tensor, "row column width"]:
    embeddings = lm.hf_model.get_input_embeddings()(batch.ids)
    rows = [item.row for item in batch.items]
    for line, row in enumerate(rows):
        if row.soft_prompt is not None:
            embeddings[line, batch.columns(line, "prompt_token")] = row.soft_prompt.to(embeddings)
    if not any(row.slots for row in rows):
        return embeddings
    by_row = [embeddings[0, :0] if row.soft_tokens is None else row.soft_tokens for row in rows]
    padded = nn.utils.rnn.pad_sequence(
        [tokens.to(lm.device).float() for tokens in by_row], batch_first=True
    )
    soft = lm._points.soft_token(padded).to(embeddings.dtype)
    lines = [line for line, row in enumerate(rows) for _ in range(row.slots)]
    slots = [slot for row in rows for slot in range(row.slots)]
    columns = [column for line in range(len(rows)) for column in batch.columns(line, "soft_token")]
    embeddings[lines, columns] = soft[lines, slots]
    return embeddings


def _first_edited(batch: Batch) -> int:
    edited = (
        column
        for line, item in enumerate(batch.items)
        for part in {edit.at for edit in item.row.edits}
        for column in batch.columns(line, part)
    )
    return min(edited, default=batch.ids.shape[1])


def _edit_hooks(lm: Backbone, batch: Batch) -> list[Hook]:
    by_site: dict[str, list[tuple[int, list[int], Edit]]] = {}
    for line, item in enumerate(batch.items):
        for edit in item.row.edits:
            columns = columns_from_end(batch, line, edit.at)
            by_site.setdefault(edit.site, []).append((line, columns, edit))
    return [(site, partial(_apply_edits, edits=edits)) for site, edits in by_site.items()]


def _apply_edits(
    activation: Tensor, hook: Any, edits: Sequence[tuple[int, list[int], Edit]]
) -> Tensor:
    for line, columns, edit in edits:
        if columns:
            activation[line, columns] = edit.change(activation[line, columns].float()).to(
                activation
            )
    return activation
