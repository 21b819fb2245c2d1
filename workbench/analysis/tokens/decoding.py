"""What a linear probe can read from the soft token: the question, the answer prior or the graph."""

import warnings
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

import probes
from probes.paired import holm
from workbench.analysis.comparison import ALPHA
from workbench.analysis.recording import recorded
from workbench.analysis.tokens.findings import Decoding
from workbench.analysis.tokens.heldout import held_out
from workbench.analysis.tokens.interventions import Subject
from workbench.analysis.tokens.targets import Target, bag_of_nodes, graph_targets, question_targets
from workbench.data.dataset import Dataset, as_dataset
from workbench.data.embeddings import DEFAULT_TEXT_ENCODER, Embed, as_embedder
from workbench.data.records import Example
from workbench.errors import WorkbenchError, preview, warn
from workbench.files import PathLike
from workbench.graph.base import TokenModel, pooled
from workbench.progress import progress_bar

MIN_EFFECT = 0.1
# Enough for one of seven probes to stay significant after Holm's correction.
PERMUTATIONS = 199
_COLUMNS = [
    "target",
    "kind",
    "metric",
    "score",
    "low",
    "high",
    "chance",
    "effect",
    "p_value",
    "bag_of_nodes",
    "needs_edges",
]


@recorded
def decode(
    source: Any,
    data: Iterable[Example] | None = None,
    *,
    min_effect: float = MIN_EFFECT,
    seed: int = 0,
    text_encoder: PathLike | Embed | None = None,
) -> Decoding:
    """Probe a trained model's token on held-out examples, with question and graph crossed.

    `source` may instead be a cache that holds "soft_token", or an array with a row per example of
    `data`. Such tokens cannot be crossed, so the weaker conditional design is used.
    """
    if isinstance(source, TokenModel):
        if text_encoder is not None:
            raise WorkbenchError(
                "text_encoder= applies to cached tokens. A trained model has its own."
            )
        return decode_crossed(Subject(source, held_out(source, data), seed), min_effect)
    if data is None:
        raise WorkbenchError(
            "Cached tokens need the data that they were computed from: wb.decode(tokens, data)."
        )
    tokens, examples = _aligned(source, as_dataset(data))
    return _decode_conditional(
        tokens, examples, as_embedder(text_encoder or DEFAULT_TEXT_ENCODER), min_effect, seed
    )


def crossed_targets(subject: Subject) -> list[Target]:
    """The targets of crossed tokens: those of each example's question, and of its donor's graph."""
    examples, embed = subject.examples, subject.model._text_encoder
    donors = [examples[donor] for donor in subject.donors]
    donor_groups = np.array(examples.groups)[subject.donors]
    return [
        *question_targets(examples, np.array(examples.groups), embed),
        *graph_targets(donors, donor_groups, embed),
    ]


def decode_crossed(subject: Subject, min_effect: float) -> Decoding:
    tokens, targets = pooled(subject.crossed_tokens).numpy(), crossed_targets(subject)
    table = _judged(
        [_probe(tokens, target, subject.seed) for target in _counted(targets)], min_effect
    )
    bag = bag_of_nodes(
        [subject.examples[donor] for donor in subject.donors], subject.model._text_encoder
    )
    for line in table.index[table["found"] & (table["kind"] == "graph")]:
        nodes_alone = _probe(bag, targets[line], subject.seed, permutations=0)
        table.loc[line, "bag_of_nodes"] = nodes_alone["score"]
        table.loc[line, "needs_edges"] = table.loc[line, "low"] > nodes_alone["high"]
    return Decoding(table, "crossed")


def _decode_conditional(
    tokens: np.ndarray, examples: Dataset, embed: Embed, min_effect: float, seed: int
) -> Decoding:
    groups = np.array(examples.groups)
    questions, nodes = (
        embed([example.question for example in examples]),
        bag_of_nodes(examples, embed),
    )
    targets = [*question_targets(examples, groups, embed), *graph_targets(examples, groups, embed)]
    records = [
        _probe(tokens, target, seed, baseline=questions if target.kind == "graph" else nodes)
        for target in _counted(targets)
    ]
    return Decoding(_judged(records, min_effect), "conditional")


def _counted(targets: Sequence[Target]) -> Iterator[Target]:
    with progress_bar(len(targets), "Probing the token", "probe") as bar:
        for target in targets:
            yield target
            bar.update()


def _probe(
    features: np.ndarray,
    target: Target,
    seed: int,
    *,
    baseline: np.ndarray | None = None,
    permutations: int | None = None,
) -> dict[str, Any]:
    with warnings.catch_warnings():
        # The table shows chance, and the audit has its own warning about few examples.
        warnings.filterwarnings("ignore", "Some rows have fewer than")
        sweep = probes.sweep(
            features,
            target.labels,
            groups=target.groups,
            metric=target.metric,
            baseline=baseline,
            permutations=PERMUTATIONS if permutations is None else permutations,
            control=False,
            seed=seed,
            progress=False,
        )
    return {
        "target": target.name,
        "kind": target.kind,
        "metric": sweep.metric,
        "score": sweep.score,
        "low": sweep.interval[0],
        "high": sweep.interval[1],
        "chance": sweep.reference,
        "effect": sweep.effect,
        "p_value": sweep.p_value,
        "bag_of_nodes": np.nan,
        "needs_edges": False,
    }


def _judged(records: list[dict[str, Any]], min_effect: float) -> pd.DataFrame:
    table = pd.DataFrame(records, columns=_COLUMNS)
    place = _COLUMNS.index("p_value") + 1
    table.insert(place, "p_holm", holm(table["p_value"]))
    table.insert(place + 1, "found", (table["p_holm"] < ALPHA) & (table["effect"] >= min_effect))
    return table


def _aligned(source: Any, data: Dataset) -> tuple[np.ndarray, Dataset]:
    if hasattr(source, "ids"):
        labels = getattr(source, "labels", pd.DataFrame())
        if "donor_id" in labels:
            raise WorkbenchError(
                "This cache holds other examples' tokens. Capture without the swap, or decode the model itself."
            )
        if "split" in labels and (trained := int((labels["split"] == "train").sum())):
            warn(
                f"{trained} of these tokens are of training examples, on which a token can look more informative."
            )
        if missing := sorted(set(source.ids) - set(data.ids)):
            raise WorkbenchError(f"The cache has ids that {data.name} lacks: {preview(missing)}.")
        data, source = (
            Dataset([data[key] for key in source.ids], name=data.name),
            source["soft_token"],
        )
    tokens = np.asarray(source.detach().float().cpu() if hasattr(source, "detach") else source)
    if tokens.ndim not in (2, 3) or len(tokens) != len(data):
        raise WorkbenchError(
            f"Tokens must be [{len(data)}, d] or [{len(data)}, slots, d], not {list(tokens.shape)}."
        )
    if tokens.ndim == 3:
        tokens = tokens.sum(axis=1) / np.maximum(tokens.any(axis=2).sum(axis=1, keepdims=True), 1)
    return tokens, data
