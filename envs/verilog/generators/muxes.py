"""Multiplexers: plain, with gaps and an enable, by priority, and over a packed bus."""

import random
from collections.abc import Iterator

from envs.verilog.generators.circuit import Circuit, Vector, case, table


def draw(rng: random.Random, level: int) -> Circuit:
    if level < 3:
        return _by_table(rng, level)
    return rng.choice([_by_priority, _packed])(rng)


def _by_table(rng: random.Random, level: int) -> Circuit:
    width = rng.randint(1, 16) if level == 1 else rng.randint(4, 12)
    ways = rng.choice([2, 4, 4]) if level == 1 else rng.randint(3, 7)
    select_bits = (ways - 1).bit_length() if level == 1 else ways.bit_length()
    names = "abcdefg"[:ways]
    codes = sorted(rng.sample(range(2**select_bits), ways))
    chosen = list(zip(codes, rng.sample(names, ways), strict=True))
    inverted = {name for name in names if rng.random() < 0.2}
    rows = [(code, "~" * (name in inverted) + name) for code, name in chosen]
    inputs = {**dict.fromkeys(names, width), "sel": select_bits}
    text = "The circuit is a combinational multiplexer. sel chooses what appears on out"
    text += " (~ inverts every bit)" * bool(inverted) + f":\n\n{table(['sel', 'out'], rows)}"
    arms: list[tuple[object, str]] = [(code, f"out = {value}") for code, value in rows]
    if level == 1:
        return Circuit(inputs, {"out": width}, text, case("sel", arms))
    fallback, idle = rng.getrandbits(width), rng.choice([0, 2**width - 1])
    text += (
        f"\n\nFor any other sel, out is {fallback} (decimal). While enable is 0, every bit of out "
        f"is {idle & 1}, whatever sel is."
    )
    arms = [(code, f"picked = {value}") for code, value in [*rows, ("default", str(fallback))]]
    body = (
        f"logic [{width - 1}:0] picked;\n{case('sel', arms)}\n"
        f"assign out = enable ? picked : {idle};"
    )
    return Circuit(inputs | {"enable": 1}, {"out": width}, text, body)


def _by_priority(rng: random.Random) -> Circuit:
    ways, width = rng.randint(3, 6), rng.randint(2, 12)
    order = rng.sample(range(ways), ways)
    index_bits = (ways - 1).bit_length()
    text = (
        "The circuit is a combinational arbiter. request[i] is 1 when source i wants its value, "
        f"d<i>, to be sent. From highest to lowest, the priority is {', '.join(map(str, order))}. "
        "out is the value of the requesting source with the highest priority, index is its number, "
        "and valid is 1. When no source requests, all three outputs are 0."
    )
    choices = "".join(f"  request[{i}] ? {{1'b1, {index_bits}'d{i}, d{i}}} :\n" for i in order)
    inputs = {"request": ways, **{f"d{i}": width for i in range(ways)}}
    outputs = {"out": width, "index": index_bits, "valid": 1}

    def every_request(_: random.Random) -> Iterator[Vector]:
        return ({"request": request} for request in list(range(2**ways)) * 3)

    body = f"assign {{valid, index, out}} =\n{choices}  0;"
    return Circuit(inputs, outputs, text, body, directed=every_request)


def _packed(rng: random.Random) -> Circuit:
    ways, width = rng.choice([5, 6, 7, 9, 10, 11, 12, 13, 14]), rng.randint(2, 8)
    from_top, fallback = rng.random() < 0.5, rng.getrandbits(width)
    total = ways * width
    first, second = (ways - 1, ways - 2) if from_top else (0, 1)
    text = (
        f"The circuit is a combinational multiplexer. data packs {ways} fields of {width} bits. "
        f"Field 0 is data[{(first + 1) * width - 1}:{first * width}], field 1 is "
        f"data[{(second + 1) * width - 1}:{second * width}], and so on. out is field number sel, "
        f"and error is 0. If there is no such field, out is {fallback} (decimal) and error is 1."
    )
    place = f"({ways - 1} - sel)" if from_top else "sel"
    body = (
        f"assign error = sel >= {ways};\n"
        f"assign out = error ? {fallback} : data[{place} * {width} +: {width}];"
    )
    inputs = {"data": total, "sel": ways.bit_length()}
    return Circuit(inputs, {"out": width, "error": 1}, text, body)
