"""Open a saved probe of any kind."""

import os
from typing import Any

from probes import _estimators as estimators
from probes._attention import AttentionProbe
from probes._erasure import Leace
from probes._storage import read_probe

_KINDS = (
    *(estimators.RidgeProbe, estimators.RidgeRegressionProbe, estimators.LogisticProbe),
    *(estimators.MassMeanProbe, estimators.MLPProbe, AttentionProbe, Leace),
)


def load_probe(path: str | os.PathLike[str]) -> Any:
    """Open a probe or an eraser that was fitted and saved earlier.

    Args:
        path: The file that `probe.save(path)` wrote.

    Returns:
        The estimator, of the class that was saved, ready to predict or transform.

    Example:
        >>> features = np.array([[0.0], [1.0], [4.0], [5.0]])
        >>> probes.RidgeProbe().fit(features, ["no", "no", "yes", "yes"]).save("probe.safetensors")
        >>> probes.load_probe("probe.safetensors").predict([[6.0]]).tolist()
        ['yes']
    """
    kind, parameters, fitted = read_probe(path)
    if kind == "Sweep":
        raise ValueError(f"{path} holds a whole sweep. Use probes.load_sweep(path).probe.")
    return restored(path, kind, parameters, fitted)


def restored(path: object, kind: str, parameters: dict[str, Any], fitted: dict[str, Any]) -> Any:
    for known in _KINDS:
        if known.__name__ == kind:
            probe = known(**parameters)
            probe.__dict__.update(fitted)
            return probe
    raise ValueError(f"{path} holds an unknown probe, {kind!r}. Upgrade injection-workbench.")
