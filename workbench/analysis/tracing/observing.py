"""Follow the evidence through the language model by watching: probes, the lens, and neurons."""

from collections.abc import Iterable, Sequence
from typing import Any, cast

import pandas as pd
import torch

import probes
from probes.internal import sweep_notes
from probes.paired import mean_interval
from workbench.analysis.activations.capture import capture
from workbench.analysis.channels.decoding_inputs import crossed_targets
from workbench.analysis.channels.token_channel import TokenSubject, swap_name
from workbench.analysis.measures.comparison import interval_columns
from workbench.analysis.results.base import Setup
from workbench.analysis.results.recording import recorded
from workbench.analysis.results.table_result import TableResult
from workbench.analysis.tracing.plain_layers import check_kind, prompt_lens, under_lens
from workbench.core.arguments import required_count
from workbench.core.errors import check_choice, preview, warn, warned
from workbench.data.evidence import PASSAGES
from workbench.data.records import Example
from workbench.lm.hooks import layer_of, match_sites
from workbench.lm.model import LanguageModel
from workbench.lm.prompts import Encoded
from workbench.lm.reading import as_parts, check_parts, read_all
from workbench.lm.runner import encode_rows
from workbench.lm.token_names import word_label
from workbench.tokens.token_model import OWN_ANSWER_NOTE, TokenModel, traits_of


def real_and_swapped(subject: TokenSubject, text: bool | None) -> dict[str, list[Encoded]]:
    names = ("real", swap_name(subject.evidence))
    return {name: encode_rows(subject.model.lm, subject.rows(name, text=text)) for name in names}


def place_notes(model: TokenModel) -> list[str]:
    if traits_of(model).settings.get("tokens_at") != "end":
        return []
    return [
        "The tokens come after the text, so the evidence, the question and the template cannot see "
        "them: no effect there is by design. last_prompt is the last of the tokens."
    ]


def own_answer_notes(model: TokenModel) -> list[str]:
    """Warn, and return the same as a note, if the model has an answer function."""
    if not traits_of(model).answers_itself:
        return []
    warn(OWN_ANSWER_NOTE)
    return [OWN_ANSWER_NOTE]


@recorded
def probe_layers(
    model: TokenModel,
    data: Iterable[Example] | None = None,
    *,
    target: str = "graph_answer",
    at: str | Sequence[str] = ("soft_token", "question", "last_prompt"),
    text: bool | None = None,
    seed: int = 0,
) -> TableResult:
    """Find at which layers and positions a probe can read what the soft token brought in.

    The probes read the residual stream after each layer. Each token is made from another example's
    evidence, so a target of that evidence can only have come from the token.

    Args:
        model: A model from `wb.train`, `wb.load_run` or `wb.wrap`.
        data: The examples, by default the model's test split.
        target: What to predict, from the targets in the table of `wb.decode`. The default is the
            answer that belongs to the token's graph. For a passage token it becomes
            "passage_answer", or "passage_text" if the answers do not repeat.
        at: The parts of the prompt to read, by their names in `wb.capture`. Each part's tokens are
            averaged.
        text: Whether the example's own evidence is in the prompt as text. By default, as in
            training.
        seed: Fixes whose evidence each example gets, and the probes' folds.

    Returns:
        A `TableResult` with a row for each `position` and `layer`. It has the probe's held-out
        `score` with a 95% interval, `chance`, and a `p_value` that is corrected for all the rows.

    Example:
        >>> result = wb.tracing.probe_layers(model, target="graph_text", at="last_prompt")
        >>> result.to_frame()[["layer", "score", "chance", "p_value"]]
    """
    subject = TokenSubject.held_out(model, data, None, seed)
    seed, embed = subject.seed, traits_of(model).text_encoder
    targets = {candidate.name: candidate for candidate in crossed_targets(subject, embed)}
    if target == "graph_answer" and subject.evidence is PASSAGES:
        target = "passage_answer" if "passage_answer" in targets else "passage_text"
    check_choice(
        "target (of those that vary among enough groups of these examples)", target, targets
    )
    parts = as_parts(at)
    sites, swap = "blocks.*.hook_resid_post", swap_name(subject.evidence)
    cache = capture(
        model, subject.examples, sites, at=parts, intervention=swap, text=text, seed=seed
    )
    chosen = targets[target]
    sweep = probes.sweep(
        cache, chosen.labels, groups=chosen.groups, metric=chosen.metric, control=False, seed=seed
    )
    table = sweep.to_frame()
    table.insert(0, "position", [site.split("@")[1] for site in table["site"]])
    table.insert(1, "layer", [layer_of(site) for site in table["site"]])
    notes = (
        f"Held-out {sweep.metric} of a ridge probe on crossed tokens. Each p-value is corrected for all the rows.",
        *sweep_notes(sweep),
        *place_notes(model),
        *([OWN_ANSWER_NOTE] if traits_of(model).answers_itself else []),  # The capture has warned.
    )
    table = table[["position", "layer", "score", "low", "high", "chance", "p_value"]].assign(
        metric=sweep.metric
    )
    title, setup = f"Decoding {target} by layer", cast(Setup, {"target": target})
    return TableResult("probe_layers", title, notes, table, setup=setup)


@recorded
@torch.no_grad()
def logit_lens(
    model: TokenModel | LanguageModel,
    data: Any = None,
    *,
    text: bool | None = None,
    limit: int | None = 128,
    seed: int = 0,
    answers: Any = None,
) -> TableResult:
    """Show, layer by layer, how likely the answer's first token is at the end of the prompt.

    The residual stream after each layer is read as if that layer were the last.

    Args:
        model: A soft-token model, which is read with its own token and with one from another
            example's evidence. Or a plain language model.
        data: For a soft-token model the examples, by default its test split. For a plain model the
            prompts, as for `wb.steer`.
        text: For a soft-token model, whether the evidence is in the prompt as text too. By default,
            as in training.
        limit: For a soft-token model, the most examples to use. None uses all.
        seed: For a soft-token model, fixes those examples and whose evidence each gets.
        answers: For a plain model, an answer or a tuple of two, which must differ in their first
            token. A list has one of those for each prompt. By default, the model's own next token.

    Returns:
        A `TableResult` with a row for each `condition` and `layer`. It has the mean
        `log_probability` in nats with a 95% interval, and the share of prompts in which the token
        is `ranked_first`.

    Example:
        >>> wb.tracing.logit_lens(model).to_frame()
        >>> wb.tracing.logit_lens(lm, ["The capital of France is"], answers=" Paris").to_frame()
    """
    check_kind(model, data, text, answers=answers)
    if isinstance(model, LanguageModel):
        return prompt_lens(model, data, answers)
    subject, lm = TokenSubject.held_out(model, data, limit, seed), model.lm
    sites = match_sites("blocks.*.hook_resid_post", lm.sites)
    records = []
    for condition, items in real_and_swapped(subject, text).items():
        readings = read_all(lm, items, sites, ["last_prompt", "soft_token"], mean=True)
        gold = torch.tensor([item.answer[0] for item in items])
        for site in sites:
            scores, firsts = under_lens(lm, torch.cat(readings[site, "last_prompt"]), gold[:, None])
            log_probability, first = scores[:, 0], firsts == gold.numpy()
            estimate = mean_interval(log_probability, subject.examples.groups)
            words = lm.lens(torch.cat(readings[site, "soft_token"]).mean(dim=0)).topk(3).indices
            read_as = ", ".join(repr(word_label(lm.tokenizer, word)) for word in words.tolist())
            record = {"condition": condition, "layer": layer_of(site)}
            record |= interval_columns(estimate, "log_probability")
            records.append(record | {"ranked_first": first.mean(), "soft_token_reads_as": read_as})
    notes = (
        "The mean log-probability, in nats, of the gold answer's first token at the last prompt position.",
        *own_answer_notes(model),
    )
    return TableResult("logit_lens", "Logit lens", notes, pd.DataFrame(records))


def _notes_on_layers_left_out(lm: LanguageModel, sites: Sequence[str]) -> list[str]:
    if lacking := sorted(set(range(lm.n_layers)) - set(map(layer_of, sites))):
        return [warned(f"Layers {preview(lacking)} have no single FFN, so they are left out.")]
    return []


@recorded
def neurons(
    model: TokenModel,
    data: Iterable[Example] | None = None,
    *,
    at: str = "last_prompt",
    top: int = 20,
    text: bool | None = None,
    limit: int | None = 128,
    seed: int = 0,
) -> TableResult:
    """Find the feed-forward neurons that change most when the token is made from other evidence.

    Args:
        model: A model from `wb.train`, `wb.load_run` or `wb.wrap`.
        data: The examples, by default the model's test split.
        at: The part of the prompt to read, such as "last_prompt", "soft_token" or "question". Its
            tokens are averaged.
        top: How many neurons to list.
        text: Whether the example's own evidence is in the prompt as text. By default, as in
            training.
        limit: The most examples to use. None uses all.
        seed: Fixes those examples and whose evidence each gets.

    Returns:
        A `TableResult` with a row for each `neuron` and its `layer`, the largest change first.
        `change` is the mean absolute change, and `activation` the mean absolute value to compare it
        with. The intervals do not allow for these being the largest of many.

    Example:
        >>> len(wb.tracing.neurons(model, top=5).to_frame())
        5
    """
    top = required_count("top", top)
    subject, lm = TokenSubject.held_out(model, data, limit, seed), model.lm
    sites = match_sites("blocks.*.mlp.hook_post", lm.sites)
    conditions = list(real_and_swapped(subject, text).values())
    check_parts(conditions[0], as_parts([at]))
    real, swapped = (read_all(lm, items, sites, [at], mean=True) for items in conditions)
    activations, others = (
        torch.cat([torch.cat(readings[site, at]) for site in sites], dim=1)
        for readings in (real, swapped)
    )
    # Layers may differ in width, and those with experts have no such site.
    places = [(layer_of(site), n) for site in sites for n in range(real[site, at][0].shape[1])]
    changes = (activations - others).abs()
    means = changes.mean(dim=0)
    records = []
    for place in means.topk(min(top, means.numel())).indices.tolist():
        layer, neuron = places[place]
        estimate = mean_interval(changes[:, place].numpy(), subject.examples.groups)
        activation = float(activations[:, place].abs().mean())
        change = interval_columns(estimate, "change")
        records.append({"layer": layer, "neuron": neuron, **change, "activation": activation})
    notes = (
        f"The mean absolute change at {at}, beside the mean absolute activation. The median neuron changes by "
        f"{float(means.median()):.2g}. The intervals do not allow for these being the largest of {means.numel():,}.",
        *_notes_on_layers_left_out(lm, sites),
        *own_answer_notes(model),
    )
    title = f"Neurons that respond to a {subject.evidence.noun} swap"
    return TableResult("neurons", title, notes, pd.DataFrame(records))
