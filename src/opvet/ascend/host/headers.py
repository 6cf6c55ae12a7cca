"""The vendor's headers for host code, each of which stands for one of opvet's."""

from functools import cache
from pathlib import Path

from opvet.toolchain.cache import store_together

INCLUDE = Path(__file__).with_name("include")


def _in(folders: str, names: str) -> list[str]:
    return [f"{folder}/{name}.h" for folder in folders.split() for name in names.split()]


# The toolkit puts several nested folders on the search path, so one header has several names.
_SHARED = ". op_host op_common op_common/op_host"
_MATH_TILINGS = "cos_tiling erf_tiling exp_tiling log_tiling power_tiling sin_tiling tanh_tiling"
_NAMES = {
    "all.h": [
        *_in(
            "runtime exe_graph/runtime",
            "continuous_vector extended_kernel_context infer_datatype_context infer_shape_context "
            "infer_shape_range_context kernel_context kernel_run_context runtime_attrs shape "
            "storage_format storage_shape tensor tiling_context tiling_data tiling_parse_context",
        ),
        *_in("register", "op_config_registry op_def op_def_registry op_impl_registry"),
        *_in("register", "device_op_impl_registry tilingdata_base"),
        *_in("base/registry", "op_impl_space_registry_v2"),
        *_in("graph", "ascend_string c_types ge_error_codes types utils/type_utils"),
        *_in("platform", "platform_info platform_info_def platform_infos_def soc_spec"),
        *_in(". platform tiling/platform", "platform_ascendc"),
        *_in(_SHARED, "log/error_code log/log"),
        *_in(_SHARED, "util/const_util util/math_util util/platform_util util/shape_util"),
        *_in(_SHARED, "infershape_broadcast_util infershape_elewise_util infershape_reduce_util"),
        *_in(".", "securec"),
    ],
    "graph.h": _in("graph", "graph operator tensor") + _in("ge", "ge_api_types"),
    "prototypes.h": _in("graph", "operator_reg"),
    "half.h": _in(_SHARED, "util/fp16"),
    "library.h": [*_in("tiling", "tiling_api"), *_in("lib/math adv_api/math", _MATH_TILINGS)],
    "tiling_questions.h": _in(_SHARED, "tiling_base_util"),
    "tiling_stages.h": _in(_SHARED, "tiling_base_class"),
    "template_arguments.h": _in("ascendc/host_api/tiling tiling", "template_argument"),
}
# A header that host and kernel share may include these, for the kernel's sake alone.
_OF_THE_KERNEL = ("kernel_operator.h", "kernel_tiling/kernel_tiling.h")


@cache
def vendor_headers() -> Path:
    """The folder that holds them."""
    targets = {name: ours for ours, names in _NAMES.items() for name in names}
    targets |= dict.fromkeys(_OF_THE_KERNEL, "all.h")
    return store_together(
        {name: f'#include "opvet/host/{ours}"\n'.encode() for name, ours in targets.items()}
    )
