"""Ridge regression on a thousand or more rows and features, without finding eigenvectors.

The Gram matrix is only reduced to Q T Q', with T tridiagonal, which is a quarter of the work of
diagonalising it. Each penalty then costs one tridiagonal solve.
"""

from functools import cached_property

import numpy as np
from jaxtyping import Float
from scipy.linalg import blas, get_lapack_funcs, lapack

from probes._ridge import Smoother
from probes._scaling import distinct_rows

_FEWEST = 1024
# The solution's error is at most the Gram matrix's rounding over the penalty.
_LARGEST_ERROR = 1e-6


def is_large(seen: np.ndarray, penalties: np.ndarray) -> bool:
    """A penalty as small as the rounding needs the eigenvalues, to leave out those that are noise."""
    rounding = seen.size * np.finfo(np.float64).eps
    return min(seen.shape) >= _FEWEST and rounding <= _LARGEST_ERROR * penalties.min()


class LargeSmoother:
    """The map of a `Smoother`. Products go through SciPy, whose threads would wait for NumPy's."""

    def __init__(self, seen: np.ndarray, unseen: np.ndarray, penalties: np.ndarray) -> None:
        unseen, self._copies = distinct_rows(unseen)
        self._penalties = penalties
        # Transposed, as BLAS takes those without a copy.
        self._seen, self._unseen, self._wide = seen.T, unseen.T, seen.shape[1] >= len(seen)
        gram = blas.dsyrk(1.0, self._seen, trans=self._wide, lower=True)
        room = int(lapack.dsytrd_lwork(len(gram), lower=True)[0])
        reduced = lapack.dsytrd(gram, lower=True, lwork=room, overwrite_a=True)
        packed, self._diagonal, self._beside, self._scales, _ = reduced
        self._reflectors = np.asfortranarray(packed[1:, :-1])

    def __call__(
        self, values: Float[np.ndarray, "target train"]
    ) -> Float[np.ndarray, "target penalty test"]:
        right = values.T if self._wide else blas.dgemm(1.0, self._seen, values.T)
        if right.shape[1] * len(self._penalties) > self._unseen.shape[1]:
            # With many targets, it is less work to bring the held-out rows to T's basis.
            predicted = blas.dgemm(1.0, self._solved(self._turned(right)), self._held, trans_a=True)
        else:
            weights = self._turned(self._solved(self._turned(right)), back=True)
            weights = blas.dgemm(1.0, self._seen, weights) if self._wide else weights
            predicted = blas.dgemm(1.0, weights, self._unseen, trans_a=True)
        by_penalty = predicted.reshape(len(self._penalties), len(values), -1)
        return by_penalty.swapaxes(0, 1).take(self._copies, axis=-1)

    def compact(self) -> Smoother:
        """The same map in float32, for many permutations."""
        decoder = self._turned(self._solved(self._held).astype(np.float32), back=True)
        decoder = np.ascontiguousarray(decoder).reshape(len(decoder), len(self._penalties), -1)
        encoders = () if self._wide else (self._seen.T.astype(np.float32),)
        return Smoother(encoders, decoder, self._copies)

    @cached_property
    def _held(self) -> Float[np.ndarray, "side distinct"]:
        """What multiplies a solution in T's basis to give the held-out predictions."""
        if not self._wide:
            return self._turned(self._unseen)
        return self._turned(blas.dgemm(1.0, self._seen, self._unseen, trans_a=True))

    def _turned(self, columns: np.ndarray, *, back: bool = False) -> np.ndarray:
        """Q' times the columns, or Q times them. LAPACK's Q leaves the first row as it is."""
        multiply, kind = get_lapack_funcs("ormqr", (columns,)), columns.dtype
        factors = self._reflectors.astype(kind, copy=False), self._scales.astype(kind)
        room = 64 * (columns.shape[1] + 65)
        turned = columns.copy(order="F")
        turned[1:] = multiply("L", "N" if back else "T", *factors, columns[1:], room)[0]
        return turned

    def _solved(self, right: np.ndarray) -> np.ndarray:
        """The solutions for each penalty, side by side."""
        shifted = (self._diagonal + penalty for penalty in self._penalties)
        return np.hstack([lapack.dptsv(diagonal, self._beside, right)[2] for diagonal in shifted])
