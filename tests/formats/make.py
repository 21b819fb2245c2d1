"""Write a tiny folder of every stored format: `python -m tests.formats.make NEW_FOLDER`.

Run it once for each new format version, and never change what it wrote for a released one.
"""

import json
import os
import shutil
import sys
import warnings
from pathlib import Path
from unittest.mock import patch

import numpy as np

import probes
import workbench as wb
from tests.tiny import save_tiny_text_encoder, tiny_lm, toy_examples

SIZES = {"width": 4, "heads": 1, "projector_width": 4, "max_steps": 2, "pretrain_steps": 2}
# One for each kind of network, as each has its own weights' names.
RUNS = {
    "g-retriever": {"lora": True},
    "constant": {},
    "question-only": {},
    "two-stage": {"encoder": "gcn", "pooler": "virtual"},
    "age": {"encoder": "gat", "pooler": "sag"},
}
SITES = ["soft_token", "blocks.0.mlp.hook_post"]


class _Unresolved(type(Path())):
    def resolve(self):
        return self


def relative_names():
    """A model's folder is recorded by its absolute path, which a fixture must not hold."""
    return patch("workbench.hub.Path", _Unresolved)


def train(lm, data, method):
    sizes = {
        name: size
        for name, size in SIZES.items()
        if method == "two-stage" or name != "pretrain_steps"
    }
    return wb.train(
        method, lm, data, text_encoder="encoder", out=f"run-{method}", **sizes, **RUNS[method]
    )


def readings(lm):
    """What each stored folder gives when it is opened and used."""
    found = {}
    for method in RUNS:
        model = wb.load_run(f"run-{method}", lm=lm, text_encoder="encoder")
        examples = model.splits.test[:2]
        found[f"run-{method}"] = {
            "sizes": [len(part) for part in model.splits],
            "tokens": model.tokens(examples)[:, 0, :3].flatten().tolist(),
            "nll": model.run(model.rows(examples), max_new_tokens=0)["nll"].tolist(),
            "history": model.history["validation_loss"].tolist(),
        }
    audit, parametric = wb.load_audit("audit"), wb.load_audit("parametric")
    cache, bank = wb.load_cache("cache"), wb.load_adapters("bank")
    passages = list(bank.passages.values())
    network = wb.adapters.train_hypernetwork(
        lm, bank, passages=passages[:1], steps=1, warmup_steps=1, out="hypernetwork"
    )

    def nll(adapters):
        rows = [
            wb.Row(question="the cat", answer="sat", adapters=(own,)) for own in adapters.values()
        ]
        return lm.run(rows, max_new_tokens=0)["nll"].tolist()

    return found | {
        "audit": {
            "label": [audit.verdict.label],
            "nll": audit.conditions["nll"].tolist(),
            "cosines": audit.geometry.stages["cosine"].tolist(),
            "sizes": [len(audit.examples), len(audit.predictions), len(audit.geometry.vectors)],
        },
        "parametric": {
            "label": [parametric.verdict.label],
            "nll": parametric.arms.table["nll"].tolist(),
            "pks": parametric.pks.scores[0].tolist(),
            "similarity": parametric.similarity.matrix[0].tolist(),
            "stress": list(parametric.stress),
        },
        "cache": {"ids": cache.ids, **{site: cache[site][:, 0].tolist() for site in cache}},
        "bank": {"texts": [own.text for own in passages], "nll": nll(bank)},
        "hypernetwork": {"nll": nll(network.adapters(passages[1:]))},
        "probe": {
            "scores": probes.load_probe("probe.safetensors").decision_function(np.eye(2)).tolist()
        },
    }


def main(folder):
    folder.mkdir()
    os.chdir(folder)
    warnings.simplefilter("ignore")
    made = tiny_lm(
        hidden_size=16, intermediate_size=8, num_hidden_layers=1, max_position_embeddings=512
    )
    made.hf_model.save_pretrained("lm")
    made.tokenizer.save_pretrained("lm")
    save_tiny_text_encoder("encoder", width=8)
    lm, demo = wb.load_model("lm"), wb.load_data("demo")
    model, *_ = [train(lm, toy_examples(44), method) for method in RUNS]
    wb.audit(model, interventions=[], max_new_tokens=2, out="audit")
    wb.capture(model, model.splits.test[:3], SITES, out="cache")
    wb.parameterize(lm, demo.passages[:2], steps=1, out="bank")
    options = {
        "steps": 1,
        "hypernetwork_steps": 0,
        "top_k": 1,
        "max_new_tokens": 2,
        "stress": "noise",
    }
    wb.audit_parametric(lm, demo[:16:4], text_encoder="encoder", out="parametric", **options)
    probes.RidgeProbe().fit([[0, 1], [1, 0], [2, 1]], ["a", "b", "b"]).save("probe.safetensors")
    Path("expected.json").write_text(json.dumps(readings(lm), indent=1) + "\n")
    for path in (*Path().rglob("report.html"), *Path().rglob(".lock")):
        path.unlink()
    for path in Path().glob("*/outcomes"):
        shutil.rmtree(path)


if __name__ == "__main__":
    with relative_names():
        main(Path(sys.argv[1]).absolute())
