import sys

import pytest


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A file's tests share fixtures, so one worker runs them. The notebooks share none, and are long."""
    for item in items:
        if item.path.name != "test_notebooks.py":
            item.add_marker(pytest.mark.xdist_group(item.module.__name__))


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("WORKBENCH_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("WORKBENCH_QUIET", "1")
        yield


@pytest.fixture(autouse=True)
def same_threads():
    """Tests compare weights to the last bit with the shared model's, so none may change the rounding."""
    torch = sys.modules.get("torch")
    threads = torch and torch.get_num_threads()
    yield
    assert threads == (torch and torch.get_num_threads())


@pytest.fixture(scope="session")
def text_encoder(tmp_path_factory):
    from tests.tiny import save_tiny_text_encoder

    return save_tiny_text_encoder(tmp_path_factory.mktemp("text-encoder"))


@pytest.fixture(scope="session")
def lm():
    from tests.tiny import tiny_lm

    return tiny_lm()


@pytest.fixture(scope="session")
def lm_folder(lm, tmp_path_factory):
    folder = tmp_path_factory.mktemp("lm")
    lm.hf_model.save_pretrained(folder)
    lm.tokenizer.save_pretrained(folder)
    return folder


@pytest.fixture(scope="session")
def toy():
    from tests.tiny import toy_examples

    return toy_examples()


@pytest.fixture(scope="session")
def train_tiny(lm, toy, text_encoder):
    import workbench as wb
    from tests.tiny import QUICK_TRAINING

    def train(method="g-retriever", data=toy, lm=lm, **options):
        return wb.train(
            method, lm, data, **{"text_encoder": text_encoder, **QUICK_TRAINING, **options}
        )

    return train


@pytest.fixture(scope="session")
def model(train_tiny):
    return train_tiny()


@pytest.fixture(scope="session")
def audit(model, train_tiny):
    import workbench as wb

    with pytest.warns(wb.WorkbenchWarning):
        return wb.audit(model, interventions="all", constant=train_tiny("constant"))


@pytest.fixture(scope="session")
def chat_lm():
    from tests.tiny import tiny_lm

    return tiny_lm(chat=True, max_position_embeddings=1024)


@pytest.fixture(scope="session")
def demo():
    import workbench as wb

    return wb.load_data("demo")[:9]


@pytest.fixture(scope="session")
def bank(chat_lm, demo):
    import workbench as wb

    edited = [passage for example in demo for passage in example.counterfactual.passages]
    return wb.parameterize(chat_lm, [*demo.passages, *edited], steps=2)
