"""The official client, the proxy and a real model's server."""

import pytest

from tests.server.proxy.agents import PLUGINS, sdk, traces_of
from tests.support.real_model import REAL_MODEL, serve_real_model
from tests.support.server import Server

pytestmark = pytest.mark.real_model


@pytest.mark.timeout(1200)
def test_plain_and_streamed_replies_from_transformers_serve(tmp_path):
    request = {
        "model": REAL_MODEL,
        "messages": [{"role": "user", "content": "What is the capital of France?"}],
        "max_tokens": 12,
        "temperature": 0,
        "extra_body": {"thinking_mode": "no_think"},
    }
    with (
        serve_real_model(tmp_path) as url,
        Server(tmp_path, TASKAPPS_APPS=PLUGINS, TASKAPPS_VENDORS="hf", HF_BASE_URL=url) as server,
    ):
        client = sdk(server, "/proxy/hf/v1", default_query={"cid": "real"}, timeout=300)
        plain = client.chat.completions.create(**request).choices[0].message.content
        stream = client.chat.completions.create(**request, stream=True)
        pieces = [each.choices[0].delta.content or "" for each in stream if each.choices]
        (trace,) = traces_of(server, "real")
    print(repr(plain), pieces)
    assert "Paris" in plain
    assert "Paris" in "".join(pieces)
    assert sum(map(bool, pieces)) > 1
    assert [trace.reply_message(each)["content"] for each in trace.calls] == [
        plain,
        "".join(pieces),
    ]
    assert trace.calls[0].output_tokens > 0
