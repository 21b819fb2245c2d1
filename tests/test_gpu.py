"""Every long job on a GPU, against the same job on the CPU."""

import numpy as np
import pytest
import torch

import workbench as wb
from tests.lm.test_runner import random_rows

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
SITE = "blocks.1.mlp.hook_post"


@pytest.fixture(params=["one GPU", "two GPUs"])
def on_gpu(request, lm_folder):
    if request.param == "one GPU":
        return wb.load_model(lm_folder, device="cuda", dtype="float32")
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    first = dict.fromkeys(("model.embed_tokens", "model.rotary_emb", "model.layers.0"), 0)
    second = dict.fromkeys(("model.layers.1", "model.norm", "lm_head"), 1)
    return wb.load_model(lm_folder, device_map=first | second, dtype="float32")


def test_answers_and_activations_equal_the_cpus(lm, on_gpu):
    rows = random_rows(20)
    here, there = lm.run(rows, max_new_tokens=5), on_gpu.run(rows, max_new_tokens=5)
    assert there.output.tolist() == here.output.tolist()
    np.testing.assert_allclose(there.nll, here.nll, rtol=1e-3)
    here, there = (wb.capture(own, rows, SITE)[SITE] for own in (lm, on_gpu))
    np.testing.assert_allclose(there, here, atol=1e-2)


@pytest.mark.filterwarnings("ignore::workbench.WorkbenchWarning")
def test_training_and_its_audit_equal_the_cpus(model, train_tiny, on_gpu):
    on_gpu.gradient_checkpointing = True
    trained = train_tiny(lm=on_gpu)
    np.testing.assert_allclose(
        trained.history.validation_loss, model.history.validation_loss, rtol=2e-2
    )
    here, there = (wb.audit(own).conditions["nll"] for own in (model, trained))
    np.testing.assert_allclose(there, here, rtol=5e-2)


def test_a_bank_and_its_pks_equal_the_cpus(lm, on_gpu, demo):
    banks = [wb.parameterize(own, demo.passages[:3], steps=2) for own in (lm, on_gpu)]
    np.testing.assert_allclose(*(bank.training.last_loss for bank in banks), rtol=2e-2)
    here, there = (
        wb.pks(own, ["the cat"] * 3, [" sat"] * 3, adapters=list(banks[1].values())).scores
        for own in (lm, on_gpu)
    )
    np.testing.assert_allclose(there, here, atol=1e-3)


def test_real_exhaustion_halves_the_batch(lm_folder):
    lm, rows = wb.load_model(lm_folder, device="cuda", dtype="float32"), random_rows(4000)
    lm.token_budget = budget = 2**20
    expected = lm.run(rows[:10], max_new_tokens=0)
    torch.cuda.empty_cache()
    room = torch.cuda.memory_reserved() + 24 * 2**20
    torch.cuda.set_per_process_memory_fraction(room / torch.cuda.mem_get_info()[1])
    try:
        found = lm.run(rows, max_new_tokens=0)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert lm.token_budget < budget
    np.testing.assert_allclose(found.nll[:10], expected.nll, rtol=1e-3)
