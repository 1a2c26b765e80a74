"""Print the CUDA source of the named lbmpy kernel. Runs in the throwaway environment."""

# mypy: disable-error-code="import-not-found"
import sys

import pystencils
import sympy
from lbmpy import LBMConfig, LBStencil, Method, Stencil, create_lb_update_rule

METHODS = {
    "d3q27_trt": {"method": Method.TRT},
    "d3q27_cumulant": {"method": Method.CUMULANT},
    "d3q27_cumulant_k17": {
        "method": Method.CUMULANT,
        "galilean_correction": True,
        "fourth_order_correction": 0.1,
    },
}

name = sys.argv[1]
config = LBMConfig(
    stencil=LBStencil(Stencil.D3Q27),
    relaxation_rate=sympy.Symbol("omega"),
    compressible=True,
    **METHODS[name],
)
target = pystencils.CreateKernelConfig(target=pystencils.Target.CUDA, function_name=name)
kernel = pystencils.create_kernel(create_lb_update_rule(lbm_config=config), target)
print(f'#include <stdint.h>\n#define RESTRICT __restrict__\nextern "C" {kernel.get_c_code()}')
