"""From a row's text to token ids, knowing which token belongs to which part."""

from dataclasses import dataclass, replace
from typing import Any

from workbench.errors import WorkbenchError, check_choice
from workbench.lm.rows import Row

_MARK = "WORKBENCHCONTENT"
# Without these, Qwen3 reasons before it answers and Llama 3 puts today's date in the prompt.
_TEMPLATE_OPTIONS = {"tokenize": False, "enable_thinking": False, "date_string": "26 Jul 2024"}
# Room left for the answer when evidence is cut to fit, so the cut rarely depends on the call.
_ANSWER_ROOM = 64


@dataclass(frozen=True)
class Template:
    """The fixed text around a row: start, evidence, separator, label, question, end, answer."""

    start: str = ""
    separator: str = ""
    label: str = ""
    end: str = ""
    answer_prefix: str = ""


_G_RETRIEVER = Template(start="<s>[INST]", end="[/INST]")
# A prompt's ids, where its soft tokens go, and the positions of its evidence and question.
_Tokenised = tuple[list[int], int, dict[str, list[int]]]


@dataclass(frozen=True)
class Encoded:
    """A tokenised row. Soft-token slots hold a placeholder id in `prompt`."""

    row: Row
    prompt: list[int]
    answer: list[int]
    parts: dict[str, list[int]]
    evidence_cut: bool


class Prompter:
    """Tokenises a row's whole text at once, so ids equal those of the same prompt typed out."""

    def __init__(self, tokenizer: Any, style: str, context: int, end_ids: list[int]) -> None:
        check_choice("prompt style", style, ("auto", "chat", "plain", "g-retriever"))
        if not getattr(tokenizer, "is_fast", False):
            raise WorkbenchError("The tokenizer must be a fast one: load it with use_fast=True.")
        if style == "chat" and not tokenizer.chat_template:
            raise WorkbenchError("This tokenizer has no chat template. Use prompt='plain'.")
        self.tokenizer = tokenizer
        self.context = context
        self.style = style if style != "auto" else "chat" if tokenizer.chat_template else "plain"
        templates = {
            "chat": self._chat_template,
            "plain": self._plain_template,
            "g-retriever": lambda: _G_RETRIEVER,
        }
        self.template = templates[self.style]()
        turn_end = self._end_of_turn() if self.style == "chat" else None
        stops = [
            token for token in (turn_end, tokenizer.eos_token_id, *end_ids) if token is not None
        ]
        if not stops:
            raise WorkbenchError("The tokenizer has no end token. Set tokenizer.eos_token.")
        self.end_id: int = stops[0]
        self.stop_ids = frozenset(stops)
        self.knows_turn_end = turn_end in (None, tokenizer.eos_token_id, *end_ids)

    def encode(self, row: Row, new_tokens: int = 0) -> Encoded:
        """Tokenise the row. If it does not fit the context, only its evidence is cut."""
        answer = self._answer_ids(row)
        needed = max(len(answer), new_tokens)
        room = max(needed, min(_ANSWER_ROOM, self.context // 4))
        evidence = (
            row.evidence
            if row.evidence_limit is None
            else self._cut(row.evidence, row.evidence_limit)
        )
        prompt, parts = self._prompt_ids(row, evidence)
        while evidence and (excess := len(prompt) + room - self.context) > 0:
            evidence = self._cut(evidence, len(self._ids(evidence)) - excess)
            prompt, parts = self._prompt_ids(row, evidence)
        if not prompt:
            raise WorkbenchError(f"Row {row.id!r} is empty: it needs text or a soft token.")
        if len(prompt) + needed > self.context:
            raise WorkbenchError(
                f"Row {row.id!r} needs {len(prompt) + needed} tokens without any evidence, but the "
                f"model's context is {self.context}. Shorten its question or answer."
            )
        parts["answer"] = list(range(len(prompt), len(prompt) + len(answer)))
        parts["before_answer"] = [position - 1 for position in parts["answer"]]
        return Encoded(row, prompt, answer, parts, evidence_cut=evidence != row.evidence)

    def is_finished(self, row: Row, tokens: list[int]) -> bool:
        if tokens[-1] in self.stop_ids:
            return True
        return self._one_line(row) and "\n" in self.tokenizer.decode(tokens).lstrip()

    def output_text(self, row: Row, tokens: list[int]) -> str:
        kept = [token for token in tokens if token not in self.stop_ids]
        text: str = self.tokenizer.decode(kept, skip_special_tokens=True)
        if row.verbatim:
            return text
        return text.strip().split("\n")[0].strip() if self._one_line(row) else text.strip()

    def _template_of(self, row: Row) -> Template:
        if row.verbatim:
            return Template()
        if not row.reply_start or self.style != "chat":
            return self.template
        end = self.template.end + self.template.answer_prefix + row.reply_start
        return replace(self.template, end=end, answer_prefix=" ")

    def _one_line(self, row: Row) -> bool:
        """A base model never ends its turn, but goes on to invent the next question."""
        return self.style == "plain" and not row.verbatim

    def _prompt_ids(self, row: Row, evidence: str) -> tuple[list[int], dict[str, list[int]]]:
        by_pieces = self.style == "g-retriever" and not row.verbatim
        ids, slot, spans = (self._piece_by_piece if by_pieces else self._as_one_text)(row, evidence)
        inserted = row._prompt_slots + row.slots
        prompt = [*ids[:slot], *[self.end_id] * inserted, *ids[slot:]]
        parts = {name: [position + inserted for position in span] for name, span in spans.items()}
        parts |= {
            "soft_token": list(range(slot + row._prompt_slots, slot + inserted)),
            "last_prompt": [len(prompt) - 1],
        }
        named = {position for positions in parts.values() for position in positions}
        parts["prompt"] = list(range(len(prompt)))
        parts["template"] = [position for position in parts["prompt"] if position not in named]
        parts["prompt_token"] = list(range(slot, slot + row._prompt_slots))
        return prompt, parts

    def _as_one_text(self, row: Row, evidence: str) -> _Tokenised:
        template = self._template_of(row)
        before_question = (
            template.start + evidence + (template.separator if evidence else "") + template.label
        )
        encoding = self.tokenizer(
            before_question + row.question + template.end,
            add_special_tokens=row.verbatim,
            return_offsets_mapping=True,
            verbose=False,
        )
        ids, offsets = encoding["input_ids"], encoding["offset_mapping"]
        slot = next(
            (i for i, (_, end) in enumerate(offsets) if end > len(template.start)), len(ids)
        )

        def covering(first: int, text: str) -> list[int]:
            return [
                i
                for i, (start, end) in enumerate(offsets)
                if text and end > first and start < first + len(text)
            ]

        return (
            ids,
            slot,
            {
                "evidence": covering(len(template.start), evidence),
                "question": covering(len(before_question), row.question),
            },
        )

    def _piece_by_piece(self, row: Row, evidence: str) -> _Tokenised:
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
        return start + graph + question + end, len(start), spans

    def _answer_ids(self, row: Row) -> list[int]:
        if row.answer is None:
            return []
        if row.verbatim:
            return self._continuation((row.evidence + row.question)[-20:], row.answer)
        if self.style == "g-retriever":
            return self._ids(row.answer)
        template = self._template_of(row)
        return self._continuation(template.end, template.answer_prefix + row.answer)

    def _continuation(self, before: str, text: str) -> list[int]:
        """The ids of `text` as it follows `before`. Alone, SentencePiece would add a space."""
        head, whole = self._ids(before), self._ids(before + text)
        return whole[len(head) :] if whole[: len(head)] == head else self._ids(text)

    def _ids(self, text: str) -> list[int]:
        return list(self.tokenizer(text, add_special_tokens=False, verbose=False)["input_ids"])

    def _cut(self, text: str, limit: int) -> str:
        encoding = self.tokenizer(
            text, add_special_tokens=False, return_offsets_mapping=True, verbose=False
        )
        offsets = encoding["offset_mapping"]
        if len(offsets) <= limit:
            return text
        return text[: min(offsets[limit][0], len(text) - 1)] if limit > 0 else ""

    def _plain_template(self) -> Template:
        # Always a start token: position 0 is the attention sink, a poor place for a soft token.
        start = self.tokenizer.bos_token or self.tokenizer.eos_token or ""
        return Template(
            start, separator="\n", label="Question: ", end="\nAnswer:", answer_prefix=" "
        )

    def _chat_template(self) -> Template:
        text = self.tokenizer.apply_chat_template(
            [{"role": "user", "content": _MARK}], add_generation_prompt=True, **_TEMPLATE_OPTIONS
        )
        if text.count(_MARK) != 1:
            raise WorkbenchError(
                "The chat template does not show the user's text once. Use prompt='plain'."
            )
        start, end = text.split(_MARK)
        # Llama 2 and Mistral put a space between the prompt and the reply.
        spaced = self._with_reply().split(_MARK)[0].endswith(end + " ")
        return Template(start, separator="\n", end=end, answer_prefix=" " if spaced else "")

    def _end_of_turn(self) -> int | None:
        """The added token that closes a reply, which is not always the tokenizer's end token."""
        closing = self._ids(self._with_reply().split(_MARK)[-1])
        return next(
            (token for token in closing if token in self.tokenizer.added_tokens_decoder), None
        )

    def _with_reply(self) -> str:
        turns = [{"role": "user", "content": "?"}, {"role": "assistant", "content": _MARK}]
        return str(self.tokenizer.apply_chat_template(turns, **_TEMPLATE_OPTIONS))
