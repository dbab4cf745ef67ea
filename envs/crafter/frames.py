"""Pictures of a game. At 64 pixels they are the stock game's, pixel for pixel."""

import copy
import io
from functools import cache, lru_cache
from typing import Any

import crafter
import numpy as np
from crafter import constants, engine
from numpy.typing import NDArray
from PIL import Image

from envs.crafter.game import VIEW, Game
from taskapps import Frame

DEFAULT_SIZE = 64
MIN_SIZE = 18  # below it, a digit of the inventory would have no pixels
MAX_SIZE = 1024

_ITEM_ROWS = 2


def pixels(game: Game, size: int) -> NDArray[np.uint8]:
    """Rows of RGB values."""
    picture: NDArray[np.uint8] = _Camera(game, size).render()
    return picture


def draw(game: Game, size: int) -> Frame:
    file = io.BytesIO()
    Image.fromarray(pixels(game, size)).save(file, "PNG")
    return Frame(file.getvalue())


@cache
def original_textures() -> Any:
    return engine.Textures(constants.root / "assets")


@lru_cache(4)
def _textures(size: int) -> Any:
    """A set for each size, because the stock class keeps every scaled texture for good."""
    textures = copy.copy(original_textures())
    textures._textures = dict(textures._textures)
    return textures


@lru_cache(4)
def _vignette(width: int, height: int, spread: float) -> NDArray[np.float64]:
    from_centre = np.linspace(-1, 1, width)[:, None] ** 2 + np.linspace(-1, 1, height) ** 2
    darkness: NDArray[np.float64] = 1 - np.exp(-0.5 * from_centre / spread**2)
    return darkness[..., None]


class _Camera(crafter.Env):  # type: ignore[misc]
    """Just what the stock `render` reads."""

    def __init__(self, game: Game, size: int) -> None:
        self._size = np.array((size, size))
        self._view = np.array((VIEW[0], VIEW[1] + _ITEM_ROWS))
        self._player = game.player
        self._local_view = _LocalView(game, _textures(size))
        self._item_view = engine.ItemView(_textures(size), (VIEW[0], _ITEM_ROWS))


class _LocalView(engine.LocalView):  # type: ignore[misc]
    """Stretches the noise that the step drew over the frame, and draws none of its own."""

    def __init__(self, game: Game, textures: Any) -> None:
        super().__init__(game.world, textures, VIEW)
        self._night_noise = game.night_noise

    def _noise(self, canvas: NDArray[np.uint8], amount: float, stddev: float) -> Any:
        assert self._night_noise is not None
        (width, height), (across, down) = canvas.shape[:2], self._night_noise.shape
        columns, rows = np.arange(width) * across // width, np.arange(height) * down // height
        noise = self._night_noise[columns[:, None], rows, None]
        share = amount * _vignette(width, height, stddev)
        return (1 - share) * canvas + share * noise
