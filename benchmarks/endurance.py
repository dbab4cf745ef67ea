"""A burst of 4,096 rollouts at once; and whether 100,000 mixed episodes leave anything behind."""

import json
import resource
import sys
import tempfile
import time
from pathlib import Path

import psutil

from benchmarks.harness import (
    our_server,
    report,
    run_load,
    stand_in_model,
    trainer_request,
    usage_of,
)
from tests.envs.pokemon.tiny_game import build_rom
from tests.support.server import rollout_body

BURST = 4096
ROUNDS = 10
DESIGN = "module TopModule; endmodule"


def burst():
    with stand_in_model(latency_s=1) as model, our_server() as server:
        bodies = [trainer_request("math", model, seed) for seed in range(BURST)]
        load = run_load(server, bodies, BURST)
        (stored,) = server.query("SELECT count(*) AS n FROM episodes WHERE status = 'completed'")
    whole = load.statuses == {200: BURST} and stored["n"] == BURST
    figures = f"{load.statuses[200]} answered, {stored['n']} stored, {load.wall_s:.1f} s"
    report(f"{BURST} rollouts at once, 1 s model", figures, "all", whole)
    report("  peak memory", f"{load.peak_mb:.0f} MB", "500 MB", load.peak_mb < 500)


def episode(number, model):
    """In each thousand: 30 of Crafter, 5 of Pokémon, 2 of Verilog, 10 failures, the rest math."""
    share = number % 1000
    if share < 30:
        return trainer_request("crafter", model, number, turns=3, use_vision=share < 3)
    if share < 35:
        return rollout_body("pokemon_red", seed=number, ops=[{"button": "A", "frames": 4}] * 2)
    if share < 37:
        write = {"tool": "write_file", "args": {"path": "TopModule.v", "content": DESIGN}}
        return rollout_body("verilog", seed=number, ops=[write, {"tool": "submit"}])
    return rollout_body("math", f"{model}/refuse" if share < 47 else model, seed=number)


def held_by(server, scratch):
    process = psutil.Process(server.process.pid)
    return {
        "MB": round(usage_of(server)[1]),
        "files": sum(not each.is_socket() for each in Path(f"/proc/{process.pid}/fd").iterdir()),
        "sockets": len(process.net_connections()),
        "processes": len(process.children(recursive=True)),
        "temporary": len(list(scratch.iterdir())),
    }


def soak(total):
    """Each round also opens 100 episodes and abandons them, to expire."""
    size, samples, failures = total // ROUNDS, [], 0
    with tempfile.TemporaryDirectory() as folder, stand_in_model() as model:
        scratch, rom = Path(folder, "scratch"), Path(folder, "tiny.gb")
        scratch.mkdir()
        rom.write_bytes(build_rom())
        with our_server(
            TMPDIR=scratch, TASKAPPS_POKEMON_ROM=rom, TASKAPPS_IDLE_TIMEOUT_S=2
        ) as server:
            for first in range(0, total, size):
                run_load(server, [{"seed": seed} for seed in range(100)], 8, "/env/math/initialize")
                load = run_load(server, (episode(n, model) for n in range(first, first + size)), 64)
                assert set(load.statuses) == {200, 502}, load.statuses
                failures += load.statuses[502]
                time.sleep(1)
                samples.append(held_by(server, scratch))
            rows = server.query(
                "SELECT status, count(*) AS n FROM episodes WHERE kind = 'rollout' GROUP BY 1"
            )
    stored = {row["status"]: row["n"] for row in rows}
    whole = stored == {"completed": total - failures, "failed": failures}
    report(f"{total} mixed episodes", json.dumps(stored), "all stored", whole)
    for name in samples[0]:
        report(f"  {name} after each tenth", " ".join(str(sample[name]) for sample in samples))


def main(total=100_000):
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard, 65536), hard))
    burst()
    soak(total)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
