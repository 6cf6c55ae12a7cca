"""Provide the vendor's header names for host code. Each includes one of opvet's headers."""

import itertools
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from opvet.toolchain.cache import store_together
from opvet.toolchain.sources import SourceFile

INCLUDE = Path(__file__).with_name("include")
_FALLBACK = Path(__file__).with_name("fallback")


def _in(folders: str, names: str) -> list[str]:
    """Return the path of each of these headers in each of these folders."""
    pairs = itertools.product(folders.split(), names.split())
    return [f"{folder}/{name}.h".removeprefix("./") for folder, name in pairs]


# The toolkit puts several nested folders on the search path, so one header has several names.
_SHARED = ". op_host op_common op_common/op_host"
_MATH_TILINGS = "cos_tiling erf_tiling exp_tiling log_tiling power_tiling sin_tiling tanh_tiling"
_BUILDERS = _in(
    ". base/context_builder",
    "op_infer_datatype_context_builder op_infer_shape_context_builder op_tiling_context_builder "
    "op_infer_shape_range_context_builder op_tiling_parse_context_builder",
)
_NAMES = {
    "all.h": [
        *_in(
            "runtime exe_graph/runtime",
            "continuous_vector extended_kernel_context infer_datatype_context infer_shape_context "
            "infer_shape_range_context kernel_context kernel_run_context runtime_attrs shape "
            "storage_format storage_shape tensor tiling_context tiling_data tiling_parse_context",
        ),
        *_in("register", "op_config_registry op_def op_def_registry op_impl_registry"),
        *_in("register", "device_op_impl_registry"),
        *_in("base/registry", "op_impl_space_registry_v2"),
        *_in("graph", "ascend_string ge_error_codes types utils/type_utils"),
        *_in("platform", "platform_info platform_info_def platform_infos_def soc_spec"),
        *_in(". platform tiling/platform", "platform_ascendc"),
        *_in(_SHARED, "log/error_code log/log"),
        *_in(_SHARED, "util/const_util util/math_util util/platform_util util/shape_util"),
        *_in(_SHARED, "infershape_broadcast_util infershape_elewise_util infershape_reduce_util"),
        *_in(_SHARED, "util/opbase_export"),
        *_in(". aclnn", "opdev/platform"),
    ],
    "atvoss.h": [
        *_in("atvoss op_common/atvoss", "broadcast/broadcast_tiling elewise/elewise_tiling"),
        *_in("tiling", "broadcast/broadcast_tiling"),
    ],
    "builders.h": _BUILDERS,
    "graph.h": _in("graph", "graph operator tensor") + _in("ge", "ge_api_types"),
    "prototypes.h": _in("graph", "operator_reg"),
    "half.h": _in(_SHARED, "util/bfloat16 util/fp16"),
    "library.h": [
        *_in("tiling", "tiling_api"),
        *_in("lib/math adv_api/math tiling/math", _MATH_TILINGS),
    ],
    "matrix_tiling.h": _in("lib/matmul adv_api/matmul tiling/matrix", "matmul_tiling bmm_tiling"),
    "tiling_questions.h": _in(_SHARED, "tiling_base_util"),
    "tiling_stages.h": _in(_SHARED, "tiling_base_class"),
}
# A kernel has headers of these names too, so code that includes one need not be host code.
_ON_BOTH_SIDES = {
    "all.h": ["kernel_operator.h", "register/tilingdata_base.h"],
    "kernel_tiling.h": ["kernel_tiling/kernel_tiling.h"],
    "strings.h": ["securec.h"],
    "template_arguments.h": ["ascendc/host_api/tiling/template_argument.h", "graph/c_types.h"],
}


def includes_host_headers(files: Iterable[SourceFile]) -> bool:
    return _includes_any(files, [name for names in _NAMES.values() for name in names])


def builds_contexts(files: Iterable[SourceFile]) -> bool:
    """Return whether a test makes the contexts with which host code is called."""
    return _includes_any(files, _BUILDERS)


def _includes_any(files: Iterable[SourceFile], names: Iterable[str]) -> bool:
    return not set(names).isdisjoint(each.name for file in files for each in file.includes)


def header_flags() -> list[str]:
    """Return the flags that find these headers. They must follow those for the user's folders."""
    return [f"-I{INCLUDE}", f"-I{_vendor_headers()}", "-idirafter", str(_FALLBACK)]


@cache
def _vendor_headers() -> Path:
    groups = [*_NAMES.items(), *_ON_BOTH_SIDES.items()]
    targets = {name: ours for ours, names in groups for name in names}
    return store_together(
        {name: f'#include "opvet/host/{ours}"\n'.encode() for name, ours in targets.items()}
    )
