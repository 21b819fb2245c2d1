"""One stage's vectors: where they go on a map, and which lie near each other."""

import warnings
from functools import cached_property
from inspect import signature

import numpy as np
from jaxtyping import Float, Int
from scipy.spatial import KDTree
from sklearn.metrics import euclidean_distances
from threadpoolctl import threadpool_limits

from probes import geometry as formulas

# UMAP needs a few neighbours for each point, and fails on fewer.
FEWEST_FOR_UMAP = 5
# Vectors nearer than this share of their mean length are one point. In float32, the same input in
# another batch or node order gives a vector up to about 3e-7 away.
TOLERANCE = 1e-6
WITHIN_ROUNDING = f"to within {TOLERANCE:g} of the vectors' mean length"
_VALUES_AT_ONCE, _ROWS_AT_ONCE = 2**16, 256


class Cloud:
    """Lengths are in units of the mean vector's, so a collapsed cloud is small whatever its scale."""

    def __init__(self, vectors: Float[np.ndarray, "example width"]) -> None:
        self.vectors = vectors
        self.mean = formulas.mean_vector(vectors)
        mean_length, typical = float(np.linalg.norm(self.mean)), formulas.mean_norm(vectors)
        # Centred vectors have a mean of rounding noise, which is no unit.
        self.centred = mean_length <= 1e-6 * typical
        self.unit = (typical or 1.0) if self.centred else mean_length
        self.tolerance = TOLERANCE * typical / self.unit

    @cached_property
    def pca(self) -> Float[np.ndarray, "example 2"]:
        places = formulas.principal_coordinates(self.vectors) / self.unit
        # Products round differently from row to row, and a zoom would show that.
        return places[_firsts(self.copy_of)][self.copy_of]

    @cached_property
    def from_mean(self) -> Float[np.ndarray, " example"]:
        return self._distances(self.vectors, self.mean)

    @cached_property
    def variance_shown(self) -> float:
        """The share of the variance that the two principal components hold."""
        total = np.square(self.from_mean).sum()
        return float(np.square(self.pca).sum() / total) if total else float("nan")

    @cached_property
    def copy_of(self) -> Int[np.ndarray, " example"]:
        """A number for each vector, shared by its exact copies, in order of first appearance."""
        numbers: dict[bytes, int] = {}
        # Adding zero turns -0.0 into 0.0.
        keys = ((row + 0).tobytes() for row in self.vectors)
        return np.array([numbers.setdefault(key, len(numbers)) for key in keys])

    @cached_property
    def point_of(self) -> Int[np.ndarray, " example"]:
        """A number for each vector, shared by those that differ from it only by rounding."""
        rows = _firsts(self.copy_of)
        places, leaders = self.pca[rows], np.arange(len(rows))
        # The map never lengthens a distance, so a vector that is alone there is alone.
        nearest = KDTree(places).query(places, k=2)[0][:, 1]
        crowded = np.flatnonzero(nearest <= self.tolerance)
        crowded = crowded[np.argsort(places[crowded, 0], kind="stable")]
        residuals = (self.vectors[rows[crowded]] - self.mean) / self.unit
        leaders[crowded] = crowded[_leaders(residuals, places[crowded, 0], self.tolerance)]
        return np.unique(leaders, return_inverse=True)[1][self.copy_of]

    @property
    def distinct(self) -> int:
        return int(self.point_of.max()) + 1

    @cached_property
    def umap(self) -> Float[np.ndarray, "example 2"]:
        """Of the distinct vectors only, since UMAP would spread copies into a cloud."""
        # UMAP works in float32, where the common part would round a collapsed cloud's shape away.
        residuals = self.vectors[_firsts(self._umap_point_of)] - self.mean
        residuals /= np.abs(residuals).max()
        padded = np.pad(residuals, ((0, 0), (0, max(0, 2 - residuals.shape[1]))))
        # Numba resets OpenMP's thread count, which would change torch's rounding from then on.
        with threadpool_limits(limits=None), warnings.catch_warnings():
            warnings.simplefilter("ignore", ImportWarning)
            from umap import UMAP

            # Later releases are asked for the layout of 0.5, which itself has no such option.
            option = signature(UMAP).parameters.keys() & {"compatibility_layout"}
            reducer = UMAP(
                n_neighbors=min(15, len(residuals) - 1),
                init="pca",
                random_state=0,
                n_jobs=1,
                **dict.fromkeys(option, True),
            )
            return np.asarray(reducer.fit_transform(padded), dtype=np.float64)[self._umap_point_of]

    @property
    def umap_possible(self) -> bool:
        return int(self._umap_point_of.max()) + 1 >= FEWEST_FOR_UMAP

    @property
    def umap_pending(self) -> bool:
        return self.umap_possible and "umap" not in vars(self)

    def neighbours(self, row: int, count: int) -> tuple[np.ndarray, np.ndarray]:
        """The nearest other rows in the full width, and their distances."""
        # A quick pass in the vectors' own precision finds the few rows that can be nearest.
        dtype = np.result_type(self.vectors, np.float32)
        origin = self.vectors[row].astype(dtype)
        differences = (part - origin for part in _parts(self.vectors))
        with np.errstate(over="ignore"):
            squares = np.concatenate([np.einsum("ij,ij->i", part, part) for part in differences])
            last = min(count, len(squares) - 1)
            limit = 1.01 * np.partition(squares, last)[last] + len(origin) * np.finfo(dtype).tiny
        rows = np.flatnonzero(squares <= limit)
        rows = rows[rows != row]
        distances = self._distances(self.vectors[rows], origin.astype(np.float64))
        nearest = np.argsort(distances, kind="stable")[:count]
        return rows[nearest], distances[nearest]

    @property
    def _umap_point_of(self) -> Int[np.ndarray, " example"]:
        """A float64 cloud can have a shape that lies wholly within the tolerance."""
        finer = self.distinct == 1 and self.vectors.dtype == np.float64
        return self.copy_of if finer else self.point_of

    def _distances(
        self, vectors: Float[np.ndarray, "row width"], origin: Float[np.ndarray, " width"]
    ) -> Float[np.ndarray, " row"]:
        """From differences in float64. Inner products would cancel to noise in a collapsed cloud."""
        parts = [np.linalg.norm(part - origin, axis=1) for part in _parts(vectors)]
        return np.concatenate(parts) / self.unit


def _parts(vectors: Float[np.ndarray, "row width"]) -> list[Float[np.ndarray, "part width"]]:
    """Small enough to stay in the processor's cache."""
    step = max(1, _VALUES_AT_ONCE // vectors.shape[1])
    return [vectors[at : at + step] for at in range(0, len(vectors), step)]


def _firsts(numbers: Int[np.ndarray, " example"]) -> Int[np.ndarray, " distinct"]:
    return np.unique(numbers, return_index=True)[1]


def _leaders(
    vectors: Float[np.ndarray, "row width"], along: Float[np.ndarray, " row"], tolerance: float
) -> Int[np.ndarray, " row"]:
    """For each row, the first leader within the tolerance. A row that has none becomes a leader.

    Rows are sorted by `along`, their place on one axis, so each is compared only with the next few.
    """
    leaders = np.full(len(vectors), -1)
    for start in range(0, len(vectors), _ROWS_AT_ONCE):
        free = start + np.flatnonzero(leaders[start : start + _ROWS_AT_ONCE] < 0)
        if not len(free):
            continue
        window = slice(start, np.searchsorted(along, along[free[-1]] + tolerance, side="right"))
        near = euclidean_distances(vectors[free], vectors[window]) <= tolerance
        for row, reached in zip(free, near, strict=True):
            if leaders[row] < 0:
                leaders[row] = row
                leaders[window][reached & (leaders[window] < 0)] = row
    return leaders
