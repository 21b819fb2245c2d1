"""Every kind of work that touches tensors, at a tiny size, on whichever devices hold the model.

Each job returns arrays of numbers, which should be the same wherever it runs.
"""

import warnings
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch

import probes
import workbench as wb
from tests.tiny import WIDTH, save_tiny_text_encoder, tiny_hf_model, tiny_tokenizer, toy_examples
from workbench.analysis.audits import dynamic
from workbench.tokens.settings import why_inapplicable
from workbench.tokens.trainer import Trainer

NEURONS = "blocks.1.mlp.hook_post"
RESIDUAL = "blocks.1.hook_resid_post"
_BRIEFLY = {"projector_width": 8, "batch_size": 4, "max_steps": 2, "max_validation": 4}


def save_models(folder):
    """What a `Placement` reads: a chat model of two layers, and a text encoder."""
    tiny_hf_model("llama", max_position_embeddings=1024).save_pretrained(folder / "lm")
    tiny_tokenizer(chat=True).save_pretrained(folder / "lm")
    save_tiny_text_encoder(folder / "encoder")
    return folder


@dataclass
class Placement:
    """The model on one device, or with a layer on each of two. Jobs write into `out`."""

    models: Path
    out: Path
    devices: tuple[str, ...]
    # A head that is tied to the embeddings stays with them, away from the last layer.
    head_first: bool = False

    def load(self, dtype="float32"):
        first, last = self.devices[0], self.devices[-1]
        where = {"device": first}
        if first != last:
            modules = {
                f"model.{name}": first for name in ("embed_tokens", "rotary_emb", "layers.0")
            }
            modules |= {"model.layers.1": last, "model.norm": last}
            where = {"device_map": modules | {"lm_head": first if self.head_first else last}}
        return wb.load_model(self.models / "lm", prompt="chat", dtype=dtype, **where)

    @cached_property
    def lm(self):
        lm = self.load()
        assert {str(weight.device) for weight in lm.hf_model.parameters()} == set(self.devices)
        return lm

    @cached_property
    def cpu_lm(self):
        return replace(self, devices=("cpu",)).lm

    @property
    def encoder(self):
        return self.models / "encoder"

    @cached_property
    def people(self):
        """As few as an examination takes."""
        return wb.load_data("demo")[:40:4]

    def train(self, method="g-retriever", **options):
        if method == "passage-token":
            data = wb.load_data("demo")[:44]
        else:
            data, options = toy_examples(44), {"width": 8, **options}
        options = {**_BRIEFLY, "text_encoder": self.encoder, **options}
        options = {name: options[name] for name in options if not why_inapplicable(name, method)}
        return wb.train(method, self.lm, data, **options)

    @cached_property
    def model(self):
        """Untrained, as training amplifies the differences in rounding between devices."""
        return self.train(max_steps=0, lora=True)

    @cached_property
    def bank(self):
        return wb.parameterize(self.lm, self.people, steps=1, out=self.out / "bank")


def two_rows(**fields):
    tokens = torch.linspace(-1, 1, 3 * WIDTH).view(3, WIDTH)
    return [
        wb.Row(question="what colour is the box?", answer="red", soft_tokens=tokens, **fields),
        wb.Row(question="which shape?", evidence="the cat sat", answer="round and flat", **fields),
    ]


def _nll(lm, rows):
    return lm.run(rows, max_new_tokens=0).nll


def loading(place):
    adopted = wb.load_model(
        tiny_hf_model("gpt2"), tokenizer=tiny_tokenizer(), device=place.devices[-1]
    )
    return [_nll(adopted, two_rows()), place.lm.word_embeddings()]


def half_precision(place):
    cast = wb.load_model(
        tiny_hf_model("llama"), tokenizer=tiny_tokenizer(), device=place.devices[0], dtype="float16"
    )
    return [_nll(lm, two_rows()) for lm in (place.load("bfloat16"), cast)]


def generation(place):
    answers = place.lm.run(two_rows(), max_new_tokens=4)
    return [answers.nll, list("|".join(answers.output).encode())]


def hooks(place):
    def double_the_last(activation, hook):
        activation[:, -1] *= 2

    edit = wb.Edit(RESIDUAL, "question", lambda states: -states)
    with place.lm.hooks([(RESIDUAL, double_the_last)]):
        hooked = place.lm.run(two_rows(), max_new_tokens=2).nll
    lens = place.lm.lens(torch.ones(WIDTH)).cpu()
    return [hooked, _nll(place.lm, two_rows(edits=(replace(edit, site=NEURONS), edit))), lens]


def training(place, method="g-retriever", **options):
    return [place.train(method, **options).history.validation_loss]


def checkpointed_training(place):
    with patch.object(place.lm, "gradient_checkpointing", True):
        bank = wb.parameterize(place.lm, place.people.passages[:2], steps=2)
        return [*training(place, lora=True), bank.training.last_loss]


def resumed_training(place):
    take_step, out = Trainer._take_step, place.out / "run"

    def only_the_first(trainer):
        if trainer.step:
            raise KeyboardInterrupt
        take_step(trainer)

    train = partial(place.train, lora=True, validate_every=1, out=out)
    with patch.object(Trainer, "_take_step", only_the_first), suppress(KeyboardInterrupt):
        train()
    assert (out / "checkpoint.safetensors").exists()
    models = [train(), wb.load_run(out, lm=place.lm), wb.load_run(out, lm=place.cpu_lm)]
    return [_nll(model.lm, model.rows(model.splits.test[:2])) for model in models]


def audit(place):
    options = {"interventions": "all", "max_new_tokens": 1, "out": place.out / "audit"}
    constant = place.train("constant", max_steps=0, lora=True)
    made, reopened = (wb.audit(place.model, constant=constant, **options) for _ in range(2))
    return [made.conditions.nll, made.geometry.vectors, reopened.conditions.nll]


def wrapped_tokens(place):
    def tokens(examples):
        sizes = torch.tensor([len(example.graph.edges) for example in examples], device=device)
        return sizes[:, None] * torch.linspace(-1, 1, WIDTH, device=device)

    device, data = place.lm.device, toy_examples(26)
    model = wb.wrap(
        tokens, lm=place.lm, train=data[:16], test=data[16:], text_encoder=place.encoder
    )
    return [wb.audit(model, max_new_tokens=1).conditions.nll]


def examine(place):
    channels = wb.channels.Text(place.lm), wb.channels.Adapters(place.lm, place.bank)
    options = {"max_new_tokens": 1, "text_encoder": place.encoder}
    return [wb.examine(channel, place.people, **options).conditions.nll for channel in channels]


def capture(place):
    model, out = place.model, place.out / "cache"
    sites = ["encoder_output", "soft_token", NEURONS, "blocks.*.attn.hook_to_soft_token"]
    wb.capture(model, model.splits.test, sites, out=out)
    reopened = wb.capture(model, model.splits.test, sites, out=out)
    tokens = wb.capture(place.lm, two_rows(), RESIDUAL, at="answer", each_token=True)
    return [*reopened.values(), *tokens.values()]


def probing(place):
    states = torch.linspace(0, 50, 160, device=place.devices[0]).sin().view(20, 8)
    labels = states[:, 0] > 0
    return [probes.RidgeProbe().fit(states, labels).decision_function(states)]


def tracing(place):
    model = place.model
    direction = torch.ones(WIDTH, device=place.lm.device)
    age = place.train("age", max_steps=0)
    return [
        wb.tracing.logit_lens(model).table.log_probability,
        wb.tracing.neurons(model).table.change,
        wb.tracing.patch(model, at="soft_token").table.gain,
        wb.tracing.remove_direction(model, direction, site=RESIDUAL, controls=1).table.nll,
        [len(wb.tracing.probe_layers(model, toy_examples(40, seed=1), at="question").table)],
        wb.tracing.key_nodes(age, age.splits.test[0]).table.select_dtypes("number"),
    ]


def adapters(place):
    first, second, *_ = place.bank.values()
    merged = [
        wb.adapters.merge([first, second], rule=rule) for rule in ("sum", "mean", "average_factors")
    ]
    wb.adapters.write_peft(merged[0], place.out / "peft")
    reread = [*wb.load_adapters(place.out / "peft").values()]
    rows = [row for adapter in merged + reread for row in two_rows(adapters=(adapter,))]
    return [
        place.bank.training.last_loss,
        place.lm.run(rows, max_new_tokens=2).nll,
        _nll(place.cpu_lm, rows),
        wb.adapter_similarity(place.bank, text_encoder=place.encoder).matrix,
    ]


def pks(place):
    first, second, *_ = place.bank.values()
    return [wb.pks(place.lm, ["the cat", "a"], [" sat", " dog"], adapters=[first, second]).scores]


def head_beside_the_embeddings(place):
    moved = replace(place, head_first=True, out=place.out / "head")
    moved.people = place.people[:2]
    jobs = generation, hooks, pks, hypernetwork, _METHODS["passage-token"]
    return [part for job in jobs for part in job(moved)]


def hypernetwork(place):
    out, (*known, unseen) = place.out / "hypernetwork", place.people.passages[:3]
    trained = wb.adapters.train_hypernetwork(
        place.lm, place.bank, passages=known, steps=1, warmup_steps=1, out=out
    )
    reopened = [wb.adapters.load_hypernetwork(out, lm=lm) for lm in (place.lm, place.cpu_lm)]
    return [
        _nll(place.lm, two_rows(adapters=network.adapters([unseen]).of([unseen])))
        for network in (trained, *reopened)
    ]


def parametric_audit(place):
    # The audit has no option to shorten the warm-up, which would take a third of all these jobs' time.
    briefly = partial(wb.adapters.train_hypernetwork, warmup_steps=1)
    with patch.object(dynamic, "train_hypernetwork", briefly):
        found = wb.audit_parametric(
            place.lm,
            place.people[:4],
            transfer={"slots": wb.load_data("demo-slots")[:16:4]},
            out=place.out / "parametric",
            top_k=1,
            steps=1,
            hypernetwork_steps=1,
            max_new_tokens=1,
            text_encoder=place.encoder,
        )
    return [
        part.predictions.nll for part in (found.arms, found.specificity, *found.stress.values())
    ]


_METHODS = {
    "g-retriever with LoRA": partial(training, lora=True),
    "constant": partial(training, method="constant"),
    "question-only": partial(training, method="question-only"),
    "two-stage": partial(training, method="two-stage", encoder="gcn", pretrain_steps=2),
    "age": partial(training, method="age", encoder="gat"),
    "age with random masks": partial(
        training, method="age", masking="random", reconstruction="generative", max_steps=1
    ),
    "grounded": partial(training, method="grounded", pretrain_steps=2),
    "amar": partial(training, method="amar"),
    "age-amar": partial(training, method="age-amar"),
    "grasp": partial(training, method="grasp"),
    "passage-token": partial(training, method="passage-token", pretrain_steps=1, text=False),
    **{
        f"the {pooler} pooler": partial(training, pooler=pooler, layers=1, max_steps=1)
        for pooler in ("virtual", "diffpool", "mincut", "topk", "sag", "sagM", "randk", "nodes")
    },
}
# On a GPU these differ from the CPU only by rounding.
EXACT_JOBS = {
    job.__name__: job
    for job in (loading, generation, hooks, audit, wrapped_tokens, capture, probing, tracing)
}
# These round coarsely, or train, which amplifies rounding and may draw from the GPU's generator.
ROUGH_JOBS = {
    **{f"training {name}": job for name, job in _METHODS.items()},
    **{
        job.__name__: job
        for job in (
            half_precision,
            checkpointed_training,
            resumed_training,
            adapters,
            examine,
            pks,
            head_beside_the_embeddings,
            hypernetwork,
            parametric_audit,
        )
    },
}
JOBS = EXACT_JOBS | ROUGH_JOBS


def numbers_of(job, place):
    """The job's results as one vector. Such small runs earn many warnings, which are beside the point."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", wb.WorkbenchWarning)
        return np.concatenate([np.asarray(part, dtype=float).ravel() for part in JOBS[job](place)])
