"""FFN activations of all layers at each text's last token, to disk, beside two libraries."""

import copy
import uuid
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from nnsight import TransformersModel
from safetensors.numpy import load_file
from safetensors.torch import save_file

import workbench as wb
from benchmarks.speed.inputs import CHAT, model, texts
from benchmarks.speed.timing import OURS, Job

_TEXTS = 64
_BATCH = 16
Read = Callable[[list[str]], list[torch.Tensor]]


def job(scratch: Path) -> Job:
    lm = model(CHAT)
    prompts = texts(lm, np.random.default_rng(0).integers(10, 101, _TEXTS).tolist())
    sites = [f"blocks.{layer}.mlp.hook_post" for layer in range(lm.n_layers)]
    tokenizer = copy.deepcopy(lm.tokenizer)
    tokenizer.padding_side = "right"
    bridge = lm.bridge()
    shared = {id(own): own for own in (*lm.hf_model.parameters(), *lm.hf_model.buffers())}
    traced = TransformersModel(
        copy.deepcopy(lm.hf_model, shared),
        task="text-generation",
        tokenizer=copy.deepcopy(lm.tokenizer),
    )
    traced.tokenizer.padding_side = "left"

    def padded(batch: list[str]) -> tuple[torch.Tensor, tuple[torch.Tensor, torch.Tensor]]:
        encoded = tokenizer(batch, padding=True, return_tensors="pt")
        return encoded.input_ids, (torch.arange(len(batch)), encoded.attention_mask.sum(dim=1) - 1)

    def lens_documented(batch: list[str]) -> list[torch.Tensor]:
        ids, last = padded(batch)
        _, cache = bridge.run_with_cache(ids, names_filter=sites)
        return [cache[site][last] for site in sites]

    def lens_tuned(batch: list[str]) -> list[torch.Tensor]:
        ids, last = padded(batch)
        kept: list[torch.Tensor] = []

        def keep(activation: torch.Tensor, hook: Any) -> None:
            kept.append(activation[last])
            if len(kept) == len(sites):
                raise _AllRead

        try:
            bridge.run_with_hooks(ids, fwd_hooks=[(site, keep) for site in sites])
        except _AllRead:
            return kept
        raise AssertionError("A hook was not called.")

    def nnsight(batch: list[str], *, stop: bool) -> list[torch.Tensor]:
        with traced.trace(batch, **({"use_cache": False} if stop else {})) as tracer:
            kept = list().save()  # noqa: C408
            for layer in traced.model.layers:
                kept.append(layer.mlp.down_proj.input[:, -1].clone())
            if stop:
                tracer.stop()
        return list(kept)

    @torch.no_grad()
    def to_disk(read: Read, *, by_length: bool) -> Path:
        order = list(range(len(prompts)))
        if by_length:
            order.sort(key=lambda index: len(tokenizer(prompts[index]).input_ids))
        parts = [read([prompts[index] for index in batch]) for batch in _batches(order)]
        arrays = {
            site: torch.cat([part[layer] for part in parts])[np.argsort(order)]
            for layer, site in enumerate(sites)
        }
        save_file(arrays, path := scratch / f"{uuid.uuid4().hex}.safetensors")
        return path

    def agree(cache: Mapping[str, np.ndarray], path: Path) -> None:
        for site, values in load_file(path).items():
            np.testing.assert_allclose(cache[site], values, atol=1e-3 * np.abs(values).max())

    sides = {
        OURS: lambda: wb.capture(lm, prompts, sites, out=scratch / uuid.uuid4().hex),
        "TransformerLens `run_with_cache`": partial(to_disk, lens_documented, by_length=False),
        "nnsight `trace`": partial(to_disk, partial(nnsight, stop=False), by_length=False),
        "TransformerLens, hand-tuned": partial(to_disk, lens_tuned, by_length=True),
        "nnsight, hand-tuned": partial(to_disk, partial(nnsight, stop=True), by_length=True),
    }
    return Job("Capture", f"SmolLM2, {_TEXTS} texts of 10 to 100 tokens", sides, agree)


class _AllRead(Exception):
    pass


def _batches(order: list[int]) -> Iterator[list[int]]:
    return (order[start : start + _BATCH] for start in range(0, len(order), _BATCH))
