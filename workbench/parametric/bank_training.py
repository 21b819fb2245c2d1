"""Train a LoRA adapter for each passage, many at a time, into a resumable bank."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from workbench.core import workers
from workbench.core.errors import WorkbenchError, check_counts, preview, warn
from workbench.core.files import PathLike
from workbench.core.identity import fingerprint
from workbench.core.progress import note, progress_bar
from workbench.data.dataset import as_dataset
from workbench.data.records import Example, Passage
from workbench.lm.internals import (
    prompter_of,
)
from workbench.lm.lora import Base
from workbench.lm.model import LanguageModel, check_lm
from workbench.lm.model_identity import KnownBase
from workbench.lm.prompts import Encoded
from workbench.lm.trained_on import changed_prompts
from workbench.parametric.augmentation import checked_pairs
from workbench.parametric.bank import Bank
from workbench.parametric.bank_files import open_shards, shard_paths, write_shard
from workbench.parametric.bank_settings import BankSettings, bank_settings, lists_bank_settings
from workbench.parametric.cohort import count_tokens, train_cohort
from workbench.parametric.samples import schedule, training_rows
from workbench.store.contents import REPAIR_ADVICE, DamagedFileError, interpreting
from workbench.store.folders import OpenFolder, writing
from workbench.store.matching import check_same_inputs
from workbench.store.outdated import mixing_error, warn_of_changes


@lists_bank_settings
def parameterize(
    lm: LanguageModel,
    data: Iterable[Example] | Iterable[Passage],
    *,
    out: PathLike | None = None,
    preset: str = "cpu",
    seed: int = 0,
    together: int = 16,
    **settings: Any,
) -> Bank:
    """Train a small LoRA adapter for each passage, as parametric RAG (P-RAG) does.

    An adapter updates the model's feed-forward layers, and the model itself is not changed. It is
    trained on its passage's rewrites and question-answer pairs. A passage without pairs is trained
    as plain text, which is weaker; `wb.adapters.augment` writes some.

    Args:
        lm: The language model, from `wb.load_model`.
        data: Examples, whose passages are used, or `wb.Passage` objects. With examples, any
            training pair that asks one of their questions is dropped.
        out: A folder to keep the adapters in. An interrupted call resumes there, and a later call
            with other passages and the same settings adds to it. Without one, they are temporary.
        preset: "cpu" is short enough for a laptop. "paper" has P-RAG's settings.
        seed: Fixes the initial factors, which all adapters share, and the order of the samples.
        together: How many adapters share a batch. It changes speed and memory, but not the result.
        **settings: Any of the keyword arguments below, which override the preset.

    Returns:
        A `Bank`, which maps each passage's id to its adapter.

    Example:
        >>> people = wb.load_data("demo")[:4]
        >>> bank = wb.parameterize(lm, people, rank=4, steps=2)
        >>> len(bank) == len(people.passages)
        True
    """
    check_lm(lm)
    check_counts(together=together)
    return train_bank(
        lm,
        *_passages_and_questions(data),
        bank_settings(preset, seed, settings),
        out,
        together=together,
    )


def train_bank(
    lm: LanguageModel,
    passages: Sequence[Passage],
    questions: Iterable[str],
    settings: BankSettings,
    out: PathLike | None,
    *,
    together: int = 16,
) -> Bank:
    passages, pair_note = checked_pairs(passages, questions)
    base, ids = KnownBase.of(lm), [passage.id for passage in passages]
    with workers.together():
        check_same_inputs(lambda: {"passages": fingerprint(list(passages)), "together": together})
        with writing(out, "bank", {"settings": settings, "model": lm}) as folder:
            warn_of_changes(folder.path, "bank", changed_prompts(folder.manifest, lm))
            stored = workers.on_main(lambda: _stored_passages(folder, base))
            if changed := [
                passage.id for passage in passages if stored.get(passage.id, passage) != passage
            ]:
                raise WorkbenchError(
                    f"{folder.path} holds adapters for {preview(changed)} that were trained on other text or "
                    "augmentation. Nothing was changed: choose another folder."
                )
            listed, whole = folder.manifest["ids"] if folder.complete else [], {*stored, *ids}
            if missing := [key for key in listed if key not in stored]:
                folder.begin_repair(f"The shards of {preview(missing)} are missing.")
            if pending := [passage for passage in passages if passage.id not in stored]:
                if changes := changed_prompts(folder.manifest, lm, of_ids=True):
                    raise mixing_error(folder.path, changes)
                folder.record_libraries()
                _train_into(folder.path, lm, pending, settings, together, pair_note)
            if lost := [key for key in listed if key not in whole]:
                warn(
                    f"{folder.path} has lost its adapters for {preview(lost)}, as a shard is missing or damaged. "
                    "Parameterize those passages again."
                )
            known = [key for key in listed if key in whole]
            held = list(dict.fromkeys([*known, *ids, *stored]))
            if pending or held != listed:
                folder.update(complete=True, base=base.record(), ids=held)
        return open_shards(shard_paths(folder.path), base, order=ids, keep_alive=folder)


def _train_into(
    folder: Path,
    lm: LanguageModel,
    passages: Sequence[Passage],
    settings: BankSettings,
    together: int,
    pair_note: str,
) -> None:
    pending = sorted(passages, key=lambda passage: -len(passage.text))
    plans = {passage.id: _plan(lm, passage, settings) for passage in pending}
    cut = sum(any(item.evidence_cut for item in plan) for plan in plans.values())
    note(
        f"Training {len(pending):,} adapters on {count_tokens(plans.values()):,} tokens; "
        f"{cut} passages are cut. {pair_note}"
    )

    # Whole cohorts are dealt out, so that the shards are the same for any number of processes.
    cohorts = [pending[start : start + together] for start in range(0, len(pending), together)]

    def train(assigned: Sequence[list[Passage]]) -> Iterator[None]:
        tokens = count_tokens(plans[passage.id] for cohort in assigned for passage in cohort)
        with progress_bar(tokens, "Training adapters", "token") as bar:
            for cohort in assigned:
                trained = train_cohort(lm, [plans[passage.id] for passage in cohort], settings, bar)
                write_shard(folder, cohort, *trained)
                yield

    list(workers.share(cohorts, train))


def _passages_and_questions(data: Iterable[Any]) -> tuple[list[Passage], list[str]]:
    items = list(data) if isinstance(data, Iterable) else [data]
    questions = []
    if not all(isinstance(item, Passage) for item in items):
        examples = as_dataset(items)
        items, questions = (
            [passage for example in examples for passage in example.passages],
            [example.question for example in examples],
        )
    if not items:
        raise WorkbenchError(
            "There are no passages to train on. Attach some with wb.retrieve_passages(data, pool=...)."
        )
    by_id: dict[str, Passage] = {}
    for passage in items:
        if by_id.setdefault(passage.id, passage).text != passage.text:
            raise WorkbenchError(f"Two different passages have the id {passage.id!r}.")
    return list(by_id.values()), questions


def _stored_passages(folder: OpenFolder, base: Base) -> dict[str, Passage]:
    stored: dict[str, Passage] = {}
    for path in shard_paths(folder.path):
        try:
            with interpreting(path):
                stored |= open_shards([path], base).passages
        except DamagedFileError as error:
            folder.begin_repair(str(error).removesuffix(REPAIR_ADVICE))
            # Its passages are trained again when asked for.
            path.replace(path.with_suffix(".damaged"))
    return stored


def _plan(lm: LanguageModel, passage: Passage, settings: BankSettings) -> list[Encoded]:
    rows = training_rows(passage, settings.max_passage_tokens)
    encoded = {row: prompter_of(lm).encode(row) for row in rows}
    return [
        encoded[row]
        for row in schedule(rows, settings.steps or settings.epochs * len(rows), settings.seed)
    ]
