import json
import pickle

from hypothesis import given
from hypothesis import strategies as st

from lurus_protocol import codec
from lurus_protocol.errors import LurusError


@given(st.lists(st.dictionaries(st.text(), st.text(), max_size=3), max_size=5), st.integers(1, 40))
def test_messages_survive_any_chunking(messages, step):
    data = b"".join(map(codec.encode, messages))
    assert [json.loads(line) for line in data.decode().splitlines()] == messages
    splitter = codec.LineSplitter()
    chunks = [data[start : start + step] for start in range(0, len(data), step)]
    assert [codec.decode(line) for chunk in chunks for line in splitter.feed(chunk)] == messages


def test_an_error_survives_a_process_pool():
    error = LurusError("busy", "Wait.", retryable=True)
    copy = pickle.loads(pickle.dumps(error))
    assert (copy.failure(), str(copy)) == (error.failure(), "Wait.")
