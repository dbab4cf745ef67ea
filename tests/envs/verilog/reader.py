"""Solves a generated task from its prompt alone, sharing no code with the generators.

So a prompt that leaves something out, or says other than its reference does, fails a test.
"""

import re


def solve(family, prompt):
    header = re.search(r"module TopModule.*?\);", prompt, re.DOTALL)[0]
    ports = re.findall(r"(?:input|logic) (?:\[(\d+):0\] )?(\w+)", header)
    widths = {name: int(top or 0) + 1 for top, name in ports}
    return f"{header}\n{globals()[family](prompt.partition(header)[2], widths)}\nendmodule"


def find(pattern, text):
    found = re.search(pattern, text)
    return found and (found[1] if found.re.groups == 1 else found.groups())


def rows(text):
    return [[cell.strip() for cell in line.split("|")] for line in text.splitlines() if "|" in line]


def clocked(text, on_reset, otherwise):
    name, timing, polarity = find(r"(\w+) is an? (\w+), active-(\w+) reset", text)
    edge = f", {'pos' if polarity == 'high' else 'neg'}edge {name}" * (timing == "asynchronous")
    active = f"{name} == {int(polarity == 'high')}"
    return f"always @(posedge clk{edge}) if ({active}) {on_reset} else begin {otherwise} end\n"


def truth_table(text, widths):
    inputs, ones = [name for name in widths if name < "f"], {"f": [], "g": []}
    if "Karnaugh" in text:
        (_, *columns), *lines = rows(text)
        for row, *cells in lines:
            for column in (c for c, cell in zip(columns, cells, strict=True) if cell == "1"):
                (down, high), (across, low) = row.split("="), column.split("=")
                ones["f"].append(f"{{{', '.join(down + across)}}} == 'b{high}{low}")
    elif "truth table" in text:
        names, *lines = rows(text)
        for line in lines:
            for name in (
                n for n, cell in zip(names, line, strict=True) if n in ones and cell == "1"
            ):
                ones[name].append(f"n == 'b{''.join(line[: len(inputs)])}")
    for name, value, listed in re.findall(r"(\w) is (\d) when n is one of ([\d, ]+)", text):
        ones[name] = [f"({' || '.join(f'n == {n}' for n in listed.split(','))}) == {value}"]
    sums = "".join(
        f"assign {name} = {' || '.join(terms)};" for name, terms in ones.items() if terms
    )
    return f"wire [4:0] n = {{{', '.join(inputs)}}}; {sums}"


def mux(text, widths):
    if "arbiter" in text:
        order = find(r"priority is ([\d, ]+)", text).split(", ")
        steps = (f"if (request[{i}]) begin out = d{i}; index = {i}; end" for i in reversed(order))
        return f"assign valid = |request; always @* begin out = 0; index = 0; {' '.join(steps)} end"
    if "packs" in text:
        first, second = (int(find(rf"ield {n} is data\[\d+:(\d+)", text)) for n in (0, 1))
        fields = range(int(find(r"packs (\d+)", text)))
        arms = "".join(f"{n}: out = data >> {first + n * (second - first)};" for n in fields)
        other = find(r"out is (\d+) \(", text)
        arms += f"default: begin out = {other}; error = 1; end"
        return f"always @* begin error = 0; case (sel) {arms} endcase end"
    choice = "".join(f"sel == {code} ? {value} : " for code, value in rows(text)[1:])
    idle = f"!enable ? '{find(r'bit of out is (.)', text)} : " if "enable" in widths else ""
    other = find(r"out is (\d+) \(", text) or 0
    return f"assign out = {idle}{choice}{other};"


def operation(words):
    """Over the integers A and B (unsigned), and SA and SB (signed)."""
    for phrase, expression in {
        "larger of": "A < B ? B : A",
        "smaller of": "A < B ? A : B",
        "absolute": "A - B < 0 ? B - A : A - B",
        "mean": "(A + B) / 2",
        "sum is larger": "A + B > TOP ? TOP : A + B",
        "or 0 if": "A - B < 0 ? 0 : A - B",
        "AND": "A & B",
        "XOR": "A ^ B",
        "NOR": "~A & ~B",
        "shifted left": "A * 2 ** (B % 4)",
        "shifted right": "SA >>> B % 4",
        "less than": "SA < SB",
    }.items():
        if phrase in words:
            return expression.replace("TOP", find(r"or (\d+) if", words) or "")
    for word, sign in {"plus": "+", "minus": "-", "times": "*", ",": "", "(0 or 1)": ""}.items():
        words = words.replace(word, sign)
    return words.upper()


def arithmetic(text, widths):
    numbers = "wire signed [31:0] A = a, B = b, SA = $signed(a), SB = $signed(b);"
    if "ALU" in text:
        arms = "".join(f"{code}: y = {operation(words)};" for code, words in rows(text)[1:])
        return f"{numbers} always @* begin y = 0; case (op) {arms} endcase zero = !y; end"
    if "overflow" not in widths:
        return f"{numbers} assign y = {operation(find(r'y is (.*?)[.] Work', text))};"
    exact = operation(find(r"result is (.*?)\. If", text))
    exact = re.sub(r"\b[AB]", r"S\g<0>", exact) if "two's" in text else exact
    low, high = find(r"between (\S+) and (\S+)", text)
    flag, meaning = find(r"(\w+) is 1 exactly when (.*)\.", text)
    test = "E < 0" if "below" in meaning else "$countones(y) % 2" if "odd" in meaning else "!y"
    clamp = f"if (E > {high}) y = {high}; if (E < {low}) y = {low};" * ("nearer" in text)
    carry = "wire signed [31:0] CIN = cin;" * ("cin" in widths)
    return f"""{numbers} {carry} wire signed [31:0] E = {exact}; assign {flag} = {test};
        always @* begin y = E; overflow = !(E >= {low} && E <= {high}); {clamp} end"""


def counter(text, widths):
    on_reset = f"q <= {find(r'sets q to ([0-9]+)', text)};"
    if "load" in widths:
        low, high = find(r"between (\d+) and (\d+)", text)
        over, under = (low, high) if "gives" in text else (high, low)
        load = "load & enable" if "load is 1 and" in text else "load"
        step = f"""if ({load}) begin n = data;
              if (n < {low}) n = {low}; if (n > {high}) n = {high}; end
            else begin n = q; if (enable) n = up ? n + 1 : n - 1;
              if (n > {high}) n = {over}; else if (n < {low}) n = {under}; end q <= n;"""
        first, second = find(r"when q is (\d+) or (\d+)", text)
        flag = f"assign at_end = q == {first} | q == {second};"
        return f"int n; {flag} {clocked(text, on_reset, step)}"
    way, first, last, by = find(r"counts (\w+) from (\d+) to (\d+) inclusive, by (\d+)", text)
    step = f"if (q != {last}) q <= q + {by if way == 'up' else '-' + by}; else q <= {first};"
    if "enable" not in widths:
        return clocked(text, on_reset, step)
    value, gated = find(r"exactly when q is (\d+)( and enable)?", text)
    flag = f"assign last = q == {value} & {'enable' if gated else 1};"
    return flag + clocked(text, on_reset, f"if (enable) begin {step} end")


def move(words, width):
    """Statements that work out q bit by bit."""
    by = int(find(r"by (\d)", words) or 1) * (1 if "left" in words else -1)
    taps = re.findall(
        r"q\[\d+\]", find(r"(?:of the old|has) (.*) (?:enters|inverted)", words) or ""
    )
    entering = (
        "din" if "din" in words
        else f"q[{width - 1}]" if "copies" in words
        else "^".join(taps) if "XOR" in words
        else "0"
    )  # fmt: skip
    statements = ""
    for bit in range(width):
        inside = 0 <= bit - by < width or "rotates" in words
        value = f"q[{(bit - by) % width}]" if inside else entering
        inverted = "inverted" in words and f"q[{bit}]" in taps
        statements += f"q[{bit}] <= {value}{' ^ q[0]' * inverted};"
    return f"begin {statements} end "


def shift_register(text, widths):
    if "mode" in widths:
        arms = "".join(f"{mode}: {move(words, widths['q'])}" for mode, words in rows(text)[1:])
        step = f"case (mode) {arms} endcase"
    else:
        step = move(find(r"it ((?:shifts|rotates).*?)\.", text), widths["q"])
    step = (
        "if (load) q <= data; else " * ("load" in widths)
        + "if (enable) " * ("enable" in widths)
        + step
    )
    return clocked(text, f"q <= {find(r'sets q to (.*?),', text)};", step)


def state_machine(text, widths):
    if pattern := find(r"pattern (\d+)", text):
        # A 2 stands for a bit that was never received.
        past = [f"h{n}" for n in range(len(pattern) - 1)]
        match = " && ".join(
            f"{at} == {bit}" for at, bit in zip([*past, "in"], pattern, strict=True)
        )
        shift = "".join(f"{at} <= {new};" for at, new in zip(past, [*past[1:], "in"], strict=True))
        forget = "".join(f"{at} <= 2;" for at in past)
        step = f"{shift} hit <= match;" + f"if (match) begin {forget} end" * ("No bit" in text)
        out = "match" if "combinational" in text else "hit"
        declared = (
            f"reg [1:0] {', '.join(past)}; reg hit; wire match = {match}; assign out = {out};"
        )
        return declared + clocked(text, f"begin {forget} hit <= 0; end", step)
    edges = rows(text)[1:] or [
        (line[0], find(r"in=(\d)", line), line[-1], find(r"out=(\d)", line))
        for line in map(str.strip, text.splitlines())
        if "-->" in line
    ]
    step = "".join(f'if (s == "{at}" && in == {i}) s <= "{to}";' for at, i, to, _ in edges)
    moore = "Moore" in text
    out = "".join(
        f's == "{at}" && {1 if moore else f"in == {i}"} ? {o} : ' for at, i, _, o in edges
    )
    start = find(r"state to (\w)", text)
    return f"reg [7:0] s; assign out = {out} 0;" + clocked(text, f's <= "{start}";', step)
