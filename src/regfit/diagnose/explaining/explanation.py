"""Put a kernel's explanation together."""

from dataclasses import dataclass

from regfit.binary import Listing
from regfit.diagnose.explaining.account import account, excess
from regfit.diagnose.explaining.derivation import derivation
from regfit.diagnose.explaining.machine_pressure import machine_pressure
from regfit.diagnose.explaining.ptx_pressure import ptx_pressure
from regfit.diagnose.explaining.results import KernelExplanation, Pressure, Share
from regfit.diagnose.results import KernelReport, Report
from regfit.diagnose.subject import Subject
from regfit.diagnose.survey import Survey


@dataclass(frozen=True)
class _FromMachineCode:
    """What is kept of a listing."""

    pressure: Pressure | None
    account: tuple[Share, ...]


def explained(survey: Survey) -> Report[KernelExplanation]:
    for subject in survey.subjects:
        subject.reads_ptx = True
    seen: dict[Subject, _FromMachineCode] = {}
    callees: dict[Subject, Pressure] = {}
    for subject, listing in survey.listings(survey.subjects, with_callees=True):
        if listing.name == subject.kernel.name:
            seen[subject] = _read(subject, listing)
        else:
            callees[subject] = machine_pressure(subject, listing)

    def extend(subject: Subject, row: KernelReport) -> KernelExplanation:
        machine = seen.get(subject) or _read(subject, None)
        ptx = ptx_pressure(subject.context, subject.code) if subject.code else None
        return KernelExplanation(
            **vars(row),
            derivation=derivation(subject),
            account=machine.account,
            sass=machine.pressure,
            ptx=ptx,
            callee=callees.get(subject),
            excess=excess(subject, machine.account, machine.pressure, ptx)
            if machine.pressure and ptx
            else (),
        )

    return survey.report(extend)


def _read(subject: Subject, listing: Listing | None) -> _FromMachineCode:
    return _FromMachineCode(
        machine_pressure(subject, listing) if listing else None, account(subject, listing)
    )
