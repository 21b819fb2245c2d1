"""A Hugging Face causal language model and its parts, on which the rest of this package works."""

from typing import Any, Literal

import torch
from torch import nn

from workbench.core.errors import WorkbenchError, preview
from workbench.lm.anatomy import BlockParts, Head, Paths
from workbench.lm.casting import stock_buffers
from workbench.lm.config_limits import context_length, text_config
from workbench.lm.hooks import HookPoints
from workbench.lm.prompts import Prompter, StartToken
from workbench.lm.trunk import Trunk

# "joint": rows of many batches share one cache of keys and values. "cached": each batch goes on in
# the cache that Transformers makes for the model. "uncached": each step runs the whole text again.
Decoding = Literal["joint", "cached", "uncached"]


class OffloadedError(WorkbenchError):
    """The model did not fit its GPUs."""


class Backbone:
    """All the state of a `LanguageModel`, which adds the methods that compute with it.

    Its underscored parts are for this package. Other packages go through `internals.py`.
    """

    # `load_check.inspect_model` sets these, and fills in the model's parts below.
    _trunk: Trunk
    _head: Head
    _decoding: Decoding

    def __init__(
        self, hf_model: Any, tokenizer: Any, *, name: str, prompt: str, start_token: StartToken
    ) -> None:
        if absent := [key for key, weight in hf_model.named_parameters() if weight.is_meta]:
            raise OffloadedError(
                f"{preview(absent, 2)} of {name} were offloaded to the CPU or the disk, where they cannot be "
                "hashed or adapted. Use more GPUs, dtype='bfloat16' or a smaller model."
            )
        self.hf_model = hf_model
        self.tokenizer = tokenizer
        self.name = name
        self._revision = ""  # The hub's commit, if `load_model` read the weights from there.
        self._asked_revision = ""  # The branch, tag or commit that the user named.
        self._paths: Paths = {}
        self._blocks = nn.ModuleList()
        self._parts: dict[str, BlockParts] = {}  # By the path of each block.
        self._linears: dict[str, nn.Module] = {}  # Those that can take an adapter.
        self._stream_width = 0  # 0 if the blocks do not pass on one residual stream.
        self._final_norm: tuple[str, ...] | None = None  # None if there is no lens.
        self._points = HookPoints()
        context = context_length(text_config(hf_model.config))
        self._prompter = Prompter(tokenizer, prompt, context, _end_ids(hf_model), start_token)
        # How far its dtype moves a token's log-probability, in nats, as measured at load.
        self._rounding_error = 0.0
        self._measured_dtype = self.dtype
        self._stock_buffers = stock_buffers(hf_model, self.dtype)
        self.token_budget = 3072 if self.device.type == "cpu" else 16384
        self.gradient_checkpointing = False
        # Whether a pass can go on from the keys and values of its first columns (prefix.py).
        self._shares_prefix = False

    @property
    def device(self) -> torch.device:
        """The device of the model's word embeddings, where its inputs go."""
        return self.hf_model.get_input_embeddings().weight.device

    @property
    def dtype(self) -> torch.dtype:
        """The type of the model's numbers, such as `torch.float32`."""
        return self.hf_model.get_input_embeddings().weight.dtype

    @property
    def width(self) -> int:
        """The width of a word's embedding, and so of a soft token."""
        return self.hf_model.get_input_embeddings().weight.shape[1]

    @property
    def n_layers(self) -> int:
        """The number of blocks, which sites count from 0."""
        return len(self._blocks)

    @property
    def sites(self) -> list[str]:
        """The places where activations can be read and changed, in the order of computation.

        They have TransformerLens's names, such as "blocks.3.hook_resid_post" for the residual
        stream after block 3.
        """
        return list(self._points.sites)

    @property
    def _has_fast_path(self) -> bool:
        """Whether each layer keeps plain keys and values, and padding changes nothing."""
        return self._decoding == "joint"


def _end_ids(hf_model: Any) -> list[int]:
    ids = getattr(getattr(hf_model, "generation_config", None), "eos_token_id", None)
    return [] if ids is None else [ids] if isinstance(ids, int) else list(ids)
