"""`wb.decode`: the probes of an audit on their own, also for tokens that are already computed."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from probes.internal import without_tensors
from workbench.analysis.channels.decoding_inputs import decode_subject
from workbench.analysis.channels.token_channel import TokenSubject
from workbench.analysis.questions.probing import MIN_EFFECT, Probing
from workbench.analysis.questions.targets import bag_of_nodes, evidence_targets, question_targets
from workbench.analysis.results.decoding import Decoding
from workbench.analysis.results.recording import recorded
from workbench.core.arguments import plain_number, required_count
from workbench.core.errors import WorkbenchError, preview, warn
from workbench.core.files import PathLike
from workbench.data.dataset import Dataset, as_dataset
from workbench.data.embeddings import DEFAULT_TEXT_ENCODER, Embed, as_embedder
from workbench.data.evidence import GRAPH, EvidenceName, evidence_in, evidence_named
from workbench.data.records import Example
from workbench.tokens.token_model import TokenModel


@recorded
def decode(
    source: Any,
    data: Iterable[Example] | None = None,
    *,
    min_effect: float = MIN_EFFECT,
    seed: int = 0,
    text_encoder: PathLike | Embed | None = None,
    evidence: EvidenceName | None = None,
) -> Decoding:
    """Find out whether probes can read the question, its answer or the evidence from tokens.

    These are the probes of `wb.audit`, on their own. Questions and evidence are correlated, so for
    a model each token is made from one example's question and another's evidence. Finished tokens
    do not allow that. For them the probes test what the token adds to an embedding of the other
    input, which is the weaker test.

    Args:
        source: A soft-token model. Or finished tokens, as a cache that holds "soft_token", or as an
            array with a row for each example of `data`.
        data: For a model, the examples to probe on, by default its test split. For finished tokens,
            the examples that they were made from.
        min_effect: A target counts as found if its probe is significant, and closes at least this
            share of the gap from chance to a perfect score.
        seed: Fixes the pairing of questions with evidence, and the probes' folds.
        text_encoder: For finished tokens, what embeds the texts that the probes try to recover. The
            name or folder of a Sentence Transformers model, or a function from texts to vectors. By
            default all-MiniLM-L6-v2.
        evidence: For finished tokens, whether they were made from the "graph" or the "passages". By
            default what the cache says, or else the graph if the examples have one.

    Returns:
        A `Decoding`. Its `encodes` lists what was found, its `table` has a row for each target, and
        its `explanation` names any target that could not be probed.

    Example:
        >>> decoding = wb.decode(model)
        >>> decoding.encodes
        >>> decoding.to_frame()
    """
    seed = required_count("seed", seed, minimum=0)
    min_effect = plain_number("min_effect", min_effect, 0, 1)
    if isinstance(source, TokenModel):
        if text_encoder is not None or evidence is not None:
            raise WorkbenchError(
                "evidence= and text_encoder= apply to cached tokens. A trained model has its own."
            )
        result = decode_subject(TokenSubject.held_out(source, data, None, seed), min_effect)
    elif data is None:
        raise WorkbenchError(
            "Cached tokens need the data that they were computed from: wb.decode(tokens, data)."
        )
    else:
        tokens, examples = _aligned(source, as_dataset(data))
        usual = GRAPH if any(map(GRAPH.is_in, examples)) else evidence_in(examples)
        named = evidence or getattr(source, "setup", {}).get("settings", {}).get("evidence")
        kind = evidence_named(named) if named else usual
        probing = Probing(tokens, kind.grouped(examples), kind, "token", "conditional", seed)
        embed = as_embedder(text_encoder or DEFAULT_TEXT_ENCODER)
        result = _decode_conditional(probing, embed, min_effect)
    for message in result._cautions:
        warn(message)
    return result


def _decode_conditional(probing: Probing, embed: Embed, min_effect: float) -> Decoding:
    examples, evidence = probing.examples, probing.evidence
    groups, questions = np.array(examples.groups), embed([one.question for one in examples])
    texts = [evidence.text(example) for example in examples]
    held = bag_of_nodes(examples, embed) if evidence is GRAPH else embed(texts)
    targets = [
        *question_targets(examples, groups, embed),
        *evidence_targets(evidence, examples, groups, embed),
    ]
    baselines = {"question": held, "answer_prior": held, evidence.noun: questions}
    return probing.decode(targets, min_effect, baselines)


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
        data = Dataset([data[key] for key in source.ids], name=data.name)
        source = source["soft_token"]
    tokens = np.asarray(without_tensors(source))
    if tokens.ndim not in (2, 3) or len(tokens) != len(data):
        raise WorkbenchError(
            f"Tokens must be [{len(data)}, d] or [{len(data)}, slots, d], not {list(tokens.shape)}."
        )
    if tokens.ndim == 3:
        tokens = tokens.sum(axis=1) / np.maximum(tokens.any(axis=2).sum(axis=1, keepdims=True), 1)
    return tokens, data
