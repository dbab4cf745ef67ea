from types import SimpleNamespace

import pytest
from aiohttp import web

from tests.rubrics.judges import verdict
from tests.server.export.stocked import ORCHARD, pick, play
from tests.support.model import ScriptedModel, call, say
from tests.support.server import Server, ok

MARKUP = '<script>window.ran = 1</script><img src=x onerror="window.ran = 1">'


def judged_by(judge):
    rubric = {"version": "1", "criteria": [{"id": "taste", "description": "Good fruit."}]}
    overrides = {"event": rubric, "outcome": rubric}
    return {
        "rubric": {"enabled": True, "weights": {"env": 1, "event": 1, "outcome": 1}},
        "judge": {"options": {"inference_url": judge.url, "rubric_overrides": overrides}},
    }


@pytest.fixture(scope="session")
def site(tmp_path_factory):
    def marked_up(_):
        return {**call("pick", fruit=MARKUP), "content": MARKUP, "reasoning_content": MARKUP}

    def refuses(_):
        return web.json_response({"error": {"message": "No such model."}}, status=404)

    def reviews(request):
        return say(verdict(request.body["messages"], 0.5, f"Ripe. {MARKUP}"))

    with (
        ScriptedModel() as model,
        ScriptedModel(reviews) as judge,
        Server(tmp_path_factory.mktemp("site"), TASKAPPS_APPS=ORCHARD) as server,
    ):
        for seed, fruit in enumerate(["thistle", "nothing", "apple", "apple", "pear", "pear"]):
            ok(play(server, model, f"pick-{seed}", [fruit], seed=seed, run="harvest"))
        play(server, model, "failed", [lambda _: pick("pear"), refuses], run="harvest")
        named = {"run": MARKUP, "policy": {"model": MARKUP}, "seed": 2**60 + 1}
        ok(play(server, model, "markup", [marked_up], **named, **judged_by(judge)))
        ok(play(server, model, "long", ["apple"] * 55, seed=7, policy={"use_vision": True}))
        ids = {row["run_id"]: row["id"] for row in server.query("SELECT id, run_id FROM episodes")}
        yield SimpleNamespace(server=server, model=model, ids=ids, markup=MARKUP)
