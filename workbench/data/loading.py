"""`load_data`: from a built-in name, a file or a folder to a data set."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from workbench.data.dataset import Dataset
from workbench.data.demo import DEMO_SETS, load_demo
from workbench.data.intake import existing_path
from workbench.data.knowledge_base import attach_graphs
from workbench.data.layouts import EXPLAGRAPHS, METAQA
from workbench.data.reading import Reading, read_examples
from workbench.data.records import Example
from workbench.errors import WorkbenchError, check_counts, preview
from workbench.files import PathLike


def load_data(
    source: PathLike,
    *,
    kb: PathLike | None = None,
    hops: int | None = None,
    max_triples: int | None = None,
    columns: Mapping[str, str | None] | None = None,
) -> Dataset:
    """Read a built-in data set, a file, or a folder with files for each split.

    The layout is recognised from the content, and the result's `notes` say what was understood.

    Args:
        source: "demo", "demo-2hop", "demo-claims", "demo-slots", or a path.
        kb: a file of triples, from which each question gets the graph around its topic entity.
        hops: how far that graph reaches. By default the question's own hops if known, else 2.
        max_triples: the size at which that graph is cut. By default 50.
        columns: your own column for a role, such as {"question": "Frage", "answers": "Antwort"}.
            None leaves a role unused.
    """
    check_counts(hops=hops, max_triples=max_triples)
    if isinstance(source, str) and source in DEMO_SETS:
        _refuse(f"to {source!r}", kb=kb, hops=hops, max_triples=max_triples, columns=columns)
        return load_demo(source)
    if kb is None:
        _refuse("without kb=", hops=hops, max_triples=max_triples)
    path = existing_path(source, f" The built-in names are {', '.join(DEMO_SETS)}.")
    reading = read_examples(path, columns)
    examples = reading.examples
    notes = [f"Layout: {reading.layout}, {len(examples):,} examples.", *reading.notes]
    if kb is not None:
        _check_takes_kb(reading, path)
        examples, about = attach_graphs(
            examples, existing_path(kb), hops=hops, max_triples=max_triples
        )
        notes += about
    elif reading.layout == METAQA.name:
        raise WorkbenchError(f"{path} holds MetaQA questions. Give their triple file as kb=.")
    notes += _missing_evidence(examples)
    # A stance is not a node.
    if reading.layout != EXPLAGRAPHS.name and any(example.graph.nodes for example in examples):
        notes.append(_answer_coverage(examples))
    return Dataset(examples, name=path.resolve().name, notes=notes)


def _refuse(when: str, **options: object) -> None:
    for name, value in options.items():
        if value is not None:
            raise WorkbenchError(f"{name}= does not apply {when}.")


def _check_takes_kb(reading: Reading, path: Path) -> None:
    if any(example.graph.nodes for example in reading.examples):
        raise WorkbenchError(f"kb= does not apply to {path}, which has graphs of its own.")
    if not any("topics" in example.meta for example in reading.examples):
        raise WorkbenchError(
            f"kb= does not apply to {path}, which names no topic entities. "
            "Add a column 'topic', or choose one with columns={'topics': ...}."
        )


def _missing_evidence(examples: Sequence[Example]) -> list[str]:
    lacking = {
        "Empty graphs": [example.id for example in examples if not example.graph.nodes],
        "No passages": [example.id for example in examples if not example.passages],
    }
    return [
        f"{what} ({len(ids):,}): {preview(ids, 10)}."
        for what, ids in lacking.items()
        if 0 < len(ids) < len(examples)
    ]


def _answer_coverage(examples: Sequence[Example]) -> str:
    held = sum(not set(example.answers).isdisjoint(example.graph.nodes) for example in examples)
    total = len(examples)
    return f"An answer is a node of the graph in {held:,} of {total:,} ({held / total:.1%})."
