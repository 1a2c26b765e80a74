"""The gradients of causal attention with respect to keys and values, in bfloat16: fla's Triton kernel."""

import math

import numpy as np

from benchmarks.workloads.launch import BFLOAT16, NULL, PERIOD, Array, Launch, given, output, to_bfloat16

# These are compiled into the kernel.
BLOCK = (256, 1, 1)
DYNAMIC_SMEM = 164_864
HEADS = 16
HEAD_SIZE = 128
KEYS_PER_BLOCK = 128


def backward(rng: np.random.Generator, small: bool) -> Launch:
    # A length must be a multiple of 16. The small one ends within a tile, so that the masks have work to do.
    sequences, length = (1, 208) if small else (2, 4096)
    rows = sequences * length * HEADS
    size = rows * HEAD_SIZE

    def normal(name: str) -> Array:
        return given(name, to_bfloat16(rng.standard_normal(min(size, PERIOD))), size)

    # In place of a forward pass, values near what it would save: n standard normal scores give a softmax
    # denominator of about n * sqrt(e), and an output that averages n values.
    visible = np.arange(1, length + 1)[:, None]
    shape = (sequences, length, HEADS)
    log_denominators = np.log2(visible * math.sqrt(math.e)) + rng.uniform(-0.1, 0.1, shape)
    deltas = rng.standard_normal(shape) * np.sqrt(HEAD_SIZE / visible)
    triton_scratch = (NULL, NULL)
    return Launch(
        grid=(math.ceil(length / KEYS_PER_BLOCK), sequences * HEADS, 1),
        arguments=(
            normal("q"),
            normal("k"),
            normal("v"),
            given("lse", log_denominators.astype(np.float32)),
            given("delta", deltas.astype(np.float32)),
            normal("do"),
            output("dk", size, BFLOAT16),
            output("dv", size, BFLOAT16),
            np.float32(HEAD_SIZE**-0.5),
            np.int32(length),
            *triton_scratch,
        ),
    )
