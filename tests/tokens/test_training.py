import shutil
from dataclasses import replace

import pandas as pd
import pytest
import torch

import workbench as wb
from tests.tiny import hooks_left_on, save_tiny_text_encoder, tiny_lm
from workbench.core.identity import identity_of
from workbench.data.verbalize import graph_text
from workbench.lm.model_identity import model_provenance
from workbench.tokens.presets import resolve_settings
from workbench.tokens.trainer import Trainer

ODD_GRAPHS = [
    wb.Graph(),
    wb.Graph(("alone",)),
    wb.Graph(("a", "b")),
    wb.Graph(("a",), ((0, "is", 0),)),
]


@pytest.mark.parametrize(
    ("method", "options"),
    [
        ("g-retriever", {"encoder": "transformer"}),
        ("g-retriever", {"encoder": "gat", "projector": "gelu"}),
        ("g-retriever", {"encoder": "gcn", "text": False}),
        ("constant", {}),
        ("question-only", {}),
    ],
)
def test_each_method_learns_and_reads_only_its_own_input(method, options, train_tiny, toy, lm):
    before = model_provenance(lm)
    model = train_tiny(method, learning_rate=0.02, **options)
    assert model.history.step.tolist() == [0, 2, 4, 6]
    assert model.history.validation_loss.min() < model.history.validation_loss[0]
    assert model.history.cosine.notna().all()
    assert model_provenance(lm) == before
    assert all(weight.grad is None for weight in lm.hf_model.parameters())
    own, new_graph, new_question = model.tokens(
        [toy[0], replace(toy[0], graph=toy[1].graph), replace(toy[0], question="why?")]
    )
    assert torch.equal(own, new_graph) == (method != "g-retriever")
    assert torch.equal(own, new_question) == (method != "question-only")


def test_loss_and_gradients_equal_plain_transformers(train_tiny):
    lm = tiny_lm("gpt2")
    lm.token_budget = 60  # Several pieces a batch.
    model = train_tiny(lm=lm, max_steps=0)
    examples = model.splits.train[:5]
    ours, theirs = (model.tokens(examples).requires_grad_() for _ in range(2))
    loss = Trainer(model, None)._loss(examples, {"tokens": ours}).nll
    total, count, embed = 0, 0, lm.hf_model.get_input_embeddings()
    for example, token in zip(examples, theirs, strict=True):
        prompt = lm.tokenizer(
            f"{graph_text(example.graph, 'triples')}\nQuestion: {example.question}\nAnswer:"
        ).input_ids
        answer = [*lm.tokenizer(" " + example.answers[0]).input_ids, 0]
        inputs = torch.cat([embed(torch.tensor([0])), token, embed(torch.tensor(prompt + answer))])
        labels = torch.tensor([-100] * (2 + len(prompt)) + answer)
        total += lm.hf_model(inputs_embeds=inputs[None], labels=labels[None]).loss * len(answer)
        count += len(answer)
    (total / count).backward()
    assert loss == pytest.approx(total.item() / count, rel=1e-5)
    torch.testing.assert_close(ours.grad, theirs.grad, atol=1e-5, rtol=1e-3)


@pytest.mark.parametrize("encoder", ["transformer", "gat", "gcn"])
def test_odd_graphs_work_anywhere_in_a_batch(encoder, train_tiny, toy):
    data = [
        replace(example, graph=ODD_GRAPHS[i % 4]) if i < 8 else example
        for i, example in enumerate(toy[:30])
    ]
    splits = type(toy.split())(
        wb.Dataset(data[:10]), wb.Dataset(data[10:20]), wb.Dataset(data[20:])
    )
    with pytest.warns(wb.WorkbenchWarning, match="2 examples have an empty graph.*e0, e4"):
        model = train_tiny(data=splits, encoder=encoder, batch_size=1, max_steps=10)
    alone = torch.cat([model.tokens([example]) for example in data[:12]])
    assert torch.isfinite(alone).all()
    from workbench.tokens.features import featurize

    for shift in range(0, 12, 3):
        order = [(i + shift + 1) % 12 for i in range(12)]
        features = featurize([data[i] for i in order], model._text_encoder, model.lm.device)
        torch.testing.assert_close(model.network(features).stages["soft_token"].cpu(), alone[order])


def test_early_stopping_keeps_the_best_weights(train_tiny):
    model = train_tiny(learning_rate=0.5, max_steps=40, validate_every=1, patience=2)
    history = model.history
    assert len(history) < 41
    assert (
        history.index[history.kept].tolist()
        == [len(history) - 3]
        == [history.validation_loss.idxmin()]
    )
    validation = model.splits.validation
    loss = Trainer(model, None)._loss(validation, {"tokens": model.tokens(validation)})
    assert loss.nll == pytest.approx(history.validation_loss.min())


@pytest.mark.parametrize("stop_at", [1, 3, 5])
def test_an_interrupted_run_resumes_to_the_same_weights(
    stop_at, train_tiny, model, tmp_path, monkeypatch
):
    take_step, taken = Trainer._take_step, []

    def interrupted(trainer):
        taken.append(trainer.step)
        if len(taken) == stop_at + 1:
            raise KeyboardInterrupt
        take_step(trainer)

    monkeypatch.setattr(Trainer, "_take_step", interrupted)
    with pytest.raises(KeyboardInterrupt):
        train_tiny(out=tmp_path)
    assert hooks_left_on(model.lm.hf_model) == []
    resumed = train_tiny(out=tmp_path)
    assert taken[stop_at + 1] == stop_at - 1
    assert identity_of(resumed) == identity_of(model)
    pd.testing.assert_frame_equal(resumed.history, model.history)
    steps = len(taken)
    assert identity_of(train_tiny(out=tmp_path)) == identity_of(model)
    assert len(taken) == steps


def test_a_run_reopens_by_itself_and_refuses_other_weights(train_tiny, lm_folder, toy, tmp_path):
    model = train_tiny(lm=wb.load_model(lm_folder), out=tmp_path / "run")
    moved = shutil.move(tmp_path / "run", tmp_path / "moved")
    reopened = wb.load_run(moved)
    assert torch.equal(reopened.tokens(toy), model.tokens(toy))
    assert list(reopened.splits.test) == list(model.splits.test)
    with pytest.raises(wb.WorkbenchError, match="other weights"):
        wb.load_run(moved, lm=tiny_lm(seed=1))
    with pytest.raises(wb.WorkbenchError, match="prompt='plain'"):
        wb.load_run(moved, lm=tiny_lm(chat=True))
    with pytest.raises(wb.WorkbenchError, match="other text-encoder weights"):
        wb.load_run(moved, text_encoder=save_tiny_text_encoder(tmp_path / "other", seed=1))


def test_any_changed_setting_weight_or_input_is_another_run(train_tiny, toy, tmp_path):
    train_tiny(out=tmp_path, max_steps=0)
    edited = toy.map(lambda example: replace(example, question=example.question.upper()))
    for change, named in [
        ({"layers": 3}, "settings.layers"),
        ({"lm": tiny_lm(seed=1)}, "model.weights"),
        ({"data": edited}, "data.train"),
    ]:
        with pytest.raises(wb.WorkbenchError, match=f"differs in {named}"):
            train_tiny(out=tmp_path, max_steps=0, **change)


def test_training_leaves_the_global_random_state_and_works_under_no_grad(train_tiny, model):
    state = torch.get_rng_state()
    with torch.no_grad():
        assert identity_of(train_tiny()) == identity_of(model)
    assert torch.equal(torch.get_rng_state(), state)
    assert identity_of(train_tiny(seed=1))["network"] != identity_of(model)["network"]


def test_bad_input_is_refused_before_anything_is_written(train_tiny, toy, tmp_path):
    for options, message in [
        ({"method": "g-retreiver"}, "Choose from: g-retriever"),
        ({"learning_rat": 1}, "nearest are: learning_rate"),
        ({"learning_rate": "fast"}, "must be positive"),
        ({"batch_size": None}, "batch_size must be a whole number"),
        ({"width": 10}, "multiple of heads"),
        ({"lm": "gpt2"}, "wb.load_model"),
        ({"data": "demo"}, "wb.load_data"),
        ({"data": toy[:3]}, "Too few examples"),
        ({"data": toy.map(lambda example: replace(example, graph=wb.Graph()))}, "has a graph"),
        ({"data": [*toy[1:], replace(toy[0], answers=())]}, "no answer: e0"),
    ]:
        with pytest.raises(wb.WorkbenchError, match=message):
            train_tiny(out=tmp_path / "run", **options)
    assert not (tmp_path / "run").exists()


def test_the_paper_preset_has_the_papers_sizes():
    paper = resolve_settings("g-retriever", "paper", True, 0, {})
    assert (paper.layers, paper.heads, paper.width, paper.projector_width) == (4, 4, 1024, 2048)
    assert (
        paper.learning_rate,
        paper.batch_size,
        paper.epochs,
        paper.patience,
        paper.max_steps,
    ) == (1e-5, 8, 10, 2, None)
    assert resolve_settings("g-retriever", "cpu", True, 0, {"epochs": 3}).max_steps is None
    assert resolve_settings("g-retriever", "cpu", True, 0, {"max_steps": 500}).epochs == 500


def test_age_without_text_is_not_stopped_while_its_decoder_catches_up():
    age = resolve_settings("age", "cpu", False, 0, {})
    assert age.patience * age.validate_every >= age.max_steps
    assert resolve_settings("age", "cpu", False, 0, {"form": "0.1.0"}).patience == 3


def test_both_graph_formats():
    graph = wb.Graph(("Up", "1982", "a, b", "lone"), ((0, "release_year", 1), (0, "tag", 2)))
    assert graph_text(graph, "triples") == "Up: release year 1982; tag a, b\nlone"
    assert (
        graph_text(graph, "csv")
        == 'node_id,node_attr\n0,Up\n1,1982\n2,"a, b"\n3,lone\n\nsrc,edge_attr,dst\n0,release_year,1\n0,tag,2'
    )


def test_a_run_warns_of_an_edit_too_small_for_the_checkpoints_sample(train_tiny, tmp_path):
    lm = tiny_lm(intermediate_size=1024)
    train_tiny(lm=lm, max_steps=1, out=tmp_path)
    lm.hf_model.model.layers[0].mlp.down_proj.weight.data[:, 3] = 0
    with pytest.warns(wb.WorkbenchWarning, match="Were they edited") as caught:
        wb.load_run(tmp_path, lm=lm)
    assert caught[0].filename == __file__
