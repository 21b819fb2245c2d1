"""The one runner: greedy answers and gold-answer likelihoods for any mix of rows."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import pandas as pd
import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn.functional import cross_entropy
from transformers import DynamicCache

from workbench.errors import WorkbenchError, check_counts
from workbench.lm.adapters import BatchAdapters
from workbench.lm.batching import Batch, plan_batches
from workbench.lm.prompts import Encoded
from workbench.lm.rows import Row
from workbench.progress import progress_bar

if TYPE_CHECKING:
    from workbench.lm.model import LanguageModel

# Positions unembedded at once. Logits are the largest tensors of a run.
LOGIT_CHUNK = 256
COLUMNS = ["output", "nll", "answer_tokens", "output_tokens", "prompt_tokens", "evidence_cut"]


def encode_rows(lm: "LanguageModel", rows: Sequence[Row], new_tokens: int = 0) -> list[Encoded]:
    lm.check_adapters(adapter for row in rows for adapter in row.adapters)
    for row in rows:
        lm.check_row(row)
    return [lm.prompter.encode(row, new_tokens) for row in rows]


@torch.no_grad()
def run_rows(lm: "LanguageModel", rows: Sequence[Row], max_new_tokens: int) -> pd.DataFrame:
    check_counts(minimum=0, max_new_tokens=max_new_tokens)
    lm.check_adapters(adapter for row in rows for adapter in row.adapters)
    keys = [row.key() for row in rows]
    distinct = dict(zip(keys, rows, strict=True))
    items = encode_rows(lm, list(distinct.values()), max_new_tokens)
    records: dict[int, dict[str, Any]] = {}
    with (
        lm.frozen(),
        progress_bar(sum(len(item.prompt) for item in items), "Running", "token") as bar,
    ):
        for indices in plan_batches(items, lm.token_budget, max_new_tokens):
            chosen = [items[index] for index in indices]
            records.update(zip(indices, _run_batch(lm, chosen, max_new_tokens), strict=True))
            bar.update(sum(len(item.prompt) for item in chosen))
    place = {key: index for index, key in enumerate(distinct)}
    frame = pd.DataFrame([records[place[key]] for key in keys], columns=COLUMNS)
    frame.insert(0, "id", [row.id for row in rows])
    return frame


def answer_losses(lm: "LanguageModel", batch: Batch) -> Float[Tensor, " token"]:
    """Differentiable cross-entropy of every answer token, and of the end token after each answer."""
    targets = [token for item in batch.items for token in (*item.answer, lm.prompter.end_id)]
    with lm.frozen():
        logits = lm.unembed(lm.forward(batch)[batch.predicting_answers(and_end=True)])
    return cross_entropy(logits, torch.tensor(targets, device=logits.device), reduction="none")


def _run_batch(lm: "LanguageModel", items: Sequence[Encoded], limit: int) -> list[dict[str, Any]]:
    # A user's hook may edit "the last column", so it must not see the gold answer appended.
    share_prefill = limit > 0 and not lm.points.in_use
    batch = Batch.of(items, lm.device)
    cache, adapters = DynamicCache() if share_prefill else None, lm.batch_adapters(batch)
    nlls, guesses = _teacher_forced(
        lm, batch, lm.forward(batch, cache, adapters=adapters), and_end=limit > 0
    )
    outputs: list[list[int]] = [[] for _ in items]
    if limit > 0:
        if not share_prefill:
            batch, cache = Batch.of(items, lm.device, answers=False), DynamicCache()
            firsts = lm.unembed(lm.forward(batch, cache, adapters=adapters)[:, -1]).argmax(dim=-1)
            guesses = [[token] for token in firsts.tolist()]
        with adapters.attached():
            outputs = _greedy(lm, batch, cache, adapters, guesses, limit)
    return [
        {
            "output": lm.prompter.output_text(item.row, output),
            "nll": float("nan") if item.row.answer is None else nll,
            "answer_tokens": len(item.answer),
            "output_tokens": sum(token not in lm.prompter.stop_ids for token in output),
            "prompt_tokens": len(item.prompt),
            "evidence_cut": item.evidence_cut,
        }
        for item, nll, output in zip(items, nlls, outputs, strict=True)
    ]


def _teacher_forced(
    lm: "LanguageModel", batch: Batch, hidden: Tensor, *, and_end: bool
) -> tuple[list[float], list[list[int]]]:
    """Each answer's NLL, and the model's own choice at each of the answer's positions."""
    states = hidden[batch.predicting_answers(and_end=and_end)]
    if not torch.isfinite(states).all():
        raise WorkbenchError(
            f"{lm.name} produced NaN or infinity in {lm.dtype}. Look for huge soft tokens or edits, "
            "or load it with dtype='float32'."
        )
    targets = [token for item in batch.items for token in item.answer + [0] * and_end]
    losses: list[float] = []
    choices: list[int] = []
    for start in range(0, len(targets), LOGIT_CHUNK):
        logits = lm.unembed(states[start : start + LOGIT_CHUNK])
        gold = torch.tensor(targets[start : start + LOGIT_CHUNK], device=logits.device)
        losses += cross_entropy(logits, gold, reduction="none").tolist()
        choices += logits.argmax(dim=-1).tolist()
    nlls, guesses, start = [], [], 0
    for item in batch.items:
        end = start + len(item.answer)
        nlls.append(float(sum(losses[start:end])))
        guesses.append(choices[start : end + and_end])
        start = end + and_end
    return nlls, guesses


def _greedy(
    lm: "LanguageModel",
    batch: Batch,
    cache: Any,
    adapters: BatchAdapters,
    guesses: list[list[int]],
    limit: int,
) -> list[list[int]]:
    """Decode only the rows whose output the teacher-forced pass did not already show."""

    def is_done(line: int, tokens: list[int]) -> bool:
        return len(tokens) >= limit or lm.prompter.is_finished(batch.items[line].row, tokens)

    def already_known(line: int) -> list[int]:
        """A guess is a true greedy step for as long as the ones before it were the gold tokens."""
        guess, gold = guesses[line], batch.items[line].answer
        for length in range(1, len(guess) + 1):
            if is_done(line, guess[:length]):
                return guess[:length]
            if guess[:length] != gold[:length]:
                break
        return guess[:1]

    outputs = [already_known(line) for line in range(len(guesses))]
    cache.crop(batch.prompt_width - batch.ids.shape[1])
    lines = list(range(len(outputs)))
    mask = batch.mask[:, : batch.prompt_width]
    while keep := [place for place, line in enumerate(lines) if not is_done(line, outputs[line])]:
        if len(keep) < len(lines):
            cache.batch_select_indices(torch.tensor(keep))
            adapters.keep(keep)
            lines, mask = [lines[place] for place in keep], mask[keep]
        mask = torch.cat([mask, mask.new_ones(len(lines), 1)], dim=1)
        hidden = lm.hf_model.base_model(
            input_ids=torch.tensor([outputs[line][-1:] for line in lines], device=lm.device),
            attention_mask=mask,
            position_ids=mask.sum(dim=1, keepdim=True) - 1,
            past_key_values=cache,
            use_cache=True,
        ).last_hidden_state
        for line, token in zip(
            lines, lm.unembed(hidden[:, -1]).argmax(dim=-1).tolist(), strict=True
        ):
            outputs[line].append(token)
    return outputs
