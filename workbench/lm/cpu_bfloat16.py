"""Whether this CPU has instructions for a model's 16-bit numbers."""

import torch


def is_native() -> bool:
    """Whether this CPU multiplies in bfloat16, and PyTorch makes use of that."""
    onednn = torch.backends.mkldnn
    return bool(onednn.is_available() and onednn.enabled and torch.cpu._is_avx512_bf16_supported())


def is_emulated(device: torch.device, dtype: torch.dtype) -> bool:
    """Whether these are 16-bit numbers on a CPU that is not known to multiply them itself."""
    native = dtype.itemsize >= 4 or (dtype == torch.bfloat16 and is_native())
    return device.type == "cpu" and not native
