"""List the model's API by reading its headers."""

import re
from functools import cache
from pathlib import Path

INCLUDE = Path(__file__).with_name("include")

_AREAS = {
    "Tensors": "opvet/ascend/tensors.h",
    "Buffers and queues": "opvet/ascend/queues.h",
    "Copies and atomics": "opvet/ascend/copies.h",
    "Vector arithmetic": "opvet/ascend/arithmetic.h",
    "Math library": "opvet/ascend/functions.h",
    "Softmax": "opvet/ascend/softmax.h",
    "Norms": "opvet/ascend/norms.h",
    "Layers": "opvet/ascend/layers.h",
    "Quantisation": "opvet/ascend/quantization.h",
    "Filters": "opvet/ascend/filters.h",
    "Comparison and selection": "opvet/ascend/selection.h",
    "Reductions": "opvet/ascend/reductions.h",
    "Rearranging": "opvet/ascend/rearranging.h",
    "Sorting": "opvet/ascend/sorting.h",
    "Matmul": "opvet/ascend/matmul.h",
    "Matmul's settings": "opvet/ascend/matmul_config.h",
    "Cube instructions": "opvet/ascend/cube.h",
    "Cores and synchronisation": "opvet/ascend/cores.h",
    "Waits for chosen cores": "opvet/ascend/ordering.h",
    "Sliced copies": "opvet/ascend/slices.h",
    "Shapes": "opvet/ascend/shapes.h",
    "System": "opvet/ascend/system.h",
    "Tensor lists": "opvet/ascend/lists.h",
    "Scalars": "opvet/ascend/scalars.h",
    "Host": "tikicpulib.h",
}
_INTERNAL = re.compile(r"(?sm)^namespace opvet::ascend \{.*?^\}  // namespace|^ private:.*?^\};")
_DECLARATION = re.compile(
    r"^(?:enum class|class|struct) (\w+)|^OPVET_[A-Z_]+\((?!\w+Tensor,)([A-Z][a-z]\w*)"
    r"|^ *(?!return|using)(?:[\w:<>,*&]+ +)+([A-Z]+[a-z]\w*)\((?=[^;{]*\{)",
    re.M,
)


@cache
def api() -> dict[str, list[str]]:
    """Return the supported names in each area of the API."""
    return {area: _names(header) for area, header in _AREAS.items()}


@cache
def library_structs() -> list[str]:
    """Return the tiling structs that a kernel may use without declaring them."""
    headers = "".join(path.read_text() for path in sorted(INCLUDE.glob("opvet/ascend/*_tiling.h")))
    return re.findall(r"#define OPVET_FIELDS_(\w+Tiling)\b", headers)


def api_table() -> str:
    rows = [f"| {area} | {', '.join(f'`{name}`' for name in api()[area])} |" for area in api()]
    return "\n".join(["| Area | Names |", "|---|---|", *rows])


def _names(header: str) -> list[str]:
    public = _INTERNAL.sub("", (INCLUDE / header).read_text())
    return sorted({"".join(groups) for groups in _DECLARATION.findall(public)} - {"Name", "Of"})
