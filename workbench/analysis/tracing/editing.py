"""Follow the evidence through the language model by editing: patching, and removing a direction."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch
from jaxtyping import Float
from scipy.linalg import orth
from torch import Tensor

from probes.paired import paired_difference
from workbench.analysis.channels.token_channel import TokenSubject
from workbench.analysis.channels.token_controls import tokens_in
from workbench.analysis.measures import nll_noise
from workbench.analysis.measures.cautions import answer_notes
from workbench.analysis.measures.comparison import ALPHA, deciding_notes, interval_columns, p_text
from workbench.analysis.measures.scoring import Scoring
from workbench.analysis.questions.use import Answerer, against
from workbench.analysis.results.recording import recorded
from workbench.analysis.results.table_result import TableResult
from workbench.analysis.tracing.observing import own_answer_notes, place_notes, real_and_swapped
from workbench.analysis.tracing.plain_layers import check_kind, prompt_patching, replaced_by
from workbench.core.arguments import required_count
from workbench.core.errors import WorkbenchError, check_choice, warn
from workbench.core.progress import progress_bar
from workbench.data.records import Example
from workbench.lm.hooks import match_sites, refuse_lacking_site
from workbench.lm.model import LanguageModel
from workbench.lm.reading import as_parts, check_parts, read_all
from workbench.lm.rows import PROMPT_PARTS, Edit, Row
from workbench.lm.runner import encode_rows
from workbench.tokens.token_model import TokenModel, traits_of


@recorded
def patch(
    model: TokenModel | LanguageModel,
    data: Any = None,
    *,
    at: Any = None,
    text: bool | None = None,
    limit: int | None = 64,
    seed: int = 0,
    corrupted: Any = None,
    answers: Any = None,
) -> TableResult:
    """Find where in the model the evidence matters, by repairing a damaged run one place at a time.

    This is activation patching. The residual stream that enters one layer, at one part of the
    prompt, is copied from the intact run into the damaged one.

    Args:
        model: A soft-token model, whose damaged run has a token from another example's evidence. Or
            a plain language model.
        data: For a soft-token model the examples, by default its test split. For a plain model the
            clean prompts, as for `wb.steer`.
        at: The places in the prompt to patch, one at a time. For a soft-token model they are any of
            "soft_token", "evidence", "question", "template" and "last_prompt", by default all that
            it has. For a plain model they are positions as for `wb.steer`, by default the tokens
            that differ, the last token, and those between.
        text: For a soft-token model, whether the evidence is in the prompt as text too. By default,
            as in training.
        limit: For a soft-token model, the most examples to use. None uses all.
        seed: For a soft-token model, fixes those examples and whose evidence each gets.
        corrupted: For a plain model, a damaged prompt for each clean one, with as many tokens.
        answers: For a plain model, the clean prompt's answer, or a tuple of it and the corrupted
            prompt's. A list has one of those for each prompt.

    Returns:
        A `TableResult` with a row for each `position` and `layer`. `gain` is what the copy wins
        back for the answer, in nats, and `recovered` is its share of the damage. That share is NaN
        if there is no clear damage.

    Example:
        >>> wb.tracing.patch(model, at="soft_token", text=False).to_frame()
        >>> clean, corrupted = ["A is first. The first is"], ["B is first. The first is"]
        >>> wb.tracing.patch(lm, clean, corrupted=corrupted, answers=(" A", " B")).to_frame()
    """
    check_kind(model, data, text, corrupted=corrupted, answers=answers)
    if isinstance(model, LanguageModel):
        return prompt_patching(model, data, corrupted, answers, at)
    subject, lm = TokenSubject.held_out(model, data, limit, seed), model.lm
    sites = match_sites("blocks.*.hook_resid_pre", lm.sites)
    real, swapped = real_and_swapped(subject, text).values()
    present = [part for part in PROMPT_PARTS if all(item.parts[part] for item in real)]
    parts = present if at is None else as_parts(at)
    check_parts(real, parts)
    if any(one.prompt != other.prompt for one, other in zip(real, swapped, strict=True)):
        raise WorkbenchError(
            "Patching matches positions, so it needs a fixed number of tokens: for passage tokens, "
            "the same number of passages in every example."
        )

    def nll(rows: Iterable[Row]) -> pd.Series:
        return lm.run(rows, max_new_tokens=0)["nll"]

    groups, damaged = subject.examples.groups, nll(item.row for item in swapped)
    intact = nll(item.row for item in real)
    damage = paired_difference(damaged, intact, groups)
    noise = nll_noise.measure_nll_noise(lm.run, [item.row for item in real], intact)
    clear = damage.value > nll_noise.nll_floor(noise) and damage.p_value < ALPHA
    notes = [
        f"The swap changes the gold answer's NLL by {damage.value:+.3g} nats ({p_text(damage.p_value)})."
    ]
    if not clear:
        notes.append(
            "That is no clear damage, so there is no share to recover, and gains are in nats only."
        )
        warn(" ".join(notes))
    notes += [
        nll_noise.noise_note("real", noise or 0.0),
        *place_notes(model),
        *own_answer_notes(model),
    ]
    records = []
    with progress_bar(lm.n_layers * len(parts), "Patching", "site") as bar:
        for layer, site in enumerate(sites):
            sources = read_all(lm, real, [site], parts, mean=False)
            for part in parts:
                changes = (partial(replaced_by, values) for values in sources[site, part])
                pairs = zip(swapped, changes, strict=True)
                patched = nll(
                    replace(item.row, edits=(Edit(site, part, to),)) for item, to in pairs
                )
                gain = interval_columns(paired_difference(damaged, patched, groups), "gain")
                records.append({"position": part, "layer": layer, **gain})
                bar.update()
    table = pd.DataFrame(records)
    table["recovered"] = table["gain"] / damage.value if clear else np.nan
    return TableResult("patch", "Activation patching", tuple(notes), table)


@recorded
def remove_direction(
    model: TokenModel,
    direction: Any,
    data: Iterable[Example] | None = None,
    *,
    site: str = "soft_token",
    at: str = "last_prompt",
    controls: int = 3,
    text: bool | None = None,
    limit: int | None = None,
    seed: int = 0,
) -> TableResult:
    """Test whether a soft-token model relies on a direction, such as the one that a probe found.

    Along that direction every example gets the mean value, so nothing can be read from it. Random
    directions are removed in the same way, for comparison.

    Args:
        model: A model from `wb.train`, `wb.load_run` or `wb.wrap`.
        direction: A fitted linear probe, a vector, or a [k, width] array of several. Fit the probe
            on other examples than `data`, such as the training split.
        data: The examples, by default the model's test split.
        site: Where the direction lies. "soft_token", or another of `lm.sites`.
        at: For a site in the blocks, the part of the prompt to change, as for `wb.Edit`.
        controls: The number of conditions that remove equally many random directions instead.
        text: Whether the evidence is in the prompt as text too. By default, as in training.
        limit: The most examples to use. None uses all.
        seed: Fixes those examples and the random directions.

    Returns:
        A `TableResult` with the rows `real`, `removed`, `random_1` and so on. Each has its `score`,
        and its `delta` against `real`. Random directions usually hold far less variance than a
        probe's, so read `variance_removed` beside the effect.

    Example:
        >>> cache = wb.capture(model, model.splits.train, "soft_token")
        >>> probe = probes.RidgeProbe().fit(cache["soft_token"], cache.labels["answer"])
        >>> result = wb.tracing.remove_direction(model, probe, controls=1)
        >>> result.to_frame()[["condition", "delta", "variance_removed"]]
    """
    controls = required_count("controls", controls, minimum=0)
    subject, lm = TokenSubject.held_out(model, data, limit, seed), model.lm
    refuse_lacking_site(site, lm.sites)
    check_choice("site", site, lm.sites)
    check_choice("part of the prompt", at, (*PROMPT_PARTS, "prompt"))
    if traits_of(model).answers_itself and site != "soft_token":
        raise WorkbenchError(
            "Your own answer function cannot apply an edit inside the blocks. Wrap the model with lm= alone."
        )
    rows = subject.rows("real", text=text)
    if site == "soft_token":
        values = torch.cat(tokens_in(rows))
    else:
        items = [item.unanswered for item in encode_rows(lm, rows)]
        check_parts(items, [at])
        values = torch.cat(read_all(lm, items, [site], [at], mean=False)[site, at])
    spans = {"removed": _basis(getattr(direction, "direction_", direction), values.shape[1], site)}
    rng = np.random.default_rng(seed)
    for number in range(1, controls + 1):
        spans[f"random_{number}"] = _basis(
            rng.normal(size=tuple(spans["removed"].shape)), values.shape[1], site
        )
    mean = values.cpu().double().mean(dim=0)
    conditions = {"real": rows}
    for name, basis in spans.items():
        conditions[name] = [
            _edited(row, site, at, partial(_flattened, basis=basis, mean=mean)) for row in rows
        ]
    answerer = Answerer(model, subject.answer_length)
    scoring = Scoring(subject.evidence, subject.examples)
    scoring.averaged = []
    effects = answerer.effects(scoring, conditions, against("real", conditions))
    table = effects.table
    centred = values.cpu() - mean
    total = float(centred.square().sum()) or np.nan
    table["variance_removed"] = {
        name: float((centred @ basis.T).square().sum()) / total for name, basis in spans.items()
    }
    notes = (
        f"Score: {scoring.metric}. A span of rank {len(spans['removed'])} was removed at {site}. "
        "No effect is weak evidence: the model may read the same information along other "
        "directions or at other positions.",
        *deciding_notes(table.reset_index()),
        *nll_noise.noise_cautions(table, effects.nll_noise),
        *answer_notes(effects.predictions, subject.examples),
    )
    return TableResult(
        "remove_direction", "Removing a direction", notes, table.reset_index(), effects.predictions
    )


def _basis(directions: Any, width: int, site: str) -> Float[Tensor, "rank width"]:
    rounding = 0.0
    if isinstance(directions, list | tuple) and all(isinstance(one, Tensor) for one in directions):
        directions = torch.stack(list(directions)) if directions else directions
    if isinstance(directions, Tensor) and directions.is_floating_point():
        rounding = torch.finfo(directions.dtype).eps
        directions = directions.detach().cpu().double()
    array = np.atleast_2d(np.asarray(directions))
    if array.dtype == np.float16:
        rounding = float(np.finfo(np.float16).eps)
    if (
        array.dtype.kind not in "fi"
        or array.shape[1:] != (width,)
        or not np.isfinite(array).all()
        or not array.any()
    ):
        raise WorkbenchError(
            f"A direction at {site} must be a fitted linear probe, or a non-zero [k, {width}] array."
        )
    lengths = np.linalg.norm(array.astype(np.float64), axis=1, keepdims=True)
    if rounding > 1e-6:  # A short direction must not pass for a long one's rounding.
        array = array / np.where(lengths > 0, lengths, 1)
    # One-against-rest directions sum to zero, and rounding must not pass for one more dimension.
    return torch.from_numpy(orth(array.T.astype(np.float64), rcond=max(1e-6, rounding)).T.copy())


def _flattened(values: Tensor, basis: Tensor, mean: Tensor) -> Tensor:
    exact = values.cpu().double()
    return (exact - (exact - mean) @ basis.T @ basis).to(values)


def _edited(row: Row, site: str, at: str, change: Any) -> Row:
    if site == "soft_token":
        return replace(row, soft_tokens=change(row.soft_tokens))
    return replace(row, edits=(Edit(site, at, change),))
