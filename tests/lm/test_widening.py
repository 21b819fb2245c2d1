"""A 16-bit model on a CPU without such instructions: float32's products, and 16 bits' memory."""

import pytest
import torch
from torch.nn.functional import cross_entropy, linear
from torch.utils._python_dispatch import TorchDispatchMode

import workbench as wb
from tests.tiny import tiny_hf_model, tiny_tokenizer
from workbench.lm import cpu_bfloat16, widening
from workbench.lm.batching import Batch
from workbench.lm.runner import answer_losses, encode_rows

DTYPES = [torch.bfloat16, torch.float16]
# One for each way in which Transformers multiplies by a weight, and one with eager attention.
FAMILIES = {
    "llama": {},
    "gpt2": {},
    "falcon": {},
    "mixtral": {"num_local_experts": 2},
    "gemma2": {},
}


@pytest.fixture(autouse=True)
def emulating_cpu(monkeypatch):
    monkeypatch.setattr(cpu_bfloat16, "is_native", lambda: False)


class Products(TorchDispatchMode):
    """The dtypes in which PyTorch multiplies, in forward and backward passes alike."""

    def __init__(self):
        super().__init__()
        self.dtypes = set()

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        name = function.overloadpacket.__name__
        if name.endswith("mm") or "attention" in name:
            self.dtypes.add(args[0].dtype)
        return function(*args, **(kwargs or {}))


def model_and_batch(family, dtype):
    hf_model = tiny_hf_model(family, initializer_range=0.05, **FAMILIES[family])
    name = str(dtype).removeprefix("torch.")
    lm = wb.load_model(hf_model, tokenizer=tiny_tokenizer(), dtype=name, device="cpu")
    token = (0.05 * torch.randn(1, lm.width)).requires_grad_()
    row = wb.Row(question="where is the red box now", answer="in the blue box", soft_tokens=token)
    return lm, token, Batch.of(encode_rows(lm, [row]), lm.device)


def plain_loss(lm, token, batch):
    embeddings = lm.hf_model.get_input_embeddings()(batch.ids)
    embeddings[0, batch.columns(0, "soft_token")] = token.to(embeddings)
    logits = lm.hf_model(inputs_embeds=embeddings).logits[0, batch.prompt_width - 1 :]
    targets = torch.tensor(lm._prompter.targets(batch.items[0]))
    return cross_entropy(logits[: len(targets)].float(), targets, reduction="none")


@pytest.mark.parametrize("checkpointing", [False, True])
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("family", FAMILIES)
def test_losses_and_gradients_are_those_of_plain_transformers(family, dtype, checkpointing):
    lm, token, batch = model_and_batch(family, dtype)
    lm.gradient_checkpointing = checkpointing
    with Products() as plain:
        expected = plain_loss(lm, token, batch)
        (expected_gradient,) = torch.autograd.grad(expected.sum(), token)
    with Products() as ours:
        losses = answer_losses(lm, batch)
        (gradient,) = torch.autograd.grad(losses.sum(), token)
    step = torch.finfo(dtype).eps
    torch.testing.assert_close(losses, expected, atol=2 * step, rtol=0)
    assert (gradient - expected_gradient).norm() < 4 * step * expected_gradient.norm()
    assert dtype in plain.dtypes
    assert ours.dtypes == {torch.float32}


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("seed", range(5))
def test_a_product_in_tiles_is_the_exact_one_rounded_once(seed, dtype, monkeypatch):
    monkeypatch.setattr(widening, "_TILE", 100)
    torch.manual_seed(seed)
    inputs, outputs = torch.randint(1, 120, (2,)).tolist()
    # Whole numbers add up exactly in float32, in any order, but not in 16 bits.
    values, weight, bias, gradient = (
        torch.randint(-20, 21, shape).to(dtype)
        for shape in [(3, 5, inputs), (outputs, inputs), (outputs,), (3, 5, outputs)]
    )
    with widening.quickest_kernels(weight):
        product = linear(values.requires_grad_(), weight, bias)
    product.backward(gradient)
    assert torch.equal(product, linear(values.double(), weight.double(), bias.double()).to(dtype))
    assert torch.equal(values.grad, (gradient.double() @ weight.double()).to(dtype))


def test_tokens_go_to_their_own_expert_when_some_experts_have_none():
    torch.manual_seed(0)
    values, experts = (torch.randint(-9, 10, shape).bfloat16() for shape in [(7, 8), (4, 8, 16)])
    ends = torch.tensor([0, 3, 3, 7], dtype=torch.int32)
    with widening.quickest_kernels(experts), Products() as seen:
        product = torch._grouped_mm(values, experts, offs=ends)
    expected = [
        values[:3].double() @ experts[1].double(),
        values[3:].double() @ experts[3].double(),
    ]
    assert torch.equal(product, torch.cat(expected).bfloat16())
    assert seen.dtypes == {torch.float32}


def test_no_float32_copy_of_a_weight_waits_for_the_backward_pass():
    lm, _, batch = model_and_batch("llama", torch.bfloat16)
    kept = []
    with torch.autograd.graph.saved_tensors_hooks(kept.append, lambda _: None):
        answer_losses(lm, batch)
    weights = {weight.data_ptr() for weight in lm.hf_model.parameters() if weight.ndim == 2}
    shapes = {frozenset(linear.weight.shape) for linear in lm._linears.values()}
    like_weights = [saved for saved in kept if saved.ndim == 2 and frozenset(saved.shape) in shapes]
    assert len(like_weights) == len(lm._linears)
    assert all(saved.data_ptr() in weights for saved in like_weights)


def test_a_layer_that_a_users_hook_trains_gets_its_gradient():
    lm, _, batch = model_and_batch("llama", torch.bfloat16)
    layer = torch.nn.Linear(lm.width, lm.width, dtype=torch.bfloat16)
    with lm.hooks([("blocks.0.hook_resid_post", lambda values, hook: values + layer(values))]):
        answer_losses(lm, batch).sum().backward()
    assert layer.weight.grad.any()
    assert layer.bias.grad.any()
