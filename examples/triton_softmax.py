"""A softmax over long rows spills, since a block of 1,024 threads has 64 registers for each.

With a budget, the values that do not fit wait in shared memory instead. Needs PyTorch and a GPU.
"""

import triton
import triton.language as tl

import regfit.triton

COLUMNS, WARPS = 65536, 32


@triton.jit
def softmax(x, y, COLUMNS: tl.constexpr):
    places = tl.program_id(0) * COLUMNS + tl.arange(0, COLUMNS)
    row = tl.load(x + places)
    weights = tl.exp(row - tl.max(row))
    tl.store(y + places, weights * (1 / tl.sum(weights)))


def main():
    import torch

    x = torch.randn(1024, COLUMNS, device="cuda")
    for label, budget in (
        ("Triton", {}),
        ("regfit", regfit.triton.options(keep_occupancy=True, strict=True)),
    ):
        y = torch.empty_like(x)
        compiled = softmax[(len(x),)](x, y, COLUMNS, num_warps=WARPS, **budget)
        torch.testing.assert_close(y, torch.softmax(x, dim=1), rtol=1e-4, atol=0)
        used = regfit.triton.usage(compiled)
        print(
            f"{label}: {used.registers} registers, {used.spill_store_bytes} bytes of spill stores, "
            f"{compiled.metadata.shared} of shared memory; matches PyTorch"
        )


if __name__ == "__main__":
    main()
