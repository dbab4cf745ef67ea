"""math.md, verilog.md, crafter.md and pokemon.md."""

import io
import json
import re
import shlex
import shutil

import pyboy
import pytest

from envs.pokemon.boot import boot
from envs.verilog.dataset import UPSTREAM_FOLDER
from tests.envs.pokemon.tiny_game import build_rom
from tests.envs.verilog.problems import ADDER, adder
from tests.manual.pages import shows
from tests.manual.running import pointed, run_python
from tests.support.model import call
from tests.support.server import KEY, ROOT, ok

WOOD_SEED, WOOD = 3, ["move_left"] * 4 + ["do"]


@shows("docs/math.md", "TASKAPPS_MATH_DATASET=")
def test_math_serves_a_file_of_problems(shown, terminal):
    terminal.write("problems.jsonl", '{"problem": "How many legs has a spider?", "answer": "8"}\n')
    with terminal.serve(shown) as server:
        opened = server.initialize("math", seed=0)
        assert "spider" in opened["observation"]["text"]
        assert ok(server.step("math", opened["env_id"], "math_submit", answer="8"))["reward"] == 1


@shows("docs/math.md", "is_correct")
async def test_the_grader_says_what_the_comments_say(shown):
    names = await run_python(shown)
    claims = re.findall(r"^(.*)  # (True|False)$", shown, re.MULTILINE)
    assert claims and [str(eval(code, names)) for code, _ in claims] == [said for _, said in claims]


@shows("docs/verilog.md", "git clone", "export TASKAPPS_VERILOG_DATASET", "uvicorn", "curl")
def test_verilog_plays_a_problem_of_a_clone(shown, terminal, model):
    clone, export, serve, curl = shown
    # In place of the clone, a folder of its name and layout.
    folder = f"{shlex.split(clone)[-1].rpartition('/')[2]}/{UPSTREAM_FOLDER}"
    for field, ending in {"prompt": "prompt.txt", "ref": "ref.sv", "test": "test.sv"}.items():
        terminal.write(f"{folder}/adder_{ending}", ADDER[field])
    terminal.export(export)
    terminal.variables["ENVIRONMENT_API_KEY"] = KEY
    write = call("write_file", path="TopModule.v", content=adder())
    model.script(write, call("compile"), call("simulate"), call("submit"))
    with terminal.serve(serve) as server:
        reply = json.loads(terminal.run(pointed(curl, {8001: server, 8000: model})).stdout)
    assert reply["metrics"]["mean_return"] == pytest.approx(1.11)


@shows("docs/verilog.md", "scripts/install-icarus.sh")
def test_the_install_script_does_nothing_where_icarus_is(shown, terminal):
    if not shutil.which("iverilog"):
        pytest.skip("the script would install Icarus Verilog")
    done = terminal.run(f"cd {ROOT} && {shown}")
    assert done.stdout + done.stderr == ""


@shows("docs/crafter.md", "uvicorn", "curl")
def test_crafter_plays_as_many_turns_as_calls(shown, terminal, model):
    serve, curl = shown
    terminal.variables["ENVIRONMENT_API_KEY"] = KEY
    model.script(call("interact_many", actions=["noop"]))
    with terminal.serve(serve) as server:
        reply = json.loads(terminal.run(pointed(curl, {8001: server, 8000: model})).stdout)
    assert reply["metrics"]["num_steps"] == len(model.requests) == 20


@shows("docs/crafter.md", "decision_stepwise")
def test_step_rewards_weigh_wood_and_leave_the_reward(shown, server):
    config = {"step_rewards": json.loads(shown)}
    reply = ok(server.rollout("crafter", seed=WOOD_SEED, config=config, ops=[{"actions": WOOD}]))
    (step,) = reply["trajectories"][0]["steps"]
    assert reply["metrics"]["mean_return"] == step["reward"] == 1
    # The weight, and the bonuses for a unit of wood and for an occurrence of collect_wood.
    assert step["info"]["stepwise"]["reward"] == pytest.approx(0.8 + 0.10 + 0.08)


@shows("docs/crafter.md", "move_left x4")
def test_what_crafters_model_reads(shown, server):
    opened = server.initialize("crafter", seed=WOOD_SEED, frames=False)
    step = ok(server.step("crafter", opened["env_id"], "interact_many", actions=WOOD))
    assert step["observation"]["text"] == shown.strip()


@shows("docs/pokemon.md", "export TASKAPPS_POKEMON_ROM", "uvicorn", "curl", "save_state")
async def test_pokemon_with_our_own_small_game_for_the_rom(shown, terminal, monkeypatch):
    export, serve, curl, saving = shown
    rom, roms = build_rom(), terminal.folder / "roms"
    (roms / "states").mkdir(parents=True)
    (roms / "pokemon-red.gb").write_bytes(rom)
    bedroom = boot(rom)

    class Played(pyboy.PyBoy):
        """With no window. Its player reaches the bedroom, and stops."""

        def __init__(self, *arguments, **options):
            super().__init__(*arguments, window="null", **options)

        def tick(self):
            self.load_state(io.BytesIO(bedroom))
            return False

    monkeypatch.setattr(pyboy, "PyBoy", Played)
    monkeypatch.chdir(roms)
    await run_python(saving)

    terminal.export(export)
    terminal.variables |= {"ENVIRONMENT_API_KEY": KEY, "TASKAPPS_POKEMON_STATES": roms / "states"}
    with terminal.serve(serve) as server:
        reply = json.loads(terminal.run(pointed(curl, {8000: server, 8001: server})).stdout)
        opened = server.initialize("pokemon_red", seed=0, config={"start_state": "pewter"})
    assert reply["metrics"]["mean_return"] == 20
    assert opened["observation"]["position"] == "Map26:(3,6)"
