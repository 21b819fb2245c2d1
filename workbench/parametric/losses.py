"""The next-token loss on all of a row's tokens, as P-RAG trains."""

from collections.abc import Sequence

import torch
from jaxtyping import Float, Int
from torch import Tensor

from workbench.errors import WorkbenchError
from workbench.lm.batching import Batch
from workbench.lm.model import LanguageModel
from workbench.lm.prompts import Encoded


def next_token_targets(lm: LanguageModel, item: Encoded) -> list[int]:
    """What follows each token. A reply is followed by the end of its turn, plain text by nothing."""
    targets = [
        *item.prompt[1:],
        *item.answer,
        *[lm.prompter.end_id] * (item.row.answer is not None),
    ]
    if not targets:
        raise WorkbenchError(
            f"Passage {item.row.id} is a single token, which leaves nothing to learn."
        )
    return targets


def all_token_logits(
    lm: LanguageModel, items: Sequence[Encoded]
) -> tuple[Float[Tensor, "token vocabulary"], Int[Tensor, " token"], Float[Tensor, "row token"]]:
    """The logits and targets of all rows' tokens, and the matrix that averages them by row."""
    batch = Batch.of(items, lm.device)
    targets = [next_token_targets(lm, item) for item in items]
    lines = [line for line, own in enumerate(targets) for _ in own]
    columns = [
        batch.prompt_width - len(item.prompt) + step
        for item, own in zip(items, targets, strict=True)
        for step in range(len(own))
    ]
    with lm.frozen():
        logits = lm.unembed(lm.forward(batch)[lines, columns])
    membership = (torch.arange(len(items))[:, None] == torch.tensor(lines)).to(logits)
    flat = torch.tensor([token for own in targets for token in own], device=logits.device)
    return logits, flat, membership / membership.sum(dim=1, keepdim=True)


def training_budget(lm: LanguageModel) -> int:
    """Tokens in a batch whose every position has logits and gradients."""
    return max(1, lm.token_budget // 3)
