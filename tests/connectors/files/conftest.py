import pytest

from followed import Run


@pytest.fixture
def run(tmp_path):
    made = Run(tmp_path)
    yield made
    made.stop()
