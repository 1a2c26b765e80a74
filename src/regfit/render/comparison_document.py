"""A check or a diff as JSON."""

from dataclasses import asdict

from regfit.compare.records import Record
from regfit.compare.results import Comparison, KernelChange
from regfit.hardware import Occupancy
from regfit.render.report_document import kernel_fields


def comparison_document(comparison: Comparison) -> dict[str, object]:
    verdict = {"passed": comparison.passed, "baseline": comparison.baseline, "updated": comparison.updated}
    return {
        **(verdict if comparison.baseline is not None else {}),
        "findings": [asdict(finding) for finding in comparison.findings],
        "notes": comparison.notes,
        "kernels": [kernel_fields(k.report) | _change_fields(k) for k in comparison.kernels if k.report],
        "removed": [_side(k.old, k.old_occupancy) for k in comparison.kernels if k.new is None],
    }


def _change_fields(kernel: KernelChange) -> dict[str, object]:
    return {
        "status": kernel.status,
        "old": _side(kernel.old, kernel.old_occupancy),
        "new": _side(kernel.new, kernel.new_occupancy),
        "threads_assumed": kernel.assumes_threads,
        "changes": [asdict(change) for change in kernel.changes],
        "causes": [asdict(cause) for cause in kernel.causes],
        "lines": [asdict(line) for line in kernel.lines],
        "edits": [asdict(edit) for edit in kernel.edits],
    }


def _side(record: Record | None, resident: Occupancy | None) -> dict[str, object] | None:
    if record is None:
        return None
    return {
        "kernel": record.kernel,
        "arch": record.arch,
        "file": record.file,
        "registers": record.registers,
        "spill_store_bytes": record.spill_stores,
        "spill_load_bytes": record.spill_loads,
        "callee_spill_bytes": record.callee_spills,
        "cumulative_stack_bytes": None if record.stack_unbounded else record.stack,
        "stack_unbounded": record.stack_unbounded,
        "shared_bytes": record.shared,
        "threads": resident and resident.threads,
        "blocks_per_sm": resident and resident.blocks_per_sm,
    }
