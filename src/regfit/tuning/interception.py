"""The program's second run: wait for the chosen launch of each kernel, and tune it there."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field

from regfit.diagnose.finding import Finding
from regfit.errors import RegfitError
from regfit.measure.channel import Disconnected
from regfit.measure.hazards import Unreplayable
from regfit.measure.process import Held
from regfit.measure.replay import Faulted
from regfit.search.fitting import Progress
from regfit.tuning.contest import Contest
from regfit.tuning.notes import skipped_because
from regfit.tuning.profile import Identity
from regfit.tuning.results import KernelTuning

ATTEMPTS = 3
"""At a launch where other threads are busy, after which the kernel is skipped."""
SLOWEST_VARIANT = 200
"""Times the original's time. After that, and some patience, a variant is taken to hang."""


@dataclass
class Appointment:
    contest: Contest
    launches_before: int
    """Of the chosen shape, in one process."""
    milliseconds: float
    """How long it took in the first run."""
    seen: Counter[int] = field(default_factory=Counter)
    attempts: int = 0
    has_begun: bool = False
    setback: Finding | None = None

    def result(self, was_cut_short: bool) -> KernelTuning:
        if self.has_begun or self.setback:
            return self.contest.result(*filter(None, [self.setback]))
        if was_cut_short:
            return self.contest.result(Finding("skipped", "The run ended before its turn."))
        return self.contest.result(
            Finding(
                "skipped",
                "The second run did not repeat the launch that was chosen from the first.",
                "The program must do the same work twice. Give it its input in a file, not through a pipe.",
            )
        )


class Interceptor:
    def __init__(self, appointments: Mapping[Identity, Appointment], progress: Progress, stops: bool) -> None:
        """`stops` ends the program once the last kernel is tuned."""
        self._waiting = dict(appointments)
        self._progress = progress
        self._stops = stops

    def launched(self, held: Held) -> bool:
        if not any(identity.name == held.name for identity in self._waiting):
            return True
        identity = Identity(held.name, held.image())
        if (appointment := self._waiting.get(identity)) is None:
            return True
        if not (self._is_due(appointment, held) and self._has_gpu_alone(appointment, held)):
            if appointment.attempts == ATTEMPTS:
                del self._waiting[identity]
            return False
        del self._waiting[identity]
        self._tune(appointment, held)
        return True

    def has_seen_enough(self) -> bool:
        return self._stops and not self._waiting

    def _is_due(self, appointment: Appointment, held: Held) -> bool:
        process = held.process
        if held.launch.shape != appointment.contest.problem.shape:
            return False
        if process.capturing:
            message = "It was launched while a graph was being captured, when nothing may wait for the GPU."
            appointment.setback = Finding("skipped", message, "Launch it once outside the capture.")
            return False
        appointment.seen[process.channel.pid] += 1
        return appointment.seen[process.channel.pid] > appointment.launches_before

    def _has_gpu_alone(self, appointment: Appointment, held: Held) -> bool:
        appointment.attempts += 1
        appointment.setback = Finding(
            "skipped", "Another thread of the program would not leave the GPU alone."
        )
        return held.process.stop_other_threads()

    def _tune(self, appointment: Appointment, held: Held) -> None:
        appointment.has_begun, appointment.setback = True, None
        held.process.channel.wait_longer(SLOWEST_VARIANT * appointment.milliseconds / 1000)
        try:
            appointment.contest.run(held.process.channel, held.launch, held.process.ledger)
        except Unreplayable as reason:
            appointment.setback = skipped_because(reason)
        except (Faulted, Disconnected):
            appointment.setback = Finding("gpu-fault", "A fault ended the search, so no time is confirmed.")
            raise
        except RegfitError as error:  # the memory has been restored, so the program can go on
            appointment.setback = Finding("build-failed", f"Its variants could not be built: {error}.")
        except KeyboardInterrupt:
            appointment.setback = Finding(
                "interrupted", "The search was interrupted, so no time is confirmed."
            )
            raise
        finally:
            self._progress("", 0, 0)
