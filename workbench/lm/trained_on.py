"""The language model that a stored network was trained on: its record, and finding it again."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from workbench.core.errors import WorkbenchError, preview, warn
from workbench.core.hub import revision_advice
from workbench.lm.loading import load_model
from workbench.lm.model import LanguageModel, check_lm
from workbench.lm.model_identity import KnownBase, model_provenance
from workbench.lm.peft_models import adapter_state
from workbench.lm.quantised import is_quantised
from workbench.lm.rows import Row
from workbench.store.contents import interpreting
from workbench.store.manifest import MANIFEST, plain
from workbench.store.matching import differences
from workbench.store.outdated import (
    OPEN_REASONING,
    TYPED_START,
    is_from_first_release,
    prompt_changes,
)


def model_record(lm: LanguageModel) -> dict[str, Any]:
    """A manifest's "model"."""
    asked = {"asked_revision": lm._asked_revision} if lm._asked_revision else {}
    return {"prompt": lm._prompter.style, **KnownBase.of(lm).record(), **asked}


def stored_model(
    folder: Path, manifest: Mapping[str, Any], lm: LanguageModel | None
) -> LanguageModel:
    """`lm`, or else the model that the manifest names, checked to be the one that was trained on."""
    with interpreting(folder / MANIFEST):
        base, prompt = KnownBase.stored(manifest, "model"), manifest["model"]["prompt"]
        start_token = manifest["identity"]["model"]["start_token"]
        paths = manifest["identity"]["model"].get("paths")
        asked = manifest["model"].get("asked_revision")
    if lm is None:
        try:
            lm = load_model(
                base.name,
                dtype=base.dtype,
                prompt=prompt,
                start_token=start_token,
                # By its commit, as a branch may have moved since.
                revision=asked and (base.revision or asked),
                paths=paths,
            )
        except WorkbenchError as error:
            raise WorkbenchError(
                f"{error} If the model of {folder} has moved, load it and pass it as lm=."
                + revision_advice(base.name, base.revision)
            ) from error
        lm._asked_revision = asked or ""
        _check_found_by_name(folder, manifest["identity"]["model"], lm)
    check_lm(lm)
    base.check(lm, f"{folder} was trained")
    if lm._prompter.style != prompt:
        raise WorkbenchError(
            f"{folder} was trained with another prompt: load the model with prompt={prompt!r}."
        )
    if lm._prompter.start_token != start_token:
        raise WorkbenchError(
            f"{folder} was trained with another start: load the model with start_token={start_token!r}."
        )
    then, now = dict(manifest["identity"]["model"]), plain(model_provenance(lm))
    if then["dtype"] == now["dtype"] and then.get("weights") != now["weights"]:
        warn(
            f"Some weights of {lm.name} are not those that {folder} was trained on. Were they edited?"
        )
    # Other weights change the outputs too, and have had their own warning.
    said = ["weights", "dtype", "hooks"]
    said += ["outputs"] * (then.get("weights") != now["weights"] or "hooks" in then | now)
    if changed := differences(then | dict.fromkeys(said), now | dict.fromkeys(said)):
        warn(
            f"{lm.name} is not set up as when {folder} was trained. It differs in {preview(changed, 3)}."
        )
    return lm


def _check_found_by_name(folder: Path, identity: Mapping[str, Any], lm: LanguageModel) -> None:
    """A model that the user had adapted or quantised in memory still bears its base model's name."""
    lacks_adapter = "peft" in identity and not adapter_state(lm.hf_model)
    was_quantised = identity.get("config", {}).get("quantization_config")
    if lacks_adapter or (was_quantised and not is_quantised(lm.hf_model)):
        raise WorkbenchError(
            f"{folder} was trained on {lm.name} {'with a PEFT adapter' if lacks_adapter else 'quantised'}, "
            "which its name does not give. Load the model in that way again, and pass it as lm=."
        )


def changed_prompts(
    manifest: Mapping[str, Any], lm: LanguageModel, *, of_ids: bool = False
) -> list[str]:
    """`prompt_changes`, with what its guesses miss or get wrong settled by the model itself."""
    if not is_from_first_release(manifest):
        return []
    guessed = prompt_changes(manifest, of_ids=of_ids)
    changes = [change for change in guessed if change != TYPED_START]
    prompter, question = lm._prompter, "What is it?"
    template = prompter.template
    typed = template.start + template.label + question + template.end
    then = lm.tokenizer(typed, add_special_tokens=False)["input_ids"]
    if prompter.style != "g-retriever" and then != prompter.encode(Row(question=question)).prompt:
        changes.append(TYPED_START if prompter.style == "plain" else OPEN_REASONING)
    return list(dict.fromkeys(changes))
