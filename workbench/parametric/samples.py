"""The rows of the adapter channel: what is asked, and what an adapter is trained on."""

import random
from collections.abc import Iterable, Sequence

from workbench.data.records import Example, Passage
from workbench.lm.lora import Adapter
from workbench.lm.rows import Row

# As in P-RAG. It also makes the gold answer's NLL measure knowledge, not the habit of short replies.
REPLY_START = "The answer is"


def question_row(
    example: Example, *, passages: Iterable[Passage] = (), adapters: Iterable[Adapter] = ()
) -> Row:
    """Turn an example into an input for `lm.run`, with the prompt that adapters are trained under.

    The row has no evidence but what you give here. A chat model's reply is begun with "The answer
    is", as in P-RAG.

    Args:
        example: The example, whose id, question and first answer the row gets.
        passages: Passages to put in the prompt as text.
        adapters: Adapters to apply, such as `bank.of(example.passages)`.

    Returns:
        A `wb.Row`.

    Example:
        >>> example = wb.load_data("demo")[0]
        >>> closed_book = wb.adapters.question_row(example)
        >>> open_book = wb.adapters.question_row(example, passages=example.passages)
        >>> lm.run([closed_book, open_book], max_new_tokens=4)[["output", "nll"]]
    """
    return Row(
        id=example.id,
        question=example.question,
        evidence="\n".join(passage.text for passage in passages),
        reply_start=REPLY_START,
        answer=example.answers[0],
        adapters=tuple(adapters),
    )


def training_rows(passage: Passage, max_tokens: int) -> list[Row]:
    """P-RAG's samples: the first half of the pairs with each version of the passage, the rest alone.

    A passage without pairs is trained as plain text, in each of its versions.
    """
    versions = (passage.text, *passage.rewrites)
    if not passage.pairs:
        return [
            Row(id=passage.id, question="", evidence=text, evidence_limit=max_tokens, verbatim=True)
            for text in versions
        ]
    shown = (len(passage.pairs) + 1) // 2
    return [
        Row(
            id=passage.id,
            question=pair.question,
            evidence=text,
            evidence_limit=max_tokens,
            reply_start=REPLY_START,
            answer=pair.answer,
        )
        for number, pair in enumerate(passage.pairs)
        for text in (versions if number < shown else ("",))
    ]


def schedule(rows: Sequence[Row], steps: int, seed: int) -> list[Row]:
    """Shuffled passes over one passage's rows, whatever else is trained beside it."""
    rng = random.Random(f"{seed} {rows[0].id}")
    ordered: list[Row] = []
    while len(ordered) < steps:
        ordered += sorted(rows, key=lambda _: rng.random())
    return ordered[:steps]
