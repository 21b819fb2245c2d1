import copy
from dataclasses import dataclass, replace

import pytest
import torch
from peft import PeftModel

import workbench as wb
from tests.tiny import tiny_lm
from workbench.lm.internals import adapter_holding
from workbench.parametric.bank import Bank
from workbench.parametric.hyper_fitting import factor_error, output_losses
from workbench.parametric.hypernetwork import error_of_the_mean, passage_states
from workbench.store.contents import read_arrays, read_notes, write_arrays


@pytest.fixture(scope="module")
def network(chat_lm, bank, demo):
    return wb.adapters.train_hypernetwork(
        chat_lm, bank, passages=demo.passages[:8], warmup_steps=40, steps=2
    )


def test_it_learns_and_serves_only_unseen_passages(network, bank, demo):
    history = network.history
    assert history.mse[39] < history.mse[0]
    unseen = network.adapters(demo.passages[8:]).values()
    assert all(
        update.a.any() and update.b.any()
        for adapter in unseen
        for update in adapter.factors().values()
    )
    assert history[["lm_loss", "kl"]].notna().all(axis=1).tolist() == [False] * 40 + [True] * 2
    assert (
        len({adapter._key for adapter in network.adapters(demo.passages[8:]).values()})
        == len(demo.passages) - 8
    )
    with pytest.raises(wb.WorkbenchError, match="was trained on"):
        network.adapters(demo.passages[7:])


def test_its_error_is_measured_on_updates(network, bank, demo):
    made = network.adapters(demo.passages[8:])
    ours, theirs = (
        torch.cat(
            [
                (update.scale * update.b @ update.a).flatten()
                for key in made
                for _, update in sorted(source[key].factors().items())
            ]
        )
        for source in (made, bank)
    )
    expected = (ours - theirs).square().sum() / theirs.square().sum()
    assert network.relative_error(bank, demo.passages[8:]) == pytest.approx(
        expected.item(), rel=1e-3
    )


def test_its_bank_is_merged_by_the_rule_it_was_trained_for(chat_lm, bank, demo):
    network = wb.adapters.train_hypernetwork(
        chat_lm, bank, passages=demo.passages[:3], warmup_steps=2, steps=0, merge="average_factors"
    )
    unseen = demo.passages[3:5]
    made = network.adapters(unseen)
    (merged,) = made.of(unseen)
    assert {update.scale for adapter in made.values() for update in adapter.factors().values()} == {
        1
    }
    assert merged._key == wb.adapters.merge(made.values(), rule="average_factors")._key
    with pytest.raises(wb.WorkbenchError, match="scaled adapters"):
        wb.adapters.merge([merged.scaled(0)], rule="average_factors")


def test_its_input_is_the_last_tokens_final_hidden_state(chat_lm, demo):
    passages = demo.passages[:3]
    plain = [
        chat_lm.hf_model.base_model(
            torch.tensor([chat_lm.tokenizer(p.text).input_ids])
        ).last_hidden_state[0, -1]
        for p in passages
    ]
    torch.testing.assert_close(
        passage_states(chat_lm, passages, 256),
        torch.stack(plain),
        atol=1e-4,
        rtol=1e-3,
    )


@pytest.mark.parametrize("form", ["workbench", "published"])
def test_the_three_losses_equal_those_computed_with_peft(form, chat_lm, bank, demo, tmp_path):
    network = wb.adapters.train_hypernetwork(
        chat_lm, bank, passages=demo.passages[:8], warmup_steps=10, steps=1, form=form
    )
    passage = demo.passages[9]
    made, taught = network.adapters([passage])[passage.id], bank[passage.id]
    ids = torch.tensor([chat_lm.tokenizer(passage.text).input_ids])
    student, teacher = (
        PeftModel.from_pretrained(
            copy.deepcopy(chat_lm.hf_model), wb.adapters.write_peft(adapter, tmp_path / name)
        )(input_ids=ids, labels=ids)
        for name, adapter in (("made", made), ("taught", taught))
    )
    kl = torch.distributions.kl_divergence(
        *(
            torch.distributions.Categorical(logits=output.logits[0, :-1])
            for output in (teacher, student)
        )
    )
    errors = [
        (ours - theirs).flatten()
        for module, update in made.factors().items()
        for ours, theirs in zip(update[:2], taught.factors()[module][:2], strict=True)
    ]
    states, trained = passage_states(chat_lm, [passage], 256), copy.deepcopy(network._network)
    item = chat_lm._prompter.encode(
        replace(wb.Row(question=passage.text, verbatim=True), adapters=(taught,))
    )
    assert output_losses(chat_lm, trained, states, [item]) == pytest.approx(
        {
            "lm_loss": student.loss.item(),
            "kl": (kl.sum() if form == "published" else kl.mean()).item(),
        },
        rel=1e-3,
    )
    assert all(weight.grad.any() for weight in trained.parameters())
    assert factor_error(trained, states, [taught]).item() == pytest.approx(
        sum(error.square().mean().item() for error in errors), rel=1e-4
    )


def test_a_stored_hypernetwork_is_reopened(chat_lm, bank, demo, tmp_path, monkeypatch):
    options = {"passages": demo.passages[:3], "warmup_steps": 2, "steps": 1, "out": tmp_path}
    first = wb.adapters.train_hypernetwork(chat_lm, bank, **options)
    monkeypatch.setattr("workbench.parametric.hyper_training.Fitting", None)
    again = wb.adapters.train_hypernetwork(chat_lm, bank, **options)
    unseen = demo.passages[5]
    assert again.adapters([unseen])[unseen.id]._key == first.adapters([unseen])[unseen.id]._key


@pytest.mark.parametrize("merge", ["mean", "average_factors"])
def test_it_loads_without_its_bank_or_model(merge, lm_folder, demo, tmp_path):
    lm, unseen = wb.load_model(lm_folder), demo.passages[2:4]
    bank = wb.parameterize(lm, demo.passages[:4], steps=1, max_passage_tokens=20)
    options = {"warmup_steps": 2, "steps": 0, "merge": merge, "max_passage_tokens": 9}
    trained = wb.adapters.train_hypernetwork(
        lm, bank, passages=demo.passages[:2], out=tmp_path, **options
    )
    state = torch.get_rng_state()
    wb.adapters.load_hypernetwork(tmp_path, lm=lm)
    assert torch.equal(torch.get_rng_state(), state)
    loaded = wb.adapters.load_hypernetwork(tmp_path)
    assert loaded.merge_rule == merge
    assert loaded.history.equals(trained.history)
    assert loaded.adapters(unseen)._described() == trained.adapters(unseen)._described()
    assert loaded.relative_error(bank=bank, passages=unseen) == trained.relative_error(bank, unseen)
    with pytest.raises(wb.WorkbenchError, match="was trained on"):
        loaded.adapters(demo.passages[1:3])
    with pytest.raises(wb.WorkbenchError, match="other weights"):
        wb.adapters.load_hypernetwork(tmp_path, lm=tiny_lm(seed=1))


def test_finished_weights_that_do_not_fit_are_kept(chat_lm, bank, tmp_path):
    options, path = (
        {"warmup_steps": 1, "steps": 0, "out": tmp_path},
        tmp_path / "weights.safetensors",
    )
    wb.adapters.train_hypernetwork(chat_lm, bank, **options)
    arrays, notes = read_arrays(path), read_notes(path)
    narrower = {name: array[:-1] for name, array in arrays.items()}
    rescaled = {module: {**target, "scale": 3} for module, target in notes["targets"].items()}
    for contents in ((narrower, notes), (arrays, {**notes, "targets": rescaled})):
        write_arrays(path, *contents)
        before = path.read_bytes()
        with pytest.raises(wb.WorkbenchError, match="Nothing was changed"):
            wb.adapters.train_hypernetwork(chat_lm, bank, **options)
        assert path.read_bytes() == before


def test_its_identity_outlasts_a_new_field_but_not_other_texts_or_weights(chat_lm, bank, tmp_path):
    @dataclass(frozen=True)
    class LaterPassage(wb.Passage):
        language: str = "en"

    def train(adapters, passages):
        wb.adapters.train_hypernetwork(
            chat_lm, Bank(adapters, passages), warmup_steps=1, steps=0, out=tmp_path
        )

    adapters, passages = bank.values(), bank.passages.values()
    train(adapters, passages)
    train(adapters, [LaterPassage(**vars(passage)) for passage in passages])
    for other in (
        (adapters, [replace(passage, pairs=()) for passage in passages]),
        ([adapter.scaled(2) for adapter in adapters], passages),
    ):
        with pytest.raises(wb.WorkbenchError, match="differs in bank"):
            train(*other)


def test_it_learns_each_adapter_of_a_bank_that_merges_them(chat_lm, bank):
    merging = Bank(bank.values(), bank.passages.values(), merge_rule="mean")
    one, other = (
        wb.adapters.train_hypernetwork(chat_lm, teachers, steps=0, warmup_steps=2).history
        for teachers in (bank, merging)
    )
    assert one.equals(other)


def planted_bank(bank, depends_on_passage):
    """Each of six last words has its own B, and the six sum to zero. Or each passage draws one by chance."""
    torch.manual_seed(0)
    start, endings = next(iter(bank.values())).factors(), "abcdef"
    drawn = {module: 0.005 * torch.randn(6, *update.b.shape) for module, update in start.items()}
    passages = [wb.Passage(str(n), f"item {n} is {endings[n % 6]}") for n in range(360)]
    kinds = torch.arange(360) % 6 if depends_on_passage else torch.randint(6, (360,))
    adapters = [
        adapter_holding(
            passage.id,
            passage.id,
            {module: start[module]._replace(b=b[kind] - b.mean(0)) for module, b in drawn.items()},
        )
        for passage, kind in zip(passages, kinds, strict=True)
    ]
    return Bank(adapters, passages), passages[:300], passages[300:]


@pytest.mark.parametrize(
    "options",
    [
        {},
        {
            "form": "published",
            "batch_size": 16,
            "learning_rate": 1e-3,
            "warmup_steps": 400,
            "steps": 0,
        },
    ],
    ids=["workbench", "published"],
)
def test_it_learns_a_planted_bank_that_its_mean_cannot_stand_for(options, chat_lm, bank):
    planted, known, unseen = planted_bank(bank, True)
    assert error_of_the_mean(planted, known, unseen) == pytest.approx(1, abs=1e-3)
    network = wb.adapters.train_hypernetwork(chat_lm, planted, passages=known, **options)
    assert network.relative_error(planted, unseen) < 0.3


def test_where_the_passage_says_nothing_it_stays_near_the_mean(chat_lm, bank):
    planted, known, unseen = planted_bank(bank, False)
    network = wb.adapters.train_hypernetwork(chat_lm, planted, passages=known)
    mean = error_of_the_mean(planted, known, unseen)
    assert network.relative_error(planted, unseen) == pytest.approx(mean, abs=0.05)
    average = wb.adapters.merge([planted[one.id] for one in known], rule="mean").factors()
    pairs = [
        (average[module], update)
        for one in unseen
        for module, update in planted[one.id].factors().items()
    ]
    ours, theirs = (
        torch.cat([(u.scale * u.b @ u.a).flatten() for u in side])
        for side in zip(*pairs, strict=True)
    )
    assert mean == pytest.approx(
        ((ours - theirs).square().sum() / theirs.square().sum()).item(), rel=1e-3
    )


def upstream_checkpoint(lm, rank=2, hidden=5):
    """With upstream's keys, each tensor under both of its names."""
    torch.manual_seed(0)
    state = {}
    for layer, block in enumerate(lm.hf_model.model.layers):
        for name in ("down_proj", "up_proj", "gate_proj"):
            outputs, inputs = getattr(block.mlp, name).weight.shape
            for side, values in (("A", rank * inputs), ("B", outputs * rank)):
                prefix = f"projector.{name}_{layer}.projector"
                for stage, number, shape in (
                    ("pre", 1, (hidden, lm.width + 1)),
                    ("post", 2, (values, hidden)),
                ):
                    weight = 0.1 * torch.randn(shape)
                    state[f"{prefix}.{stage}_{side}_linear.weight"] = weight
                    state[f"{prefix}.{side}_hypernet.linear{number}.weight"] = weight
    return state


@torch.no_grad()
def test_an_imported_checkpoint_gives_upstreams_logits(chat_lm, demo, tmp_path):
    state, passages = upstream_checkpoint(chat_lm), demo.passages[:2]
    torch.save({"model_state_dict": state}, tmp_path / "epoch_0.pt")
    network = wb.adapters.import_dyprag(tmp_path / "epoch_0.pt", chat_lm)
    model, tokenizer = copy.deepcopy(chat_lm.hf_model), chat_lm.tokenizer
    states = [
        model(
            torch.tensor([tokenizer(one.text).input_ids]), output_hidden_states=True
        ).hidden_states[-1][0, -1]
        for one in passages
    ]
    for layer, block in enumerate(model.model.layers):
        inputs = torch.stack([torch.cat([one, torch.tensor([layer])]) for one in states])
        for name in ("down_proj", "up_proj", "gate_proj"):
            key = f"projector.{name}_{layer}.projector.{{}}_{{}}_linear.weight"
            a, b = (
                (
                    (inputs @ state[key.format("pre", side)].T).relu()
                    @ state[key.format("post", side)].T
                ).mean(0)
                for side in "AB"
            )
            getattr(block.mlp, name).weight += b.view(-1, 2) @ a.view(2, -1)
    row = wb.Row(
        question="the cat",
        answer=" sat",
        verbatim=True,
        adapters=network.adapters(passages).of(passages),
    )
    item = chat_lm._prompter.encode(row)
    logits = model(torch.tensor([item.prompt + item.answer])).logits[0, len(item.prompt) - 1 : -1]
    expected = torch.nn.functional.cross_entropy(logits, torch.tensor(item.answer), reduction="sum")
    found, bare = chat_lm.run([row, replace(row, adapters=())], max_new_tokens=0)["nll"]
    assert found == pytest.approx(expected.item(), rel=1e-4)
    assert abs(found - bare) > 0.01
    assert (network.form, repr(network).endswith("imported")) == ("published", True)


FIRST = "projector.up_proj_0.projector.pre_A_linear.weight"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda state: {key: value for key, value in state.items() if "_1." not in key}, "lacks"),
        (lambda state: state | {FIRST.replace("_0", "_9"): state[FIRST]}, "also has"),
        (lambda state: state | {FIRST: state[FIRST] + 1}, "two different values"),
        (lambda state: state | {FIRST: state[FIRST] * torch.nan}, "finite"),
        (lambda state: {key: value[:, 1:] for key, value in state.items()}, "another model"),
        (lambda state: None, "not a DyP-RAG checkpoint"),
        (lambda state: {FIRST: print}, "could run code"),
    ],
)
def test_a_checkpoint_that_does_not_fit_is_refused(change, message, chat_lm, tmp_path):
    torch.save({"model_state_dict": change(upstream_checkpoint(chat_lm))}, tmp_path / "a.pt")
    with pytest.raises(wb.WorkbenchError, match=message):
        wb.adapters.import_dyprag(tmp_path / "a.pt", chat_lm)


def test_the_error_of_a_fit_does_not_depend_on_the_merge_rule(chat_lm, bank, demo):
    one, other = (
        wb.adapters.train_hypernetwork(
            chat_lm, bank, passages=demo.passages[:4], warmup_steps=3, steps=0, merge=merge
        ).relative_error(bank, demo.passages[4:])
        for merge in ("mean", "average_factors")
    )
    assert one == pytest.approx(other)
