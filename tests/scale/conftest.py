import pytest


@pytest.fixture(scope="session")
def jobs(text_encoder):
    from tests.scale.jobs import Jobs

    return Jobs(text_encoder)
