"""pystorm stands in for every multilang library here, so many tests hold it on the wire."""

import pytest


@pytest.fixture(params=["wire", pytest.param("native", marks=pytest.mark.heavy)])
def on_each_path(submit, request):
    """The rest of the system tests use the native path, so here it can wait for `make test-all`."""
    submit.is_native = request.param == "native"
