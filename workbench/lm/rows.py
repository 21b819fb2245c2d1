"""What the runner takes: rows, each with its own text, soft tokens, adapters and edits."""

import uuid
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal, get_args

from jaxtyping import Float
from torch import Tensor

from workbench.core.arguments import use_python_numbers
from workbench.core.errors import check_choice, check_counts
from workbench.core.identity import fingerprint, tensor_fingerprint
from workbench.lm.lora import Adapter

# Every prompt position belongs to exactly one of these, unless the prompt ends on its question or
# on a soft token.
PROMPT_PARTS = ("soft_token", "evidence", "question", "template", "last_prompt")
TokensAt = Literal["start", "end"]
TOKEN_PLACES = get_args(TokensAt)


@dataclass(frozen=True, eq=False)
class Edit:
    """Change one site's activations, given as [position, width], at one part of the prompt."""

    site: str
    at: str
    change: Callable[[Float[Tensor, "position width"]], Float[Tensor, "position width"]]
    # What a function does cannot be hashed, so no two edits ever count as the same.
    _key: str = field(default_factory=lambda: uuid.uuid4().hex, init=False, repr=False)

    def __post_init__(self) -> None:
        check_choice("part of the prompt", self.at, (*PROMPT_PARTS, "prompt"))


@dataclass(frozen=True, eq=False, kw_only=True)
class Row:
    """One input, laid out as: start of prompt, soft tokens, evidence, question.

    `reply_start` is put into a chat model's mouth, and `answer` is the text after it whose
    likelihood is scored. The updates of the `adapters` are summed. `evidence_limit` and
    `answer_limit` cut the evidence and the answer to that many tokens.
    With `verbatim`, no template is applied and the texts are used as they are.
    `tokens_at="end"` puts the soft tokens after the whole prompt, just before the answer.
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
