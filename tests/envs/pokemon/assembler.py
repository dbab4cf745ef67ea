"""Assembles the few Game Boy instructions that the tiny game needs."""

import re

OPCODES = {
    "nop": 0x00, "ld bc,nn": 0x01, "dec b": 0x05, "ld b,n": 0x06, "dec bc": 0x0B, "ld c,n": 0x0E,
    "ld (de),a": 0x12, "ld a,(de)": 0x1A, "ld hl,nn": 0x21, "ld (hl+),a": 0x22, "inc hl": 0x23,
    "daa": 0x27, "ld a,(hl+)": 0x2A, "cpl": 0x2F, "ld sp,nn": 0x31, "ld (hl-),a": 0x32,
    "inc (hl)": 0x34, "dec (hl)": 0x35, "ld (hl),n": 0x36, "dec a": 0x3D, "ld a,n": 0x3E,
    "ld b,a": 0x47, "ld c,a": 0x4F, "ld d,a": 0x57, "ld e,a": 0x5F, "halt": 0x76,
    "ld (hl),a": 0x77, "ld a,b": 0x78, "ld a,c": 0x79, "ld a,h": 0x7C, "ld a,l": 0x7D,
    "ld a,(hl)": 0x7E, "xor a": 0xAF, "or b": 0xB0, "or c": 0xB1, "or a": 0xB7, "cp c": 0xB9,
    "cp (hl)": 0xBE, "ret nz": 0xC0, "jp nz,nn": 0xC2, "jp nn": 0xC3, "call nz,nn": 0xC4,
    "add n": 0xC6, "ret z": 0xC8, "ret": 0xC9, "jp z,nn": 0xCA, "call nn": 0xCD, "adc n": 0xCE,
    "reti": 0xD9, "and n": 0xE6, "ld (nn),a": 0xEA, "di": 0xF3, "ld a,(nn)": 0xFA, "ei": 0xFB,
    "cp n": 0xFE, "rlca": 0x07,
}  # fmt: skip
_OPERAND = re.compile(r"\$[0-9A-F]+|\b\d+\b|\b[A-Z][A-Z_]+\b")


def assemble(source, origin, symbols):
    """Statements end at a line's end or a `;`. Labels and symbols are in capitals."""
    symbols = dict(symbols)
    instructions, address = [], origin
    for statement in re.split(r"[;\n]", re.sub(r"#.*", "", source)):
        statement = statement.strip()
        if statement.endswith(":"):
            symbols[statement[:-1]] = address
        elif statement:
            opcode, operand, width = _encode(statement)
            instructions.append((opcode, operand, width))
            address += 1 + width
    return b"".join(
        bytes([opcode]) + _value(operand, symbols).to_bytes(width, "little")
        for opcode, operand, width in instructions
    )


def _encode(statement):
    operand = _OPERAND.search(statement)
    if operand is None:
        return OPCODES[statement], "0", 0
    if (short := _OPERAND.sub("n", statement)) in OPCODES:
        return OPCODES[short], operand[0], 1
    return OPCODES[_OPERAND.sub("nn", statement)], operand[0], 2


def _value(operand, symbols):
    if operand.startswith("$"):
        return int(operand[1:], 16)
    return int(operand) if operand.isdigit() else symbols[operand]
