import copy
from unittest.mock import Mock

import pytest
import torch
from transformers import AutoModel

import workbench as wb
from tests.tiny import FAMILIES, tiny_hf_model, tiny_lm, tiny_tokenizer
from workbench.core import identity
from workbench.core.hub import loading_from_hub
from workbench.core.identity import tensor_fingerprint
from workbench.lm.model_identity import checkpoint_id, model_provenance

ROW = wb.Row(question="what colour", answer="red")


def saved(model, folder):
    model.save_pretrained(folder)
    tiny_tokenizer().save_pretrained(folder)
    return folder


@pytest.mark.parametrize("family", FAMILIES)
def test_a_bfloat16_checkpoint_loads_in_float32_on_the_cpu(family, tmp_path):
    lm = wb.load_model(saved(tiny_hf_model(family).bfloat16(), tmp_path), device="cpu")
    assert lm.dtype == torch.float32
    halved = wb.load_model(tmp_path, device="cpu", dtype="bfloat16")
    assert halved.dtype == torch.bfloat16
    assert halved.lens(torch.ones(32)).dtype == torch.float32
    assert checkpoint_id(halved) == checkpoint_id(lm)
    assert model_provenance(halved) != model_provenance(lm)


def test_a_loaded_half_precision_model_is_kept_but_warned_about():
    with pytest.warns(wb.WorkbenchWarning, match="dtype='float32'"):
        lm = wb.load_model(tiny_hf_model("llama").bfloat16(), tokenizer=tiny_tokenizer())
    assert lm.dtype == torch.bfloat16


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
def test_a_gpu_gives_the_cpus_results(tmp_path):
    saved(tiny_hf_model("llama"), tmp_path)
    on_cpu = wb.load_model(tmp_path, device="cpu").run([ROW])
    on_gpu = wb.load_model(tmp_path, dtype="float32").run([ROW])
    assert on_gpu.nll[0] == pytest.approx(on_cpu.nll[0], rel=1e-3)
    native = torch.cuda.is_bf16_supported(including_emulation=False)
    assert wb.load_model(tmp_path).dtype == (torch.bfloat16 if native else torch.float32)


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        ({"final_norm": "model.layers.0.input_layernorm"}, "lens differs"),
        ({"ffn_out": "mlp"}, "do not add up"),
        ({"blocks": "layers"}, "The largest is 'model.layers'"),
        ({"ffn_down": "mlp.act_fn"}, "no block has such a linear layer"),
        ({"attention": "mlp"}, "no attention pattern"),
        ({"norm": "model.norm"}, "Unknown part"),
        ({"blocks": 3}, "must be a module's path"),
    ],
)
def test_a_wrong_path_is_refused(wrong, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        wb.load_model(tiny_hf_model("gemma2"), tokenizer=tiny_tokenizer(), paths=wrong)


def test_provenance_changes_with_any_weight_and_under_hooks():
    lm = tiny_lm()
    before = model_provenance(lm)
    assert before == model_provenance(tiny_lm())
    with lm.hooks([("soft_token", print)]):
        assert model_provenance(lm) != model_provenance(lm)
    lm._blocks[1].mlp.up_proj.weight.data[3, 3] += 1e-6
    assert model_provenance(lm) != before


def test_weights_that_were_seen_before_keep_their_sha256_without_its_cost(monkeypatch):
    weights = tiny_hf_model("llama", seed=4711).state_dict()
    sha256 = Mock(wraps=identity.tensor_fingerprint)
    monkeypatch.setattr(identity, "tensor_fingerprint", sha256)
    found, expected = [], []
    for _ in range(4):  # Two swapped rows leave every sum as it was, and a second swap undoes it.
        head = weights["lm_head.weight"]
        head[[0, 1]] = head[[1, 0]]
        found.append(identity.weights_fingerprint(weights))
        expected.append(tensor_fingerprint(weights))
    assert found == expected
    assert len(set(found)) == sha256.call_count == 2


def test_provenance_changes_with_a_word_added_to_the_tokenizer():
    lm = wb.load_model(tiny_hf_model("llama"), tokenizer=copy.deepcopy(tiny_tokenizer()))
    before = model_provenance(lm)["tokenizer"]
    lm.tokenizer.add_tokens(["<new>"])
    assert model_provenance(lm)["tokenizer"] != before


def test_bad_models_are_refused_with_the_cause(tmp_path, text_encoder):
    headless = saved(AutoModel.from_config(tiny_hf_model("llama").config), tmp_path / "headless")
    truncated = saved(tiny_hf_model("llama"), tmp_path / "truncated")
    (truncated / "model.safetensors").write_bytes(b"\x00" * 5)
    for model, options, message in [
        (tmp_path / "missing", {}, "no such folder"),
        (tmp_path, {}, "not a whole Hugging Face model folder"),
        (truncated, {}, "not a whole Hugging Face model folder"),
        (text_encoder, {}, "architecture 'bert', which is not supported"),
        (headless, {}, "lacks lm_head.weight"),
        (headless, {"device": "abacus"}, "device 'abacus'"),
        (headless, {"dtype": "int8"}, "Unknown dtype"),
        (tiny_hf_model("gpt2"), {}, "needs its tokenizer"),
        (
            tiny_hf_model("gpt2").base_model,
            {"tokenizer": tiny_tokenizer()},
            "no language-model head",
        ),
        (
            tiny_hf_model("gpt2"),
            {"tokenizer": tiny_tokenizer(), "prompt": "chat"},
            "no chat template",
        ),
    ]:
        with pytest.raises(wb.WorkbenchError, match=message):
            wb.load_model(model, **options)


@pytest.mark.parametrize(
    ("complaint", "offline", "message"),
    [
        ("You are trying to access a gated repo.", "0", "hf auth login"),
        ("no connection", "1", "HF_HUB_OFFLINE"),
        ("not a valid model identifier", "0", "Check the spelling"),
    ],
)
def test_hub_failures_name_the_fix(complaint, offline, message, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", offline)
    with pytest.raises(wb.WorkbenchError, match=message), loading_from_hub("some/name", "model"):
        raise OSError(complaint)


def test_a_base_model_with_a_chat_template_is_warned_about(tmp_path):
    tiny_hf_model("llama").save_pretrained(tmp_path)
    tiny_tokenizer(chat=True).save_pretrained(tmp_path)
    with pytest.warns(wb.WorkbenchWarning, match="prompt='plain'"):
        wb.load_model(tmp_path)
