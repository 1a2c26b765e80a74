"""gsplat's backward rasteriser, on one image of random Gaussians that carry 128 feature channels."""

import itertools
import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from benchmarks.workloads.launch import NULL, Array, Launch, Role, given, uniform

TILE = 16
CHANNELS = 128
BLOCK = (TILE, TILE, 1)
# Each thread stages one Gaussian: its index, centre, opacity, conic and channels.
DYNAMIC_SMEM = TILE * TILE * 4 * (7 + CHANNELS)

FAINTEST = 1 / 255
"""The kernel skips a Gaussian where its alpha is lower."""
_OPAQUE = 1e-4
"""The forward pass leaves a pixel before its transmittance falls to this."""
_MARGIN = 1e-4

Floats = NDArray[np.floating]
Integers = NDArray[np.integer]


@dataclass(frozen=True)
class Gaussians:
    """Projected on the image, the nearest first."""

    centres: Floats
    conics: Floats
    """The inverse covariances, as xx, xy and yy."""
    opacities: Floats

    def reaching(self, x: int, y: int) -> Integers:
        """Those whose bounding box meets the tile that begins at this pixel."""
        xx, xy, yy = self.conics.T
        variances = np.stack([yy, xx], axis=1) / (xx * yy - xy**2)[:, None]
        extents = np.sqrt(2 * np.log(self.opacities / FAINTEST)[:, None] * variances)
        distances = np.abs(self.centres - (x + TILE / 2, y + TILE / 2))
        return np.flatnonzero((distances < extents + TILE / 2).all(axis=1))

    def alphas(self, chosen: Integers, xs: Integers, ys: Integers) -> Floats:
        """Indexed by Gaussian, row and column."""
        centre_x, centre_y = self.centres[chosen].T[..., None, None]
        xx, xy, yy = self.conics[chosen].T[..., None, None]
        dx, dy = centre_x - (xs + 0.5), centre_y - (ys[:, None] + 0.5)
        falloff: Floats = np.exp(-0.5 * (xx * dx**2 + yy * dy**2) - xy * dx * dy)
        return self.opacities[chosen, None, None] * falloff


@dataclass(frozen=True)
class Rendering:
    """What the forward pass saves for the backward one."""

    tile_offsets: Integers
    tile_members: Integers
    alphas: Floats
    last_members: Integers


def backward(rng: np.random.Generator, small: bool) -> Launch:
    # The small image ends within its second tile, and its first has more Gaussians than one batch holds.
    width, height, count, widest = (20, 16, 320, 0.9) if small else (352, 288, 3600, 5.0)
    gaussians = _scatter(rng, width, height, count, widest)
    rendering = _render(gaussians, width, height)
    columns, rows = math.ceil(width / TILE), math.ceil(height / TILE)
    images, packed, backgrounds, masks, absolute_gradients = 1, np.uint8(False), NULL, NULL, NULL
    return Launch(
        grid=(images, rows, columns),
        arguments=(
            *map(np.uint32, (images, count, rendering.tile_members.size)),
            packed,
            given("means2d", gaussians.centres),
            given("conics", gaussians.conics),
            uniform("colors", rng, count * CHANNELS, 0, 1, np.float32),
            given("opacities", gaussians.opacities),
            backgrounds,
            masks,
            *map(np.uint32, (width, height, TILE, columns, rows)),
            given("tile_offsets", rendering.tile_offsets),
            given("flatten_ids", rendering.tile_members),
            given("render_alphas", rendering.alphas),
            given("last_ids", rendering.last_members),
            uniform("v_render_colors", rng, width * height * CHANNELS, -1, 1, np.float32),
            uniform("v_render_alphas", rng, width * height, -1, 1, np.float32),
            absolute_gradients,
            _sums("v_means2d", 2 * count),
            _sums("v_conics", 3 * count),
            _sums("v_colors", CHANNELS * count),
            _sums("v_opacities", count),
        ),
    )


def _sums(name: str, size: int) -> Array:
    return given(name, np.zeros(1, np.float32), size, Role.IN_PLACE)


def _scatter(rng: np.random.Generator, width: int, height: int, count: int, widest: float) -> Gaussians:
    """`widest` is the largest standard deviation, in pixels."""
    first, second = rng.uniform(0.6, widest, (2, count)) ** -2
    angles = rng.uniform(0, math.pi, count)
    cos, sin = np.cos(angles), np.sin(angles)
    conics = [
        first * cos**2 + second * sin**2,
        (first - second) * cos * sin,
        first * sin**2 + second * cos**2,
    ]
    return Gaussians(
        centres=rng.uniform(0, (width, height), (count, 2)).astype(np.float32),
        conics=np.stack(conics, axis=1).astype(np.float32),
        opacities=rng.uniform(0.05, 0.9, count).astype(np.float32),
    )


def _render(gaussians: Gaussians, width: int, height: int) -> Rendering:
    offsets: list[int] = []
    members: list[int] = []
    coverage = np.zeros((height, width), np.float32)
    last = np.zeros((height, width), np.int32)
    for y, x in itertools.product(range(0, height, TILE), range(0, width, TILE)):
        xs, ys = np.arange(x, min(x + TILE, width)), np.arange(y, min(y + TILE, height))
        chosen = gaussians.reaching(x, y)
        alphas = gaussians.alphas(chosen, xs, ys)
        # An alpha on the threshold would let one rounding decide whether a whole term counts.
        clear = (np.abs(alphas / FAINTEST - 1) > _MARGIN).all(axis=(1, 2))
        chosen, alphas = chosen[clear], alphas[clear]
        alphas[alphas < FAINTEST] = 0
        alphas[np.cumprod(1 - alphas, axis=0) <= _OPAQUE] = 0
        places = len(members) + np.arange(chosen.size)
        coverage[np.ix_(ys, xs)] = 1 - np.prod(1 - alphas, axis=0)
        last[np.ix_(ys, xs)] = np.max(places[:, None, None] * (alphas > 0), axis=0, initial=0)
        offsets.append(len(members))
        members.extend(chosen)
    return Rendering(np.array(offsets, np.int32), np.array(members, np.int32), coverage, last)
