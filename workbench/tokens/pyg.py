"""Audit PyTorch Geometric's `GRetriever`, which answers with its own prompt and its own code."""

import math
import warnings
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import groupby
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, pad

from workbench.core.errors import WorkbenchError
from workbench.core.files import PathLike
from workbench.data.embeddings import Embed, as_embedder
from workbench.data.records import Example
from workbench.lm.rows import Row
from workbench.tokens.features import featurize
from workbench.tokens.wrapping import OutsideModel, wrap

_ROWS_AT_ONCE = 16
# Its Llama 2 prompt ends an answer with this text, which stops nothing.
_WRITTEN_END = "[/s]"


def wrap_pyg(
    model: Any,
    *,
    train: Iterable[Example],
    test: Iterable[Example],
    text_encoder: PathLike | Embed,
    text: bool = True,
    graph_format: str = "csv",
    max_new_tokens: int = 32,
) -> OutsideModel:
    """Prepare PyTorch Geometric's `GRetriever` for an audit.

    It answers greedily, with its own prompt and its own `inference`. Tokens are read from, and put
    back at, the output of its projector.

    Args:
        model: A trained `torch_geometric.llm.models.GRetriever` that has a graph network.
        train: The examples that it was trained on.
        test: The examples to audit.
        text_encoder: What embedded its nodes and edges in training. The name or folder of a
            Sentence Transformers model, or a function from texts to vectors.
        text: Whether it was trained with the graph's text as `additional_text_context`.
        graph_format: How that text was written, "csv" or "triples".
        max_new_tokens: The longest output.

    Returns:
        A model for `wb.audit`.

    Example:
        >>> import torch
        >>> from torch_geometric.llm.models import LLM, GRetriever
        >>> from torch_geometric.nn import GAT
        >>> llm = LLM("HuggingFaceTB/SmolLM2-135M-Instruct", num_params=1, dtype=torch.float32)
        >>> retriever = GRetriever(llm, GAT(384, 64, num_layers=2))  # Load your weights into it.
        >>> train, _, test = data.split()
        >>> encoder = "sentence-transformers/all-MiniLM-L6-v2"
        >>> mine = wb.wrap_pyg(retriever, train=train, test=test, text_encoder=encoder)
        >>> wb.geometry(mine).cosine
    """
    if any(getattr(model, part, None) is None for part in ("gnn", "projector", "inference")):
        raise WorkbenchError("Expected a torch_geometric.llm.models.GRetriever with a GNN.")
    embed = as_embedder(text_encoder)

    def tokens(examples: list[Example]) -> list[Tensor]:
        graphs = featurize(examples, embed, torch.device("cpu"))
        with _evaluating(model):
            pooled = model.encode(graphs.nodes, graphs.edge_index, graphs.owner, graphs.edges)
            # Its pooling drops empty graphs from the end of a batch.
            return list(model.projector(pad(pooled, (0, 0, 0, len(examples) - len(pooled)))))

    def kind(row: Row) -> tuple[bool, bool]:
        return bool(row.slots), bool(row.evidence)

    def answer(rows: list[Row]) -> dict[str, list[Any]]:
        outputs: dict[Row, str] = {}
        with _evaluating(model):
            for _, group in groupby(sorted(rows, key=kind), key=kind):
                alike = list(group)
                for start in range(0, len(alike), _ROWS_AT_ONCE):
                    batch = alike[start : start + _ROWS_AT_ONCE]
                    with _given(model, batch) as inputs:
                        replies = model.inference(**inputs, max_out_tokens=max_new_tokens)
                    outputs.update(zip(batch, replies, strict=True))
            lengths = [(len(_answer_ids(model, row)), row.answer_limit or math.inf) for row in rows]
            return {
                "output": [outputs[row].split(_WRITTEN_END)[0].strip() for row in rows],
                "nll": [_nll(model, row) for row in rows],
                "answer_tokens": list(map(min, lengths)),
                "answer_cut": [length > limit for length, limit in lengths],
            }

    name = f"PyG's GRetriever on {model.llm.model_name}"
    return wrap(
        tokens,
        answer=answer,
        train=train,
        test=test,
        text=text,
        graph_format=graph_format,
        ordered_slots=True,
        text_encoder=embed,
        name=name,
    )


@contextmanager
def _evaluating(model: Any) -> Iterator[None]:
    config = model.llm.llm.generation_config
    with ExitStack() as stack, warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*is not using a chat template")
        for module in model.modules():
            stack.callback(setattr, module, "training", module.training)
        stack.callback(setattr, config, "do_sample", config.do_sample)
        model.eval()
        config.do_sample = False
        yield


@contextmanager
def _given(model: Any, rows: list[Row]) -> Iterator[dict[str, Any]]:
    """Arguments under which the model uses these rows' tokens.

    They go in where they leave the projector, as their place in the input varies with padding.
    """
    tokens = [row.soft_tokens for row in rows if row.soft_tokens is not None]
    device = model.llm.device
    with ExitStack() as stack:
        if tokens:
            stack.callback(delattr, model, "encode")
            model.encode = lambda *_: torch.zeros(len(rows), model.gnn.out_channels).to(
                model.projector[0].weight
            )
            stack.enter_context(
                model.projector.register_forward_hook(lambda *_: torch.stack(tokens).to(device))
            )
        else:
            stack.callback(setattr, model, "gnn", model.gnn)
            model.gnn = None
        yield {
            "question": [row.question for row in rows],
            "x": None,
            "edge_index": None,
            "batch": torch.arange(len(rows), device=device),
            "additional_text_context": [row.evidence for row in rows] if rows[0].evidence else None,
        }


def _answer_ids(model: Any, row: Row) -> list[int]:
    return list(model.llm.tokenizer(row.answer or "", add_special_tokens=False)["input_ids"])


def _nll(model: Any, row: Row) -> float:
    """One row at a time, as its forward pass pads on the left without position ids."""
    if row.answer is None:
        return float("nan")
    seen: dict[str, Tensor] = {}

    def keep(_: Any, __: Any, keywords: dict[str, Any], output: Any) -> None:
        seen.update(labels=keywords["labels"][0, 1:], logits=output.logits[0, :-1])

    with (
        _given(model, [row]) as inputs,
        model.llm_generator.register_forward_hook(keep, with_kwargs=True),
    ):
        model(**inputs, label=[row.answer])
    model.seq_length_stats.pop()
    count = len(_answer_ids(model, row)[: row.answer_limit])
    places = (seen["labels"] >= 0).nonzero()[:count, 0]
    logits, labels = seen["logits"][places].float(), seen["labels"][places]
    return float(cross_entropy(logits, labels, reduction="sum"))
