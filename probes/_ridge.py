"""Ridge regression, factored once per split for every penalty, target and permutation."""

from dataclasses import dataclass
from functools import reduce

import numpy as np
from jaxtyping import Float, Int

from probes._scaling import distinct_rows


@dataclass(frozen=True)
class Smoother:
    """The linear map from centred training targets to centred held-out predictions."""

    encoders: tuple[np.ndarray, ...]
    decoder: Float[np.ndarray, "rank penalty distinct"]
    # Identical held-out rows are predicted once and copied. Rounding in a matrix product depends on
    # a row's position, and would otherwise break their ties.
    copies: Int[np.ndarray, " test"]

    @property
    def outputs(self) -> int:
        """Predictions per target: one for each penalty and held-out row."""
        return self.decoder.shape[1] * len(self.copies)

    def encode(self, values: Float[np.ndarray, "*batch train"]) -> Float[np.ndarray, "*batch rank"]:
        flat = reduce(np.matmul, self.encoders, values.reshape(-1, values.shape[-1]))
        return flat.reshape(*values.shape[:-1], -1)

    def decode(
        self, codes: Float[np.ndarray, "*batch rank"]
    ) -> Float[np.ndarray, "*batch penalty test"]:
        distinct = np.tensordot(codes, self.decoder, axes=1)
        repeats = distinct.shape[-1] < len(self.copies)
        return distinct.take(self.copies, axis=-1) if repeats else distinct

    def __call__(
        self, values: Float[np.ndarray, "*batch train"]
    ) -> Float[np.ndarray, "*batch penalty test"]:
        return self.decode(self.encode(values))


@dataclass(frozen=True)
class SpectralSmoother:
    """The map of a `Smoother` in float64, for a few targets. The penalties share one decoder."""

    encoders: tuple[np.ndarray, ...]
    shrinkage: Float[np.ndarray, "penalty rank"]
    decoder: Float[np.ndarray, "rank distinct"]
    copies: Int[np.ndarray, " test"]

    @classmethod
    def factor(
        cls,
        seen: Float[np.ndarray, "train d"],
        unseen: Float[np.ndarray, "test d"],
        penalties: Float[np.ndarray, " penalty"],
    ) -> "SpectralSmoother":
        """Diagonalise the smaller Gram matrix of features centred on the training mean."""
        unseen, copies = distinct_rows(unseen)
        primal = seen.shape[1] < len(seen)
        spectrum, basis = np.linalg.eigh(seen.T @ seen if primal else seen @ seen.T)
        decoder = basis.T @ (unseen.T if primal else seen @ unseen.T)
        # Directions without variance hold only rounding error, which a tiny penalty would amplify.
        real = spectrum > spectrum[-1] * len(spectrum) * np.finfo(np.float64).eps
        shrinkage = real / (np.abs(spectrum) + penalties[:, None])
        return cls((seen, basis) if primal else (basis,), shrinkage, decoder, copies)

    def compact(self) -> Smoother:
        """The same map in float32 and in its cheapest form, for many permutations."""
        encoder = reduce(np.matmul, self.encoders).astype(np.float32)
        decoder = (self.shrinkage.T[:, :, None] * self.decoder[:, None, :]).astype(np.float32, "C")
        (train, rank), outputs = encoder.shape, decoder[0].size
        if rank * (train + outputs) < train * outputs:
            return Smoother((encoder,), decoder, self.copies)
        return Smoother((), np.tensordot(encoder, decoder, axes=1), self.copies)

    def __call__(
        self, values: Float[np.ndarray, "target train"]
    ) -> Float[np.ndarray, "target penalty test"]:
        codes = reduce(np.matmul, self.encoders, values)[:, None, :] * self.shrinkage
        return np.tensordot(codes, self.decoder, axes=1).take(self.copies, axis=-1)
