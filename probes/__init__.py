"""Probes over plain arrays: estimators, and sweeps over sites with honest statistics."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from probes._estimators import (
        LogisticProbe,
        MassMeanProbe,
        MLPProbe,
        RidgeProbe,
        RidgeRegressionProbe,
        load_probe,
    )
    from probes._result import Sweep
    from probes._sweep import sweep

__all__ = [
    "LogisticProbe",
    "MLPProbe",
    "MassMeanProbe",
    "RidgeProbe",
    "RidgeRegressionProbe",
    "Sweep",
    "load_probe",
    "sweep",
]


def __getattr__(name: str) -> Any:
    # Importing pandas and scikit-learn takes seconds, so it waits for the first use.
    if name not in __all__:
        raise AttributeError(f"module 'probes' has no attribute {name!r}")
    module = {"sweep": "_sweep", "Sweep": "_result"}.get(name, "_estimators")
    return getattr(import_module(f"probes.{module}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
