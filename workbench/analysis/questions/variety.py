"""Does it vary? How far a set of tokens, or other vectors, has collapsed onto one."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain
from typing import TYPE_CHECKING, Any, cast

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float

from probes import geometry as formulas
from probes.internal import without_tensors
from workbench.analysis.results.base import Setup
from workbench.analysis.results.geometry import Geometry
from workbench.analysis.results.recording import recorded
from workbench.core.errors import WorkbenchError, first_line, preview, warn
from workbench.core.progress import progress_bar
from workbench.data.records import Example
from workbench.store.cache import Cache

if TYPE_CHECKING:
    from workbench.lm.model import LanguageModel
    from workbench.tokens.token_model import TokenModel

# Rounding of this size, relative to what varies, is a fifth of the variance that the model receives.
_MUCH_ROUNDING = 0.5
_STAGE_MEASURES = ("cosine", "residual_ratio", "effective_rank", "participation_ratio")


@recorded
def geometry(
    tokens: Any,
    *,
    mask: Any = None,
    ordered_slots: bool = False,
    lm: "LanguageModel | None" = None,
    data: Iterable[Example] | None = None,
    site: str | None = None,
) -> Geometry:
    """Measure how far a set of tokens, or of any vectors, has collapsed onto one vector.

    If an example has several tokens, their mean stands for it.

    Args:
        tokens: What to measure.

            - An array or tensor that is [example, width] or [example, slot, width], or a list with
              a [slot, width] for each example.
            - A soft-token model. Each stage on the way to its token is measured too.
            - A cache, from `wb.capture` or `wb.as_cache`.

        mask: For an array with slots, an [example, slot] array that is true for real tokens.
            Without it, slots that are all zero count as padding.
        ordered_slots: For an array with slots, whether slot k has the same role in every example.
            If so, each slot gets a cosine of its own.
        lm: For an array or a cache, the language model that reads the tokens. This adds their norms
            relative to its word embeddings, the words nearest to the mean token, and how much its
            dtype rounds away.
        data: For a model, the examples to measure on. By default, its test split.
        site: For a cache, the site to measure. By default the last, and `stages` then lists them
            all.

    Returns:
        A `Geometry`. Its `cosine` is the mean over all pairs, and is near 1 under collapse.
        `residual_ratio` is the mean distance from the mean token, over that token's length.
        `effective_rank` counts the directions in which the tokens vary.

    Example:
        >>> round(wb.geometry(np.array([[3.0, 4.0], [4.0, 3.0]])).cosine, 2)
        0.96
        >>> wb.geometry(model).stages
    """
    if isinstance(tokens, Cache):
        if mask is not None or ordered_slots or data is not None:
            raise WorkbenchError(
                "A cache has one vector a row, so it takes no mask=, ordered_slots= or data=."
            )
        result = _cache_geometry(tokens, site, lm)
    elif site is not None:
        raise WorkbenchError("site= applies to a cache. Leave it out.")
    elif hasattr(tokens, "stages"):
        if mask is not None or ordered_slots or lm is not None:
            warn("A model knows its own mask=, ordered_slots= and lm=, so yours are not used.")
        result = staged_geometry(tokens, tokens.splits.test if data is None else data)
    elif data is None:
        result = token_geometry(tokens, mask, ordered_slots, lm)
    else:
        raise WorkbenchError(
            "data= applies to a trained model, not to tokens that are already computed."
        )
    for message in rounding_cautions(result):
        warn(message)
    return result


def rounding_cautions(result: Geometry) -> Iterator[str]:
    if (ratio := result.rounding_over_residual or 0.0) >= _MUCH_ROUNDING:
        yield (
            f"Rounding to the language model's dtype moves a token {ratio:.2g} times as far as it "
            "lies from the mean token. The model then misses much of what varies, which the geometry "
            "and the probes still see. Load it with dtype='float32'."
        )


def token_geometry(
    tokens: Any, mask: Any = None, ordered_slots: bool = False, lm: "LanguageModel | None" = None
) -> Geometry:
    array, real = _tokens_and_mask(tokens, mask)
    vectors = array[:, 0] if array.shape[1] == 1 else _masked_means(array, real)
    if zeros := int((~vectors.any(axis=1)).sum()):
        warn(f"{zeros} of {len(vectors)} tokens are all zero, and are left out of the cosine.")
    result = _measure(vectors, slots=array.shape[1])
    if array.shape[1] > 1:
        cosine, slots = formulas.mean_pairwise_cosine, range(array.shape[1])
        within = [
            cosine(one[kept]) for one, kept in zip(array, real, strict=True) if kept.sum() > 1
        ]
        result = replace(
            result,
            within_example_cosine=float(np.nanmean(within)) if within else None,
            slot_cosines=[cosine(array[real[:, k], k]) for k in slots] if ordered_slots else None,
        )
    if lm is None:
        return result
    result = _in_words(result, lm)
    if not result.residual_norm:
        return result
    return replace(result, rounding_over_residual=_rounding(array, real, lm) / result.residual_norm)


def staged_geometry(model: "TokenModel", examples: Iterable[Example]) -> Geometry:
    from workbench.tokens.token_model import traits_of  # Late, as it needs torch.

    stages, traits = model.stages(examples), traits_of(model)
    result = token_geometry(stages["soft_token"], None, traits.ordered_slots, traits.lm)
    measured = {
        name: result if name == "soft_token" else _measure(_as_array(values), slots=1)
        for name, values in stages.items()
    }
    earlier = {name: stage.vectors for name, stage in measured.items() if stage is not result}
    return replace(result, stages=_stage_table(measured.items()), stage_vectors=earlier)


def _cache_geometry(cache: Cache, site: str | None, lm: "LanguageModel | None") -> Geometry:
    *others, main = list(cache) if site is None else [site]
    result = token_geometry(cache[main], lm=lm)
    setup = cast(
        Setup, {"site": main, **({} if main == "soft_token" else {"channel": "activation"})}
    )
    if not others:
        return replace(result, setup=setup)
    # One at a time, as all sites together may not fit in memory.
    with progress_bar(len(others), "Measuring", "site") as bar:

        def measured(name: str) -> tuple[str, Geometry]:
            bar.update()
            return name, _measure(cache[name], slots=1)

        table = _stage_table(chain(map(measured, others), [(main, result)]))
    return replace(result, stages=table, setup=setup)


def _stage_table(measured: Iterable[tuple[str, Geometry]]) -> pd.DataFrame:
    lines = {
        name: [getattr(stage, measure) for measure in _STAGE_MEASURES] for name, stage in measured
    }
    return pd.DataFrame.from_dict(lines, orient="index", columns=_STAGE_MEASURES).rename_axis(
        "stage"
    )


def median_norm(words: Any) -> float:
    return float(np.median(_word_norms(np.asarray(words))))


def _word_norms(words: Float[np.ndarray, "vocabulary width"]) -> Float[np.ndarray, " vocabulary"]:
    """In parts, as NumPy would square a copy of the whole vocabulary."""
    return np.concatenate([np.linalg.norm(part, axis=1) for part in np.array_split(words, 64)])


def _measure(vectors: Float[np.ndarray, "example width"], *, slots: int) -> Geometry:
    spectrum = formulas.singular_values(vectors)
    return Geometry(
        count=len(vectors),
        width=vectors.shape[1],
        slots=slots,
        cosine=formulas.mean_pairwise_cosine(vectors),
        residual_ratio=formulas.residual_ratio(vectors),
        coefficient_of_variation=formulas.coefficient_of_variation(vectors),
        effective_rank=formulas.effective_rank(spectrum),
        participation_ratio=formulas.participation_ratio(spectrum),
        token_norm=formulas.mean_norm(vectors),
        residual_norm=formulas.mean_residual_norm(vectors),
        vectors=vectors,
    )


def _rounding(
    array: Float[np.ndarray, "n slots d"], real: Bool[np.ndarray, "n slots"], lm: "LanguageModel"
) -> float:
    """The mean distance that casting to the model's dtype moves an example's vector."""
    import torch  # Late, so that tokens alone are measured without it.

    def moved(tokens: np.ndarray) -> float:
        exact = torch.from_numpy(tokens.astype(np.float64))
        return float((exact.to(lm.dtype) - exact).sum(dim=0).norm()) / max(len(tokens), 1)

    return float(np.mean([moved(tokens[kept]) for tokens, kept in zip(array, real, strict=True)]))


def _in_words(result: Geometry, lm: "LanguageModel") -> Geometry:
    from workbench.lm.token_names import word_label

    if result.width != lm.width:
        raise WorkbenchError(
            f"The tokens have width {result.width}, but {lm.name} has width {lm.width}."
        )
    words = np.asarray(lm.word_embeddings())
    closeness = words @ formulas.mean_vector(result.vectors).astype(np.float32)
    closeness /= np.maximum(_word_norms(words), 1e-12)
    word_norm = median_norm(words)
    return replace(
        result,
        token_norm_in_words=result.token_norm / word_norm,
        residual_norm_in_words=result.residual_norm / word_norm,
        nearest_words=[word_label(lm.tokenizer, int(word)) for word in np.argsort(-closeness)[:5]],
    )


def _as_array(values: Any) -> np.ndarray:
    try:
        array = np.asarray(without_tensors(values))
    except (ValueError, TypeError) as error:
        raise WorkbenchError(f"The tokens do not form an array: {first_line(error)}") from error
    if array.dtype.kind not in "fiub":
        raise WorkbenchError(
            f"Tokens must be real numbers, not {type(values).__name__} of {array.dtype}."
        )
    return array


def _tokens_and_mask(
    tokens: Any, mask: Any
) -> tuple[Float[np.ndarray, "n slots d"], Bool[np.ndarray, "n slots"]]:
    array = _padded(tokens) if isinstance(tokens, list | tuple) and tokens else _as_array(tokens)
    if array.ndim not in (2, 3) or 0 in array.shape[1:]:
        raise WorkbenchError(
            f"Tokens must have shape [n, d] or [n, slots, d], not {list(array.shape)}."
        )
    if len(array) < 2:
        raise WorkbenchError(
            f"Geometry compares examples, so it needs at least 2, not {len(array)}."
        )
    array = array[:, None] if array.ndim == 2 else array
    if mask is not None:
        real = _as_array(mask).astype(bool)
        if real.shape != array.shape[:2]:
            raise WorkbenchError(
                f"The mask must have shape {list(array.shape[:2])}, not {list(real.shape)}."
            )
        if not real.any(axis=1).all():
            raise WorkbenchError(
                f"The mask leaves no token in examples {preview(np.flatnonzero(~real.any(axis=1)))}."
            )
    else:
        real = np.asarray(array.any(axis=2))
    if len(broken := np.flatnonzero((real & ~np.isfinite(array).all(axis=2)).any(axis=1))):
        raise WorkbenchError(f"The tokens of examples {preview(broken)} hold NaN or infinity.")
    if not array.any():
        raise WorkbenchError("Every token is all zeros, so none has a direction to compare.")
    return array, real


def _padded(tokens: Iterable[Any]) -> np.ndarray:
    parts = [np.atleast_2d(_as_array(token)) for token in tokens]
    if any(part.shape[1:] != parts[0].shape[1:] or part.ndim > 2 for part in parts):
        raise WorkbenchError("Each example's tokens must be [d] or [slots, d], with one d for all.")
    slots = max(len(part) for part in parts)
    return np.stack([np.pad(part, ((0, slots - len(part)), (0, 0))) for part in parts])


def _masked_means(
    array: Float[np.ndarray, "n slots d"], real: Bool[np.ndarray, "n slots"]
) -> Float[np.ndarray, "n d"]:
    sums = array.sum(axis=1, where=real[..., None], dtype=np.float64)
    return sums / np.maximum(real.sum(axis=1), 1)[:, None]
