"""What may be written, and which files make the design."""

import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from envs.verilog.workspace import Sources, with_file
from taskapps import InvalidCall
from tests.envs.verilog.playing import play, start, submit, write
from tests.envs.verilog.problems import WRONG, adder

pytestmark = pytest.mark.usefixtures("own_problems")

HALF = "module half(input x, y, output s, c); assign {c, s} = x + y; endmodule"


@pytest.mark.parametrize(
    ("path", "content", "told"),
    [
        *(
            (path, "", "inside the workspace")
            for path in ("../x.v", "/tmp/x.v", "a/../../x.v", "", "-o.v", "a b.v", "a\\b.v", "a\0")
        ),
        ("x" * 101, "", "100 characters"),
        ("a/b/c/d/e.v", "", "4 levels"),
        ("TopModule.v/x.v", "", "a file and a folder"),
        pytest.param("x.v", "é" * 70_000, "131072", id="huge"),
        ("x.v", "a\0b", "U+0000"),
        ("x.v", "\x1b[0m", "must be text"),
    ],
)
async def test_bad_input_names_the_limit_and_the_episode_goes_on(path, content, told):
    async with await start() as episode:
        await write(episode, adder())
        turn = await play(episode, "write_file", path=path, content=content)
        assert turn.invalid and told in turn.text and not turn.terminated
        assert turn.observation["files"] == {"TopModule.v": adder()}


@pytest.mark.parametrize(("size", "fit", "told"), [(1, 31, "is 32"), (131_072, 3, "524288")])
async def test_the_workspace_is_bounded(size, fit, told):
    async with await start() as episode:
        for number in range(fit):
            await write(episode, " " * size, f"{number}.v")
        assert told in (await play(episode, "write_file", path="x.v", content=" " * size)).text
        await write(episode, adder())
        assert (await play(episode, "submit")).reward == 1


@given(st.text("aA./\\-_ \n~", max_size=12), st.text(max_size=20))
def test_a_stored_path_never_leaves_the_workspace(path, content):
    try:
        stored, _ = with_file({}, path, content)
    except InvalidCall:
        return
    assert not stored.startswith(("/", "-")) and not {"..", ".", ""} & set(stored.split("/"))


@pytest.mark.parametrize(
    "files",
    [
        {"TopModule.v": "\ufeff" + adder().replace("\n", "\r\n")},
        {"TopModule.v": adder().strip() + " // no newline"},
        {"topmodule.V": adder()},
        {"./rtl/design.sv": adder()},
        {"TopModule.v": adder("half h(a, b, sum, carry);"), "lib/half.v": HALF},
        {"TopModule.v": adder(), "draft.v": adder(WRONG), "tb.v": "module broken; TopModule"},
        {"TopModule.v": adder("half h(a, b, sum, carry);", after=HALF), "half.v": HALF},
        {"TopModule.v": adder("half h(a, b, sum, carry);", before='`include "h.v"'), "h.v": HALF},
        {"TopModule.v": adder("assign {carry, sum} = `ADD;"), "z.v": "`define ADD a + b"},
        {
            "rtl/top.v": adder("assign {carry, sum} = `ADD;", before='`include "z.vh"'),
            "rtl/z.vh": "`define ADD a + b",
        },
        {
            "TopModule.v": adder("import z::*; assign {carry, sum} = a + b + ZERO;"),
            "z.sv": "package z; localparam ZERO = 0; endpackage",
        },
        {
            "TopModule.v": adder("pair p; assign p = a + b; assign {carry, sum} = p;"),
            "z.sv": "typedef logic [1:0] pair;",
        },
        {"TopModule.v": adder(), "notes.txt": "module TopModule is done"},
    ],
)
async def test_the_design_is_found_however_it_is_laid_out(files, icarus):
    turn = await submit("", files=files)
    assert turn.reward == 1, turn.text


@pytest.mark.parametrize("unit", ["/* ", '"\\', "module ", '`include "', "`define ", " "])
def test_reading_a_file_takes_linear_time(unit):
    started = time.process_time()
    Sources({"TopModule.v": unit * (2**19 // len(unit))}).design()
    assert time.process_time() - started < 5  # quadratic would be minutes
