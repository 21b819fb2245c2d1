"""Fit a hypernetwork to a bank: LM loss + 0.01 KL to its outputs + 100 MSE to its factors."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, kl_div

from workbench.core.errors import WorkbenchError
from workbench.core.progress import progress_bar
from workbench.data.records import Passage
from workbench.lm.batching import plan_batches
from workbench.lm.internals import prompter_of
from workbench.lm.lora import Adapter
from workbench.lm.model import LanguageModel
from workbench.lm.prompts import Encoded
from workbench.parametric.cohort import with_factors
from workbench.parametric.factor_networks import Centred, FactorNetwork, Outputs, Published
from workbench.parametric.hypernetwork import Hypernetwork
from workbench.parametric.losses import all_token_logits, training_budget
from workbench.parametric.samples import schedule, training_rows

KL_WEIGHT = 0.01
MSE_WEIGHT = 100.0
# Our form's warm-up works in standardised units, so these suit any bank.
_CENTRED_RATE, _CENTRED_BATCH = 1e-2, 16
_FIRST_FORM_RATE = 3e-4
_HELD_BACK_SHARE, _MOST_HELD_BACK, _CHECK_EVERY = 0.2, 32, 10


@dataclass(frozen=True)
class Schedule:
    steps: int
    warmup_steps: int
    batch_size: int
    learning_rate: float
    seed: int


class Fitting:
    def __init__(
        self,
        result: Hypernetwork,
        passages: Sequence[Passage],
        teachers: Sequence[Adapter],
        plan: Schedule,
    ) -> None:
        self.result, self.network = result, result._network
        self.passages, self.teachers, self.plan = passages, teachers, plan
        self.states = result._states(passages)
        self.rng = np.random.default_rng(plan.seed)
        self.records: list[dict[str, float]] = []

    @torch.enable_grad()
    def run(self) -> None:
        plan, network, everything = self.plan, self.network, np.arange(len(self.passages))
        total = plan.warmup_steps + plan.steps
        with progress_bar(total, "Training the hypernetwork", "step") as bar:
            if isinstance(network, Centred):
                self._warm_up_while_it_helps(network, bar)
            else:
                rate = plan.learning_rate if isinstance(network, Published) else _FIRST_FORM_RATE
                optimizer = self._optimizer(lr=rate)
                for _ in range(plan.warmup_steps):
                    self._step(optimizer, everything, plan.batch_size, joint=False)
                    bar.update()
            optimizer = self._optimizer(lr=plan.learning_rate)
            for _ in range(plan.steps):
                self._step(optimizer, everything, plan.batch_size, joint=True)
                bar.update()
        network.zero_grad()
        if not all(weight.isfinite().all() for weight in network.parameters()):
            raise WorkbenchError(
                "The hypernetwork's weights became NaN or infinite. Lower learning_rate."
            )
        self.result.history = pd.DataFrame(self.records)

    def _optimizer(self, **options: Any) -> torch.optim.AdamW:
        # Fused, a step over these many weights takes a fraction of the time. Release 0.1.0's was not.
        fused = isinstance(self.network, Published)
        return torch.optim.AdamW(self.network.parameters(), fused=fused, **options)

    def _warm_up_while_it_helps(self, network: Centred, bar: Any) -> None:
        """Keep the weights that do best on held-back articles, as it can learn a small bank by heart."""
        network.standardise_by(self.states, (_wanted(network, [one]) for one in self.teachers))
        fitted, held_back = self._held_back_articles()
        # The default epsilon would swamp the gradients of a bank with small factors.
        optimizer = self._optimizer(lr=_CENTRED_RATE, eps=1e-20)
        best, weights = self._error_on(held_back), copy.deepcopy(network.state_dict())
        for step in range(1, self.plan.warmup_steps + 1):
            self._step(optimizer, fitted, _CENTRED_BATCH, joint=False)
            if len(held_back) and (step % _CHECK_EVERY == 0 or step == self.plan.warmup_steps):
                self.records[-1]["held_back_mse"] = error = self._error_on(held_back)
                if error < best:
                    best, weights = error, copy.deepcopy(network.state_dict())
            bar.update()
        if len(held_back):
            network.load_state_dict(weights)

    def _held_back_articles(self) -> tuple[np.ndarray, np.ndarray]:
        """The places of the passages to fit, and of those to check on: none if there are few articles."""
        articles = np.array([passage.title or passage.id for passage in self.passages])
        names = self.rng.permutation(np.unique(articles))
        count = min(int(_HELD_BACK_SHARE * len(names)), _MOST_HELD_BACK)
        held = np.isin(articles, names[:count])
        return np.flatnonzero(~held), np.flatnonzero(held)

    @torch.no_grad()
    def _error_on(self, places: np.ndarray) -> float:
        parts = np.split(places, range(_CENTRED_BATCH, len(places), _CENTRED_BATCH))
        total = sum(len(part) * self._error(part.tolist()).item() for part in parts if len(part))
        return float(total / max(1, len(places)))

    def _error(self, chosen: list[int]) -> Tensor:
        teachers = [self.teachers[index] for index in chosen]
        return factor_error(self.network, self.states[chosen], teachers)

    def _step(
        self, optimizer: torch.optim.Optimizer, among: np.ndarray, size: int, *, joint: bool
    ) -> None:
        chosen = self.rng.permutation(among)[:size].tolist()
        optimizer.zero_grad()
        mse = self._error(chosen)
        (MSE_WEIGHT * mse).backward()
        record = {"step": len(self.records) + 1, "mse": mse.item(), "lm_loss": np.nan, "kl": np.nan}
        if joint:
            items = list(map(self._sample, chosen))
            record |= output_losses(self.result.lm, self.network, self.states[chosen], items)
        optimizer.step()
        self.records.append(record)

    def _sample(self, index: int) -> Encoded:
        """One of the passage's training rows, under its trained adapter. Upstream takes the first."""
        rows = training_rows(self.passages[index], self.result._max_tokens)
        if self.result.form != "published":
            rows = schedule(rows, 1, len(self.records))
        row = replace(rows[0], adapters=(self.teachers[index],))
        return prompter_of(self.result.lm).encode(row)


def _wanted(network: FactorNetwork, teachers: Sequence[Adapter]) -> Outputs:
    factors = [adapter.factors() for adapter in teachers]
    if any(
        {module: (update.a.shape, update.b.shape) for module, update in updates.items()}
        != network.shapes
        for updates in factors
    ):
        raise WorkbenchError("The hypernetwork needs adapters of one rank on the same modules.")
    return network.as_outputs(factors)


def factor_error(network: FactorNetwork, states: Tensor, teachers: Sequence[Adapter]) -> Tensor:
    wanted = [values.to(states) for values in _wanted(network, teachers)]
    return network.error(network(states), wanted)


def output_losses(
    lm: LanguageModel, network: FactorNetwork, states: Tensor, items: Sequence[Encoded]
) -> dict[str, float]:
    """Add the gradients of the LM loss and the KL term. The items carry the bank's adapters."""
    totals = {"lm_loss": 0.0, "kl": 0.0}
    for places in plan_batches(items, training_budget(lm)):
        with torch.no_grad():
            teacher = all_token_logits(lm, [items[place] for place in places])[0].log_softmax(dim=1)
        made = network.as_factors(network(states[places]))
        logits, targets, by_row = all_token_logits(
            lm,
            [
                with_factors(items[place], str(place), factors)
                for place, factors in zip(places, made, strict=True)
            ],
        )
        divergence = kl_div(
            logits.log_softmax(dim=1), teacher, log_target=True, reduction="none"
        ).sum(dim=1)
        lm_loss = (by_row @ cross_entropy(logits, targets, reduction="none")).sum() / len(items)
        # Upstream sums the KL term over a row's positions.
        by_kl = divergence if type(network) is Published else by_row @ divergence
        kl = by_kl.sum() / len(items)
        (lm_loss + KL_WEIGHT * kl).backward()
        totals = {"lm_loss": totals["lm_loss"] + lm_loss.item(), "kl": totals["kl"] + kl.item()}
    return totals
