"""Modal's own package, offline: its server is a dead port of this machine."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.server.deploy.dockerfile import require_debian_packages, run_in_image
from tests.server.deploy.serving import (
    answers,
    assert_grades_verilog,
    assert_plays_the_riddle,
    client,
    reward_of,
    running,
    write_verilog_dataset,
)
from tests.server.deploy.users_project import VENDOR_KEY, write_project
from tests.support.model import call
from tests.support.peers import peer_python, run_peer
from tests.support.server import KEY, ROOT, Server, clean_environment, free_port

pytestmark = [pytest.mark.exhaustive, pytest.mark.timeout(1800)]

PROBE, MODAL_APP = Path(__file__).with_name("modal_probe.py"), ROOT / "modal_app.py"
OFFLINE = {
    "MODAL_SERVER_URL": "http://127.0.0.1:9",
    "MODAL_TOKEN_ID": None,
    "MODAL_TOKEN_SECRET": None,
    "MATH_MODAL_DATASET_DIR": None,  # run_peer sets it for another peer
}
PACKAGED = {
    "pyproject.toml": """
[project]
name = "packaged-guess"
version = "1"
entry-points."taskapps.apps".guess = "packaged_guess"
""",
    "packaged_guess.py": (ROOT / "examples/guess.py").read_text(),
}


def describe(folder, **variables):
    arguments = (PROBE, "describe", MODAL_APP)
    return json.loads(run_peer("modal", *arguments, cwd=folder, **OFFLINE, **variables))


def test_the_function_called_locally_serves_a_rollout(tmp_path, model):
    command = [peer_python("modal"), PROBE, "serve", MODAL_APP]
    dataset = tmp_path / "math.jsonl"
    dataset.write_text('{"problem": "What is 50 - 8?", "answer": "42"}\n')
    settings = {"TASKAPPS_MATH_DATASET": dataset, "TASKAPPS_DEPLOY_INCLUDE": dataset}
    with Server(tmp_path, command=command, HOME=tmp_path, **OFFLINE, **settings) as server:
        model.script(call("math_submit", answer="42"))
        assert reward_of(server.http, "math", model) == 1.0
    assert server.query("SELECT reward FROM episodes") == [{"reward": 1.0}]


def test_the_default_is_one_container_with_sqlite_on_a_volume(tmp_path):
    asked = describe(tmp_path)
    assert (asked["min_containers"], asked["max_containers"]) == (1, 1)
    assert (asked["volumes"], asked["volume_names"]) == (["/data"], ["taskapps-data"])
    assert re.fullmatch(r"/data/traces-[\w-]+\.db", asked["variables"]["TASKAPPS_DB_URL"])
    assert (asked["max_inputs"], asked["source_mounts"]) == (1000, 0)
    key = (tmp_path / ".taskapps/api-key").read_text().strip()
    assert asked["variables"]["ENVIRONMENT_API_KEY"] == key

    again = describe(tmp_path)
    is_the_same_image = again["steps"] == asked["steps"]  # too long for pytest to explain
    assert is_the_same_image
    assert again["variables"]["ENVIRONMENT_API_KEY"] == key
    assert again["variables"]["TASKAPPS_DB_URL"] != asked["variables"]["TASKAPPS_DB_URL"]

    names = (asked["module"], asked["function"])
    imported = run_peer("modal", PROBE, "container", *names, cwd=tmp_path, **OFFLINE)
    assert imported.split() == ["None", "FastAPI"]


def test_several_containers_get_no_volume_and_refuse_to_start_without_postgres(tmp_path):
    options = {"MAX_REPLICAS": 8, "SECRET": "database vendors", "TARGET_REQUESTS": 50, "NAME": "rl"}
    asked = describe(tmp_path, **{f"TASKAPPS_DEPLOY_{name}": v for name, v in options.items()})
    assert (asked["min_containers"], asked["max_containers"], asked["target_inputs"]) == (1, 8, 50)
    assert (asked["name"], asked["volumes"]) == ("rl", [])
    assert asked["named_secrets"] == ["database", "vendors"]

    arguments = (PROBE, "container", asked["module"], asked["function"])
    inside = OFFLINE | asked["variables"]
    with pytest.raises(AssertionError, match="cannot share a SQLite file"):
        run_peer("modal", *arguments, cwd=tmp_path, **inside)
    from_a_secret = {"TASKAPPS_DB_URL": "postgresql://127.0.0.1:9/traces"}
    assert "FastAPI" in run_peer("modal", *arguments, cwd=tmp_path, **inside | from_a_secret)


def test_the_command_reports_that_there_is_no_account(tmp_path):
    command = [peer_python("modal").with_name("taskapps"), "deploy", "math", "--runtime", "modal"]
    environment = clean_environment(HOME=tmp_path, **OFFLINE)
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.returncode == 1
    assert done.stderr.startswith("Error: Modal did not deploy taskapps: Token missing")


def test_the_images_steps_serve_verilog_and_a_users_plugins(tmp_path, model):
    project, root = write_project(tmp_path), tmp_path / "root"
    write_verilog_dataset(project / "problems.jsonl")
    (tmp_path / "packaged").mkdir()
    for name, text in PACKAGED.items():
        (tmp_path / "packaged" / name).write_text(text)
    (project / "server").rename(tmp_path / "aside")  # `modal deploy` would import that one
    asked = describe(
        project,
        ENVIRONMENT_API_KEY=KEY,
        TASKAPPS_APPS="verilog,riddle.py",
        TASKAPPS_VERILOG_DATASET=project / "problems.jsonl",
        TASKAPPS_DEPLOY_INCLUDE="../elsewhere",
        TASKAPPS_DEPLOY_PIP="../packaged 'six>=1.16,<2'",
    )
    assert asked["variables"]["OPENAI_API_KEY"] == VENDOR_KEY
    files = [content for step in asked["steps"] for content in step.get("files", {}).values()]
    assert not any(VENDOR_KEY.encode().hex() in content for content in files)
    assert VENDOR_KEY not in str(asked["steps"])
    for name in ("project", "elsewhere", "packaged"):
        (tmp_path / name).rename(tmp_path / f"gone-{name}")

    def rooted(text):
        return re.sub(r"(?<![\w/])/(opt|data)\b", lambda found: f"{root}{found[0]}", text)

    replay_image(asked["steps"], root, rooted)
    variables = {name: rooted(value) for name, value in asked["variables"].items()}
    variables["TASKAPPS_APPS"] += ",guess"  # installed only in the image
    port, factory = free_port(), f"{asked['module']}:{asked['function']}"
    start = [root / "bin/uvicorn", "--factory", factory, "--port", port]
    inside = {"cwd": root, "env": {"PATH": "/usr/bin:/bin", "HOME": str(root), **variables}}
    with running(start, tmp_path / "log", lambda: answers(port), **inside), client(port) as http:
        assert_grades_verilog(http, model)
        assert_plays_the_riddle(http, model)
        assert http.post("/env/guess/initialize").status_code == 200
        assert http.get("/ui/static/main.js").status_code == 200
    assert len(list(root.glob("data/traces-*.db"))) == 1
    assert list(root.glob("lib/*/site-packages/six.py"))


def replay_image(steps, root, rooted):
    """A new virtual environment stands in for Modal's base image, and our uv for its own."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", root], check=True)
    environment = clean_environment(PATH=f"{root}/bin:/usr/bin:/bin", VIRTUAL_ENV=None)
    packages, has_mounted = [], False
    for step in steps:
        assert not has_mounted, "Modal refuses a build step after files that are only mounted"
        for name, content in step.get("files", {}).items():
            Path(rooted(name)).parent.mkdir(parents=True, exist_ok=True)
            Path(rooted(name)).write_bytes(bytes.fromhex(content))
        has_mounted = step.get("copy") is False
        command = step.get("command", "")
        if "iverilog" in command:
            packages += require_debian_packages(command)
        elif command.startswith("RUN /.uv/uv "):
            command = rooted(command).replace("RUN /.uv/uv", str(ROOT / ".venv/bin/uv"))
            run_in_image(command.replace(" --compile-bytecode", ""), cwd=root, env=environment)
    assert "iverilog" in packages
