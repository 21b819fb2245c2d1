import numpy as np
import pytest
from sentence_transformers import SentenceTransformer

import workbench as wb
from tests.tiny import save_tiny_text_encoder
from workbench.data.embeddings import TextEncoder, load_text_encoder
from workbench.data.stored import examples_from_table, examples_to_table

TEXTS = ["the cat", "a dog sat on a mat", "007", "the cat"]


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("WORKBENCH_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def test_embeddings_are_the_libraries_own_and_then_come_from_disk(text_encoder, cache):
    first = TextEncoder(text_encoder)(TEXTS)
    assert first == pytest.approx(SentenceTransformer(text_encoder).encode(TEXTS), abs=1e-5)
    again = TextEncoder(text_encoder)
    again._model.encode = None
    assert np.array_equal(again(TEXTS[::-1]), first[::-1])
    assert again([]).shape == (0, 24)


def test_new_weights_in_the_same_folder_miss_the_cache(tmp_path, cache):
    before = load_text_encoder(save_tiny_text_encoder(tmp_path / "encoder", seed=0))(TEXTS)
    after = load_text_encoder(save_tiny_text_encoder(tmp_path / "encoder", seed=1))(TEXTS)
    assert not np.allclose(before, after, atol=0.01)


def test_a_truncated_shard_is_recomputed(text_encoder, cache):
    expected = TextEncoder(text_encoder)(TEXTS)
    (shard,) = cache.rglob("*.safetensors")
    shard.write_bytes(shard.read_bytes()[:-9])
    assert np.array_equal(TextEncoder(text_encoder)(TEXTS), expected)


def test_examples_survive_storage():
    data = wb.load_data("demo")[:5]
    assert examples_from_table(examples_to_table(data)) == list(data)
