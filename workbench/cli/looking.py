"""`workbench inspect` and `workbench geometry`: quick looks at a user's file."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from workbench.cli import options as shared
from workbench.errors import WorkbenchError, preview


def inspect(
    file: shared.Data,
    *,
    kb: shared.Kb = None,
    hops: shared.Hops = None,
    max_triples: shared.MaxTriples = None,
    questions: shared.Questions = None,
    upstream: shared.Upstream = False,
    columns: shared.Columns = None,
    json: shared.Json = False,
) -> None:
    """Show what was understood of a data file."""
    from workbench.store.manifest import to_json

    data = shared.read_data(
        file,
        columns,
        kb=kb,
        hops=hops,
        max_triples=max_triples,
        questions=questions,
        upstream=upstream,
    )
    summary, example = data.summary(), data[0]
    first = {
        "id": example.id,
        "question": example.question,
        "answers": list(example.answers),
        "triples": example.graph.triples[:5],
        "passages": [passage.text for passage in example.passages[:3]],
    }
    if json:
        print(to_json({**summary, "first_example": first}), end="")
        return
    notes = summary.pop("notes")
    summary["empty_graphs"] = len(summary["empty_graphs"])
    summary["majority_share"] = f"{summary['majority_share']:.3f}"
    summary["splits"] = summary["splits"] or "none in the file"
    print(
        *(f"{name.replace('_', ' '):<18}{value}" for name, value in summary.items()),
        "",
        *notes,
        sep="\n",
    )
    print("\nFirst example")
    for name, value in first.items():
        if value:
            print(
                f"  {name:<10}{preview(map(repr, value)) if isinstance(value, list) else repr(value):.400}"
            )


def geometry(
    file: Annotated[
        Path, Argument(help="Tokens as .npy, .npz, .safetensors or .pt, or a run's folder.")
    ],
    *,
    key: Annotated[str | None, Option(help="Which array, if the file holds several.")] = None,
    mask_key: Annotated[
        str | None, Option(help="The array in the file that marks real tokens.")
    ] = None,
    ordered_slots: Annotated[
        bool, Option("--ordered-slots", help="Slot k means the same in every example.")
    ] = False,
    model: Annotated[
        str | None, Option(help="A language model, to compare with its words.")
    ] = None,
    json: shared.Json = False,
) -> None:
    """Measure how far soft tokens have collapsed."""
    import workbench as wb
    from workbench.store.foreign import read_array_file
    from workbench.store.manifest import to_json

    if file.is_dir():
        if key or mask_key or ordered_slots:
            raise WorkbenchError(
                "--key, --mask-key and --ordered-slots apply to a file, not to a run."
            )
        result = wb.geometry(wb.load_run(file, lm=wb.load_model(model) if model else None))
    else:
        tokens = read_array_file(file, key)
        mask = read_array_file(file, mask_key) if mask_key else None
        result = wb.geometry(
            tokens,
            mask=mask,
            ordered_slots=ordered_slots,
            lm=wb.load_model(model) if model else None,
        )
    print(to_json(result.to_dict()).rstrip() if json else result)
