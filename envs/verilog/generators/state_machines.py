"""State machines: Moore and Mealy machines from a table, and sequence detectors from a pattern."""

import itertools
import random
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from envs.verilog.generators.circuit import Circuit, Reset, Vector, case, table

_NAMES = "ABCDEFGH"
Word = tuple[int, ...]


@dataclass(frozen=True, slots=True)
class _Machine:
    """`following[state][input]` and `output[state][input]`."""

    following: Sequence[Sequence[int]]
    output: Sequence[Sequence[int]]
    start: int

    @property
    def symbols(self) -> range:
        return range(len(self.following[0]))

    def paths(self, origin: int) -> dict[int, Word]:
        """A shortest input word to each state that can be reached."""
        found: dict[int, Word] = {origin: ()}
        queue = deque([origin])
        while queue:
            state = queue.popleft()
            for symbol, target in enumerate(self.following[state]):
                if target not in found:
                    found[target] = (*found[state], symbol)
                    queue.append(target)
        return found

    def separator(self, one: int, other: int) -> Word | None:
        """A shortest input word on which the two states give different outputs."""
        queue: deque[tuple[int, int, Word]] = deque([(one, other, ())])
        seen = {(one, other)}
        while queue:
            left, right, word = queue.popleft()
            for symbol in self.symbols:
                if self.output[left][symbol] != self.output[right][symbol]:
                    return (*word, symbol)
                pair = self.following[left][symbol], self.following[right][symbol]
                if pair not in seen:
                    seen.add(pair)
                    queue.append((*pair, (*word, symbol)))
        return None

    def is_sound(self) -> bool:
        """Every state can reach every other, and no two behave alike."""
        states = range(len(self.following))
        connected = all(len(self.paths(state)) == len(states) for state in states)
        return connected and all(
            self.separator(*pair) for pair in itertools.combinations(states, 2)
        )

    def tour(self, _: random.Random) -> Iterator[Vector]:
        """Take every transition and tell where it leads; then interrupt it with a reset."""
        for state, path in self.paths(self.start).items():
            for symbol, target in enumerate(self.following[state]):
                checks = {self.separator(target, other) for other in range(len(self.following))}
                for check in sorted(word for word in checks if word):
                    yield {"reset": 1}
                    yield from ({"in": value} for value in (*path, symbol, *check))
                # A random reset would seldom meet the rare state in which its timing shows.
                yield {"reset": 1}
                yield from ({"in": value} for value in path)
                yield {"reset": 1, "in": symbol}
                yield from ({"in": value} for value in self.separator(self.start, target) or ())


def draw(rng: random.Random, level: int) -> Circuit:
    mealy = level > 1 and rng.random() < 0.5
    if level == 2 and rng.random() < 0.5:
        machine, text = _detector(rng, mealy)
        effect = "makes the circuit forget all that it has received"
    else:
        machine = _random_machine(rng, level, mealy)
        text, effect = _as_table(rng, machine, mealy), f"sets the state to {_NAMES[machine.start]}"
    reset, bits = Reset.draw(rng, level), 2 if level == 3 else 1
    arms: list[tuple[object, str]] = [
        (
            f"{{3'd{state}, {bits}'d{symbol}}}",
            f"{{following, out}} = {{3'd{target}, {bits}'d{machine.output[state][symbol]}}}",
        )
        for state, targets in enumerate(machine.following)
        for symbol, target in enumerate(targets)
    ]
    arms.append(("default", "{following, out} = 'x"))
    register = reset.register(f"state <= {machine.start}", ["state <= following"])
    body = f"logic [2:0] state, following;\n{case('{state, in}', arms)}\n{register}"
    text += f"\n\n{reset.sentence(effect)}"
    return Circuit({"in": bits}, {"out": bits}, text, body, reset, machine.tour)


def _random_machine(rng: random.Random, level: int, mealy: bool) -> _Machine:
    count = rng.randint(*{1: (3, 4), 2: (4, 6), 3: (5, 7)}[level])
    symbols = 4 if level == 3 else 2
    while True:
        following = [[rng.randrange(count) for _ in range(symbols)] for _ in range(count)]
        output = [[rng.randrange(symbols) for _ in range(symbols)] for _ in range(count)]
        if not mealy:
            output = [row[:1] * symbols for row in output]
        machine = _Machine(following, output, rng.randrange(count) if level > 1 else 0)
        if machine.is_sound():
            return machine


def _as_table(rng: random.Random, machine: _Machine, mealy: bool) -> str:
    kind = (
        "a Mealy machine: out depends on the present state and, combinationally, on in"
        if mealy
        else "a Moore machine: out depends on the present state alone"
    )
    named = list(zip(_NAMES, machine.following, machine.output, strict=False))
    if rng.random() < 0.5:
        rows = [
            (name, symbol, _NAMES[target], outputs[symbol])
            for name, targets, outputs in named
            for symbol, target in enumerate(targets)
        ]
        drawn = table(["state", "in", "next state", "out"], rows)
    else:
        drawn = "\n".join(
            f"  {name} --in={symbol} (out={outputs[symbol]})--> {_NAMES[target]}"
            if mealy
            else f"  {name} (out={outputs[symbol]}) --in={symbol}--> {_NAMES[target]}"
            for name, targets, outputs in named
            for symbol, target in enumerate(targets)
        )
    return f"The circuit is {kind}. Values are decimal.\n\n{drawn}"


def _detector(rng: random.Random, mealy: bool) -> tuple[_Machine, str]:
    pattern = "".join(rng.choice("01") for _ in range(rng.randint(3, 6)))
    full, overlaps = len(pattern), rng.random() < 0.5

    def matched(bits: str, most: int) -> int:
        return max(n for n in range(most + 1) if bits.endswith(pattern[:n]))

    # A state is the number of the pattern's bits that have just been received.
    following, output = [], []
    for state in range(full if mealy else full + 1):
        past = pattern[:state] if overlaps or state < full else ""
        targets = [matched(past + bit, full) for bit in "01"]
        output.append([int((target if mealy else state) == full) for target in targets])
        restart = matched(pattern, full - 1) if overlaps else 0
        following.append([restart if mealy and target == full else target for target in targets])
    timing = (
        "out is combinational: it is 1 exactly when the bits received so far, followed by the "
        "present value of in, complete a match."
        if mealy
        else "out is 1 for the one clock cycle that follows the edge at which a match was "
        "completed, and does not depend on the present value of in."
    )
    reuse = "Matches may overlap." if overlaps else "No bit of one match counts towards the next."
    text = (
        f"The circuit receives one bit on in at each rising edge of clk, and looks for the pattern "
        f"{pattern}, leftmost bit first. {reuse} {timing}"
    )
    return _Machine(following, output, 0), text
