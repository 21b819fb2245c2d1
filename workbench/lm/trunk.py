"""The model without its head, and how it has to be called."""

import inspect
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from jaxtyping import Bool, Float, Int
from torch import Tensor

from workbench.lm.widening import quickest_kernels


@dataclass(frozen=True)
class Trunk:
    """`path` leads from `hf_model` to the module whose output the head reads."""

    hf_model: Any
    path: str
    # False for a model that reads the ids for more than their embeddings, or scales those itself.
    takes_embeddings: bool = True
    # False for a model that numbers its positions in another way than from 0.
    takes_positions: bool = True

    @property
    def module(self) -> Any:
        return self.hf_model.get_submodule(self.path)

    def __call__(
        self,
        ids: Int[Tensor, "row column"],
        embeddings: Float[Tensor, "row column width"] | None,
        mask: Bool[Tensor, "row seen"],
        cache: Any = None,
    ) -> Float[Tensor, "row column width"]:
        """The final states. `mask` also covers the columns that are in `cache`.

        Any `embeddings` take the place of those of the `ids`.
        """
        new = slice(-ids.shape[1], None)
        inputs = {"attention_mask": mask.long(), "use_cache": cache is not None}
        if self.takes_positions and "position_ids" in self._parameters:
            # Counted from each row's first real token; otherwise padding would shift short rows.
            inputs["position_ids"] = (mask.cumsum(dim=1) - 1).clamp(min=0)[:, new]
        if cache is not None and "cache_params" in self._parameters:
            # A state-space model has no past columns to mask.
            inputs |= {"cache_params": cache, "attention_mask": mask[:, new].long()}
        elif cache is not None:
            inputs["past_key_values"] = cache
        words = self.hf_model.get_input_embeddings()
        with quickest_kernels(words.weight, mask.shape[1]):
            if embeddings is None:
                return self.module(input_ids=ids, **inputs)[0]
            if self.takes_embeddings:
                return self.module(inputs_embeds=embeddings, **inputs)[0]
            with words.register_forward_hook(lambda *_: embeddings):
                return self.module(input_ids=ids, **inputs)[0]

    @cached_property
    def _parameters(self) -> set[str]:
        return set(inspect.signature(type(self.module).forward).parameters)


@contextmanager
def eager_attention(model: Any) -> Iterator[None]:
    """The fused kernels never form the attention pattern. Some older models cannot change theirs."""
    with ExitStack() as stack:
        config = model.config
        # Each part of a multimodal model has a kernel of its own.
        parts = {"": config, **{name: getattr(config, name, None) for name in config.sub_configs}}
        kernels = {name: part._attn_implementation for name, part in parts.items() if part}
        if set(kernels.values()) != {"eager"} and model._can_set_attn_implementation():
            stack.callback(model.set_attn_implementation, {k: v for k, v in kernels.items() if v})
            model.set_attn_implementation("eager")
        yield
