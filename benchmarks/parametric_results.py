"""The parametric audits of docs/results.md, on SmolLM2-360M-Instruct. Each resumes.

python -m benchmarks.parametric_results OUT demo
python -m benchmarks.parametric_results OUT 2wiki_sample.json
"""

import sys
import warnings
from pathlib import Path

import torch

import workbench as wb

MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
QUESTIONS, NEW_TOKENS = 96, 64
# Two cores cannot afford long passages.
MOST_WORDS = 100


def has_two_short_passages(example: wb.Example) -> bool:
    length = sum(len(passage.text.split()) for passage in example.passages[:2])
    return len(example.meta["gold_passages"]) == 2 and length <= MOST_WORDS


def main(out: str, source: str) -> None:
    warnings.simplefilter("ignore", wb.WorkbenchWarning)
    torch.set_num_threads(1)  # The thread count changes rounding, and so the trained weights.
    lm, data, is_demo = wb.load_model(MODEL), wb.load_data(source), source == "demo"
    audit = wb.audit_parametric(
        lm,
        (data if is_demo else data.filter(has_two_short_passages)).sample_groups(QUESTIONS),
        top_k=3 if is_demo else 2,
        augment=lm,
        transfer={name: wb.load_data(f"demo-{name}") for name in ("claims", "slots") if is_demo},
        max_new_tokens=NEW_TOKENS,
        out=Path(out) / Path(source).stem,
    )
    print(audit, *audit.setup["data_notes"], sep="\n")
    for result in (audit.arms, audit.specificity, audit.similarity, *audit.stress.values()):
        print(result.table.to_string())
    print(audit.findings.to_string())


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    main(*sys.argv[1:])
