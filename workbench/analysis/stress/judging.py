"""A second opinion on each output, from a chat model or a user's function."""

from collections.abc import Callable, Sequence

import pandas as pd

from workbench.analysis.measures.scores import has_answer
from workbench.core import workers
from workbench.core.errors import WorkbenchError
from workbench.data.dataset import Dataset
from workbench.lm.model import LanguageModel
from workbench.lm.rows import Row

Judge = LanguageModel | Callable[[str, Sequence[str], str], bool]
_PROMPT = (
    "Question: {}\nCorrect answer: {}\nResponse: {}\n"
    "Does the response give the correct answer? Reply Yes or No."
)
_TRIAL_QUESTIONS = 16
_LEAST_RIGHT = 0.9


def check_judge(judge: Judge | None, examples: Dataset) -> None:
    """Try a function on one gold answer, so that it cannot first fail after all the answering."""
    if callable(judge):
        trial = pd.DataFrame({"id": [examples[0].id], "output": [examples[0].answers[0]]})
        workers.on_main(lambda: judged(judge, trial, examples))
    elif not isinstance(judge, LanguageModel | None):
        raise WorkbenchError(
            "judge= takes a model from wb.load_model, or a function of (question, answers, output), "
            f"not a {type(judge).__name__}."
        )


def judged(judge: Judge, predictions: pd.DataFrame, examples: Dataset) -> list[float]:
    cases = [
        (examples[key].question, examples[key].answers, output)
        for key, output in zip(predictions["id"], predictions["output"], strict=True)
    ]
    distinct = list(dict.fromkeys(cases))
    if isinstance(judge, LanguageModel):
        prompts = [
            _PROMPT.format(question, " or ".join(answers), output)
            for question, answers, output in distinct
        ]
        replies = ([Row(question=one, answer=word) for one in prompts] for word in ("Yes", "No"))
        yes, no = (judge.run(rows, max_new_tokens=0)["nll"] for rows in replies)
        rulings = dict(zip(distinct, yes < no, strict=True))
    else:
        rulings = {case: judge(*case) for case in distinct}
    if any(isinstance(ruling, str) or ruling not in (0, 1) for ruling in rulings.values()):
        raise WorkbenchError("The judge must return True or False.")
    return [float(rulings[case]) for case in cases]


def judge_cautions(judge: Judge, examples: Dataset) -> list[str]:
    """Try a model on cases whose ruling is plain: a gold answer, and another question's answer."""
    if not isinstance(judge, LanguageModel):
        return []
    cases = []
    tried = examples.sample(_TRIAL_QUESTIONS)
    for place, example in enumerate(tried):
        others = (one.answers[0] for one in (*tried[place:], *examples))
        wrong = next((answer for answer in others if not has_answer(answer, example.answers)), None)
        cases += [(example.id, example.answers[0], 1.0), *[(example.id, wrong, 0.0)] * bool(wrong)]
    trial = pd.DataFrame(cases, columns=["id", "output", "right"])
    mistaken = trial[judged(judge, trial, examples) != trial["right"]]["right"]
    if len(mistaken) <= (1 - _LEAST_RIGHT) * len(trial):
        return []
    return [
        f"Do not report the column judged. In a trial, {judge.name} rejected {mistaken.sum():.0f} of "
        f"{len(tried)} gold answers, and accepted {(mistaken == 0).sum()} of {len(trial) - len(tried)} "
        "answers to other questions. Use a larger judge."
    ]
