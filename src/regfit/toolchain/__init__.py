"""Find and run NVIDIA's tools, read their logs, and cache their results by content."""

from regfit.toolchain import cache
from regfit.toolchain.discovery import Tool, find_tool
from regfit.toolchain.names import demangle
from regfit.toolchain.nvcc import Compilation, CompileError, compile_to_ptx, nvcc_architectures
from regfit.toolchain.process import ToolStopped, ToolTimeout, run_tool, stop_tools, tools_stopped
from regfit.toolchain.ptxas import Assembly, assemble
from regfit.toolchain.ptxas_log import Diagnostic, FunctionUsage, PtxasLog, Usage, parse_ptxas_log
from regfit.toolchain.rejections import AssemblyError

__all__ = [
    "Assembly",
    "AssemblyError",
    "Compilation",
    "CompileError",
    "Diagnostic",
    "FunctionUsage",
    "PtxasLog",
    "Tool",
    "ToolStopped",
    "ToolTimeout",
    "Usage",
    "assemble",
    "cache",
    "compile_to_ptx",
    "demangle",
    "find_tool",
    "nvcc_architectures",
    "parse_ptxas_log",
    "run_tool",
    "stop_tools",
    "tools_stopped",
]
