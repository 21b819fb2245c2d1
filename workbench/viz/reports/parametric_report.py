"""The report of a parametric audit."""

from collections.abc import Iterable

import pandas as pd

from workbench.analysis.measures.scoring import METRICS
from workbench.analysis.results.parametric_result import IDENTICAL, MARGIN, ParametricAudit
from workbench.analysis.results.table_result import TableResult
from workbench.core.display import format_bytes, format_number
from workbench.data.evidence import PASSAGES
from workbench.viz.figures.labels import readable
from workbench.viz.reports import report_tables as tables
from workbench.viz.reports.opening_figure import opening_figure
from workbench.viz.reports.parametric_findings import ARMS, ParametricFindings
from workbench.viz.reports.phrases import listed, percent, verdict_line, with_labels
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

# Each arm's label in the opening figure, and its meaning.
_ARMS = {
    "vanilla": ("no passages", "The model gets only the question. Papers call this vanilla."),
    "t_rag": (
        "text",
        "The passages are text in the prompt: ordinary retrieval-augmented generation (RAG).",
    ),
    "p_rag": (
        "adapters",
        "The passages' trained adapters are added to the weights: parametric RAG.",
    ),
    "pt_rag": ("text + adapters", "Both the text and the trained adapters."),
    "dyp_rag": (
        "generated adapters",
        "Adapters that a hypernetwork generated, which never saw the article: dynamic parametric RAG.",
    ),
    "dypt_rag": ("text + generated", "Both the text and the generated adapters."),
}
_STATUSES = {
    "replicated": "This run shows it too.",
    "not replicated": "This run shows that it does not hold here.",
    "unresolved": "This run cannot tell either way. It is no evidence against the finding.",
    "vanilla": "The model without retrieval.",
    "all-noise": "Every passage is replaced by an irrelevant one.",
    "near, stays at": f"The 95% interval of the difference lies within {100 * MARGIN:.0f} points of zero.",
    "nearly identical": f"The mean cosine between adapters is at least {IDENTICAL}.",
}
_STRESS_TESTS = {
    "noise": (
        "What do irrelevant passages do?",
        "The last, the first or all of a question's passages are replaced by ones from other "
        "articles, as when a search goes wrong. Each change is against no retrieval.",
    ),
    "transfer": (
        "Do the adapters help with other tasks?",
        "The same adapters meet other kinds of question about the same passages. Each change is "
        "against no retrieval, on the same task.",
    ),
}
_EXAMPLES_OF_A_KIND = 5


def parametric_report(audit: ParametricAudit) -> str:
    return parametric_page(audit).html()


def parametric_page(audit: ParametricAudit) -> Report:
    found, setup, verdict = ParametricFindings(audit), audit.setup, audit.verdict
    # The transfer test's section takes these from its own notes.
    _, rest = split_off("^Transfer to", audit.warnings)
    of_probes, rest = split_off(ABOUT_PROBES, rest) if audit.decoding else ([], rest)
    of_arms, general = split_off(f"{ABOUT_OUTPUTS}|column judged", rest)
    return Report(
        title="Do passages work better as text or as adapters?",
        about=(
            f"{setup['model']} on {setup['data']}: {setup['examples']:,} questions and "
            f"{setup['passages']:,} passages. {verdict_line(verdict)}"
        ),
        headline=found.headline,
        finding=found.opening,
        figure=opening_figure(found.arms.rename(index=lambda arm: _ARMS[arm][0])),
        figure_caption=(
            f"The score is {score_meaning('has_answer')} (has_answer, in the result's files). Each "
            "line spans its 95% interval."
            + " Generated adapters are made by a hypernetwork."
            * ("dyp_rag" in found.arms.index)
        ),
        certainty=found.certainty,
        cautions=_cautions(general),
        next_steps=[*found.next_steps, *advice_parts(verdict.advice)],
        sections=[
            _arms(audit, of_arms),
            _specificity(found),
            _published(audit),
            *(
                _conflict(test) if name == "conflict" else _stress(name, test)
                for name, test in audit.stress.items()
            ),
            _similarity(audit),
            *(
                probe_section("What can be read from the adapters?", probes, of_probes)
                for probes in filter(None, [audit.decoding])
            ),
            _layers(audit),
            _disagreements(audit),
            _costs(audit.costs),
        ],
        paper_text=found.paper_text,
        reasons=[with_labels(line, "adapters") for line in (*verdict.reasons, audit.caption)],
        setup=setup,
    )


def _cautions(warnings: Iterable[str]) -> list[Caution]:
    return [Caution(with_labels(warning, "adapters")) for warning in warnings]


def _tables(table: pd.DataFrame, of: str = "") -> list[Part]:
    others = tables.other_scores_table(table, list(METRICS[PASSAGES]), of)
    return [
        tables.effects_table(table, of),
        Folded("NLL of each condition", [tables.likelihood_table(table, of)]),
        Folded("Other scores and tests", [others]),
    ]


def _arms(audit: ParametricAudit, warnings: Iterable[str]) -> Section:
    table = audit.arms.table
    return Section(
        "Text against adapters",
        "An arm is one way of giving the model its passages. All arms answer the same questions, "
        "and each change is against no retrieval. Word F1 and exact match are stricter than the "
        "score, as they punish a right but wordy output. A lower NLL is better.",
        {readable(arm): _ARMS[arm][1] for arm in table["condition"]},
        *_cautions(warnings),
        audit.arms.plot(),
        *_tables(table),
    )


def _specificity(found: ParametricFindings) -> Section:
    result = found.audit.specificity
    return Section(
        "Does an adapter hold its own passage?",
        found.specificity,
        "Any adapter can help by teaching the form of an answer. So here the prompt has no passage, "
        "and each change is against the question's own adapters. The verdict is document-specific "
        "if another question's adapters do worse, in score or in NLL; generic if adapters help but "
        "that is not shown; and inert if they are not shown to help.",
        *_cautions(split_off(ABOUT_OUTPUTS, result.notes)[0]),
        result.plot(),
        {
            readable(name, of="adapters"): condition_meaning(name, "adapter", "passages")
            for name in result.table["condition"]
        },
        *_tables(result.table, "adapters"),
    )


def _published(audit: ParametricAudit) -> Section:
    table = audit.findings
    of_scores = table["measure"].str.fullmatch(r"\S+ - \S+")
    in_points = pd.Series(tables.with_intervals(table, "value", tables.points), table.index)
    as_they_are = tables.with_intervals(table, "value", lambda value: f"{value:.3f}")
    measures = table["measure"].map(
        lambda measure: " minus ".join(map(readable, measure.split(" - ")))
    )
    shown = pd.DataFrame(
        {
            "Finding": table["finding"],
            "On this run": table["status"].map(with_labels),
            "Value (95% interval)": in_points.where(of_scores, as_they_are),
            "Measured as": measures.where(~of_scores, measures + ", in points"),
        }
    )
    if "questions_needed" in table and table["questions_needed"].notna().any():
        shown["Questions needed"] = tables.cells(table, "questions_needed", "{:,.0f}".format)
    return Section(
        "Published findings, on this run",
        "Each row is a finding of Tang et al. (arXiv 2510.12668), tested again on this model and data.",
        shown,
        _STATUSES,
    )


def _stress(name: str, test: TableResult) -> Section:
    title, what = _STRESS_TESTS[name]
    # The first note says how to read the table. Warnings about the sample are given once, above.
    warnings = test.notes[1:] if name == "transfer" else split_off(ABOUT_OUTPUTS, test.notes[1:])[0]
    found = _under_noise(test.table) if name == "noise" else ""
    return Section(title, what, found, *_cautions(warnings), test.plot(), *_tables(test.table))


def _under_noise(table: pd.DataFrame) -> str:
    scores = table.set_index("condition")["score"].map(percent)
    changes = (
        f"from {scores[f'{arm}/clean']} to {scores[f'{arm}/all']} with {words}"
        for arm, words in ARMS.items()
        if f"{arm}/all" in scores
    )
    return f"When all are replaced, the score goes {listed(changes)}."


def _conflict(test: TableResult) -> Section:
    table = test.table
    shown = pd.DataFrame(
        {
            "Arm": list(map(readable, table["condition"])),
            "Changed answer": tables.cells(table, "counterfactual", percent),
            "Original answer": tables.cells(table, "original", percent),
            "Neither": tables.cells(table, "other", percent),
            "Memorisation ratio (95% interval)": tables.with_intervals(table, "memorisation_ratio"),
            "Outputs behind the ratio": table["decided"],
        }
    )
    shares = (
        f"{percent(share)} of the outputs with {ARMS[arm]}"
        for arm, share in zip(table["condition"], table["counterfactual"], strict=True)
    )
    return Section(
        "What if a passage contradicts the truth?",
        "Each passage is rewritten to give a changed (counterfactual) answer, and has an adapter of "
        "its own. A model that reads the passage gives the changed answer. Of the outputs that name "
        "either answer, the memorisation ratio is the share that name the original one first.",
        f"The changed answer comes out in {listed(shares)}.",
        *_cautions(test.notes[1:]),
        test.plot(),
        shown,
    )


def _similarity(audit: ParametricAudit) -> Section:
    alike = audit.similarity
    table = alike.table
    shown = pd.DataFrame(
        {
            "Compared": table["compared"].replace({"all": "whole adapters"}),
            "All pairs": tables.cells(table, "mean", format_number),
            "Same article": tables.cells(table, "related", format_number),
            "Different articles": tables.cells(table, "unrelated", format_number),
            "AUROC (95% interval)": tables.with_intervals(table, "auroc", tables.decimals),
        }
    )
    return Section(
        "How alike are the adapters?",
        f"The mean cosine between two adapters is {format_number(table['mean'].iloc[0])}, and on "
        f"average {alike.common_share.mean():.0%} of an adapter's change to the weights is common to "
        "all. If adapters hold their passages, those of one article (related) should be more alike "
        "than those of different articles (unrelated).",
        alike.plot(),
        alike.plot("layers"),
        "The table has mean cosines: of whole adapters, of each weight matrix that they change, and "
        "as a yardstick, of the passages' own text embeddings. AUROC says how well the cosine tells "
        "related pairs from unrelated ones.",
        shown,
    )


def _layers(audit: ParametricAudit) -> Section:
    table = audit.pks.to_frame()
    most = table.loc[table["delta"].abs().idxmax()]
    return Section(
        "In which layers do the adapters act?",
        "PKS is measured on the right answer, with no passage in the prompt. The difference is with "
        f"adapters minus without. It is largest in layer {most['layer']:.0f} ({most['delta']:+.2g}), "
        f"of the layers 0 to {len(table) - 1}. The bands are 95% intervals.",
        audit.pks.plot(),
    )


def _disagreements(audit: ParametricAudit) -> Section:
    table = audit.disagreements
    title = "Would another score change the picture?"
    what = (
        "Papers often report word F1, which rewards short outputs: a right but wordy one gets under "
        f"50%, and a short wrong one can get more. Here it disagrees with the score on {len(table):,} "
        "of the arms' outputs."
    )
    if table.empty:
        return Section(title, what)
    table = table.assign(
        condition=table["condition"].map(readable), token_f1=table["token_f1"].map(percent)
    )
    counts = table.groupby(["condition", "kind"], sort=False).size().unstack(fill_value=0)
    examples = table.groupby("kind").head(_EXAMPLES_OF_A_KIND)
    return Section(
        title,
        what,
        tables.labelled(counts.rename_axis(columns=None).reset_index(), condition="Arm"),
        Folded("Examples", [tables.labelled(examples, condition="Arm", answer="Right answer")]),
    )


def _costs(costs: pd.DataFrame) -> Section:
    seconds = "{:.3g} s".format
    shown = pd.DataFrame(
        {
            "Arm": list(map(readable, costs["arm"])),
            "Stored for a passage": tables.cells(costs, "bytes_per_passage", format_bytes),
            "Stored once": tables.cells(costs, "shared_bytes", format_bytes),
            "Training for a passage": tables.cells(costs, "training_seconds_per_passage", seconds),
            "Answering a question": tables.cells(costs, "seconds_per_question", seconds),
        }
    )
    timing = "Answering was timed on one small batch of each arm, on the machine of this run."
    return Section("What does each arm cost?", timing, shown)
