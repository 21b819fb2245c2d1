"""PEFT's LoRA folders, in and out. Neither direction needs the base model."""

import json
import math
import re
from collections.abc import Collection
from functools import partial
from hashlib import file_digest
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save

from workbench.core.errors import WorkbenchError, first_line, preview
from workbench.core.files import PathLike, write_bytes, write_text
from workbench.core.identity import fingerprint
from workbench.lm.factors import LowRank
from workbench.lm.internals import (
    base_of,
)
from workbench.lm.lora import Adapter, Base
from workbench.store.foreign import read_tensors
from workbench.store.pinned import PinnedFile

CONFIG = "adapter_config.json"
_PREFIX = "base_model.model."
_KEY = re.compile(r"(?:base_model\.model\.)?(.+)\.lora_([AB])(?:\.default)?\.weight")
# Each of these makes the adapter something other than an update added to unchanged weights.
_UNSUPPORTED = {
    "use_dora": "DoRA",
    "lora_bias": "a LoRA bias",
    "modules_to_save": "whole retrained modules",
    "trainable_token_indices": "retrained tokens",
    "target_parameters": "LoRA on raw parameters",
    "layer_replication": "replicated layers",
    "alora_invocation_tokens": "activated LoRA",
    "use_qalora": "QA-LoRA",
    "use_bdlora": "block-diagonal LoRA",
    "arrow_config": "Arrow routing",
}
_PLAIN_INITS = (True, False, "gaussian", "eva", "orthogonal")


def read_peft(folder: Path, name: str, *, check_base: bool) -> Adapter:
    config = _read_config(folder)
    files = [folder / f"adapter_model.{suffix}" for suffix in ("safetensors", "bin")]
    path = next((file for file in files if file.is_file()), None)
    if path is None:
        raise WorkbenchError(f"{folder} has {CONFIG} but no adapter_model.safetensors or .bin.")
    file = PinnedFile(path, "wb.load_adapters")
    keys: dict[str, dict[str, str]] = {}
    for key in _tensor_names(path):
        if not (match := _KEY.fullmatch(key)):
            raise WorkbenchError(
                f"{path} holds {key}, which is not a plain LoRA factor, and so is not supported."
            )
        keys.setdefault(match[1], {})[match[2]] = key
    if not keys or any(len(pair) < 2 for pair in keys.values()):
        raise WorkbenchError(f"{path} lacks some of its LoRA factors.")
    with path.open("rb") as stream:
        content = fingerprint([file_digest(stream, "sha256").hexdigest(), config])
    base = Base(str(config.get("base_model_name_or_path") or "")) if check_base else Base()
    return Adapter(name, content, partial(_read_factors, file, keys, config), base)


def write_peft(adapter: Adapter, folder: PathLike) -> Path:
    """Save an adapter as a folder that PEFT loads.

    Args:
        adapter: An adapter of a bank, or one from `merge`.
        folder: Where to write it. A folder that already holds something is refused.

    Returns:
        The folder's path.

    Example:
        >>> bank = wb.parameterize(lm, [wb.Passage("emma", "Austen wrote Emma.")], steps=2)
        >>> folder = wb.adapters.write_peft(bank["emma"], "peft/emma")
        >>> sorted(file.name for file in folder.iterdir())
        ['adapter_config.json', 'adapter_model.safetensors']
    """
    target, factors = Path(folder).expanduser(), adapter.factors()
    if target.is_file() or any(target.glob("*")):
        raise WorkbenchError(
            f"{target} already holds something. Nothing was changed: choose another folder."
        )
    first = next(iter(factors.values()))
    rank, scale = len(first.a), first.scale or 1.0
    tensors = {}
    for module, update in factors.items():
        tensors[f"{_PREFIX}{module}.lora_A.weight"] = update.a
        tensors[f"{_PREFIX}{module}.lora_B.weight"] = update.b * (update.scale / scale)
    ranks = {module: len(update.a) for module, update in factors.items() if len(update.a) != rank}
    config = {
        "peft_type": "LORA",
        "task_type": "CAUSAL_LM",
        "base_model_name_or_path": base_of(adapter).name or None,
        "target_modules": list(factors),
        "r": rank,
        "lora_alpha": scale * rank,
        "rank_pattern": ranks,
        "alpha_pattern": {module: scale * size for module, size in ranks.items()},
        "fan_in_fan_out": all(module.rsplit(".", 1)[1].startswith("c_") for module in factors),
    }
    copies = {
        key: value.detach().cpu().clone(memory_format=torch.contiguous_format)
        for key, value in tensors.items()
    }
    write_bytes(target / "adapter_model.safetensors", save(copies, metadata={"format": "pt"}))
    write_text(target / CONFIG, json.dumps(config, indent=2))
    return target


def _read_config(folder: Path) -> dict[str, Any]:
    try:
        config: dict[str, Any] = json.loads((folder / CONFIG).read_bytes())
        kind = config["peft_type"]
        float(config["lora_alpha"] if kind == "LORA" else 0)
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise WorkbenchError(
            f"{folder / CONFIG} is not a PEFT configuration ({first_line(error)})."
        ) from error
    features = [what for key, what in _UNSUPPORTED.items() if config.get(key)]
    features += [kind] * (kind != "LORA") + ["trained biases"] * (
        config.get("bias", "none") != "none"
    )
    if (start := config.get("init_lora_weights", True)) not in _PLAIN_INITS:
        features.append(f"the {start} initialisation, which changes the base weights")
    if features:
        raise WorkbenchError(
            f"{folder} uses {preview(features)}. Only plain LoRA and rsLoRA are supported."
        )
    return config


def _tensor_names(path: Path) -> list[str]:
    if path.suffix == ".bin":
        return list(read_tensors(path))
    try:
        with safe_open(path, framework="pt") as stored:
            return list(stored.keys())
    except SafetensorError as error:
        raise WorkbenchError(f"{path} is damaged ({first_line(error)}).") from error


def _read_factors(
    file: PinnedFile,
    keys: dict[str, dict[str, str]],
    config: dict[str, Any],
    modules: Collection[str] | None,
) -> dict[str, LowRank]:
    wanted = {module: pair for module, pair in keys.items() if modules is None or module in modules}
    with file.unchanged() as path:
        if path.suffix == ".bin":
            tensors = read_tensors(path)
        else:
            with safe_open(path, framework="pt") as stored:
                tensors = {
                    key: stored.get_tensor(key) for pair in wanted.values() for key in pair.values()
                }
    factors = {}
    for module, pair in wanted.items():
        a, b = tensors[pair["A"]].float(), tensors[pair["B"]].float()
        if (
            a.ndim != 2
            or b.shape[1:] != a.shape[:1]
            or not (a.isfinite().all() and b.isfinite().all())
        ):
            raise WorkbenchError(
                f"In {path}, the factors of {module} do not fit together, or hold NaN."
            )
        patterns = (config.get("alpha_pattern") or {}).items()
        alpha = next(
            (value for key, value in patterns if re.fullmatch(rf"(.*\.)?({key})", module)),
            config["lora_alpha"],
        )
        factors[module] = LowRank(
            a, b, alpha / (math.sqrt(len(a)) if config.get("use_rslora") else len(a))
        )
    return factors
