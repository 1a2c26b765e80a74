"""Let Triton's autotuner choose among register budgets for a matrix product. Needs PyTorch and a GPU.

On Hopper the kernel uses wgmma, and on every GPU it keeps its tiles in dynamic shared memory.
"""

import triton
import triton.language as tl

import regfit.triton

TILE = {"ROWS": 128, "COLUMNS": 128, "DEPTH": 32}
BUDGETS = [{}, regfit.triton.options(blocks=2), regfit.triton.options(registers=96)]


@triton.autotune([triton.Config(TILE | budget, num_warps=8, num_stages=3) for budget in BUDGETS], key=["n"])
@triton.jit
def matmul(a, b, c, n, ROWS: tl.constexpr, COLUMNS: tl.constexpr, DEPTH: tl.constexpr):
    """Square matrices, whose size is a multiple of the tile's."""
    rows = tl.program_id(0) * ROWS + tl.arange(0, ROWS)[:, None]
    columns = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    inner = tl.arange(0, DEPTH)
    total = tl.zeros((ROWS, COLUMNS), tl.float32)
    for start in range(0, n, DEPTH):
        left = tl.load(a + rows * n + (start + inner)[None, :])
        right = tl.load(b + (start + inner)[:, None] * n + columns)
        total = tl.dot(left, right, total)
    tl.store(c + rows * n + columns, total.to(tl.float16))


def main():
    import torch

    n = 2048
    a, b, c = (torch.randn(n, n, device="cuda", dtype=torch.float16) for _ in range(3))
    compiled = matmul[(n // TILE["ROWS"], n // TILE["COLUMNS"])](a, b, c, n)
    torch.testing.assert_close(c, a @ b, rtol=1e-2, atol=1e-1)
    print(f"Chose {matmul.best_config}\n{regfit.triton.usage(compiled)}\nmatches PyTorch")


if __name__ == "__main__":
    main()
