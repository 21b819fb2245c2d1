"""The built-in data sets: four tasks about one generated world, and two each of cities and countries.

Example i of each of the four is about the same person, so equal slices share their passages.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache

from workbench.data.dataset import Dataset
from workbench.data.demo import cities, countries
from workbench.data.demo.world import Dice, Fact, Person, generate_people
from workbench.data.layouts.passage_shapes import with_passages
from workbench.data.records import Counterfactual, Example, Graph
from workbench.data.task_wording import claim_question, slot_question

_MAX_TRIPLES = 6
_SYNTHETIC = (
    "Synthetic: the people and facts are generated, so no model has seen them. "
    "Results on them show how a method behaves, not how it does on real data."
)
_HALF_SYNTHETIC = (
    "Synthetic: the passages are generated, and half of the countries are invented. "
    "Results on them show how a method behaves, not how it does on real data."
)


def _asked(people: Sequence[Person]) -> list[tuple[Person, Fact]]:
    return [(person, fact) for person in people for fact in person.asked]


def _other_value(fact: Fact, dice: Dice) -> str:
    return dice.pick([value for value in fact.relation.values if value != fact.value])


def _about(person: Person, fact: Fact, question: str, answer: str, dice: Dice) -> Example:
    example = Example(
        id="",
        question=question,
        answers=(answer,),
        graph=Graph.from_triples(known.triple for known in dice.shuffled(person.facts)),
        group=person.name,
        meta={"type": fact.relation.name, "hops": 1},
    )
    return with_passages(example, person.article, [person.passage_stating(fact)])


def _one_hop(people: Sequence[Person], dice: Dice) -> Iterator[Example]:
    for person, fact in _asked(people):
        question = fact.fill(dice.pick(fact.relation.questions))
        wrong = _other_value(fact, dice)
        yield replace(
            _about(person, fact, question, fact.value, dice),
            counterfactual=Counterfactual((person.passage_stating(fact, value=wrong),), (wrong,)),
        )


def _two_hops(people: Sequence[Person], dice: Dice) -> Iterator[Example]:
    by_name = {person.name: person for person in people}
    for person in people:
        link = person.friendship
        friend = by_name[link.value]
        for fact in dice.shuffled(friend.attributes)[: len(person.asked)]:
            # The person's own value of the relation catches a model that skips the first hop.
            decoys = [known for known in person.facts if known.relation is fact.relation]
            needed = [link, fact, *decoys]
            attributes = person.attributes + friend.attributes
            spare = [known for known in attributes if known not in needed]
            facts = dice.shuffled((needed + dice.shuffled(spare))[:_MAX_TRIPLES])
            example = Example(
                id="",
                question=dice.pick(fact.relation.questions).format(s=f"{person.name}'s friend"),
                answers=(fact.value,),
                graph=Graph.from_triples(known.triple for known in facts),
                # Friends share a group: each one's graph shows facts that the other is asked about.
                group=min(person.name, friend.name),
                meta={"type": fact.relation.name, "hops": 2},
            )
            yield with_passages(
                example, [person.passage_stating(link)], [friend.passage_stating(fact)]
            )


def _claims(people: Sequence[Person], dice: Dice) -> Iterator[Example]:
    asked = _asked(people)
    # Each pair of examples has one true and one false claim, so data[:2 * n] is balanced.
    labels = [label for _ in asked[::2] for label in dice.shuffled(("true", "false"))]
    for (person, fact), label in zip(asked, labels, strict=True):
        stated = fact if label == "true" else replace(fact, value=_other_value(fact, dice))
        yield _about(person, fact, claim_question(stated.fill(fact.relation.claim)), label, dice)


def _slots(people: Sequence[Person], dice: Dice) -> Iterator[Example]:
    for person, fact in _asked(people):
        yield _about(person, fact, slot_question(person.name, fact.relation.name), fact.value, dice)


_people = cache(generate_people)

# What each set is, its seed, and what makes its examples.
DEMO_SETS: dict[str, tuple[str, int, Callable[[Dice], Iterator[Example]]]] = {
    "demo": ("The demo world: one-hop questions", 1, lambda dice: _one_hop(_people(), dice)),
    "demo-2hop": ("The demo world: two-hop questions", 2, lambda dice: _two_hops(_people(), dice)),
    "demo-claims": (
        "The demo world: true and false claims",
        3,
        lambda dice: _claims(_people(), dice),
    ),
    "demo-slots": ("The demo world: slots to fill", 4, lambda dice: _slots(_people(), dice)),
    "demo-cities": ("The world of cities: one-hop questions", 6, cities.one_hop),
    "demo-cities-2hop": ("The world of cities: two-hop questions", 7, cities.two_hops),
    "demo-countries": ("Real and invented countries: one-hop questions", 9, countries.questions),
    "demo-countries-slots": ("Real and invented countries: slots to fill", 10, countries.slots),
}


def load_demo(name: str) -> Dataset:
    task, seed, generate = DEMO_SETS[name]
    examples = [
        replace(example, id=f"{name}-{number}")
        for number, example in enumerate(generate(Dice(seed)))
    ]
    caution = _HALF_SYNTHETIC if "countries" in name else _SYNTHETIC
    return Dataset(examples, name=name, notes=[f"{task}.", caution])
