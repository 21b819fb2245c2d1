"""Cut each example's graph down to the connected part that is nearest its question."""

import json
import math
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from numbers import Real

import numpy as np

from workbench.core.arguments import plain_float
from workbench.core.errors import WorkbenchError, check_counts, preview
from workbench.core.files import PathLike, cache_home, caching, write_text
from workbench.core.identity import bytes_fingerprint, fingerprint
from workbench.core.progress import progress_bar
from workbench.data.dataset import Dataset, as_dataset
from workbench.data.embeddings import DEFAULT_TEXT_ENCODER, Embed, as_embedder
from workbench.data.records import Example, Graph
from workbench.data.retrieval import pcst
from workbench.data.retrieval.coverage import answer_coverage
from workbench.data.splits import lasting_group_names
from workbench.data.task_wording import without_instruction

_SHARD_EXAMPLES = 64
# Raise this whenever `pcst.solve` would answer the same problem differently.
_CACHE_VERSION = 1


def retrieve_subgraphs(
    data: Iterable[Example],
    *,
    nodes: int = 3,
    edges: int = 5,
    edge_cost: float = 0.5,
    text_encoder: PathLike | Embed = DEFAULT_TEXT_ENCODER,
) -> Dataset:
    """Cut each graph down to the connected part that best fits its question, as G-Retriever does.

    The nodes and edges whose texts are nearest to the question get prizes, and each edge has a
    cost. The part that is kept has about the most prize for its cost: a prize-collecting Steiner
    tree.

    Args:
        data: Examples with graphs. Their answers play no part in the choice.
        nodes: How many of the nodes nearest to the question get a prize.
        edges: How many of the relations nearest to the question get a prize, which their edges
            share.
        edge_cost: What an edge costs, before its prize. A lower cost gives larger subgraphs.
        text_encoder: What measures nearness. The name or folder of a Sentence Transformers model,
            or a function from texts to vectors.

    Returns:
        A `Dataset` of the examples with their smaller graphs. Its notes give the graphs' sizes, and
        how often an answer is among the nodes, before and after.

    Example:
        >>> smaller = wb.retrieve_subgraphs(data[:10], nodes=2, edges=1)
        >>> smaller.notes
    """
    _check_settings(nodes, edges, edge_cost)
    cost = plain_float("edge_cost", edge_cost)
    data = as_dataset(data)
    if not any(example.graph.nodes for example in data):
        raise WorkbenchError(
            f"{data.name} has no graphs to retrieve from. Load it with kb=, or from a table of "
            "your own with the columns question, answer and graph."
        )
    pcst.checked_solver()
    embed = as_embedder(text_encoder)
    selections: list[pcst.Selection] = []
    with progress_bar(len(data), "Retrieving subgraphs", "graph") as bar:
        for start in range(0, len(data), _SHARD_EXAMPLES):
            shard = data[start : start + _SHARD_EXAMPLES]
            selections += _solve_cached(_problems(shard, embed, int(nodes), int(edges), cost))
            bar.update(len(shard))
    # Two questions about one graph get different subgraphs, which would no longer link them.
    groups = lasting_group_names(data, data.groups)
    retrieved = Dataset(
        replace(example, graph=_subgraph(example.graph, *selection), group=group)
        for example, selection, group in zip(data, selections, groups, strict=True)
    )
    encoder = "a function" if callable(text_encoder) else str(text_encoder)
    settings = (
        f"Graphs are now prize-collecting Steiner trees (nodes={nodes}, edges={edges}, "
        f"edge_cost={edge_cost!s}; texts embedded by {encoder})."
    )
    notes = [*data.notes, settings, *_changes(data, retrieved)]
    return Dataset(retrieved, name=data.name, notes=notes)


def _check_settings(nodes: int, edges: int, edge_cost: float) -> None:
    check_counts(0, nodes=nodes, edges=edges)
    if nodes is None or edges is None or not (nodes or edges):
        raise WorkbenchError(
            f"nodes and edges must be whole numbers, one of them above 0, not {nodes} and {edges}."
        )
    if not isinstance(edge_cost, Real) or not 0 <= edge_cost < math.inf:
        raise WorkbenchError(f"edge_cost must be a number that is not negative, not {edge_cost!r}.")


def _problems(
    examples: Sequence[Example], embed: Embed, nodes: int, edges: int, edge_cost: float
) -> list[pcst.Problem]:
    questions = [without_instruction(example.question) for example in examples]
    relations = [[relation for _, relation, _ in example.graph.edges] for example in examples]
    names = [example.graph.nodes for example in examples]
    texts = list(dict.fromkeys(text for part in (questions, *names, *relations) for text in part))
    vectors = _unit_vectors(texts, embed)
    row_of = {text: row for row, text in enumerate(texts)}

    def cosines(question: str, candidates: Sequence[str]) -> np.ndarray:
        rows = np.array([row_of[text] for text in candidates], dtype=np.int64)
        distinct, position = np.unique(rows, return_inverse=True)
        # Not a matrix product, whose rounding depends on the row and so would break ties.
        return (vectors[distinct] * vectors[row_of[question]]).sum(axis=1).round(12)[position]

    return [
        pcst.Problem(
            np.array([edge[::2] for edge in example.graph.edges], dtype=np.int64).reshape(-1, 2),
            pcst.node_prizes(cosines(question, example.graph.nodes), nodes),
            pcst.edge_prizes(cosines(question, labels), edges),
            edge_cost,
        )
        for example, question, labels in zip(examples, questions, relations, strict=True)
    ]


def _unit_vectors(texts: list[str], embed: Embed) -> np.ndarray:
    vectors = embed(texts).astype(np.float64)
    norms = np.linalg.norm(vectors, axis=1, keepdims=True)
    if broken := [repr(texts[row]) for row in np.flatnonzero(~np.isfinite(norms))]:
        raise WorkbenchError(f"text_encoder gave NaN or infinity for {preview(broken)}.")
    vectors /= np.where(norms > 0, norms, 1)
    return vectors


def _solve_cached(problems: Sequence[pcst.Problem]) -> list[pcst.Selection]:
    """Solve the problems, or read their solutions from a cache keyed by all the solver's inputs."""
    chunks = [str(_CACHE_VERSION).encode()]
    for problem in problems:
        sizes = f"{len(problem.node_prizes)} {len(problem.ends)} {problem.edge_cost};"
        arrays = (problem.ends, problem.node_prizes, problem.edge_prizes)
        chunks += [sizes.encode(), *(array.tobytes() for array in arrays)]
    path = cache_home() / "subgraphs" / f"{bytes_fingerprint(chunks)}.json"
    # A missing or damaged file is simply computed again.
    with suppress(OSError, ValueError, TypeError):
        checksum, stored = json.loads(path.read_bytes())
        if checksum == fingerprint(stored):
            return stored
    selections = [pcst.solve(problem) for problem in problems]
    with caching():
        write_text(path, json.dumps([fingerprint(selections), selections]))
    return selections


def _subgraph(graph: Graph, nodes: list[int], edges: list[int]) -> Graph:
    number = {node: position for position, node in enumerate(nodes)}
    kept = (graph.edges[edge] for edge in edges)
    return Graph(
        tuple(graph.nodes[node] for node in nodes),
        tuple((number[head], relation, number[tail]) for head, relation, tail in kept),
    )


def _changes(before: Dataset, after: Dataset) -> list[str]:
    notes = [
        f"{when} retrieval: {_sizes(data)}; an answer is a node in {answer_coverage(data)}."
        for when, data in (("Before", before), ("After", after))
    ]
    if empty := [example.id for example in after if not example.graph.nodes]:
        notes.append(f"Empty graphs after retrieval ({len(empty):,}): {preview(empty, 10)}.")
    was, now = len(set(before.groups)), len(set(after.groups))
    if now < was:
        notes.append(
            f"Identical subgraphs join the {was:,} groups into {now:,}, so a split drawn now "
            "differs from one drawn before retrieval."
        )
    return notes


def _sizes(data: Dataset) -> str:
    sizes = np.array([(len(example.graph.nodes), len(example.graph.edges)) for example in data])
    mean, most = sizes.mean(axis=0), sizes.max(axis=0)
    return (
        f"{mean[0]:,.1f} nodes and {mean[1]:,.1f} edges on average "
        f"(at most {most[0]:,} and {most[1]:,})"
    )
