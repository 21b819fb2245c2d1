"""What tells one model from another, for stored work and for adapters."""

import json
import math
import uuid
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass
from functools import lru_cache
from pathlib import PurePath
from typing import Any

import torch
from torch import Tensor

from workbench.core.errors import WorkbenchError, warn
from workbench.core.hub import revision_advice
from workbench.core.identity import fingerprint, sketch, tensor_fingerprint, weights_fingerprint
from workbench.lm.backbone import Backbone
from workbench.lm.casting import changed_buffers
from workbench.lm.config_limits import text_config
from workbench.lm.lora import Adapter, Base
from workbench.lm.peft_models import adapter_state
from workbench.lm.quantised import quantisation_scales
from workbench.lm.sample import depends_on_length, sample_log_probabilities
from workbench.lm.watching import runs_user_code

_NOT_BEHAVIOUR = ("_name_or_path", "architectures", "dtype", "transformers_version")
# Just above what rounding to bfloat16 and to float16 can add up to.
_ROUNDING = {"rel_tol": 0.005, "abs_tol": 1e-7}
_LARGEST_FLOAT16 = 65504.0


@dataclass(frozen=True)
class KnownBase(Base):
    """A base model whose weights were seen, so that it is recognised in any dtype.

    A number's float16 and bfloat16 roundings do not determine each other, so no hash of values
    fits both. Between float16 and another dtype, the `signs` of the sampled weights must be equal,
    and each weight's mean magnitude, in `magnitudes`, within rounding.
    """

    dtype: str = ""
    revision: str = ""
    signs: str = ""
    magnitudes: tuple[float, ...] = ()

    @classmethod
    def of(cls, lm: Backbone) -> "KnownBase":
        return cls(lm.name, checkpoint_id(lm), _dtype_name(lm), lm._revision, *_sketch(lm))

    @classmethod
    def stored(cls, manifest: Mapping[str, Any], entry: str) -> "KnownBase":
        """From a manifest whose `entry` came from `record`."""
        record = manifest[entry]
        return cls(
            record["name"],
            record["checkpoint"],
            manifest["identity"]["model"]["dtype"],
            str(record.get("revision", "")),
            str(record.get("signs", "")),
            tuple(map(float, record.get("magnitudes", ()))),
        )

    def record(self) -> dict[str, Any]:
        """For a manifest, whose identity has the dtype."""
        return {name: value for name, value in asdict(self).items() if name != "dtype"}

    def check(self, lm: Backbone, trained: str) -> None:
        """Refuse other weights, and warn of another dtype. `trained` begins the message."""
        if not self._has_weights_of(lm):
            raise WorkbenchError(
                f"{trained} on other weights ({self.name}) than those of {lm.name}."
                + revision_advice(self.name, self.revision)
            )
        if self.dtype != _dtype_name(lm):
            warn(
                f"{trained} in {self.dtype}, so results in {_dtype_name(lm)} can differ. To repeat "
                f"them, load the model with dtype={self.dtype!r}."
            )

    def _has_weights_of(self, lm: Backbone) -> bool:
        if self.checkpoint == checkpoint_id(lm):
            return True
        if (self.dtype == "float16") == (_dtype_name(lm) == "float16"):
            return False
        signs, magnitudes = _sketch(lm)
        return (signs, len(magnitudes)) == (self.signs, len(self.magnitudes)) and all(
            math.isclose(now, then, **_ROUNDING)
            for now, then in zip(magnitudes, self.magnitudes, strict=True)
        )


def checkpoint_id(lm: Backbone) -> str:
    """The same for one checkpoint in float32 and bfloat16, however its modules are named.

    It hashes a sample of each weight, and so can miss a small edit.
    """
    return _unordered_hash(sample.bfloat16() for sample in _samples(lm))


def _sketch(lm: Backbone) -> tuple[str, tuple[float, ...]]:
    samples = [sample.detach().float().cpu() for sample in _samples(lm)]
    means = (sample.nan_to_num().abs().clamp(max=_LARGEST_FLOAT16).mean() for sample in samples)
    # The sign bit outlasts even a rounding to zero.
    signs = _unordered_hash(sample.signbit() for sample in samples)
    return signs, tuple(sorted(float(f"{mean:.5g}") for mean in means))


def _samples(lm: Backbone) -> list[Tensor]:
    samples = [weight.flatten()[:: max(1, weight.numel() // 4093)] for weight in _weights(lm)]
    if state := adapter_state(lm.hf_model):
        # As signs, which every dtype keeps: the same weights with the adapter off are another model.
        bits = f"{int(fingerprint(state), 16):b}"
        samples.append(torch.tensor([1.0 if bit == "1" else -1.0 for bit in bits]))
    return samples


def _weights(lm: Backbone) -> list[Tensor]:
    # `data` is a plain tensor, whatever the class of a quantised weight.
    return [weight.data for weight in lm.hf_model.parameters()] + quantisation_scales(lm.hf_model)


def _unordered_hash(tensors: Iterable[Tensor]) -> str:
    return fingerprint(sorted(tensor_fingerprint({"": tensor}) for tensor in tensors))


def _dtype_name(lm: Backbone) -> str:
    return str(lm.dtype).removeprefix("torch.")


def model_details(lm: Backbone) -> dict[str, str]:
    """What tells two loads of one name apart, for a report."""
    return {
        "checkpoint": checkpoint_id(lm),
        "prompt": lm._prompter.style,
        "start_token": str(lm._prompter.start_token),
        "dtype": _dtype_name(lm),
        **({"revision": lm._asked_revision} if lm._asked_revision else {}),
    }


def skips_soft_cap(hf_model: Any) -> bool:
    """PyTorch's fused attention ignores Gemma 2's cap on the attention scores."""
    config = text_config(hf_model.config)
    capped = getattr(config, "attn_logit_softcapping", None)
    return bool(capped) and config._attn_implementation == "sdpa"


def model_provenance(lm: Backbone) -> dict[str, Any]:
    """All that the model adds to a result. Weights are hashed anew, as they may have changed."""
    config = json.loads(lm.hf_model.config.to_json_string(use_diff=False))
    # By order rather than by name, as Transformers renames modules now and then.
    weights = {f"{place:06d}": weight for place, weight in enumerate(_weights(lm))}
    buffers = changed_buffers(lm.hf_model, lm._stock_buffers)
    record = {
        "weights": weights_fingerprint(weights),
        "config": {key: value for key, value in config.items() if key not in _NOT_BEHAVIOUR},
        "tokenizer": _vocabulary_fingerprint(frozenset(lm.tokenizer.get_vocab().items())),
        "template": asdict(lm._prompter.template),
        "start_token": lm._prompter.start_token,
        "sample_ids": lm._prompter.behaviour,
        "changed_buffers": tensor_fingerprint(buffers) if buffers else None,
        "skips_soft_cap": skips_soft_cap(lm.hf_model),
        "dtype": _dtype_name(lm),
    }
    # Only where they apply, so that other models keep the identity under which their work is stored.
    if state := adapter_state(lm.hf_model):
        record["peft"] = fingerprint(state)
    if lm._paths:
        record["paths"] = lm._paths
    if lm._points.in_use or (runs_user_code(lm) and depends_on_length(lm)):
        # A sample cannot show all that such a hook does, so its work never matches stored work.
        return {**record, "hooks": uuid.uuid4().hex}
    # These show a replaced module, class or `forward`. In float32, so that machines agree on them.
    sample = sample_log_probabilities(lm, lm.hf_model, widened=lm.dtype.itemsize < 4)
    return {**record, "outputs": {"on a sample text": sketch(sample)}}


@lru_cache(maxsize=1)
def _vocabulary_fingerprint(entries: frozenset[tuple[str, int]]) -> str:
    return fingerprint(sorted(entries))


def check_adapters(lm: Backbone, adapters: Iterable[Adapter]) -> None:
    """Refuse adapters of another base model: by its weights if they are known, else by its name."""
    adapters = list(adapters)
    if not all(isinstance(adapter, Adapter) for adapter in adapters):
        raise WorkbenchError("Adapters must come from a bank, as bank[id] or bank.of(passages).")
    for base in {adapter._base for adapter in adapters}:
        if isinstance(base, KnownBase):
            base.check(lm, "These adapters were trained")
        elif base.name and PurePath(base.name).name.lower() != PurePath(lm.name).name.lower():
            raise WorkbenchError(
                f"These adapters name {base.name} as their base model, not {lm.name}. If that is the "
                "same model, open them with check_base=False."
            )
