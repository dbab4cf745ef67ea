"""Turns the game's 20×18 grid of tile ids into words."""

from string import ascii_lowercase, ascii_uppercase, digits

COLUMNS, ROWS = 20, 18
TILES = slice(0xC3A0, 0xC3A0 + COLUMNS * ROWS)
CURSOR, BLACK = 0xED, 0xFF
TOP_LEFT_CORNER, BOTTOM_RIGHT_CORNER = 0x79, 0x7E

_BOX_ROW = 12
_BOX_TEXT_ROWS = (14, 16)
TEXT_BOX_START = TILES.start + _BOX_ROW * COLUMNS

_FONT_RUNS = {
    0x80: [*ascii_uppercase, *"():;[]", *ascii_lowercase, "é", "'d", "'l", "'s", "'t", "'v"],
    0xE0: ["'", "PK", "MN", "-", "'r", "'m", *"?!."],
    0xEC: [*"▷▶▼♂¥×./,♀", *digits],
}
_FONT = dict.fromkeys(range(256), " ") | {
    tile: letters for first, run in _FONT_RUNS.items() for tile, letters in enumerate(run, first)
}


def has_text_box(tiles: bytes) -> bool:
    return tiles[_BOX_ROW * COLUMNS] == TOP_LEFT_CORNER and tiles[-1] == BOTTOM_RIGHT_CORNER


def read_words(tiles: bytes) -> tuple[str, ...]:
    return tuple(text for row in range(ROWS) if (text := _read_row(tiles, row)))


def read_text_box(tiles: bytes) -> tuple[str, ...]:
    """Its lines without the blinking arrow. A menu drawn over the box is not dialogue."""
    if not has_text_box(tiles) or CURSOR in tiles[_BOX_ROW * COLUMNS :]:
        return ()
    lines = (_read_row(tiles, row).rstrip(" ▼") for row in _BOX_TEXT_ROWS)
    return tuple(line for line in lines if line)


def _read_row(tiles: bytes, row: int) -> str:
    text = tiles[row * COLUMNS : (row + 1) * COLUMNS].decode("latin-1").translate(_FONT)
    return " ".join(text.split())
