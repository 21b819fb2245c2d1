"""What the runner takes: rows, each with its own text, soft tokens, adapters and edits."""

import uuid
from collections.abc import Callable
from dataclasses import dataclass, field

from jaxtyping import Float
from torch import Tensor

from workbench.core.arguments import use_python_numbers
from workbench.core.errors import check_choice, check_counts
from workbench.core.identity import fingerprint, tensor_fingerprint
from workbench.lm.lora import Adapter
from workbench.lm.token_places import TOKEN_PLACES, TokensAt

# Every prompt position belongs to exactly one of these, unless the prompt ends on its question or
# on a soft token.
PROMPT_PARTS = ("soft_token", "evidence", "question", "template", "last_prompt")


@dataclass(frozen=True, eq=False)
class Edit:
    """A change to the model's activations in one row, at one place in the model and in the prompt.

    Put it among the `edits` of a `wb.Row`. Other rows of the batch are not affected.

    Args:
        site: Where in the model, such as "blocks.1.hook_resid_post". It can be any of `lm.sites`
            but "soft_token". To change that, give the row other `soft_tokens`.
        at: Where in the prompt. One of "soft_token", "evidence", "question", "template" (the fixed
            words around those), "last_prompt" (its last token) and "prompt" (all of it).
        change: A function from the activations there, a [position, width] tensor, to new ones of
            that shape.

    Example:
        >>> silence = wb.Edit("blocks.0.hook_mlp_out", "question", lambda values: 0 * values)
        >>> lm.run([wb.Row(question="Who wrote Emma?", answer="Jane Austen", edits=(silence,))])
    """

    site: str
    at: str
    change: Callable[[Float[Tensor, "position width"]], Float[Tensor, "position width"]]
    # What a function does cannot be hashed, so no two edits ever count as the same.
    _key: str = field(default_factory=lambda: uuid.uuid4().hex, init=False, repr=False)

    def __post_init__(self) -> None:
        check_choice("part of the prompt", self.at, (*PROMPT_PARTS, "prompt"))


@dataclass(frozen=True, eq=False, kw_only=True)
class Row:
    """One input for `lm.run`: a question, with any evidence as text, soft tokens or adapters.

    The prompt is laid out as the start of the template, the soft tokens, the evidence and the
    question. A row is immutable, so change one with `dataclasses.replace`.

    Args:
        id: A name, which the table of results repeats.
        question: The text that the model is asked.
        evidence: Text that goes before the question. If the row is too long for the model, only
            this is cut.
        reply_start: Words with which a chat model's reply is made to begin, such as "The answer
            is".
        answer: The right answer, whose likelihood is scored. With None, the model only generates.
        soft_tokens: Vectors that the model reads in place of words, as a [slot, width] tensor.
        soft_prompt: More such vectors, which go before the soft tokens. They count as part of the
            template, so interventions on the soft tokens leave them alone.
        adapters: LoRA adapters, such as those of `bank.of(passages)`. Their updates are summed, and
            apply to this row alone.
        edits: `wb.Edit` objects that change this row's activations.
        evidence_limit: Cut the evidence to this many tokens.
        answer_limit: Score only this many tokens of the answer.
        verbatim: Use the texts as they are, with no prompt or chat template.
        tokens_at: "start" puts the soft tokens before the text. "end" puts them after the whole
            prompt, just before the answer.

    Example:
        >>> row = wb.Row(question="Who wrote it?", evidence="Emma is by Austen.", answer="Austen")
        >>> lm.run([row])[["output", "nll"]]
    """

    id: str = ""
    question: str
    evidence: str = ""
    reply_start: str = ""
    answer: str | None = None
    soft_tokens: Float[Tensor, "slot width"] | None = None
    # Learned vectors before the soft tokens that count as part of the template.
    soft_prompt: Float[Tensor, "prompt_slot width"] | None = None
    adapters: tuple[Adapter, ...] = ()
    edits: tuple[Edit, ...] = ()
    evidence_limit: int | None = None
    answer_limit: int | None = None
    verbatim: bool = False
    tokens_at: TokensAt = "start"

    def __post_init__(self) -> None:
        check_choice("tokens_at", self.tokens_at, TOKEN_PLACES)
        check_counts(minimum=0, evidence_limit=self.evidence_limit)
        check_counts(answer_limit=self.answer_limit)
        use_python_numbers(self, "evidence_limit", "answer_limit", "verbatim")

    @property
    def slots(self) -> int:
        """The number of soft tokens in the row."""
        return 0 if self.soft_tokens is None else len(self.soft_tokens)

    @property
    def _prompt_slots(self) -> int:
        return 0 if self.soft_prompt is None else len(self.soft_prompt)

    def _described(self) -> str:
        return f"Row {self.id} {self._identity()}"

    def _identity(self) -> str:
        """Equal for rows that must give the same outcome."""
        soft = None if self.soft_tokens is None else tensor_fingerprint({"": self.soft_tokens})
        if self.soft_prompt is not None:
            soft = f"{soft} {tensor_fingerprint({'': self.soft_prompt})}"
        texts = [
            self.question,
            self.evidence,
            self.reply_start,
            self.answer,
            self.evidence_limit,
            self.verbatim,
        ]
        # An answer has at most a token for each byte, and a limit beyond that changes nothing.
        if self.answer_limit is not None and len((self.answer or "").encode()) >= self.answer_limit:
            texts.append(self.answer_limit)
        if self.tokens_at == "end":
            texts.append("tokens at the end")
        return fingerprint([texts, soft, self.adapters, [edit._key for edit in self.edits]])
