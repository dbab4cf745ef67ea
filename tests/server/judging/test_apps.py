"""The built-in apps' rubrics, on their real environments."""

import json
import shutil

import pytest
from aiohttp import web

from rubrics import load_rubric
from taskapps import Episode
from taskapps.registry import Registry
from tests.rubrics.judges import record_in
from tests.server.judging.judged import episode_row, giving, tables
from tests.support.model import call, say
from tests.support.peers import run_peer
from tests.support.server import error_of, ok

needs_icarus = pytest.mark.skipif(not shutil.which("iverilog"), reason="needs Icarus Verilog")

CRAFTER_WEIGHTS = {"env": 0.2, "event": 0.4, "outcome": 0.4}
# In world 3: wood, more wood, then a table and a pickaxe, which use it all.
TO_PICKAXE = [
    ["move_left"] * 4 + ["do"],
    ["move_down", "do"],
    ["move_down", "do", "place_table", "make_wood_pickaxe"],
]


def play_crafter(server, model, judge, **policy):
    model.script(*(call("interact_many", actions=actions) for actions in TO_PICKAXE))
    fields = tables(judge, CRAFTER_WEIGHTS)
    return server.rollout("crafter", model, seed=3, policy={"max_llm_calls": 3, **policy}, **fields)


def parts_of(response):
    return ok(response)["metrics"]["details"]["judge"]


def test_a_judged_crafter_rollout_returns_the_blend_of_its_weights(server, model, judge):
    scores = {"failure_analysis": 0.8, "future_readiness": 0.6}
    scores |= {"milestone_setup": 1, "inventory_depth": 0.4, "execution_quality": 0.9}
    judge.script(giving(scores))
    reply = ok(play_crafter(server, model, judge))
    event = 0.55 * 2 / 3 + 0.2 * 1 + 0.15 * 0.4 + 0.1 * 0.9
    outcome = 0.35 * 3 / 22 + 0.2 * 0 + 0.2 * 1 + 0.15 * 0.8 + 0.1 * 0.6
    assert reply["metrics"]["mean_return"] == pytest.approx(0.2 * 3 + 0.4 * event + 0.4 * outcome)
    assert [step["reward"] for step in reply["trajectories"][0]["steps"]] == [1, 0, 2]
    assert episode_row(server, reply["episode_id"])["reward"] == reply["metrics"]["mean_return"]


def test_a_judge_outage_leaves_a_crafter_rollout_with_no_reward(server, model, judge):
    judge.script(giving(1), giving(1), web.Response(status=503))
    error = error_of(play_crafter(server, model, judge), 502)
    row = episode_row(server, error["episode_id"])
    assert (error["code"], row["status"], row["reward"]) == ("judge_error", "failed", None)


def test_the_judge_reads_the_state_where_the_policy_saw_only_pictures(server, model, judge):
    ok(play_crafter(server, model, judge, image_only_mode=True))
    records = [record_in(request.body["messages"]) for request in judge.requests]
    (whole,) = [record for record in records if "turns" in record]
    assert "wood_pickaxe" in whole["turns"][-1]["result"]


async def baseline_call(name):
    async with await Episode.start(Registry.discover([name]).get(name), 0) as episode:
        first = episode.environment.baseline()
    return {"tool": first.name, "args": first.arguments}


async def test_math_is_judged_with_no_model(server, model):
    def parts(answer):
        found = parts_of(server.rollout("math", model.script(answer), **tables()))
        return found["outcome"], found["event"]

    assert parts(call("math_submit", (await baseline_call("math"))["args"])) == (1, 1)
    assert parts(call("math_submit", answer="a banana")) == (0, 1)
    assert parts(call("math_submit", answer=" ")) == (0, 0)
    assert parts(say("No idea.")) == (0, 0)


@needs_icarus
async def test_verilog_counts_wasted_turns(server):
    write = await baseline_call("verilog")
    compiling, submit, unknown = ({"tool": name, "args": {}} for name in ("compile", "submit", "x"))
    ops = [write, write, compiling, compiling, unknown, submit]
    solved = parts_of(server.rollout("verilog", ops=ops, **tables()))
    assert (solved["outcome"], solved["event_totals"]) == (1, [1, 0, 1, 0, 0, 1])
    hasty = parts_of(server.rollout("verilog", ops=[submit], **tables()))
    assert (hasty["outcome"], hasty["event"]) == (0, 0)


def test_pokemon_is_judged_on_its_milestones(server, judge):
    ops = [{"button": "B"}, {"button": "UP"}]
    reply = ok(server.rollout("pokemon_red", ops=ops, **tables(judge)))
    parts, share = reply["metrics"]["details"]["judge"], reply["metrics"]["outcome_score"]
    assert share > 0
    assert parts["outcome"] == pytest.approx(0.8 * share + 0.2 * 0.5)
    assert parts["event_totals"] == pytest.approx([0.2, 0.8])


@pytest.mark.parametrize(
    ("app", "outcome", "events"),
    [
        ("math", "correct_answer", "tool_usage"),
        pytest.param("verilog", "tests_pass", "efficient_iterations", marks=needs_icarus),
        ("crafter", "achievement_progression", "achievement_unlocks"),
        ("pokemon_red", "story_progress", "milestone_reached"),
    ],
)
def test_info_shows_rubrics_that_pass_strict_validation(server, app, outcome, events):
    shown = ok(server.http.get(f"/apps/{app}/info"))["rubrics"]
    summary = ok(server.http.get(f"/apps/{app}/task_info?seed=0"))["rubric"]
    for kind, first in (("outcome", outcome), ("events", events)):
        assert load_rubric(shown[kind], strict=True).criteria[0].id == first
        assert summary[kind]["criteria"][0]["id"] == first
    assert summary["criteria_count"] == len(shown["outcome"]["criteria"])


def test_an_app_with_no_rubrics_shows_none(server):
    assert ok(server.http.get("/apps/bare/info"))["rubrics"] is None


@pytest.mark.exhaustive
def test_synth_ai_reads_our_rubrics(server, tmp_path):
    shown = {
        "info": ok(server.http.get("/apps/crafter/info")),
        "task": ok(server.http.get("/apps/crafter/task_info?seed=0")),
    }
    (tmp_path / "shown.json").write_text(json.dumps(shown))
    script = (
        "import json; from synth_ai.task import TaskInfo, load_rubric\n"
        "shown = json.load(open('shown.json'))\n"
        "print(len(TaskInfo(**shown['task']).rubric.events.criteria),"
        " len(load_rubric(shown['info']['rubrics']['outcome']).criteria))"
    )
    assert run_peer("synth-ai", "-c", script, cwd=tmp_path).split()[-2:] == ["4", "5"]
