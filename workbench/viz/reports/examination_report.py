"""The report of an examination or a token audit."""

from collections.abc import Iterator, Sequence

import pandas as pd
import plotly.graph_objects as go

from workbench.analysis.measures.fixed_answers import BEST_FIXED
from workbench.analysis.measures.scoring import METRICS
from workbench.analysis.results.edits import DISTRACTOR_EDIT
from workbench.analysis.results.examination import Examination
from workbench.analysis.results.geometry import shown_measures
from workbench.core.display import format_number
from workbench.data.evidence import EVIDENCE
from workbench.viz.figures.examined import figure_names, real_predictions
from workbench.viz.figures.labels import readable
from workbench.viz.reports import report_tables as tables
from workbench.viz.reports.examination_findings import NO_TEXT, ExaminationFindings
from workbench.viz.reports.opening_figure import opening_figure
from workbench.viz.reports.phrases import is_shown, listed, percent, verdict_line, with_labels
from workbench.viz.reports.probe_section import ABOUT_PROBES, probe_section
from workbench.viz.reports.sections import (
    ABOUT_OUTPUTS,
    Caution,
    Folded,
    Part,
    Report,
    Section,
    advice_parts,
    split_off,
)
from workbench.viz.reports.terms import condition_meaning, score_meaning

_EXAMPLES_SHOWN = 15
_EDITS = {
    "answer_edit": "The right answer is replaced by another value. A model that reads gives that value.",
    "distractor_edit": "A fact that is not asked about is changed. The output should stay the same.",
    "binding": (
        "The answer and another value of its kind change places. Only a model that knows which "
        "value belongs to which fact (that binds them) gives the other value."
    ),
    "conflict": "The answer is changed in the text alone, so that the two sources disagree.",
}
_MEASURES = {
    "count": "Examples",
    "width": "Numbers in a vector",
    "slots": "Vectors for each example",
    "cosine": "Mean cosine between two examples",
    "residual_ratio": "Distance from the mean vector, over that vector's length",
    "coefficient_of_variation": "Spread of an entry, over its size",
    "effective_rank": "Directions in use (effective rank)",
    "participation_ratio": "Strong directions in use (participation ratio)",
    "token_norm": "Length",
    "residual_norm": "Distance from the mean vector",
    "token_norm_in_words": "Length, over that of a typical word's vector",
    "residual_norm_in_words": "Distance from the mean vector, in those units",
    "rounding_over_residual": "Rounding error, over the distance from the mean vector",
    "nearest_words": "Nearest words",
    "within_example_cosine": "Mean cosine between the vectors of one example",
    "slot_cosines": "Mean cosine between two examples, for each of their vectors",
}


def examination_report(result: Examination) -> str:
    return examination_page(result).html()


def examination_page(result: Examination) -> Report:
    found, setup = ExaminationFindings(result), result.setup
    of_probes, rest = split_off(ABOUT_PROBES, result.warnings)
    of_outputs, rest = split_off(ABOUT_OUTPUTS, rest)
    of_variety, general = split_off("^Rounding to", rest)
    held = f"What can be read from the {found.channel}?"
    yardsticks = [name for name in ("constant", BEST_FIXED) if name in result.baselines.index]
    return Report(
        title=found.question,
        about=f"{setup['description']}. {verdict_line(result.verdict)}",
        headline=found.headline,
        finding=found.opening,
        figure=_opening_figure(found, yardsticks),
        figure_caption=(
            f"The score is {score_meaning(setup['metric'])}. Each line spans its 95% interval. If "
            f"the model uses the {found.evidence} through the {found.channel}, the second row lies "
            "well to the left of the first. For comparison, the figure also has "
            f"{listed(f'the {readable(name)}' for name in yardsticks)}."
        ),
        certainty=found.certainty,
        cautions=_cautions(general, found),
        next_steps=advice_parts(result.verdict.advice),
        sections=[
            _use(found, of_outputs),
            _edits(found),
            *_variety(found, of_variety),
            probe_section(held, result.decoding, of_probes),
            _examples(found),
        ],
        paper_text=found.paper_text,
        reasons=[
            with_labels(line, found.subject) for line in (*result.verdict.reasons, result.caption)
        ],
        setup=setup,
    )


def _cautions(warnings: Sequence[str], found: ExaminationFindings) -> list[Caution]:
    return [Caution(with_labels(warning, found.subject)) for warning in warnings]


def _opening_figure(found: ExaminationFindings, yardsticks: Sequence[str]) -> go.Figure:
    rows = {f"own {found.evidence}": found.real, f"another's {found.evidence}": found.swap}
    rows |= {readable(name): found.result.baselines.loc[name] for name in yardsticks}
    return opening_figure(pd.DataFrame(rows).T)


def _use(found: ExaminationFindings, warnings: Sequence[str]) -> Section:
    result, of = found.result, found.subject
    table = result.to_frame()
    meanings = {
        readable(name, of=of): condition_meaning(name, found.carrier, found.evidence)
        for name in table["condition"].str.removeprefix(NO_TEXT)
    }
    if table["condition"].str.startswith(NO_TEXT).any():
        meanings["…, no text"] = f"The prompt has the token, but not the {found.evidence} as text."
    likelihood: list[Part] = []
    if table["nll_delta"].notna().any():
        likelihood = [
            "The next figure makes the same comparisons by NLL. To the right of the dashed line, "
            "the right answer has become less likely.",
            result.plot("nll"),
            Folded("NLL of each condition", [tables.likelihood_table(table, of)]),
        ]
    metrics = list(METRICS[EVIDENCE[found.evidence]])
    return Section(
        "What changes the score?",
        "Each condition changes one thing, and asks the same questions again. A point to the left "
        "of the dashed line is a lower score than that of the condition it is set against, which "
        "the table names.",
        *_cautions(warnings, found),
        result.plot("effects"),
        *_misreadings(found),
        tables.effects_table(table, of),
        meanings,
        *likelihood,
        Folded("Other scores and tests", [tables.other_scores_table(table, metrics, of)]),
    )


def _misreadings(found: ExaminationFindings) -> Iterator[str]:
    """Explain the losses that look like use of the evidence, but do not show it."""
    table = found.result.to_frame().set_index("condition")

    def loss(name: str) -> float | None:
        if name not in table.index:
            return None
        row = table.loc[name]
        return float(-100 * row["delta"]) if row["delta"] < 0 and is_shown(row) else None

    removals = {
        f"{found.prefix}zero_token": "Zeroing the token",
        "no_token": "Leaving the token out",
    }
    if name := next(filter(loss, removals), None):
        mean = f"{found.prefix}mean_token"
        yield (
            f"{removals[name]} costs {loss(name):.1f} points, but that does not show that the model "
            f"uses the {found.evidence}. A trained token can also tell the model how to answer, and "
            f"that is lost too. Only the swap changes the {found.evidence} and nothing else."
        ) + (
            f" The average token, which is the same for every question, scores {percent(table.loc[mean, 'score'])}."
            if mean in table.index
            else ""
        )
    if not found.verdict.used and (behind := loss("constant")):
        yield (
            f"The constant prompt is {behind:.1f} points behind. It is another trained model, so it "
            f"can differ for reasons that have nothing to do with the {found.evidence}."
        )


def _edits(found: ExaminationFindings) -> Section:
    title, edits = "Does the answer follow the facts?", found.result.edits
    purpose = (
        "The swap can lower the score merely by disturbing the model. So the edit tests change a "
        "single fact, and look for it in the answer."
    )
    if (table := edits.to_frame()).empty:
        return Section(title, purpose, edits.explanation)
    tested = table["test"] != DISTRACTOR_EDIT
    shown = pd.DataFrame(
        {
            "Test": list(map(readable, table["condition"])),
            "Questions": table["examples"],
            "Outputs that moved (95% interval)": tables.with_intervals(table, "share"),
            "Without the edit": tables.cells(table, "unedited", percent),
            "Under another change": tables.cells(table, "control", percent),
            "p": tables.cells(table, "p_value", tables.p_cell),
            "Shown?": table["shown"].map(tables.yes_or_no).where(tested, ""),
            "Old answer": tables.cells(table, "old", percent),
            "Neither": tables.cells(table, "neither", percent),
        }
    )
    return Section(
        title,
        purpose,
        {readable(test): _EDITS[test] for test in table["test"]},
        edits.explanation,
        found.result.plot("edits"),
        "An output has moved if it gives the new value, or under an edit of another fact, if it "
        "changes at all. A model can hit the new value by luck, so the share has to be above both "
        "that without the edit and that under another change.",
        shown,
    )


def _variety(found: ExaminationFindings, warnings: Sequence[str]) -> list[Section]:
    result, carrier = found.result, found.carrier
    if (geometry := result.geometry) is None:
        return []
    threshold, collapsed = found.setup["options"]["collapse_threshold"], found.verdict.collapsed
    readings = {
        "tokens": f"Each point is one question's {carrier}, along the two directions in which they "
        "differ most. At true scale, a collapsed set is a single dot.",
        "cosines": f"This is how alike all pairs of {carrier}s are.",
        "stages": "The token is made in stages. Where the cosine jumps towards 1, variety is lost.",
        "training": "These show the model's error (its loss) during training, and how alike the tokens were.",
        "answers": "Given the token but an empty question, the model shows what the token alone suggests.",
    }
    drawn: list[Part] = []
    for name in (name for name in readings if name in figure_names(result)):
        drawn += [readings[name], result.plot(name)]
    measures = shown_measures(geometry).replace({"measure": _MEASURES})
    return [
        Section(
            f"Does the {carrier} differ between questions?",
            f"{'Hardly' if collapsed else 'Yes'}: the mean cosine between two questions' {carrier}s "
            f"is {format_number(geometry.cosine)}. At {threshold} or more they count as collapsed, "
            "that is, as nearly the same for every question. "
            "Collapse alone does not decide use, as a model can draw on a tiny difference, or "
            "ignore a large one.",
            *_cautions(warnings, found),
            *drawn,
            Folded("All measures", [tables.labelled(measures)]),
        )
    ]


def _examples(found: ExaminationFindings) -> Section:
    result = found.result
    swapped = result.predictions[result.predictions["condition"] == result.verdict.condition]
    table = real_predictions(result)[["question", "answer", "output", "id"]]
    table.insert(3, "swapped", swapped["output"].to_numpy())
    unchanged = table["output"] == table["swapped"]
    shown = table.loc[unchanged.sort_values(kind="stable").index[:_EXAMPLES_SHOWN]]
    return Section(
        "Examples",
        f"The swap changed {(~unchanged).sum():,} of the {len(table):,} outputs. Changed ones come first.",
        tables.labelled(shown, answer="Right answer", swapped="Output under the swap"),
    )
