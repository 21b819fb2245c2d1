"""Sites that can be captured but not edited: each attention head, and the stream inside a block."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor, nn

from workbench.core.errors import WorkbenchError
from workbench.lm.anatomy import BlockParts
from workbench.lm.backbone import Backbone
from workbench.lm.batching import Batch
from workbench.lm.config_limits import text_config
from workbench.lm.factors import linear_shape
from workbench.lm.hooks import layer_of, match_sites
from workbench.lm.trunk import eager_attention

ATTENTION = "attn.hook_to_soft_token"
PATTERN, HEAD, MID = "attn.hook_pattern", "attn.hook_z", "hook_resid_mid"
# Why a model may lack each kind.
_LACKING = {
    PATTERN: "no layer returns an attention pattern",
    HEAD: "no attention layer ends in one projection of its heads",
    MID: "no block adds its attention to the stream before its FFN reads it. In Pythia, Falcon and "
    "GPT-J the two run side by side",
}


def kind_of(site: str) -> str:
    """The site without its layer and its head."""
    return re.sub(r"^blocks\.\d+\.|\.\d+$", "", site)


def is_inner(site: str) -> bool:
    return kind_of(site) in (ATTENTION, *_LACKING)


def parts_at(lm: Backbone, site: str) -> BlockParts:
    return list(lm._parts.values())[layer_of(site)]


def named_inner_sites(lm: Backbone, pattern: str) -> list[str]:
    """What a pattern selects that spells out one of these kinds. "blocks.*" selects none of them."""
    kind = next((kind for kind in _LACKING if kind.rpartition(".")[2] in pattern), None)
    if kind is None:
        return []
    known = []
    for layer, parts in enumerate(lm._parts.values()):
        if kind == MID:
            known += [f"blocks.{layer}.{MID}"] * bool(parts.after_attention)
        elif kind == PATTERN or parts.head_mixer:
            known += [f"blocks.{layer}.{kind}.{head}" for head in range(parts.heads)]
    if not known:
        attends = hasattr(text_config(lm.hf_model.config), "num_attention_heads")
        overflow = kind != MID and attends and lm.dtype == torch.float16
        advice = " Its attention scores may overflow float16: try dtype='float32'." * overflow
        raise WorkbenchError(f"This model has no site {pattern!r}: {_LACKING[kind]}.{advice}")
    all_heads = kind != MID and pattern.endswith(kind.rpartition(".")[2])
    return match_sites(pattern + ".*" * all_heads, known)


def head_width(lm: Backbone, site: str) -> int:
    parts = parts_at(lm, site)
    return linear_shape(_module(lm, site, parts.head_mixer))[0] // parts.heads


@contextmanager
def inner_sites_read(
    lm: Backbone, batch: Batch, sites: Sequence[str], keep: Callable[..., None]
) -> Iterator[None]:
    """Call `keep(values, site=site)` for each site, with values as [row, column, width]."""

    def on_input(_: nn.Module, args: Any, kwargs: Any, site: str) -> None:
        values = args[0] if args else kwargs["hidden_states"]
        # OPT's FFN takes the tokens of all rows in one list.
        values = values.reshape(len(batch.items), -1, values.shape[-1])
        if kind_of(site) == HEAD:
            values = values.chunk(parts_at(lm, site).heads, dim=-1)[_head_of(site)]
        keep(values, site=site)

    def on_pattern(_: nn.Module, __: Any, output: tuple[Tensor, Tensor], site: str) -> None:
        if kind_of(site) == PATTERN:
            keep(_without_padding(output[1][:, _head_of(site)], batch), site=site)
        else:
            keep(_paid_to_soft_tokens(output[1].float(), batch), site=site)

    with ExitStack() as stack:
        if any(kind_of(site) in (ATTENTION, PATTERN) for site in sites):
            stack.enter_context(eager_attention(lm._trunk.module))
        for site in sites:
            parts = parts_at(lm, site)
            if path := {HEAD: parts.head_mixer, MID: parts.after_attention}.get(kind_of(site)):
                hook = _module(lm, site, path).register_forward_pre_hook(
                    partial(on_input, site=site), with_kwargs=True
                )
            else:
                attention = _module(lm, site, parts.attention)
                hook = attention.register_forward_hook(partial(on_pattern, site=site))
            stack.enter_context(hook)
        yield


def _module(lm: Backbone, site: str, path: str) -> nn.Module:
    return lm._blocks[layer_of(site)].get_submodule(path)


def _head_of(site: str) -> int:
    return int(site.rpartition(".")[2])


def _without_padding(pattern: Float[Tensor, "row query key"], batch: Batch) -> Tensor:
    """Each row's keys moved left so that they count from its first token, with zeros after them."""
    moved = torch.zeros_like(pattern)
    for line, item in enumerate(batch.items):
        own = pattern[line, :, batch.prompt_width - len(item.prompt) :]
        moved[line, :, : own.shape[1]] = own
    return moved


def _paid_to_soft_tokens(
    pattern: Float[Tensor, "row head query key"], batch: Batch
) -> Float[Tensor, "row query head"]:
    soft = torch.zeros_like(batch.mask)
    for line in range(len(batch.items)):
        soft[line, batch.columns(line, "soft_token")] = True
    return torch.einsum("bhqk,bk->bqh", pattern, soft.to(pattern))
