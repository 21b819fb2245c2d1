"""Activation caches: shards of rows on disk, read one site at a time, without torch."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float

from workbench.core.display import card_html, format_bytes
from workbench.core.errors import UnknownKeyError, WorkbenchError, unknown_name
from workbench.core.files import PathLike
from workbench.store.contents import DamagedFileError, interpreting, open_arrays, read_table
from workbench.store.manifest import read_manifest
from workbench.store.outdated import cache_changes, warn_of_changes
from workbench.store.pinned import PinnedFile

LABELS = "labels.parquet"
# In each shard: which rows of the cache it holds. Shards go by length, not by order.
ROWS = "__rows__"
# The size at which a shard is closed, which bounds the memory that writing one takes.
SHARD_BYTES = 32 * 2**20
# Under a swap, these describe the example that a row's token or graph came from.
DONOR_LABELS = ("donor_id", "donor_answer", "donor_group")


def shard_path(folder: Path, first_row: int) -> Path:
    return folder / "shards" / f"{first_row:09d}.safetensors"


def storable_labels(labels: pd.DataFrame) -> pd.DataFrame:
    """Columns that mix types, or hold lists or objects, become text, which Parquet can hold."""
    plain = (
        "string",
        "integer",
        "floating",
        "mixed-integer-float",
        "boolean",
        "categorical",
        "empty",
    )
    objects = [name for name in labels if labels[name].dtype == object]
    mixed = [name for name in objects if pd.api.types.infer_dtype(labels[name]) not in plain]
    return labels.assign(**{name: labels[name].map(str, na_action="ignore") for name in mixed})


def whole_shards(folder: Path, widths: Mapping[str, int]) -> dict[Path, np.ndarray]:
    """The rows of each shard that can be read, and has a value of every site for each of them."""
    shards = {}
    for path in sorted(folder.glob("shards/*.safetensors")):
        with suppress(DamagedFileError), interpreting(path), open_arrays(path) as shard:
            rows = shard.get_tensor(ROWS)
            if (rows.ndim, rows.dtype.kind) == (1, "i") and all(
                shard.get_slice(site).get_shape() == [len(rows), width]
                for site, width in widths.items()
            ):
                shards[path] = rows
    return shards


class Cache(Mapping[str, np.ndarray]):
    """Stored activations, as a mapping from each site to a [row, width] array of float32.

    It comes from `wb.capture`, `wb.as_cache` or `wb.load_cache`, and goes to `probes.sweep`,
    `wb.geometry` and `wb.explore`. A site is read from disk each time that you ask for it. A row is
    an example, or one of its tokens if it was captured with `each_token=True`.

    Attributes:
        labels: A DataFrame that describes the rows, indexed by their ids. `probes.sweep` takes its
            columns by name.
        widths: The width of each site's array.
        path: The cache's folder.
        setup: What the activations were computed from.

    Example:
        >>> cache = wb.capture(model, data, "soft_token")
        >>> cache["soft_token"].shape == (len(data), lm.width)
        True
        >>> cache.labels[["question", "answer", "split"]]
    """

    def __init__(self, path: Path, *, keep_alive: Any = None) -> None:
        self.path = path
        self._keep_alive = keep_alive
        self._manifest = manifest = read_manifest(path, "cache")
        self.widths: dict[str, int] = manifest["widths"]
        self.setup: dict[str, Any] = {
            **manifest["identity"],
            "libraries": manifest["libraries"],
            # The ids are the user's own, even where they look like row numbers.
            **({"keyed": True} if manifest.get("keyed") else {}),
        }
        self.labels: pd.DataFrame = read_table(path / LABELS, ["id", "group"]).set_index("id")
        self._captured_labels = tuple(self.labels.columns)
        shards = whole_shards(path, self.widths)
        self._shards = {PinnedFile(shard, "wb.load_cache"): rows for shard, rows in shards.items()}
        stored = np.sort(np.concatenate([np.zeros(0, dtype=int), *self._shards.values()]))
        if not np.array_equal(stored, np.arange(len(self.labels))):
            damaged = [
                shard.name
                for shard in sorted(path.glob("shards/*.safetensors"))
                if shard not in shards
            ]
            raise DamagedFileError(
                f"The cache {path} has {len(stored)} of its {len(self.labels)} rows: "
                f"{f'shard {damaged[0]} is damaged' if damaged else 'shards were removed or added'}. "
                "Repeat the wb.capture call that made it, which recomputes only what is missing."
            )

    @property
    def ids(self) -> list[str]:
        """The rows' ids, in the order of the arrays."""
        return list(self.labels.index)

    @property
    def groups(self) -> np.ndarray:
        """A key for each row. Related rows share one, and a probe keeps them in one fold.

        A cache that was captured under a swap raises an error here, as each of its rows mixes two
        examples. Choose `labels["group"]` or `labels["donor_group"]`, by whose label you probe.
        """
        return self._groups_for(None)

    def _groups_for(self, label: str | None) -> np.ndarray:
        """The groups for probing that column of `labels`, or for labels of unknown origin.

        A swap links nearly all groups through their donors, so no split keeps both kinds whole.
        """
        if not self.setup.get("swapped"):
            return np.asarray(self.labels["group"])
        if label not in self._captured_labels:
            raise WorkbenchError(
                "Each row of this cache mixes two examples, so its groups depend on whose labels you "
                "probe. Pass groups=cache.labels['donor_group'] for labels of the swapped-in graph "
                "or token, and groups=cache.labels['group'] for those of the row's own example."
            )
        return np.asarray(self.labels["donor_group" if label in DONOR_LABELS else "group"])

    def __getitem__(self, site: str) -> Float[np.ndarray, "row width"]:
        if site not in self.widths:
            raise UnknownKeyError(str(unknown_name("site", site, self.widths)))
        values = np.empty((len(self.labels), self.widths[site]), dtype=np.float32)
        for file, rows in self._shards.items():
            with file.unchanged() as path, open_arrays(path) as shard:
                values[rows] = shard.get_tensor(site)
        return values

    def __contains__(self, site: object) -> bool:
        return site in self.widths

    def __iter__(self) -> Iterator[str]:
        return iter(self.widths)

    def __len__(self) -> int:
        return len(self.widths)

    def __repr__(self) -> str:
        size = format_bytes(4 * len(self.labels) * sum(self.widths.values()))
        return f"Cache of {len(self.labels):,} rows at {len(self)} sites ({size})"

    def _repr_html_(self) -> str:
        sites = pd.DataFrame(self.widths.items(), columns=["site", "width"])
        return card_html(repr(self), [f"Labels: {', '.join(self.labels.columns)}"], [sites])


def load_cache(path: PathLike) -> Cache:
    """Open activations that were stored earlier. This needs neither the model nor torch.

    Args:
        path: The folder that was given as `out` to `wb.capture` or `wb.as_cache`.

    Returns:
        The `Cache`, a mapping from each site to a [row, width] array.

    Example:
        >>> cache = wb.capture(lm, ["Oslo", "Lima"], "blocks.1.hook_resid_post", out="caches/towns")
        >>> list(wb.load_cache("caches/towns"))
        ['blocks.1.hook_resid_post']
    """
    cache = Cache(Path(path).expanduser().absolute())
    warn_of_changes(cache.path, "cache", cache_changes(cache._manifest, cache.labels))
    return cache
