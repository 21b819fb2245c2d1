"""Train a hypernetwork on a bank, or reopen the one that the same call stored."""

from collections.abc import Callable, Iterable
from typing import Any

import torch

from workbench.core import workers
from workbench.core.arguments import required_count
from workbench.core.errors import WorkbenchError, check_choice, check_counts, check_rates
from workbench.core.files import PathLike
from workbench.core.identity import fingerprint, identity_of
from workbench.data.records import Passage
from workbench.lm.model import LanguageModel, check_lm
from workbench.lm.model_identity import check_adapters
from workbench.parametric.bank import Bank
from workbench.parametric.factor_networks import FORMS, targets_like
from workbench.parametric.hyper_files import (
    changes_in,
    read_hypernetwork,
    store_hypernetwork,
    stored_form,
)
from workbench.parametric.hyper_fitting import Fitting, Schedule
from workbench.parametric.hypernetwork import Hypernetwork
from workbench.parametric.merging import MERGE_RULES
from workbench.store.folders import OpenFolder, writing
from workbench.store.matching import check_same_inputs
from workbench.store.outdated import warn_of_changes


def train_hypernetwork(
    lm: LanguageModel,
    bank: Bank,
    *,
    passages: Iterable[Passage] | None = None,
    steps: int = 12,
    warmup_steps: int = 150,
    batch_size: int = 4,
    learning_rate: float = 1e-4,
    merge: str = "mean",
    max_passage_tokens: int = 256,
    seed: int = 0,
    out: PathLike | None = None,
    form: str | None = None,
) -> Hypernetwork:
    """Train one network to make any passage's adapter, with no training for that passage (DyP-RAG).

    It reads the language model's last hidden state of a passage, and learns to imitate a bank of
    trained adapters. A warm-up fits their factors alone. The steps after it add the language-model
    loss, and the KL divergence from the outputs under the bank's adapters.

    Args:
        lm: The language model that the bank was trained on.
        bank: The adapters to imitate.
        passages: The passages to train on, by default all of the bank's. Leave some out, as it
            makes adapters only for others.
        steps: The number of steps with all three losses.
        warmup_steps: The number of steps before those, which are quick as they run no language
            model.
        batch_size: The number of passages in each of the `steps`.
        learning_rate: The learning rate of the `steps`.
        merge: How its adapters for one question will be combined, by a rule of `wb.adapters.merge`.
            They are so alike that their "sum" overshoots. "average_factors" is DyP-RAG's rule.
        max_passage_tokens: A passage is cut to this many tokens.
        seed: Fixes the initial weights and the batches.
        out: A folder to keep it in. The same call, or `load_hypernetwork`, reopens it.
        form: By default "workbench", our own form, which predicts how an adapter departs from the
            bank's mean. "published" is DyP-RAG's network, whose warm-up also goes by `batch_size`
            and `learning_rate`.

    Returns:
        A `Hypernetwork`, with `adapters(passages)` and `relative_error(bank, passages)`.

    Example:
        >>> people = wb.load_data("demo")[:8]
        >>> bank = wb.parameterize(lm, people, steps=2)
        >>> known, unseen = people.passages[:-3], people.passages[-3:]
        >>> network = wb.adapters.train_hypernetwork(lm, bank, passages=known, steps=1)
        >>> network.relative_error(bank, unseen)
    """
    form = form or workers.on_main(lambda: stored_form(out)) or "workbench"
    check_choice("form", form, FORMS)
    check_lm(lm)
    check_choice("merge rule", merge, MERGE_RULES)
    check_counts(minimum=0, steps=steps, warmup_steps=warmup_steps)
    check_counts(batch_size=batch_size)
    check_rates(0, learning_rate=learning_rate)
    seed = required_count("seed", seed, minimum=0)
    max_passage_tokens = required_count("max_passage_tokens", max_passage_tokens)
    chosen = [
        bank.passages.get(passage.id, passage)
        for passage in (bank.passages.values() if passages is None else passages)
    ]
    if not chosen:
        raise WorkbenchError(
            "The hypernetwork learns from passages' texts: open the bank with passages=."
        )
    bank.of(chosen)  # For its checks only, as it may merge them.
    teachers = [bank[passage.id] for passage in chosen]
    check_adapters(lm, teachers)
    targets = targets_like(teachers[0].factors(), 1.0 if merge == "average_factors" else None)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        network = FORMS[form](targets, lm.width).to(lm.device)
    text_hashes = [fingerprint(passage.text) for passage in chosen]
    result = Hypernetwork(lm, network, text_hashes, max_passage_tokens, merge)
    plan = Schedule(steps, warmup_steps, batch_size, learning_rate, seed)
    settings = {"form": form, "merge": merge, "max_passage_tokens": max_passage_tokens}

    # Scaling by 1.0 makes a weight a float, so that 2 and 2.0 are the same teacher.
    taught = [
        [_texts(passage), *identity_of(adapter.scaled(1.0))]
        for passage, adapter in zip(chosen, teachers, strict=True)
    ]
    identity = {
        "settings": {**vars(plan), **settings},
        "model": lm,
        "bank": fingerprint(taught),
    }

    def fit() -> None:
        Fitting(result, chosen, teachers, plan).run()

    # In a launch the main process trains alone, and all end with its weights.
    with workers.together():
        if out is None:
            check_same_inputs(lambda: identity)
            workers.on_main(fit)
        else:
            with writing(out, "hypernetwork", identity) as folder:
                warn_of_changes(folder.path, "hypernetwork", changes_in(folder.manifest, lm))
                workers.on_main(lambda: _reopen_or_fit(folder, result, fit))
        if workers.count() > 1:
            result._adopt(*workers.on_main(lambda: (result._weights(), result.history)))
    return result


def _texts(passage: Passage) -> list[Any]:
    """Field by field, so that a stored identity outlasts a field that a later release adds."""
    pairs = [[pair.question, pair.answer, pair.full_answer] for pair in passage.pairs]
    return [passage.id, passage.text, passage.title, passage.rewrites, pairs]


def _reopen_or_fit(folder: OpenFolder, result: Hypernetwork, fit: Callable[[], None]) -> None:
    stored = folder.reopen(lambda path: read_hypernetwork(path, folder.manifest, result.lm))
    if stored is None:
        fit()
        store_hypernetwork(result, folder)
    elif stored._network.targets != result._network.targets:
        raise WorkbenchError(
            f"{folder.path} holds a hypernetwork for adapters of another form than the bank's. "
            "Nothing was changed: choose another folder."
        )
    else:
        result._adopt(stored._weights(), stored.history)
