"""The RWKV-6 and RWKV-7 recurrences of ggml, for a batch of prompts. One block carries one head's state."""

import numpy as np

from benchmarks.workloads.launch import Launch, output, uniform

HEAD_SIZE = 128
BLOCK = (HEAD_SIZE, 1, 1)

_ACTIVATION = (-0.5, 0.5)
_DECAY = (0.6, 0.99)
# About a unit vector over one head, as RWKV-7 normalises it. Larger values make the state diverge.
_UNIT = (-0.15, 0.15)


def rwkv6(rng: np.random.Generator, small: bool) -> Launch:
    inputs = {"k": _ACTIVATION, "v": _ACTIVATION, "r": _ACTIVATION, "tf": _ACTIVATION, "td": _DECAY}
    return _launch(rng, small, inputs)


def rwkv7(rng: np.random.Generator, small: bool) -> Launch:
    inputs = {"r": _ACTIVATION, "w": _DECAY, "k": _ACTIVATION, "v": _ACTIVATION, "a": _UNIT, "b": _UNIT}
    return _launch(rng, small, inputs)


def _launch(rng: np.random.Generator, small: bool, inputs: dict[str, tuple[float, float]]) -> Launch:
    sequences, length, heads = (2, 3, 2) if small else (64, 64, 32)
    tokens = sequences * length
    channels = heads * HEAD_SIZE
    state = sequences * channels * HEAD_SIZE
    # `tf` is a weight of the model; every other input has a value for each token.
    arrays = [
        uniform(name, rng, channels if name == "tf" else tokens * channels, low, high, np.float32)
        for name, (low, high) in inputs.items()
    ]
    return Launch(
        grid=(sequences * heads, 1, 1),
        arguments=(
            *map(np.int32, (sequences, tokens, channels, heads)),
            *arrays,
            uniform("s", rng, state, *_ACTIVATION, np.float32),
            output("dst", tokens * channels + state, np.float32),
        ),
    )
