"""Tell the owner of a folder from release 0.1.0 which of its numbers would now come out otherwise.

Each function gives clauses that complete "In it, ...", and none for a folder that is still right.
"""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from workbench.core.errors import WorkbenchError, warn
from workbench.store.upgrades import records_within

TYPED_START = "the start token was typed as text, which changes a SentencePiece model's next token"
OPEN_REASONING = "answers were scored inside the chat template's open block of reasoning"
TRIMMED = "spaces at the ends of texts were kept, though the chat template may trim them"
UNFIT_HYPERNETWORK = "DyP-RAG's hypernetwork is of a form that cannot fit its adapters"
_OPEN_TAG = re.compile(r"[<\[◁]\|?[\w:]*(think|thought|reason)\w*\|?[>\]▷]\s*$", re.IGNORECASE)
_START_TOKENS = ("<s>", "<bos>", "<|begin_of_text|>")
_CALLS = {
    "run": "wb.train",
    "audit": "wb.audit or `workbench audit`",
    "parametric": "wb.audit_parametric or `workbench parametric`",
    "cache": "wb.capture",
    "bank": "wb.parameterize",
    "hypernetwork": "wb.adapters.train_hypernetwork",
}


def is_from_first_release(manifest: Mapping[str, Any]) -> bool:
    return manifest.get("first_version") == 1


def warn_of_changes(folder: Path, kind: str, changes: Sequence[str]) -> None:
    if changes:
        warn(
            f"{folder} is shown as release 0.1.0 stored it, and this release computes some of its "
            f"numbers differently. In it, {'; '.join(changes)}. To recompute it, repeat the call of "
            f"{_CALLS[kind]} that made it, with a new folder as out."
        )


def mixing_error(folder: Path, changes: Sequence[str]) -> WorkbenchError:
    return WorkbenchError(
        f"{folder} was begun by release 0.1.0, and adding to it would mix two kinds of prompt. In it, "
        f"{'; '.join(changes)}. Nothing was changed: choose another folder."
    )


def prompt_changes(manifest: Mapping[str, Any], *, of_ids: bool = False) -> list[str]:
    """What the stored template shows without the model, and, unless `of_ids`, the stored dtype."""
    if not is_from_first_release(manifest):
        return []
    changes = []
    for model in records_within(manifest["identity"], "template", "dtype"):
        for template in records_within(model, "start", "label", "end"):
            end = str(template["end"])
            if template["label"] and template["start"] == "<s>":
                changes.append(TYPED_START)
            if _OPEN_TAG.search(end):
                changes.append(OPEN_REASONING)
            if end.endswith(" "):
                changes.append("answers were tokenised apart from the space that ends the prompt")
        if model["dtype"] != "float32" and not of_ids:
            changes.append(
                f"{model['dtype']} was used without measuring its error, which wb.load_model now does"
            )
    return list(dict.fromkeys(changes))


def cache_changes(
    manifest: Mapping[str, Any], labels: pd.DataFrame, *, same_ids: bool = False
) -> list[str]:
    """`same_ids` says that a repeated capture has found its rows' ids to be as they were."""
    if not is_from_first_release(manifest):
        return []
    of_ids = prompt_changes(manifest, of_ids=True)
    changes = [change for change in prompt_changes(manifest) if change not in of_ids]
    if "token" in labels and labels["token"].astype(str).str.contains("\ufffd").any():
        changes.append("tokens that are part of a character are all labelled U+FFFD")
    if same_ids:
        return changes
    if "text" not in labels:
        return changes + of_ids
    changes += [f"unless its inputs were plain strings, {change}" for change in of_ids]
    texts, starts = labels["text"].astype(str), list(_START_TOKENS)
    for template in records_within(manifest["identity"], "start", "label"):
        starts += re.findall(r"^<[^<>]*(?:end|beg|bos|start)[^<>]*>", str(template["start"]))
    if texts.str.startswith(tuple(starts)).any():
        changes.append("texts that begin with a start token may have got a second one")
    if "answer" in str(manifest["identity"].get("at")) and texts.str.endswith(" ").any():
        changes.append("answers were tokenised apart from a space that ends the prompt")
    return changes
