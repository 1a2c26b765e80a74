"""Print the CUDA source of PyFR's flux kernel for linear hexahedra. Runs in the throwaway environment."""

# mypy: disable-error-code="import-not-found, misc"
import math
import re
import sys
from unittest.mock import MagicMock

import numpy as np


def render() -> str:
    # Rendering a template needs no MPI, but importing PyFR would start it.
    sys.modules["pyfr.mpiutil"] = MagicMock()
    from pyfr.backends.base.makoutil import mfilttag
    from pyfr.backends.cuda.generator import CUDAKernelGenerator
    from pyfr.shapes import HexShape
    from pyfr.template import DottedTemplateLookup

    class Generator(CUDAKernelGenerator):
        block2d = (32, 8, 1)

    types = {"fpdtype": np.float64, "ixdtype": np.int32, "fpdtype_max": sys.float_info.max}
    lookup = DottedTemplateLookup("pyfr.backends.cuda.kernels", {**types, "soasz": 32, "math": math})
    lookup.filters.append(mfilttag)
    source = lookup.get_template("pyfr.solvers.navstokes.kernels.tflux").render(
        ktype="linear-fused",
        ndims=3,
        nvars=5,
        nverts=8,
        jac_exprs=HexShape.jac_exprs,
        c={"gamma": 1.4, "mu": 1e-3, "Pr": 0.71, "cpTref": 1.0, "cpTs": 0.4},
        shock_capturing="artificial-viscosity",
        visc_corr="sutherland",
        _kernel_generator=Generator,
        _macros={},
        _extrns={},
        _kernel_argspecs={},
    )
    # PyFR's integer typedefs are for NVRTC, and clash with the host's headers under nvcc.
    return "#include <stdint.h>\n" + re.sub(r"(?m)^typedef .* u?int\d+_t;$", "", source)


print(render())
