"""What a click on a token shows."""

import numpy as np

from workbench.analysis.results.examination import Examination
from workbench.data.evidence import PASSAGES, Evidence
from workbench.data.records import Example
from workbench.viz.explore import markup
from workbench.viz.explore.cloud import WITHIN_ROUNDING, Cloud
from workbench.viz.explore.graph_svg import graph_svg
from workbench.viz.explore.markup import Markup, card, join, remark, tag
from workbench.viz.explore.token_set import TokenSet

_MOST_CHARACTERS = 600


def token_cards(
    tokens: TokenSet, cloud: Cloud, row: int, nearest: np.ndarray, distances: np.ndarray
) -> Markup:
    neighbours = _neighbours_card(tokens, cloud, row, nearest, distances)
    if tokens.audit is None:
        return markup.cards(neighbours)
    example = tokens.audit.examples[row]
    drawn = shown_evidence(tokens.evidence, example)
    question = card(f"Example {example.id}", question_lines(example), drawn)
    return markup.cards(question, neighbours, _answers_card(tokens.audit, example.id))


def shown_evidence(evidence: Evidence | None, example: Example) -> Markup:
    if evidence is not PASSAGES:
        return graph_svg(example.graph, example.question, example.answers)
    return join(
        tag("p", tag("b", f"{passage.title} "), markup.shortened(passage.text, _MOST_CHARACTERS))
        for passage in example.passages
    )


def question_lines(example: Example) -> Markup:
    answer = tag("span", " | ".join(example.answers), class_="wb-good")
    return join([tag("p", example.question, class_="wb-lead"), remark("Gold answer: ", answer)])


def _neighbours_card(
    tokens: TokenSet, cloud: Cloud, row: int, nearest: np.ndarray, distances: np.ndarray
) -> Markup:
    def described(other: int) -> Markup:
        opening = {"example": tokens.ids[other]}
        if tokens.audit is None:
            return markup.link(f"example {other}", opening)
        example = tokens.audit.examples[other]
        answer = tag("span", markup.shortened(" | ".join(example.answers), 40), class_="wb-quiet")
        return join([markup.link(markup.shortened(example.question, 110), opening), " ", answer])

    lines = [
        (described(int(other)), f"{distance:.3g}")
        for other, distance in zip(nearest, distances, strict=True)
    ]
    notes = "Euclidean, over all dimensions, in the map's unit."
    if copies := int((cloud.point_of == cloud.point_of[row]).sum()) - 1:
        notes += (
            f" This vector is identical to {copies:,} more ({WITHIN_ROUNDING}), so their order "
            "means nothing."
        )
    return card("Nearest neighbours", markup.table(["example", "distance"], lines), remark(notes))


def _answers_card(audit: Examination, example_id: str) -> Markup:
    outcomes, lines = audit.predictions[audit.predictions["id"] == example_id], []
    columns = ["condition", "output", audit.setup["metric"], "nll"]
    for condition, output, score, nll in outcomes[columns].itertuples(index=False):
        said = join(
            [markup.mark(score), " ", tag("span", markup.shortened(output, 36), title=output)]
        )
        lines.append((markup.named(condition), said, "" if np.isnan(nll) else f"{nll:.3f}"))
    answers = markup.table(["condition", "output", "gold NLL"], lines, text=2)
    return card("Answer under each intervention", answers, grow=3)
