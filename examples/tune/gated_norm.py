"""A PyTorch model with a Triton kernel. The script knows nothing of regfit.

regfit tune -- python gated_norm.py
"""

import hashlib

import torch
import triton
import triton.language as tl

ROWS, WIDTH = 8192, 16384


@triton.jit
def gated_norm(values, gates, weights, WIDTH: tl.constexpr):
    """Normalise each row of values * silu(gates), in place."""
    columns = tl.arange(0, WIDTH)
    at = tl.program_id(0) * WIDTH + columns
    gate = tl.load(gates + at).to(tl.float32)
    row = tl.load(values + at).to(tl.float32) * gate * tl.sigmoid(gate)
    scale = tl.rsqrt(tl.sum(row * row) / WIDTH + 1e-6)
    tl.store(values + at, row * scale * tl.load(weights + columns))


torch.manual_seed(0)
values, gates = (torch.randn(ROWS, WIDTH, device="cuda", dtype=torch.bfloat16) for _ in range(2))
weights = torch.rand(WIDTH, device="cuda")
head = torch.randn(WIDTH, 64, device="cuda", dtype=torch.bfloat16)
for _ in range(20):
    gated_norm[(ROWS,)](values, gates, weights, WIDTH, num_warps=8)
    logits = values @ head
print("checksum", hashlib.sha256(logits.float().cpu().numpy()).hexdigest()[:16])
