"""How often a graph holds its question's answer."""

import re
from collections.abc import Sequence

from workbench.data.records import Example

_SCENE_OBJECT = re.compile(r"name: (.*?)(?:; attribute: (.*))?; \(x,y,w,h\): \(.*\)")


def answer_coverage(examples: Sequence[Example]) -> str:
    """Such as '3 of 4 (75.0%)'. An object of a scene counts by its name and its attributes."""
    held = sum(map(_holds_answer, examples))
    return f"{held:,} of {len(examples):,} ({held / len(examples):.1%})"


def _holds_answer(example: Example) -> bool:
    names = set(example.graph.nodes)
    if "image_id" in example.meta:
        for match in filter(None, map(_SCENE_OBJECT.fullmatch, example.graph.nodes)):
            names.update([match[1], *(match[2] or "").split(", ")])
    return not names.isdisjoint(example.answers)
