"""Write a tiny folder of every stored format: `python -m tests.formats.make NEW_FOLDER`.

Run it once for each new format version, and never change what it wrote for a released one.
"""

import json
import os
import sys
import warnings
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np

import probes
import workbench as wb
from tests.tiny import COLOURS, save_tiny_text_encoder, tiny_lm, toy_examples
from workbench import cli
from workbench.tokens.trainer import Trainer

SIZES = {"width": 4, "heads": 1, "projector_width": 4, "max_steps": 2}
# One for each kind of network and of pooler, as each has its own weights' names.
RUNS = {
    "run-g-retriever": ("g-retriever", {"lora": True}),
    "run-constant": ("constant", {}),
    "run-question-only": ("question-only", {}),
    "run-two-stage": ("two-stage", {"encoder": "gcn", "pooler": "virtual", "pretrain_steps": 2}),
    "run-age": ("age", {"encoder": "gat", "pooler": "sag"}),
    "run-published-age": ("age", {"form": "published"}),
    "run-published": ("two-stage", {"form": "published", "pretrain_steps": 2}),
    "run-grounded": ("grounded", {"pretrain_steps": 2, "copy_slots": 4}),
    "run-amar": ("amar", {"width": None, "retrieved": 1}),
    "run-age-amar": ("age-amar", {"retrieved": 1}),
    "run-grasp": ("grasp", {"heads": None}),
    "run-sagM": ("g-retriever", {"pooler": "sagM", "pool_ratio": 0.5, "encoder_relu": True}),
    **{
        f"run-{pooler}": ("g-retriever", {"layers": 1, "pooler": pooler})
        for pooler in ("diffpool", "mincut", "topk", "randk", "nodes")
    },
}
# Format 1 has no such run.
PASSAGE_RUN = "run-passage-token"
UNFINISHED = "unfinished-run"
# Release 0.1.0 has no examinations and no edit tests.
AUDITS = ("audit", "command", "examination", "audit-with-edits")
PROBES = ("RidgeProbe", "RidgeRegressionProbe", "LogisticProbe", "MassMeanProbe", "MLPProbe")
SITES = ["soft_token", "blocks.0.mlp.hook_post"]


class _Unresolved(type(Path())):
    def resolve(self):
        return self


def relative_names():
    """A model's folder is recorded by its absolute path, which a fixture must not hold."""
    return patch("workbench.core.hub.Path", _Unresolved)


def train(lm, method, settings, out):
    """A setting of None leaves out a size that the method does not have."""
    given = {name: value for name, value in (SIZES | settings).items() if value is not None}
    return wb.train(method, lm, toy_examples(44), text_encoder="encoder", out=out, **given)


def train_on_passages(lm, out):
    settings = {"projector_width": 4, "pretrain_steps": 1, "max_steps": 2, "text": False}
    data = wb.load_data("demo")[:44].map(lambda example: replace(example, counterfactual=None))
    return wb.train("passage-token", lm, data, text_encoder="encoder", out=out, **settings)


def train_validating_each_step(lm, out):
    return train(lm, "g-retriever", {"validate_every": 1, "learning_rate": 0.1}, out)


def audit(lm, out):
    model = wb.load_run("run-g-retriever", lm=lm, text_encoder="encoder")
    return wb.audit(model, interventions=[], max_new_tokens=2, out=out)


def audit_with_edits(lm, out):
    model = wb.load_run("run-grounded", lm=lm, text_encoder="encoder")
    data = toy_examples(20, seed=7)
    return wb.audit(model, data, interventions=["edits"], max_new_tokens=2, out=out)


def examine(lm, out):
    channel = wb.channels.Tokens(wb.load_run("run-g-retriever", lm=lm, text_encoder="encoder"))
    return wb.examine(channel, interventions=[], max_new_tokens=2, out=out)


def audit_command(_lm, out):
    settings = [
        f"--set={name}={value}" for name, value in {**SIZES, "text_encoder": "encoder"}.items()
    ]
    options = "--model lm --device cpu --limit 60 --interventions real --max-new-tokens 2"
    assert cli.main(["audit", "demo", *options.split(), *settings, "--out", out]) == 0


def study(lm, out):
    options = {"interventions": [], "max_new_tokens": 2, "text_encoder": "encoder", **SIZES}
    grid = {"variant": {"full": {}, "no encoder": {"method": "constant"}}, "seed": [1]}
    return wb.study(lm, toy_examples(44), grid=grid, method="g-retriever", out=out, **options)


def capture(lm, out):
    model = wb.load_run("run-g-retriever", lm=lm, text_encoder="encoder")
    wb.capture(model, model.splits.test[:3], SITES, out=out)


def capture_each_token(lm, out):
    wb.capture(lm, ["the cat sat", "a dog"], SITES[1], at="prompt", each_token=True, out=out)


def parameterize(lm, out):
    wb.parameterize(lm, wb.load_data("demo").passages[:2], steps=1, out=out)


def train_hypernetwork(lm, out):
    bank = wb.load_adapters("bank")
    passages = list(bank.passages.values())[:1]
    wb.adapters.train_hypernetwork(lm, bank, passages=passages, steps=1, warmup_steps=1, out=out)


def audit_parametric(lm, out):
    examples, slots = (wb.load_data(name)[:16:4] for name in ("demo", "demo-slots"))
    options = {"steps": 1, "hypernetwork_steps": 1, "top_k": 1, "max_new_tokens": 2}
    return wb.audit_parametric(
        lm, examples, transfer={"slots": slots}, text_encoder="encoder", out=out, **options
    )


def probe_command(_lm, out):
    rows = (f"item {number} is {COLOURS[number % 4]},{number % 2}\n" for number in range(24))
    if not Path("texts.csv").exists():
        Path("texts.csv").write_text("text,label\n" + "".join(rows))
    assert cli.main(["probe", "texts.csv", "--model", "lm", "--device", "cpu", "--out", out]) == 0


def convert_arrays(_lm, out):
    wb.as_cache(np.arange(12.0).reshape(3, 2, 2), ids=["a", "b", "c"], out=out)


# Each finished folder, and the call that makes it from `lm` and the folders before it.
CALLS = {
    **{name: partial(train, method=method, settings=own) for name, (method, own) in RUNS.items()},
    PASSAGE_RUN: train_on_passages,
    "audit": audit,
    "audit-with-edits": audit_with_edits,
    "examination": examine,
    "command": audit_command,
    "study": study,
    "cache": capture,
    "cache-each-token": capture_each_token,
    "cache-of-arrays": convert_arrays,
    "probing": probe_command,
    "bank": parameterize,
    "hypernetwork": train_hypernetwork,
    "parametric": audit_parametric,
}


def run_readings(model):
    examples = model.splits.test[:2]
    return {
        "sizes": [len(part) for part in model.splits],
        "tokens": model.tokens(examples)[:, 0, :3].flatten().tolist(),
        "nll": model.run(model.rows(examples), max_new_tokens=0)["nll"].tolist(),
        "history": model.history["validation_loss"].tolist(),
    }


def audit_readings(audit):
    return {
        "label": [audit.verdict.label],
        "nll": audit.conditions["nll"].tolist(),
        "baselines": list(audit.baselines.index),
        "cosines": audit.geometry.stages["cosine"].tolist(),
        "sizes": [len(audit.examples), len(audit.predictions), len(audit.geometry.vectors)],
        "edits": [
            len(audit.edits.predictions),
            len(audit.edits.examples),
            *audit.edits.table["old"],
        ],
    }


def study_readings(study):
    return {
        "runs": study.runs["run"].tolist(),
        "variants": study.runs["variant"].tolist(),
        "cosines": study.table["cosine_mean"].tolist(),
        "test": study.tests().table.loc[0, ["delta_low", "delta_high", "p_holm"]].tolist(),
    }


def parametric_readings(audit):
    return {
        "label": [audit.verdict.label],
        "arms": audit.arms.table["condition"].tolist(),
        "nll": audit.arms.table["nll"].tolist(),
        "pks": audit.pks.scores[0].tolist(),
        "similarity": audit.similarity.matrix[0].tolist(),
        "stress": list(audit.stress),
        **{name: own.predictions["nll"].tolist() for name, own in audit.stress.items()},
    }


def cache_readings(cache):
    return {
        "ids": cache.ids,
        "labels": list(cache.labels.columns),
        **{site: cache[site][:, 0].tolist() for site in cache},
    }


def probe_readings(probe):
    methods = ("predict_proba", "decision_function", "predict")
    scores = next(getattr(probe, name) for name in methods if hasattr(probe, name))
    return {"scores": scores(np.eye(2)).ravel().tolist()}


def probing_readings():
    """Release 0.1.0 has none of these."""
    if not Path("probing").exists():
        return {}
    sweep = probes.load_sweep("probing/sweep.safetensors")
    attention, eraser = (
        probes.load_probe(f"probes/{name}.safetensors") for name in ("AttentionProbe", "Leace")
    )
    return {
        **{
            name: cache_readings(wb.load_cache(name))
            for name in ("cache-of-arrays", "probing/cache")
        },
        "probing": {
            "scores": [sweep.score, *sweep.interval, sweep.p_value, *sweep.to_frame()["score"]],
            "errors": sweep.errors(sweep.best_site)["error"].tolist(),
            "direction": sweep.probe.direction_.tolist(),
        },
        "AttentionProbe": {"scores": attention.predict_proba(np.eye(2)[None]).ravel().tolist()},
        "Leace": {"erased": eraser.transform(np.eye(2)).ravel().tolist()},
    }


def readings(lm):
    """What each finished folder gives when it is opened and used."""
    bank = wb.load_adapters("bank")
    unseen = list(bank.passages.values())[1:]
    network = wb.adapters.load_hypernetwork("hypernetwork", lm=lm)

    def nll(adapters):
        rows = [
            wb.Row(question="the cat", answer="sat", adapters=(own,)) for own in adapters.values()
        ]
        return lm.run(rows, max_new_tokens=0)["nll"].tolist()

    return {
        **{
            name: run_readings(wb.load_run(name, lm=lm, text_encoder="encoder"))
            for name in (*RUNS, PASSAGE_RUN, "command/model", "command/constant")
            if Path(name).exists()
        },
        **{name: audit_readings(wb.load_audit(name)) for name in AUDITS if Path(name).exists()},
        **({"study": study_readings(wb.load_audit("study"))} if Path("study").exists() else {}),
        "parametric": parametric_readings(wb.load_audit("parametric")),
        **{name: cache_readings(wb.load_cache(name)) for name in ("cache", "cache-each-token")},
        **probing_readings(),
        "bank": {"texts": [own.text for own in bank.passages.values()], "nll": nll(bank)},
        "hypernetwork": {
            "nll": nll(network.adapters(unseen)),
            "mse": network.history["mse"].tolist(),
        },
        **{
            name: probe_readings(probes.load_probe(f"probes/{name}.safetensors")) for name in PROBES
        },
    }


def leave_unfinished(lm):
    """Interrupt a run after its first step. Returns the readings of the same run uninterrupted."""
    take_step = Trainer._take_step

    def only_the_first(trainer):
        if trainer.step:
            raise KeyboardInterrupt
        take_step(trainer)

    with patch.object(Trainer, "_take_step", only_the_first), suppress(KeyboardInterrupt):
        train_validating_each_step(lm, UNFINISHED)
    return run_readings(train_validating_each_step(lm, None))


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
    lm = wb.load_model("lm", device="cpu")
    for name, call in CALLS.items():
        call(lm, out=name)
    for name in PROBES:
        labels = [0.5, 1, 3] if name == "RidgeRegressionProbe" else ["a", "b", "b"]
        probe = getattr(probes, name)(**({"hidden": 4} if name == "MLPProbe" else {}))
        probe.fit([[0, 1], [1, 0], [2, 1]], labels).save(f"probes/{name}.safetensors")
    tokens = np.random.default_rng(0).normal(size=(6, 3, 2))
    probes.AttentionProbe().fit(tokens, [0, 1] * 3).save("probes/AttentionProbe.safetensors")
    probes.Leace().fit(tokens[:, 0], [0, 1] * 3).save("probes/Leace.safetensors")
    expected = {**readings(lm), UNFINISHED: leave_unfinished(lm)}
    Path("expected.json").write_text(json.dumps(expected, indent=1) + "\n")
    for path in (*Path().rglob("report.html"), *Path().rglob(".lock")):
        path.unlink()


if __name__ == "__main__":
    with relative_names():
        main(Path(sys.argv[1]).absolute())
