"""Stream activations to a cache on disk."""

import shutil
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from workbench.analysis.activations.capture_inputs import CaptureInputs, capture_inputs
from workbench.analysis.activations.positions import Position, located, named_positions, part_of
from workbench.analysis.channels.channel import RowChange
from workbench.core import workers
from workbench.core.arguments import python_number, required_count
from workbench.core.display import format_bytes
from workbench.core.errors import WorkbenchError, preview, warn
from workbench.core.files import PathLike
from workbench.core.identity import fingerprint, tensor_fingerprint
from workbench.core.progress import note, progress_bar
from workbench.lm import reading
from workbench.lm.batching import plan_batches
from workbench.lm.internals import prompter_of
from workbench.lm.memory import pass_budget
from workbench.lm.prefix import remembering_prefixes
from workbench.lm.prompts import Encoded
from workbench.lm.runner import encode_rows, generated_ids
from workbench.lm.same_rows import same_rows
from workbench.lm.token_names import token_labels
from workbench.store.cache import LABELS, ROWS, SHARD_BYTES, Cache, shard_path, whole_shards
from workbench.store.contents import write_arrays, write_table
from workbench.store.folders import OpenFolder, writing
from workbench.store.outdated import cache_changes, warn_of_changes
from workbench.tokens.token_model import OWN_ANSWER_NOTE, TokenModel, stored_key, traits_of

# A shard is closed after this many batches if not by its size. That bounds the work lost to a kill.
SHARD_BATCHES = 8


def capture(
    source: Any,
    data: Any,
    sites: str | Iterable[str],
    *,
    at: Position | Sequence[Position] = "last_prompt",
    each_token: bool = False,
    intervention: str | RowChange = "real",
    text: bool | None = None,
    seed: int = 0,
    out: PathLike | None = None,
    max_new_tokens: int = 16,
) -> Cache:
    """Run a model on some inputs, and store its activations for probes, maps and geometry.

    Args:
        source: A language model from `wb.load_model`, or a soft-token model from `wb.train` or
            `wb.wrap`.
        data: For a soft-token model, examples. A language model also takes a table from
            `wb.load_texts`, strings (a dict or a Series gives them ids), or `wb.Row` objects.
            Tables and strings are used as they are, with no prompt.
        sites: Where in the model to read, as one name or a list, with `*` as a wildcard. `lm.sites`
            lists the names, such as `blocks.3.hook_resid_post`. There are also
            `blocks.*.hook_resid_mid`, each head's `blocks.*.attn.hook_z` and
            `blocks.*.attn.hook_pattern`, and the stages of a soft-token model, such as
            `encoder_output`.
        at: Which tokens to read. Their activations are averaged. With a list of positions, the
            cache's keys have the form `site@position`.

            - "last_prompt" is the prompt's last token, and "prompt" is all of it.
            - "soft_token", "evidence", "question" and "template" are its parts.
            - "answer" is the right answer, and "before_answer" the tokens that predict it.
            - "generated" is the model's own greedy reply.
            - An index or a slice counts in the prompt, so `slice(1, None)` is all but the first.
            - A `wb.Span` is the tokens that spell some words.

        each_token: Keep a row for each of those tokens, in place of their mean.
        intervention: For a soft-token model, the condition to capture under. It is any intervention
            of `wb.audit`, such as "graph_swap", or a function from rows to rows.
        text: Whether an example's evidence is in the prompt as text. By default as in training, and
            for a language model it is.
        seed: Fixes what is random in the intervention, such as whose graph an example gets.
        out: A folder to keep the cache in, where an interrupted capture resumes. Without one, the
            cache is temporary.
        max_new_tokens: The longest reply, for `at="generated"`.

    Returns:
        A `Cache`, which maps each site to a [row, width] array and has a table of `labels`. Every
        input is captured. For a soft-token model, `labels["split"]` tells its training examples
        from the others.

    Example:
        >>> cache = wb.capture(lm, ["Oslo is in Norway.", "Oslo is in Peru."], "*.hook_resid_post")
        >>> cache["blocks.0.hook_resid_post"].shape == (2, lm.width)
        True
        >>> cache = wb.capture(model, data, ["encoder_output", "soft_token"])
        >>> probes.sweep(cache, "answer")
    """
    with workers.together():
        local = capture_inputs(source, data, intervention, text, python_number(seed))
        stages = workers.on_main(lambda: local.stages)
        inputs = replace(local, rows=same_rows(local.rows), stages=stages)
        job = _Job.of(inputs, sites, at, each_token, max_new_tokens)
        if job.block_sites and isinstance(source, TokenModel) and traits_of(source).answers_itself:
            warn(OWN_ANSWER_NOTE)
        with writing(out, "cache", job.identity()) as folder:
            if workers.on_main(lambda: folder.reopen(Cache) is None):
                job.write(folder)
        cache = Cache(folder.path.absolute(), keep_alive=folder)
    warn_of_changes(
        cache.path, "cache", cache_changes(folder.manifest, cache.labels, same_ids=True)
    )
    return cache


def _with_generated(
    inputs: CaptureInputs, parts: Sequence[str], limit: int
) -> tuple[CaptureInputs, list[Encoded]]:
    """Items whose answers are the model's own, with those as text in the label `output`."""
    if reading.needs_answers([part for part in parts if part != reading.GENERATED]):
        raise WorkbenchError("Capture the gold answer and the generated one separately.")
    if "output" in inputs.labels:
        raise WorkbenchError("The label 'output' will hold the generated text. Rename yours.")
    lm, limit = inputs.lm, required_count("max_new_tokens", limit, 1)
    prompts = encode_rows(lm, [replace(row, answer=None) for row in inputs.rows], limit)
    outputs, items = workers.on_main(lambda: generated_ids(lm, prompts, limit)), []
    for item, output in zip(prompts, outputs, strict=True):
        places = list(range(len(item.prompt), len(item.prompt) + len(output)))
        items.append(replace(item, answer=output, parts=item.parts | {reading.GENERATED: places}))
    texts = [prompter_of(lm).output_text(item.row, item.answer) for item in items]
    return replace(inputs, labels=inputs.labels.assign(output=texts)), items


def _of_width(values: Tensor, width: int) -> Tensor:
    missing = width - values.shape[1]
    return torch.nn.functional.pad(values, (0, missing)) if missing else values


@dataclass(frozen=True)
class _Job:
    inputs: CaptureInputs
    items: list[Encoded]
    early_sites: list[str]
    block_sites: list[str]
    parts: list[str]
    # The cache's name for each (site, part).
    keys: dict[tuple[str, str], str]
    each_token: bool

    @classmethod
    def of(
        cls, inputs: CaptureInputs, sites: Iterable[str], at: Any, each_token: bool, new_tokens: int
    ) -> "_Job":
        sites = [sites] if isinstance(sites, str) else list(sites)
        if bypassed := [site for site in sites if site in inputs.bypassed]:
            raise WorkbenchError(
                f"This intervention replaces the finished token, so {preview(bypassed)} did not "
                "lead to it. Capture that separately, with intervention='real'."
            )
        soft = all(row.slots for row in inputs.rows)
        early = [*inputs.stages, "soft_token"] if soft else []
        known = early + reading.readable_sites(inputs.lm, attention=soft)
        chosen, positions = reading.chosen_sites(inputs.lm, sites, known), named_positions(at)
        names = {part_of(name, position): name for name, position in positions.items()}
        parts = list(names)
        if not chosen or not parts:
            raise WorkbenchError(
                "Name at least one site, such as 'blocks.*.hook_resid_post', and one position."
            )
        early_sites = [site for site in chosen if site in early]
        if each_token and len(parts) > 1:
            raise WorkbenchError(
                "each_token=True takes a single position, as each has its own number of tokens."
            )
        if each_token and (whole := [site for site in early_sites if [site] != parts]):
            raise WorkbenchError(
                f"{preview(whole)} has no value for each token of the {parts[0]}. Capture it separately."
            )
        if reading.GENERATED in parts:
            inputs, items = _with_generated(inputs, parts, new_tokens)
        else:
            items = encode_rows(inputs.lm, inputs.rows)
        if not reading.needs_answers(parts):
            items = [item.unanswered for item in items]
        elif cut := [item.row.id for item in items if item.answer_cut]:
            warn(
                f"The answers of {preview(cut)} are over their limit, so only their start is read."
            )
        items = located(items, positions, inputs.labels)
        several = isinstance(at, Iterable) and not isinstance(at, str)
        block_sites = chosen[len(early_sites) :]
        keys = {
            (site, part): f"{site}@{names[part]}" if several else site
            for part in parts
            for site in block_sites
        }
        return cls(inputs, items, early_sites, block_sites, parts, keys, each_token)

    @cached_property
    def starts(self) -> np.ndarray:
        """Each example's first row in the cache, and then the total."""
        return np.cumsum(
            [0, *(len(item.parts[self.parts[0]]) if self.each_token else 1 for item in self.items)]
        )

    @cached_property
    def widths(self) -> dict[str, int]:
        early = {site: self._early_value(site, 0).shape[1] for site in self.early_sites}
        answers = reading.needs_answers(self.parts)
        longest = max(len(item.prompt) + answers * len(item.answer) for item in self.items)
        return early | {
            key: reading.site_width(self.inputs.lm, site, longest)
            for (site, _), key in self.keys.items()
        }

    def identity(self) -> dict[str, Any]:
        by_value = self.inputs.recipe is None
        origin = self.inputs.recipe or {
            "model": self.inputs.lm,
            "stages": tensor_fingerprint(self.inputs.stages),
        }

        def line(item: Encoded) -> list[Any]:
            found = [item.parts[part] for part in self.parts if part not in reading.PARTS]
            return [stored_key(item.row, by_value=by_value), item.prompt, item.answer, *found]

        return {
            "sites": [*self.early_sites, *self.block_sites],
            "at": self.parts,
            "each_token": self.each_token,
            "keys": fingerprint(list(self.widths)),
            "swapped": self.inputs.swapped,
            **origin,
            # The main process's, as a row's edits have other keys in each.
            "inputs": workers.on_main(lambda: fingerprint(list(map(line, self.items)))),
            "labels": fingerprint(self.inputs.labels.to_json()),
        }

    def write(self, folder: OpenFolder) -> None:
        batches = workers.on_main(lambda: self._pending_batches(folder.path))
        done = len(self.items) - sum(map(len, batches))
        with (
            remembering_prefixes(self.inputs.lm),
            progress_bar(len(self.items), "Capturing", "example", initial=done) as bar,
        ):
            for count in workers.share(batches, partial(self._write_shards, folder.path)):
                bar.update(count)
        workers.on_main(lambda: write_table(folder.path / LABELS, self._labels()))
        folder.update(complete=True, widths=self.widths, keyed=self.inputs.keyed)

    def _pending_batches(self, folder: Path) -> list[list[int]]:
        shards, missing = whole_shards(folder, self.widths), set(range(self.starts[-1]))
        for path in sorted(folder.glob("shards/*.safetensors")):
            # A process that outlived its launch can have written rows that the next one wrote too.
            if path in shards and missing.issuperset(rows := shards[path].tolist()):
                missing.difference_update(rows)
            else:
                path.unlink()
        pending = [index for index in range(len(self.items)) if self.starts[index] in missing]
        if pending:
            self._announce(folder, len(missing))
        items, budget = [self.items[index] for index in pending], pass_budget(self.inputs.lm)
        return [[pending[place] for place in places] for places in plan_batches(items, budget)]

    def _announce(self, path: Path, rows: int) -> None:
        size, free = 4 * rows * sum(self.widths.values()), shutil.disk_usage(path).free
        if size > free:
            raise WorkbenchError(
                f"This capture needs {format_bytes(size)} more, and {path} has {format_bytes(free)} free. "
                "Free some space and repeat the call, or capture fewer sites."
            )
        note(f"Capturing {len(self.widths)} sites for {rows:,} rows: {format_bytes(size)}.")

    def _write_shards(self, folder: Path, batches: Sequence[list[int]]) -> Iterator[int]:
        """Yields the number of examples in each."""
        indices: list[int] = []
        held: list[dict[str, Tensor]] = []
        for number, chosen in enumerate(batches, start=1):
            indices += chosen
            held.append(self._read(chosen))
            size = sum(values.nbytes for batch in held for values in batch.values())
            if size >= SHARD_BYTES or len(held) == SHARD_BATCHES or number == len(batches):
                self._write_shard(folder, indices, held)
                yield len(indices)
                indices, held = [], []

    def _write_shard(self, folder: Path, indices: list[int], held: list[dict[str, Tensor]]) -> None:
        arrays = {key: torch.cat([batch[key] for batch in held]).numpy() for key in self.widths}
        rows = np.concatenate(
            [np.arange(self.starts[index], self.starts[index + 1]) for index in indices]
        )
        write_arrays(shard_path(folder, int(rows[0])), {**arrays, ROWS: rows})

    def _read(self, indices: list[int]) -> dict[str, Tensor]:
        values = {
            site: torch.cat([self._early_value(site, index) for index in indices])
            for site in self.early_sites
        }
        if self.block_sites:
            items = [self.items[index] for index in indices]
            readings = reading.read_all(
                self.inputs.lm, items, self.block_sites, self.parts, mean=not self.each_token
            )
            for place, key in self.keys.items():
                # An attention pattern is as wide as its batch, and the cache as the longest row.
                values[key] = torch.cat(
                    [_of_width(row, self.widths[key]) for row in readings[place]]
                )
        if broken := [key for key, read in values.items() if not read.isfinite().all()]:
            raise WorkbenchError(
                f"{broken[0]} holds NaN or infinity. Load the model with dtype='float32'."
            )
        return values

    def _early_value(self, site: str, index: int) -> Tensor:
        tokens = self.items[index].row.soft_tokens
        if site != "soft_token" or tokens is None:
            return self.inputs.stages[site][index : index + 1]
        tokens = tokens.detach().float().cpu()
        return tokens if self.each_token else tokens.mean(dim=0, keepdim=True)

    def _labels(self) -> pd.DataFrame:
        labels = self.inputs.labels
        if not self.each_token:
            return labels
        part, tokenizer = self.parts[0], self.inputs.lm.tokenizer
        cells = []
        for index, item in enumerate(self.items):
            names = token_labels(tokenizer, item.prompt + item.answer)
            soft = item.parts["soft_token"] + item.parts["prompt_token"]
            cells += [
                (index, at, "<soft token>" if at in soft else names[at]) for at in item.parts[part]
            ]
        lines, positions, tokens = map(list, zip(*cells, strict=True))
        table = labels.iloc[lines].reset_index(drop=True)
        table = table.assign(example=table["id"], position=positions, token=tokens)
        return table.assign(id=table["example"] + ":" + table["position"].astype(str))
