"""How tasks that are not questions are put to the model. Every token here is paid per example."""


def claim_question(claim: str) -> str:
    return f"Claim: {claim}\nIs the claim true or false?"


def slot_question(subject: str, relation: str) -> str:
    return f"Fill the slot.\n{subject}, {relation}:"


def stance_question(belief: str, argument: str) -> str:
    return f"Belief: {belief}\nArgument: {argument}\nAnswer support or counter."
