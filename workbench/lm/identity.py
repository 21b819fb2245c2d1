"""What tells one model from another, for stored work and for adapters."""

import json
import uuid
from collections.abc import Iterable
from dataclasses import asdict
from pathlib import PurePath
from typing import TYPE_CHECKING, Any

from workbench.errors import WorkbenchError
from workbench.fingerprint import fingerprint, tensor_fingerprint
from workbench.lm.adapters import Adapter

if TYPE_CHECKING:
    from workbench.lm.model import LanguageModel

_NOT_BEHAVIOUR = ("_name_or_path", "architectures", "dtype", "transformers_version")


def checkpoint_id(lm: "LanguageModel") -> str:
    """The same for one checkpoint in float32 and bfloat16, however its modules are named.

    It hashes a sample of each weight, and so can miss a small edit.
    """
    samples = [
        weight.flatten()[:: max(1, weight.numel() // 4093)] for weight in lm.hf_model.parameters()
    ]
    return fingerprint(sorted(tensor_fingerprint({"": sample.bfloat16()}) for sample in samples))


def model_details(lm: "LanguageModel") -> dict[str, str]:
    """What tells two loads of one name apart, for a report."""
    return {
        "checkpoint": checkpoint_id(lm),
        "prompt": lm._prompter.style,
        "dtype": str(lm.dtype).removeprefix("torch."),
    }


def model_provenance(lm: "LanguageModel") -> dict[str, Any]:
    """All that the model adds to a result. Weights are hashed anew, as they may have changed."""
    config = json.loads(lm.hf_model.config.to_json_string(use_diff=False))
    # By order rather than by name, as Transformers renames modules now and then.
    weights = {f"{place:06d}": own for place, own in enumerate(lm.hf_model.parameters())}
    record = {
        "weights": tensor_fingerprint(weights),
        "config": {key: value for key, value in config.items() if key not in _NOT_BEHAVIOUR},
        "tokenizer": fingerprint(sorted(lm.tokenizer.get_vocab().items())),
        "template": asdict(lm._prompter.template),
        "dtype": str(lm.dtype).removeprefix("torch."),
    }
    # What a hook does cannot be known, so work done under one never matches stored work.
    return {**record, "hooks": uuid.uuid4().hex} if lm._points.in_use else record


def check_adapters(lm: "LanguageModel", adapters: Iterable[Adapter]) -> None:
    """Refuse adapters of another base model: by its weights if they are known, else by its name."""
    adapters = list(adapters)
    if not all(isinstance(adapter, Adapter) for adapter in adapters):
        raise WorkbenchError("Adapters must come from a bank, as bank[id] or bank.of(passages).")
    for base in {adapter._base for adapter in adapters}:
        if base.checkpoint and base.checkpoint != checkpoint_id(lm):
            raise WorkbenchError(
                f"These adapters were trained on other weights ({base.name}) than those of {lm.name}."
            )
        if (
            not base.checkpoint
            and base.name
            and PurePath(base.name).name.lower() != PurePath(lm.name).name.lower()
        ):
            raise WorkbenchError(
                f"These adapters name {base.name} as their base model, not {lm.name}. If that is the "
                "same model, open them with check_base=False."
            )
