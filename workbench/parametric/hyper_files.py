"""A hypernetwork on disk: its weights, with all that is needed to build the network again."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from workbench.core.errors import WorkbenchError, check_choice, check_counts
from workbench.core.files import PathLike
from workbench.lm.model import LanguageModel
from workbench.lm.trained_on import changed_prompts, model_record, stored_model
from workbench.parametric.factor_networks import FORMS, Target
from workbench.parametric.hypernetwork import Hypernetwork
from workbench.parametric.merging import MERGE_RULES
from workbench.store.contents import (
    interpreting,
    read_arrays,
    read_notes,
    read_table,
    write_arrays,
    write_table,
)
from workbench.store.folders import OpenFolder
from workbench.store.manifest import read_manifest, stored_kind
from workbench.store.outdated import UNFIT_HYPERNETWORK, is_from_first_release, warn_of_changes

_WEIGHTS = "weights.safetensors"
_HISTORY = "history.parquet"


def store_hypernetwork(result: Hypernetwork, folder: OpenFolder) -> None:
    notes = {
        "targets": {module: target._asdict() for module, target in result._network.targets.items()},
        "text_hashes": sorted(result._seen),
    }
    write_table(folder.path / _HISTORY, result.history)
    write_arrays(folder.path / _WEIGHTS, result._weights(), notes)
    folder.update(complete=True, model=model_record(result.lm))


def load_hypernetwork(path: PathLike, *, lm: LanguageModel | None = None) -> Hypernetwork:
    """Reopen a hypernetwork that `train_hypernetwork` stored. Its bank is not needed.

    Args:
        path: The folder that was given as `out`.
        lm: The language model that it was trained for, if that is already loaded or has moved. By
            default it is loaded by its stored name.

    Returns:
        The `Hypernetwork`.

    Example:
        >>> bank = wb.parameterize(lm, wb.load_data("demo")[:4], steps=2)
        >>> trained = wb.adapters.train_hypernetwork(lm, bank, warmup_steps=5, steps=1, out="hyper")
        >>> network = wb.adapters.load_hypernetwork("hyper", lm=lm)
        >>> network.adapters([wb.Passage("emma", "Austen wrote Emma.")]).ids
        ['emma']
    """
    folder = Path(path).expanduser()
    manifest = read_manifest(folder, "hypernetwork")
    lm = stored_model(folder, manifest, lm)
    warn_of_changes(folder, "hypernetwork", changes_in(manifest, lm))
    return read_hypernetwork(folder, manifest, lm)


def changes_in(manifest: Mapping[str, Any], lm: LanguageModel) -> list[str]:
    return [*changed_prompts(manifest, lm), *[UNFIT_HYPERNETWORK] * is_from_first_release(manifest)]


def stored_form(out: PathLike | None) -> str | None:
    """The form of what a folder of release 0.1.0 holds, so that the call which made it reopens it."""
    if out is None or stored_kind(folder := Path(out).expanduser()) != "hypernetwork":
        return None
    manifest = read_manifest(folder, "hypernetwork", finished=False)
    return "0.1.0" if is_from_first_release(manifest) else None


def read_hypernetwork(folder: Path, manifest: Mapping[str, Any], lm: LanguageModel) -> Hypernetwork:
    settings, path = manifest["identity"]["settings"], folder / _WEIGHTS
    check_choice("stored merge rule", settings["merge"], MERGE_RULES)
    check_choice("stored form", settings.get("form"), FORMS)
    check_counts(max_passage_tokens=settings["max_passage_tokens"])
    weights, notes = read_arrays(path), read_notes(path)
    # Without memory, until the stored sizes are known to be those of the stored weights.
    with interpreting(path), torch.device("meta"):
        network = FORMS[settings["form"]](
            {module: _target(**form) for module, form in notes["targets"].items()}, lm.width
        )
        result = Hypernetwork(
            lm, network, notes["text_hashes"], settings["max_passage_tokens"], settings["merge"]
        )
    if {name: array.shape for name, array in weights.items()} != {
        name: value.shape for name, value in network.state_dict().items()
    }:
        # Not as damage, which training would repair by replacing them.
        raise WorkbenchError(
            f"The weights in {folder} do not fit the hypernetwork that it describes. Nothing was "
            "changed: restore it from a copy, or choose another folder."
        )
    network.to_empty(device=lm.device)
    result._adopt(weights, read_table(folder / _HISTORY))
    return result


def _target(inputs: int, outputs: int, rank: int, scale: float) -> Target:
    check_counts(inputs=inputs, outputs=outputs, rank=rank)
    return Target(inputs, outputs, rank, float(scale))
