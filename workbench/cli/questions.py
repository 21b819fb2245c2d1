"""`workbench questions`."""

import shlex
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from workbench.cli.options import ModelOptions

_SHOWN = 5


def questions(
    documents: Annotated[
        Path, Argument(help="A folder of .txt and .md files, or a file of passages.")
    ],
    *,
    out: Annotated[Path, Option(help="A new .jsonl file for the questions.")],
    model: Annotated[
        str, Option(help="The model that you will study, which must not know the answers.")
    ] = "HuggingFaceTB/SmolLM2-135M-Instruct",
    writer: Annotated[
        str | None,
        Option(help="The chat model that writes them. By default --model, but larger is better."),
    ] = None,
    per_passage: Annotated[int, Option(min=1, help="The most questions about one passage.")] = 1,
    limit: Annotated[int, Option(min=0, help="Use only this many passages. 0 uses all.")] = 0,
    seed: Annotated[int, Option(min=0, help="Draws the passages for --limit.")] = 0,
    loading: ModelOptions,
) -> None:
    """Write questions about your documents that the model cannot answer, for `workbench parametric`."""
    import workbench as wb
    from workbench.analysis.audits.new_knowledge import read_sources

    passages = read_sources(documents)
    lm = loading.load(model)
    data = wb.write_questions(
        lm,
        passages,
        writer=loading.load_other(writer) if writer and writer != model else None,
        per_passage=per_passage,
        limit=limit or None,
        seed=seed,
        out=out,
    )
    print(*data.notes, sep="\n", end="\n\n")
    for example in data[:_SHOWN]:
        print(f"  {example.question}  [{example.answers[0]}]")
    # The questions are unknown only to the model as it was loaded here.
    usual, command = vars(ModelOptions()), ["workbench", "parametric", str(out), "--model", model]
    for name in ("revision", "prompt", "dtype"):
        if (value := getattr(loading, name)) != usual[name]:
            command += [f"--{name}", value]
    command += ["--limit", "0", "--out", "runs/new"]
    print(f"\nRead the questions in {out}, and delete the lines of any bad ones. Then run:")
    print(f"  {shlex.join(command)}")
