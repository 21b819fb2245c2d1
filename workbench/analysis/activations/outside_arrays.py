"""`wb.as_cache`: activations that another tool computed, as a cache."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from probes.internal import without_tensors
from workbench.core import workers
from workbench.core.errors import WorkbenchError, first_line, preview
from workbench.core.files import PathLike
from workbench.core.identity import bytes_fingerprint, fingerprint
from workbench.data.load_labels import load_labels
from workbench.store.cache import LABELS, ROWS, SHARD_BYTES, Cache, shard_path, storable_labels
from workbench.store.contents import write_arrays, write_table
from workbench.store.folders import OpenFolder, writing
from workbench.store.foreign import read_all_arrays


def as_cache(
    arrays: Any,
    *,
    labels: pd.DataFrame | pd.Series | PathLike | None = None,
    ids: Iterable[Any] | None = None,
    by_row: bool = False,
    group: str | None = None,
    out: PathLike | None = None,
) -> Cache:
    """Turn activations from another tool into a cache, for probes, maps and geometry.

    Args:
        arrays: An array or tensor of any dtype, a dict of them by site, or a .npy, .npz,
            .safetensors or .pt file. Each is [row, width], or [row, layer, width] to make the sites
            "layer.0", "layer.1" and so on.
        labels: What is known of each row. A DataFrame or Series that is indexed by id (or has a
            column "id"), or a file for `wb.load_labels`. With `ids`, it may list more rows, in any
            order.
        ids: A name for each row of the arrays. By default their entry "ids", or else the numbers
            from 0.
        by_row: Match the labels to the rows by their order, whatever their ids.
        group: The column of `labels` whose equal values mark related rows, which a probe keeps in
            one fold. By default the column "group", and without that each row stands alone.
        out: A new folder to keep the cache in. Without one, it is temporary.

    Returns:
        A `Cache` in float32, as from `wb.capture`.

    Example:
        >>> states = np.random.default_rng(0).normal(size=(3, 2, 8))
        >>> cache = wb.as_cache(states, labels=pd.DataFrame({"label": [0, 1, 0]}))
        >>> list(cache)
        ['layer.0', 'layer.1']
    """
    named = read_all_arrays(arrays) if isinstance(arrays, str | os.PathLike) else arrays
    named = dict(named) if isinstance(named, Mapping) else {"": named}
    stored_ids = named.pop("ids", None)
    sites = _sites(named)
    count = len(next(iter(sites.values())))
    table = _labels(labels, stored_ids if ids is None else ids, count, by_row)
    if group is not None and group not in table:
        raise WorkbenchError(f"The labels have no column {group!r}, only {preview(table, 12)}.")
    table["group"] = table[group] if group else table.get("group", range(count))
    step = max(1, SHARD_BYTES // (4 * sum(values.shape[1] for values in sites.values())))
    shards = [slice(start, start + step) for start in range(0, count, step)]
    content = (_checked(site, sites[site][rows]).data for site in sites for rows in shards)
    identity = {
        "sites": list(sites),
        "source": Path(arrays).name if isinstance(arrays, str | os.PathLike) else "arrays",
        "inputs": bytes_fingerprint(content),
        "labels": fingerprint(table.to_json(orient="split")),
    }

    def write(folder: OpenFolder) -> None:
        for rows in shards:
            values = {site: _checked(site, array[rows]) for site, array in sites.items()}
            write_arrays(
                shard_path(folder.path, rows.start), {**values, ROWS: np.arange(count)[rows]}
            )
        write_table(folder.path / LABELS, storable_labels(table.rename_axis("id").reset_index()))

    with writing(out, "cache", identity) as folder:
        if workers.on_main(lambda: folder.reopen(Cache) is None):
            workers.on_main(lambda: write(folder))
            widths = {site: values.shape[1] for site, values in sites.items()}
            folder.update(
                complete=True, widths=widths, keyed=ids is not None or stored_ids is not None
            )
    return Cache(folder.path.absolute(), keep_alive=folder)


def _sites(named: Mapping[Any, Any]) -> dict[str, Any]:
    """Each [n, d], as a view, so that a large file is never in memory whole."""
    sites = {}
    for name, given in named.items():
        what = f"The entry {name!r}" if name != "" else "The array"
        try:
            values = given if hasattr(given, "detach") else np.asarray(without_tensors(given))
        except ValueError as error:
            raise WorkbenchError(
                f"{what} has rows of several shapes: {first_line(error)}"
            ) from error
        if values.ndim not in (2, 3) or 0 in values.shape:
            raise WorkbenchError(
                f"{what} has shape {list(values.shape)}, not [n, d] or [n, layers, d]. Pick or pool "
                "the positions first, and pass labels as labels=."
            )
        if values.ndim == 2:
            sites[str(name) or "activations"] = values
        else:
            prefix = f"{name}.layer" if name != "" else "layer"
            sites |= {f"{prefix}.{layer}": values[:, layer] for layer in range(values.shape[1])}
    if len(counts := {len(values) for values in sites.values()}) != 1 or ROWS in sites:
        raise WorkbenchError(
            f"Give one or more sites with equally many rows, not {sorted(counts)}."
        )
    return sites


def _checked(site: str, values: Any) -> np.ndarray:
    array = np.asarray(without_tensors(values))
    if array.dtype.kind not in "fiub":
        raise WorkbenchError(
            f"{site!r} holds {array.dtype}, not real numbers. NumPy cannot store bfloat16: save it "
            "with safetensors, or as float32."
        )
    with np.errstate(over="ignore"):
        array = np.ascontiguousarray(array, dtype=np.float32)
    if not np.isfinite(array).all():
        raise WorkbenchError(f"{site!r} holds NaN or infinity in float32. Leave those rows out.")
    return array


def _labels(given: Any, ids: Any, count: int, by_row: bool) -> pd.DataFrame:
    """A row for each row of the arrays, indexed by its id as text."""
    table = _table(given, count)
    if ids is not None:
        ids = _as_ids(
            np.asarray(without_tensors(ids if hasattr(ids, "__len__") else list(ids))).tolist(),
            "ids",
        )
        if len(ids) != count:
            raise WorkbenchError(f"There are {len(ids)} ids for {count} rows.")
    if by_row or given is None or ids is None:
        if len(table) != count:
            raise WorkbenchError(
                f"The arrays have {count} rows, and the labels {len(table)}. If the layers come "
                "first, make them [n, layers, d]; if the labels list more examples, give ids=."
            )
        if not by_row and list(map(str, table.index)) != list(map(str, range(count))):
            raise WorkbenchError(
                f"The labels have ids such as {preview(table.index, 3)}, but the arrays have none. "
                "Give the arrays' as ids=, or pass by_row=True if both are in one order."
            )
        # A table that was concatenated repeats its index, which by_row does not need.
        fallback = table.index if table.index.is_unique else range(count)
        return table.set_axis(_as_ids(fallback, "the labels") if ids is None else ids)
    table = table.set_axis(_as_ids(table.index, "the labels"))
    if len(missing := ids.difference(table.index, sort=False)):
        raise WorkbenchError(
            f"The labels lack {len(missing)} of the ids: {preview(missing)}. Index them by id, or "
            "pass by_row=True if they are in the arrays' order."
        )
    return table.loc[ids].copy()


def _table(given: Any, count: int) -> pd.DataFrame:
    if given is None:
        return pd.DataFrame(index=range(count))
    if isinstance(given, str | os.PathLike):
        return load_labels(given)
    if isinstance(given, pd.Series):
        return given.to_frame("label" if given.name is None else str(given.name))
    if not isinstance(given, pd.DataFrame):
        raise WorkbenchError(
            f"labels takes a DataFrame, a Series or a file, not a {type(given).__name__}. "
            "Wrap a list as pd.Series(values, name='label')."
        )
    return (given.set_index("id") if "id" in given else given).rename(columns=str)


def _as_ids(values: Iterable[Any], owner: str) -> pd.Index:
    ids = pd.Index([value.decode() if isinstance(value, bytes) else str(value) for value in values])
    if ids.has_duplicates:
        raise WorkbenchError(
            f"Ids must be distinct, but {owner} repeat {preview(ids[ids.duplicated()])}."
        )
    return ids
