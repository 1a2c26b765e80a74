"""Read what a cubin records about its kernels and device functions, with no disassembler."""

from regfit.binary.elf import Elf, Malformed
from regfit.errors import InputError

_ENTRY = 0x10


def kernel_code(cubin: bytes) -> dict[str, bytes]:
    """Each kernel's machine code, with that of the functions that were compiled into it."""
    try:
        elf = Elf(cubin)
        return {
            symbol.name: bytes(elf.content(elf.section(symbol.section)))
            for symbol in elf.symbols
            if symbol.is_function and symbol.section and symbol.other & _ENTRY
        }
    except Malformed as error:
        raise InputError(f"damaged cubin: {error}") from None
