"""The whole loop, by the commands that users type."""

import base64
import io
import math
from pathlib import Path

import pytest
from PIL import Image

from envs.math.generator import Generated
from tests.server.export.stocked import lines_of
from tests.support.model import call
from tests.support.peers import run_peer
from tests.support.real_model import REAL_MODEL
from tests.support.server import run_cli

ONE_STEP = """
import sys
from datasets import load_dataset
from trl import SFTConfig, SFTTrainer

rows = load_dataset("json", data_files="out.jsonl", split="train")
config = SFTConfig("trained", max_steps=1, per_device_train_batch_size=1, use_cpu=True, bf16=False,
                   save_strategy="no", report_to=[], gradient_checkpointing=False)
trainer = SFTTrainer(sys.argv[1], args=config, train_dataset=rows)
before = trainer.model.model.norm.weight.detach().clone()
loss = trainer.train().training_loss
print(loss, not trainer.model.model.norm.weight.equal(before))
"""


def evaluate_and_export(folder, model, app, settings, *options):
    keys = f'app_id = "{app}"\nmodel = "scripted"\ninference_url = "{model.url}/v1"\n{settings}'
    (folder / "eval.toml").write_text(f"[eval]\n{keys}")
    for command in (("eval", "--config", "eval.toml"), ("filter", "-o", "out.jsonl", *options)):
        done = run_cli(*command, cwd=folder, timeout=240)
        assert done.returncode == 0, done.stderr
    return lines_of(folder / "out.jsonl")


def right_math_answers(folder, model):
    problems = Generated().select("train", None, None)
    answers = {problems[seed].question: problems[seed].gold for seed in (0, 2)}

    def answer(request):
        given = answers.get(request.body["messages"][-1]["content"], "-1234567")
        return {**call("math_submit", answer=given), "content": f"It is {given}."}

    seeds, correct = "seeds = [0, 1, 2]", ("--min-official-score", 1)
    return evaluate_and_export(folder, model.script(answer), "math", seeds, *correct)


def test_math(tmp_path, model):
    rows = right_math_answers(tmp_path, model)
    assert sorted(row["metadata"]["seed"] for row in rows) == [0, 2]


def test_verilog(tmp_path, model):
    design = "module TopModule;\nendmodule\n"
    model.script(call("write_file", path="TopModule.v", content=design), call("submit"))
    [row] = evaluate_and_export(tmp_path, model, "verilog", "seeds = [0]", "--per", "episode")
    assert row["messages"][:-1] == model.requests[-1].body["messages"]
    assert row["tools"] == model.requests[-1].body["tools"]
    assert row["messages"][-1]["tool_calls"][0]["function"]["name"] == "submit"


def test_crafter_with_images(tmp_path, model):
    model.script(call("interact_many", actions=["move_left", "do"]))
    settings = "seeds = [0]\nmax_llm_calls = 2\n[eval.policy_config]\nuse_vision = true"
    rows = evaluate_and_export(tmp_path, model, "crafter", settings, "--images-only")
    assert [row["messages"][:-1] for row in rows] == [r.body["messages"] for r in model.requests]
    url = rows[1]["messages"][-2]["content"][0]["image_url"]["url"]
    assert Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2]))).size == (64, 64)


@pytest.mark.real_model
def test_trl_takes_a_step_on_an_export(tmp_path, model):
    right_math_answers(tmp_path, model)
    # The model may need downloading, and is kept in the user's own cache.
    online = {"HF_HUB_OFFLINE": None, "HOME": Path.home(), "HF_DATASETS_CACHE": tmp_path}
    output = run_peer("torch", "-c", ONE_STEP, REAL_MODEL, cwd=tmp_path, timeout=1800, **online)
    loss, has_changed = output.split()[-2:]
    assert 0 < float(loss) < math.inf
    assert has_changed == "True"


def test_rows_of_a_test_set_get_a_warning(tmp_path, model):
    model.script(call("math_submit", answer="1"))
    (row,) = evaluate_and_export(tmp_path, model, "math", 'seeds = [0]\nsplit = "test"')
    assert row["metadata"]["split"] == "test"
    assert "of the split test" in run_cli("filter", "-o", "all.jsonl", cwd=tmp_path).stderr
    assert not run_cli("filter", "-o", "asked.jsonl", "--split", "test", cwd=tmp_path).stderr
