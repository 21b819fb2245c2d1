"""Which numbers of an audit from release 0.1.0 would now come out otherwise.

Its scores are computed again from its stored outputs. The rest is told from what it recorded.
"""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from workbench.analysis.measures.scores import GRAPH_SCORES, passage_scores, score_table
from workbench.analysis.measures.scoring import Scoring
from workbench.analysis.results.examination import Examination
from workbench.analysis.results.parametric_result import ParametricAudit
from workbench.core.errors import preview
from workbench.data.evidence import GRAPH
from workbench.store.outdated import (
    TRIMMED,
    UNFIT_HYPERNETWORK,
    is_from_first_release,
    prompt_changes,
)

_ANSWER_LIMIT = 64
# With 199 permutations there is no smaller one.
_LEAST_P_VALUE = 0.005


def changes_since(manifest: Mapping[str, Any], audit: Examination | ParametricAudit) -> list[str]:
    # An audit that it began and a later release finished has that release's tables.
    if not is_from_first_release(manifest) or "nll_noise" in audit.setup:
        return []
    if isinstance(audit, ParametricAudit):
        return _parametric_changes(manifest, audit)
    stored, probes = audit.predictions, audit.decoding.table
    rescored = Scoring(GRAPH, audit.examples).scored(stored[["condition", "id", "output"]])
    changes = [
        *_score_changes([(stored, rescored[list(GRAPH_SCORES)])]),
        *prompt_changes(manifest),
        *_text_changes(audit.setup, stored),
    ]
    void = any(
        warning.startswith("Swapping the graph changed no token") for warning in audit.warnings
    )
    if void and not audit.verdict.used:
        changes.append(
            "a token that the swap leaves unchanged may now be labelled reads-something-else"
        )
    if (stored["answer_tokens"] > _ANSWER_LIMIT).any():
        changes.append(f"the NLL covered whole answers, where it now covers {_ANSWER_LIMIT} tokens")
    clear = (probes["p_value"] <= _LEAST_P_VALUE) & (probes["low"] > probes["chance"])
    if len(doubtful := probes[(probes["p_value"] < 1) & ~clear]):
        changes.append(f"the p-values of the probes {preview(doubtful['target'])} can be too small")
    return changes


def _parametric_changes(manifest: Mapping[str, Any], audit: ParametricAudit) -> list[str]:
    results = (audit.arms, audit.specificity, *audit.stress.values())
    tables = [result.predictions for result in results if result.predictions is not None]
    # Each transfer task has its own labels.
    tasks = [task for one in tables for _, task in one.groupby(one.get("task", np.zeros(len(one))))]
    changes = [
        *_score_changes((task, _passage_scores(task)) for task in tasks),
        *prompt_changes(manifest),
        *_text_changes(audit.setup, pd.concat(tables), audit.similarity.texts or ()),
    ]
    if any("\ufffd" in token for tokens in audit.pks.tokens for token in tokens):
        changes.append("PKS labels all tokens that are part of a character U+FFFD")
    if manifest["identity"]["options"]["hypernetwork_steps"]:
        changes.append(UNFIT_HYPERNETWORK)
    return changes


def _passage_scores(predictions: pd.DataFrame) -> pd.DataFrame:
    answers = predictions["answer"].str.split("|")
    scores = passage_scores(answers[~predictions["id"].duplicated()])
    return score_table(predictions["output"], answers, scores)


def _score_changes(tables: Iterable[tuple[pd.DataFrame, pd.DataFrame]]) -> list[str]:
    """Each pair is a table of predictions, and today's scores of its lines."""
    examples: list[str] = []
    for stored, scores in tables:
        differing = stored[~np.isclose(stored[list(scores)], scores).all(axis=1)]
        examples += [
            f"{output[:40]!r} against {answer[:40]!r}"
            for output, answer in zip(differing["output"], differing["answer"], strict=True)
        ]
    if not examples:
        return []
    return [f"other scores are now given to {len(examples)} outputs, such as {examples[0]}"]


def _text_changes(
    setup: Mapping[str, Any], predictions: pd.DataFrame, passages: Iterable[str] = ()
) -> list[str]:
    style = setup.get("model_details", {}).get("prompt")
    texts = [*predictions["question"], *predictions["answer"], *passages]
    if style == "chat" and any(text != text.strip() for text in texts):
        return [TRIMMED]
    if style == "g-retriever" and predictions["output"].str.contains("</s>").any():
        return ["outputs were not cut at upstream's </s>"]
    return []
