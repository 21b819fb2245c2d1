"""Ask any channel whether it varies, what can be decoded from it, and if it is used and followed."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import pandas as pd

from workbench.analysis.channels.channel import NO_ROW_CHANGED, Channel, Subject
from workbench.analysis.channels.decoding_inputs import decode_subject
from workbench.analysis.channels.edit_tests import run_edit_tests
from workbench.analysis.channels.heldout import enough_examples
from workbench.analysis.channels.plan import Interventions, Options, Plan, plan_examination
from workbench.analysis.measures.comparison import ALPHA, deciding_p_text, is_beaten, p_text
from workbench.analysis.measures.fixed_answers import BEST_FIXED, fixed_outcomes
from workbench.analysis.measures.nll_noise import noise_cautions
from workbench.analysis.measures.use_rules import use_shown
from workbench.analysis.questions.probing import MIN_EFFECT
from workbench.analysis.questions.use import Answerer, Effects
from workbench.analysis.questions.variety import rounding_cautions
from workbench.analysis.questions.verdicts import OtherInputs, reach_verdict
from workbench.analysis.results.appraisal import appraised
from workbench.analysis.results.audit_folder import finished_audit, with_warnings_raised
from workbench.analysis.results.base import Setup
from workbench.analysis.results.decoding import Decoding
from workbench.analysis.results.edits import NOT_ASKED, Edits, not_run
from workbench.analysis.results.examination import Examination
from workbench.analysis.results.geometry import COLLAPSE_THRESHOLD, Geometry
from workbench.core import workers
from workbench.core.errors import WorkbenchError
from workbench.core.files import PathLike
from workbench.core.identity import identity_of, sketch
from workbench.data.dataset import Dataset
from workbench.data.embeddings import Embed, as_embedder
from workbench.data.records import Example
from workbench.lm.model import LanguageModel
from workbench.lm.model_identity import model_details
from workbench.lm.sample import rounding_caution
from workbench.store.folders import writing
from workbench.store.manifest import library_versions
from workbench.store.matching import check_same_inputs, encoder_outputs

_ENOUGH_EXAMPLES = 100
Examined = TypeVar("Examined", bound=Examination)


def examine(
    channel: Channel,
    data: Iterable[Example] | None = None,
    *,
    interventions: Interventions = "quick",
    metric: str = "auto",
    collapse_threshold: float = COLLAPSE_THRESHOLD,
    min_effect: float = MIN_EFFECT,
    limit: int | None = None,
    max_new_tokens: int | None = None,
    text_encoder: PathLike | Embed | None = None,
    seed: int = 0,
    out: PathLike | None = None,
) -> Examination:
    """Put the same four questions to any way of giving a model evidence: text, tokens or adapters.

    Does the channel vary between examples? What can probes decode from it? Is it used, so that the
    score drops when it carries another example's evidence (the swap)? And does the answer follow
    when one fact is changed (the edit tests)? `wb.audit` and `wb.audit_parametric` add the
    baselines that suit one channel.

    Args:
        channel: `wb.channels.Text`, `wb.channels.Tokens`, `wb.channels.Adapters`, or a
            `wb.channels.Channel` of your own.
        data: The examples. For tokens, by default the model's test split.
        interventions: The conditions that are tried beside the swap, which always is. "all" is
            every control of the channel, with the edit tests. "quick" is the main controls, with
            the edit tests on a part of the examples. A list holds controls by name and your own
            functions from rows to rows, and runs the edit tests only if it has "edits" in it.
        metric: The score behind the verdict, from those of `wb.audit`. "auto" suits the evidence,
            so name one to compare a channel of graphs with one of passages.
        collapse_threshold: The channel's vectors count as collapsed if their mean cosine is at
            least this.
        min_effect: A probe's target counts as found if it is significant, and closes at least this
            share of the gap from chance to a perfect score.
        limit: Examine only this many examples, drawn at random.
        max_new_tokens: The longest output. By default 16, or for tokens enough for the right
            answers.
        text_encoder: What embeds the texts that the probes try to recover. The name or folder of a
            Sentence Transformers model, or a function from texts to vectors. By default a token
            model's own, and else all-MiniLM-L6-v2.
        seed: Fixes that draw, the swap and the probes' folds.
        out: A folder in which the work resumes, and which gets `report.html` and `summary.json`.
            `wb.load_audit` reopens it.

    Returns:
        An `Examination`. Start with its `verdict` and `report(path)`. The findings behind them are
        in `geometry`, `decoding`, `conditions` and `edits`. Its `warnings` are also raised.

    Example:
        >>> result = wb.examine(wb.channels.Text(lm), data, limit=20)
        >>> result.verdict
        >>> list(result.conditions.index)
        ['real', 'swap', 'none']
    """
    if not isinstance(channel, Channel):
        raise WorkbenchError(
            f"Expected a channel, not a {type(channel).__name__}. Pass wb.channels.Text(lm), "
            "Tokens(model), Adapters(lm, bank), or a subclass of wb.channels.Channel."
        )
    options = Options(
        interventions, metric, collapse_threshold, min_effect, limit, max_new_tokens, seed
    )
    with workers.together():
        subject = Subject(channel, *enough_examples(channel._examinable(data), limit, seed))
        plan = plan_examination(subject, options)
        embed = channel._embedder() if text_encoder is None else as_embedder(text_encoder)
        identity = partial(_identity, plan, embed)
        return computed_or_reopened(
            out, "examination", identity, lambda to: ask(plan, to, embed)[0]
        )


def computed_or_reopened(
    out: PathLike | None, kind: str, identity: Callable[[], Any], compute: Callable[..., Examined]
) -> Examined:
    """`compute` takes the folder. Without one, the identity is only computed in a launch."""
    if out is None:
        check_same_inputs(identity)
        return with_warnings_raised(compute(None))
    with writing(out, kind, identity()) as folder:
        result = finished_audit(folder, partial(compute, folder.path))
    return with_warnings_raised(result)


def _identity(plan: Plan, embed: Embed) -> dict[str, Any]:
    subject, channel = plan.subject, plan.subject.channel

    def outputs() -> dict[str, Any]:
        vectors = [subject.vectors(sources) for sources in (subject.examples, subject.sources)]
        # Their inner products, as the axes of an adapter's vectors depend on the machine.
        products = [part @ part[:8].T for part in vectors if part is not None]
        return {**encoder_outputs(embed), "vectors": sketch(products)}

    return {
        "options": plan.options.recorded(plan.interventions),
        "channel": [type(channel).__name__, channel.name, subject.evidence.name],
        "run": channel,
        "examples": subject.examples,
        # On the main process only: other processes may round tokens differently.
        "rows": workers.on_main(plan.rows_id),
        "outputs": workers.on_main(outputs),
    }


def ask(plan: Plan, folder: Path | None, embed: Embed | None = None) -> tuple[Examination, Effects]:
    """The answering is shared. The rest is done once, so that all processes get the same numbers."""
    subject, channel, scoring = plan.subject, plan.subject.channel, plan.scoring
    # Before the answering, which would be wasted if a user's code fails here.
    geometry = workers.on_main(lambda: channel._geometry(subject))
    decoding = workers.on_main(lambda: decode_subject(subject, plan.options.min_effect, embed))
    answerer = Answerer(channel, plan.max_new_tokens, folder)
    effects = answerer.effects(scoring, plan.rows, plan.references)
    edits = not_run(decoding._words, NOT_ASKED)
    if count := plan.options.edit_count(len(subject.examples)):
        edits = run_edit_tests(subject, plan.views, count, answerer, effects.predictions)
    return workers.on_main(lambda: _concluded(plan, geometry, decoding, effects, edits)), effects


def _concluded(
    plan: Plan, geometry: Geometry | None, decoding: Decoding, effects: Effects, edits: Edits
) -> Examination:
    subject, channel, options = plan.subject, plan.subject.channel, plan.options
    conditions, noise, real = effects.table, effects.nll_noise, next(iter(plan.references))
    fixed = plan.scoring.scored(fixed_outcomes(channel._training, plan.scoring))
    compared = effects.predictions["condition"].isin([*plan.references, *plan.baselines])
    predictions = pd.concat([effects.predictions[compared], fixed], ignore_index=True)
    references = dict.fromkeys([*fixed["condition"], *plan.baselines], real)
    baselines = Effects(plan.scoring, predictions, references, noise).table
    swap = conditions.loc[plan.swap]
    hurts = use_shown(swap, noise)["used_by_score"]
    others = OtherInputs() if hurts else channel._other_inputs(subject)
    findings = geometry, decoding, conditions, plan.swap, options.collapse_threshold
    tested = None if NOT_ASKED in edits.untested.values() else edits
    verdict = reach_verdict(*findings, nll_noise=noise, others=others, rule=plan.rule, edits=tested)
    setup: Setup = {
        "description": repr(channel),
        "channel": channel.name,
        "evidence": subject.evidence.name,
        **common_setup(channel._known_lm, subject.examples),
        "settings": channel._settings(),
        "metric": plan.scoring.metric,
        "options": {**options.recorded(plan.interventions), "max_new_tokens": plan.max_new_tokens},
        "nll_noise": noise,
    }
    warnings = (
        *_cautions(subject, conditions.loc[real], swap, baselines.loc[BEST_FIXED], verdict.used),
        *_constant_cautions(baselines, verdict.used),
        *_void_swap_cautions(subject, others),
        *channel._cautions(subject),
        *decoding._cautions,
        *(rounding_cautions(geometry) if geometry else ()),
        *effects.cautions(of=[real]),
        *noise_cautions(baselines, noise),
    )
    stored = conditions, predictions, edits, channel._history(), setup
    return Examination(
        verdict=appraised(verdict, *stored, is_audit=plan.rule == "audit"),
        edits=edits,
        examples=subject.examples,
        geometry=geometry,
        decoding=replace(decoding, _cautions=()),
        conditions=conditions,
        baselines=baselines,
        predictions=predictions,
        warnings=warnings,
        setup=setup,
    )


def common_setup(lm: LanguageModel | None, examples: Dataset) -> Setup:
    """`compare` lists data_id among the settings, and warns by examples_id. A trained token's differ."""
    return {
        "model": lm.name if lm else None,
        "model_details": model_details(lm) if lm else {},
        "data": examples.name,
        "data_id": identity_of(examples),
        "examples_id": identity_of(examples),
        "data_notes": list(examples.notes),
        "examples": len(examples),
        "groups": len(set(examples.groups)),
        "libraries": library_versions(),
    }


def _cautions(
    subject: Subject, real: pd.Series, swap: pd.Series, fixed: pd.Series, used: bool
) -> Iterator[str]:
    tests = fixed["p_value"], fixed["p_groups"]
    if not is_beaten(fixed["delta"], *tests):
        yield (
            f"The model ({real['score']:.3f}) is not shown to beat the best fixed answer "
            f"({fixed['score']:.3f}, {deciding_p_text(*tests)}), so its interventions show little."
        )
    if (lm := subject.channel._known_lm) and (coarse := rounding_caution(lm)):
        yield coarse
    if (count := len(subject.examples)) < _ENOUGH_EXAMPLES:
        yield f"With only {count} examples, the probes and the swap can miss sizeable effects."
    # Edits cannot be compared, so only their outcomes show that the swap left them as they were.
    unmoved = swap["outputs_changed"] == 0 and abs(swap["nll_delta"]) < 1e-5
    if unmoved and any(row.edits for row in subject.real):
        yield f"{NO_ROW_CHANGED} If it does, your edits have no effect."
    if used and swap["p_groups"] >= ALPHA:
        yield f"The swap's effect is not significant when related examples count as one ({p_text(swap['p_groups'])})."


def _constant_cautions(baselines: pd.DataFrame, used: bool) -> Iterator[str]:
    if used and "constant" in baselines.index:
        constant = baselines.loc["constant"]
        if not is_beaten(*constant[["delta", "p_value", "p_groups"]]):
            yield (
                f"The swap hurts, but the model is not shown to beat a constant prompt "
                f"({constant['score']:.3f}), so the right evidence may add nothing."
            )


def _void_swap_cautions(subject: Subject, others: OtherInputs) -> Iterator[str]:
    unchanged = f"Swapping the {subject.evidence.noun} changed no token. " * others.swap_is_void
    if others.evidence:
        yield (
            f"{unchanged}Your function reads the examples' {others.evidence}, which the swap leaves "
            f"in place. To audit that, wrap it with evidence={others.evidence!r}."
        )
    elif others.swap_is_void and not others.fields:
        yield (
            f"{unchanged}Nor does the question change it, so your function looks tokens up by id or "
            "draws on something else, and the swap says nothing."
        )
