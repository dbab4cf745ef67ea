"""synth-ai's real client against our server. Its exporters are tested with our export."""

import json
from pathlib import Path

from tests.support.model import call
from tests.support.peers import run_peer
from tests.support.server import Server

ANSWERS = {
    "math_submit": {"answer": "1"},
    "interact_many": {"actions": ["move_left", "do"]},
    "write_file": {"path": "TopModule.v", "content": "module TopModule; endmodule"},
}
STEPS = {"math": 1, "crafter": 2, "verilog": 2}


def first_tool(received):
    name = received.body["tools"][0]["function"]["name"]
    return call(name, ANSWERS[name])


def test_a_synth_ai_trainer_changes_only_its_url(tmp_path, model):
    trainer = Path(__file__).with_name("synth_trainer.py")
    with Server(tmp_path) as server:
        arguments = (server.url, server.key, model.script(first_tool).url, *STEPS)
        printed = run_peer("synth-ai", trainer, *arguments, cwd=tmp_path)
    assert json.loads(printed.splitlines()[-1]) == {
        app: {
            "valid": True,
            "environments": [app, app],
            "steps": steps,
            "cid": f"trace_{app}",
            "session_id": f"synth-{app}",
        }
        for app, steps in STEPS.items()
    }
    targets = {request.target for request in model.requests}
    assert targets == {f"/v1/chat/completions?cid=trace_{app}" for app in STEPS}
