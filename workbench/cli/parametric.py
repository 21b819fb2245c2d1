"""`workbench parametric`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from workbench.cli.options import (
    Columns,
    Data,
    Model,
    ModelOptions,
    Pool,
    RunOptions,
    comma_separated,
    pairs,
    read_data,
)
from workbench.core.errors import WorkbenchError

_DEMO_TASKS = {"claims": "demo-claims", "slots": "demo-slots"}


def parametric(
    data: Data = "demo",
    *,
    model: Model = "HuggingFaceTB/SmolLM2-135M-Instruct",
    limit: Annotated[
        int,
        Option(
            min=0,
            help="Use only this many examples, drawn in whole groups with --seed before adapters "
            "are trained, so the last group can add more. 0 uses all.",
        ),
    ] = 32,
    top_k: Annotated[int, Option(help="Passages for each question.")] = 3,
    retrieve: Annotated[
        bool, Option("--retrieve", help="Find passages by BM25 among all of the file's.")
    ] = False,
    pool: Pool = None,
    augment: Annotated[
        str, Option(help="file, none, or the name of a chat model that writes it.")
    ] = "file",
    adapters: Annotated[
        Path | None, Option(help="Use this bank or tree of PEFT folders instead of training.")
    ] = None,
    hypernetwork_steps: Annotated[int, Option(help="0 leaves out DyP-RAG.")] = 12,
    merge: Annotated[str, Option(help="DyP-RAG's rule: mean, sum or average_factors.")] = "mean",
    stress: Annotated[
        str, Option(help="Tests separated by commas, or none.")
    ] = "noise,conflict,transfer",
    transfer: Annotated[
        list[str] | None, Option(metavar="NAME=DATA", help="Another task about the same passages.")
    ] = None,
    judge: Annotated[str | None, Option(help="A chat model that also judges each answer.")] = None,
    run: RunOptions,
    columns: Columns = None,
    loading: ModelOptions,
) -> None:
    """Train an adapter for each passage, compare it with text, audit it, and write a report."""
    import workbench as wb

    whole = examples = read_data(data, columns)
    named = pairs(transfer, "--transfer") or (_DEMO_TASKS if data == "demo" else {})
    tasks = {name: wb.load_data(source) for name, source in named.items()}
    settings = run.settings()
    if limit:
        examples = examples.sample_groups(limit, seed=run.seed)
    searched = wb.load_passages(pool) if pool else whole.passages
    if retrieve or pool:
        examples = wb.retrieve_passages(examples, pool=searched, top_k=top_k)
    if adapters and augment != "file":
        raise WorkbenchError("--augment does not apply with --adapters, as nothing is trained.")

    from workbench.analysis.audits.parametric_audit import top_passages
    from workbench.analysis.channels.channel import NEW_TOKENS
    from workbench.lm.model import LanguageModel
    from workbench.parametric.bank_files import is_stored_bank
    from workbench.parametric.bank_settings import bank_settings

    # A wrong setting should fail before the model is loaded.
    for_bank = {name: value for name, value in settings.items() if name != "text_encoder"}
    bank_settings(run.preset, run.seed, for_bank)
    lm = loading.load(model)

    def other_model(name: str) -> LanguageModel:
        return lm if name == model else loading.load_other(name)

    if augment == "none":
        examples = wb.adapters.augment(top_passages(examples, top_k), None)
    bank = None
    if adapters:
        known = {passage.id: passage for passage in searched} if pool else whole
        bank = wb.load_adapters(adapters, passages=None if is_stored_bank(adapters) else known)
    audit = wb.audit_parametric(
        lm,
        examples,
        out=run.out,
        bank=bank,
        top_k=top_k,
        hypernetwork_steps=hypernetwork_steps,
        merge=merge,
        stress=[] if stress == "none" else comma_separated(stress),
        transfer=tasks,
        judge=other_model(judge) if judge else None,
        max_new_tokens=run.max_new_tokens or NEW_TOKENS,
        preset=run.preset,
        seed=run.seed,
        augment=None if augment in ("file", "none") else other_model(augment),
        **settings,
    )
    run.show(audit)
