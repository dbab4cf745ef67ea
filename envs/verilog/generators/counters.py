"""Counters over a range: plain, with an enable and a step, or reversible and loadable."""

import random
from collections.abc import Iterator

from envs.verilog.generators.circuit import Circuit, Reset, Vector


def draw(rng: random.Random, level: int) -> Circuit:
    low = rng.choice([0, 0, 1, rng.randint(2, 20)])
    step = rng.randint(1, 3) if level == 2 else 1
    values = range(low, low + step * rng.randint(5, 60), step)
    reset = Reset.draw(rng, level)
    return _reversible(rng, values, reset) if level == 3 else _one_way(rng, values, reset, level)


def _one_way(rng: random.Random, values: range, reset: Reset, level: int) -> Circuit:
    up = rng.random() < 0.6
    first, last = (values[0], values[-1]) if up else (values[-1], values[0])
    start = first if level == 1 else rng.choice([first, rng.choice(values)])
    text = (
        f"q counts {'up' if up else 'down'} from {first} to {last} inclusive, by {values.step} "
        f"each clock cycle. After {last} it goes back to {first}."
    )
    advance = f"q <= q == {last} ? {first} : q {'+' if up else '-'} {values.step}"
    inputs, outputs, extra = {}, {"q": values[-1].bit_length()}, ""
    if level == 2:
        gated = rng.random() < 0.5
        text += (
            " It counts only when enable is 1, and otherwise keeps its value. The combinational "
            f"output last is 1 exactly when q is {last}{' and enable is 1' * gated}."
        )
        inputs, advance = {"enable": 1}, f"if (enable) {advance}"
        outputs["last"] = 1
        extra = f"\nassign last = q == {last}{' && enable' * gated};"

    def two_laps(_: random.Random) -> Iterator[Vector]:
        """The second lap waits at every value."""
        pattern = [1] * len(values) + [0, 1] * (len(values) + 2)
        return (dict.fromkeys(inputs, enable) for enable in pattern)

    text += f"\n\n{reset.sentence(f'sets q to {start}')}"
    body = reset.register(f"q <= {start}", [advance]) + extra
    return Circuit(inputs, outputs, text, body, reset, two_laps)


def _reversible(rng: random.Random, values: range, reset: Reset) -> Circuit:
    low, high, start = values[0], values[-1], rng.choice(values)
    width = (high + 1).bit_length()
    wraps, load_needs_enable = rng.random() < 0.5, rng.random() < 0.3
    ends = (
        f"Counting up from {high} gives {low}, and counting down from {low} gives {high}."
        if wraps
        else f"Counting up from {high}, or down from {low}, leaves q as it is."
    )
    text = (
        f"q is a counter that stays between {low} and {high} inclusive. In each clock cycle, the "
        "first of these rules that applies is followed:\n\n"
        f"1. If load is 1{' and enable is 1' * load_needs_enable}, q takes the value of data. If "
        "that is outside the range, q takes the nearer end of the range.\n"
        f"2. If enable is 1, q counts by one: up if up is 1, and down if it is 0. {ends}\n"
        "3. Otherwise q keeps its value.\n\n"
        f"The combinational output at_end is 1 exactly when q is {low} or {high}.\n\n"
        + reset.sentence(f"sets q to {start}")
    )
    rules = [
        f"if (load{' && enable' * load_needs_enable}) "
        f"q <= data < {low} ? {low} : data > {high} ? {high} : data",
        f"if (enable && up) q <= q == {high} ? {low if wraps else high} : q + 1",
        f"if (enable) q <= q == {low} ? {high if wraps else low} : q - 1",
    ]
    body = f"{reset.register(f'q <= {start}', rules)}\nassign at_end = q == {low} || q == {high};"

    def sweeps(rng: random.Random) -> Iterator[Vector]:
        for up in (1, 0, 1):
            yield from [{"load": 0, "enable": 1, "up": up}] * (len(values) + 2)
        for data in (low - 1, low, low + 1, high - 1, high, high + 1, 2**width - 1):
            for controls in range(8):
                yield {"load": 1, "enable": 1, "data": max(data, 0)}
                yield {"load": controls & 1, "enable": controls >> 1 & 1, "up": controls >> 2}

    inputs = {"load": 1, "enable": 1, "up": 1, "data": width}
    return Circuit(inputs, {"q": width, "at_end": 1}, text, body, reset, sweeps)
