"""How tasks that are not questions are put to the model. Every token here is paid per example."""

import re

_CLAIM = "Claim: {}\nIs the claim true or false?"
_OPEN_CLAIM = "Claim: {}\nIs the claim true, false or unknown?"
_SLOT = "Fill the slot.\n{}, {}:"
_STANCE = "Belief: {}\nArgument: {}\nAnswer support or counter."

_PATTERNS = [
    re.compile("(.*)".join(map(re.escape, template.split("{}"))), re.DOTALL)
    for template in (_CLAIM, _OPEN_CLAIM, _SLOT, _STANCE)
]


def claim_question(claim: str, *, allow_unknown: bool = False) -> str:
    return (_OPEN_CLAIM if allow_unknown else _CLAIM).format(claim)


def slot_question(subject: str, relation: str) -> str:
    return _SLOT.format(subject, relation)


def stance_question(belief: str, argument: str) -> str:
    return _STANCE.format(belief, argument)


def without_instruction(question: str) -> str:
    """The example's own words, so that a search does not match "claim" or "slot"."""
    for pattern in _PATTERNS:
        if match := pattern.fullmatch(question):
            return " ".join(match.groups())
    return question
