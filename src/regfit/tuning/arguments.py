"""Turn Python values into a kernel's arguments. CuPy, PyTorch and NumPy are recognised, never imported."""

import struct
from collections.abc import Sequence
from typing import Any

from regfit.errors import InputError
from regfit.measure.driver import WORD_BYTES, words
from regfit.measure.regions import Region
from regfit.ptx.declarations import Variable

_FLOAT_LAYOUTS = {2: "<e", 4: "<f", 8: "<d"}


def packed(arguments: Sequence[object], parameters: Sequence[Variable]) -> list[bytes]:
    if len(arguments) != len(parameters):
        raise InputError(f"the kernel has {len(parameters)} parameters, but got {len(arguments)} arguments")
    values = []
    for number, (argument, parameter) in enumerate(zip(arguments, parameters, strict=True), 1):
        try:
            value = _bytes_of(argument, parameter)
        except (TypeError, OverflowError) as error:
            raise InputError(f"argument {number} cannot be passed: {error}") from None
        if len(value) != parameter.size:
            raise InputError(
                f"argument {number} has {len(value)} bytes, but its parameter has {parameter.size}"
            )
        values.append(value)
    return values


def memory_of(array: Any) -> Region | None:
    """All that a GPU array is a view of, as far as it tells. None for anything else."""
    if _is_tensor(array):
        storage = array.untyped_storage()
        return Region(storage.data_ptr(), storage.nbytes())
    if not hasattr(array, "__cuda_array_interface__"):
        return None
    base = getattr(array, "base", None)
    described = (base if hasattr(base, "__cuda_array_interface__") else array).__cuda_array_interface__  # type: ignore[union-attr]
    shape, width = described["shape"], int(described["typestr"][2:].partition("[")[0])
    start, size = described["data"][0], width
    for extent, stride in zip(
        shape[::-1], (described.get("strides") or [None] * len(shape))[::-1], strict=True
    ):
        reach = (extent - 1) * (size if stride is None else stride)
        start, size = start + min(reach, 0), size + abs(reach)
    return Region(start, size if all(shape) else 0)


def host_bytes(value: Any) -> bytes:
    try:
        return memoryview(value).tobytes()
    except TypeError:
        raise TypeError(f"a {type(value).__name__} is no GPU array, number, NumPy value or bytes") from None


def _is_tensor(value: object) -> bool:
    return getattr(value, "is_cuda", False) is True


def _bytes_of(argument: Any, parameter: Variable) -> bytes:
    if _is_tensor(argument):
        return words(argument.data_ptr())
    if hasattr(argument, "__cuda_array_interface__"):
        return words(argument.__cuda_array_interface__["data"][0])
    if argument is None:
        return bytes(WORD_BYTES)
    if type(argument) in (int, bool, float):
        return _number(argument, parameter)
    if getattr(argument, "ndim", 0) and not parameter.dimensions:
        raise TypeError("it is an array in host memory; move it to the GPU")
    return host_bytes(argument)


def _number(value: float, parameter: Variable) -> bytes:
    """A plain number takes the size of its parameter. Newer PTX does not say whether that is a float."""
    if parameter.dimensions:
        raise TypeError("its parameter is a structure; give it as a NumPy value or as bytes")
    if isinstance(value, int) and not parameter.type.startswith("f"):
        return value.to_bytes(parameter.size, "little", signed=value < 0)
    if parameter.type[0] in "us" or parameter.size not in _FLOAT_LAYOUTS:
        raise TypeError("it is a float, but its parameter is an integer or a pointer")
    return struct.pack(_FLOAT_LAYOUTS[parameter.size], value)
