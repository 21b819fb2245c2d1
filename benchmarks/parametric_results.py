"""The parametric audits of docs/results.md, on SmolLM2-360M-Instruct. Each resumes.

python -m benchmarks.parametric_results OUT demo
python -m benchmarks.parametric_results OUT 2wiki_sample.json
"""

import sys
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd
import torch

import workbench as wb
from workbench.analysis.audits.published_findings import Finding, above_zero, compared, near_zero

MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
DEMO_QUESTIONS, NEW_TOKENS = 96, 64
# Two cores cannot afford many long passages.
MULTI_HOP_QUESTIONS, MOST_WORDS = 64, 100


def has_two_short_passages(example: wb.Example) -> bool:
    length = sum(len(passage.text.split()) for passage in example.passages[:2])
    return len(example.meta["gold_passages"]) == 2 and length <= MOST_WORDS


def differences(audit: Any) -> Iterator[Finding]:
    """Tang et al.'s findings that compare two conditions, with those that the audit does not list."""
    arms, noise = audit.arms.predictions, audit.stress["noise"].predictions
    for better, worse in (
        ("pt_rag", "t_rag"),
        ("pt_rag", "p_rag"),
        ("t_rag", "p_rag"),
        ("p_rag", "vanilla"),
    ):
        yield compared("beats", arms, better, worse, above_zero)
    yield compared("is near", arms, "dyp_rag", "vanilla", near_zero)
    lead = arms.assign(lead=arms["token_f1"] - arms["has_answer"])
    yield compared("F1 flatters", lead, "p_rag", "t_rag", above_zero, "lead")
    yield compared("more than the task", audit.specificity.predictions, "own", "mean", above_zero)
    for level in ("last", "first", "all"):
        yield compared("beats", noise, f"pt_rag/{level}", f"t_rag/{level}", above_zero)
    yield compared("is near", noise, "p_rag/all", "vanilla", near_zero)
    if conflict := audit.stress.get("conflict"):
        lines = conflict.predictions.assign(
            obeys=conflict.predictions["outcome"] == "counterfactual"
        )
        for better, worse in (("pt_rag", "t_rag"), ("p_rag", "vanilla")):
            yield compared("in conflict", lines, better, worse, above_zero, "obeys")
    if transfer := audit.stress.get("transfer"):
        for task, lines in transfer.predictions.groupby("task"):
            yield compared(f"on {task}", lines, "pt_rag", "t_rag", above_zero)


def main(out: str, source: str) -> None:
    warnings.simplefilter("ignore", wb.WorkbenchWarning)
    torch.set_num_threads(1)  # The thread count changes rounding, and so the trained weights.
    lm, data, is_demo = wb.load_model(MODEL), wb.load_data(source), source == "demo"
    if is_demo:
        data = data.sample_groups(DEMO_QUESTIONS)
    else:
        data = data.filter(has_two_short_passages).sample_groups(MULTI_HOP_QUESTIONS)
    audit = wb.audit_parametric(
        lm,
        data,
        top_k=3 if is_demo else 2,
        augment=lm,
        transfer={name: wb.load_data(f"demo-{name}") for name in ("claims", "slots") if is_demo},
        max_new_tokens=NEW_TOKENS,
        out=Path(out) / Path(source).stem,
    )
    print(audit, *audit.setup["data_notes"], sep="\n")
    for result in (audit.arms, audit.specificity, audit.similarity, *audit.stress.values()):
        print(result.table.to_string())
    print(
        audit.findings.to_string(),
        pd.DataFrame(differences(audit)).to_string(),
        audit.costs,
        sep="\n",
    )


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    main(*sys.argv[1:])
