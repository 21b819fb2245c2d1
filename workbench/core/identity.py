"""The one owner of identity, which decides whether stored work may be reused.

Each kind of input says once, in `_identity`, what about it can change a result. A job then lists
its inputs whole, as in {"model": lm, "examples": examples}, and never picks out their parts.
"""

import hashlib
import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import fields, is_dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from xxhash import xxh3_128

if TYPE_CHECKING:
    from torch import Tensor

_fingerprints_of_weights: dict[bytes, str] = {}


def identity_of(value: Any) -> Any:
    """What the value says of itself, or all fields of a dataclass. Containers are followed."""
    if hasattr(type(value), "_identity"):
        return identity_of(value._identity())
    if is_dataclass(value):
        return {field.name: identity_of(getattr(value, field.name)) for field in fields(value)}
    if isinstance(value, Mapping):
        return {key: identity_of(item) for key, item in value.items()}
    return list(map(identity_of, value)) if isinstance(value, list | tuple) else value


def fingerprint(value: object) -> str:
    """A hash of the value's identity. NumPy's numbers count as Python's."""
    return bytes_fingerprint([json.dumps(value, sort_keys=True, default=_for_json).encode()])


def _for_json(value: Any) -> object:
    if hasattr(value, "tolist"):
        return value.tolist()
    if (identity := identity_of(value)) is value:
        raise TypeError(f"A {type(value).__name__} cannot be hashed by its content.")
    return identity


def bytes_fingerprint(chunks: Iterable[bytes | memoryview]) -> str:
    digest = hashlib.sha256()
    for chunk in chunks:
        digest.update(chunk)
    return digest.hexdigest()[:20]


def tensor_fingerprint(tensors: Mapping[str, "Tensor"]) -> str:
    """A hash of every name, shape and value, so that one changed weight changes it."""
    return bytes_fingerprint(_tensor_bytes(tensors))


def weights_fingerprint(weights: Mapping[str, "Tensor"]) -> str:
    """The `tensor_fingerprint` of a whole model, which is asked for again and again.

    Stored work has the SHA-256, which takes seconds. So every byte is first read by a much quicker
    hash, and the SHA-256 is computed only for bytes that this process has not seen before.
    """
    quick = xxh3_128()
    for chunk in _tensor_bytes(weights):
        quick.update(chunk)
    if (seen := quick.digest()) not in _fingerprints_of_weights:
        _fingerprints_of_weights[seen] = tensor_fingerprint(weights)
    return _fingerprints_of_weights[seen]


def _tensor_bytes(tensors: Mapping[str, "Tensor"]) -> Iterator[bytes | memoryview]:
    import torch

    for name in sorted(tensors):
        tensor = tensors[name].detach().cpu().contiguous()
        yield f"{name}{tuple(tensor.shape)}{tensor.dtype}".encode()
        yield tensor.reshape(-1).view(torch.uint8).numpy().data


def sketch(values: Any) -> list[float]:
    """Eight random projections of an array, for outputs that another machine rounds differently."""
    flat = np.nan_to_num(np.asarray(values, dtype=np.float64)).ravel()
    # The legacy generator, whose numbers NumPy promises never to change.
    rng = np.random.RandomState(0)
    return [float(f"{rng.standard_normal(len(flat)) @ flat:.6g}") for _ in range(8)]
