"""Evidence as soft tokens, made from a graph or from passages."""

import uuid
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from workbench.analysis.channels import token_controls
from workbench.analysis.channels.channel import REAL, SWAP, Channel, RowChange, Subject
from workbench.analysis.channels.heldout import check_model, enough_examples, unseen
from workbench.analysis.channels.token_controls import TokenControls, tokens_in, tokens_of
from workbench.analysis.questions.variety import staged_geometry
from workbench.analysis.questions.verdicts import OtherInputs
from workbench.analysis.results.geometry import Geometry
from workbench.core.errors import preview, unknown_name
from workbench.core.identity import identity_of
from workbench.data.dataset import Dataset, as_dataset
from workbench.data.embeddings import Embed
from workbench.data.evidence import EVIDENCE, GRAPH, Evidence
from workbench.data.records import Example
from workbench.lm.rows import Row
from workbench.tokens.methods.age import collapse_caution
from workbench.tokens.settings import AGE_METHODS
from workbench.tokens.token_model import TokenModel, pooled, traits_of
from workbench.tokens.trained_model import before_training


class Tokens(Channel):
    """Evidence as a trained model's soft tokens, for `wb.examine`.

    Only examples that its training never touched are examined. Its controls are the interventions
    of `wb.audit`, and `none` for no token.

    Args:
        model: A model from `wb.train`, `wb.load_run` or `wb.wrap`.
        text: Whether the example's own evidence is in the prompt as text too. By default, as in
            training. A swap leaves that text in place.

    Example:
        >>> alone = wb.channels.Tokens(model, text=False)
        >>> wb.examine(alone, interventions=["zero_token"]).verdict
    """

    name = "token"
    _quick = ("shuffle_token", "mean_token", "zero_token", "none")
    # Late, since a model that answers with its own function may have none.
    lm = property(lambda self: self._model.lm)  # type: ignore[assignment]
    _known_lm = property(lambda self: self._traits.lm)

    def __init__(self, model: TokenModel, *, text: bool | None = None) -> None:
        check_model(model)
        self._model, self._text = model, model.text if text is None else text
        self._traits, self._training = traits_of(model), model.splits.train
        self.evidence = self._traits.evidence.name
        self._runs_user_code = self._traits.runs_user_code or type(self) is not Tokens

    def rows(self, examples: Sequence[Example], sources: Sequence[Example]) -> list[Row]:
        return self._model.rows(examples, text=self._text, tokens=self._tokens(examples, sources))

    def vectors(self, examples: Sequence[Example], sources: Sequence[Example]) -> np.ndarray:
        return pooled(self._tokens(examples, sources)).numpy()

    def controls(self, examples: Dataset, seed: int) -> TokenControls:
        return TokenControls(self._model, examples, seed)

    def run(self, rows: list[Row], *, max_new_tokens: int) -> pd.DataFrame:
        return self._model.run(rows, max_new_tokens=max_new_tokens)

    def __repr__(self) -> str:
        changed = f", here {'with' if self._text else 'without'} it"
        return repr(self._model) + changed * (self._text != self._model.text)

    def _tokens(self, examples: Sequence[Example], sources: Sequence[Example]) -> list[Tensor]:
        return tokens_of(self._model, self._traits.evidence.swapped(examples, sources))

    def _examinable(self, data: Iterable[Example] | None) -> Dataset:
        model = self._model
        examples = model.splits.test if data is None else unseen(model, as_dataset(data))
        return self._traits.evidence.grouped(examples)

    def _answer_length(self, examples: Dataset) -> int:
        """Enough tokens for the longest gold answer, within reason."""
        if self._traits.answers_itself:
            return 0
        answers = ["|".join(self._traits.evidence.wanted(example)) for example in examples]
        longest = max(map(len, self.lm.tokenizer(answers, verbose=False)["input_ids"]))
        return min(max(longest + 4, 12), 64)

    def _embedder(self) -> Embed:
        return self._traits.text_encoder

    def _geometry(self, subject: Subject) -> Geometry:
        return staged_geometry(self._model, subject.examples)

    def _probed_vectors(self, subject: Subject) -> np.ndarray:
        return pooled(tokens_in(subject.swapped)).numpy()

    def _untrained_vectors(self, subject: Subject) -> np.ndarray | None:
        if type(self) is not Tokens or (untrained := before_training(self._model)) is None:
            return None
        return Tokens(untrained).vectors(subject.examples, subject.sources)

    def _history(self) -> pd.DataFrame:
        return self._model.history

    def _other_inputs(self, subject: Subject) -> OtherInputs:
        """Find out what else the token is made from, by swapping each other field of the examples."""
        examples, real = subject.examples, tokens_in(subject.real)

        def same(tokens: list[Tensor]) -> bool:
            return all(map(torch.equal, real, tokens))

        def changes_them(field: str | None) -> bool:
            changed = [
                replace(example, **({field: getattr(source, field)} if field else {}))
                for example, source in zip(examples, subject.sources, strict=True)
            ]
            try:
                return not same(tokens_of(self._model, changed))
            except Exception:  # A user's function need not cope with these examples.
                return False

        varies = len(pooled(real).unique(dim=0)) > 1
        fields = [field for field in (*EVIDENCE, "question") if field != self.evidence and varies]
        if not self._runs_user_code:
            fields = [field for field in fields if field in self._traits.reads]
        else:
            # A function that draws random numbers would seem to read every field.
            fields = [] if changes_them(None) else list(filter(changes_them, fields))
        return OtherInputs(varies and same(tokens_in(subject.swapped)), tuple(fields))

    def _cautions(self, subject: Subject) -> Iterator[str]:
        examples, model, evidence = subject.examples, self._model, subject.evidence
        if not model.history.empty and model.history["kept"].iloc[0]:
            taught = ", but for its attention" * bool(self._traits.settings.get("teach_attention"))
            yield f"Training never lowered the validation loss, so this is the untrained token{taught}."
        settings = self._traits.settings
        if (
            settings.get("method") in AGE_METHODS
            and "form" in settings
            and (caution := collapse_caution(model.history, settings["form"]))
        ):
            yield caution
        if empty := [example.id for example in examples if not evidence.is_in(example)]:
            lack = "an empty graph" if evidence is GRAPH else "no passages"
            yield f"{len(empty)} audited examples have {lack}: {preview(empty)}."
        trained = {link for example in model.splits.train for link in evidence.links(example)}
        if shared := sum(not trained.isdisjoint(evidence.links(example)) for example in examples):
            yield (
                f"{shared} of {len(examples)} audited examples share a {evidence.noun} or a group "
                "with the training split."
            )

    def _settings(self) -> dict[str, Any]:
        return {**self._traits.settings, "class": type(self).__name__, "text": self._text}

    def _identity(self) -> dict[str, Any]:
        replaced = {} if type(self).run is Tokens.run else {"answer_function": uuid.uuid4().hex}
        return identity_of(self._model) | replaced


def swap_name(evidence: Evidence) -> str:
    """What audits, caches and traces call a token's swap: graph_swap or passage_swap."""
    return f"{evidence.noun}_swap"


def token_interventions(evidence: Evidence) -> list[str]:
    """All that an audit can run. It has the control "none" among its baselines, as no_token."""
    controls = [name for name in token_controls.control_names(evidence) if name != "none"]
    return [REAL, swap_name(evidence), *controls]


def check_token_intervention(name: str, evidence: Evidence) -> None:
    if name not in (REAL, swap_name(evidence)) and not token_controls.is_control(name, evidence):
        raise unknown_name("intervention", name, token_interventions(evidence))


class TokenSubject(Subject):
    """A token's subject, whose rows can be had with or without the evidence's text."""

    channel: Tokens
    controls: TokenControls

    @classmethod
    def held_out(
        cls, model: TokenModel, data: Iterable[Example] | None, limit: int | None, seed: int
    ) -> "TokenSubject":
        channel = Tokens(model)
        return cls(channel, *enough_examples(channel._examinable(data), limit, seed))

    @cached_property
    def model(self) -> TokenModel:
        return self.channel._model

    def rows(self, intervention: str | RowChange, *, text: bool | None = None) -> list[Row]:
        rows = self.real
        if text is not None and text != self.channel._text:
            rows = self.model.rows(self.examples, text=text, tokens=tokens_in(rows))
        if not isinstance(intervention, str):
            return self.changed(rows, intervention)
        check_token_intervention(intervention, self.evidence)
        changed = super().rows(SWAP if intervention == swap_name(self.evidence) else intervention)
        return token_controls.with_tokens(rows, (row.soft_tokens for row in changed))

    def encoded_under(self, intervention: str | RowChange) -> list[Example] | None:
        """The examples as the encoder sees them. None if the intervention changes the finished token."""
        if intervention == swap_name(self.evidence):
            return self.evidence.swapped(self.examples, self.sources)
        if isinstance(intervention, str) and intervention in token_controls.GRAPH_CHANGES:
            return self.controls.corrupted(intervention)
        return list(self.examples) if intervention == REAL else None
