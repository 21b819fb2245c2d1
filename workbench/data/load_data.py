"""`load_data`: from a built-in name, a file or a folder to a data set."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from workbench.core.errors import WorkbenchError, check_counts, preview, warned
from workbench.core.files import PathLike
from workbench.data.dataset import Dataset
from workbench.data.demo.tasks import DEMO_SETS, load_demo
from workbench.data.io.columns import Columns
from workbench.data.io.intake import existing_path
from workbench.data.layouts.cached_subgraphs import with_cached_subgraphs
from workbench.data.layouts.downloads import HUB_SETS, read_from_hub
from workbench.data.layouts.file_examples import Reading, read_examples
from workbench.data.layouts.known_layouts import EXPLAGRAPHS, METAQA
from workbench.data.layouts.prepared import attach_prepared, is_prepared, listed_rows, questions_in
from workbench.data.layouts.scenes import asks_about_images, attach_scenes, scene_files
from workbench.data.layouts.upstream import as_upstream
from workbench.data.records import Example
from workbench.data.retrieval.coverage import answer_coverage, coverage_warning
from workbench.data.retrieval.knowledge_base import attach_graphs
from workbench.data.triple_names import TRIPLE_ROLES


def load_data(
    source: PathLike,
    *,
    kb: PathLike | None = None,
    hops: int | None = None,
    max_triples: int | None = None,
    columns: Mapping[str, str | None] | None = None,
    questions: PathLike | None = None,
    upstream: bool = False,
) -> Dataset:
    """Read questions with their answers and evidence, from a built-in name, a file or a folder.

    A file may be CSV, TSV, Excel, JSON, JSON Lines or Parquet. It needs a column of questions and
    one of answers, or a published layout such as HotpotQA's or MetaQA's. Read the result's `notes`,
    which say what was understood and what was guessed.

    Args:
        source: A file, a folder with a file for each split, or a built-in name. "demo",
            "demo-2hop", "demo-claims", "demo-slots", "demo-cities" and "demo-cities-2hop" are
            synthetic. "webqsp" and "cwq" are downloaded.
        kb: A knowledge base, as a file of (head, relation, tail) triples. Each question gets the
            graph around its topic entity. For SceneGraphs, give GQA's JSON file if it does not lie
            beside the questions.
        hops: How many edges that graph reaches from the topic. By default the question's own number
            of hops if the file has it, and else 2.
        max_triples: The size at which that graph is cut. By default 50.
        columns: Which of your columns has which role, such as
            `{"question": "Frage", "answers": "Antwort"}`. None as a value leaves a role unused. The
            roles "head", "relation" and "tail" are for the columns of `kb`.
        questions: If `source` is a folder that G-Retriever's code prepared, the file, folder or
            name that it was prepared from.
        upstream: Use the wording, letter case and split of G-Retriever's code, as its checkpoints
            expect. For a prepared folder, also use the subgraphs in its `cached_desc/`.

    Returns:
        A `Dataset` of the examples, in the order of the source.

    Example:
        >>> len(wb.load_data("demo"))
        720
        >>> table = pd.DataFrame({"Frage": ["Who wrote Emma?"], "answer": ["Jane Austen"]})
        >>> table.to_csv("questions.csv", index=False)
        >>> wb.load_data("questions.csv", columns={"question": "Frage"})[0].answers
        ('Jane Austen',)
    """
    check_counts(hops=hops, max_triples=max_triples)
    if not isinstance(upstream, bool | np.bool_):
        raise WorkbenchError(f"upstream must be True or False, not {upstream!r}.")
    if isinstance(source, str) and source in DEMO_SETS:
        _refuse(f"to {source!r}", kb=kb, hops=hops, max_triples=max_triples, columns=columns)
        _refuse(f"to {source!r}", questions=questions, upstream=upstream or None)
        return load_demo(source)
    columns, kb_columns = _by_file(columns)
    if kb is None:
        _refuse("without kb=", hops=hops, max_triples=max_triples)
        _refuse("to head, relation or tail without kb=", columns=kb_columns)
    path = Path(source) if _is_on_hub(source) else existing_source(source)
    if prepared := is_prepared(path):
        _refuse("to a prepared folder", kb=kb)
        asked = _read(questions_in(path) if questions is None else questions, columns)
        reading = attach_prepared(asked, path)
    else:
        _refuse("without a folder that holds nodes/, edges/ and split/", questions=questions)
        asked = _read(source, columns, needs_topics=kb is not None)
        reading = _with_graphs(asked, path, kb, kb_columns, hops, max_triples)
    if upstream:
        graphs = [example.graph for example in reading.examples]
        reading = as_upstream(reading, keep_splits=prepared)
        if prepared:
            wholes = dict(zip(listed_rows(asked, path), graphs, strict=True))
            reading = with_cached_subgraphs(reading, wholes, path)
    examples = reading.examples
    notes = [f"Layout: {reading.layout}, {len(examples):,} examples.", *reading.notes]
    notes += _missing_evidence(examples)
    # A stance is not a node.
    if reading.layout != EXPLAGRAPHS.name and any(example.graph.nodes for example in examples):
        notes.append(f"An answer is a node of the graph in {answer_coverage(examples)}.")
        if message := coverage_warning(examples):
            notes.insert(1, warned(message))
    return Dataset(examples, name=path.resolve().name, notes=notes)


def is_built_in(source: PathLike) -> bool:
    return source in DEMO_SETS or _is_on_hub(source)


def _by_file(columns: Columns) -> tuple[Columns, Columns]:
    """The choices for the file of questions, and those for the file of triples."""
    if not isinstance(columns, Mapping):
        return columns, None
    of_triples = {role: name for role, name in columns.items() if role in TRIPLE_ROLES}
    of_questions = {role: name for role, name in columns.items() if role not in TRIPLE_ROLES}
    return of_questions or None, of_triples or None


def _is_on_hub(source: PathLike) -> bool:
    """A file or folder of the same name comes first."""
    return isinstance(source, str) and source in HUB_SETS and not Path(source).exists()


def existing_source(source: PathLike) -> Path:
    return existing_path(source, f" The built-in names are {', '.join([*DEMO_SETS, *HUB_SETS])}.")


def _read(source: PathLike, columns: Columns, *, needs_topics: bool = False) -> Reading:
    if _is_on_hub(source):
        return read_from_hub(str(source), columns)
    path = existing_source(source)
    if (path / "questions.csv").is_file() and scene_files(path):
        path /= "questions.csv"
    return read_examples(path, columns, needs_topics=needs_topics)


def _with_graphs(
    reading: Reading,
    path: Path,
    kb: PathLike | None,
    kb_columns: Columns,
    hops: int | None,
    max_triples: int | None,
) -> Reading:
    """Add the graphs that lie in another file than the questions."""
    if asks_about_images(reading):
        _refuse("to scene graphs", columns=kb_columns, hops=hops, max_triples=max_triples)
        folder = path if path.is_dir() else path.parent
        if files := (scene_files(folder) if kb is None else [existing_path(kb)]):
            return attach_scenes(reading, files)
        hint = "No sceneGraphs.json lies beside the questions, so there are no graphs. See kb=."
        return reading.revised(reading.examples, hint)
    if kb is not None:
        _check_takes_kb(reading, path)
        examples, about = attach_graphs(
            reading.examples, existing_path(kb), kb_columns, hops=hops, max_triples=max_triples
        )
        return reading.revised(examples, *about)
    if reading.layout == METAQA.name:
        raise WorkbenchError(f"{path} holds MetaQA questions. Give their triple file as kb=.")
    return reading


def _refuse(when: str, **options: object) -> None:
    for name, value in options.items():
        if value is not None:
            raise WorkbenchError(f"{name}= does not apply {when}. Leave it out.")


def _check_takes_kb(reading: Reading, path: Path) -> None:
    if any(example.graph.nodes for example in reading.examples):
        raise WorkbenchError(
            f"kb= does not apply to {path}, which has graphs of its own. Leave it out."
        )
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
