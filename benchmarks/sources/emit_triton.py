"""Print the PTX of fla's attention backward kernel for keys and values. Runs in the throwaway environment."""

# mypy: disable-error-code="import-not-found"
import ast
import importlib
import re
import sys
from importlib.metadata import distribution
from pathlib import Path

import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

KERNEL = "parallel_attn_bwd_kernel_dkv"
FUNCTIONS = {"fla/ops/utils/op.py": ("unflatten_program_id", "exp2"), "fla/ops/attn/parallel.py": (KERNEL,)}
POINTERS = dict.fromkeys(("q", "k", "v", "do", "dk", "dv"), "*bf16") | {"lse": "*fp32", "delta": "*fp32"}
SCALARS = {"scale": "fp32", "T": "i32"}
SHAPE = {"B": 1, "H": 16, "HQ": 16, "G": 1, "K": 128, "V": 128}
HOPPER_TILES = {"BT": 128, "BS": 64, "BK": 128, "BV": 128}
FEATURES = {"USE_G": False, "USE_WINDOW": False, "IS_VARLEN": False}


def lifted_source() -> str:
    """The kernel and its helpers as a module of their own, because importing fla needs PyTorch."""
    parts = ["import triton\nimport triton.language as tl"]
    for file, names in FUNCTIONS.items():
        tree = ast.parse(Path(str(distribution("fla-core").locate_file(file))).read_bytes())
        # Where a name has two definitions, the later one is fla's default.
        found = {node.name: node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef)}
        for name in names:
            found[name].decorator_list = []
            parts.append(f"@triton.jit\n{ast.unparse(found[name])}")
    return "\n\n".join(parts) + "\n"


def compile_kernel() -> str:
    Path("fla_kernels.py").write_text(lifted_source())
    sys.path.append(str(Path.cwd()))
    kernel = getattr(importlib.import_module("fla_kernels"), KERNEL)
    signature = {name: (POINTERS | SCALARS).get(name, "constexpr") for name in kernel.arg_names}
    # The arguments of the features that are off are None.
    constants = {name: None for name, kind in signature.items() if kind == "constexpr"}
    aligned = {(kernel.arg_names.index(name),): [["tt.divisibility", 16]] for name in (*POINTERS, "T")}
    compiled = triton.compile(
        ASTSource(kernel, signature, constants | SHAPE | HOPPER_TILES | FEATURES, aligned),
        target=GPUTarget("cuda", 90, 32),
        # Triton's default PTX version is too new for ptxas 13.0.
        options={"num_warps": 8, "ptx_version": 90, "enable_fp_fusion": True},
    )
    if compiled.metadata.shared != int(sys.argv[1]):
        sys.exit(
            f"the kernel needs {compiled.metadata.shared} shared bytes, but the suite gives {sys.argv[1]}"
        )
    # The throwaway folder will be gone, so the line table keeps only the files' names.
    return re.sub(r'(?m)^(\s*\.file\s+\d+ ").*[/\\]', r"\1", compiled.asm["ptx"])


print(compile_kernel())
