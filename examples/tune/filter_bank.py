"""A bank of resonators over many signals, in CuPy. The script knows nothing of regfit.

regfit tune -- python filter_bank.py
"""

import hashlib

import cupy

SIGNALS, SAMPLES, BANDS, THREADS = 1 << 19, 96, 44, 256

SOURCE = f"""
constexpr int BANDS = {BANDS};
__constant__ float pull[BANDS], damping[BANDS];

extern "C" __global__ void resonate(const float *samples, float *energy, int signals, int count) {{
    const int signal = blockIdx.x * blockDim.x + threadIdx.x;
    float now[BANDS] = {{}}, before[BANDS] = {{}}, total[BANDS] = {{}};
    for (int t = 0; t < count; ++t) {{
        const float sample = samples[t * signals + signal];
#pragma unroll
        for (int b = 0; b < BANDS; ++b) {{
            const float next = fmaf(pull[b], now[b], fmaf(damping[b], before[b], sample));
            before[b] = now[b];
            now[b] = next;
            total[b] = fmaf(next, next, total[b]);
        }}
    }}
#pragma unroll
    for (int b = 0; b < BANDS; ++b) energy[b * signals + signal] += total[b];
}}
"""


def prepare(module):
    """The module's kernel with its constants set, and its arguments."""
    pull, damping = (cupy.ndarray(BANDS, "float32", module.get_global(name)) for name in ("pull", "damping"))
    pull[:] = 1.9 * cupy.cos(cupy.linspace(0.1, 3.0, BANDS))
    damping[:] = -0.92
    samples = cupy.sin(cupy.arange(SAMPLES * SIGNALS, dtype="float32"))
    energy = cupy.zeros((BANDS, SIGNALS), "float32")
    return module.get_function("resonate"), (samples, energy, cupy.int32(SIGNALS), cupy.int32(SAMPLES))


if __name__ == "__main__":
    resonate, arguments = prepare(cupy.RawModule(code=SOURCE))
    for _ in range(20):
        resonate((SIGNALS // THREADS,), (THREADS,), arguments)
    print("checksum", hashlib.sha256(arguments[1].get()).hexdigest()[:16])
