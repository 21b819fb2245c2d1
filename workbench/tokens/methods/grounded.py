"""What the grounded method adds to training: a taught attention, and edited facts.

Its network is G-Retriever's, with other settings in `presets.py`.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch_geometric.utils import scatter

from workbench.core.progress import note, progress_bar
from workbench.data.dataset import Dataset
from workbench.data.edited_facts import Editor, answer_nodes, with_answers
from workbench.data.embeddings import Embed
from workbench.data.evidence import GRAPH
from workbench.data.records import Example
from workbench.tokens.attention import PathAttention
from workbench.tokens.features import featurize
from workbench.tokens.settings import Settings


def teaching_examples(train: Dataset, settings: Settings) -> list[Example]:
    """Those with an answer among their nodes. None if these are too few to stand for the data."""
    if not (settings.teach_attention and settings.pretrain_steps):
        return []
    examples = [example for example in train if answer_nodes(example)]
    if 2 * len(examples) >= len(train):
        return examples
    note(
        f"An answer is a node in only {len(examples):,} of {len(train):,} training examples, so the "
        "attention is not taught. It learns from the answer loss, which is far slower."
    )
    return []


@torch.enable_grad()
def teach_attention(
    attention: PathAttention, examples: Sequence[Example], embed: Embed, settings: Settings
) -> list[float]:
    """Train it to share its weight among the answers' nodes, with no language model. Returns the losses."""
    steps, device = settings.pretrain_steps, attention.start.device
    optimizer = torch.optim.AdamW(
        attention.train().parameters(),
        lr=settings.pretrain_learning_rate,
        weight_decay=settings.weight_decay,
    )
    # It is frozen afterwards, so the last steps should not leave it at a noisy point.
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda step: min(1, 2 * (1 - step / steps))
    )
    answers = list(map(answer_nodes, examples))
    rng, losses = np.random.default_rng(settings.seed), []
    with progress_bar(steps, "Teaching the attention", "step") as bar:
        for _ in range(steps):
            batch = rng.permutation(len(examples))[: settings.pretrain_batch_size]
            features = featurize([examples[index] for index in batch], embed, device)
            marks = [
                name in answers[index] for index in batch for name in examples[index].graph.nodes
            ]
            right = torch.tensor(marks, device=device)
            surprise = -attention.log_weights(features)[right]
            loss = scatter(surprise, features.owner[right], reduce="mean").mean()
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            schedule.step()
            losses.append(loss.item())
            bar.update()
    return losses


def with_some_edited(
    examples: Sequence[Example], editor: Editor, share: float, rng: np.random.Generator
) -> list[Example]:
    """In this share of the examples, the answer and its node become another value."""
    edits = (editor.answer_edit(one, rng) if rng.random() < share else None for one in examples)
    return [edit.example if edit else one for edit, one in zip(edits, examples, strict=True)]


def in_copied_order(example: Example) -> Example:
    """Copy slots list names alphabetically, and could not tell a model any other order."""
    return with_answers(example, sorted(GRAPH.wanted(example)))
