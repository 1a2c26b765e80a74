"""A report as JSON."""

from dataclasses import asdict

from regfit.diagnose.limit import RegisterLimit
from regfit.diagnose.results import KernelReport, Report
from regfit.render.residency import residency_fields

_AS_THEY_ARE = (
    "input",
    "member",
    "name",
    "demangled",
    "arch",
    "registers",
    "registers_before_link",
    "stack_bytes",
    "cumulative_stack_bytes",
    "stack_unbounded",
    "stack_uses",
    "shared_bytes",
    "spill_store_bytes",
    "spill_load_bytes",
    "callee_spill_bytes",
    "shared_spill_store_bytes",
    "shared_spill_load_bytes",
)


def report_document(report: Report[KernelReport]) -> dict[str, object]:
    return {
        "findings": [asdict(finding) for finding in report.findings],
        "notes": report.notes,
        "kernels": [kernel_fields(row) for row in report.kernels],
    }


def kernel_fields(row: KernelReport) -> dict[str, object]:
    return {
        **{name: getattr(row, name) for name in _AS_THEY_ARE},
        "provisional": row.is_provisional,
        "limit": _limit(row.limit),
        "occupancy": _occupancy(row),
        "findings": [asdict(finding) for finding in row.findings],
    }


def _limit(limit: RegisterLimit | None) -> dict[str, object] | None:
    if limit is None:
        return None
    return {"registers": limit.registers, "source": limit.source, "inferred": limit.is_inferred}


def _occupancy(row: KernelReport) -> dict[str, object] | None:
    if row.residency is None or row.threads_source == "assumed":
        return None
    known = {"threads_source": row.threads_source, "dynamic_shared_bytes": row.dynamic_shared_bytes}
    return residency_fields(row.residency) | known
