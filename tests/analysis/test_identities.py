"""Stored work of a trained model outlasts rounding, and no other change."""

from dataclasses import replace

import numpy as np
import pytest
import torch

import workbench as wb
from workbench.data.embeddings import TextEncoder

pytestmark = pytest.mark.filterwarnings("ignore::workbench.WorkbenchWarning")


@pytest.fixture
def round_differently(monkeypatch):
    embed = TextEncoder.__call__
    return lambda: monkeypatch.setattr(
        TextEncoder, "__call__", lambda self, texts: embed(self, texts) * np.float32(1 + 1e-5)
    )


def nudge(model):
    next(model.network.parameters()).data += 1e-4


def halved(rows):
    return [replace(row, soft_tokens=row.soft_tokens / 2) for row in rows]


def test_a_cache(train_tiny, toy, round_differently, tmp_path):
    model = train_tiny("two-stage", max_steps=0)

    def capture(data=toy, out="ours", **options):
        options = {"intervention": "random_nodes", **options}
        return wb.capture(model, data, "soft_token", text=False, out=tmp_path / out, **options)

    first, tokens = capture()["soft_token"], model.tokens(toy)
    capture(out="theirs", intervention=halved)
    round_differently()
    assert not torch.equal(model.tokens(toy), tokens)
    assert np.array_equal(capture()["soft_token"], first)
    renamed = replace(toy[0].graph, nodes=("other", *toy[0].graph.nodes[1:]))
    for changes, cause in [
        ({"data": [replace(toy[0], graph=renamed), *toy[1:]]}, "examples"),
        ({"seed": 1}, "seed"),
        ({"intervention": "random_edges"}, "intervention"),
        ({"out": "theirs", "intervention": halved}, "inputs"),
    ]:
        with pytest.raises(wb.WorkbenchError, match=f"differs in {cause}"):
            capture(**changes)
    with (
        model.network.projector.register_forward_hook(lambda *given: 2 * given[-1]),
        pytest.raises(wb.WorkbenchError, match="holds another cache"),
    ):
        capture()
    nudge(model)
    with pytest.raises(wb.WorkbenchError, match="differs in network"):
        capture()


def test_an_audit(train_tiny, round_differently, tmp_path):
    model, constant = train_tiny(max_steps=0), train_tiny("constant", max_steps=0)

    def audit(out="ours", interventions=()):
        options = {"constant": constant, "interventions": interventions, "max_new_tokens": 1}
        return wb.audit(model, out=tmp_path / out, **options)

    first = audit().summary()
    audit("theirs", [halved])
    round_differently()
    assert audit().summary() == first
    with pytest.raises(wb.WorkbenchError, match="differs in rows"):
        audit("theirs", [halved])
    for changed, cause in ((constant, r"constant\.network"), (model, r"run\.network")):
        nudge(changed)
        with pytest.raises(wb.WorkbenchError, match=cause):
            audit()


def test_the_code_of_a_users_module_is_judged_by_its_values(train_tiny, toy, tmp_path):
    class Pooler(torch.nn.Module):
        def forward(self, states, batch):
            return factor * torch.zeros(int(batch.max()) + 1, states.shape[1]).index_add(
                0, batch, states
            )

    factor = 1
    model = train_tiny(pooler=Pooler(), max_steps=0)
    wb.capture(model, toy, "soft_token", out=tmp_path)
    factor = 2
    with pytest.raises(wb.WorkbenchError, match="holds another cache"):
        wb.capture(model, toy, "soft_token", out=tmp_path)
