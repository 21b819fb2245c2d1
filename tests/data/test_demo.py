import re
from collections import Counter, defaultdict

import pytest

from workbench.data.demo.wording import ATTRIBUTES
from workbench.data.load_data import load_data

FINGERPRINTS = {
    "demo": "266deda8c44dd774256e",
    "demo-2hop": "44fe1f6e1cd2ec470ee8",
    "demo-claims": "5ac8a21b403d93d5cec3",
    "demo-slots": "fd79dac41295a7688ee9",
}
VALUES = {relation.name: set(relation.values) for relation in ATTRIBUTES}


@pytest.fixture(scope="module")
def sets():
    return {name: load_data(name) for name in FINGERPRINTS}


def words(text):
    return set(re.findall(r"\w+", text))


def facts(example):
    return {(head, relation): tail for head, relation, tail in example.graph.triples}


@pytest.mark.parametrize("name", FINGERPRINTS)
def test_the_world_is_the_same_everywhere_and_labelled(sets, name):
    assert (len(sets[name]), sets[name]._fingerprint) == (720, FINGERPRINTS[name])
    assert any(note.startswith("Synthetic") for note in sets[name].notes)


def test_the_graph_and_only_the_gold_passage_hold_the_answer(sets):
    for example in sets["demo"]:
        [answer] = example.answers
        assert facts(example)[example.group, example.meta["type"]] == answer
        assert 4 <= len(example.graph.edges) <= 6
        assert answer not in words(example.question)
        holding = [passage for passage in example.passages if answer in words(passage.text)]
        assert holding == [example.passages[0]]
        assert example.meta["gold_passages"] == [holding[0].id]
        assert len(example.passages) in (2, 3)
        assert {passage.title for passage in example.passages} == {example.group}


def test_neither_position_nor_relation_gives_the_answer_away(sets):
    positions, answers = Counter(), defaultdict(Counter)
    for example in sets["demo"]:
        positions[[tail for _, _, tail in example.graph.triples].index(example.answers[0])] += 1
        answers[example.meta["type"]][example.answers[0]] += 1
    assert max(positions.values()) < 0.26 * 720
    for relation, counts in answers.items():
        assert set(counts) == VALUES[relation]
        assert max(counts.values()) < 0.22 * counts.total()


def test_a_counterfactual_changes_the_answer_and_nothing_else(sets):
    for example in sets["demo"]:
        gold, [edited] = example.passages[0], example.counterfactual.passages
        [answer], [other] = example.answers, example.counterfactual.answers
        assert other in VALUES[example.meta["type"]] - {answer}
        assert edited.id != gold.id
        assert edited.text == re.sub(rf"\b{answer}\b", other, gold.text)
        assert other in words(edited.rewrites[0]) & {pair.answer for pair in edited.pairs}
        assert answer not in words(repr(edited))


def test_training_material_is_true_and_never_an_evaluation_question(sets):
    asked = {example.question for data in sets.values() for example in data}
    for passage in sets["demo"].passages:
        [rewrite] = passage.rewrites
        assert rewrite != passage.text
        assert len(passage.pairs) == 3
        for pair in passage.pairs:
            assert pair.question not in asked
            assert pair.answer in words(passage.text) & words(rewrite) & words(pair.full_answer)


def test_two_hops_go_through_the_friend(sets):
    for example in sets["demo-2hop"]:
        [person] = re.findall(r"(\w+)'s friend", example.question)
        friend = facts(example)[person, "friend"]
        assert (facts(example)[friend, example.meta["type"]],) == example.answers
        gold, link = example.passages
        assert (gold.title, link.title) == (friend, person)
        assert example.answers[0] in words(gold.text)
        assert friend in words(link.text)


def test_claims_are_balanced_and_correctly_labelled(sets):
    claims = sets["demo-claims"]
    assert Counter(example.answers for example in claims[:48]) == {("true",): 24, ("false",): 24}
    for claim, example, slot in zip(claims, sets["demo"], sets["demo-slots"], strict=True):
        assert (example.answers[0] in words(claim.question)) == (claim.answers == ("true",))
        assert claim.passages == example.passages == slot.passages
        assert slot.answers == example.answers


def test_a_prefix_of_every_set_needs_only_the_passages_of_the_first(sets):
    trained = set(sets["demo"][:48].passages)
    assert len(trained) == 80
    assert all(set(data[:48].passages) <= trained for data in sets.values())


def test_a_countrys_gold_passage_alone_holds_the_answer_and_its_edit_another():
    countries, slots = load_data("demo-countries"), load_data("demo-countries-slots")
    assert Counter(example.meta["real"] for example in countries) == {True: 24, False: 24}
    assert countries.passages == slots.passages
    assert any(note.startswith("Synthetic") for note in countries.notes)
    trained_on = {pair.question for passage in countries.passages for pair in passage.pairs}
    for example in countries:
        [answer], [edited] = example.answers, example.counterfactual.passages
        assert [answer in passage.text for passage in example.passages] == [True, False]
        assert answer not in edited.text
        assert example.counterfactual.answers[0] in edited.text
        assert example.question not in trained_on
