"""Make the compiler commands for kernels, their tests and the model."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from opvet.ascend.api import INCLUDE, api
from opvet.ascend.chips import Chip
from opvet.ascend.device_build import device_sources
from opvet.ascend.generated import generated_tiling
from opvet.ascend.host.tests import HostTest, both_sides
from opvet.ascend.layout import TO_ROOT, KernelTest
from opvet.toolchain.cache import store, store_together
from opvet.toolchain.compiler import Compiler
from opvet.toolchain.steps import SUPPORT as SHARED
from opvet.toolchain.steps import Step, compile_source, precompile

SUPPORT = Path(__file__).with_name("support")
_FALLBACK = Path(__file__).with_name("fallback")

_BASE = ("-std=c++17", "-w", f"-I{INCLUDE}", "-DOPVET_LINKED_MODEL")
# Each distinct set of defines costs another precompiled header. clang needs only the defines that
# libraries test, but g++ refuses the header if it holds the name of any other.
_FOR_LIBRARIES = re.compile(r"-D(_|NDEBUG|GTEST_)")
_NOT_THE_OPERATORS = re.compile(
    r"-D(?!(ORIG_)?DTYPE_|FORMAT_|UT_|KERNELUT|OPVET_ENTRY|OpvetTiling)"
)
_MATMUL_FOLDERS = ("lib", "lib/matrix", "adv_api")


@dataclass(frozen=True)
class KernelSteps:
    """The settings with which every source of one program is compiled."""

    compiler: Compiler
    chip: Chip
    prelude: str
    """The header to precompile, as a name in `support/` or as an absolute path."""
    folders: Sequence[Path]
    defines: Sequence[str]
    forced: Sequence[Path]
    for_device: bool = False
    """Whether to take the device's branch everywhere, even for headers and entry points."""
    runtime: Path | None = None
    """The folder of the runtime's headers, for a program that launches its own kernels."""

    def compile(self, source: Path, *more: str, kernel: Path | None = None) -> Step:
        """Return the step that compiles a source. If `kernel` is given, it is included first."""
        macros = self.chip.device_defines if self.for_device else self.chip.defines
        common = [*_BASE, *macros, *_watching(self.compiler)]
        common += [f"-I{self.runtime}"] if self.runtime else []
        early = _FOR_LIBRARIES if self.compiler.is_clang else _NOT_THE_OPERATORS
        common += filter(early.match, self.defines)
        forced = [*self.forced, INCLUDE / "opvet/ascend/tiling.h", *filter(None, [kernel])]
        *forced, source = device_sources([*forced, source], self.folders, bool(self.runtime))
        flags = [
            *common,
            *(each for each in self.defines if not early.match(each)),
            *(f"-I{folder}" for folder in self.folders),
            *("-idirafter", str(_FALLBACK), "-idirafter", str(_parts_of_the_api())),
            *_including(forced),
            *more,
        ]
        header = precompile(self.compiler, SUPPORT / self.prelude, common)
        return compile_source(self.compiler, source, flags, header)

    @property
    def model(self) -> list[str | Step]:
        """The model's object file, and the linker flag that sends library calls to it."""
        # The linked model throws nothing, and code for unwinding would be slow to compile.
        flags = [*_BASE, "-O3", "-fno-exceptions", "-fno-strict-aliasing", "-ffp-contract=off"]
        if b" avx2 " in Path("/proc/cpuinfo").read_bytes():
            flags.append("-mavx2")
        return [compile_source(self.compiler, SUPPORT / "model.cpp", flags), _wraps()]


def test_inputs(compiler: Compiler, test: KernelTest, host: HostTest | None) -> list[str | Step]:
    """Return the linker's inputs for a kernel test. `host` is given if it uses host code."""
    defines = [*test.defines, f'-DUT_SOC_VERSION="{test.chip.name}"', "-DKERNELUT=1"]
    code = "".join(test.code.values())
    forced = [test.tiling_header] if test.tiling_header else []
    forced = forced or generated_tiling(test.operator, test.chip, code)
    steps = KernelSteps(compiler, test.chip, "test_prelude.h", test.folders, defines, forced)
    # A test that finds its data through __FILE__ must find the scratch copy.
    relocated = [f"-fmacro-prefix-map={test.root}={TO_ROOT}"] if "__FILE__" in code else []
    if host:
        mixed = replace(steps, forced=[both_sides(), *forced])
        objects = [mixed.compile(test.file, *relocated, *host.kernel_test_flags(compiler))]
    else:
        objects = [steps.compile(test.file, *relocated)]
    objects += [steps.compile(source, *relocated) for source in test.kernels]
    for helper in test.helpers:
        if not (host and host.is_helper(helper)):
            plain = KernelSteps(compiler, test.chip, "test_prelude.h", [helper.parent], [], [])
            objects.append(plain.compile(helper))
    return [*objects, *steps.model, "-Wl,-z,muldefs"]


def own_build_flags(chip: Chip) -> list[str]:
    """Return the flags for a user's own build, in which the model is header-only."""
    late = [f"-idirafter{folder}" for folder in (_FALLBACK, _parts_of_the_api(), SHARED)]
    return ["-std=c++17", "-g", f"-I{INCLUDE}", *late, *chip.defines]


def _including(headers: Sequence[Path]) -> list[str]:
    """Return the flags that include these headers before the source.

    They go through one generated header, because clang's `-include` takes no path that holds a
    quote.
    """
    names = (f"<{path}>" if '"' in str(path) else f'"{path}"' for path in headers)
    header = store("opvet_forced.h", os.fsencode("".join(f"#include {x}\n" for x in names)))
    return ["-iquote", str(header.parent), "-include", header.name]


def _watching(compiler: Compiler) -> list[str]:
    """Return the flags that make each load and store call a hook in `support/model.cpp`."""
    flags = ["-fsanitize=kernel-address", "-U_FORTIFY_SOURCE", "-ffp-contract=off"]
    if not compiler.is_clang:
        return [*flags, "-fpermissive"]
    options = ("instrumentation-with-call-threshold", "stack", "globals", "opt-same-temp")
    # Tests are written for g++, which lets these pass.
    lenient = ["-Wno-everything", "-fno-strict-return", "-fno-sanitize-address-use-after-scope"]
    return [*flags, *lenient, *(word for each in options for word in ("-mllvm", f"-asan-{each}=0"))]


@cache
def _parts_of_the_api() -> Path:
    """Return a folder of CANN's headers for parts of the API, each of which includes the model."""
    functions = [name.lower() for name in api()["Math library"]]
    names = [
        *(f"kernel_{part}.h" for part in ("common", "fp16", "log", "type", "utils", "tpipe")),
        *(f"lib/math/kernel_operator_{name}_intf.h" for name in functions),
        *(f"{folder}/math/{name}.h" for name in functions for folder in ("lib", "adv_api")),
        "acl/acl.h",  # Some kernels include the runtime's header, and use nothing of it.
        "adv_api/pad/broadcast.h",
        *(f"basic_api/kernel_{part}_intf.h" for part in ("basic", "operator_block_sync")),
        *(f"utils/debug/asc_{part}.h" for part in ("assert", "printf")),
        "impl/dav_c220/kfc/kfc_log.h",
        "impl/dav_c220/kernel_operator_reg_others_impl.h",
        "lib/pad/kernel_operator_pad_intf.h",
        "lib/sigmoid/kernel_operator_sigmoid_intf.h",
    ]
    of_matmul = [f"{x}/matmul/matmul{end}.h" for x in _MATMUL_FOLDERS for end in ("", "_intf")]
    return store_together(
        dict.fromkeys(names, b'#include "kernel_operator.h"\n')
        | dict.fromkeys(of_matmul, b'#include "lib/matmul_intf.h"\n')
    )


@cache
def _wraps() -> str:
    """Return the linker flag that redirects the library calls which `model.cpp` wraps."""
    names = re.findall(r"(?m)^OPVET_WRAP\([^,]+,\s*(\w+)", (SUPPORT / "model.cpp").read_text())
    return ",".join(["-Wl", *(f"--wrap={name}" for name in names)])
