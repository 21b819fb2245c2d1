"""Check a stored parametric audit against the arguments that its identity does not hash."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np

from workbench.analysis.measures.pairs import Pairs
from workbench.analysis.questions.adapter_similarity import TEXT_EMBEDDINGS, text_cosines
from workbench.analysis.results.parametric_result import ParametricAudit
from workbench.analysis.stress.judging import Judge, judged
from workbench.core.errors import WorkbenchError
from workbench.core.files import PathLike
from workbench.core.identity import fingerprint
from workbench.data.dataset import Dataset
from workbench.data.embeddings import Embed
from workbench.parametric.bank import Bank
from workbench.store.manifest import read_manifest, stored_kind

# Above the rounding of another device, and far below the gap between two encoders.
_COSINE_ROUNDING = 1e-4


def stored_encoder_name(out: PathLike | None) -> str | None:
    """The name that an existing folder knows its text encoder by.

    A name says nothing of the weights, and changes when a project moves. So a folder keeps the one
    that it began with, and `check_text_encoder` compares what the encoder gives.
    """
    if out is None or stored_kind(folder := Path(out).expanduser()) != "parametric":
        return None
    identity = read_manifest(folder, "parametric", finished=False)["identity"]
    name: str | None = identity.get("options", {}).get("text_encoder")
    return name


def passages_id(bank: Bank, ids: Iterable[str]) -> str:
    """A given bank's record of these passages: its titles choose the noise and the related pairs."""
    return fingerprint([bank.passages[key] for key in ids if key in bank.passages])


def check_passages(audit: ParametricAudit, bank: Bank, folder: Path) -> None:
    current = passages_id(bank, audit.similarity.ids)
    # Folders of release 0.1.0 have no such record.
    if audit.setup.get("bank_passages_id", current) != current:
        raise _refusal(folder, "the audit of a bank with other titles, rewrites or pairs")


def check_text_encoder(audit: ParametricAudit, embed: Embed, folder: Path) -> None:
    similarity = audit.similarity
    stored = similarity.table.set_index("compared").loc[TEXT_EMBEDDINGS]
    now = Pairs(similarity.articles).contrast(text_cosines(similarity.texts, embed))
    if not all(
        np.isclose(now[name], stored[name], rtol=0, atol=_COSINE_ROUNDING, equal_nan=True)
        for name in ("mean", "related", "unrelated")
    ):
        raise _refusal(folder, "the similarities of another text_encoder")


def check_rulings(audit: ParametricAudit, judge: Judge, examples: Dataset, folder: Path) -> None:
    stored = audit.arms.predictions
    if stored is None or judged(judge, stored, examples) != list(stored["judged"]):
        raise _refusal(folder, "another judge's rulings")


def _refusal(folder: Path, what: str) -> WorkbenchError:
    return WorkbenchError(f"{folder} holds {what}. Nothing was changed: choose another folder.")
