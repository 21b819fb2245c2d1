"""The soft-token studies of docs/results.md, on MetaQA's genre and language questions. Each resumes.

python -m benchmarks.token_results DATA OUT [STUDY...]
"""

import argparse
import warnings
from pathlib import Path
from typing import Any, NamedTuple

import torch

import workbench as wb
from workbench.core.display import format_number

PYTHIA, SMOL = "EleutherAI/pythia-70m", "HuggingFaceTB/SmolLM2-360M-Instruct"
MAIN = {name: {"method": name} for name in ("g-retriever", "two-stage", "age")}
GRETPOOL = {"method": "g-retriever", "encoder_relu": True}
POOLERS = {
    "randk": {**GRETPOOL, "pooler": "randk"},
    "sagM": {**GRETPOOL, "pooler": "sagM"},
    "topk, ratio 0.44": {**GRETPOOL, "pooler": "topk", "pool_ratio": 0.44},
}
LATER = {
    "amar": {"method": "amar"},
    "amar, standardise=False": {"method": "amar", "standardise": False},
    "age-amar": {"method": "age-amar"},
    "grasp": {"method": "grasp"},
}
VARIANTS = {
    "encoder=gat": {"encoder": "gat"},
    "projector=gelu": {"projector": "gelu"},
    "lora=True": {"lora": True},
    "two-stage, projector=sigmoid": {"method": "two-stage", "projector": "sigmoid"},
    "sagM": POOLERS["sagM"],
    "grasp": {"method": "grasp"},
}
ABLATIONS = {
    "jepa, sampler": {},
    "jepa, random": {"masking": "random"},
    "generative, sampler": {"reconstruction": "generative"},
    "generative, random": {"reconstruction": "generative", "masking": "random"},
    "published form": {"form": "published"},
}


class Plan(NamedTuple):
    """Studies with the same `folder` share the runs that they have in common."""

    folder: str
    variants: dict[str, dict[str, Any]]
    seeds: int
    common: dict[str, Any]
    model: str = PYTHIA


STUDIES = {
    "methods": Plan("methods", MAIN | {"constant": {"method": "constant"}}, 3, {}),
    "methods-alone": Plan("methods-alone", MAIN, 3, {"text": False}),
    "variants": Plan("variants", VARIANTS, 1, {"method": "g-retriever"}),
    "later": Plan("later", LATER | POOLERS, 1, {"text": False}),
    "age": Plan("methods-alone", ABLATIONS, 1, {"method": "age", "text": False}),
    # This model is five times slower, so it gets fewer steps and fewer audited examples.
    "larger": Plan(
        "larger",
        {name: {"method": name} for name in ("g-retriever", "constant", "grounded")},
        1,
        {"max_steps": 40, "max_validation": 32, "limit": 128},
        SMOL,
    ),
}


def print_table(study: Any) -> None:
    """Intervals cover the examples, and the seeds if there are several."""

    def cells(measure: str, form: str) -> list[str]:
        lines = study.scores(measure).table.itertuples()
        return [f"{one.mean:{form}} ({one.low:{form}}, {one.high:{form}})" for one in lines]

    print(
        "| Method | Score | Without the text | Cosine | Graph swap | Verdicts |\n|---|---|---|---|---|---|"
    )
    table = study.table
    columns = (
        table["name"],
        cells("score", ".2f"),
        cells("score_without_text", ".2f"),
        map(format_number, table["cosine_mean"]),
        cells("swap", "+.2f"),
        table["verdicts"],
    )
    for line in zip(*columns, strict=True):
        print(f"| {' | '.join(line)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("out", type=Path)
    parser.add_argument("studies", nargs="*", help=f"By default all of: {', '.join(STUDIES)}.")
    given = parser.parse_args()
    warnings.simplefilter("ignore", wb.WorkbenchWarning)
    torch.set_num_threads(1)  # The thread count changes rounding, and so the trained weights.
    data = wb.load_data(given.data)
    for name in given.studies or STUDIES:
        plan = STUDIES[name]
        study = wb.study(
            wb.load_model(plan.model),
            data,
            grid={"variant": plan.variants, "seed": range(plan.seeds)},
            interventions=["real"],
            out=given.out / plan.folder,
            **plan.common,
        )
        print(f"\n{name}")
        print_table(study)
        print(study.tests(), flush=True)


if __name__ == "__main__":
    main()
