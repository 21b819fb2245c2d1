"""Train a LoRA adapter for each passage, many at a time, into a resumable bank."""

import time
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, fields, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from torch.nn.functional import cross_entropy

from workbench.data.dataset import as_dataset
from workbench.data.records import Example, Passage
from workbench.errors import WorkbenchError, check_choice, check_counts, check_rates, preview
from workbench.files import PathLike
from workbench.lm.adapters import Adapter, Base, Factors
from workbench.lm.batching import plan_batches
from workbench.lm.layout import Layout
from workbench.lm.model import LanguageModel, check_lm
from workbench.lm.prompts import Encoded
from workbench.parametric.augmentation import checked_pairs
from workbench.parametric.bank import Bank
from workbench.parametric.bank_files import open_shards, shard_paths, write_shard
from workbench.parametric.losses import all_token_logits, training_budget
from workbench.parametric.samples import schedule, training_rows
from workbench.progress import note, progress_bar
from workbench.store.contents import DamagedFileError, read_notes
from workbench.store.manifest import writing


@dataclass(frozen=True, kw_only=True)
class BankSettings:
    """The defaults are the "cpu" preset. A step is one sample; `steps=None` runs whole `epochs`."""

    seed: int = 0
    rank: int = 2
    alpha: float = 32.0
    learning_rate: float = 1e-3
    weight_decay: float = 0.01
    steps: int | None = 8
    epochs: int = 2
    max_passage_tokens: int = 256

    def __post_init__(self) -> None:
        check_counts(
            rank=self.rank or 0,
            steps=self.steps,
            epochs=self.epochs or 0,
            max_passage_tokens=self.max_passage_tokens or 0,
        )
        check_counts(minimum=0, seed=self.seed)
        check_rates(self.weight_decay, learning_rate=self.learning_rate, alpha=self.alpha)


def bank_settings(preset: str, seed: int, overrides: dict[str, Any]) -> BankSettings:
    check_choice("preset", preset, ("cpu", "paper"))
    for name in overrides:
        check_choice("setting", name, [field.name for field in fields(BankSettings)][1:])
    values: dict[str, Any] = (
        {"learning_rate": 3e-4, "steps": None, "max_passage_tokens": 3000}
        if preset == "paper"
        else {}
    )
    if "epochs" in overrides:
        values["steps"] = None
    return BankSettings(seed=seed, **{**values, **overrides})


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
    """Train P-RAG's adapter for every passage of a data set, or for a list of passages.

    `preset` is "cpu" or "paper", and other keywords override it (docs/parametric.md). `together`
    adapters share each batch, which changes speed and memory but not the result. With `out` the
    bank resumes, and a later call with other passages and the same settings adds to it.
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
    scratch = None if out is not None else TemporaryDirectory(prefix="workbench-bank-")
    base, ids = Base(lm.name, lm.checkpoint_id()), [passage.id for passage in passages]
    with writing(
        scratch.name if scratch else out or ".",
        "bank",
        {"settings": asdict(settings), "model": lm.provenance()},
    ) as folder:
        stored = open_shards(_whole_shards(folder.path), base).passages
        if changed := [
            passage.id for passage in passages if stored.get(passage.id, passage) != passage
        ]:
            raise WorkbenchError(
                f"{folder.path} holds adapters for {preview(changed)} that were trained on other text or augmentation. "
                "Nothing was changed: choose another folder."
            )
        pending = sorted(
            (passage for passage in passages if passage.id not in stored),
            key=lambda passage: -len(passage.text),
        )
        plans = [_plan(lm, passage, settings) for passage in pending]
        if pending:
            cut = sum(any(item.evidence_cut for item in plan) for plan in plans)
            note(
                f"Training {len(pending):,} adapters on {_tokens(plans):,} tokens; {cut} passages are cut. {pair_note}"
            )
        with progress_bar(_tokens(plans), "Training adapters", "token") as bar:
            for start in range(0, len(pending), together):
                cohort = slice(start, start + together)
                write_shard(
                    folder.path, pending[cohort], *_train_cohort(lm, plans[cohort], settings, bar)
                )
        whole = {*stored, *ids}
        known = [key for key in folder.manifest.get("ids", []) if key in whole]
        folder.update(
            complete=True, base=asdict(base), ids=list(dict.fromkeys([*known, *ids, *stored]))
        )
    return open_shards(shard_paths(folder.path), base, order=ids, keep_alive=scratch)


def ffn_layout(lm: LanguageModel, settings: BankSettings) -> Layout:
    return Layout.of(lm, (*lm.family.ffn_inputs, lm.family.ffn_down), settings.rank, settings.alpha)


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


def _whole_shards(folder: Path) -> list[Path]:
    for path in shard_paths(folder):
        try:
            read_notes(path)
        except DamagedFileError:
            path.replace(
                path.with_suffix(".damaged")
            )  # Its passages are trained again when asked for.
    return shard_paths(folder)


def _plan(lm: LanguageModel, passage: Passage, settings: BankSettings) -> list[Encoded]:
    rows = training_rows(passage, settings.max_passage_tokens)
    encoded = {row: lm.prompter.encode(row) for row in rows}
    return [
        encoded[row]
        for row in schedule(rows, settings.steps or settings.epochs * len(rows), settings.seed)
    ]


def _tokens(plans: Iterable[Iterable[Encoded]]) -> int:
    return sum(len(item.prompt) + len(item.answer) for plan in plans for item in plan)


@torch.enable_grad()
def _train_cohort(
    lm: LanguageModel, plans: Sequence[Sequence[Encoded]], settings: BankSettings, bar: Any
) -> tuple[list[Factors], list[dict[str, float]]]:
    """Each adapter sees only its own row's loss, and has its own optimiser state and step count."""
    began, layout = time.perf_counter(), ffn_layout(lm, settings)
    start = layout.initial(settings.seed).to(lm.device)
    vectors = [start.clone().requires_grad_() for _ in plans]
    optimizer = torch.optim.AdamW(
        vectors, lr=settings.learning_rate, weight_decay=settings.weight_decay
    )
    losses: list[list[float]] = [[] for _ in plans]
    for step in range(max(map(len, plans))):
        owners = [owner for owner, plan in enumerate(plans) if step < len(plan)]
        optimizer.zero_grad(set_to_none=True)
        for places in plan_batches([plans[owner][step] for owner in owners], training_budget(lm)):
            chosen = [owners[place] for place in places]
            items = [
                with_factors(plans[owner][step], str(owner), layout.factors(vectors[owner]))
                for owner in chosen
            ]
            logits, targets, by_row = all_token_logits(lm, items)
            loss = by_row @ cross_entropy(logits, targets, reduction="none")
            if not loss.isfinite().all():
                raise WorkbenchError(
                    f"The loss became NaN or infinite at step {step}. Lower learning_rate."
                )
            loss.sum().backward()
            for owner, value in zip(chosen, loss.tolist(), strict=True):
                losses[owner].append(value)
            bar.update(_tokens([items]))
        optimizer.step()
    seconds = (time.perf_counter() - began) / len(plans)
    records = [
        {
            "steps": len(own),
            "first_loss": own[0],
            "last_loss": own[-1],
            "seconds": seconds,
            "cut": any(item.evidence_cut for item in plan),
        }
        for own, plan in zip(losses, plans, strict=True)
    ]
    return [layout.factors(vector.detach()) for vector in vectors], records


def with_factors(item: Encoded, key: str, factors: Factors) -> Encoded:
    """The item under factors that are being trained. `key` need only be distinct within the batch."""
    return replace(
        item, row=replace(item.row, adapters=(Adapter.holding(key, key, factors, Base()),))
    )
