"""Tune the kernel of filter_bank.py from Python, as a notebook would, and launch the winner.

python notebook.py
"""

import tempfile

import cupy
from filter_bank import SIGNALS, SOURCE, THREADS, prepare

import regfit

grid, block = (SIGNALS // THREADS,), (THREADS,)
resonate, arguments = prepare(cupy.RawModule(code=SOURCE))

tuned = regfit.tune_kernel(resonate, grid, block, arguments)
print(tuned)

with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
    file.write(tuned.cubin)
    file.flush()
    winner, same_arguments = prepare(cupy.RawModule(path=file.name))
    winner(grid, block, same_arguments)

resonate(grid, block, arguments)
print("same results:", cupy.array_equal(arguments[1], same_arguments[1]))
