"""Two-stage, AGE, multi-token pooling, LoRA and users' own modules."""

import copy
import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from peft import PeftModel
from torch import nn
from torch_geometric.nn import GAT, aggr

import workbench as wb
from tests.tiny import WIDTH, tiny_lm
from workbench.core.identity import identity_of
from workbench.lm.model_identity import model_provenance
from workbench.tokens import trainer as training
from workbench.tokens.features import Features, featurize
from workbench.tokens.methods.age import Age, collapse_caution, return_chances
from workbench.tokens.methods.two_stage import contrast_texts, info_nce, stage_examples
from workbench.tokens.network import Blueprint
from workbench.tokens.poolers import POOLERS
from workbench.tokens.presets import resolve_settings
from workbench.tokens.settings import Settings

pytestmark = pytest.mark.filterwarnings("ignore::workbench.WorkbenchWarning")
ODD_GRAPHS = [
    wb.Graph(),
    wb.Graph(("alone",)),
    wb.Graph(("a", "b")),
    wb.Graph.from_triples([("x", "is", str(n)) for n in range(9)]),
]


def features_of(model, examples):
    return featurize(examples, model._text_encoder, model.lm.device)


def test_stage_two_leaves_the_encoder_and_its_statistics_unchanged(train_tiny):
    untrained, first, both = (
        train_tiny(
            "two-stage",
            pretrain_steps=steps,
            max_steps=later,
            learning_rate=0.02,
            contrast_target="answer",
        )
        for steps, later in ((1, 0), (60, 0), (60, 6))
    )
    assert first.history.pretraining_loss[0] < untrained.history.pretraining_loss[0] / 2
    before, after = first.network.state_dict(), both.network.state_dict()
    changed = {name.split(".")[0] for name in before if not torch.equal(before[name], after[name])}
    assert changed == {"projector", "prompt_vector", "prompt_projector"}
    assert before["encoder.norms.0.module.num_batches_tracked"] == 60
    assert before["conditioning.weight"].any()
    assert isinstance(both.network.projector[1], nn.GELU)


def test_stage_one_never_runs_the_language_model(train_tiny, lm, monkeypatch):
    pretrain = training.pretrain

    def guarded(*arguments):
        with lm._blocks[0].register_forward_pre_hook(
            lambda *_: pytest.fail("The language model ran.")
        ):
            return pretrain(*arguments)

    monkeypatch.setattr(training, "pretrain", guarded)
    assert (
        train_tiny("two-stage", pretrain_steps=2, max_steps=0)
        .history.pretraining_loss.notna()
        .all()
    )


def test_the_prompt_token_precedes_the_graph_token_and_is_left_alone(train_tiny, toy):
    model = train_tiny("two-stage", pretrain_steps=2)
    rows = model.rows(toy[:3])
    as_soft = [
        replace(row, soft_prompt=None, soft_tokens=torch.cat([row.soft_prompt, row.soft_tokens]))
        for row in rows
    ]
    assert model.run(rows).nll.tolist() == pytest.approx(model.run(as_soft).nll.tolist())
    cache = wb.capture(
        model,
        toy[:3],
        "blocks.0.hook_resid_pre",
        at=["soft_token", "template"],
        intervention="zero_token",
    )
    real = wb.capture(model, toy[:3], "blocks.0.hook_resid_pre", at=["template"])
    assert not cache["blocks.0.hook_resid_pre@soft_token"].any()
    assert np.array_equal(
        cache["blocks.0.hook_resid_pre@template"], real["blocks.0.hook_resid_pre@template"]
    )
    assert wb.geometry(model).slots == 1


def test_contrastive_targets_loss_and_cross_fitting(toy):
    assert (
        contrast_texts(toy, "auto") == contrast_texts(toy, "graph") != contrast_texts(toy, "answer")
    )
    many = [replace(example, answers=(example.id,)) for example in toy]
    assert contrast_texts(many, "auto") == toy.ids
    loss = info_nce(
        torch.tensor([[2.0, 0], [3, 0]]),
        torch.tensor([0, 0]),
        torch.tensor([[1.0, 0], [0.96, 0.28]]),
    )
    assert loss.item() == pytest.approx(math.log(1 + math.exp(-0.04 / 0.07)), rel=1e-4)
    demo = wb.load_data("demo")[:60]
    first, second = stage_examples(demo, Settings(method="two-stage", cross_fit=True))
    assert sorted(first.ids + second.ids) == sorted(demo.ids)
    assert not {example.group for example in first} & {example.group for example in second}


@pytest.mark.parametrize("reconstruction", ["jepa", "generative"])
@pytest.mark.parametrize("form", ["workbench", "published", "0.1.0"])
def test_each_age_loss_reaches_only_its_own_parameters(form, reconstruction, train_tiny, toy):
    model = train_tiny("age", max_steps=0, reconstruction=reconstruction, form=form)
    network = model.network.train()
    stages, losses = network(features_of(model, toy[:8]))
    names, weights = zip(*network.named_parameters(), strict=True)
    expected = [
        {"target_encoder", "aggregator", "projector"},
        {"concept_encoder", "concept_decoder"},
        {"sampler"},
    ]
    expected[form != "workbench"] |= {"encoder"} if form == "0.1.0" else {"encoder", "positions"}
    for loss, modules, group in zip(
        (stages["soft_token"].square().sum(), losses["target"], losses["sampling"]),
        expected,
        network.loss_groups(),
        strict=True,
    ):
        gradients = torch.autograd.grad(loss, weights, allow_unused=True, retain_graph=True)
        assert {
            name.split(".")[0]
            for name, gradient in zip(names, gradients, strict=True)
            if gradient is not None
        } == modules
        assert {
            name.split(".")[0]
            for name, weight in zip(names, weights, strict=True)
            if weight in set(group)
        } == modules


def test_age_places_nodes_by_the_graph_and_not_by_their_order(train_tiny, toy):
    model = train_tiny("age", max_steps=0)
    path = [("red", "r", "box"), ("box", "s", "flat")]
    forwards, backwards = (
        replace(toy[0], graph=wb.Graph.from_triples(way)) for way in (path, path[::-1])
    )
    # From the middle of a path of three, a walk is back after every second step. From an end, half as often.
    chances = return_chances(
        features_of(model, [forwards, replace(toy[0], graph=wb.Graph(("a",)))])
    )
    assert chances[:, :, :4].tolist() == [[[0, 0.5] * 2, [0, 1] * 2, [0, 0.5] * 2], [[0] * 4] * 3]
    torch.testing.assert_close(*model.tokens([forwards, backwards]), atol=1e-5, rtol=1e-4)


def test_the_generative_ablation_masks_nothing_at_inference(train_tiny, toy):
    tokens = [
        train_tiny("age", max_steps=0, reconstruction=kind, sampling_rate=rate).tokens(toy[:8])
        for kind in ("generative", "jepa")
        for rate in (0.1, 0.9)
    ]
    assert (torch.equal(*tokens[:2]), torch.equal(*tokens[2:])) == (True, False)


def test_age_logs_its_encoder_and_warns_if_its_own_objective_collapsed_it(train_tiny):
    history = train_tiny("age", form="published", max_steps=2).history.assign(kept=[False, True])
    assert history["encoder_rank"].gt(1).all()
    healthy = history.assign(encoder_cosine=[0.5, 0.7], encoder_rank=[60, 40])
    assert collapse_caution(healthy, "published") is None
    for collapsed in (
        healthy.assign(encoder_cosine=[0.5, 0.999]),
        healthy.assign(encoder_rank=[60, 3]),
    ):
        assert "has collapsed its encoder" in collapse_caution(collapsed, "published")
        assert collapse_caution(collapsed, "workbench") is None


def test_the_sampler_learns_to_keep_nodes_that_are_hard_to_predict():
    """Three nodes in ten are fresh noise in every graph, and the rest are always the same."""
    torch.manual_seed(0)
    network = Age(
        Blueprint(
            Settings(method="age", width=16, layers=1, encoder="gcn", reconstruction="generative"),
            16,
            8,
        )
    )
    network.encoder.requires_grad_(False)
    easy = torch.randn(16)

    def graphs(count=16):
        hard = torch.stack([torch.randperm(10) < 3 for _ in range(count)])
        nodes = torch.where(hard[..., None], torch.randn(count, 10, 16), easy).flatten(0, 1)
        owner = torch.arange(count).repeat_interleave(10)
        return Features(
            nodes,
            torch.zeros(2, 0, dtype=torch.long),
            torch.zeros(0, 16),
            owner,
            torch.zeros(count, 16),
            (0,) * count,
        ), hard

    def share_of_hard_keys():
        features, hard = graphs(64)
        key = network.eval().reconstruct(features).key
        assert key.sum(dim=1).tolist() == [3] * 64
        return float(hard[key].float().mean())

    # Start from a sampler that prefers the easy nodes, so that success cannot be luck.
    network.sampler.score.weight.data = 0.1 * network.encoder.convs[0].lin(easy)[None].detach()
    assert share_of_hard_keys() < 0.3
    optimizer = torch.optim.Adam(
        [weight for weight in network.parameters() if weight.requires_grad], 0.01
    )
    for _ in range(150):
        optimizer.zero_grad()
        sum(network.train()(graphs()[0]).losses.values()).backward()
        optimizer.step()
    assert share_of_hard_keys() > 0.9


@pytest.mark.parametrize("options", [{}, {"masking": "random", "sampling_rate": 0.5}])
def test_age_is_reproducible_resumable_and_independent_of_batching(
    options, train_tiny, toy, tmp_path, monkeypatch
):
    model = train_tiny("age", **options)
    assert ("sampling_loss" in model.history) == (not options)
    examples = [
        replace(example, graph=graph) for example, graph in zip(toy, ODD_GRAPHS, strict=False)
    ] + list(toy[:4])
    tokens = model.tokens(examples)
    assert tokens.isfinite().all()
    assert torch.equal(tokens, torch.cat([model.tokens([example]) for example in examples]))
    assert all(
        value.isfinite()
        for value in copy.deepcopy(model.network)
        .train()(features_of(model, examples))
        .losses.values()
    )
    take_step = training.Trainer._take_step
    with monkeypatch.context() as patch:
        patch.setattr(
            training.Trainer, "_take_step", lambda self: take_step(self) if self.step < 3 else 1 / 0
        )
        with pytest.raises(ZeroDivisionError):
            train_tiny("age", out=tmp_path, **options)
    assert identity_of(train_tiny("age", out=tmp_path, **options)) == identity_of(model)
    result = wb.tracing.key_nodes(model, examples[3])
    assert result.table.key.sum() == (5 if options else 3)
    assert result.table.probability.sum() == pytest.approx(1)
    assert result.plot().data


def test_an_age_audit_reports_the_gap_to_the_training_token(train_tiny):
    model = train_tiny("age")
    audit, test = wb.audit(model, interventions=[]), model.splits.test
    in_training = model.network.eval()
    pooled = in_training.encode(features_of(model, test), as_in_training=True)[0]
    cosine = torch.cosine_similarity(
        in_training.project(pooled)["soft_token"][:, 0], model.tokens(test)[:, 0]
    ).mean()
    assert audit.setup["token_gap"]["cosine"] == pytest.approx(cosine.item(), abs=1e-5)
    assert audit.conditions.nll_delta["training_token"] != 0
    assert "as in training have cosine" in repr(audit)


@pytest.mark.parametrize("pooler", [name for name in POOLERS if name != "mean"])
def test_several_tokens_go_through_every_analysis(pooler, train_tiny, toy):
    model = train_tiny(
        pooler=pooler, learning_rate=0.02, **({} if pooler == "nodes" else {"slots": 3})
    )
    assert not model.history.kept[0]
    odd = [replace(example, graph=graph) for example, graph in zip(toy, ODD_GRAPHS, strict=False)]
    unordered = dict.fromkeys(("topk", "sag", "randk"), (1, 1, 2, 3))
    unordered |= {"sagM": (2, 2, 3, 4), "nodes": (1, 1, 2, 10)}
    counts = list(unordered.get(pooler, [3] * 4))
    assert [row.slots for row in model.rows(odd)] == counts
    for batch in (odd, odd[::-1], odd[:1]):
        stages, losses = model.network(features_of(model, batch))
        assert all(value.isfinite() for value in losses.values())
        torch.testing.assert_close(
            stages["soft_token"].detach(), model.tokens(batch), atol=1e-5, rtol=1e-4
        )
    audit = wb.audit(
        model, interventions=["mean_token", "residual", "shuffle_token"], max_new_tokens=1
    )
    assert (audit.geometry.slot_cosines is None) == (pooler in unordered)
    assert audit.geometry.within_example_cosine is not None
    tokens = [row.soft_tokens for row in model.rows(odd)]
    assert wb.capture(model, odd, "soft_token")["soft_token"] == pytest.approx(
        np.stack([own.mean(0) for own in tokens])
    )
    assert np.array_equal(
        wb.capture(model, odd, "soft_token", at="soft_token", each_token=True)["soft_token"],
        torch.cat(tokens),
    )


@pytest.mark.parametrize(
    ("family", "method", "modules"),
    [("llama", "g-retriever", 4), ("gpt_neox", "constant", 2), ("gpt2", "two-stage", 2)],
)
def test_lora_trains_beside_the_token_and_equals_peft(
    family, method, modules, train_tiny, toy, tmp_path
):
    lm = tiny_lm(family)
    before = model_provenance(lm)
    model = train_tiny(
        method,
        lm=lm,
        lora=True,
        learning_rate=0.02,
        out=tmp_path / "run",
        **({"pretrain_steps": 1} if method == "two-stage" else {}),
    )
    assert model_provenance(lm) == before
    rows = wb.load_run(tmp_path / "run", lm=lm).rows(toy[:3])
    factors = rows[0].adapters[0].factors().values()
    assert [(len(own.a), own.scale, bool(own.b.any())) for own in factors] == [
        (8, 2, True)
    ] * modules
    merged = PeftModel.from_pretrained(
        copy.deepcopy(lm.hf_model), wb.adapters.write_peft(rows[0].adapters[0], tmp_path / "peft")
    ).merge_and_unload()
    plain = wb.load_model(merged, tokenizer=lm.tokenizer).run(
        [replace(row, adapters=()) for row in model.rows(toy[:3])]
    )
    assert lm.run(rows).nll.tolist() == pytest.approx(plain.nll.tolist(), rel=1e-3)


def test_a_users_own_modules_plug_in_and_are_not_changed(train_tiny, lm, toy, tmp_path):
    def modules(hidden=12):
        return {
            "encoder": GAT(24, hidden, 2, dropout=0.2, edge_dim=24),
            "pooler": aggr.MultiAggregation(["mean", "max"]),
            "projector": nn.Linear(2 * hidden, WIDTH),
        }

    mine = modules()
    before = copy.deepcopy(mine["projector"].weight)
    model = train_tiny(out=tmp_path, learning_rate=0.02, **mine)
    assert torch.equal(mine["projector"].weight, before)
    assert not torch.equal(model.network.projector[0].weight, before)
    assert identity_of(train_tiny(learning_rate=0.02, **mine)) == identity_of(model)
    assert torch.equal(wb.load_run(tmp_path, lm=lm, **modules()).tokens(toy), model.tokens(toy))
    for call, message in [
        (lambda: wb.load_run(tmp_path, lm=lm), "your own encoder, pooler, projector"),
        (lambda: wb.load_run(tmp_path, lm=lm, **modules(8)), "do not fit"),
        (lambda: train_tiny(encoder=GAT(5, 5, 1)), "Your encoder failed"),
        (lambda: train_tiny(projector=nn.Linear(16, 3)), r"map \[n, 16\] to \[n, 32\]"),
    ]:
        with pytest.raises(wb.WorkbenchError, match=message):
            call()


def test_a_setting_that_would_do_nothing_is_refused(train_tiny):
    for method, options, message in [
        ("g-retriever", {"sampling_rate": 0.5}, "applies to age"),
        ("constant", {"pooler": "topk"}, "not to constant"),
        ("g-retriever", {"slots": 3}, "needs a pooler"),
        ("age", {"pooler": "virtual"}, "original edges"),
        ("age", {"sampling_rate": 1}, "leave some"),
        ("g-retriever", {"lora": "no"}, "true or false"),
    ]:
        with pytest.raises(wb.WorkbenchError, match=message):
            train_tiny(method, **options)


def test_a_module_that_computes_differently_is_another_run(train_tiny, tmp_path):
    class Scaled(nn.Module):
        def __init__(self, factor):
            super().__init__()
            self.factor = factor

        def forward(self, x, edge_index):
            return self.factor * x

    for _ in range(2):
        train_tiny(encoder=Scaled(1.0), max_steps=0, out=tmp_path)
    with pytest.raises(wb.WorkbenchError, match=r"settings\.encoder"):
        train_tiny(encoder=Scaled(2.0), max_steps=0, out=tmp_path)
    Scaled.forward = lambda self, x, edge_index: self.factor + x
    with pytest.raises(wb.WorkbenchError, match=r"settings\.encoder"):
        train_tiny(encoder=Scaled(1.0), max_steps=0, out=tmp_path)


def test_published_two_stage_has_no_head_and_its_statistics_adapt(train_tiny):
    options = {"form": "published", "width": 24, "pretrain_steps": 3, "learning_rate": 0.02}
    first, second = (
        train_tiny("two-stage", **options, max_steps=steps).network for steps in (0, 4)
    )
    assert not list(first.alignment.parameters())
    assert first.conditioning.bias.any()
    assert first.prompt_vector.std() < 0.05
    assert [type(one[1]) for one in (first.prompt_projector, first.projector)] == [
        torch.nn.Sigmoid,
        torch.nn.GELU,
    ]
    assert all(
        map(torch.equal, first.first_stage().parameters(), second.first_stage().parameters())
    )
    assert not any(map(torch.equal, first.encoder.buffers(), second.encoder.buffers()))
    assert list(
        train_tiny(
            "two-stage", **options | {"width": 16}, max_steps=0
        ).network.alignment.parameters()
    )


def test_the_paper_preset_is_the_published_form_unless_ours_is_asked_for():
    published, ours = (
        resolve_settings("two-stage", "paper", True, 0, given)
        for given in ({}, {"form": "workbench"})
    )
    assert (published.form, published.max_answer_tokens, ours.max_answer_tokens) == (
        "published",
        32,
        64,
    )
