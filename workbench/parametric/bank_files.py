"""Banks on disk: our own shards of stacked factors, or a tree of PEFT folders."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
import torch

from workbench.core.errors import WorkbenchError, preview
from workbench.core.files import PathLike
from workbench.core.identity import fingerprint, tensor_fingerprint
from workbench.data.dataset import Dataset
from workbench.data.example_tables import passage_from_record
from workbench.data.records import Passage
from workbench.lm.factors import Factors, FlatFactors, Layout
from workbench.lm.lora import Adapter, Base
from workbench.lm.model_identity import KnownBase
from workbench.parametric.bank import Bank
from workbench.parametric.peft_folders import CONFIG, read_peft
from workbench.store.contents import (
    DamagedFileError,
    interpreting,
    open_arrays,
    read_notes,
    write_arrays,
)
from workbench.store.manifest import FORMAT_VERSIONS, MANIFEST, read_manifest, stored_kind
from workbench.store.outdated import prompt_changes, warn_of_changes
from workbench.store.pinned import PinnedFile

_PRAG_FOLDER = re.compile(r"(?:.*/)?data_(\d+)/passage_(\d+)")


def write_shard(
    folder: Path,
    passages: Sequence[Passage],
    factors: Sequence[FlatFactors],
    training: Sequence[dict[str, float]],
) -> Path:
    layout = asdict(factors[0].layout)
    entries = [
        {
            "passage": asdict(passage),
            "key": fingerprint([layout, tensor_fingerprint({"": flat.vector})]),
            "training": record,
        }
        for passage, flat, record in zip(passages, factors, training, strict=True)
    ]
    path = folder / "shards" / f"{fingerprint([passage.id for passage in passages])}.safetensors"
    vectors = torch.stack([flat.vector for flat in factors]).detach().cpu().numpy()
    write_arrays(path, {"factors": vectors}, {"layout": layout, "entries": entries})
    return path


def open_shards(
    paths: Iterable[Path], base: Base, *, order: Sequence[str] | None = None, keep_alive: Any = None
) -> Bank:
    adapters, passages, training = {}, [], {}
    for path in paths:
        file, notes = PinnedFile(path, "wb.load_adapters"), read_notes(path)
        with interpreting(path):
            layout = _read_layout(path, notes)
            for line, entry in enumerate(notes["entries"]):
                passages.append(passage := passage_from_record(entry["passage"]))
                read = partial(_read_line, file, line, layout, keep_alive)
                adapters[passage.id] = Adapter(passage.id, entry["key"], read, base)
                training[passage.id] = entry["training"]
    ids = list(adapters if order is None else order)
    if missing := [key for key in ids if key not in adapters]:
        raise WorkbenchError(
            f"The bank has lost the shards of {preview(missing)}. Repeat the wb.parameterize call that made them."
        )
    return Bank(
        [adapters[key] for key in ids],
        passages,
        pd.DataFrame([training[key] for key in ids], index=pd.Index(ids, name="id")),
    )


def shard_paths(folder: Path) -> list[Path]:
    return sorted(folder.glob("shards/*.safetensors"))


def _read_layout(path: Path, notes: Any) -> Layout:
    shapes = {
        module: (inputs, outputs) for module, (inputs, outputs) in notes["layout"]["shapes"].items()
    }
    layout = Layout(shapes, notes["layout"]["rank"], notes["layout"]["scale"])
    with open_arrays(path) as shard:
        if shard.get_slice("factors").get_shape() != [len(notes["entries"]), sum(layout.sizes)]:
            raise DamagedFileError(f"{path} is damaged: its factors do not fit its layout.")
    return layout


def _read_line(
    file: PinnedFile, line: int, layout: Layout, _keep_alive: Any, modules: Collection[str] | None
) -> Factors:
    """Only the stretch of the vector that holds these modules is read."""
    names = list(layout.shapes)
    places = [place for place, name in enumerate(names) if modules is None or name in modules]
    if not places:
        return {}
    first, last = places[0], places[-1] + 1
    part = replace(layout, shapes={name: layout.shapes[name] for name in names[first:last]})
    start = sum(layout.sizes[: 2 * first])
    with file.unchanged() as path, open_arrays(path) as shard:
        values = shard.get_slice("factors")[line, start : start + sum(part.sizes)]
    factors = part.factors(torch.from_numpy(values))
    return (
        factors
        if len(places) == len(factors)
        else {names[place]: factors[names[place]] for place in places}
    )


def load_adapters(
    path: PathLike,
    *,
    passages: Dataset | Mapping[str, Passage] | None = None,
    check_base: bool = True,
) -> Bank:
    """Open a stored bank, or any folder tree of PEFT LoRA adapters. The model is not loaded.

    Args:
        path: The folder that was given as `out` to `wb.parameterize`. Or a folder with PEFT
            adapters in it or below it, each of which gets its path in the tree as its id.
        passages: For PEFT adapters, the passages that they were trained on, whose ids they then
            take. A dict from each adapter's id to its passage. Or a data set, if the folders are
            named after its passages' ids, or laid out as P-RAG's `data_N/passage_M`.
        check_base: With False, PEFT adapters may run on a model whose name is not the one that they
            record.

    Returns:
        A `Bank`, which maps each id to its adapter.

    Example:
        >>> passages = [wb.Passage("emma", "Austen wrote Emma.")]
        >>> trained = wb.parameterize(lm, passages, steps=2, out="banks/novels")
        >>> wb.load_adapters("banks/novels").ids
        ['emma']
    """
    root = Path(path).expanduser().resolve()
    if is_stored_bank(root):
        if passages is not None:
            raise WorkbenchError(f"{root} already knows its passages, so passages= does not apply.")
        manifest = read_manifest(root, "bank")
        with interpreting(root / MANIFEST):
            base = KnownBase.stored(manifest, "base")
        warn_of_changes(root, "bank", prompt_changes(manifest))
        return open_shards(shard_paths(root), base, order=manifest["ids"])
    folders = sorted((config.parent for config in root.rglob(CONFIG)), key=_natural_order)
    if not folders:
        problem = f"no {CONFIG} and no stored bank" if root.is_dir() else "no such folder"
        raise WorkbenchError(f"There are no adapters at {root}: {problem}.")
    names = [
        root.name if folder == root else folder.relative_to(root).as_posix() for folder in folders
    ]
    adapters = [
        read_peft(folder, name, check_base=check_base)
        for folder, name in zip(folders, names, strict=True)
    ]
    if passages is None:
        return Bank(adapters)
    by_name = passages if isinstance(passages, Mapping) else _passages_by_folder(names, passages)
    if untied := [name for name in names if name not in by_name]:
        raise WorkbenchError(f"No passage was found for the adapters {preview(untied)}.")
    tied: dict[str, Adapter] = {}
    for adapter in adapters:
        # P-RAG trains a passage again for each question that retrieves it. The first is kept.
        tied.setdefault(by_name[adapter.id].id, replace(adapter, id=by_name[adapter.id].id))
    return Bank(tied.values(), by_name.values())


def is_stored_bank(folder: Path) -> bool:
    """Whether it is ours, whole or not. A tree of PEFT folders may have a manifest of its own."""
    if not (folder / MANIFEST).is_file():
        return False
    return (folder / "shards").is_dir() or stored_kind(folder) in FORMAT_VERSIONS


def _passages_by_folder(names: Sequence[str], data: Dataset) -> dict[str, Passage]:
    found = {passage.id: passage for passage in data.passages}
    places: dict[tuple[int, int], str] = {}
    for name in names:
        if match := _PRAG_FOLDER.fullmatch(name):
            example, passage = place = int(match[1]), int(match[2])
            if places.setdefault(place, name) != name:
                raise WorkbenchError(
                    f"{places[place]} and {name} belong to different data files. Open one of their folders."
                )
            if example < len(data) and passage < len(data[example].passages):
                found[name] = data[example].passages[passage]
    return found


def _natural_order(path: Path) -> list[Any]:
    return [
        int(part) if place % 2 else part
        for place, part in enumerate(re.split(r"(\d+)", path.as_posix()))
    ]
