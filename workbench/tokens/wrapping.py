"""Somebody else's model, given as a function from examples to tokens."""

import os
import uuid
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import pandas as pd
import torch
from torch.nn.utils.rnn import pad_sequence

from workbench.core.arguments import python_number
from workbench.core.errors import WorkbenchError, check_choice, check_counts, preview
from workbench.core.files import PathLike
from workbench.core.identity import fingerprint, sketch
from workbench.data.dataset import Splits, as_dataset
from workbench.data.embeddings import DEFAULT_TEXT_ENCODER, Embed, as_embedder
from workbench.data.evidence import GRAPH, PASSAGES, Evidence, EvidenceName, evidence_named
from workbench.data.records import Example
from workbench.lm.model import LanguageModel, check_lm
from workbench.lm.rows import Row
from workbench.lm.runner import COLUMNS
from workbench.tokens.prompt_tuning import read_prompt, warn_of_position
from workbench.tokens.settings import GRAPH_FORMATS, MAX_ANSWER_TOKENS
from workbench.tokens.token_model import Stages, TokenModel
from workbench.tokens.training_data import check_passages, warn_of_shared_passages

TokenFunction = Callable[[list[Example]], Any]
AnswerFunction = Callable[[list[Row]], Any]


class OutsideModel(TokenModel):
    """Your own soft-token model, as `wb.wrap` or `wb.wrap_pyg` prepared it for an audit.

    It has `tokens`, `rows`, `run` and `splits` as a model from `wb.train` does.
    """

    def __init__(
        self,
        name: str,
        tokens: TokenFunction,
        answer: AnswerFunction | None,
        *arguments: Any,
        **options: Any,
    ) -> None:
        super().__init__(*arguments, **options)
        self._name = name
        self._answers_itself = answer is not None
        self._tokens = tokens
        self._answer = answer

    def _input_key(self, example: Example) -> str:
        """A user's function can read any field, so only equal examples share a token.

        The first hash decides the order of the batches, and with it the tokens' rounding.
        """
        order = fingerprint([repr(example.id), repr(example.question), repr(example.graph)])
        return order + fingerprint(repr(example))

    def _compute(self, examples: Sequence[Example]) -> Stages:
        given = self._tokens(list(examples))
        tokens = [torch.atleast_2d(torch.as_tensor(array)).float() for array in given]
        shapes = [list(token.shape) for token in tokens]
        if len(tokens) != len(examples) or any(shape[1:] != shapes[0][-1:] for shape in shapes):
            raise WorkbenchError(
                f"The token function must give a [width] or [slots, width] array for each of its {len(examples)} "
                f"examples, but gave {len(tokens)} of shapes {preview(shapes)}."
            )
        pairs = zip(examples, tokens, strict=True)
        if broken := [example.id for example, token in pairs if not token.isfinite().all()]:
            raise WorkbenchError(f"The tokens of {preview(broken)} hold NaN or infinity.")
        return {"soft_token": pad_sequence(tokens, batch_first=True)}

    def run(self, rows: Iterable[Row], *, max_new_tokens: int = 32) -> pd.DataFrame:
        if self._answer is None:
            return super().run(rows, max_new_tokens=max_new_tokens)
        rows = list(rows)
        with torch.no_grad():
            given = self._answer(rows)
        table = pd.DataFrame(
            given if isinstance(given, dict | pd.DataFrame) else {"output": list(given)}
        )
        if (
            len(table) != len(rows)
            or "output" not in table
            or not all(isinstance(text, str) for text in table["output"])
        ):
            raise WorkbenchError(
                f"The answer function must give a string for each of its {len(rows)} rows, as a list or as "
                "the column 'output' beside an optional 'nll'."
            )
        table = table.reset_index(drop=True).reindex(columns=COLUMNS)
        table.insert(0, "id", [row.id for row in rows])
        return table

    def _identity(self) -> dict[str, Any]:
        """An audit also hashes every token. An answer function cannot be, so it never matches."""
        questions = [example.question for example in self.splits.train[:32]]
        return {
            **self._details(),
            "train": self.splits.train,
            "text_encoder": self._text_encoder([self.splits.train[0].question])[0, :8].round(3),
            "outputs": {"text_encoder": sketch(self._text_encoder(questions))},
            "answer_function": f"cannot be compared, {uuid.uuid4().hex[:8]}"
            if self._answers_itself
            else None,
            "model": self._known_lm,
        }

    def _details(self) -> dict[str, Any]:
        return {
            "method": self._name,
            "text": self.text,
            "graph_format": self._graph_format,
            "max_graph_tokens": self._max_graph_tokens,
            "max_answer_tokens": self._max_answer_tokens,
            "ordered_slots": self._ordered_slots,
            # Absent for graphs, so that stored audits of graph tokens still match.
            **({} if self._evidence is GRAPH else {"evidence": self._evidence.name}),
        }

    def __repr__(self) -> str:
        return f"{self._name}, {self._trained_on()}"


def wrap(
    tokens: TokenFunction | PathLike,
    *,
    train: Iterable[Example],
    test: Iterable[Example],
    lm: LanguageModel | None = None,
    answer: AnswerFunction | None = None,
    evidence: EvidenceName = "graph",
    text: bool = True,
    graph_format: str = "triples",
    max_graph_tokens: int | None = 512,
    max_answer_tokens: int | None = MAX_ANSWER_TOKENS,
    ordered_slots: bool = False,
    text_encoder: PathLike | Embed = DEFAULT_TEXT_ENCODER,
    name: str = "Your model",
) -> OutsideModel:
    """Prepare a soft-token model of your own for an audit, given a function that makes its tokens.

    Give `lm`, `answer` or both, as something has to answer the questions.

    Args:
        tokens: A function from a list of examples to each one's [width] or [slots, width] array. It
            must compute them from the example's evidence and question, which the audit replaces,
            and not look them up by id. Or a `PeftModel` with prompt tuning, or the folder that it
            saved.
        train: The examples that the model was trained on. They give the mean token and the
            commonest answer, which the audit compares with.
        test: The examples to audit.
        lm: The language model, which then answers under the workbench's prompt. Capturing and
            tracing need it.
        answer: A function that answers in its place, with your own prompt. It gets a list of rows,
            each with `question`, `evidence` and `soft_tokens` (None for no token). It returns a
            string for each, or a dict with the lists "output" and "nll".
        evidence: What the tokens are made from, the example's "graph" or its "passages".
        text: Whether the model was trained with the evidence in the prompt as text too.
        graph_format: How a graph is written as text, "triples" or "csv".
        max_graph_tokens: The text of the graph, or of the passages, is cut to this many tokens.
        max_answer_tokens: The NLL (negative log-likelihood) covers this many tokens of the right
            answer.
        ordered_slots: Whether an example's k-th token has the same role in every example. A tuned
            prompt's always has.
        text_encoder: What embeds the texts that the audit's probes try to recover. The name or
            folder of a Sentence Transformers model, or a function from texts to vectors.
        name: What reports call the model.

    Returns:
        A model for `wb.audit`, `wb.capture` and `wb.tracing`.

    Example:
        >>> def my_tokens(examples):
        ...     return model.tokens(examples)  # Your own network goes here.
        >>> train, _, test = model.splits
        >>> mine = wb.wrap(my_tokens, lm=lm, train=train, test=test, name="My model")
        >>> wb.geometry(mine).cosine
    """
    if lm is None and answer is None:
        raise WorkbenchError("Something has to answer the questions: give lm=, answer=, or both.")
    check_choice("graph format", graph_format, GRAPH_FORMATS)
    check_counts(max_answer_tokens=max_answer_tokens)
    if lm is not None:
        check_lm(lm)
    kind = evidence_named(evidence)
    splits = _checked_splits(train, test, kind)
    if isinstance(tokens, str | os.PathLike) or hasattr(tokens, "active_peft_config"):
        prompt = read_prompt(tokens, lm)
        if lm is not None and answer is None:
            warn_of_position(prompt, lm)
        tokens, ordered_slots = lambda examples: [prompt] * len(examples), True
    model = OutsideModel(
        name,
        tokens,
        answer,
        lm,
        splits,
        as_embedder(text_encoder),
        evidence=kind,
        text=text,
        graph_format=graph_format,
        max_graph_tokens=python_number(max_graph_tokens),
        max_answer_tokens=python_number(max_answer_tokens),
    )
    model._ordered_slots = ordered_slots
    return model


def _checked_splits(
    train: Iterable[Example], test: Iterable[Example], evidence: Evidence
) -> Splits:
    def content(example: Example) -> tuple[str, str, str]:
        return example.id, example.question, evidence.key(example)

    train, test = evidence.grouped(as_dataset(train)), evidence.grouped(as_dataset(test))
    if not train or not all(example.answers for example in train):
        raise WorkbenchError(
            "train= needs examples with answers: the mean token and the majority answer come from them."
        )
    seen = set(map(content, train))
    if repeated := [example.id for example in test if content(example) in seen]:
        raise WorkbenchError(f"These test examples are also in train=: {preview(repeated)}.")
    splits = Splits(train, train[:0], test)
    if evidence is PASSAGES:
        check_passages([*train, *test])
        warn_of_shared_passages(splits)
    return splits
