"""What a generator draws, and how it becomes a prompt, a reference and a testbench."""

import itertools
import random
import textwrap
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

from envs.verilog.source import REFERENCE, TOP

EXHAUSTIVE_BITS = 10
RANDOM_VECTORS = 600
_VECTORS_PER_LINE = 32

Ports = Mapping[str, int]
"""The width of each."""
Vector = Mapping[str, int]
"""A value for each input."""
Stimulus = Callable[[random.Random], Iterable[Vector]]


@dataclass(frozen=True, slots=True)
class Reset:
    asynchronous: bool = False
    active_low: bool = False

    @classmethod
    def draw(cls, rng: random.Random, level: int) -> "Reset":
        return cls(rng.random() < 0.5, rng.random() < 0.4) if level > 1 else cls()

    @property
    def name(self) -> str:
        return "a" * self.asynchronous + "reset" + "_n" * self.active_low

    def level(self, active: bool) -> int:
        return int(active != self.active_low)

    def sentence(self, effect: str) -> str:
        timing = "an asynchronous" if self.asynchronous else "a synchronous"
        polarity = "low" if self.active_low else "high"
        return (
            f"{self.name} is {timing}, active-{polarity} reset. It {effect}, and has priority "
            "over every other input. All else happens on the rising edge of clk."
        )

    def register(self, on_reset: str, rules: Sequence[str]) -> str:
        """An always block; each rule becomes an `else` branch."""
        edge = "negedge" if self.active_low else "posedge"
        events = "posedge clk" + f" or {edge} {self.name}" * self.asynchronous
        lines = [f"always @({events})", f"  if ({'!' * self.active_low}{self.name}) {on_reset};"]
        return "\n".join([*lines, *(f"  else {rule};" for rule in rules)])


@dataclass(frozen=True, slots=True)
class Circuit:
    inputs: Ports
    """Without the clock and the reset."""
    outputs: Ports
    specification: str
    body: str
    reset: Reset | None = None
    """Set for a clocked circuit."""
    directed: Stimulus | None = None
    """Vectors that reach what random ones would miss. In them, `reset: 1` means active."""

    def prompt(self) -> str:
        return f"Implement this module.\n\n{self._header(TOP)}\n\n{self.specification}\n"

    def reference(self) -> str:
        return f"{self._header(REFERENCE)}\n{textwrap.indent(self.body, '  ')}\nendmodule\n"

    def test(self, rng: random.Random) -> str:
        """A testbench in VerilogEval's form, which applies a vector at every clock edge."""
        vectors = self._clocked(rng, self.reset) if self.reset else self._combinational(rng)
        driven = self._driven()
        width = sum(driven.values())
        words = [_pack(vector, driven) for vector in vectors]
        words += words[-1:] * (-len(words) % _VECTORS_PER_LINE)
        plays = (
            "".join(f"{word:0{width}b}" for word in words[at : at + _VECTORS_PER_LINE])
            for at in range(0, len(words), _VECTORS_PER_LINE)
        )
        nets = {f"{name}_{side}": bits for name, bits in self.outputs.items() for side in _SIDES}
        shared = [f".{name}({name})" for name in ["clk"] * bool(self.reset) + list(driven)]
        ports = {
            side: ", ".join([*shared, *(f".{name}({name}_{side})" for name in self.outputs)])
            for side in _SIDES
        }
        both = {side: "{" + ", ".join(f"{o}_{side}" for o in self.outputs) + "}" for side in _SIDES}
        return _TESTBENCH.format(
            nets="\n".join(f"  logic {_range(bits)}{n};" for n, bits in (driven | nets).items()),
            ports=ports,
            both=both,
            driven="{" + ", ".join(driven) + "}",
            width=width,
            count=_VECTORS_PER_LINE,
            plays="\n".join(f"    play({len(bits)}'h{int(bits, 2):x});" for bits in plays),
        )

    def _driven(self) -> dict[str, int]:
        return {**({self.reset.name: 1} if self.reset else {}), **self.inputs}

    def _header(self, module: str) -> str:
        inputs = ({"clk": 1} if self.reset else {}) | self._driven()
        ports = [f"  input {_range(bits)}{name}" for name, bits in inputs.items()]
        ports += [f"  output logic {_range(bits)}{name}" for name, bits in self.outputs.items()]
        return f"module {module} (\n" + ",\n".join(ports) + "\n);"

    def _random(self, rng: random.Random) -> dict[str, int]:
        return {name: value_of(rng, bits) for name, bits in self.inputs.items()}

    def _combinational(self, rng: random.Random) -> list[Vector]:
        if sum(self.inputs.values()) <= EXHAUSTIVE_BITS:
            every = itertools.product(*(range(2**bits) for bits in self.inputs.values()))
            vectors: list[Vector] = [dict(zip(self.inputs, row, strict=True)) for row in every]
            # Several times in new orders, so that a latch shows.
            vectors *= max(1, 256 // len(vectors))
        else:
            vectors = [self._random(rng) for _ in range(RANDOM_VECTORS)]
            vectors += [self._random(rng) | {**some} for some in self._directed(rng)]
        rng.shuffle(vectors)
        return vectors

    def _clocked(self, rng: random.Random, reset: Reset) -> list[Vector]:
        """Each cycle has the vector that its rising edge takes, then noise that it must ignore."""
        cycles = [({"reset": 1}, False) for _ in range(2)]
        cycles += [({**some}, False) for some in self._directed(rng)]
        cycles += [({"reset": int(rng.random() < 0.06)}, rng.random() < 0.05) for _ in range(200)]
        vectors: list[Vector] = []
        for some, glitch in cycles:
            level = reset.level(bool(some.pop("reset", 0)))
            vectors.append(self._random(rng) | some | {reset.name: level})
            vectors.append(self._random(rng) | {reset.name: reset.level(glitch)})
        return vectors

    def _directed(self, rng: random.Random) -> Iterable[Vector]:
        return self.directed(rng) if self.directed else ()


def value_of(rng: random.Random, bits: int) -> int:
    return rng.choice(corners(bits)) if bits > 3 and rng.random() < 0.2 else rng.getrandbits(bits)


def corners(bits: int) -> list[int]:
    top, sign = 2**bits - 1, 2 ** (bits - 1)
    return [0, 1, sign - 1, sign, sign + 1, top - 1, top]


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    cells = [list(header), *([str(cell) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    lines = (" | ".join(map(str.ljust, row, widths)).rstrip() for row in cells)
    return "\n".join(f"  {line}" for line in lines)


def case(selector: str, arms: Iterable[tuple[object, str]]) -> str:
    lines = "".join(f"    {label}: {statement};\n" for label, statement in arms)
    return f"always @(*)\n  case ({selector})\n{lines}  endcase"


def _range(bits: int) -> str:
    return f"[{bits - 1}:0] " if bits > 1 else ""


def _pack(vector: Vector, ports: Ports) -> int:
    word = 0
    for name, bits in ports.items():
        word = word << bits | vector[name]
    return word


_SIDES = ("ref", "dut")
# Sampling starts after the first rising edge, which resets a clocked circuit.
_TESTBENCH = """`timescale 1ps/1ps
module tb;
  reg clk = 0;
  always #5 clk = ~clk;
{nets}

  RefModule expected ({ports[ref]});
  TopModule actual ({ports[dut]});

  task play(input [{count} * {width} - 1:0] vectors);
    for (int i = {count} - 1; i >= 0; i = i - 1) begin
      {driven} <= vectors[i * {width} +: {width}];
      @(clk);
    end
  endtask

  initial begin
    #1;
{plays}
    #1 $finish;
  end

  typedef struct packed {{ int errors; int clocks; }} tally_t;
  tally_t tally = 0;
  wire tb_match;
  assign tb_match = {both[ref]} === ({both[ref]} ^ {both[dut]} ^ {both[ref]});
  always @(clk)
    if ($time >= 10) begin
      tally.clocks++;
      if (!tb_match) tally.errors++;
    end
  final $display("Mismatches: %0d in %0d samples", tally.errors, tally.clocks);
endmodule
"""
