"""OpenSimplex noise at fixed points, compared with thresholds exactly and for any seed at once.

The noise at a point is a weighted sum of the gradients at the lattice vertices around it. Only
the gradients depend on the seed, so the weights are worked out once, and a seed costs a look-up
and a dot product. That estimate is off by at most `Field.error`. Where this could put a value on
the wrong side of a threshold, which happens in a few cells of a world, the library decides.
"""

import itertools

import numpy as np
from numpy.typing import NDArray
from opensimplex import OpenSimplex
from opensimplex.constants import GRADIENTS3, NORM_CONSTANT3

Floats = NDArray[np.float64]
Cells = NDArray[np.intp]

VERTICES_IN_REACH = 8
# The library leaves out some vertices at the very edge of their reach. None adds more than this.
FAINT = 1.5e-4
ROUNDING = 2e-6

# Padded to four numbers a row, which numpy copies much faster than three.
_GRADIENTS = np.pad(GRADIENTS3.reshape(-1, 3), ((0, 0), (0, 1))).astype(np.float32)
_GRADIENT_LENGTH = float(np.linalg.norm(_GRADIENTS[0]))
# Of the vertices around a lattice cell, those that some point inside it is near enough to feel.
_AROUND = np.array(
    [
        offset
        for offset in itertools.product(range(-1, 3), repeat=3)
        if 0 <= sum(offset) <= 4 and max(offset) - min(offset) <= 2
    ]
)

# The library shuffles with Knuth's 64-bit congruential generator, from its fourth number on. The
# n-th number is seed * _FACTORS[n] + _TERMS[n].
_POWERS = np.cumprod(np.array([1] + [6364136223846793005] * 259, np.uint64))
_FACTORS = _POWERS[4:]
_TERMS = np.cumsum(_POWERS)[3:-1] * np.uint64(1442695040888963407)


class Field:
    """The part of the noise that no seed changes, at the points (x[cell], y[cell], z)."""

    def __init__(self, x: Floats, y: Floats, z: int) -> None:
        self.points = np.stack([x, y, np.full(len(x), z)], axis=1)
        origins = np.floor(self.points - self.points.sum(1, keepdims=True) / 6).astype(np.intp)
        vertices = origins[:, None] + _AROUND
        offsets = self.points[:, None] - vertices - vertices.sum(2, keepdims=True) / 3
        distances = np.einsum("cva,cva->cv", offsets, offsets)
        nearest = np.arange(len(x))[:, None], distances.argsort(1)[:, :VERTICES_IN_REACH]
        vertices, offsets, distances = vertices[nearest], offsets[nearest], distances[nearest]

        falloff = np.maximum(2 - distances, 0) ** 4 / NORM_CONSTANT3
        weights = np.pad(falloff[..., None] * offsets, ((0, 0), (0, 0), (0, 1)))
        self.weights = weights.astype(np.float32).reshape(len(x), -1)
        most = falloff * np.sqrt(distances) * _GRADIENT_LENGTH
        self.error: Floats = np.where(most < FAINT, most, 0).sum(1) + ROUNDING

        # The library hashes each coordinate modulo 256.
        shape = (256, 256, 256)
        keys = np.ravel_multi_index(vertices.reshape(-1, 3).T, shape, mode="wrap")
        distinct, slots = np.unique(keys, return_inverse=True)
        self.vertices = np.unravel_index(distinct, shape)
        self.slots = slots.reshape(len(x), -1)


class Noise(OpenSimplex):  # type: ignore[misc]
    """The noise of one seed."""

    def __init__(self, seed: int) -> None:
        # The tables that the library's constructor makes, in a tenth of its time.
        self._perm = _permutation(seed)
        choices = self._perm % len(_GRADIENTS)
        self._perm_grad_index3 = 3 * choices
        self._gradients = _GRADIENTS[choices]

    def estimate(self, field: Field, cells: Cells | None = None) -> Floats:
        """Within `field.error` of the truth, at `cells` or everywhere."""
        x, y, z = field.vertices
        shuffle = self._perm.take
        hashes = shuffle(shuffle(x) + y, mode="wrap") + z
        gradients = self._gradients.take(hashes, axis=0, mode="wrap")
        slots, weights = field.slots, field.weights
        if cells is not None:
            slots, weights = slots.take(cells, axis=0), weights.take(cells, axis=0)
        around = gradients.take(slots, axis=0).reshape(weights.shape)
        values: Floats = np.einsum("cw,cw->c", around, weights).astype(np.float64)
        return values

    def exact(self, field: Field, cells: Cells) -> list[float]:
        return [self.noise3(*point) for point in field.points[cells].tolist()]

    def exceeds(
        self, field: Field, threshold: float, among: NDArray[np.bool_]
    ) -> NDArray[np.bool_]:
        """The cells of `among` where the library's noise is above `threshold`."""
        cells = np.flatnonzero(among)
        values = self.estimate(field, cells)
        close = np.flatnonzero(np.abs(values - threshold) <= field.error[cells])
        if len(close):
            values[close] = self.exact(field, cells[close])
        above = np.zeros_like(among)
        above[cells] = values > threshold
        return above


def _permutation(seed: int) -> NDArray[np.int64]:
    numbers = (np.uint64(seed) * _FACTORS + _TERMS).view(np.int64)
    sizes = np.arange(256, 0, -1)
    order = list(range(256))
    for last, pick in zip(
        range(255, -1, -1), ((numbers % sizes + 31) % sizes).tolist(), strict=True
    ):
        order[last], order[pick] = order[pick], order[last]
    return np.array(order, np.int64)
