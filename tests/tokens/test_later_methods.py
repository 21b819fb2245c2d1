"""AMAR, AGE on AMAR, GraSP and GRetPool's poolers, against their formulas written out in loops."""

from dataclasses import replace

import pytest
import torch

import workbench as wb
from tests.tiny import tiny_lm
from tests.tokens.test_remedies import ODD_GRAPHS, features_of
from workbench.tokens.features import Features
from workbench.tokens.methods.amar import retrieved_lists
from workbench.tokens.methods.grasp import SHORTCUT, UNSEEN, shortcuts
from workbench.tokens.presets import resolve_settings
from workbench.tokens.trained_model import constant_like

pytestmark = pytest.mark.filterwarnings("ignore::workbench.WorkbenchWarning")
SIZES = {"amar": {}, "age-amar": {"width": 16}, "grasp": {"width": 16}}


@pytest.fixture(scope="module")
def train(lm, toy, text_encoder):
    def trained(method, **options):
        settings = {"max_steps": 4, "validate_every": 2, "learning_rate": 0.02, **SIZES[method]}
        return wb.train(
            method, lm, toy, text=False, text_encoder=text_encoder, **settings | options
        )

    return trained


def with_odd_graphs(toy):
    return [replace(example, graph=graph) for example, graph in zip(toy, ODD_GRAPHS, strict=False)]


@pytest.mark.parametrize("method", SIZES)
def test_it_trains_reopens_and_goes_through_the_audit(method, train, lm, toy, tmp_path):
    model = train(method, out=tmp_path)
    assert not model.history.kept[0]
    examples = [*with_odd_graphs(toy), *toy[10:13]]
    tokens = model.tokens(examples)
    assert tokens.isfinite().all()
    assert torch.equal(wb.load_run(tmp_path, lm=lm).tokens(examples), tokens)
    # In one batch, each example gets the tokens that it gets alone.
    together = model.network(features_of(model, examples)).stages["soft_token"].detach()
    for example, made in zip(examples, together, strict=True):
        (alone,) = model.tokens([example])
        torch.testing.assert_close(made[: len(alone)], alone, atol=1e-4, rtol=1e-3)
    audit = wb.audit(model, interventions="all", max_new_tokens=1)
    assert audit.conditions.nll_delta["notext_graph_swap"] != 0
    assert ("notext_training_token" in audit.conditions.index) == (method == "age-amar")
    assert audit.plot("stages").data
    constant = constant_like(model).settings
    for name in ("lora", "lora_on", "lora_alpha", "tokens_at", "prompt_tokens"):
        assert getattr(constant, name) == getattr(model.settings, name)


@pytest.mark.parametrize(
    ("method", "projections", "scale"),
    [("amar", {"gate_proj", "up_proj", "down_proj"}, 4), ("grasp", {"q_proj", "v_proj"}, 2)],
)
def test_lora_is_where_the_paper_has_it(method, projections, scale, train, toy):
    factors = train(method).rows(toy[:1])[0].adapters[0].factors()
    assert {module.split(".")[-1] for module in factors} == projections
    assert {(len(update.a), update.scale) for update in factors.values()} == {(8, scale)}


def test_amar_retrieves_what_is_most_like_the_question():
    def towards(*cosines):
        return torch.tensor([[cosine, (1 - cosine**2) ** 0.5] for cosine in cosines])

    features = Features(
        nodes=towards(0.9, 0.1, 0.5),
        edge_index=torch.tensor([[0, 0], [1, 2]]),
        edges=towards(0.8, 0.2),
        owner=torch.tensor([1, 1, 1]),
        questions=towards(0.0, 1.0),
        seeds=(0, 1),
        node_names=("film", "drama", "1999"),
        relation_names=("genre", "year"),
    )
    assert retrieved_lists(features, 3) == [
        ([""] * 3,) * 3,
        (
            ["film", "1999", "drama"],
            ["genre", "year", "genre"],
            ["film genre drama", "film year 1999", "film genre drama"],
        ),
    ]


@torch.no_grad()
def test_amars_tokens_are_its_formula(train, lm, toy):
    model = train("amar", standardise=False, retrieved=2)
    example = next(one for one in toy if len(one.graph.edges) == 2)
    lists, words = model.network.lists, lm.hf_model.get_input_embeddings().weight

    def embedded(text):
        return words[lm.tokenizer(text, add_special_tokens=False).input_ids]

    def attend(layer, asking, asked):
        weights, biases = layer.in_proj_weight.chunk(3), layer.in_proj_bias.chunk(3)
        queries, keys, values = (
            (rows @ weight.T + bias).chunk(4, dim=1)
            for rows, weight, bias in zip((asking, asked, asked), weights, biases, strict=True)
        )
        heads = [
            (query @ key.T / query.shape[1] ** 0.5).softmax(1) @ value
            for query, key, value in zip(queries, keys, values, strict=True)
        ]
        return layer.out_proj(torch.cat(heads, dim=1))

    (texts,) = retrieved_lists(features_of(model, [example]), 2)
    e, r, s = (
        reader(torch.stack([embedded(text).mean(0) for text in items]))
        for reader, items in zip(lists.readers, texts, strict=True)
    )
    first, second, third, fourth = lists.attentions
    aligned = attend(first, e, e), attend(second, r, r), attend(third, e, s) + attend(fourth, r, s)
    question = lists.question_reader(embedded(example.question))
    expected = [
        x * torch.stack([f(x) @ f(word) for word in question]).mean().sigmoid()
        for f, rows in zip(lists.gates, aligned, strict=True)
        for x in rows
    ]
    torch.testing.assert_close(model.tokens([example])[0], torch.stack(expected))
    (row,) = model.rows([example])
    assert (row.slots, len(row.soft_prompt), row.evidence) == (6, 4, "")


def test_on_amar_the_answer_loss_reaches_ages_encoder_through_the_third_list_alone(train, toy):
    model = train("age-amar", retrieved=2)
    tokens = model.network.train()(features_of(model, toy[:4])).stages["soft_token"]
    weight = model.network.encoder.convs[0].lin_value.weight
    first_two, third = (
        torch.autograd.grad(part.sum(), weight, retain_graph=True)[0]
        for part in (tokens[:, :4], tokens[:, 4:])
    )
    assert third.any()
    assert not first_two.any()


def test_grasp_links_nodes_that_are_two_hops_apart():
    # A path 0-1-2-3, a triangle's side 0-2, and a lone node.
    edges = torch.tensor([[0, 2, 2, 0], [1, 1, 3, 2]])
    loops = {(node, node) for node in range(5)}
    found = list(map(tuple, shortcuts(edges, 5).T.tolist()))
    assert sorted(found) == sorted(loops | {(0, 3), (3, 0), (1, 3), (3, 1)})


@torch.no_grad()
def test_grasps_tokens_are_its_formula(train, toy):
    model = train("grasp")
    graph = wb.Graph.from_triples([("item", "colour", "red"), ("item", "never seen", "box")])
    example, network = replace(toy[0], graph=graph), model.network
    colour = network.relation_ids["colour"]
    assert sorted(network.relation_ids.values()) == [2, 4]
    incoming = {
        0: [(1, colour + 1), (2, UNSEEN), (0, SHORTCUT)],
        1: [(0, colour), (1, SHORTCUT), (2, SHORTCUT)],
        2: [(0, UNSEEN), (1, SHORTCUT), (2, SHORTCUT)],
    }
    *states, question = network.inputs(
        torch.tensor(model._text_encoder([*graph.nodes, example.question]))
    )
    for layer in network.layers:
        updated = []
        for node, edges in incoming.items():
            wanted = layer.score(torch.cat([question, states[node]]))
            scores = [
                wanted @ layer.score(torch.cat([states[source], network.relations.weight[row]]))
                for source, row in edges
            ]
            messages = torch.stack([layer.message(states[source]) for source, _ in edges])
            updated.append((torch.stack(scores).softmax(0) @ messages + layer.bias).relu())
        states = updated
    hidden = network.projector[0](torch.stack(states)).tanh()
    torch.testing.assert_close(model.tokens([example])[0], network.projector[-1](hidden))
    assert model.rows([example])[0].tokens_at == "end"


@pytest.mark.parametrize("chat", [False, True])
@torch.no_grad()
def test_tokens_at_the_end_give_what_plain_transformers_gives(chat):
    lm = tiny_lm(chat=chat)
    torch.manual_seed(0)
    rows = [
        wb.Row(
            question="what colour is it?" * length,
            evidence="it is red",
            answer="red",
            soft_tokens=torch.randn(length, lm.width),
            soft_prompt=torch.randn(2, lm.width),
            tokens_at="end",
        )
        for length in (1, 3, 2)
    ]
    found, embed = lm.run(rows, max_new_tokens=3), lm.hf_model.get_input_embeddings()
    for row, nll, output in zip(rows, found["nll"], found["output"], strict=True):
        bare = lm._prompter.encode(replace(row, soft_tokens=None, soft_prompt=None))
        prompt = torch.cat([embed(torch.tensor(bare.prompt)), row.soft_prompt, row.soft_tokens])
        answer = torch.tensor(bare.answer)
        logits = lm.hf_model(inputs_embeds=torch.cat([prompt, embed(answer)])[None]).logits[0]
        expected = torch.nn.functional.cross_entropy(
            logits[len(prompt) - 1 : -1], answer, reduction="sum"
        )
        assert nll == pytest.approx(expected.item(), rel=1e-4)
        written = lm.hf_model.generate(
            inputs_embeds=prompt[None], max_new_tokens=3, do_sample=False
        )
        assert output == lm._prompter.output_text(row, written[0].tolist())
        parts = lm._prompter.encode(row).parts
        assert (parts["question"], parts["evidence"]) == (
            bare.parts["question"],
            bare.parts["evidence"],
        )
        assert parts["soft_token"] == list(range(len(prompt) - row.slots, len(prompt)))
    assert rows[0]._identity() != replace(rows[0], tokens_at="start")._identity()


@pytest.mark.parametrize(
    ("pooler", "ratio", "counts"),
    [("topk", 0.44, [1, 1, 1, 5]), ("sag", 1, [1, 1, 2, 10]), ("sagM", 0.5, [2, 2, 2, 6])],
)
def test_a_ratio_of_the_nodes_is_kept(pooler, ratio, counts, train_tiny, toy):
    model = train_tiny(pooler=pooler, pool_ratio=ratio, max_steps=1)
    assert [row.slots for row in model.rows(with_odd_graphs(toy))] == counts


@torch.no_grad()
def test_gretpools_states_are_rectified_and_pooled_as_it_says(train_tiny, toy):
    example = with_odd_graphs(toy)[-1]

    def states_and_pooled(pooler, *, training=False):
        model = train_tiny(pooler=pooler, slots=3, encoder_relu=True, max_steps=0)
        network, features = model.network, features_of(model, [example])
        states = network.encoder(features)
        return states, [
            network.pooler.train(training)(states, features).states[0] for _ in range(4)
        ]

    states, (pooled, *_) = states_and_pooled("sagM")
    assert states.min() == 0
    torch.testing.assert_close(pooled[0], states.mean(dim=0))
    states, draws = states_and_pooled("randk")
    assert all(torch.equal(draw, draws[0]) for draw in draws)
    assert len({int((states == kept).all(dim=1).nonzero()[0]) for kept in draws[0]}) == 3
    torch.manual_seed(0)
    _, draws = states_and_pooled("randk", training=True)
    assert not all(torch.equal(draw, draws[0]) for draw in draws)


@pytest.mark.parametrize(
    ("method", "settings", "message"),
    [
        ("amar", {"width": 8}, "no graph encoder"),
        ("grasp", {"projector": "gelu"}, "tanh"),
        ("age-amar", {"pooler": "mean"}, "pooler applies to"),
        ("g-retriever", {"retrieved": 2}, "applies to amar"),
        ("g-retriever", {"pool_ratio": 0.5}, "ranks nodes"),
        ("g-retriever", {"pooler": "sag", "pool_ratio": 2}, "pool_ratio"),
        ("g-retriever", {"pooler": "sag", "pool_ratio": 0.5, "slots": 2}, "Give one"),
        ("g-retriever", {"lora_on": "ffn"}, "need lora=True"),
        ("g-retriever", {"tokens_at": "middle"}, "tokens_at"),
    ],
)
def test_a_setting_that_would_do_nothing_is_refused(method, settings, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        resolve_settings(method, "cpu", True, 0, settings)


def test_tracing_says_that_the_text_cannot_see_later_tokens(train_tiny):
    patched = wb.tracing.patch(train_tiny(tokens_at="end", max_steps=0), limit=10)
    gains = patched.table.groupby("position")["gain"].agg(lambda gain: gain.abs().max())
    assert gains["question"] < 1e-4 < gains["soft_token"]
    assert any("cannot see them" in note for note in patched.notes)
