import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import psutil
import pytest
import yaml

from tests.server.deploy import dockerfile
from tests.server.deploy.serving import (
    answers,
    assert_grades_verilog,
    client,
    running,
    write_verilog_dataset,
)
from tests.support.postgres import query
from tests.support.server import KEY, ROOT, Server, free_port, ok


def test_no_key_trace_or_rom_reaches_the_build(tmp_path):
    wanted = ["envs/math/a.py", "pyproject.toml", "server/traces/views.sql"]
    private = [".env", "server/.env", "traces.db", "envs/x.db-wal", "envs/pokemon/red.gb", "notes"]
    for name in wanted + private:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    shutil.copy(ROOT / ".dockerignore", tmp_path)
    assert list(map(str, dockerfile.context_files(tmp_path))) == wanted


@pytest.mark.exhaustive
def test_the_compose_services_command_and_settings_store_in_postgres(tmp_path, postgres):
    services = yaml.safe_load((ROOT / "compose.yaml").read_text())["services"]
    ours, theirs = services["taskapps"], services["postgres"]["environment"]
    assert ours["environment"]["PGPASSWORD"] == theirs["POSTGRES_PASSWORD"]
    query(postgres.url("postgres"), f"CREATE USER {theirs['POSTGRES_USER']}")
    creation = f"CREATE DATABASE {theirs['POSTGRES_DB']} OWNER {theirs['POSTGRES_USER']}"
    query(postgres.url("postgres"), creation)
    url = ours["environment"]["TASKAPPS_DB_URL"].replace("@postgres", f"@127.0.0.1:{postgres.port}")
    here = {"0.0.0.0": "127.0.0.1", "${WORKERS:-2}": "2"}
    command = [ROOT / ".venv/bin/taskapps", *(here.get(word, word) for word in ours["command"])]
    with Server(tmp_path, command=command, TASKAPPS_DB_URL=url, TASKAPPS_APPS="math") as server:
        env_id = server.initialize("math", seed=0)["env_id"]
    assert query(postgres.url(theirs["POSTGRES_DB"]), "SELECT id FROM episodes") == [{"id": env_id}]


@pytest.mark.exhaustive
@pytest.mark.timeout(1800)
def test_the_images_steps_serve_verilog_as_a_user_other_than_root(model):
    if os.geteuid() or not dockerfile.BASE_PYTHON.exists():
        pytest.skip("needs root, to become the image's user, and Debian's python3-venv")
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        scratch.chmod(0o755)
        image = dockerfile.build(ROOT, scratch)
        for gone in ("context", "stage-build"):
            shutil.rmtree(scratch / gone)
        assert {"iverilog", "tini"} <= set(image.packages)

        port, (user, group) = free_port(), map(int, image.settings["USER"].split(":"))
        here = {image.settings["EXPOSE"]: str(port), "0.0.0.0": "127.0.0.1"}
        start = [
            here.get(word, word) for word in image.command("ENTRYPOINT") + image.command("CMD")
        ]
        check = [here.get(word, word) for word in image.command("HEALTHCHECK")]
        dataset = write_verilog_dataset(scratch / "problems.jsonl")
        inside = {
            "env": image.variables | {"TASKAPPS_VERILOG_DATASET": str(dataset)},
            "cwd": image.workdir,
            "user": user,
            "group": group,
            "extra_groups": [],
        }
        data = Path(image.rooted(image.settings["VOLUME"]))

        with running(start, scratch / "log", lambda: answers(port), **inside) as process:
            (server,) = psutil.Process(process.pid).children()
            assert server.uids().effective == user != 0
            assert subprocess.run(check, **inside).returncode == 0
            with client(port, (data / "api-key").read_text().strip()) as http:
                assert_grades_verilog(http, model)
                apps = ok(http.get("/apps/verilog/info"))["apps"]
                assert {"math", "crafter"} <= {app["name"] for app in apps if app["available"]}
                ok(http.post("/env/crafter/initialize", json={"seed": 1}))
                assert http.get("/ui/static/main.js").status_code == 200
        assert subprocess.run(check, **inside, capture_output=True).returncode == 1
        assert "Application shutdown complete" in (scratch / "log").read_text()
        stored = Server(data).query("SELECT reward FROM episodes WHERE app = 'verilog' ORDER BY 1")
        assert stored == [{"reward": 0.0}, {"reward": 1.0}]


def test_the_health_check_tells_a_healthy_server_from_the_rest(toys, tmp_path, monkeypatch):
    from server.deploy.healthcheck import problem

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ENVIRONMENT_API_KEY", KEY)
    assert problem(toys.port) is None
    assert "No answer" in problem(free_port())
    monkeypatch.setenv("ENVIRONMENT_API_KEY", "another-key")
    assert problem(toys.port).startswith("401")
