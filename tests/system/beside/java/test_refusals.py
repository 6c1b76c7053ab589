"""A version of Storm and a JVM that cannot run a topology together."""

import pytest

pytestmark = [
    pytest.mark.heavy,
    pytest.mark.parametrize("system", ["squall-2.3.0"], indirect=True),
]


def test_trident_is_refused_where_its_zookeeper_client_could_not_connect(system, code):
    result = system.run_main(code("Requests"), "Requests", "refused", "a b")
    assert result.returncode and system.summary("refused") is None
    assert "Trident on Storm 2.3.0 needs Java 13 or earlier" in result.stderr
