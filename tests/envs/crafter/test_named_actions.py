import json

import pytest

from tests.support.model import ScriptedModel, say
from tests.support.server import Server, ok


@pytest.fixture(scope="module")
def proxied(tmp_path_factory):
    with ScriptedModel() as vendor:
        variables = {"OPENAI_BASE_URL": f"{vendor.url}/v1", "OPENAI_API_KEY": "vendor-key"}
        with Server(
            tmp_path_factory.mktemp("proxy"), TASKAPPS_APPS="crafter", **variables
        ) as server:
            yield server, vendor


@pytest.mark.parametrize(
    ("text", "arguments"),
    [
        (
            'Plan: {"actions": ["do"], "reasoning": "wood"}',
            {"actions": ["do"], "reasoning": "wood"},
        ),
        ('{"actions": ["do"], "reasoning": "{}"}', {"actions": ["do"], "reasoning": "{}"}),
        ('{"seen": {"tree": 1}, "actions": ["do"]}', {"actions": ["do"]}),
        ('{"plans": [{"actions": ["do"]}]}', {"actions": ["do"]}),
        ("A tree.\n**Actions:** move_left, `do`.", {"actions": ["move_left", "do"]}),
        ("<think>Actions: sleep</think>No idea.", None),
        ("Actions:", None),
    ],
)
def test_the_proxy_turns_named_actions_into_a_call(proxied, text, arguments):
    server, vendor = proxied
    vendor.script(say(text))
    request = {"model": "m", "messages": [{"role": "user", "content": "Go."}]}
    message = ok(server.http.post("/proxy/v1/chat/completions", json=request))["choices"][0][
        "message"
    ]
    calls = [each["function"] for each in message.get("tool_calls", ())]
    assert [(each["name"], json.loads(each["arguments"])) for each in calls] == (
        [("interact", arguments)] if arguments else []
    )
