"""An explanation as JSON."""

from dataclasses import asdict

from regfit.diagnose.explaining.results import KernelExplanation, Pressure, Site
from regfit.diagnose.results import Report
from regfit.render.report_document import kernel_fields, report_document


def explanation_document(report: Report[KernelExplanation]) -> dict[str, object]:
    return report_document(report) | {"kernels": [_kernel(row) for row in report.kernels]}


def _kernel(row: KernelExplanation) -> dict[str, object]:
    lines = row.pressure.lines if row.pressure else ()
    return {
        **kernel_fields(row),
        "derivation": [asdict(line) for line in row.derivation],
        "account": [asdict(share) for share in row.account],
        "excess": [asdict(share) for share in row.excess],
        "peak": _peak(row.pressure),
        "ptx_peak": _peak(row.ptx),
        "callee_peak": _peak(row.callee),
        "lines": [
            {
                **line.place._asdict(),
                "live": line.live,
                "spill_stores": line.spill_stores,
                "spill_loads": line.spill_loads,
            }
            for line in lines
        ],
    }


def _peak(pressure: Pressure | None) -> dict[str, object] | None:
    if pressure is None:
        return None
    values = [
        {
            "name": value.name,
            "registers": value.registers,
            "kind": value.kind,
            "made": _site(value.made) if value.made else None,
            "last_use": _site(value.last_use) if value.last_use else None,
        }
        for value in pressure.values
    ]
    where = {**_site(pressure.site), "routine": pressure.routine}
    return {"basis": pressure.basis, "live": pressure.live, **where, "values": values}


def _site(site: Site) -> dict[str, object]:
    return {
        "file": site.place.file if site.place else None,
        "line": site.place.line if site.place else None,
        "inlined": [place._asdict() for place in site.inlined],
        "ptx_line": site.ptx_line,
        "offset": site.offset,
        "instruction": site.instruction,
    }
