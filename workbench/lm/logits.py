"""From the residual stream to logits."""

import copy
from collections.abc import Callable
from typing import TYPE_CHECKING

import torch
from jaxtyping import Float
from torch import Tensor

if TYPE_CHECKING:
    from workbench.lm.model import LanguageModel


def exact_lens(lm: "LanguageModel") -> Callable[[Tensor], Tensor]:
    """The lens in float32 whatever the model's dtype, whose rounding would pass for a divergence."""
    norm = lm.hf_model.base_model.get_submodule(lm._family.final_norm)
    head = lm.hf_model.get_output_embeddings()
    if lm.dtype != torch.float32:
        norm, head = copy.deepcopy(norm).float(), copy.deepcopy(head).float()
    return lambda residual: _capped(lm, head(norm(residual.to(norm.weight)).to(head.weight)))


def final_norm(
    lm: "LanguageModel", residual: Float[Tensor, "... width"]
) -> Float[Tensor, "... width"]:
    norm = lm.hf_model.base_model.get_submodule(lm._family.final_norm)
    return norm(torch.as_tensor(residual).to(norm.weight.device, lm.dtype))


def unembed(
    lm: "LanguageModel", hidden: Float[Tensor, "... width"]
) -> Float[Tensor, "... vocabulary"]:
    return _capped(lm, lm.hf_model.get_output_embeddings()(hidden).float())


def _capped(lm: "LanguageModel", logits: Tensor) -> Tensor:
    cap = getattr(lm.hf_model.config, "final_logit_softcapping", None)
    return torch.tanh(logits / cap) * cap if cap else logits
