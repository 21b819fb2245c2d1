"""From decodable to used: add a direction to a plain language model's activations, or erase a concept."""

from collections.abc import Iterable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.nn.functional import normalize

import probes
from probes.internal import without_tensors
from workbench.analysis.activations.positions import Position
from workbench.analysis.measures.comparison import interval_columns
from workbench.analysis.results.recording import recorded
from workbench.analysis.results.table_result import TableResult
from workbench.analysis.tracing.responses import Responses
from workbench.core.arguments import plain_float, required_count
from workbench.core.errors import WorkbenchError
from workbench.core.progress import progress_bar
from workbench.lm.model import LanguageModel


@recorded
def steer(
    lm: LanguageModel,
    prompts: Any,
    direction: Any,
    *,
    site: str,
    answers: Any = None,
    at: Position = "last_prompt",
    doses: Iterable[float] = (-0.4, -0.2, -0.1, 0.1, 0.2, 0.4),
    controls: int = 3,
    seed: int = 0,
) -> TableResult:
    """Add a direction to a language model's activations, and measure how its answers move.

    A probe shows that a label can be decoded. This shows whether the answer depends on it. The
    direction is added at several doses, and so are random directions of the same length.

    Args:
        lm: The language model, from `wb.load_model`.
        prompts: Strings, which are used as they are, a table from `wb.load_texts`, or `wb.Row`
            objects.
        direction: A vector of the site's width, or a fitted linear probe of two classes. Its length
            does not matter.
        site: Where in the model it is added, such as "blocks.12.hook_resid_post".
        answers: What to measure. One text gives its log-probability, and a tuple such as
            `(" TRUE", " FALSE")` the log-odds of the first. A list has one of those for each
            prompt. Without any answer, the measure is the KL divergence of the next token, which
            has no sign.
        at: The tokens that it is added to. A part of the prompt as for `wb.Edit`, an index, a slice
            or a `wb.Span`.
        doses: The lengths to add, as shares of the median norm of those tokens' activations. A
            negative dose subtracts the direction.
        controls: The number of random directions.
        seed: Fixes those.

    Returns:
        A `TableResult` with a row for each `direction` and `dose`. `effect` is the mean change in
        the measure, in nats, with a 95% interval.

    Example:
        >>> site = "blocks.1.hook_resid_post"
        >>> french = ["The capital of France is", "The Louvre is in"]
        >>> italian = ["The capital of Italy is", "The Vatican is in"]
        >>> here, there = (wb.capture(lm, texts, site)[site] for texts in (french, italian))
        >>> direction = (here - there).mean(axis=0)
        >>> result = wb.steer(lm, italian, direction, site=site, answers=(" Paris", " Rome"))
        >>> result.to_frame()[["direction", "dose", "effect"]]
    """
    controls, seed = required_count("controls", controls, 0), required_count("seed", seed, 0)
    doses = sorted(
        {0.0, *(plain_float("A dose", dose) for dose in np.ravel(without_tensors(doses)))}
    )
    responses = Responses(lm, prompts, answers)
    tokens = responses.tokens_at(at)
    values = torch.cat(responses.read(site, tokens))
    norm, width = float(values.norm(dim=1).median()), values.shape[1]
    drawn = torch.from_numpy(np.random.default_rng(seed).normal(size=(controls, width)))
    directions = {"given": _vector(direction, width, site)}
    directions |= {f"random_{number}": vector for number, vector in enumerate(drawn, 1)}
    measured = {}
    with progress_bar(len(directions) * (len(doses) - 1), "Steering", "dose") as bar:
        for name, vector in directions.items():
            for dose in doses:
                adding = partial(torch.add, other=(dose * norm * normalize(vector, dim=0)).float())
                measured[name, dose] = (
                    responses.under(site, tokens, [adding] * len(tokens))
                    if dose
                    else responses.unedited
                )
                bar.update(bool(dose))
    table, predictions = _effects(responses, measured, ["direction", "dose"])
    table.insert(2, "norm", table["dose"].abs() * norm)
    notes = (
        f"The effect is the change in the {responses.measure}, in nats, on {len(tokens)} prompts. A dose of 1 "
        f"is the median norm of the edited activations, {norm:.3g}. The p-values are not corrected.",
        *_against_controls(table),
    )
    return TableResult("steer", f"Steering at {site}", notes, table, predictions)


@recorded
def erase(
    lm: LanguageModel,
    prompts: Any,
    eraser: Any,
    *,
    site: str,
    answers: Any = None,
    at: Position = "last_prompt",
    controls: int = 3,
    seed: int = 0,
) -> TableResult:
    """Erase a concept from a language model's activations, and measure how its answers move.

    Changes of the same size along random directions are made too, for comparison.

    Args:
        lm: The language model, from `wb.load_model`.
        prompts: As for `wb.steer`. They should not be those that the eraser was fitted on.
        eraser: A `probes.Leace` that was fitted on activations of this site and position.
        site: Where in the model it acts, such as "blocks.12.hook_resid_post".
        answers: What to measure, as for `wb.steer`. Give each prompt its right answer, or its right
            and its wrong one. Against one answer for all prompts, gains and losses cancel.
        at: The tokens that it acts on, as for `wb.steer`.
        controls: The number of conditions with random directions.
        seed: Fixes those.

    Returns:
        A `TableResult` with the rows `real`, `erased`, `random_1` and so on. `effect` is the mean
        change in the measure, in nats, with a 95% interval.

    Example:
        >>> site = "blocks.1.hook_resid_post"
        >>> cache = wb.capture(lm, [f"The number {n} is" for n in range(100)], site)
        >>> eraser = probes.Leace().fit(cache[site], np.arange(100) % 2)
        >>> prompts = ["The number 102 is", "The number 103 is"]
        >>> answers = [(" even", " odd"), (" odd", " even")]
        >>> wb.tracing.erase(lm, prompts, eraser, site=site, answers=answers).to_frame()
    """
    controls, seed = required_count("controls", controls, 0), required_count("seed", seed, 0)
    if not isinstance(eraser, probes.Leace) or not hasattr(eraser, "writers_"):
        raise WorkbenchError("eraser takes a fitted one: probes.Leace().fit(cache[site], labels).")
    responses = Responses(lm, prompts, answers)
    tokens = responses.tokens_at(at)
    values = torch.cat(responses.read(site, tokens))
    if (width := values.shape[1]) != len(eraser.mean_):
        raise WorkbenchError(f"The eraser has width {len(eraser.mean_)}, but {site} has {width}.")
    mean, readers, writers = map(torch.tensor, (eraser.mean_, eraser.readers_, eraser.writers_))

    def erased(activations: Tensor, along: Tensor) -> Tensor:
        return activations - (activations - mean) @ readers.T @ along

    # A rotation keeps the length of every change.
    rng, ways = np.random.default_rng(seed), {"erased": writers}
    basis = torch.linalg.qr(writers.T).Q
    for number in range(1, controls + 1):
        other = torch.linalg.qr(torch.from_numpy(rng.normal(size=tuple(basis.shape)))).Q
        ways[f"random_{number}"] = writers @ basis @ other.T
    measured = {("real",): responses.unedited}
    with progress_bar(len(ways), "Erasing", "condition") as bar:
        for name, along in ways.items():
            measured[name,] = responses.under(
                site, tokens, [partial(erased, along=along)] * len(tokens)
            )
            bar.update()
    moved = float(((erased(values, writers) - values).norm(dim=1) / values.norm(dim=1)).mean())
    notes = (
        f"The effect is the change in the {responses.measure}, in nats, on {len(tokens)} prompts. Erasure "
        f"moves an activation by {moved:.1%} of its norm, and each random condition as far.",
        "No effect is weak evidence: the model may read the concept at other layers or tokens, or not linearly.",
    )
    return TableResult(
        "erase", f"Erasure at {site}", notes, *_effects(responses, measured, ["condition"])
    )


def _vector(direction: Any, width: int, site: str) -> Tensor:
    vector = np.squeeze(without_tensors(getattr(direction, "direction_", direction)))
    if (
        vector.shape != (width,)
        or vector.dtype.kind not in "fi"
        or not 0 < np.abs(vector).max() < np.inf
    ):
        raise WorkbenchError(
            f"A direction at {site} must be a non-zero vector of {width} numbers, not of shape "
            f"{list(vector.shape)}. A probe of several classes has one for each: pass direction_[k]."
        )
    return torch.from_numpy(vector / np.abs(vector).max()).double()


def _effects(
    responses: Responses, measured: dict[Any, np.ndarray], keys: list[str]
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """A line for each condition, and a line for each condition and prompt."""
    records, lines = [], []
    for condition, values in measured.items():
        named, effect = (
            dict(zip(keys, condition, strict=True)),
            responses.difference(values, responses.unedited),
        )
        if values is responses.unedited:
            effect = type(effect)(0.0, 0.0, 0.0, np.nan, np.nan)
        record = {
            **named,
            "value": values.mean(),
            **interval_columns(effect, "effect"),
            "p_value": effect.p_value,
        }
        records.append(
            record
            | ({"prefers_first": (values > 0).mean()} if len(responses.answered) == 2 else {})
        )
        lines.append(pd.DataFrame({**named, "id": responses.labels["id"], "value": values}))
    return pd.DataFrame(records).assign(measure=responses.measure), pd.concat(
        lines, ignore_index=True
    )


def _against_controls(table: pd.DataFrame) -> list[str]:
    sizes = (
        table[table["dose"] != 0].pivot(index="dose", columns="direction", values="effect").abs()
    )
    if sizes.shape[1] < 2:
        return []
    beaten = int((sizes["given"] > sizes.drop(columns="given").max(axis=1)).sum())
    return [
        f"The given direction has a larger effect than all {sizes.shape[1] - 1} random ones at {beaten} of "
        f"{len(sizes)} doses. At one dose, a random direction would do so 1 time in {sizes.shape[1]}."
    ]
