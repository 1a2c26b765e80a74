"""Launch cubins of one suite kernel, check each against the original's output, and time them.

harness = Harness(SUITE["lbmpy/d3q27_trt"], original_cubin)
results = harness.measure({"capped": cubin, ...})
"""

import random
import statistics
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from benchmarks import device
from benchmarks.errors import BenchmarkError
from benchmarks.measurement import TOLERANCES, Measurement
from benchmarks.suite import SEED, SuiteKernel
from benchmarks.workloads.launch import Array, Role, pack

_WARM_UP_LAUNCHES = 10
_MOST_ZEROS = 0.01


class Harness:
    """Holds one kernel's data and the original's output on the device, until it is dropped."""

    def __init__(self, kernel: SuiteKernel, original: bytes, *, small: bool = False) -> None:
        device.require(kernel.arch)
        launch = kernel.launch(small=small)
        self.kernel = kernel
        self._grid = launch.grid
        self.buffers = {array: device.Buffer(array) for array in launch.arrays()}
        packed = [pack(argument, lambda array: self.buffers[array].address) for argument in launch.arguments]
        self._parameters = device.Parameters(packed)
        self._initial = {array: device.Buffer(array) for array in self.buffers if array.role is Role.IN_PLACE}
        self._expected = {
            array: device.Buffer(array) for array in self.buffers if array.role is not Role.INPUT
        }
        self._fill()
        with self._blame("the original"):
            self._original = self._load(original)
            self._run_afresh(self._original)
        self._scales = {array: self._keep_reference(array) for array in self._expected}

    def measure(self, cubins: Mapping[str, bytes], repeats: int = 5) -> dict[str, Measurement]:
        """A cubin that faults spoils the CUDA context, so it ends the measurement with an error naming it."""
        loaded, verdicts = {}, {}
        for label, cubin in cubins.items():
            with self._blame(label):
                loaded[label] = self._load(cubin)
                verdicts[label] = self._check(loaded[label])
        times = self._time(loaded, repeats)
        if not all(matches for _, matches in verdicts.values()):
            self._fill()
        threads = self.kernel.threads
        return {
            label: Measurement(times[label], *verdicts[label], code.registers, code.resident_blocks(threads))
            for label, code in loaded.items()
        }

    def matches(self, label: str, cubin: bytes) -> bool:
        """One launch, checked and not timed."""
        with self._blame(label):
            return self._check(self._load(cubin))[1]

    def _load(self, cubin: bytes) -> device.LoadedKernel:
        return device.LoadedKernel(cubin, self.kernel.entry, self.kernel.dynamic_smem)

    def _fill(self) -> None:
        for array, buffer in (self.buffers | self._initial).items():
            if array.role is not Role.OUTPUT:
                buffer.fill(array)

    def _keep_reference(self, array: Array) -> float:
        """Save the original's output, unless it is too degenerate to show a fault. Returns its scale."""
        census = self.buffers[array].census()
        if census.poisoned != array.unwritten or census.not_finite or census.zeros > _MOST_ZEROS * array.size:
            expected = f"{array.size} elements, {array.unwritten} of them unwritten"
            raise BenchmarkError(f"{self.kernel.name}: {array.name} ({expected}) is no reference: {census}")
        self._expected[array].copy_from(self.buffers[array])
        return census.mean_magnitude

    def _check(self, code: device.LoadedKernel) -> tuple[float, bool]:
        self._run_afresh(code)
        errors = {
            array: self.buffers[array].largest_error(expected, self._scales[array])
            for array, expected in self._expected.items()
        }
        matches = all(error <= TOLERANCES[array.element_type] for array, error in errors.items())
        if not matches:
            # A wrong variant may have written to the inputs too, and must not take the next one with it.
            self._fill()
        return max(errors.values()), matches

    def _time(self, loaded: Mapping[str, device.LoadedKernel], repeats: int) -> dict[str, float]:
        # The clocks rise during the warm-up, and the queue gets ahead of the device, which hides launch gaps.
        for _ in range(_WARM_UP_LAUNCHES):
            self._restore()
            self._launch(self._original)
        watches: dict[str, list[device.Stopwatch]] = {label: [] for label in loaded}
        shuffler = random.Random(SEED)
        for _ in range(repeats):
            for label in shuffler.sample(list(loaded), len(loaded)):
                self._restore()
                with device.Stopwatch() as watch:
                    self._launch(loaded[label])
                watches[label].append(watch)
        return {label: statistics.median(w.milliseconds for w in watches[label]) for label in loaded}

    def _run_afresh(self, code: device.LoadedKernel) -> None:
        for array in self._expected:
            if array.role is Role.OUTPUT:
                self.buffers[array].poison()
        self._restore()
        self._launch(code)
        device.synchronize()

    def _restore(self) -> None:
        for array, initial in self._initial.items():
            self.buffers[array].copy_from(initial)

    def _launch(self, code: device.LoadedKernel) -> None:
        code.launch(self._grid, self.kernel.block, self._parameters)

    @contextmanager
    def _blame(self, label: str) -> Iterator[None]:
        try:
            yield
        except device.CUDA_ERRORS as error:
            raise BenchmarkError(f"{self.kernel.name}, {label}: {error}") from error
