"""From a row to token ids, knowing which token belongs to which part.

There is one rule: a row's ids are those that the model's own tokenizer and chat template give its
whole text, the answer included. Soft tokens are put between two of those ids.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import takewhile
from typing import Any, Literal, NamedTuple

from workbench.core.errors import WorkbenchError, check_choice
from workbench.core.identity import fingerprint
from workbench.lm.rows import Row
from workbench.lm.templates import G_RETRIEVER, Chat, Template, Text, filled, plain_template

StartToken = bool | Literal["auto"]
# Which rows a model can take in one batch: any, those whose prompts are equally long, or only one.
Batching = Literal["padded", "equal", "single"]
# A text, and the characters of it that each of its tokens spells.
Spelling = tuple[str, Sequence[tuple[int, int]]]
# Room left for the answer when evidence is cut to fit, so the cut rarely depends on the call.
_ANSWER_ROOM = 64
# Upstream types this after each answer. It is a token for Llama 2, and plain text for most others.
_G_RETRIEVER_END = "</s>"
_SAMPLE = " Łódź had 1,234 mills;  北京\r\n\nDIDN'T.\t"


@dataclass(frozen=True)
class Encoded:
    """A tokenised row. Soft-token slots hold a placeholder id in `prompt`.

    `alone` is the row with its prompt tokenised by itself, if the answer changes the prompt's ids:
    after "is ", the answer "Tokyo" takes the space into its first token.
    """

    row: Row
    prompt: list[int]
    answer: list[int]
    parts: dict[str, list[int]]
    evidence_cut: bool
    answer_cut: bool = False
    alone: "Encoded | None" = None
    batching: Batching = "padded"
    question: Spelling = ("", ())

    @property
    def unanswered(self) -> "Encoded":
        """For generating or reading at the prompt, where the gold answer must leave no trace."""
        return self.alone or self


class _Ids(NamedTuple):
    """`slot` is where in the prompt the soft tokens go, and `spans` holds positions in it."""

    prompt: list[int]
    answer: list[int]
    slot: int
    spans: dict[str, list[int]]
    question: Spelling


class Prompter:
    """Turns rows into ids, and generated ids into text."""

    def __init__(
        self,
        tokenizer: Any,
        style: str,
        context: int,
        end_ids: list[int],
        start_token: StartToken = "auto",
    ) -> None:
        check_choice("prompt style", style, ("auto", "chat", "plain", "g-retriever"))
        if not getattr(tokenizer, "is_fast", False):
            raise WorkbenchError("The tokenizer must be a fast one: load it with use_fast=True.")
        if style == "chat" and not tokenizer.chat_template:
            raise WorkbenchError("This tokenizer has no chat template. Use prompt='plain'.")
        if start_token != "auto" and not isinstance(start_token, bool):
            raise WorkbenchError(f"start_token must be True, False or 'auto', not {start_token!r}.")
        if start_token != "auto" and style == "g-retriever":
            raise WorkbenchError("Upstream's prompt has its own start, so leave start_token= out.")
        self.tokenizer = tokenizer
        self.context = context
        self.start_token = start_token
        self.style = style if style != "auto" else "chat" if tokenizer.chat_template else "plain"
        self._chat = Chat(tokenizer) if self.style == "chat" else None
        plain = plain_template(tokenizer)
        self.template = (
            self._chat.template if self._chat else plain if self.style == "plain" else G_RETRIEVER
        )
        self._added_before, self._added_after = self._added_tokens()
        self._start = self._added_before or self._ids(plain.start)
        turn_end = self._end_of_turn(self._chat) if self._chat else None
        stops = [
            token for token in (turn_end, tokenizer.eos_token_id, *end_ids) if token is not None
        ]
        if not stops:
            raise WorkbenchError("The tokenizer has no end token. Set tokenizer.eos_token.")
        self.end_id: int = stops[0]
        self.stop_ids = frozenset(stops)
        # The check at load changes these two for a model that needs it.
        self.placeholder = self.end_id
        self.batching: Batching = "padded"
        self.knows_turn_end = turn_end in (None, tokenizer.eos_token_id, *end_ids)

    def encode(self, row: Row, new_tokens: int = 0) -> Encoded:
        """Tokenise the row. If it does not fit the context, only its evidence is cut."""
        evidence = (
            row.evidence
            if row.evidence_limit is None
            else self._cut(row.evidence, row.evidence_limit)
        )
        item = self._encoded(row, evidence, generating=new_tokens > 0)
        needed = max(len(item.answer), new_tokens)
        room = max(needed, min(_ANSWER_ROOM, self.context // 4))
        while evidence and (excess := _longest_prompt(item) + room - self.context) > 0:
            evidence = self._cut(evidence, len(self._ids(evidence)) - excess)
            item = self._encoded(row, evidence, generating=new_tokens > 0)
        if not item.prompt:
            raise WorkbenchError(
                f"Row {row.id!r} is empty: it needs a soft token, or text that does not share its "
                "only token with the answer."
            )
        if (total := _longest_prompt(item) + needed) > self.context:
            raise WorkbenchError(
                f"Row {row.id!r} needs {total} tokens without any evidence, but the model's context "
                f"is {self.context}. Shorten its question or answer, or set its answer_limit."
            )
        return item

    def targets(self, item: Encoded) -> list[int]:
        """What training teaches: the answer and then the end token, which a cut answer lacks."""
        return item.answer + [self.end_id] * (not item.answer_cut)

    def is_finished(self, row: Row, tokens: list[int]) -> bool:
        if tokens[-1] in self.stop_ids:
            return True
        end = self._written_end(row)
        return bool(end) and end in self.tokenizer.decode(tokens).lstrip()

    def output_text(self, row: Row, tokens: list[int]) -> str:
        kept = [token for token in tokens if token not in self.stop_ids]
        text: str = self.tokenizer.decode(kept, skip_special_tokens=True)
        if row.verbatim:
            return text
        end = self._written_end(row)
        return text.strip().split(end)[0].strip() if end else text.strip()

    @cached_property
    def behaviour(self) -> str:
        """A hash of what it makes of a sample, which shows what the vocabulary alone does not."""
        rows = [
            Row(question=_SAMPLE, answer=answer, reply_start=begun, verbatim=verbatim)
            for answer, begun, verbatim in (
                (None, "", True),
                (_SAMPLE, "", False),
                ("a", "It is", False),
            )
        ]
        items = [self._encoded(row, _SAMPLE, generating=False) for row in rows]
        return fingerprint([[[item.prompt, item.answer] for item in items], sorted(self.stop_ids)])

    def _written_end(self, row: Row) -> str:
        """The text that ends an output. A base model would go on to invent the next question."""
        return (
            ""
            if row.verbatim
            else {"plain": "\n", "g-retriever": _G_RETRIEVER_END}.get(self.style, "")
        )

    def _encoded(self, row: Row, evidence: str, *, generating: bool) -> Encoded:
        if self.style == "g-retriever" and not row.verbatim:
            return self._assembled(row, evidence, self._piece_by_piece(row, evidence))
        text = self._text(row, evidence)
        alone = self._tokenised(row, replace(text, answer=""))
        if row.answer is None:
            # A tokenizer's closing tokens belong to a text that nothing follows.
            closing = self._added_after if row.verbatim and not generating else []
            closing = [] if alone.prompt[-len(closing) :] == closing else closing
            return self._assembled(row, evidence, alone._replace(prompt=alone.prompt + closing))
        whole = self._tokenised(row, text, alone.prompt)
        item = self._assembled(row, evidence, whole)
        if whole.prompt == alone.prompt:
            return item
        return replace(
            item, alone=self._assembled(row, evidence, alone._replace(answer=whole.answer))
        )

    def _text(self, row: Row, evidence: str) -> Text:
        if row.verbatim:
            return filled(Template(), row, evidence)
        if self._chat:
            return self._chat.text(row, evidence)
        # Typed as text, a start token would take SentencePiece's space marker from the first word.
        return filled(replace(self.template, start=""), row, evidence)

    def _tokenised(self, row: Row, text: Text, prompt_alone: list[int] | None = None) -> _Ids:
        """The answer starts at the first token that holds any of it."""
        encoding = self.tokenizer(
            text.prompt + text.answer,
            add_special_tokens=False,
            return_offsets_mapping=True,
            verbose=False,
        )
        ids, offsets = self._with_start(row, encoding["input_ids"], encoding["offset_mapping"])
        # By ids as well, since a token that strips the spaces after it has them in its offsets.
        shared = (
            len(prompt_alone) if prompt_alone and ids[: len(prompt_alone)] == prompt_alone else 0
        )
        length = next(
            (i for i in range(shared, len(ids)) if offsets[i][1] > len(text.prompt)), len(ids)
        )
        offsets = offsets[:length]
        lead = len(self._start) if ids[: len(self._start)] == self._start else 0
        slot = next((i for i in range(lead, length) if offsets[i][1] > text.soft_tokens_at), length)
        spans = {
            name: [
                i
                for i, (start, end) in enumerate(offsets)
                if span and i >= slot and end > span.start and start < span.stop
            ]
            for name, span in (("evidence", text.evidence), ("question", text.question))
        }
        begins = text.question.start
        spelt = [(offsets[i][0] - begins, offsets[i][1] - begins) for i in spans["question"]]
        question = text.prompt[begins : text.question.stop], spelt
        return _Ids(ids[:length], ids[length:], slot, spans, question)

    def _with_start(
        self, row: Row, ids: list[int], offsets: list[tuple[int, int]]
    ) -> tuple[list[int], list[tuple[int, int]]]:
        """The start token is added only to a text that does not begin with it."""
        count = len(self._start)
        begun = ids[:count] == self._start
        if self.start_token != "auto":
            wanted = self.start_token
        elif row.verbatim:
            wanted = bool(self._added_before)
        else:
            # Position 0 is the attention sink, a poor place for a soft token. A chat has its own start.
            wanted = self.style == "plain"
        if wanted and not begun:
            return self._start + ids, [(0, 0)] * count + offsets
        return ids, offsets

    def _piece_by_piece(self, row: Row, evidence: str) -> _Ids:
        """As G-Retriever does: each piece alone, and the graph's last line break lost if it is cut."""
        start, question, end = map(
            self._ids, (self.template.start, row.question, self.template.end)
        )
        kept = row.evidence_limit if evidence == row.evidence else len(self._ids(evidence))
        graph = self._ids(row.evidence + "\n")[:kept] if evidence else []
        asked = len(start) + len(graph)
        spans = {
            "evidence": list(range(len(start), asked)),
            "question": list(range(asked, asked + len(question))),
        }
        prompt, answer = start + graph + question + end, self._ids(row.answer or "")
        return _Ids(prompt, answer, len(start), spans, (row.question, self._offsets(row.question)))

    def _assembled(self, row: Row, evidence: str, ids: _Ids) -> Encoded:
        slot = ids.slot if row.tokens_at == "start" else len(ids.prompt)
        inserted = row._prompt_slots + row.slots
        prompt = [*ids.prompt[:slot], *[self.placeholder] * inserted, *ids.prompt[slot:]]
        answer = ids.answer[: row.answer_limit]
        shift = inserted if row.tokens_at == "start" else 0
        parts = {name: [place + shift for place in span] for name, span in ids.spans.items()}
        parts |= {
            "soft_token": list(range(slot + row._prompt_slots, slot + inserted)),
            "last_prompt": [len(prompt) - 1],
        }
        named = {position for positions in parts.values() for position in positions}
        parts["prompt"] = list(range(len(prompt)))
        parts["template"] = [position for position in parts["prompt"] if position not in named]
        parts["prompt_token"] = list(range(slot, slot + row._prompt_slots))
        parts["answer"] = list(range(len(prompt), len(prompt) + len(answer)))
        parts["before_answer"] = [position - 1 for position in parts["answer"]]
        evidence_cut, answer_cut = evidence != row.evidence, len(answer) < len(ids.answer)
        return Encoded(
            row, prompt, answer, parts, evidence_cut, answer_cut, None, self.batching, ids.question
        )

    def _ids(self, text: str) -> list[int]:
        return list(self.tokenizer(text, add_special_tokens=False, verbose=False)["input_ids"])

    def _offsets(self, text: str) -> list[tuple[int, int]]:
        encoding = self.tokenizer(
            text, add_special_tokens=False, return_offsets_mapping=True, verbose=False
        )
        return list(encoding["offset_mapping"])

    def _cut(self, text: str, limit: int) -> str:
        offsets = self._offsets(text)
        if len(offsets) <= limit:
            return text
        return text[: min(offsets[limit][0], len(text) - 1)] if limit > 0 else ""

    def _added_tokens(self) -> tuple[list[int], list[int]]:
        """What the tokenizer itself puts before and after a text."""
        encoding = self.tokenizer("a", return_special_tokens_mask=True)
        ids, added = list(encoding["input_ids"]), encoding["special_tokens_mask"]
        before = len(list(takewhile(bool, added)))
        return ids[:before], ids[before + len(self._ids("a")) :]

    def _end_of_turn(self, chat: Chat) -> int | None:
        """The added token that closes a reply, which is not always the tokenizer's end token."""
        closing = self._ids(chat.after_reply)
        return next(
            (token for token in closing if token in self.tokenizer.added_tokens_decoder), None
        )


def _longest_prompt(item: Encoded) -> int:
    return max(len(item.prompt), len(item.unanswered.prompt))
