"""The workloads with many arguments are held to NumPy, which shows that each argument is in its place."""

import numpy as np
import pytest

from benchmarks.extract import kernel_ptx
from benchmarks.suite import DEFAULT_FOLDER, FULL_SUITE
from benchmarks.workloads import attention, splats
from regfit.toolchain import assemble

RASTERISER = FULL_SUITE["gsplat/rasterize_bwd_128"]
ATTENTION = FULL_SUITE["triton_fla/attn_bwd_dkv"]


@pytest.fixture
def run(harness_class, ptxas):
    """The arrays after a small launch, by name."""

    def launch(kernel):
        if not (DEFAULT_FOLDER / kernel.file).exists():
            pytest.skip(f"{DEFAULT_FOLDER / kernel.file} is missing: run python -m benchmarks.regenerate")
        cubin = assemble(ptxas, kernel_ptx(kernel, DEFAULT_FOLDER), kernel.arch).cubin
        buffers = harness_class(kernel, cubin, small=True).buffers
        return {array.name: buffer.data.get() for array, buffer in buffers.items()}

    return launch


def blend(arrays, width=20, height=16):
    """The forward pass, pixel by pixel: the weight of each Gaussian in each pixel."""
    centres, conics = arrays["means2d"].reshape(-1, 2), arrays["conics"].reshape(-1, 3)
    tiles = np.split(arrays["flatten_ids"], arrays["tile_offsets"][1:])
    weights = np.zeros((height, width, len(centres)))
    for y, x in np.ndindex(height, width):
        members = tiles[x // splats.TILE]
        dx, dy = (centres[members] - (x + 0.5, y + 0.5)).T
        xx, xy, yy = conics[members].T
        alphas = arrays["opacities"][members] * np.exp(-(xx * dx * dx + yy * dy * dy) / 2 - xy * dx * dy)
        transmittance = 1.0
        for member, alpha in zip(members[alphas >= 1 / 255], alphas[alphas >= 1 / 255], strict=True):
            if transmittance * (1 - alpha) <= 1e-4:
                break
            weights[y, x, member] = alpha * transmittance
            transmittance *= 1 - alpha
    return weights.reshape(height * width, -1)


def test_the_rasteriser_is_given_a_true_forward_pass():
    arrays = {array.name: array.values for array in RASTERISER.launch(small=True).arrays()}
    np.testing.assert_allclose(arrays["render_alphas"], blend(arrays).sum(axis=1), atol=1e-6)
    assert arrays["tile_offsets"][1] > RASTERISER.threads, "the first tile should take two batches"


@pytest.mark.gpu
def test_the_rasteriser_gives_the_gradient_of_the_colours(run):
    arrays = run(RASTERISER)
    expected = blend(arrays).T @ arrays["v_render_colors"].reshape(-1, splats.CHANNELS)
    np.testing.assert_allclose(arrays["v_colors"], expected.ravel(), atol=1e-3)


@pytest.mark.gpu
def test_attention_gives_the_gradients_of_keys_and_values(run):
    arrays = run(ATTENTION)

    def by_head(name):
        numbers = (arrays[name].astype(np.uint32) << 16).view(np.float32)
        return numbers.reshape(-1, attention.HEADS, attention.HEAD_SIZE).swapaxes(0, 1)

    q, k, v, do, dk, dv = map(by_head, ("q", "k", "v", "do", "dk", "dv"))
    lse, delta = (arrays[name].reshape(-1, attention.HEADS).T[:, None, :] for name in ("lse", "delta"))
    scale = attention.HEAD_SIZE**-0.5
    # Indexed by head, key and query.
    weights = np.triu(np.exp(scale * k @ q.swapaxes(1, 2)) / 2**lse)
    score_gradients = weights * (v @ do.swapaxes(1, 2) - delta)
    for found, expected in ((dv, weights @ do), (dk, scale * score_gradients @ q)):
        assert np.linalg.norm(found - expected) < 0.01 * np.linalg.norm(expected)
