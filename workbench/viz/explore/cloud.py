"""One stage's vectors: where they go on a map, and which lie near each other."""

import warnings
from functools import cached_property

import numpy as np
from jaxtyping import Float, Int
from threadpoolctl import threadpool_limits

from probes import geometry as formulas

# UMAP needs a few neighbours for each point, and fails on fewer.
FEWEST_FOR_UMAP = 5
_VALUES_AT_ONCE = 2**20


class Cloud:
    """Lengths are in units of the mean vector's, so a collapsed cloud is small whatever its scale."""

    def __init__(self, vectors: Float[np.ndarray, "example width"]) -> None:
        self.vectors = vectors
        self.mean = formulas.mean_vector(vectors)
        mean_length, typical = float(np.linalg.norm(self.mean)), formulas.mean_norm(vectors)
        # Centred vectors have a mean of rounding noise, which is no unit.
        self.centred = mean_length <= 1e-6 * typical
        self.unit = (typical or 1.0) if self.centred else mean_length

    @cached_property
    def pca(self) -> Float[np.ndarray, "example 2"]:
        places = formulas.principal_coordinates(self.vectors) / self.unit
        # Products round differently from row to row, and a zoom would show that.
        return places[self._firsts][self.copy_of]

    @cached_property
    def from_mean(self) -> Float[np.ndarray, " example"]:
        return self._distances(self.mean)

    @cached_property
    def variance_shown(self) -> float:
        """The share of the variance that the two principal components hold."""
        total = np.square(self.from_mean).sum()
        return float(np.square(self.pca).sum() / total) if total else float("nan")

    @cached_property
    def copy_of(self) -> Int[np.ndarray, " example"]:
        """A number for each distinct vector, in order of first appearance."""
        numbers: dict[bytes, int] = {}
        # Adding zero turns -0.0 into 0.0.
        keys = ((row + 0).tobytes() for row in self.vectors)
        return np.array([numbers.setdefault(key, len(numbers)) for key in keys])

    @property
    def distinct(self) -> int:
        return len(self._firsts)

    @cached_property
    def umap(self) -> Float[np.ndarray, "example 2"]:
        """Of the distinct vectors only, since UMAP would spread copies into a cloud."""
        # UMAP works in float32, where the common part would round a collapsed cloud's shape away.
        residuals = self.vectors[self._firsts] - self.mean
        residuals /= np.abs(residuals).max()
        padded = np.pad(residuals, ((0, 0), (0, max(0, 2 - residuals.shape[1]))))
        # Numba resets OpenMP's thread count, which would change torch's rounding from then on.
        with threadpool_limits(limits=None), warnings.catch_warnings():
            warnings.simplefilter("ignore", ImportWarning)
            from umap import UMAP

            reducer = UMAP(
                n_neighbors=min(15, self.distinct - 1),
                init="pca",
                random_state=0,
                n_jobs=1,
                compatibility_layout=True,
            )
            return np.asarray(reducer.fit_transform(padded), dtype=np.float64)[self.copy_of]

    @property
    def umap_pending(self) -> bool:
        return self.distinct >= FEWEST_FOR_UMAP and "umap" not in vars(self)

    def neighbours(self, row: int, count: int) -> tuple[np.ndarray, np.ndarray]:
        """The nearest other rows in the full width, and their distances."""
        distances = self._distances(self.vectors[row].astype(np.float64))
        order = np.argsort(distances, kind="stable")
        nearest = order[order != row][:count]
        return nearest, distances[nearest]

    @cached_property
    def _firsts(self) -> Int[np.ndarray, " distinct"]:
        return np.unique(self.copy_of, return_index=True)[1]

    def _distances(self, origin: Float[np.ndarray, " width"]) -> Float[np.ndarray, " example"]:
        """From differences in float64. Inner products would cancel to noise in a collapsed cloud."""
        step = max(1, _VALUES_AT_ONCE // len(origin))
        starts = range(0, len(self.vectors), step)
        parts = [np.linalg.norm(self.vectors[at : at + step] - origin, axis=1) for at in starts]
        return np.concatenate(parts) / self.unit
