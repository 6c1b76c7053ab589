import pytest

from records_read import UNTIL_DONE, Reading


@pytest.fixture
def reading(tmp_path):
    made = Reading(tmp_path)
    yield made
    made.stop()


@pytest.fixture
def read(reading, tmp_path):
    """Reads a file with that content, in a job that ends."""

    def run(data, name="a.csv", **options):
        (tmp_path / name).write_bytes(data if isinstance(data, bytes) else data.encode())
        reading.start(UNTIL_DONE, path=str(tmp_path / name), **{"format": "auto"} | options)
        records = reading.read()
        assert reading.is_finished
        return records

    return run
