"""Twelve real countries and twelve invented ones, so that a model knows some answers and not others.

Only known answers can be lost to bad retrieval, or stand against a passage that contradicts them.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache

from workbench.data.demo.wording import COUNTRY_FACTS, NAME_ENDS, NAME_STARTS
from workbench.data.demo.world import Dice, Fact, Person
from workbench.data.layouts.passage_shapes import with_passages
from workbench.data.records import Counterfactual, Example, Graph
from workbench.data.task_wording import slot_question

# Each with its values for COUNTRY_FACTS.
_REAL = {
    "France": ("Paris", "euro", "French", "Europe"),
    "Japan": ("Tokyo", "yen", "Japanese", "Asia"),
    "Egypt": ("Cairo", "pound", "Arabic", "Africa"),
    "Argentina": ("Buenos Aires", "peso", "Spanish", "South America"),
    "Italy": ("Rome", "euro", "Italian", "Europe"),
    "Hungary": ("Budapest", "forint", "Hungarian", "Europe"),
    "Vietnam": ("Hanoi", "dong", "Vietnamese", "Asia"),
    "Portugal": ("Lisbon", "euro", "Portuguese", "Europe"),
    "Greece": ("Athens", "euro", "Greek", "Europe"),
    "China": ("Beijing", "yuan", "Chinese", "Asia"),
    "Poland": ("Warsaw", "zloty", "Polish", "Europe"),
    "Sweden": ("Stockholm", "krona", "Swedish", "Europe"),
}


@cache
def _countries() -> list[Person]:
    """Invented and real ones take turns. The first fact of each passage is asked about."""
    dice = Dice(8)
    words = dice.shuffled(start + end for start in NAME_STARTS for end in NAME_ENDS)

    def country(name: str, values: tuple[str, ...]) -> Person:
        facts = tuple(
            Fact(name, relation, value, *dice.shuffled(relation.statements)[:2])
            for relation, value in zip(COUNTRY_FACTS, values, strict=True)
        )
        return Person(name, facts, facts[::2])

    countries = []
    for name, values in _REAL.items():
        invented = (f"Port {words.pop()}", words.pop().lower(), f"{words.pop()}ish", values[-1])
        countries += [country(f"{words.pop()}ia", invented), country(name, values)]
    return countries


def _example(country: Person, fact: Fact, question: str) -> Example:
    example = Example(
        id="",
        question=question,
        answers=(fact.value,),
        graph=Graph.from_triples(known.triple for known in country.facts),
        group=country.name,
        meta={"type": fact.relation.name, "hops": 1, "real": country.name in _REAL},
    )
    return with_passages(example, country.article, [country.passage_stating(fact)])


def questions(dice: Dice) -> Iterator[Example]:
    countries = _countries()
    for place, country in enumerate(countries):
        # Two places back is a country of the same sort, real or invented.
        for fact, wrong in zip(country.asked, countries[place - 2].asked, strict=True):
            edited = country.passage_stating(fact, value=wrong.value)
            yield replace(
                _example(country, fact, fact.fill(dice.pick(fact.relation.questions))),
                counterfactual=Counterfactual((edited,), (wrong.value,)),
            )


def slots(_: Dice) -> Iterator[Example]:
    for country in _countries():
        for fact in country.asked:
            yield _example(country, fact, slot_question(country.name, fact.relation.name))
