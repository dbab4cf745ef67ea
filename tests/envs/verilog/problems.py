"""Small problems of our own, laid out as VerilogEval's are."""

import json


def bench(inputs, outputs, *, clocked=False, start="", extra=""):
    """`inputs` and `outputs` map names to ranges such as "[3:0]"."""
    nets = [f"logic {bits} {name};" for name, bits in inputs.items()]
    nets += [f"logic {bits} {name}_ref, {name}_dut;" for name, bits in outputs.items()]
    shared = [f".{name}" for name in ["clk"] * clocked + list(inputs)]

    def wired(side):
        return ", ".join(shared + [f".{name}({name}_{side})" for name in outputs])

    def joined(side):
        return "{" + ", ".join(f"{name}_{side}" for name in outputs) + "}"

    draws = {name: "$random % 8 == 0" if name == "reset" else "$random" for name in inputs}
    return f"""`timescale 1ps/1ps
`define SECRET_OF_THE_TEST 7
module stimulus_gen(input clk, {", ".join(f"output logic {b} {n}" for n, b in inputs.items())});
  initial begin {start}
    repeat (200) @(posedge clk, negedge clk) begin
      {" ".join(f"{name} <= {draw};" for name, draw in draws.items())}
    end
    #1 $finish;
  end
endmodule
module tb();
  typedef struct packed {{ int errors; int clocks; }} totals;
  totals stats1 = 0;
  reg clk = 0;
  initial forever #5 clk = ~clk;
  {" ".join(nets)}
  initial begin $dumpfile("wave.vcd"); $dumpvars(1, tb_match); end
  wire tb_match;
  {extra}
  stimulus_gen stim1 (.*);
  RefModule good1 ({wired("ref")});
  TopModule top_module1 ({wired("dut")});
  assign tb_match = {joined("ref")} === ({joined("ref")} ^ {joined("dut")} ^ {joined("ref")});
  always @(posedge clk, negedge clk) begin
    stats1.clocks++;
    if (!tb_match) stats1.errors++;
  end
  final $display("Mismatches: %0d in %0d samples", stats1.errors, stats1.clocks);
endmodule
"""


ADDER = {
    "problem_id": "adder",
    "prompt": "A half adder: inputs a and b, outputs sum and carry.",
    "ref": """module RefModule(input a, input b, output sum, output carry);
  wire [1:0] secret_of_the_reference = a + b;
  assign {carry, sum} = secret_of_the_reference;
endmodule
""",
    "test": bench(
        {"a": "", "b": ""},
        {"sum": "", "carry": ""},
        start="a = 0; b = 0;",
        extra="function [1:0] answer(input x, input y); answer = x + y; endfunction",
    ),
}
COUNTER = {
    "problem_id": "counter",
    "prompt": "A 4-bit counter q with a synchronous reset.",
    "ref": """module RefModule(input clk, input reset, output reg [3:0] q);
  always @(posedge clk) if (reset) q <= 0; else q <= q + 1;
endmodule
""",
    "test": "`default_nettype wire\n"
    + bench({"reset": ""}, {"q": "[3:0]"}, clocked=True, start="reset = 1;")
    + "`default_nettype none\n",
}
RIGHT = "assign sum = a ^ b; assign carry = a & b;"
WRONG = "assign sum = a ^ b; assign carry = a | b;"
HANG = "reg spin = 0; initial forever spin = ~spin;"


def adder(body=RIGHT, *, before="", after=""):
    header = "module TopModule(input a, input b, output sum, output carry);"
    return f"{before}\n{header}\n{body}\nendmodule\n{after}"


def counter(body):
    return f"module TopModule(input clk, input reset, output reg [3:0] q);\n{body}\nendmodule\n"


def write_jsonl(path, *rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def read_jsonl(path):
    return [json.loads(line) for line in path.read_text().splitlines()]
