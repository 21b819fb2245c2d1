"""A dtype is chosen and warned of by its measured error, and a cast equals a load."""

import copy
import re
import warnings

import numpy as np
import pytest
import torch
from transformers import MambaConfig, MambaForCausalLM

import workbench as wb
from tests.tiny import FAMILIES, tiny_hf_model, tiny_tokenizer
from workbench.lm import cpu_bfloat16, precision
from workbench.lm.checkpoints import Checkpoint
from workbench.lm.sample import _SAMPLE


def saved(model, folder):
    model.save_pretrained(folder)
    tiny_tokenizer().save_pretrained(folder)
    return folder


def with_huge_logits():
    """As Pythia's are: shifted all alike, which float32 does not notice and bfloat16 does."""
    model = tiny_hf_model("gpt_neox", initializer_range=0.05)
    with torch.no_grad():
        model.gpt_neox.final_layer_norm.weight[0], model.gpt_neox.final_layer_norm.bias[0] = 0, 32
        model.get_output_embeddings().weight[:, 0] = 32
    return model


def true_error(exact, coarse):
    ids = torch.tensor([tiny_tokenizer()(_SAMPLE).input_ids])
    losses = [
        torch.nn.functional.cross_entropy(
            model(ids).logits[0, :-1].double(), ids[0, 1:], reduction="none"
        )
        for model in (exact, coarse)
    ]
    return (losses[0] - losses[1]).abs().mean().item()


@pytest.fixture
def as_on_a_gpu(monkeypatch):
    monkeypatch.setattr(precision, "_pick_dtype", lambda _: torch.bfloat16)


@pytest.mark.parametrize("route", ["folder", "large folder", "cast by us", "cast by the user"])
def test_a_coarse_dtype_warns_with_its_error_in_nats(route, tmp_path, monkeypatch):
    exact = with_huge_logits()
    if route == "large folder":
        monkeypatch.setattr(precision, "_SMALL_MODEL", 0)
    source = saved(exact, tmp_path) if "folder" in route else copy.deepcopy(exact)
    options = {"tokenizer": tiny_tokenizer(), "dtype": "bfloat16"}
    if route == "cast by the user":
        source, options["dtype"] = source.bfloat16(), None
    with pytest.warns(wb.WorkbenchWarning) as seen:
        lm = wb.load_model(source, **options)
    said = re.search(r"by ([\d.]+) nats", " ".join(str(warning.message) for warning in seen))
    assert float(said[1]) == pytest.approx(true_error(exact, lm.hf_model), abs=0.01)


@pytest.mark.usefixtures("as_on_a_gpu")
def test_the_automatic_dtype_is_bfloat16_only_where_that_is_exact_enough(tmp_path):
    fine = tiny_hf_model("gpt_neox", initializer_range=0.05)
    with warnings.catch_warnings(action="error", category=wb.WorkbenchWarning):
        assert wb.load_model(saved(fine, tmp_path / "fine")).dtype == torch.bfloat16
        assert wb.load_model(saved(with_huge_logits(), tmp_path / "huge")).dtype == torch.float32


@pytest.mark.usefixtures("as_on_a_gpu")
def test_a_model_that_does_not_fit_in_float32_stays_coarse_and_says_so(tmp_path, monkeypatch):
    read = Checkpoint.model

    def only_in_16_bits(checkpoint, dtype, *place):
        if dtype == torch.float32:
            raise torch.OutOfMemoryError
        return read(checkpoint, dtype, *place)

    monkeypatch.setattr(Checkpoint, "model", only_in_16_bits)
    monkeypatch.setattr(precision, "_SMALL_MODEL", 0)
    with pytest.warns(wb.WorkbenchWarning, match="too coarse"):
        assert wb.load_model(saved(with_huge_logits(), tmp_path)).dtype == torch.bfloat16


@pytest.mark.filterwarnings("ignore:.*too coarse")
@pytest.mark.parametrize("family", FAMILIES)
def test_casting_a_loaded_model_equals_reading_it_in_that_dtype(family, tmp_path):
    model, site = tiny_hf_model(family), "blocks.1.hook_resid_post"
    read = wb.load_model(saved(model, tmp_path), tokenizer=tiny_tokenizer(), dtype="bfloat16")
    casts = [
        wb.load_model(source, tokenizer=tiny_tokenizer(), dtype="bfloat16")
        for source in (copy.deepcopy(model), model.bfloat16())
    ]
    right, *others = (wb.capture(lm, ["the cat sat on a mat " * 30], site) for lm in (read, *casts))
    for other in others:
        assert np.array_equal(other[site], right[site])
        assert other.setup["model"] == right.setup["model"]


def test_rounded_rotary_frequencies_are_named_and_edited_ones_are_kept():
    with pytest.warns(wb.WorkbenchWarning, match="rotary frequencies.*dtype='float32'"):
        wb.load_model(tiny_hf_model("llama").bfloat16().float(), tokenizer=tiny_tokenizer())
    edited = tiny_hf_model("llama")
    edited.model.rotary_emb.inv_freq.zero_()
    wb.load_model(edited, tokenizer=tiny_tokenizer(), dtype="float32")
    assert not edited.model.rotary_emb.inv_freq.any()


@pytest.mark.filterwarnings("ignore:.*too coarse")
@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
def test_a_run_reopens_in_its_stored_dtype_and_start(
    dtype, lm_folder, train_tiny, tmp_path, as_on_a_gpu
):
    lm = wb.load_model(lm_folder, dtype=dtype, start_token=False)
    train_tiny(lm=lm, out=tmp_path, max_steps=1)
    assert wb.load_run(tmp_path).lm._described() == lm._described()


@pytest.mark.filterwarnings("ignore:.*too coarse")
@pytest.mark.parametrize("site", ["soft_token", "blocks.0.hook_resid_post"])
def test_a_direction_can_be_removed_in_bfloat16(site, lm_folder, train_tiny):
    model = train_tiny(lm=wb.load_model(lm_folder, dtype="bfloat16"), max_steps=0)
    pair = torch.randn(2, model.lm.width, generator=torch.Generator().manual_seed(0))
    three = (
        (torch.cat([pair, -pair.sum(dim=0, keepdim=True)]) * torch.tensor([[500], [1], [1]]))
        .bfloat16()
        .requires_grad_()
    )
    coarse = wb.tracing.remove_direction(model, three, site=site, controls=0)
    exact = wb.tracing.remove_direction(model, pair.numpy(), site=site, controls=0)
    assert "rank 2" in coarse.notes[0]
    assert coarse.table.variance_removed[1] == pytest.approx(
        exact.table.variance_removed[1], rel=0.02
    )


def test_a_cast_after_loading_is_measured_too():
    lm = wb.load_model(with_huge_logits(), tokenizer=tiny_tokenizer())
    lm.hf_model.bfloat16()
    with pytest.warns(wb.WorkbenchWarning, match=r"was cast after.*too coarse.*nats"):
        lm.run([wb.Row(question="a", answer="b")], max_new_tokens=0)


@pytest.mark.filterwarnings("ignore:.*too coarse")
def test_an_audit_carries_the_warning_of_a_coarse_dtype(train_tiny):
    lm = wb.load_model(with_huge_logits(), tokenizer=tiny_tokenizer(), dtype="bfloat16")
    with pytest.warns(wb.WorkbenchWarning):
        audit = wb.audit(train_tiny(lm=lm, max_steps=0), interventions=[], max_new_tokens=1)
    assert any("too coarse" in message for message in audit.warnings)


@pytest.fixture
def fast_cpu(monkeypatch, tmp_path):
    monkeypatch.setattr(cpu_bfloat16, "is_native", lambda: True)
    monkeypatch.setattr(precision, "_WORTH_SUGGESTING", 0)
    monkeypatch.setenv("WORKBENCH_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("WORKBENCH_QUIET", "0")


@pytest.mark.usefixtures("fast_cpu")
def test_bfloat16_is_suggested_once_with_the_error_that_it_would_have(tmp_path, capsys):
    exact = tiny_hf_model("llama", initializer_range=0.1)
    folder = saved(exact, tmp_path / "model")
    error = true_error(exact, wb.load_model(folder, dtype="bfloat16", device="cpu").hf_model)
    wb.load_model(folder, dtype="float32", device="cpu")
    assert "dtype='bfloat16'" not in capsys.readouterr().err
    assert wb.load_model(folder, device="cpu").dtype == torch.float32
    said = re.search(r"only ([\d.]+) nats.*dtype='bfloat16'", capsys.readouterr().err)
    assert float(said[1]) == pytest.approx(error, rel=0.05)
    wb.load_model(folder, device="cpu")
    assert "dtype='bfloat16'" not in capsys.readouterr().err


@pytest.mark.usefixtures("fast_cpu")
@pytest.mark.parametrize("why", ["coarse", "Pythia", "slow CPU"])
def test_bfloat16_is_not_suggested_unless_fast_and_exact(why, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(cpu_bfloat16, "is_native", lambda: why != "slow CPU")
    model = tiny_hf_model(
        "gpt_neox" if why == "Pythia" else "llama",
        initializer_range=1.0 if why == "coarse" else 0.05,
    )
    wb.load_model(saved(model, tmp_path / "model"), device="cpu")
    assert "dtype='bfloat16'" not in capsys.readouterr().err


@pytest.mark.usefixtures("fast_cpu")
@pytest.mark.parametrize("native", [True, False])
def test_asking_for_bfloat16_where_it_is_emulated_gets_a_note(
    native, tmp_path, capsys, monkeypatch
):
    monkeypatch.setattr(cpu_bfloat16, "is_native", lambda: native)
    folder = saved(tiny_hf_model("llama", initializer_range=0.05), tmp_path)
    wb.load_model(folder, dtype="bfloat16", device="cpu")
    assert ("saves memory but no time" in capsys.readouterr().err) != native


@pytest.mark.parametrize(
    ("dtype", "native", "slow"),
    [(torch.bfloat16, True, False), (torch.bfloat16, False, True), (torch.float16, True, True)],
)
def test_16_bits_are_called_slow_only_on_a_cpu_that_lacks_them(dtype, native, slow, monkeypatch):
    monkeypatch.setattr(cpu_bfloat16, "is_native", lambda: native)
    with warnings.catch_warnings(record=True, action="always") as seen:
        wb.load_model(tiny_hf_model("llama").to(dtype), tokenizer=tiny_tokenizer())
    assert any("saves no time" in str(warning.message) for warning in seen) == slow


def test_an_audit_in_bfloat16_agrees_with_float32(train_tiny):
    audits = []
    for dtype in ("float32", "bfloat16"):
        model = tiny_hf_model("llama", initializer_range=0.05)
        lm = wb.load_model(model, tokenizer=tiny_tokenizer(chat=True), dtype=dtype)
        with pytest.warns(wb.WorkbenchWarning):
            audits.append(wb.audit(train_tiny(lm=lm), interventions=[], max_new_tokens=2))
    exact, coarse = audits
    assert coarse.verdict.label == exact.verdict.label
    np.testing.assert_allclose(coarse.predictions.nll, exact.predictions.nll, atol=0.05)


def test_a_model_whose_attention_scores_overflow_float16_loads_without_its_patterns():
    """As pythia-70m's do, in the eager kernel alone."""
    hf_model = tiny_hf_model("gpt_neox")
    heads = hf_model.config.num_attention_heads
    with torch.no_grad():
        bias = hf_model.gpt_neox.layers[0].attention.query_key_value.bias.view(heads, 3, -1)
        bias[:, :2, -1] = 300  # In each query and key, where no rotation reaches.
    exact = wb.load_model(copy.deepcopy(hf_model), tokenizer=tiny_tokenizer())
    with warnings.catch_warnings(action="ignore", category=wb.WorkbenchWarning):  # It is coarse.
        lm = wb.load_model(hf_model, tokenizer=tiny_tokenizer(), dtype="float16")
    assert lm.sites == exact.sites
    ids = torch.tensor([lm.tokenizer("the red box").input_ids])
    with torch.no_grad():
        expected = lm.hf_model(ids, output_hidden_states=True).hidden_states[1][:, -1].float()
    site = "blocks.0.hook_resid_post"
    assert wb.capture(lm, ["the red box"], site)[site] == pytest.approx(expected.numpy(), abs=1e-2)
    assert len(wb.capture(exact, ["the red box"], "blocks.0.attn.hook_pattern")) == heads
    with pytest.raises(wb.WorkbenchError, match="overflow float16"):
        wb.capture(lm, ["the red box"], "blocks.0.attn.hook_pattern")


def test_overflow_is_not_blamed_in_a_model_without_attention():
    config = MambaConfig(vocab_size=len(tiny_tokenizer()), hidden_size=16, num_hidden_layers=1)
    torch.manual_seed(0)
    lm = wb.load_model(MambaForCausalLM(config), tokenizer=tiny_tokenizer(), dtype="float16")
    with pytest.raises(wb.WorkbenchError, match="has no site") as refusal:
        wb.capture(lm, ["the red box"], "blocks.0.attn.hook_pattern")
    assert "overflow" not in str(refusal.value)
