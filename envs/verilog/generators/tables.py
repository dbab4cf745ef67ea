"""Boolean functions, given as a truth table, a Karnaugh map, or minterms or maxterms."""

import random

from envs.verilog.generators.circuit import Circuit, table

_GRAY = ("00", "01", "11", "10")


def draw(rng: random.Random, level: int) -> Circuit:
    names = "abcde"[: level + 2]
    outputs = ("f", "g") if level == 3 else ("f",)
    columns = {name: _column(rng, len(names), dont_cares=level == 3) for name in outputs}
    forms = {1: [_as_table], 2: [_as_table, _as_map, _as_terms], 3: [_as_table, _as_terms]}
    text = rng.choice(forms[level])(rng, names, columns)
    index = "{" + ", ".join(names) + "}"
    body = "\n".join(
        f"wire [{len(column) - 1}:0] {name}_table = {len(column)}'b{column[::-1]};\n"
        f"assign {name} = {name}_table[{index}];"
        for name, column in columns.items()
    )
    specification = f"The circuit is combinational. {text}"
    return Circuit(dict.fromkeys(names, 1), dict.fromkeys(outputs, 1), specification, body)


def _column(rng: random.Random, inputs: int, *, dont_cares: bool) -> str:
    """The output for each row. It is never constant."""
    rows = 2**inputs
    ones = rng.randint(rows // 4, 3 * rows // 4 - 1)
    free = rng.randint(2, 5) if dont_cares else 0
    values = list("1" * ones + "x" * free + "0" * (rows - ones - free))
    rng.shuffle(values)
    return "".join(values)


def _as_table(rng: random.Random, names: str, columns: dict[str, str]) -> str:
    rows = [
        list(f"{row:0{len(names)}b}") + [column[row] for column in columns.values()]
        for row in range(2 ** len(names))
    ]
    if len(names) > 3 and rng.random() < 0.3:
        rng.shuffle(rows)
    free = any("x" in column for column in columns.values())
    note = " An x means that either value is right." * free
    return f"It has this truth table.{note}\n\n{table([*names, *columns], rows)}"


def _as_map(rng: random.Random, names: str, columns: dict[str, str]) -> str:
    order = rng.sample(names, len(names)) if rng.random() < 0.5 else list(names)
    down, across = "".join(order[:2]), "".join(order[2:])

    def cell(row: str, column: str) -> str:
        bits = dict(zip(order, row + column, strict=True))
        return columns["f"][int("".join(bits[name] for name in names), 2)]

    header = ["", *(f"{across}={column}" for column in _GRAY)]
    rows = [(f"{down}={row}", *(cell(row, column) for column in _GRAY)) for row in _GRAY]
    return f"This Karnaugh map gives f.\n\n{table(header, rows)}"


def _as_terms(rng: random.Random, names: str, columns: dict[str, str]) -> str:
    lines = [f"Read {{{', '.join(names)}}} as a binary number n, with a as its highest bit."]
    for name, column in columns.items():
        listed, other = rng.choice([("1", "0"), ("0", "1")])
        free = f" It may be either when n is one of {_rows(column, 'x')}." * ("x" in column)
        lines.append(
            f"{name} is {listed} when n is one of {_rows(column, listed)}.{free} "
            f"Otherwise it is {other}."
        )
    return "\n".join(lines)


def _rows(column: str, value: str) -> str:
    return ", ".join(str(row) for row, bit in enumerate(column) if bit == value)
