"""Find the line of the user's kernel that the interpreter is running."""

import os
import sys
import traceback
from itertools import takewhile
from pathlib import Path
from typing import NoReturn

from triton.runtime import interpreter

from opvet.findings import Finding, Inconclusive, Place


def refuse(feature: str) -> NoReturn:
    places = kernel_places()
    message = f"Triton's interpreter lacks {feature}, used at {places[0]}. Check this on a GPU."
    raise Inconclusive(Finding("unsupported", message, places=places))


def kernel_places() -> tuple[Place, ...]:
    """Return the lines of the running kernel and of its device functions, innermost first."""
    hidden = tuple(f"{Path(it).parent}{os.sep}" for it in (interpreter.triton.__file__, __file__))
    launch = interpreter.InterpretedFunction.run.__code__
    stack = traceback.walk_stack(sys._getframe())
    inside = takewhile(lambda entry: entry[0].f_code is not launch, stack)
    places = [Place(frame.f_code.co_filename, line) for frame, line in inside]
    own = [place for place in places if not place.file.startswith(hidden)]
    return tuple(dict.fromkeys(own or places))
