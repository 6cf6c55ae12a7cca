"""Generate the tiling structs that CANN's build derives from an operator's host headers."""

import re
from pathlib import Path

from opvet.ascend.chips import Chip
from opvet.ascend.host.sources import HostSources
from opvet.toolchain.cache import store
from opvet.toolchain.sources import read_source

_STRUCT = re.compile(r"(?s)BEGIN_TILING_DATA_DEF\((\w+)\).*?END_TILING_DATA_DEF")
_CONSTANT = re.compile(r"const(?:expr)? +\w+ +(\w+) *= *[\d *+]+\w*;")
# A nested struct is registered as NameOp, and one for a tiling key as Name_1.
_REGISTERED = re.compile(r"REGISTER_TILING_DATA_CLASS\(([A-Za-z0-9]+)(?<!Op),\s*(\w+)\)")
# In a test that includes the host's headers, the usual macros declare the host's classes.
_MACRO = re.compile(r"\b(?=(BEGIN_|END_)?TILING_DATA_\w*DEF)")


def generated_tiling(operator: Path | None, chip: Chip, code: str) -> list[Path]:
    """Return a header with the structs that the kernel and `code` do not declare, if any."""
    if operator is None:
        return []
    host = "".join(read_source(path).code for path in HostSources(operator, chip).tiling_headers)
    kernel = "".join(read_source(path).code for path in sorted(operator.glob("op_kernel/*.h")))
    structs: dict[str, str] = {}
    for match in _STRUCT.finditer(host):
        if not re.search(rf"\b(struct|class)\s+{match[1]}\s*[{{:]", kernel + code):
            structs.setdefault(match[1], _MACRO.sub("OPVET_", match[0]) + ";")
    if not structs:
        return []
    used = "".join(structs.values())
    constants = [x[0] for x in _CONSTANT.finditer(host) if re.search(rf"\b{x[1]}\b", used)]
    lines = [
        '#include "opvet/ascend/declared_tiling.h"',
        *("namespace opvet_tiling {", *dict.fromkeys(constants), *structs.values(), "}"),
        *(f"using opvet_tiling::{name};" for name in structs),
    ]
    if (default := _default_struct(operator, host)) in structs:
        lines.append(f"using OpvetTiling = {default};")
    return [store("generated_tiling.h", "\n".join(lines).encode("latin-1"))]


def _default_struct(operator: Path, host: str) -> str:
    """Return the operator's own struct, since one header may register those of several."""
    registered = _REGISTERED.findall(host)
    own = [x for owner, x in registered if owner.lower() == operator.name.replace("_", "")]
    return str([*own, *(x for _, x in registered), ""][0])
