"""Put arguments in the registers and stack words where a C function looks for them."""

import platform
from collections.abc import Sequence
from dataclasses import dataclass

from opvet.compare.precision import Array, is_inexact
from opvet.findings import UsageError
from opvet.native.arguments import Buffer

# These mirror worker.cpp. Both calling conventions pass eight floats in registers.
FLOAT_SLOTS, WORD_SLOTS = 8, 72
# The System V ABI and AAPCS64 give these counts. Further words lie on the stack.
_INTEGER_REGISTERS = {"x86_64": 6, "aarch64": 8}


@dataclass(frozen=True)
class Frame:
    floats: list[int]
    words: list[int]
    pointers: list[int]
    """Each buffer's address goes in the word with this index."""


def frame_of(arguments: Sequence[Buffer | Array]) -> Frame:
    """Lay out the arguments, each of which is a buffer or a 0-d array."""
    machine = platform.machine()
    if machine not in _INTEGER_REGISTERS:
        raise UsageError(f"Native kernels run on x86_64 and aarch64, not on {machine}.")
    limit = _INTEGER_REGISTERS[machine]
    floats: list[int] = []
    registers: list[int] = []
    stack: list[int] = []
    pointers = []
    for argument in arguments:
        if isinstance(argument, Buffer):
            pointers.append(len(registers) if len(registers) < limit else limit + len(stack))
            (registers if len(registers) < limit else stack).append(0)
        elif not is_inexact(argument.dtype):
            (registers if len(registers) < limit else stack).append(int(argument) % 2**64)
        elif machine != "x86_64" and argument.dtype.char in "gFDG":
            raise UsageError(f"On {machine}, pass a {argument.dtype} by pointer: In(value).")
        else:
            words = _words(argument)
            is_long = argument.dtype.char in "gG"
            if is_long or len(floats) + len(words) > FLOAT_SLOTS:
                # A long double is aligned to 16 bytes.
                stack += [0, *words] if is_long and len(stack) % 2 else words
            else:
                floats += words
    words = _padded(registers, limit) + stack
    if len(words) > WORD_SLOTS:
        raise UsageError(
            f"{len(arguments)} arguments are too many; {WORD_SLOTS} pointers or integers fit."
        )
    return Frame(_padded(floats, FLOAT_SLOTS), _padded(words, WORD_SLOTS), pointers)


def _words(scalar: Array) -> list[int]:
    data = scalar.tobytes()
    return [int.from_bytes(data[at : at + 8], "little") for at in range(0, len(data), 8)]


def _padded(values: list[int], length: int) -> list[int]:
    return values + [0] * (length - len(values))
