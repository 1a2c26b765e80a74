"""Tune the kernel of filter_bank.py from Python, as a notebook would, and launch the winner.

python notebook.py
"""

import cupy
from filter_bank import SIGNALS, THREADS, prepare

import regfit

resonate, arguments = prepare()
tuned = regfit.tune_kernel(resonate, SIGNALS // THREADS, THREADS, arguments)
print(tuned)
for variant in tuned.variants[:3]:
    print(f"{variant.timing.median:.3f} ms  {variant.recipe}")

module = cupy.cuda.Module()
module.load(tuned.cubin)  # a module of its own, whose constants are yet to be filled
print(module.get_function("resonate"))
