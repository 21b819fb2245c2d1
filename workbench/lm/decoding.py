"""Greedy decoding of the rows that many prefills left unfinished, together.

A step reads every weight however few its rows, so decoding each batch's stragglers apart is slow.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn.functional import pad
from transformers import DynamicCache

from workbench.lm.adapters import BatchAdapters
from workbench.lm.logits import unembed
from workbench.lm.prompts import Encoded

if TYPE_CHECKING:
    from workbench.lm.model import LanguageModel

Past = Float[Tensor, "row head column head_width"]


@dataclass(frozen=True)
class Unfinished:
    """Rows of one prefill, their outputs so far, and each layer's keys and values of their prompts."""

    items: list[Encoded]
    outputs: list[list[int]]
    past: list[tuple[Past, Past]]

    @classmethod
    def of(
        cls, items: Sequence[Encoded], outputs: Sequence[list[int]], cache: Any, lines: list[int]
    ) -> "Unfinished":
        end = max(len(item.prompt) for item in items)
        columns = slice(end - max(len(items[line].prompt) for line in lines), end)
        return cls(
            [items[line] for line in lines],
            [outputs[line] for line in lines],
            [(own.keys[lines, :, columns], own.values[lines, :, columns]) for own in cache.layers],
        )


def is_done(lm: "LanguageModel", item: Encoded, tokens: list[int], limit: int) -> bool:
    return len(tokens) >= limit or lm._prompter.is_finished(item.row, tokens)


def cached_tokens(parts: Sequence[Unfinished], limit: int) -> int:
    """How large their joint cache can grow."""
    lengths = [len(item.prompt) for part in parts for item in part.items]
    return len(lengths) * (max(lengths) + limit)


def decode(lm: "LanguageModel", parts: Sequence[Unfinished], limit: int) -> None:
    """Extend the outputs in place until they are done. This uses up the parts' keys and values."""
    items = [item for part in parts for item in part.items]
    outputs = [output for part in parts for output in part.outputs]
    lengths = torch.tensor([len(item.prompt) for item in items], device=lm.device)
    width = int(lengths.max())
    mask = torch.arange(width, 0, -1, device=lm.device) <= lengths[:, None]
    cache = _joint_cache(parts, width)
    adapters = BatchAdapters([item.row.adapters for item in items], lm._linears)
    with adapters.attached():
        while items:
            mask = pad(mask, (0, 1), value=True)
            hidden = lm.hf_model.base_model(
                input_ids=torch.tensor([output[-1:] for output in outputs], device=lm.device),
                attention_mask=mask,
                position_ids=mask.sum(dim=1, keepdim=True) - 1,
                past_key_values=cache,
                use_cache=True,
            ).last_hidden_state
            chosen = unembed(lm, hidden[:, -1]).max(dim=-1).indices.tolist()
            for output, token in zip(outputs, chosen, strict=True):
                output.append(token)
            keep = [
                line
                for line, item in enumerate(items)
                if not is_done(lm, item, outputs[line], limit)
            ]
            if 0 < len(keep) < len(items):
                cache.batch_select_indices(torch.tensor(keep))
                adapters.keep(keep)
                mask = mask[keep]
            items, outputs = [items[line] for line in keep], [outputs[line] for line in keep]


def _joint_cache(parts: Sequence[Unfinished], width: int) -> Any:
    """Padded on the left, so that a sliding window covers the same tokens as it would alone."""
    cache = DynamicCache()
    for layer in range(len(parts[0].past)):
        keys, values = (
            torch.cat([pad(own, (0, 0, width - own.shape[2], 0)) for own in side])
            for side in zip(*(part.past.pop(0) for part in parts), strict=True)
        )
        cache.update(keys, values, layer)
    return cache
