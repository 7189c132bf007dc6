"""The mapping to AMQP. It needs no broker, so it is outside the folder that `make test` skips."""

from hypothesis import given, settings
from hypothesis import strategies as st
from pamqp.commands import Basic
from pamqp.header import ContentHeader

from ipcrt._client.values import decode_headers, encode_headers
from ipcrt._daemon.gateways.rabbitmq import mapping


def test_returns_count_as_deliveries_whichever_header_has_them():
    for headers in {"x-delivery-count": 3}, {"x-delivery-count": 1, "x-acquired-count": 3}:
        message = mapping.from_amqp(Basic.Properties(headers=headers), b"", "b")
        assert (message.deliveries, message.headers) == (3, None)


KEYS = st.text() | st.sampled_from(["CC", "x-delivery-count", "ipcrt-system", "k" * 200])
SCALARS = st.none() | st.booleans() | st.integers(-(2**63), 2**64 - 1) | st.binary() | st.text()
VALUES = st.recursive(
    SCALARS | st.floats(allow_nan=False),
    lambda inner: st.lists(inner) | st.dictionaries(KEYS | st.integers(0, 9), inner),
    max_leaves=6,
)


@settings(derandomize=True, deadline=None, database=None, max_examples=150)
@given(st.dictionaries(KEYS, VALUES, min_size=1, max_size=4))
def test_any_headers_cross_amqp_unchanged(headers):
    sent = ContentHeader(properties=Basic.Properties(headers=mapping._table_of(headers)))
    (got := ContentHeader()).unmarshal(sent.marshal())
    message = mapping.from_amqp(got.properties, b"", "b")
    assert decode_headers(encode_headers(message.headers)) == headers
