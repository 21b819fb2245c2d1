"""Rebuild the demo runs that the notebooks open. The work is kept in runs/artifacts, and resumes there."""

import hashlib
import json
import shutil
from pathlib import Path

import torch

import workbench as wb

HERE = Path(__file__).parent
WORK = HERE.parent / "runs" / "artifacts"
GRAPH_MODEL = "EleutherAI/pythia-70m"
CHAT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
RECIPES = {
    "with-text": ("g-retriever", {}),
    "without-text": ("g-retriever", {"text": False}),
    "virtual-nodes": ("g-retriever", {"text": False, "pooler": "virtual"}),
    "two-stage": ("two-stage", {"text": False}),
    "age": ("age", {"text": False}),
}
ON_CITIES = ("g-retriever", "grounded")
# Weights are large, so only those that a notebook runs are kept.
SHIPPED = [
    *(f"audits/{name}" for name in (*RECIPES, "countries")),
    *(f"audits/cities-{method}" for method in ON_CITIES),
    *(f"models/{name}" for name in ("with-text", "without-text", "age")),
    "country-bank",
]
_LEFT_OUT = shutil.ignore_patterns(".*", "report.html", "outcomes", "bank", "hypernetwork-*")


def graph_runs() -> None:
    lm, data = wb.load_model(GRAPH_MODEL, device="cpu"), wb.load_data("demo")
    constant = wb.train("constant", lm, data, out=WORK / "models/constant")
    for name, (method, options) in RECIPES.items():
        model = wb.train(method, lm, data, out=WORK / "models" / name, **options)
        wb.audit(model, constant=constant if model.text else None, out=WORK / "audits" / name)


def city_runs() -> None:
    lm, data = wb.load_model(GRAPH_MODEL, device="cpu"), wb.load_data("demo-cities")
    for method in ON_CITIES:
        model = wb.train(method, lm, data, out=WORK / "models" / f"cities-{method}")
        wb.audit(model, out=WORK / "audits" / f"cities-{method}")


def parametric_runs() -> None:
    """On countries, of which the model knows half, and a bank for the first one's two passages."""
    lm, data = wb.load_model(CHAT_MODEL, device="cpu"), wb.load_data("demo-countries")
    tasks = {"slots": wb.load_data("demo-countries-slots")}
    wb.audit_parametric(lm, data, transfer=tasks, out=WORK / "audits/countries")
    wb.parameterize(lm, data[0].passages, out=WORK / "country-bank")


def ship() -> None:
    for name in SHIPPED:
        shutil.rmtree(HERE / name, ignore_errors=True)
        shutil.copytree(WORK / name, HERE / name, ignore=_LEFT_OUT)
    files = sorted(path for name in SHIPPED for path in (HERE / name).rglob("*") if path.is_file())
    manifest = {
        "data": "The synthetic demo worlds. Each folder's own manifest has its settings and library versions.",
        "models": [GRAPH_MODEL, CHAT_MODEL],
        "folders": SHIPPED,
        "sha256": {
            path.relative_to(HERE).as_posix(): hashlib.sha256(path.read_bytes()).hexdigest()
            for path in files
        },
    }
    (HERE / "manifest.json").write_text(json.dumps(manifest, indent=2) + "\n")


if __name__ == "__main__":
    torch.set_num_threads(1)  # The thread count changes rounding, and so the trained weights.
    graph_runs()
    city_runs()
    parametric_runs()
    ship()
