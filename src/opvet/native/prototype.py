"""Check that a library exports a function, and read its parameters from any debug data."""

from collections.abc import Iterator
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path
from typing import Any, Literal

import numpy as np
from elftools.common.exceptions import DWARFError, ELFError
from elftools.elf.elffile import ELFFile

from opvet.compare.precision import DType
from opvet.findings import UsageError

# Reading this much debug data takes a few tenths of a second.
_READ_DEBUG_BYTES = 2 << 20
_SHOWN_NAMES = 8
_ALIASES = ("typedef", "const_type", "volatile_type", "restrict_type", "enumeration_type")
_POINTERS = ("pointer_type", "reference_type")
# This maps DWARF's DW_ATE_ codes to NumPy's letters for the same kinds of type.
_KINDS = {2: "b", 3: "c", 4: "f", 5: "i", 6: "i", 7: "u", 8: "u"}


@dataclass(frozen=True)
class CParameter:
    name: str
    form: Literal["pointer", "number", "other"]
    dtype: DType | None
    """This is the type of the number, or of the number that is pointed at."""


def parameters_of(library: Path, function: str, source: Path) -> list[CParameter] | None:
    """Return None if the library does not say. `source` is the file that the user named."""
    try:
        with library.open("rb") as file:
            elf: Any = ELFFile(file)
            _require_exported(elf, function, source)
            debug = elf.get_section_by_name(".debug_info")
            if debug is None or debug.data_size > _READ_DEBUG_BYTES:
                return None
            return _declared(elf.get_dwarf_info(relocate_dwarf_sections=False), function)
    except ELFError as error:
        raise UsageError(f"{source} is not a shared library: {error}.") from None


def _require_exported(elf: Any, function: str, source: Path) -> None:
    """The loader would settle for the C library's function of that name."""
    table = elf.get_section_by_name(".dynsym")
    symbols = table.iter_symbols() if table else ()
    names = [
        symbol.name
        for symbol in symbols
        if symbol["st_shndx"] != "SHN_UNDEF" and symbol["st_info"]["type"] != "STT_OBJECT"
    ]
    if function in names:
        return
    plain = [name for name in names if not name.startswith("_")]
    if any(name.startswith("_Z") and f"{len(function)}{function}" in name for name in names):
        advice = 'It has C++ linkage; declare it extern "C".'
    elif plain:
        advice = f"It exports {', '.join(get_close_matches(function, plain, _SHOWN_NAMES, 0))}"
        advice += f" and {len(plain) - _SHOWN_NAMES} more." if len(plain) > _SHOWN_NAMES else "."
    else:
        advice = 'A kernel must not be static, and in C++ must be extern "C".'
    raise UsageError(f"{source} exports no function named {function!r}. {advice}")


def _declared(dwarf: Any, function: str) -> list[CParameter] | None:
    try:
        for unit in dwarf.iter_CUs():
            for entry in _functions(unit.get_top_DIE()):
                if _name(entry) == function:
                    children = list(entry.iter_children())
                    if any(each.tag == "DW_TAG_unspecified_parameters" for each in children):
                        return None
                    # Line tables alone describe every function as having no parameters.
                    formal = [each for each in children if each.tag == "DW_TAG_formal_parameter"]
                    return [_parameter(each) for each in formal] or None
    except (DWARFError, ELFError, KeyError, NotImplementedError):
        pass  # The reader does not know this form, so the caller's own types are trusted.
    return None


def _functions(unit: Any) -> Iterator[Any]:
    for entry in unit.iter_children():
        given = entry.attributes.keys()
        others = {"DW_AT_declaration", "DW_AT_linkage_name"}
        if entry.tag == "DW_TAG_subprogram" and "DW_AT_external" in given and not others & given:
            yield entry


def _name(entry: Any) -> str:
    attribute = entry.attributes.get("DW_AT_name")
    return attribute.value.decode(errors="replace") if attribute else ""


def _parameter(entry: Any) -> CParameter:
    kind = _type_of(entry)
    if kind is not None and kind.tag.endswith(_POINTERS):
        return CParameter(_name(entry), "pointer", _dtype(_element(_type_of(kind))))
    dtype = _dtype(kind)
    return CParameter(_name(entry), "other" if dtype is None else "number", dtype)


def _type_of(entry: Any) -> Any:
    if "DW_AT_type" not in entry.attributes:
        return None
    kind = entry.get_DIE_from_attribute("DW_AT_type")
    return _type_of(kind) if kind.tag.endswith(_ALIASES) else kind


def _element(kind: Any) -> Any:
    return (
        _element(_type_of(kind)) if kind is not None and kind.tag == "DW_TAG_array_type" else kind
    )


def _dtype(kind: Any) -> DType | None:
    if kind is None or kind.tag != "DW_TAG_base_type":
        return None
    code, size = (kind.attributes[f"DW_AT_{each}"].value for each in ("encoding", "byte_size"))
    if "bf16" in _name(kind):
        return np.dtype("bfloat16")
    try:
        return np.dtype(f"{_KINDS.get(code)}{size}")
    except TypeError:
        return None
