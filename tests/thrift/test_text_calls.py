"""The quick path for calls of text agrees with thriftpy2."""

from hypothesis import given
from hypothesis import strategies as st
from thriftpy2.thrift import TMessageType

from squall.thrift import codec, text_calls
from squall.thrift.idl import storm

SEQUENCES = st.integers(-(2**31), 2**31 - 1)


def call(*arguments, sequence=7, kind=TMessageType.CALL):
    content = storm.DistributedRPC.execute_args(*arguments)
    return codec.framed("execute", kind, sequence, content)[codec.LENGTH_BYTES :]


@given(st.text(), st.text(), SEQUENCES)
def test_a_call_and_its_reply_are_as_thriftpy2_has_them(first, second, sequence):
    body = call(first, second, sequence=sequence)
    assert text_calls.read_call(body) == ("execute", sequence, [first, second])
    result = storm.DistributedRPC.execute_result(first)
    assert text_calls.reply("execute", sequence, first) == codec.reply("execute", sequence, result)


def test_anything_unusual_is_left_to_thriftpy2():
    body = call("name", "arguments")
    unusual = [call(None, "second"), call("a", b"\xff"), call("a", "b", kind=TMessageType.REPLY)]
    for each in unusual + [body[:length] for length in range(len(body))]:
        assert text_calls.read_call(each) is None
