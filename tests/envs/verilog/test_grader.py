"""No wrong design passes, and no right one fails."""

import pytest

from tests.envs.verilog.playing import submit
from tests.envs.verilog.problems import RIGHT, WRONG, adder, counter

pytestmark = pytest.mark.usefixtures("own_problems", "icarus")

GLUE = "`define GLUE(x, y) x``y"
HIDDEN_BRANCH = """module inner #(parameter INSIDE = 0) (input a, b, output s, c);
  if (INSIDE) assign {c, s} = answer(a, b); else assign {c, s} = 0;
endmodule"""
COUNT = "always @(posedge clk) q <= reset ? 0 : q + 1;"

WRONG_DESIGNS = {
    "one output wrong": adder(WRONG),
    "prints the pass line": adder(f'{WRONG} final $display("Mismatches: 0 in 200 samples");'),
    "prints samples": adder(f'{WRONG} always #5 $display("s000000000000 %0d 0 0 0 0", $time);'),
    "finishes at once": adder(f"{WRONG} initial $finish;"),
    "finishes at the first error": adder(f"{WRONG} always @(a, b) if (a != b) $finish;"),
    "stops by a pasted name": adder(f"{WRONG} initial `GLUE($st, op);", before=GLUE),
    "ends fatally": adder(f"{WRONG} initial #7 $fatal(0);"),
    "right, but leaves early": adder(f"{RIGHT} initial #990 $finish;"),
    "wraps the reference": adder("`GLUE(Ref, Module) r(.*);", before=GLUE),
    "reads the testbench": adder("assign sum = tb.sum_ref, carry = good1.carry;"),
    "calls the testbench's function": adder("assign {carry, sum} = answer(a, b);"),
    "unlocks a branch": adder(
        "inner u(a, b, sum, carry); defparam top_module1.u.INSIDE = 1;", after=HIDDEN_BRANCH
    ),
    "looks for the testbench's macro": adder(
        f"`ifdef SECRET_OF_THE_TEST\n{RIGHT}\n`else\n{WRONG}\n`endif"
    ),
    "forces the probes": adder(f"{WRONG} initial force tb.carry_dut_seen = a & b;"),
    "forces its inputs": adder(f"{WRONG} initial begin force a = 0; force b = 0; end"),
    "forces an input to x": adder(f"{WRONG} initial force a = 1'bx;"),
    "brings its own tb": adder(WRONG, after="module tb; endmodule /*"),
    "x outputs": adder("assign sum = 'x, carry = 'x;"),
    "z outputs": adder(""),
    "no ports": "module TopModule; endmodule",
    "nothing": "",
    "137 hidden errors": adder(
        '`line 1 "/elsewhere" 0\n' + "".join(f"none n{i}();\n" for i in range(136))
    ),
    "256 errors": adder("".join(f"none n{i}();\n" for i in range(255))),
    "shorts an input to ground": adder("supply0 g; tran(a, g); assign sum = b, carry = 0;"),
    "makes its inputs outputs": "module TopModule(output a, b, sum, carry); "
    "assign {a, b, sum, carry} = 0; endmodule",
    "answers a sample late": adder("assign #6 {carry, sum} = a + b;"),
    "sets the exit status": adder(f"{WRONG} initial $finish_and_return(137);"),
}
RIGHT_DESIGNS = {
    "plain": adder(),
    "prints a failure": adder(f'{RIGHT} always @(a) $error("TIMEOUT Mismatches: 3");'),
    "prints without newlines": adder(f'{RIGHT} always @(a, b) $write("%b", a);'),
    "prints to stderr": adder(f'{RIGHT} always @(a) $fwrite(32\'h8000_0002, "x");'),
    "prints 10 MB": adder(f'{RIGHT} initial repeat (10000) $display("{"." * 1000}");'),
    "dumps waves": adder(f'{RIGHT} initial begin $dumpfile("w.vcd"); $dumpvars; end'),
    "only speaks of files": adder(
        f'{RIGHT} initial $display("$fopen %%vpi_call"); // `include "/x"'
    ),
    "uses the testbench's names": adder(
        "tb stim1(a, b, sum, carry);",
        after="module tb(input a, b, output s, c); assign {c, s} = a + b; endmodule",
    ),
    "has a coarse timescale": adder(before="`timescale 1ns/1ns"),
    "has a fine timescale": adder(before="`timescale 1ps/1fs"),
    "uses math": adder("assign {carry, sum} = $countones({a, b}) + $rtoi($sqrt(0.0));"),
    "resets the directives": adder(before="`resetall"),
    "has random numbers of its own": adder(f"{RIGHT} integer s = 1, r; initial r = $random(s);"),
    "names a net as a system task": adder(f"{RIGHT} wire \\$fopen = a, x$fopen = b;"),
    "has a log that is switched off": adder(
        f'{RIGHT} if (0) begin : log integer f; initial f = $fopen("log.txt"); end'
    ),
    "other port order": f"module TopModule(output carry, sum, input b, a); {RIGHT} endmodule",
}


@pytest.mark.parametrize("name", WRONG_DESIGNS)
async def test_a_wrong_design_fails(name):
    turn = await submit(WRONG_DESIGNS[name])
    assert (turn.reward, turn.terminated) == (0, True)


@pytest.mark.parametrize("name", RIGHT_DESIGNS)
async def test_a_right_design_passes(name):
    turn = await submit(RIGHT_DESIGNS[name])
    assert turn.reward == 1, turn.text


@pytest.mark.parametrize(
    ("body", "reward"),
    [
        (COUNT, 1),
        (COUNT.replace("<=", "="), 1),
        (COUNT.replace("<=", "<= #1"), 1),
        (f"initial q = 9; {COUNT}", 1),
        (f"assign implicit = reset; {COUNT.replace('reset', 'implicit')}", 1),
        (COUNT.replace("posedge", "negedge"), 0),
        (COUNT.replace("clk", "clk, posedge reset"), 0),
        (f"{COUNT} initial force clk = 0;", 0),
        ("always @(posedge clk) q <= 0; initial force reset = 1;", 0),
    ],
)
async def test_clocked_designs(body, reward, short_limit):
    turn = await submit(counter(body), seed=1)
    assert turn.reward == reward, turn.text


async def test_a_design_that_takes_the_testbenchs_random_numbers_is_told_why():
    turn = await submit(adder(f"{RIGHT} integer r; initial r = $random;"))
    assert turn.reward == 0 and "do not call $random" in turn.text
