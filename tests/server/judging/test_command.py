"""`taskapps judge`, on the database of a running server."""

import json
import uuid

import pytest
from aiohttp import web

from tests.server.judging.judged import PLUGIN, adds, episode_row, giving, scores_of, tables
from tests.support.server import ok, run_cli

TIDY = "version: 1\ncriteria:\n  - id: tidy\n    description: It is tidy.\n"


@pytest.fixture
def run():
    return uuid.uuid4().hex


@pytest.fixture
def play(server, run):
    def play(app="adding", **fields):
        reply = server.rollout(app, ops=adds(4, 6), training_session_id=run, **fields)
        return ok(reply)["episode_id"]

    return play


@pytest.fixture
def command(server, run, tmp_path):
    (tmp_path / "tidy.yaml").write_text(TIDY)

    def command(*arguments, **variables):
        picked = ("--db", server.database, "--run", run)
        return run_cli("judge", *picked, *arguments, cwd=tmp_path, **variables)

    return command


def test_another_rubric_adds_its_scores_and_keeps_the_first(server, judge, play, command):
    episode = play(**tables(judge))
    row, first = episode_row(server, episode), scores_of(server, episode)
    judge.script(giving(0.75))
    arguments = ("--rubric", "tidy.yaml", "--judge-url", judge.url)
    done = command(*arguments, "--json", TASKAPPS_JUDGE_API_KEY="judge-key")
    assert done.returncode == 0, done.stderr
    line = json.loads(done.stdout)
    assert (line["episode_id"], line["stored_reward"], line["reward"]) == (episode, 4, 0.75)
    added = [("judge", 0.75), ("judge.env", 10), ("judge.outcome", 0.75)]
    assert scores_of(server, episode) == first + added
    assert episode_row(server, episode) == row
    assert judge.requests[0].headers["authorization"] == "Bearer judge-key"

    assert "Already scored in this way: 1" in command(*arguments).stdout
    assert len(judge.requests) == 1


def test_a_stored_episode_is_judged_as_it_was_live(server, judge, play, command, tmp_path):
    episode = play(**tables(judge))
    live = sorted(json.dumps(request.body) for request in judge.requests)
    first = scores_of(server, episode)
    (tmp_path / "rl.json").write_text(json.dumps(tables(judge.script(giving(0.5)))))
    done = command("--config", "rl.json", "--name", "rubric", "--again", "--plugin", PLUGIN)
    assert done.returncode == 0, done.stderr
    assert sorted(json.dumps(request.body) for request in judge.requests) == live
    assert scores_of(server, episode) == first * 2


def test_a_python_rubric_needs_no_model(server, play, command, tmp_path):
    (tmp_path / "size.py").write_text(
        "from rubrics import Criterion, Rubric, RubricBundle\n"
        "size = Criterion(id='size', function=lambda episode, turn: turn.reward / 10)\n"
        "RUBRICS = RubricBundle(events=Rubric(version='1', criteria=[size]))\n"
    )
    first, second = play("bare"), play("bare")
    done = command("--rubric", "size.py", "--event-weight", 2, "--limit", 1)
    assert done.returncode == 0, done.stderr
    assert dict(scores_of(server, first)) == {"judge": 1, "judge.env": 10, "judge.event": 0.5}
    assert scores_of(server, second) == []


def test_an_outage_stops_the_run_and_stores_no_score(server, judge, play, command):
    episodes = [play("bare") for _ in range(13)]
    judge.script(giving(1), web.Response(status=401))
    done = command("--rubric", "tidy.yaml", "--judge-url", judge.url, "--concurrency", 1)
    assert done.returncode == 1
    assert "got no score: 10. It stopped after 10 in a row" in done.stderr
    assert [bool(scores_of(server, episode)) for episode in episodes] == [True] + [False] * 12
    assert {episode_row(server, episode)["reward"] for episode in episodes} == {10}


def test_a_bad_rubric_names_its_file(judge, play, command, tmp_path):
    play()
    (tmp_path / "bad.yaml").write_text(TIDY + "    weight: -2\n")
    done = command("--rubric", "bad.yaml", "--judge-url", judge.url)
    assert done.returncode == 1
    assert done.stderr.startswith("Error: bad.yaml: criteria.0.weight: must be a number above 0")
