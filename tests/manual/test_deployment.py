"""deployment.md. Ray, Modal and Docker are not started: their commands are checked offline."""

import inspect
import re
import shlex
import shutil

import pytest
import uvicorn
from uvicorn.importer import import_from_string

from taskapps.keys import KEY_FILE
from tests.manual.pages import find, shows
from tests.manual.running import after, apart_from, call_of, changed, parse_taskapps, run_python
from tests.support.postgres import postgres_server, query
from tests.support.server import KEY, ROOT, free_port, ok, wait_until

PAGE = "docs/deployment.md"


def plan_of(terminal, command):
    dry_run = command if "--dry-run" in command else f"{command} --dry-run"
    printed = terminal.call(dry_run.replace("0.0.0.0", "127.0.0.1")).stdout
    return dict(re.findall(r"^(\w+) +(.*)", printed, re.MULTILINE)) | {"all": printed}


@shows(PAGE, "taskapps serve --workers", "uvicorn server.app:app --workers")
def test_both_commands_ask_for_workers(shown):
    ours, uvicorns = (shlex.split(command)[1:] for command in shown)
    options = uvicorn.main.make_context("uvicorn", uvicorns).params
    assert import_from_string(options["app"]).title == "Taskapps"
    assert parse_taskapps(ours)["workers"] == options["workers"] > 1


@pytest.mark.exhaustive
@shows(PAGE, "taskapps serve --workers", "uvicorn server.app:app --workers")
def test_workers_share_the_key_and_the_episodes(shown, terminal):
    for command in shown:
        with terminal.serve(command) as server:
            wait_until(lambda server=server: server.log.count("startup complete") == 4, 180)
            server.http.headers["Connection"] = "close"
            for _ in range(4):
                env_id = server.initialize("math", seed=0, config={"level": 1})["env_id"]
                assert ok(server.step("math", env_id, "math_submit", answer="16"))["reward"] == 1


@shows(PAGE, "sslmode=require", "export ENVIRONMENT_API_KEY", "taskapps serve --host 0.0.0.0")
def test_postgresql_over_tls(shown, terminal):
    database, key, serve = shown
    with postgres_server() as postgres:
        data = postgres.folder / "data"
        terminal.run(
            "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN=db"
            f" -keyout {data}/server.key -out {data}/server.crt"
        )
        shutil.chown(data / "server.key", data.owner())
        for statement in (
            "CREATE USER taskapps",
            "CREATE DATABASE taskapps OWNER taskapps",
            "ALTER SYSTEM SET ssl = on",
            "SELECT pg_reload_conf()",
        ):
            query(postgres.url("postgres"), statement)
        terminal.export(changed(database, "db.example.com", f"127.0.0.1:{postgres.port}"))
        terminal.export(changed(key, "...", KEY))
        with terminal.serve(serve) as server:
            env_id = server.initialize("math", seed=0)["env_id"]
        assert query(postgres.url("taskapps"), "SELECT id FROM episodes") == [{"id": env_id}]


@shows(PAGE, "taskapps deploy math my_plugin.py", "taskapps deploy my_plugin.py")
def test_a_plugin_is_sent_to_modal(shown, terminal):
    terminal.write("my_plugin.py", find("README.md", "class Guess").text)
    plans = [plan_of(terminal, command) for command in shown]
    assert [plan["Apps"] for plan in plans] == ["math, guess", "guess"]
    assert all("my_plugin.py" in plan["all"] for plan in plans)


@shows(PAGE, "--include", "modal volume ls", "modal volume get", "taskapps view --db")
def test_a_dataset_is_sent_to_modal_and_the_traces_are_on_its_volume(shown, terminal):
    deploy, listing, fetching, view = shown
    terminal.write("data/math.jsonl", '{"problem": "1 + 1", "answer": "2"}\n')
    plan = plan_of(terminal, deploy)
    assert "TASKAPPS_MATH_DATASET" in plan["Variables"] and "math.jsonl" in plan["all"]
    volume = plan["Traces"].split()[-1]
    assert after(listing, "ls") == after(fetching, "get") == volume
    database = parse_taskapps(shlex.split(view)[1:])["trace_db"]
    assert database.startswith(shlex.split(fetching)[-1])


@shows(PAGE, "modal secret create", "--secret traces")
def test_several_containers_take_their_database_from_a_secret(shown, terminal):
    create, deploy = shown
    plan, (name, pair) = plan_of(terminal, deploy), shlex.split(create)[-2:]
    assert (plan["Secret"], plan["Replicas"]) == (name, "1 to 8")
    assert plan["Traces"] == f"a secret's {pair.partition('=')[0]}"


@shows(PAGE, "modal deploy")
def test_modals_own_command_names_our_file(shown):
    assert re.search(r"^app\b.* = ", (ROOT / after(shown, "deploy")).read_text(), re.MULTILINE)


@shows(PAGE, "export TASKAPPS_DB_URL=postgresql://...", "--runtime ray", "make_plan(")
async def test_ray_is_planned(shown, terminal):
    export, deploy, code = shown
    terminal.export(changed(export, "...", f"127.0.0.1:{free_port()}/traces"))
    plan = plan_of(terminal, deploy)
    assert (plan["Runtime"], plan["Replicas"]) == ("ray", "4 to 16")

    ours, theirs = apart_from(code, "ray")
    with terminal.entered():
        names = await run_python(ours)
    assert dict(names["plan"].describe())["Apps"] == "crafter"
    call = call_of(theirs, "application")
    keywords = {each.arg: each.value for each in call.keywords}
    assert inspect.signature(names["application"]).bind(*call.args, **keywords).kwargs == keywords


@shows(PAGE, "docker build", "docker run --detach", "docker exec", "/plugins/my_plugin.py")
def test_dockers_commands_agree_with_the_dockerfile(shown):
    build, detached, read_key, with_plugin = shown
    dockerfile = (ROOT / "Dockerfile").read_text()
    port, volume = (re.search(rf"\n{word} (\S+)", dockerfile)[1] for word in ("EXPOSE", "VOLUME"))
    image = after(build, "--tag")
    for command in (detached, with_plugin):
        assert after(command, "--publish") == f"127.0.0.1:{port}:{port}"
    assert shlex.split(detached)[-1] == image
    assert after(detached, "--volume").endswith(f":{volume}")
    assert after(read_key, "exec") == after(detached, "--name")
    assert after(read_key, "cat") == f"{volume}/{KEY_FILE}"
    assert f"TASKAPPS_HOME={volume}" in dockerfile

    words = shlex.split(with_plugin)
    options = parse_taskapps(words[words.index(image) + 1 :])
    assert (options["host"], options["port"]) == ("0.0.0.0", int(port))
    assert options["apps"][0].startswith(after(with_plugin, "--volume").split(":")[1])
