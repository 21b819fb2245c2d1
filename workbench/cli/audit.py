"""`workbench audit`."""

from dataclasses import asdict
from typing import Annotated

from typer import Option

from workbench.cli.options import (
    Columns,
    Data,
    ExampleOptions,
    GraphOptions,
    Interventions,
    Metric,
    Model,
    ModelOptions,
    RunOptions,
    parse_interventions,
    read_data,
)
from workbench.core.errors import check_choice


def audit(
    data: Data = "demo",
    *,
    model: Model = "EleutherAI/pythia-70m",
    method: Annotated[
        str,
        Option(
            help="From a graph: g-retriever, two-stage, age, amar, age-amar, grasp or grounded. "
            "From passages: passage-token. "
            "Baselines: constant or question-only, which --set evidence=passages moves to passages."
        ),
    ] = "g-retriever",
    text: Annotated[
        bool,
        Option(help="Put the graph or the passages in the prompt as text, too. xRAG does not."),
    ] = True,
    interventions: Interventions = "quick",
    constant: Annotated[bool, Option(help="Train a constant prompt as a baseline.")] = True,
    metric: Metric = "auto",
    run: RunOptions,
    selection: ExampleOptions,
    graphs: GraphOptions,
    columns: Columns = None,
    loading: ModelOptions,
) -> None:
    """Train a soft token from graphs or passages, audit it, and write a report."""
    # Read before torch is imported, so that a wrong path fails at once.
    whole = read_data(data, columns, **asdict(graphs))
    overrides = run.settings()

    from workbench.analysis.audits.token_plan import checked_interventions
    from workbench.analysis.audits.train_and_audit import train_and_audit
    from workbench.analysis.channels.plan import Options
    from workbench.data.evidence import evidence_named
    from workbench.tokens.earlier_forms import with_stored_form
    from workbench.tokens.methods.known_methods import METHODS
    from workbench.tokens.presets import resolve_settings
    from workbench.tokens.runs import untrained_model

    options = Options(
        interventions=parse_interventions(interventions),
        metric=metric,
        max_new_tokens=run.max_new_tokens,
        seed=run.seed,
    )
    check_choice("method", method, METHODS)
    settings = resolve_settings(
        method, run.preset, text, run.seed, with_stored_form(method, overrides, run.out)
    )
    checked_interventions(options, evidence_named(settings.evidence))
    select = selection.selector([settings], run.seed)
    lm = loading.load(model)
    untrained = untrained_model(settings, lm, select(whole))
    run.show(train_and_audit(untrained, options, run.out, with_constant=constant))
