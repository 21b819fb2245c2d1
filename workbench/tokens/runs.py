"""Train a soft-token model, and keep or reopen the run."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from workbench.core import workers
from workbench.core.errors import WorkbenchError, check_choice, preview
from workbench.core.files import PathLike
from workbench.core.hub import cached_revision, revision_advice
from workbench.core.progress import note
from workbench.data.dataset import Dataset, Splits
from workbench.data.embeddings import load_text_encoder
from workbench.data.evidence import evidence_named
from workbench.data.example_tables import examples_from_table, examples_to_table
from workbench.data.records import Example
from workbench.lm.internals import prompter_of
from workbench.lm.model import LanguageModel, check_lm
from workbench.lm.trained_on import changed_prompts, model_record, stored_model
from workbench.store import contents
from workbench.store.contents import interpreting
from workbench.store.folders import OpenFolder, writing
from workbench.store.manifest import MANIFEST, read_manifest
from workbench.store.matching import check_same_inputs, differences, encoder_outputs, same_outputs
from workbench.store.outdated import TRIMMED, is_from_first_release, mixing_error, warn_of_changes
from workbench.store.upgrades import UNRECORDED
from workbench.tokens.answer_loss import assist, dismiss_assistants
from workbench.tokens.earlier_forms import with_stored_form
from workbench.tokens.methods.known_methods import METHODS
from workbench.tokens.plugins import ROLES, OwnModules, split_own_modules
from workbench.tokens.presets import resolve_settings
from workbench.tokens.settings import AMAR_METHODS, OWN_MODULE, Settings
from workbench.tokens.trained_model import GraphModel, recipe_of
from workbench.tokens.trainer import Trainer, token_measures, validation_examples
from workbench.tokens.training_data import (
    checked_splits,
    long_answers,
    warn_of_long_answers,
    warn_of_long_passages,
)
from workbench.tokens.training_help import lists_training_settings

_CHECKPOINT = "checkpoint.safetensors"


@lists_training_settings
def train(
    method: str,
    lm: LanguageModel,
    data: Iterable[Example] | Splits,
    *,
    out: PathLike | None = None,
    text: bool = True,
    preset: str = "cpu",
    seed: int = 0,
    **settings: Any,
) -> GraphModel:
    """Train a network that turns an example's evidence into a soft token for a language model.

    A soft token is a vector that the model reads as if it were a word. The model's own weights stay
    frozen, and the loss is that of the right answer. The weights that do best on the validation
    split are kept.

    Args:
        method: How the token is made.

            - "g-retriever": a graph network's node states, pooled and projected.
            - "two-stage": the same, with the graph network trained beforehand and then frozen.
            - "age": node states that are reconstructed from a few key nodes.
            - "amar" and "age-amar": retrieved entities, relations and triples, gated by the
              question.
            - "grasp": a token for each entity, from attention along the edges.
            - "grounded": the nodes that the question leads to. This method is our own.
            - "passage-token": each passage's sentence embedding, projected, after xRAG.
            - "constant" and "question-only": baselines that never see the evidence.

        lm: The language model, from `wb.load_model`.
        data: The examples, which are split by group with `seed`. To choose the split, pass the
            result of `data.split(...)`.
        out: A folder for the run. If you repeat the call, an interrupted run resumes there and a
            finished one is reopened. Without one, nothing is stored.
        text: Also put the evidence in the prompt as text, as G-Retriever does. With False, the
            token has to carry it alone.
        preset: "cpu" is small and short enough for a laptop. "paper" has the published sizes.
        seed: Fixes the split, the initial weights and the order of the examples.
        **settings: Any of the keyword arguments below, which override the preset. One that the
            method does not have is refused.

    Returns:
        The trained model, for `wb.audit`, `wb.capture`, `wb.explore` and `wb.tracing`. It has
        `tokens(examples)`, `splits`, `settings`, `history` and `plot()`.

    Example:
        Five steps are for a first try. Leave `max_steps` out to train in earnest.

        >>> model = wb.train("g-retriever", lm, data, text=False, pooler="topk", max_steps=5)
        >>> model.history[["step", "validation_loss", "cosine"]]
    """
    check_choice("method", method, METHODS)
    named, modules = split_own_modules(settings)
    with workers.together():
        named = with_stored_form(method, named, out)
        model = untrained_model(
            resolve_settings(method, preset, text, seed, named), lm, data, modules
        )
        fit(model, out)
    return model


def untrained_model(
    settings: Settings,
    lm: LanguageModel,
    data: Iterable[Example] | Splits,
    modules: OwnModules | None = None,
) -> GraphModel:
    """Check everything that can be checked before any time is spent or any file written."""
    check_lm(lm)
    evidence = evidence_named(settings.evidence)
    splits = checked_splits(data, evidence, settings.seed)
    warn_of_long_answers(lm, splits, evidence, settings.max_answer_tokens)
    encoder = load_text_encoder(settings.text_encoder)
    if settings.method == "passage-token":
        warn_of_long_passages(encoder, splits)
        if settings.text:
            note(
                "The passages are also in the prompt as text, so the token has little to add. "
                "xRAG's setting is text=False (--no-text)."
            )
    if settings.method in AMAR_METHODS and settings.text:
        note("The graph is also in the prompt as text. AMAR's setting is text=False (--no-text).")
    if (settings.method, settings.form) == (
        "two-stage",
        "published",
    ) and settings.width != encoder.width:
        note(
            f"The published form aligns the encoder's output itself, which needs width={encoder.width}. "
            "At this width it gets a learned head."
        )
    return GraphModel(lm, settings, splits, encoder, modules)


def fit(model: GraphModel, out: PathLike | None) -> None:
    """In a launch the main process trains, the others assist it, and all end with its weights."""
    with workers.together():
        if out is None:
            check_same_inputs(lambda: recipe_of(model))
            _lead_or_assist(model, lambda: Trainer(model, None).fit())
            return
        with writing(out, "run", recipe_of(model)) as folder:
            _lead_or_assist(model, lambda: _fit_in(folder, model))


def _lead_or_assist(model: GraphModel, lead: Callable[[], None]) -> None:
    if workers.rank() == 0:
        lead()
        dismiss_assistants()
    else:
        assist(model)
    if workers.count() > 1:
        _adopt(model, *workers.on_main(lambda: (_weights(model), model.history)))


def _fit_in(folder: OpenFolder, model: GraphModel) -> None:
    checkpoint = folder.path / _CHECKPOINT

    def restored(path: Path) -> GraphModel:
        # The weights come last: if anything is damaged, training must start from the untrained ones.
        _read_splits(path, folder.manifest)
        _restore(model, path, folder.manifest)
        warn_of_changes(path, "run", _changes(folder.manifest, model))
        return model

    if not folder.complete and (changes := _changes(folder.manifest, model, of_ids=True)):
        raise mixing_error(folder.path, changes)
    if folder.reopen(restored) is None:
        Trainer(model, checkpoint).fit()
        contents.write_arrays(folder.path / "weights.safetensors", _weights(model))
        contents.write_table(folder.path / "history.parquet", model.history)
        for name, part in model.splits._asdict().items():
            contents.write_table(folder.path / f"{name}.parquet", examples_to_table(part))
        data, revision = model.splits.train, cached_revision(model.settings.text_encoder)
        record = {**model_record(model.lm), "text_encoder_revision": revision}
        outputs = model._network_outputs("inference")
        trained = {"trained": {"outputs": outputs}} if outputs else {}
        described = {"name": data.name, "notes": data.notes}
        folder.update(complete=True, model=record, data=described, **trained)
    if not folder.read_only:
        checkpoint.unlink(missing_ok=True)


def _weights(model: GraphModel) -> dict[str, np.ndarray]:
    return {name: value.cpu().numpy() for name, value in model.network.state_dict().items()}


def _adopt(model: GraphModel, weights: dict[str, np.ndarray], history: pd.DataFrame) -> None:
    model.network.load_state_dict({name: torch.tensor(array) for name, array in weights.items()})
    model.history = history


def load_run(
    path: PathLike,
    *,
    lm: LanguageModel | None = None,
    text_encoder: PathLike | None = None,
    **modules: torch.nn.Module,
) -> GraphModel:
    """Reopen a model that `wb.train` stored, with its weights, settings, splits and history.

    Args:
        path: The folder that was given as `out`. After `workbench audit`, it is `model/` in the
            command's folder.
        lm: The language model that it was trained for, if that is already loaded or has moved. By
            default it is loaded by its stored name. A model with other weights is refused.
        text_encoder: The folder of its text encoder, if that has moved.
        **modules: Any `encoder`, `pooler` or `projector` of your own that it was trained with. A
            run holds weights and no code, so it needs these modules again.

    Returns:
        The trained model, as `wb.train` returned it.

    Example:
        >>> trained = wb.train("constant", lm, data, max_steps=5, out="runs/constant")
        >>> wb.load_run("runs/constant", lm=lm).settings.method
        'constant'
    """
    folder = Path(path).expanduser()
    manifest = read_manifest(folder, "run")
    with interpreting(folder / MANIFEST):
        settings = Settings(**manifest["identity"]["settings"])
    # A default in its place would build another network than the one that was trained.
    if lacking := [name for name in vars(settings) if name not in manifest["identity"]["settings"]]:
        raise WorkbenchError(
            f"{folder / MANIFEST} is damaged: its settings lack {preview(lacking)}. Restore it from a copy."
        )
    check_choice("stored method", settings.method, METHODS)
    needed = [role for role in ROLES if getattr(settings, role).startswith(OWN_MODULE)]
    if sorted(modules) != sorted(needed):
        raise WorkbenchError(
            f"{folder} was trained with your own {preview(needed) or 'modules: none'}. "
            "Pass just those, as in encoder=MyEncoder()."
        )
    lm = stored_model(folder, manifest, lm)
    try:
        encoder = load_text_encoder(text_encoder or settings.text_encoder)
    except WorkbenchError as error:
        raise WorkbenchError(
            f"{error} If it has moved, pass its folder as text_encoder=."
        ) from error
    if encoder.weights_id != manifest["identity"]["text_encoder"]:
        raise WorkbenchError(
            f"{folder} was trained with other text-encoder weights than those of {encoder.name}."
            + revision_advice(settings.text_encoder, manifest["model"].get("text_encoder_revision"))
        )
    with interpreting(folder / MANIFEST):
        outputs = manifest["identity"]["outputs"]
        if outputs != UNRECORDED and not same_outputs(
            outputs["text_encoder"], encoder_outputs(encoder)["text_encoder"]
        ):
            raise WorkbenchError(
                f"{encoder.name} has the weights that {folder} was trained with, but gives other "
                "embeddings. Restore its pooling, length limit and tokenizer."
            )
    model = GraphModel(lm, settings, _read_splits(folder, manifest), encoder, modules)
    _restore(model, folder, manifest)
    warn_of_changes(folder, "run", _changes(manifest, model))
    return model


def _changes(manifest: dict[str, Any], model: GraphModel, *, of_ids: bool = False) -> list[str]:
    """How a run of release 0.1.0 differs from one that is trained today."""
    if not is_from_first_release(manifest):
        return []
    changes = changed_prompts(manifest, model.lm, of_ids=of_ids)
    limit = model.settings.max_answer_tokens
    if long_answers(model.lm, model.splits, model._evidence, limit):
        changes.append(
            f"the loss covered whole answers, where it now covers their first {limit} tokens"
        )
    texts = [
        text for example in model.splits.train for text in (example.question, *example.answers)
    ]
    if prompter_of(model.lm).style == "chat" and any(text != text.strip() for text in texts):
        changes.append(TRIMMED)
    return changes


def _read_splits(folder: Path, manifest: dict[str, Any]) -> Splits:
    tables = (contents.read_table(folder / f"{name}.parquet") for name in Splits._fields)
    with interpreting(folder):
        return Splits(
            *(Dataset(examples_from_table(table), **manifest["data"]) for table in tables)
        )


def _restore(model: GraphModel, folder: Path, manifest: dict[str, Any]) -> None:
    weights = contents.read_arrays(folder / "weights.safetensors")
    history = contents.read_table(folder / "history.parquet", ["step", "validation_loss", "kept"])
    shapes = {name: value.shape for name, value in model.network.state_dict().items()}
    if {name: array.shape for name, array in weights.items()} != shapes:
        raise WorkbenchError(
            f"The weights in {folder} do not fit this network. Are your own modules built as they were in training?"
        )
    _adopt(model, weights, history)
    # Format 1 knows a text encoder by its name and weights, but not by its outputs.
    renamed = is_from_first_release(manifest) and (
        model._text_encoder.name != manifest["identity"]["settings"]["text_encoder"]
    )
    if (model._has_own_modules or renamed) and not _gives_stored_outputs(model, folder, manifest):
        raise WorkbenchError(
            f"The weights in {folder} give other tokens than they did in training, so your modules or "
            "the text encoder have changed. Pass the same ones, or choose another folder."
        )


def _gives_stored_outputs(model: GraphModel, folder: Path, manifest: dict[str, Any]) -> bool:
    with interpreting(folder / MANIFEST):
        if "trained" in manifest:
            return not differences(
                manifest["trained"], {"outputs": model._network_outputs("inference")}
            )
        # Format 1 has only the history, with the geometry of the kept weights' tokens.
        kept = model.history[model.history["kept"]].iloc[0]
        now = token_measures(model.stages(validation_examples(model)))
        then = kept[list(now)].to_numpy(dtype=float)
        return np.allclose(list(now.values()), then, rtol=1e-3, atol=1e-5, equal_nan=True)
