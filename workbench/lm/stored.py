"""The language model that a stored network was trained on: its record, and finding it again."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from workbench.errors import WorkbenchError, warn
from workbench.hub import revision_advice
from workbench.lm.identity import KnownBase, model_provenance
from workbench.lm.loading import load_model
from workbench.lm.model import LanguageModel, check_lm
from workbench.store.contents import interpreting
from workbench.store.manifest import MANIFEST


def model_record(lm: LanguageModel) -> dict[str, Any]:
    """A manifest's "model"."""
    return {"prompt": lm._prompter.style, **KnownBase.of(lm).record()}


def stored_model(
    folder: Path, manifest: Mapping[str, Any], lm: LanguageModel | None
) -> LanguageModel:
    """`lm`, or else the model that the manifest names, checked to be the one that was trained on."""
    with interpreting(folder / MANIFEST):
        base, prompt = KnownBase.stored(manifest, "model"), manifest["model"]["prompt"]
    if lm is None:
        try:
            lm = load_model(base.name, prompt=prompt)
        except WorkbenchError as error:
            raise WorkbenchError(
                f"{error} If the model of {folder} has moved, load it and pass it as lm=."
                + revision_advice(base.name, base.revision)
            ) from error
    check_lm(lm)
    base.check(lm, f"{folder} was trained")
    if lm._prompter.style != prompt:
        raise WorkbenchError(
            f"{folder} was trained with another prompt: load the model with prompt={prompt!r}."
        )
    then, now = manifest["identity"]["model"], model_provenance(lm)
    if then["dtype"] == now["dtype"] and then.get("weights") != now["weights"]:
        warn(
            f"Some weights of {lm.name} are not those that {folder} was trained on. Were they edited?"
        )
    return lm
