"""Run variants in the place of one launch, and leave the device's memory as it was."""

import random
import statistics
import struct
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from typing import NamedTuple

from regfit.errors import RegfitError
from regfit.measure.addresses import AddressGraph
from regfit.measure.channel import Disconnected
from regfit.measure.driver import Call, Driver, DriverError, call
from regfit.measure.functions import Loaded, Loader, function_of, usage_of
from regfit.measure.hazards import (
    Unreplayable,
    check_code,
    check_devices,
    float_formats,
    parameter_layout,
    parameters_of,
)
from regfit.measure.launch import Launch
from regfit.measure.reach import Reach
from regfit.measure.regions import Allocations, Memory, Region, merged, survey
from regfit.measure.snapshot import Difference, Snapshot, free_bytes
from regfit.measure.sweeps import Span, Sweeps
from regfit.ptx.declarations import Variable
from regfit.ptx.linkage import Needs

_SAMPLES_AT_ONCE = 16
_LEAST_OWN_SHARE = 0.25


class Faulted(RegfitError):
    """A kernel faulted or hung. The CUDA context is lost, and with it the program's device memory."""


class Refused(Exception):
    """The driver would not load or launch a variant. No harm is done."""


@dataclass(frozen=True)
class Coverage:
    """What a comparison looks at."""

    compared_bytes: int
    changed_bytes: int
    """The size of the pieces in which the original changes something."""
    is_all: bool
    """All device memory that regfit knows of. Otherwise there was room only for what the kernel can reach."""
    float_formats: tuple[str, ...]


class Saved(NamedTuple):
    regions: list[Region]
    is_all: bool


@contextmanager
def replaying(
    driver: Driver, launch: Launch, needs: Needs, allocations: Allocations, host_adapts: bool = False
) -> Iterator["Replay"]:
    """Raises Unreplayable, with the memory as it was, if the launch cannot be replayed safely."""
    check_code(needs)
    with undoing(driver) as undo:
        yield Replay(driver, launch, needs, allocations, host_adapts, undo)


@contextmanager
def undoing(driver: Driver) -> Iterator[ExitStack]:
    """Waits for the GPU. The stack's callbacks run at the end, unless the context is lost."""
    check_devices(driver.pid)
    with _faults(), ExitStack() as undo:
        try:
            driver.do("cuCtxSynchronize")
            yield undo
        except DriverError as error:
            # If this left the context unusable, undoing fails too, and that is a fault.
            raise Unreplayable(f"The driver refused a step of the replay: {error}.") from None
        except (Faulted, Disconnected):
            undo.pop_all()
            raise
        except (KeyboardInterrupt, SystemExit):
            if not driver.survives_interruption:
                undo.pop_all()
            raise


@contextmanager
def _faults() -> Iterator[None]:
    try:
        yield
    except (DriverError, Disconnected) as error:
        raise Faulted(str(error)) from None


class Replay:
    def __init__(
        self,
        driver: Driver,
        launch: Launch,
        needs: Needs,
        allocations: Allocations,
        host_adapts: bool,
        undo: ExitStack,
    ) -> None:
        self._driver = driver
        self._launch = launch
        self._host_adapts = host_adapts
        self._undo = undo
        function = function_of(driver, launch.function)
        self.original = Loaded(launch.function)
        self.usage = usage_of(driver, function)
        self._loader = Loader(driver, function, needs.functions[0].name, needs.variables)
        self._sweeps = Sweeps(driver, launch.stream)
        undo.callback(self._sweeps.close)
        self._events = [(self._event(), self._event()) for _ in range(_SAMPLES_AT_ONCE)]
        self._shuffler = random.Random(0)
        regions, is_all = memory_to_save(self._sweeps, launch, needs, allocations, self._loader.variables)
        self.migrates = any(region.kind is Memory.MANAGED for region in regions)
        """In the program, the launch may also wait for pages, which a replay finds on the GPU."""
        formats = float_formats(needs)
        self._snapshot = snapshot = Snapshot(self._sweeps, regions, formats)
        undo.callback(snapshot.close)
        try:
            self._run(self.original)
        except Refused as refusal:
            raise Unreplayable(f"The driver refuses the program's own launch: {refusal}.") from None
        snapshot.learn()
        one, two = self._empty_launches()
        self.empty_launch = max(two - one, 0)
        """The milliseconds that a replay takes for a kernel that does nothing."""
        self._overhead = max(one - self.empty_launch, 0)
        """What a pair of events adds to a kernel's time, which would hide part of a short kernel's gain."""
        self.coverage = Coverage(snapshot.saved_bytes, snapshot.changed_bytes, is_all, formats)

    def load(self, cubin: bytes) -> Loaded:
        try:
            loaded = self._loader.load(cubin, self._host_adapts)
        except DriverError as error:
            raise Refused(str(error)) from None
        self._undo.callback(self._driver.do, "cuModuleUnload", loaded.module)
        return loaded

    def check(self, code: Loaded) -> Difference:
        """One run from the saved state. Only code that has been checked may be timed."""
        self._run(code)
        with _faults():
            return self._snapshot.difference()

    def time(self, codes: Sequence[Loaded], repeats: int) -> list[list[float]]:
        """Milliseconds. The codes take turns in random order, so that a drifting clock favours none."""
        turns = [n for _ in range(repeats) for n in self._shuffler.sample(range(len(codes)), len(codes))]
        times: list[list[float]] = [[] for _ in codes]
        with _faults():
            for start in range(0, len(turns), _SAMPLES_AT_ONCE):
                batch = turns[start : start + _SAMPLES_AT_ONCE]
                for turn, milliseconds in zip(batch, self._samples([codes[n] for n in batch]), strict=True):
                    times[turn].append(milliseconds)
        return times

    def _samples(self, codes: Sequence[Loaded]) -> list[float]:
        runs = [(self._preparing(c), [self._launch.call(self._driver, c.function)]) for c in codes]
        return [max(time - self._overhead, time * _LEAST_OWN_SHARE) for time in self._between_events(runs)]

    def _empty_launches(self) -> tuple[float, float]:
        """The time between two events, around one launch and around two."""
        nothing = self._sweeps.lingering(0)
        times = self._between_events([([], [nothing] * (1 + n % 2)) for n in range(_SAMPLES_AT_ONCE)])
        return statistics.median(times[::2]), statistics.median(times[1::2])

    def _between_events(self, runs: Sequence[tuple[list[Call], list[Call]]]) -> list[float]:
        """Each run is the calls that prepare it, and those that are timed."""
        driver, stream = self._driver, self._launch.stream
        events = self._events[: len(runs)]
        for (preparing, timed), (start, stop) in zip(runs, events, strict=True):
            begin, end = (call("cuEventRecord", event, stream) for event in (start, stop))
            driver.run(*preparing, self._sweeps.lingering(), begin, *timed, end)
        times = [bytearray(4) for _ in runs]
        for time, (start, stop) in zip(times, events, strict=True):
            driver.run(call("cuEventSynchronize", stop), call("cuEventElapsedTime", time, start, stop))
        return [struct.unpack("<f", time)[0] for time in times]

    def _run(self, code: Loaded) -> None:
        driver = self._driver
        with _faults():
            driver.run(*self._preparing(code))
            try:
                driver.run(self._launch.call(driver, code.function))
            except DriverError as error:
                driver.do("cuCtxSynchronize")  # fails too if the context is lost
                raise Refused(str(error)) from None
            driver.run(*self._sweeps.copying(_in_pieces(code.outputs)), call("cuCtxSynchronize"))

    def _preparing(self, code: Loaded) -> list[Call]:
        # Only the driver's own copy tells the GPU that its cached constants are stale.
        stream = self._launch.stream
        copies = (call("cuMemcpyDtoDAsync_v2", v.target, v.source, v.size, stream) for v in code.variables)
        return [*self._snapshot.restoring(), *copies]

    def _event(self) -> int:
        event = self._driver.get("cuEventCreate", 0)
        self._undo.callback(self._driver.do, "cuEventDestroy_v2", event)
        return event


def memory_to_save(
    sweeps: Sweeps,
    launch: Launch,
    needs: Needs,
    allocations: Allocations,
    variables: Mapping[Variable, Region],
) -> Saved:
    """All device memory if there is room for a copy, and whatever the launch can reach."""
    driver = sweeps.driver
    named = {variable.name: region for variable, region in variables.items()}
    sizes = {region.start: region.size for region in named.values()}
    regions = survey_one_gpu(driver, replace(allocations, sizes=sizes | allocations.sizes))
    names = (parameter.name for parameter in parameters_of(needs))
    arguments = dict(zip(names, launch.arguments(driver, parameter_layout(needs)), strict=True))
    reach = Reach(sweeps, allocations, merged([*regions, *named.values()]))
    reached = reach.follow(AddressGraph.of(needs), arguments, named)
    own = [region for region in reach.regions if region.kind is Memory.DEVICE or region in reached]
    # What the original changes is kept a second time, and that lies within what it can reach.
    fits = sum(region.size for region in (*own, *reached)) <= free_bytes(driver)
    return Saved(own, True) if fits else Saved(reached, len(reached) == len(own))


def survey_one_gpu(driver: Driver, allocations: Allocations) -> list[Region]:
    regions = survey(driver, allocations)
    if any(region.kind is Memory.PEER for region in regions):
        raise Unreplayable(
            "The program also uses another GPU or context, whose writes a replay could undo.",
            "Tune it on one GPU, for instance with CUDA_VISIBLE_DEVICES=0.",
        )
    return regions


def _in_pieces(spans: Sequence[Span]) -> list[Span]:
    return [
        Span(piece.start, span.source + piece.start - span.target, piece.size)
        for span in spans
        for piece in Region(span.target, span.size).pieces()
    ]
