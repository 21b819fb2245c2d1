"""Reading torch tensors without importing torch."""

from typing import Any

import numpy as np


def without_tensors(values: Any) -> Any:
    """A tensor as an array, and a list of tensors as a list of arrays. Anything else as it is."""
    if hasattr(values, "detach"):
        tensor = values.detach().cpu()
        # NumPy has no bfloat16, and float32 holds every narrower float exactly.
        narrow = tensor.is_floating_point() and tensor.element_size() < 4
        return np.asarray(tensor.float() if narrow else tensor)
    if isinstance(values, list | tuple) and any(hasattr(item, "detach") for item in values):
        return [without_tensors(item) for item in values]
    return values
