"""Shift registers: serial, loadable, with several modes, and with linear feedback."""

import random
from collections.abc import Iterator
from dataclasses import dataclass

from envs.verilog.generators.circuit import Circuit, Reset, Vector, table, value_of


@dataclass(frozen=True, slots=True)
class _Move:
    words: str
    expression: str


def draw(rng: random.Random, level: int) -> Circuit:
    width = rng.randint(4, 16)
    start, reset = rng.randrange(1, 2**width - 1), Reset.draw(rng, level)
    if level == 1:
        start = rng.choice([0, start])
    kinds = {1: [_serial], 2: [_loadable], 3: [_with_modes, _with_feedback]}
    inputs, text, rules = rng.choice(kinds[level])(rng, width)

    def long_runs(rng: random.Random) -> Iterator[Vector]:
        """Random controls would reload the register before a bit had crossed it."""
        for mode in list(range(2 ** inputs.get("mode", 1))) * 2:
            if "load" in inputs:
                yield {"load": 1, "data": value_of(rng, width)}
            wanted = {"load": 0, "enable": 1, "mode": mode}
            yield from [{name: wanted[name] for name in wanted if name in inputs}] * (width + 2)

    initial = f"{width}'h{start:x}"
    text = (
        f"q is a shift register of {width} bits. Left means towards its highest bit. {text}\n\n"
        + reset.sentence(f"sets q to {initial}")
    )
    return Circuit(
        inputs, {"q": width}, text, reset.register(f"q <= {initial}", rules), reset, long_runs
    )


_Drawn = tuple[dict[str, int], str, list[str]]


def _shifts(width: int) -> list[_Move]:
    return [
        _Move("shifts left by one, and din enters as q[0]", f"{{q[{width - 2}:0], din}}"),
        _Move(
            f"shifts right by one, and din enters as q[{width - 1}]", f"{{din, q[{width - 1}:1]}}"
        ),
    ]


def _moves(rng: random.Random, width: int) -> list[_Move]:
    n, top = rng.randint(1, 3), width - 1
    return [
        _Move(f"rotates left by {n}", f"{{q[{top - n}:0], q[{top}:{width - n}]}}"),
        _Move(f"rotates right by {n}", f"{{q[{n - 1}:0], q[{top}:{n}]}}"),
        _Move(f"shifts left by {n}, and zeros enter", f"q << {n}"),
        _Move(f"shifts right by {n}, and zeros enter", f"q >> {n}"),
        _Move(f"shifts right by {n}, and copies of q[{top}] enter", f"$signed(q) >>> {n}"),
    ]


def _serial(rng: random.Random, width: int) -> _Drawn:
    move = rng.choice(_shifts(width))
    if rng.random() < 0.5:
        return {"din": 1}, f"In every clock cycle it {move.words}.", [f"q <= {move.expression}"]
    text = f"In a clock cycle in which enable is 1, it {move.words}. Otherwise it keeps its value."
    return {"enable": 1, "din": 1}, text, [f"if (enable) q <= {move.expression}"]


def _loadable(rng: random.Random, width: int) -> _Drawn:
    move = rng.choice(_shifts(width) + _moves(rng, width))
    inputs, text, rules = _load_or(width, move)
    return inputs | ({"din": 1} if "din" in move.expression else {}), text, rules


def _load_or(width: int, move: _Move) -> _Drawn:
    text = (
        "In a clock cycle in which load is 1, it takes the value of data. Otherwise, if enable is "
        f"1, it {move.words}. Otherwise it keeps its value."
    )
    rules = ["if (load) q <= data", f"if (enable) q <= {move.expression}"]
    return {"load": 1, "enable": 1, "data": width}, text, rules


def _with_modes(rng: random.Random, width: int) -> _Drawn:
    moves = [rng.choice(_shifts(width)), *rng.sample(_moves(rng, width), 3)]
    rng.shuffle(moves)
    text = (
        "In a clock cycle in which load is 1, it takes the value of data. Otherwise, if enable is "
        "0, it keeps its value. Otherwise mode says what it does:\n\n"
        + table(["mode", "q"], ((mode, move.words) for mode, move in enumerate(moves)))
    )
    rules = ["if (load) q <= data"]
    rules += [f"if (enable && mode == {n}) q <= {move.expression}" for n, move in enumerate(moves)]
    return {"load": 1, "enable": 1, "mode": 2, "din": 1, "data": width}, text, rules


def _with_feedback(rng: random.Random, width: int) -> _Drawn:
    top = width - 1
    taps = [top, *sorted(rng.sample(range(top), rng.choice([1, 3])), reverse=True)]
    bits = [f"q[{tap}]" for tap in taps]
    if rng.random() < 0.5:
        words = f"shifts left by one, and the XOR of the old {', '.join(bits)} enters as q[0]"
        return _load_or(width, _Move(words, f"{{q[{top - 1}:0], {' ^ '.join(bits)}}}"))
    words = (
        f"shifts right by one with a zero entering, and then, if the old q[0] was 1, "
        f"has {', '.join(bits)} inverted"
    )
    mask = sum(1 << tap for tap in taps)
    return _load_or(width, _Move(words, f"(q >> 1) ^ (q[0] ? {width}'h{mask:x} : {width}'h0)"))
