"""The text format, as Prometheus's own client library reads it."""

from math import inf, isnan

from hypothesis import given
from hypothesis import strategies as st
from prometheus_client.parser import text_string_to_metric_families

from squall.ui.prometheus.text import gauge, label


@given(
    text=st.text(st.sampled_from('a"\\n\n{},=% #é\0')),
    value=st.floats() | st.integers(0, 2**53) | st.booleans() | st.just(-inf),
)
def test_any_label_and_value_is_read_back(text, value):
    written = gauge("x", "Help.", [(label("name", text), value), (label("name", "absent"), None)])
    [family] = text_string_to_metric_families(written)
    [sample] = family.samples
    assert sample.labels == {"name": text}
    assert sample.value == value or (isnan(value) and isnan(sample.value))
