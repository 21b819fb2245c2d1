"""Read activations at meaningful positions, running no further than the last site needed."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import nullcontext, suppress
from functools import partial
from typing import Any

import torch
from torch import Tensor

from workbench.core.errors import WorkbenchError, check_choice, preview
from workbench.lm import inner_sites as inner
from workbench.lm.backbone import Backbone
from workbench.lm.batching import Batch, plan_batches
from workbench.lm.factors import linear_shape
from workbench.lm.forward import columns_from_end, forward
from workbench.lm.hooks import layer_of, match_sites
from workbench.lm.inner_sites import ATTENTION, parts_at
from workbench.lm.memory import pass_budget, within_memory
from workbench.lm.prefix import remembering_prefixes
from workbench.lm.prompts import Encoded
from workbench.lm.rows import PROMPT_PARTS
from workbench.lm.watching import warning_of_edits_at_the_end

PARTS = (*PROMPT_PARTS, "prompt", "answer", "before_answer")
GENERATED = "generated"
# By (site, part): each row's [position, width] values.
Readings = dict[tuple[str, str], list[Tensor]]


class _AllRead(Exception):
    pass


def readable_sites(lm: Backbone, *, attention: bool) -> list[str]:
    """The sites inside the blocks, in the order in which they are computed."""
    sites = []
    for site in lm.sites[1:]:
        sites.append(site)
        if attention and site.endswith("hook_resid_pre") and parts_at(lm, site).attention:
            sites.append(f"blocks.{layer_of(site)}.{ATTENTION}")
    return sites


def chosen_sites(lm: Backbone, patterns: Iterable[str], known: Sequence[str]) -> list[str]:
    """The `known` sites that the patterns select, and then any heads and such that they name."""
    named = {pattern: inner.named_inner_sites(lm, str(pattern)) for pattern in patterns}
    chosen = match_sites([pattern for pattern, sites in named.items() if not sites], known)
    return chosen + list(dict.fromkeys(site for sites in named.values() for site in sites))


def site_width(lm: Backbone, site: str, longest_row: int = 0) -> int:
    kind = inner.kind_of(site)
    if kind == inner.PATTERN:
        return longest_row
    if kind == inner.HEAD:
        return inner.head_width(lm, site)
    if kind == ATTENTION:
        return parts_at(lm, site).heads
    if kind == "mlp.hook_post":
        down = lm._blocks[layer_of(site)].get_submodule(parts_at(lm, site).ffn_down)
        return linear_shape(down)[0]
    return lm._stream_width if site.startswith("blocks.") else lm.width


def as_parts(at: str | Iterable[str]) -> list[str]:
    """The distinct positions that an argument `at` names."""
    parts = list(at) if isinstance(at, Iterable) and not isinstance(at, str) else [at]
    for part in parts:
        check_choice("position", part, PARTS)
    return list(dict.fromkeys(parts))


def needs_answers(parts: Sequence[str]) -> bool:
    return any(part in ("answer", "before_answer", GENERATED) for part in parts)


def check_parts(items: Sequence[Encoded], parts: Sequence[str]) -> None:
    for part in parts:
        if lacking := [item.row.id for item in items if not item.parts[part]]:
            raise WorkbenchError(
                f"There is no {part} to read in {len(lacking)} rows: {preview(lacking)}. Choose another position."
            )


def read_batches(
    lm: Backbone,
    items: Sequence[Encoded],
    sites: Sequence[str],
    parts: Sequence[str],
    *,
    mean: bool,
) -> Iterator[tuple[list[int], Readings]]:
    """Each batch's indices into `items`, and its readings in float32 on the CPU.

    With `mean`, a part's positions are averaged, leaving one.
    """
    for indices in plan_batches(items, pass_budget(lm)):
        # `read_all` keeps the batch whole, unless memory runs out.
        yield indices, read_all(lm, [items[index] for index in indices], sites, parts, mean=mean)


def read_all(
    lm: Backbone,
    items: Sequence[Encoded],
    sites: Sequence[str],
    parts: Sequence[str],
    *,
    mean: bool,
) -> Readings:
    """All readings in memory, in the order of `items`."""
    found: dict[tuple[str, str], dict[int, Tensor]] = {}

    def read() -> None:
        for indices in plan_batches(items, pass_budget(lm)):
            chosen = [items[index] for index in indices]
            batch = Batch.of(chosen, lm.device, answers=needs_answers(parts))
            for key, values in read_batch(lm, batch, sites, parts, mean=mean).items():
                found.setdefault(key, {}).update(zip(indices, values, strict=True))

    with remembering_prefixes(lm):
        within_memory(lm, read)
    return {key: [values[index] for index in range(len(items))] for key, values in found.items()}


@torch.no_grad()
def read_batch(
    lm: Backbone, batch: Batch, sites: Sequence[str], parts: Sequence[str], *, mean: bool
) -> Readings:
    lines = range(len(batch.items))
    columns = {part: [columns_from_end(batch, line, part) for line in lines] for part in parts}
    cells = {
        part: (
            torch.tensor([line for line in lines for _ in by_row[line]]),
            torch.tensor([c for row in by_row for c in row]),
        )
        for part, by_row in columns.items()
    }
    earliest = min((c for by_row in columns.values() for row in by_row for c in row), default=-1)
    readings: Readings = {}

    def keep(activation: Tensor, hook: Any = None, *, site: str) -> None:
        for part in parts:
            values = (
                activation[cells[part]].float().split([len(places) for places in columns[part]])
            )
            readings[site, part] = [
                (states.mean(dim=0, keepdim=True) if mean and len(states) != 1 else states).cpu()
                for states in values
            ]
        if len(readings) == len(sites) * len(parts):
            raise _AllRead

    within = [site for site in sites if inner.is_inner(site)]
    hooks = [(site, partial(keep, site=site)) for site in sites if not inner.is_inner(site)]
    watch = warning_of_edits_at_the_end(lm) if needs_answers(parts) else nullcontext()
    with watch, suppress(_AllRead), inner.inner_sites_read(lm, batch, within, keep):
        forward(lm, batch, readers=hooks, first_read=batch.ids.shape[1] + earliest)
    return readings


@torch.no_grad()
def final_states(lm: Backbone, items: Sequence[Encoded]) -> Tensor:
    """What the head reads at each prompt's end, in float32 on the CPU."""
    states: dict[int, Tensor] = {}

    def read() -> None:
        for indices in plan_batches(items, pass_budget(lm)):
            batch = Batch.of([items[index] for index in indices], lm.device, answers=False)
            states.update(zip(indices, forward(lm, batch)[:, -1].float().cpu(), strict=True))

    with remembering_prefixes(lm):
        within_memory(lm, read)
    return torch.stack([states[index] for index in range(len(items))])
