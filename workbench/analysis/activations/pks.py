"""The parametric knowledge score: how much each FFN changes what the model would say."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import pandas as pd
import torch
from jaxtyping import Float
from torch import Tensor

from workbench.analysis.activations.as_rows import as_rows, for_each_row
from workbench.analysis.results.pks_result import PKS, Scores
from workbench.analysis.results.recording import recorded
from workbench.core.errors import WorkbenchError, check_choice
from workbench.core.progress import progress_bar
from workbench.lm.forward import frozen
from workbench.lm.hooks import match_sites
from workbench.lm.logits import exact_lens
from workbench.lm.lora import Adapter
from workbench.lm.memory import logit_chunk, within_memory
from workbench.lm.model import LanguageModel, check_lm
from workbench.lm.reading import read_batches
from workbench.lm.rows import Row
from workbench.lm.runner import encode_rows
from workbench.lm.token_names import token_labels

_PART = "before_answer"


def jensen_shannon(log_p: Tensor, log_q: Tensor) -> Tensor:
    log_mean = torch.logaddexp(log_p, log_q) - math.log(2)
    return (
        (log_p.exp() * (log_p - log_mean) + log_q.exp() * (log_q - log_mean)).sum(dim=-1) / 2
    ).clamp(0, math.log(2))


def redeep(log_p: Tensor, log_q: Tensor) -> Tensor:
    """ReDEeP's released score, whose KL terms are reversed and so unbounded."""
    log_mean = torch.logaddexp(log_p, log_q) - math.log(2)
    return (log_mean.exp() * (2 * log_mean - log_p - log_q)).mean(dim=-1) / 2 * 1e6


_VARIANTS = {"jsd": jensen_shannon, "redeep": redeep}


@recorded
def pks(
    lm: LanguageModel,
    prompts: Any,
    responses: Sequence[str] | None = None,
    *,
    adapters: Sequence[Adapter | Iterable[Adapter] | None] | None = None,
    groups: Sequence[Any] | None = None,
    variant: str = "jsd",
) -> PKS:
    """Measure how much each layer's feed-forward network (FFN) changes what the model would say.

    This is the parametric knowledge score (PKS). The residual stream is read as a distribution over
    the next token, before and after the FFN adds to it, and the score is the divergence between the
    two. It is taken at the positions that predict the response. With adapters, the same responses
    are also scored without them.

    Args:
        lm: The language model, from `wb.load_model`.
        prompts: Strings, which are used as they are, or `wb.Row` objects, which may hold soft
            tokens and adapters.
        responses: The text that follows each prompt. Begin it with its space if the prompt is a
            string. By default, the rows' answers.
        adapters: For each prompt an adapter, several, or None. They replace those of a row.
        groups: A key for each prompt. Related prompts share one, and the intervals allow for that.
        variant: "jsd" is the Jensen-Shannon divergence, in nats. "redeep" is the score of ReDEeP's
            released code, which reverses the two KL terms and has another scale.

    Returns:
        A `PKS`, with scores by layer and by token. `to_frame()` has each layer's mean, and with
        adapters the difference that they make.

    Example:
        >>> prompts = ["The capital of France is", "The capital of Peru is"]
        >>> wb.pks(lm, prompts, [" Paris", " Lima"]).to_frame()
    """
    check_lm(lm)
    check_choice("variant", variant, _VARIANTS)
    rows = as_rows(prompts)
    responses = for_each_row(
        [responses] if isinstance(responses, str) else responses, rows, "responses"
    )
    adapters, groups = (
        for_each_row(adapters, rows, "adapters"),
        for_each_row(groups, rows, "groups"),
    )
    if responses is not None:
        rows = [
            replace(row, answer=response) for row, response in zip(rows, responses, strict=True)
        ]
    if adapters is not None:
        rows = [
            replace(row, adapters=(own,) if isinstance(own, Adapter) else tuple(own or ()))
            for row, own in zip(rows, adapters, strict=True)
        ]
    if empty := [row.id for row in rows if not row.answer]:
        raise WorkbenchError(f"PKS is measured on a response, and prompt {empty[0]!r} has none.")
    tokens, scores = _measure(lm, rows, variant)
    adapted = any(row.adapters for row in rows)
    return PKS(
        variant=variant,
        ids=[row.id for row in rows],
        questions=[row.question for row in rows],
        groups=list(range(len(rows)))
        if groups is None
        else pd.factorize(pd.Series(list(groups)))[0].tolist(),
        tokens=tokens,
        by_token=scores,
        by_token_without=_measure(lm, [replace(row, adapters=()) for row in rows], variant)[1]
        if adapted
        else None,
    )


@torch.no_grad()
def _measure(
    lm: LanguageModel, rows: Sequence[Row], variant: str
) -> tuple[list[list[str]], list[Scores]]:
    items, lens = encode_rows(lm, rows), exact_lens(lm)
    scores: dict[int, Tensor] = {}
    posts, outs = (
        [f"blocks.{layer}.hook_{name}" for layer in range(lm.n_layers)]
        for name in ("resid_post", "mlp_out")
    )
    try:
        match_sites(posts + outs, lm.sites)
    except WorkbenchError as error:
        raise WorkbenchError(f"PKS needs what each block's FFN adds. {error}") from error

    def divergences(pairs: Float[Tensor, "2 position width"]) -> Tensor:
        parts = pairs.split(logit_chunk(lm) // 2, dim=1)
        return torch.cat([_VARIANTS[variant](*lens(part).log_softmax(dim=-1)) for part in parts])

    with frozen(lm), progress_bar(len(items), "PKS", "example") as bar:
        for indices, readings in read_batches(lm, items, posts + outs, [_PART], mean=False):
            after, added = (
                torch.stack([torch.cat(readings[site, _PART]) for site in sites], dim=1)
                for sites in (posts, outs)
            )
            pairs = torch.stack([after - added, after]).flatten(1, 2)
            values = within_memory(lm, partial(divergences, pairs))
            lengths = [len(items[index].answer) for index in indices]
            scores.update(
                zip(
                    indices, values.cpu().double().view(-1, lm.n_layers).split(lengths), strict=True
                )
            )
            bar.update(len(indices))
    tokens = [token_labels(lm.tokenizer, item.answer) for item in items]
    return tokens, [scores[index].numpy() for index in range(len(items))]
