"""How alike a bank's adapters are, and whether related passages get more alike ones."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from workbench.analysis.measures import grams
from workbench.analysis.measures.grams import Gram
from workbench.analysis.measures.pairs import Pairs
from workbench.analysis.results.recording import recorded
from workbench.analysis.results.similarity import Similarity
from workbench.core.errors import WorkbenchError, check_choice, preview, warn
from workbench.core.files import PathLike
from workbench.data.embeddings import DEFAULT_TEXT_ENCODER, Embed, as_embedder
from workbench.parametric.bank import Bank
from workbench.parametric.factor_networks import layer_and_projection

TEXT_EMBEDDINGS = "text embeddings"
_INFLATION = 0.1


@recorded
def adapter_similarity(
    bank: Bank,
    *,
    of: str = "updates",
    groups: Mapping[str, Any] | None = None,
    text_encoder: PathLike | Embed | None = DEFAULT_TEXT_ENCODER,
) -> Similarity:
    """Measure how alike a bank's adapters are, and whether related passages get more alike ones.

    The similarity of two adapters is their cosine in each layer that they update, averaged over
    those layers.

    Args:
        bank: At least two adapters, from `wb.parameterize` or `wb.load_adapters`.
        of: "updates" compares what the adapters add to the weights. "factors" compares their raw
            matrices A and B, which look alike merely because all adapters start from the same A.
        groups: A dict from each adapter's id to its group. Adapters of one group count as related.
            By default, those whose passages have the same title do.
        text_encoder: What embeds the passages, to show how well their text alone tells related
            pairs from others. The name or folder of a Sentence Transformers model, a function from
            texts to vectors, or None to skip that.

    Returns:
        A `Similarity`. Its `matrix` has the cosine of every pair, and its `table` sets related
        pairs against the rest. `wb.explore` shows single pairs.

    Example:
        >>> bank = wb.parameterize(lm, wb.load_data("demo")[:8], steps=2)
        >>> similarity = wb.adapter_similarity(bank)
        >>> similarity.matrix.shape == (len(bank), len(bank))
        True
    """
    check_choice("thing to compare", of, ("updates", "factors"))
    if not isinstance(bank, Bank) or len(bank) < 2:
        raise WorkbenchError(
            "Similarity needs a bank of at least 2 adapters, from wb.parameterize or wb.load_adapters."
        )
    articles = _articles(bank, groups)
    texts = [bank.passages[key].text if key in bank.passages else "" for key in bank]
    # Before the adapters are read, so that a faulty encoder costs no work.
    yardstick = {}
    if text_encoder is not None and len(bank.passages) == len(bank):
        yardstick[TEXT_EMBEDDINGS] = text_cosines(texts, as_embedder(text_encoder))
    pairs = Pairs(articles)
    means: dict[str, _Mean] = {"all": _Mean()}
    whole, of_updates, layers = np.zeros((len(bank), len(bank))), _Mean(), []
    for module, updates in grams.by_module(list(bank.values())):
        gram = grams.update_gram(updates)
        whole += gram
        matrix = grams.cosines(gram)
        if of == "factors":
            of_updates.add(matrix)
            matrix = grams.cosines(grams.factor_gram(updates))
        layer, projection = layer_and_projection(module)
        for name in ("all", projection):
            means.setdefault(name, _Mean()).add(matrix)
        measures = {**pairs.contrast(matrix), "common_share": grams.common_shares(gram).mean()}
        layers.append({"layer": layer, "projection": projection, **measures})
    if empty := [key for key, norm in zip(bank, np.diag(whole), strict=True) if norm == 0]:
        raise WorkbenchError(
            f"The updates of {preview(empty)} are zero, as before any training, and so have no direction."
        )
    matrices = {name: means[name].value() for name in ("all", *sorted(set(means) - {"all"}))}
    table = pd.DataFrame(
        {"compared": name, **pairs.contrast(matrix), **pairs.auroc_interval(matrix)}
        for name, matrix in (matrices | yardstick).items()
    )
    if of == "factors":
        _warn_if_inflated(table["mean"][0], pairs.contrast(of_updates.value())["mean"])
    return Similarity(
        of=of,
        ids=bank.ids,
        articles=articles,
        texts=texts,
        matrix=matrices["all"],
        common_share=grams.common_shares(whole),
        table=table,
        by_layer=pd.DataFrame(layers).sort_values(["layer", "projection"], ignore_index=True),
    )


def text_cosines(texts: Sequence[str], embed: Embed) -> Gram:
    vectors = embed(texts).astype(np.float64)
    if vectors.ndim != 2 or len(vectors) != len(texts) or not np.isfinite(vectors).all():
        raise WorkbenchError(
            f"text_encoder must give a finite [{len(texts)}, width] array for {len(texts)} texts. "
            f"It gave one of shape {list(vectors.shape)}."
        )
    return grams.cosines(vectors @ vectors.T)


def _articles(bank: Bank, groups: Mapping[str, Any] | None) -> list[str]:
    if groups is None:
        return [bank.passages[key].title or key if key in bank.passages else key for key in bank]
    if missing := [key for key in bank if key not in groups]:
        raise WorkbenchError(
            f"groups= must map every adapter id to its group, but lacks {preview(missing)}."
        )
    return [str(groups[key]) for key in bank]


def _warn_if_inflated(factors: float, updates: float) -> None:
    if factors - updates > _INFLATION:
        warn(
            f"The mean cosine is {factors:.2f} between raw factors but {updates:.2f} between updates. Adapters that "
            "start from the same A stay alike in A whatever they learn: report of='updates'."
        )


class _Mean:
    """A running mean of matrices that skips NaN."""

    def __init__(self) -> None:
        self.total: Any = 0.0
        self.count: Any = 0

    def add(self, matrix: Gram) -> None:
        known = ~np.isnan(matrix)
        self.total = self.total + np.where(known, matrix, 0)
        self.count = self.count + known

    def value(self) -> Gram:
        return np.where(self.count > 0, self.total / np.maximum(self.count, 1), np.nan)
