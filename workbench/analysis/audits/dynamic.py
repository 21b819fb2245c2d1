"""DyP-RAG's adapters for a whole bank, none from a hypernetwork that saw the passage's article."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from workbench.analysis.measures.donors import articles
from workbench.analysis.questions.adapter_similarity import adapter_similarity
from workbench.core.progress import note
from workbench.lm.internals import with_main_key
from workbench.lm.model import LanguageModel
from workbench.parametric.bank import Bank
from workbench.parametric.bank_settings import BankSettings
from workbench.parametric.hyper_training import train_hypernetwork
from workbench.parametric.hypernetwork import error_of_the_mean


@dataclass(frozen=True)
class Dynamic:
    """`cosine` is the mean between the updates that one hypernetwork makes, `error` its relative error.

    `error_of_mean` is that of its training adapters' mean, which knows nothing of a passage.
    """

    bank: Bank
    cosine: float | None
    bytes: int
    error: float
    error_of_mean: float

    @property
    def note(self) -> str:
        return (
            f"On passages that it never saw, the hypernetwork's updates have a squared error of "
            f"{self.error:.0%} of the trained updates' squared norm. The mean of the adapters that "
            f"it was trained on has {self.error_of_mean:.0%}, and no adapter 100%. Only an error under "
            "the mean's shows that it has learned anything from the passage. It was trained on about "
            f"{len(self.bank) // 2:,} passages, and DyP-RAG's on thousands."
        )


def cross_fitted(
    lm: LanguageModel, bank: Bank, steps: int, merge: str, settings: BankSettings, folder: Path
) -> Dynamic:
    """Two hypernetworks, each trained on half of the articles, make the other half's adapters."""
    note("Training the hypernetwork, once on each half of the articles.")
    passages = list(bank.passages.values())
    names = np.random.default_rng(settings.seed).permutation(sorted(articles(passages)))
    halves = [
        [one for one in passages if articles([one]) <= set(names[side::2])] for side in range(2)
    ]
    banks, errors, form = [], [], None
    for side, (trained, judged) in enumerate((halves, halves[::-1])):
        texts = {passage.text for passage in judged}
        known = [passage for passage in trained if passage.text not in texts]
        network = train_hypernetwork(
            lm,
            bank,
            passages=known,
            steps=steps,
            merge=merge,
            max_passage_tokens=settings.max_passage_tokens,
            seed=settings.seed,
            out=folder / f"hypernetwork-{side}",
            form=form,
        )
        # In a folder that release 0.1.0 began, the second half follows the first.
        form = network.form
        banks.append(network.adapters(judged))
        errors.append(
            [network.relative_error(bank, judged), error_of_the_mean(bank, known, judged)]
        )
    cosines = [
        adapter_similarity(half, text_encoder=None).table["mean"][0]
        for half in banks
        if len(half) > 1
    ]
    adapters = [with_main_key(adapter) for half in banks for adapter in half.values()]
    return Dynamic(
        Bank(adapters, passages, merge_rule=merge),
        float(np.mean(cosines)) if cosines else None,
        network.bytes,
        *np.mean(errors, axis=0).tolist(),
    )
