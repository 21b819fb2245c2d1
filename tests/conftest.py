import pytest


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("WORKBENCH_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("WORKBENCH_QUIET", "1")
        yield


@pytest.fixture(scope="session")
def text_encoder(tmp_path_factory):
    from tests.tiny import save_tiny_text_encoder

    return save_tiny_text_encoder(tmp_path_factory.mktemp("text-encoder"))
