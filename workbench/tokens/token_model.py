"""What every analysis needs of a soft-token model, whether it is ours or somebody else's."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import pandas as pd
import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from workbench.core.errors import WorkbenchError
from workbench.core.identity import fingerprint, identity_of
from workbench.data.dataset import Splits
from workbench.data.embeddings import Embed
from workbench.data.evidence import GRAPH, Evidence
from workbench.data.records import Example
from workbench.lm.model import LanguageModel
from workbench.lm.rows import Row

Stages = dict[str, Tensor]
_EXAMPLES_AT_ONCE = 64
OWN_ANSWER_NOTE = (
    "Your answer function is not used here, as its activations cannot be read or edited. These "
    "results are of lm= under the workbench's own prompt, which may differ from yours."
)


def without_padding(tokens: Float[Tensor, "slot width"]) -> Float[Tensor, "slot width"]:
    """Drop the all-zero slots at the end, but always keep the first."""
    used = tokens.any(dim=1).nonzero()
    return tokens[: int(used[-1]) + 1 if len(used) else 1]


def joined_stages(parts: Sequence[Stages]) -> Stages:
    return {
        stage: pad_sequence(
            [values for part in parts for values in part[stage].float().cpu()], batch_first=True
        )
        for stage in parts[0]
    }


def pooled(tokens: Iterable[Tensor]) -> Float[Tensor, "example width"]:
    """The mean of each example's own tokens."""
    return torch.stack([slots.mean(dim=0) for slots in tokens])


def stored_key(row: Row, *, by_value: bool) -> str:
    """A row's part in the identity of stored work.

    Computed tokens are rounded differently by another batch, machine or library. So their values
    are left out wherever the identity can name all that produced them.
    """
    # The limit is one of the model's settings, which are compared by name.
    row = replace(row, answer_limit=None)
    return identity_of(row if by_value else replace(row, soft_tokens=None, soft_prompt=None))


class TokenModel(ABC):
    """A language model together with something that makes soft tokens for it.

    Attributes:
        splits: The examples that it was trained on, validated on and left to be tested on, as
            `train`, `validation` and `test`.
        text: Whether it was trained with the evidence in the prompt as text too.
        history: A DataFrame with a row for each validation, from step 0. It has the losses,
            measures of collapse such as the tokens' mean `cosine`, and `kept`, which marks the
            weights that were kept. It is empty if the model was not trained here.
    """

    def __init__(
        self,
        lm: LanguageModel | None,
        splits: Splits,
        text_encoder: Embed,
        *,
        evidence: Evidence = GRAPH,
        text: bool,
        graph_format: str,
        max_graph_tokens: int | None,
        max_answer_tokens: int | None,
    ) -> None:
        self._known_lm = lm
        self.splits = splits
        self._text_encoder = text_encoder
        self._evidence = evidence
        self.text = text
        self._graph_format = graph_format
        self._max_graph_tokens = max_graph_tokens
        self._max_answer_tokens = max_answer_tokens
        self.history = pd.DataFrame()
        # The fields of an example that the token may depend on.
        self._reads: tuple[str, ...] = ("id", "question", "graph", "passages")
        # Whether slot k means the same in every example.
        self._ordered_slots = False
        self._answers_itself = False

    @property
    def lm(self) -> LanguageModel:
        """The language model that reads the tokens."""
        if self._known_lm is None:
            raise WorkbenchError(
                "This looks inside the language model, so pass lm= when wrapping your model."
            )
        return self._known_lm

    @property
    def _runs_user_code(self) -> bool:
        """If so, `_identity` does not determine the tokens, and stored work must hash their values."""
        return True

    @abstractmethod
    def _compute(self, examples: Sequence[Example]) -> Stages:
        """The stages of one batch: [example, width] each, then "soft_token" with its slots."""

    @abstractmethod
    def _identity(self) -> dict[str, Any]:
        """All that the model adds to a stored result."""

    def tokens(self, examples: Iterable[Example]) -> Float[Tensor, "example slot width"]:
        """Compute the soft tokens of some examples.

        Args:
            examples: Any examples that have the kind of evidence that the model reads.

        Returns:
            An [example, slot, width] tensor, in float32 on the CPU. A slot holds one token, and
            examples with fewer tokens than others are padded with zeros.

        Example:
            >>> tokens = model.tokens(model.splits.test)
            >>> wb.geometry(tokens).cosine
        """
        return self.stages(examples)["soft_token"]

    @torch.no_grad()
    def stages(self, examples: Iterable[Example]) -> Stages:
        """Compute each stage on the way to the token, to see where examples stop differing.

        Equal inputs are computed once, in a fixed order. Their tokens are then equal to the last
        bit, and a probe cannot read the order of examples from rounding noise.

        Args:
            examples: Any examples that have the kind of evidence that the model reads.

        Returns:
            A dict from each stage's name to its tensor, in float32 on the CPU. The last stage,
            "soft_token", is [example, slot, width], and the earlier ones are [example, width]. A
            wrapped model has only the last.

        Example:
            >>> list(model.stages(data[:4]))
            ['node_features', 'encoder_output', 'projector_hidden', 'soft_token']
        """
        examples = list(examples)
        if not examples:
            raise WorkbenchError("There are no examples to compute tokens for.")
        keys = [self._input_key(example) for example in examples]
        by_key = dict(zip(keys, examples, strict=True))
        places = {key: place for place, key in enumerate(sorted(by_key))}
        distinct = [by_key[key] for key in places]
        self._prepare(distinct)
        parts = [
            self._compute(distinct[start : start + _EXAMPLES_AT_ONCE])
            for start in range(0, len(distinct), _EXAMPLES_AT_ONCE)
        ]
        order = [places[key] for key in keys]
        return {stage: values[order] for stage, values in joined_stages(parts).items()}

    def _input_key(self, example: Example) -> str:
        """Equal for examples that must get the same token."""
        return fingerprint([repr(getattr(example, name)) for name in self._reads])

    def _prepare(self, examples: Sequence[Example]) -> None:  # noqa: B027
        """Work that is cheaper for all examples at once than batch by batch."""

    def rows(
        self,
        examples: Iterable[Example],
        *,
        text: bool | None = None,
        tokens: Iterable[Tensor] | None = None,
    ) -> list[Row]:
        """Turn examples into inputs for `run`, which you can change first to try an intervention.

        The rows also carry any learned prompt tokens and LoRA adapter of the method.

        Args:
            examples: The examples, whose questions and answers the rows get.
            text: Whether the evidence is in the prompt as text too. By default, as in training.
            tokens: A [slot, width] tensor for each example, to use in place of its own tokens.

        Returns:
            A list with a `wb.Row` for each example.

        Example:
            Answer four questions with the tokens of four other examples:

            >>> rows = model.rows(data[:4], text=False, tokens=model.tokens(data[4:8]))
            >>> model.run(rows, max_new_tokens=4)[["output", "nll"]]
        """
        examples = list(examples)
        text = self.text if text is None else text
        tokens = self.tokens(examples) if tokens is None else tokens
        return [
            Row(
                id=example.id,
                question=example.question,
                evidence=self._evidence.text(example, self._graph_format) if text else "",
                evidence_limit=self._max_graph_tokens,
                answer="|".join(self._evidence.wanted(example)),
                answer_limit=self._max_answer_tokens,
                soft_tokens=without_padding(token),
            )
            for example, token in zip(examples, tokens, strict=True)
        ]

    def run(self, rows: Iterable[Row], *, max_new_tokens: int = 32) -> pd.DataFrame:
        """Answer rows with the language model, or with the `answer` function given to `wb.wrap`.

        Args:
            rows: The inputs, usually from `rows`.
            max_new_tokens: The longest output. An `answer` function sets its own limit.

        Returns:
            A DataFrame with the columns of `lm.run`. Among them are each row's greedy `output`, and
            the `nll`, which is minus the log-probability of its right answer.

        Example:
            >>> model.run(model.rows(model.splits.test[:4]), max_new_tokens=4)
        """
        return self.lm.run(rows, max_new_tokens=max_new_tokens)

    @abstractmethod
    def _details(self) -> dict[str, Any]:
        """The settings to show in a report."""

    def _trained_on(self) -> str:
        text = "with" if self.text else "without"
        return f"trained on {self.splits.train.name} {text} the {self._evidence.noun} text"

    def _described(self) -> dict[str, Any]:
        return {
            "settings": self._details(),
            "lm": self._known_lm and self._known_lm._described(),
            "data": {name: part._described() for name, part in self.splits._asdict().items()},
        }


class Traits(NamedTuple):
    """What other packages may know of a model, beyond the attributes that users are promised."""

    lm: LanguageModel | None
    evidence: Evidence
    text_encoder: Embed
    reads: tuple[str, ...]
    ordered_slots: bool
    answers_itself: bool
    runs_user_code: bool
    settings: dict[str, Any]


def traits_of(model: TokenModel) -> Traits:
    return Traits(
        *(model._known_lm, model._evidence, model._text_encoder, model._reads),
        *(model._ordered_slots, model._answers_itself, model._runs_user_code, model._details()),
    )
