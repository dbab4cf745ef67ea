"""The upstream way to grade, as an oracle for honest designs, and designs to try on it."""

import random
import re
import subprocess
import tempfile
from pathlib import Path

SWAPS = [
    (r"(?<!&)&(?!&)", "|"),
    (r"(?<!\|)\|(?!\|)", "&"),
    (r"&&", "||"),
    (r"\|\|", "&&"),
    (r"\^", "|"),
    (r"~|!(?!=)", ""),
    (r"(?<![=!])==(?!=)", "!="),
    (r" \+ ", " - "),
    (r" - ", " + "),
    (r" > ", " >= "),
    (r"posedge", "negedge"),
    (r"(?<='[bhd])0", "1"),
    (r"(?<='[bhd])1", "0"),
    (r"(?<== )0\b", "1"),
    (r"(?<== )1\b", "0"),
    (r"if \(", "if (!"),
]


def split_header(design):
    end = design.index(");") + 2
    return design[:end], design[end:]


def mutants(design, count):
    """Up to `count` copies of the design with one operator or constant changed."""
    header, body = split_header(re.sub(r"//.*", "", design))
    changed = [
        header + body[: found.start()] + new + body[found.end() :]
        for pattern, new in SWAPS
        for found in re.finditer(pattern, body)
    ]
    return random.Random(design).sample(changed, min(count, len(changed)))


def with_blocking_assignments(design):
    return [design.replace("<=", "=")] if "<=" in design else []


def with_constant_outputs(design, bit):
    header, _ = split_header(re.sub(r"//.*", "", design))
    header = re.sub(r"\boutput\s+(reg|logic)\b", "output ", header)
    outputs = re.findall(r"\boutput\s+(?:wire\s*)?(?:\[.*?\]\s*)?(\w+)", header)
    return header + "".join(f" assign {name} = '{bit};" for name in outputs) + " endmodule"


def upstream_passes(problem, design):
    with tempfile.TemporaryDirectory() as folder:
        files = {"design.sv": design, "test.sv": problem.test, "ref.sv": problem.reference}
        for name, text in files.items():
            Path(folder, name).write_text(text)
        command = ["iverilog", "-g2012", "-s", "tb", "-o", "sim", *files]
        if subprocess.run(command, cwd=folder, capture_output=True).returncode:
            return False
        # CPU time, so that a busy machine changes no verdict. A killed vvp prints no tally.
        limited = ["sh", "-c", "ulimit -t 60; exec vvp -n sim"]
        ran = subprocess.run(limited, cwd=folder, capture_output=True)
        return bool(re.search(rb"^Mismatches: 0 in [1-9]", ran.stdout, re.MULTILINE))
