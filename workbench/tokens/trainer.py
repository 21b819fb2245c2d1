"""The training loop: optimiser steps, validation, early stopping and exact resumption."""

import copy
import math
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from probes import geometry
from workbench.core.errors import WorkbenchError, warn
from workbench.core.progress import progress_bar
from workbench.data.dataset import Dataset
from workbench.data.edited_facts import GraphEditor
from workbench.data.records import Example
from workbench.lm.prefix import remembering_prefixes
from workbench.store.contents import (
    DamagedFileError,
    interpreting,
    read_arrays,
    read_notes,
    write_arrays,
)
from workbench.tokens.answer_loss import Loss, Task, answer_loss
from workbench.tokens.attention import PathAttention
from workbench.tokens.methods.age import Age, collapse_caution
from workbench.tokens.methods.grounded import (
    in_copied_order,
    teach_attention,
    teaching_examples,
    with_some_edited,
)
from workbench.tokens.methods.passage_token import PassageToken, restating_examples
from workbench.tokens.methods.two_stage import TwoStage, pretrain, stage_examples
from workbench.tokens.seeding import seeded
from workbench.tokens.token_model import Stages, pooled, without_padding
from workbench.tokens.trained_model import GraphModel

_SECONDS_BETWEEN_CHECKPOINTS = 120
_MEASURED_GRAPHS = 96


def validation_examples(model: GraphModel) -> Dataset:
    validation, settings = model.splits.validation, model.settings
    return validation.sample(settings.max_validation or len(validation), seed=settings.seed)


def token_measures(stages: Stages) -> dict[str, float]:
    """The history's columns on collapse."""
    tokens = pooled(map(without_padding, stages["soft_token"])).numpy()
    return {
        "cosine": geometry.mean_pairwise_cosine(tokens),
        "residual_ratio": geometry.residual_ratio(tokens),
        "effective_rank": geometry.effective_rank(geometry.singular_values(tokens)),
        **{
            f"cosine_{stage}": geometry.mean_pairwise_cosine(values.numpy())
            for stage, values in stages.items()
            if stage != "soft_token"
        },
    }


class Trainer:
    """Batches depend only on the seed and the step, so a resumed run is the uninterrupted one.

    Steps below 0 are those in which passage-token learns to restate passages.
    """

    def __init__(self, model: GraphModel, checkpoint: Path | None) -> None:
        self.model = model
        self.settings = settings = model.settings
        self.checkpoint = checkpoint
        self.pretrain, self.train = stage_examples(model.splits.train, settings)
        self.steps_per_epoch = math.ceil(len(self.train) / settings.batch_size)
        self.total_steps = settings.epochs * self.steps_per_epoch
        if settings.max_steps is not None:
            self.total_steps = min(self.total_steps, settings.max_steps)
        self.validation = validation_examples(model)
        self.taught = teaching_examples(self.train, settings)
        self.editor = GraphEditor(self.train) if settings.edit_share else None
        from_passages = isinstance(model.network, PassageToken)
        self.task: Task = "distil" if from_passages and settings.kl_weight else "answer"
        self.step = -settings.pretrain_steps if from_passages else 0
        self.optimizer = self._new_optimizer()
        self.recent_losses: list[dict[str, float]] = []
        self.history: list[dict[str, float]] = []
        self.best_weights = copy.deepcopy(model.network.state_dict())
        self.saved_at = time.monotonic()

    def fit(self) -> None:
        """Train, and leave the model with the weights of its best validation."""
        self.model._prepare([*self.model.splits.train, *self.validation])
        self._resume()
        with remembering_prefixes(self.model.lm):
            self._run_steps()
        self.model.network.load_state_dict(self.best_weights)
        self.model.network.eval().zero_grad()
        history = pd.DataFrame(self.history)
        self.model.history = history.assign(kept=history.index == self._best_index())
        if isinstance(self.model.network, Age) and (
            caution := collapse_caution(self.model.history, self.settings.form)
        ):
            warn(caution)

    def _run_steps(self) -> None:
        if not self.history:
            self._pretrain()
            self._validate()
            self._save()
        interval = self.settings.validate_every or self.steps_per_epoch
        with progress_bar(
            self.total_steps, f"Training {self.settings.method}", "step", initial=self.step
        ) as bar:
            while self.step < self.total_steps and not self._out_of_patience():
                self._take_step()
                due = self.step % interval == 0 or self.step == self.total_steps
                if due:
                    self._validate()
                if due or self._long_unsaved():
                    self._save()
                last = self.history[-1]
                bar.set_postfix_str(
                    f"validation {last['validation_loss']:.3f}, cosine {last['cosine']:.4f}",
                    refresh=False,
                )
                bar.update()

    def _new_optimizer(self) -> torch.optim.AdamW:
        settings = self.settings
        return torch.optim.AdamW(
            self.model.network.parameters(),
            lr=settings.pretrain_learning_rate if self.step < 0 else settings.learning_rate,
            betas=(0.9, 0.95 if settings.form == "published" else 0.999),
            weight_decay=settings.weight_decay,
        )

    def _pretrain(self) -> None:
        """The first stage, if the method has one. The history gets the loss of its last tenth."""
        network, settings = self.model.network, self.settings
        if isinstance(network, TwoStage):
            losses = pretrain(network, self.pretrain, self.model._text_encoder, settings)
        elif isinstance(network, PassageToken) and settings.pretrain_steps:
            losses = self._learn_to_restate()
        elif self.taught:
            assert isinstance(network.pooler, PathAttention)
            losses = teach_attention(
                network.pooler, self.taught, self.model._text_encoder, settings
            )
        else:
            return
        self.recent_losses = [{"pretraining": float(np.mean(losses[-max(1, len(losses) // 10) :]))}]

    def _learn_to_restate(self) -> list[float]:
        examples, total = restating_examples(self.train), self.settings.pretrain_steps
        with progress_bar(total, "Learning to restate", "step", initial=total + self.step) as bar:
            while self.step < 0:
                batch = self._batch(examples, total + self.step, self.settings.pretrain_batch_size)
                self._learn_from(batch, "restate", False)
                if self._long_unsaved():
                    self._save()
                bar.update()
        self.optimizer = self._new_optimizer()
        return [losses["train"] for losses in self.recent_losses]

    def _take_step(self) -> None:
        settings = self.settings
        batch = self._batch(self.train, self.step, settings.batch_size)
        # The last number keeps these draws apart from those of the batches.
        rng = np.random.default_rng([settings.seed, self.step, 1])
        text = settings.text and rng.random() >= settings.text_dropout
        if self.editor:
            batch = with_some_edited(batch, self.editor, settings.edit_share, rng)
        self._learn_from(batch, self.task, text)

    def _batch(self, examples: Sequence[Example], step: int, size: int) -> list[Example]:
        epoch, place = divmod(step, math.ceil(len(examples) / size))
        order = np.random.default_rng([self.settings.seed, epoch]).permutation(len(examples))
        return [examples[int(index)] for index in order[place * size : (place + 1) * size]]

    def _learn_from(self, examples: Sequence[Example], task: Task, text: bool) -> None:
        network, device = self.model.network.train(), self.model.lm.device
        if self.taught:
            # Frozen, as the answer loss would only add noise to what it was taught.
            network.get_submodule("pooler").requires_grad_(False).eval()
        self.optimizer.zero_grad()
        with torch.enable_grad(), seeded(self.settings.seed * 1_000_003 + self.step, device):
            stages, method_losses = network(self.model._features(examples, device))
            inputs = {"tokens": stages["soft_token"], **network.shared()}
            # Cut here, so the language model can take the batch in pieces and the encoder whole.
            cut = {name: value.detach().requires_grad_() for name, value in inputs.items()}
            loss = self._loss(examples, cut, task, text)
            passed_on = (
                torch.sum(inputs[name] * value.grad)
                for name, value in cut.items()
                if value.grad is not None
            )
            torch.stack(
                [*passed_on, *map(torch.as_tensor, method_losses.values())]
            ).sum().backward()
        for group in network.loss_groups():
            torch.nn.utils.clip_grad_norm_(group, 1.0)
        self.optimizer.step()
        if task == "distil":
            method_losses["kl"] = loss.kl
        logged = {name: torch.as_tensor(value).item() for name, value in method_losses.items()}
        self.recent_losses.append({"train": loss.nll, **logged})
        self.step += 1

    def _loss(
        self,
        examples: Sequence[Example],
        inputs: dict[str, Tensor],
        task: Task = "answer",
        text: bool | None = None,
    ) -> Loss:
        if self.settings.copy_slots:
            examples = list(map(in_copied_order, examples))
        loss = answer_loss(self.model, examples, inputs, task, text)
        if not math.isfinite(loss.nll + loss.kl):
            where = "while learning to restate" if self.step < 0 else f"at step {self.step}"
            rate = "pretrain_learning_rate" if self.step < 0 else "learning_rate"
            raise WorkbenchError(
                f"The loss became NaN or infinite {where}. Lower {rate}, or load the model with "
                "dtype='float32'."
            )
        return loss

    @torch.no_grad()
    def _validate(self) -> None:
        stages = self.model.stages(self.validation)
        inputs = {"tokens": stages["soft_token"], **self.model.network.shared()}
        # With and without the text, in the shares of training.
        with_text = self.settings.text * (1 - self.settings.text_dropout)
        loss = sum(
            share * self._loss(self.validation, inputs, "answer", text).nll
            for text, share in ((True, with_text), (False, 1 - with_text))
            if share
        )
        record = {
            "step": self.step,
            "train_loss": math.nan,
            **pd.DataFrame(self.recent_losses).mean().add_suffix("_loss"),
            "validation_loss": loss,
            **token_measures(stages),
        }
        if isinstance(network := self.model.network, Age):
            sample = self.validation[:_MEASURED_GRAPHS]
            record |= network.encoder_measures(self.model._features(sample, self.model.lm.device))
        self.history.append(record)
        self.recent_losses = []
        if self._best_index() == len(self.history) - 1:
            self.best_weights = copy.deepcopy(self.model.network.state_dict())

    def _best_index(self) -> int:
        return int(np.argmin([record["validation_loss"] for record in self.history]))

    def _out_of_patience(self) -> bool:
        return len(self.history) - 1 - self._best_index() >= self.settings.patience

    def _long_unsaved(self) -> bool:
        return time.monotonic() - self.saved_at > _SECONDS_BETWEEN_CHECKPOINTS

    def _save(self) -> None:
        if self.checkpoint is None:
            return
        groups = {
            "now": self.model.network.state_dict(),
            "best": self.best_weights,
            **self.optimizer.state_dict()["state"],
        }
        arrays = {
            f"{group}/{name}": value.cpu().numpy()
            for group, values in groups.items()
            for name, value in values.items()
        }
        notes = {"step": self.step, "recent_losses": self.recent_losses, "history": self.history}
        write_arrays(self.checkpoint, arrays, notes)
        self.saved_at = time.monotonic()

    def _resume(self) -> None:
        if self.checkpoint is None:
            return
        try:
            arrays, notes = read_arrays(self.checkpoint), read_notes(self.checkpoint)
        except DamagedFileError:
            return  # Starting from step 0 gives the same result.
        groups: dict[str, dict[str, Any]] = {}
        with interpreting(self.checkpoint):
            self.step, self.history = notes["step"], notes["history"]
            self.recent_losses = notes["recent_losses"]
            for key, array in arrays.items():
                group, name = key.split("/", 1)
                groups.setdefault(group, {})[name] = torch.tensor(array)
            self.model.network.load_state_dict(groups.pop("now"))
            self.best_weights = groups.pop("best")
            self.optimizer = self._new_optimizer()
            state = {int(index): values for index, values in groups.items()}
            self.optimizer.load_state_dict({**self.optimizer.state_dict(), "state": state})
