"""Describe the build steps for one library.

A host program links the library and GoogleTest, once. Each test file becomes a small module that
the host loads, so no file pays for linking or starting a framework.

Large headers are precompiled in layers, with GoogleTest and the standard library in the lowest.
With clang, the inline functions of that layer are compiled only once too, for the host. Each file
is still a translation unit of its own, so nothing in it can affect another.
"""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache, cached_property
from pathlib import Path

from opvet.cppdiff.backends import SUPPORT, Backend
from opvet.cppdiff.sources import ComparisonSource
from opvet.toolchain import steps
from opvet.toolchain.cache import store, store_together
from opvet.toolchain.compiler import Compiler, all_compilers
from opvet.toolchain.gtest import WRAP_RUN, link_tests
from opvet.toolchain.lexer import line_marker
from opvet.toolchain.sources import SourceFile
from opvet.toolchain.steps import Step

# Of each group, the first header that a file includes is precompiled for it.
_HEAVY = (
    ("ATen/ATen.h", "ATen/core/Tensor.h", "ATen/Tensor.h"),
    ("torch/extension.h", "torch/torch.h", "torch/all.h"),
    ("opvet/calls.h",),
)
_LIBRARY_MACRO = re.compile(r"_|NDEBUG|(AT|C10|CAFFE2|TORCH|PADDLE|PD|GTEST|USE|EIGEN)_")
_PRELUDE, _LAYER = "opvet/prelude.h", "opvet_heavy.h"
_BINDINGS = ("torch/extension.h", "torch/python.h")
_ARRAY_REFS = ("c10/util/ArrayRef.h", "torch/headeronly/util/HeaderOnlyArrayRef.h")
_SUBSCRIPT = re.compile(rb"operator\[\]\(\s*(?:const )?[\w:]+ (\w+)\s*\)[^{;]*\{")
_BOUNDS_CHECK = rb"\g<0> if (\1 >= this->size()) ::opvet::OutOfRange(\1, this->size());"

LANGUAGE = ("-std=c++20", "-D_GLIBCXX_USE_CXX11_ABI=1", "-w", "-fno-omit-frame-pointer")
# With a section for each function, the object says which function refers to what.
_MODULE = ("-D_GLIBCXX_ASSERTIONS", "-ffunction-sections", "-fdata-sections", "-fplt")
_CLANG = (
    *("-ferror-limit=0", "-fno-spell-checking", "-fno-caret-diagnostics", "-Wno-narrowing"),
    *("-gno-column-info", "-fno-addrsig"),  # Nothing reads what these would emit.
)
# The cache has checked the module's inputs by content; clang would object to their times.
_CLANG_MODULES = (
    *("-fmodules", "-fno-implicit-modules", "-fno-implicit-module-maps"),
    *("-Xclang", "-fno-validate-pch"),
)
# The first flags leave a module's inline functions out of its importers' objects. The second put
# them into this importer's object.
_SHARING, _DEFINING = ("-Xclang", "-fmodules-codegen"), ("-Xclang", "-building-pch-with-obj")
# Another flag, such as -fvisibility or -include, could leave a shared function undefined.
_FIT_FOR_SHARING = ("-D", "-U", "-I", "-W")
_GCC = ("-ftrack-macro-expansion=0", "-fno-diagnostics-show-caret")
_WHOLE_TRACE = "-ftemplate-backtrace-limit=0"

Headers = tuple[str, ...]
"""The headers that are precompiled above the prelude, lowest first."""


def library_flags(backend: Backend) -> list[str]:
    """Return the flags for code that uses a library's headers as they are."""
    return [*LANGUAGE, *backend.flags, *backend.switch, *(f"-I{x}" for x in backend.include)]


class BackendSteps:
    def __init__(self, compiler: Compiler, backend: Backend, *, lazy_vector: bool = False) -> None:
        """With `lazy_vector`, tests get the `std::vector` of support/opvet/lazy_vector.h."""
        self.compiler, self.backend, self.lazy_vector = compiler, backend, lazy_vector
        self._linker = next(all_compilers())  # g++ starts in a fraction of clang's time.
        quiet = _CLANG if compiler.is_clang else _GCC
        language = (*LANGUAGE, "-DOPVET_LAZY_VECTOR") if lazy_vector else LANGUAGE
        self._flags = (*language, *_MODULE, *quiet, _WHOLE_TRACE, *backend.flags, f"-I{SUPPORT}")
        folders = (self._checked_headers(), *backend.include)
        self._library = (*backend.switch, *(f"-I{each}" for each in folders))
        given = [each[2:] for each in backend.flags if each.startswith("-I")]
        given += [each for each in backend.flags if each.startswith("/")]
        own = (str(SUPPORT), str(steps.SUPPORT))
        self._search_path = (*backend.include, *given, *own, *compiler.search_path)
        # Every file asks for the same few headers and layers, in every round.
        self.has_header, self._layer = cache(self._finds), cache(_layer)
        # libc++ gives its inline functions hidden visibility, so the host cannot export them.
        self._shares_code = (
            compiler.is_clang
            and not lazy_vector
            and all(flag.startswith(_FIT_FOR_SHARING) for flag in backend.flags)
            and not any(folder.endswith("/c++/v1") for folder in compiler.search_path)
        )

    def _finds(self, name: str) -> bool:
        return any(Path(folder, name).exists() for folder in self._search_path)

    @cached_property
    def host(self) -> Step:
        compiler, backend = self.compiler, self.backend
        own = [
            steps.compile_source(compiler, SUPPORT / name, [*LANGUAGE, "-O1", f"-I{SUPPORT}"])
            for name in ("module.cpp", "records.cpp", "memory.cpp", "files.cpp")
        ]
        flags = library_flags(backend)
        theirs = [steps.compile_source(compiler, Path(each), flags) for each in backend.sources]
        has_mock = any(Path(each, "gmock/gmock.h").exists() for each in compiler.search_path)
        gtest = ("-lgmock", "-lgtest") if has_mock else ("-lgtest",)
        exported = ("-rdynamic", "-Wl,--whole-archive", *gtest, "-Wl,--no-whole-archive")
        runtimes = [flag for flag in backend.flags if flag.startswith(("-fopenmp", "-fsanitize"))]
        # The shared code goes first, since a library's copy of a function has no bounds checks.
        shared = [self._shared_code()] if self._shares_code else []
        libraries = (*backend.link, "-Wl,--allow-shlib-undefined")
        inputs: list[str | Step] = [*own, *theirs, *exported, *runtimes, "-Wl,--no-as-needed"]
        return link_tests(compiler, f"the host for {backend.name}", [*inputs, *shared, *libraries])

    def _shared_code(self) -> Step:
        """Compile the prelude's inline functions.

        They form a shared library, since a few call C++20 functions that libgtest may not have.
        """
        flags = (*self._flags, *_DEFINING, *self._including(()))
        code = self._on_modules(store("prelude.cpp", b""), flags, [()])
        # RUN_ALL_TESTS is one of these functions.
        inputs: list[str | Step] = [code, WRAP_RUN, "-Wl,-Bsymbolic-functions"]
        return steps.link(self._linker, code.title, inputs, shared=True)

    def header(self, heavy: Headers) -> Step:
        """Precompile the prelude and these headers.

        clang gets a module, since with a PCH each file would instantiate torch's vtables again.
        """
        flags = (*self._flags, *self._library) if heavy else self._flags
        if not self.compiler.is_clang:
            lines = "".join(f"#include <{name}>\n" for name in (_PRELUDE, *heavy))
            return steps.precompile(self.compiler, store(_LAYER, lines.encode()), flags)
        name = f"headers{len(heavy)}"
        sharing = _SHARING if self._shares_code and not heavy else ()
        emit = (*flags, *sharing, f"-fmodule-name={name}", "-Xclang", "-emit-module")
        below = [heavy[:at] for at in range(len(heavy))]
        layer = self._on_modules(self._layer(heavy), emit, below)
        return replace(layer, suffix=".pcm", title=name)

    def _on_modules(self, source: Path, flags: Sequence[str], layers: list[Headers]) -> Step:
        maps = (f"-fmodule-map-file={self._layer(each)}" for each in layers)
        step = steps.compile_source(self.compiler, source, (*flags, *_CLANG_MODULES, *maps))
        return replace(step, arguments=(*map(self.header, layers), *step.arguments))

    def _including(self, heavy: Headers) -> tuple[str, ...]:
        """Include a layer by its name, since clang cannot include a path that holds a quote."""
        return "-iquote", str(self._layer(heavy).parent), "-include", _LAYER

    def heavy_headers(self, source: ComparisonSource) -> Headers:
        """Choose the headers to precompile for a file.

        It must include them before any macro or code, or precompiling could change their meaning.
        """
        leading = set(filter(self.has_header, _opening_includes(source, source.files[0])))
        groups = (*_HEAVY, *((each,) for each in self.backend.precompile))
        chosen = (next((each for each in group if each in leading), "") for group in groups)
        return tuple(filter(None, chosen))

    def compile(self, source: ComparisonSource, copy: Path, heavy: Headers) -> Step:
        folders = ("-iquote", str(Path(source.path).parent), *(f"-I{x}" for x in source.folders))
        flags = (*self._flags, *self._library, *folders)
        if not self.compiler.is_clang:
            return steps.compile_source(self.compiler, copy, flags, self.header(heavy))
        layers = [heavy[:at] for at in range(len(heavy) + 1)]
        return self._on_modules(copy, (*flags, *self._including(heavy)), layers)

    def module(self, source: ComparisonSource, compiled: Step) -> Step:
        names = {each.name for file in source.files for each in file.includes}
        python = self.backend.python_link if names & set(_BINDINGS) else ()
        # The host traces calls through the lazily bound, writable table of the module.
        inputs: list[str | Step] = [compiled, "-Wl,-z,lazy,-z,norelro", *python]
        return steps.link(self._linker, compiled.title, inputs, shared=True)

    def _checked_headers(self) -> Path:
        """Make a folder that hides the library's `ArrayRef` behind a copy with a bounds check."""
        copies = {}
        for name in _ARRAY_REFS:
            paths = (Path(folder, name) for folder in self.backend.include)
            if path := next(filter(Path.exists, paths), None):
                checked, count = _SUBSCRIPT.subn(_BOUNDS_CHECK, path.read_bytes())
                if count:
                    marker = "#include <opvet/host.h>\n" + line_marker(str(path), 1)
                    copies[name] = marker.encode("latin-1") + checked
        return store_together(copies)


def _layer(heavy: Headers) -> Path:
    """Write the map of a module that adds the last of these headers to that of the others."""
    below = [_layer(heavy[:-1]).with_name(_LAYER)] if heavy else []
    lines = "".join(f"#include <{name}>\n" for name in (*below, (_PRELUDE, *heavy)[-1]))
    described = (SUPPORT / "heavy.modulemap").read_text().replace("LAYER", str(len(heavy)))
    files = {_LAYER: os.fsencode(lines), "heavy.modulemap": described.encode()}
    return store_together(files) / "heavy.modulemap"


def _opening_includes(source: ComparisonSource, file: SourceFile, depth: int = 0) -> Iterator[str]:
    """Yield the unconditional includes that open a file, following the project's own headers."""
    end = min([*_macros(file), *file.tokens.starts[:1], len(file.code)])
    for each in file.includes:
        if each.directive.start < end and each.directive.depth == (1 if _is_guarded(file) else 0):
            if each not in source.local:
                yield each.name
            elif depth < len(source.files):
                header = source.local[each]
                yield from _opening_includes(source, header, depth + 1)
                if _macros(header):
                    return


def _macros(file: SourceFile) -> list[int]:
    """Find the macros that a library may read: all but the file's guard and its own switches."""
    directives = file.directives[2:] if _is_guarded(file) else file.directives
    tested = " ".join(each.rest for each in directives if each.word.startswith(("if", "elif")))
    own = {name for name in re.findall(r"\w+", tested) if not _LIBRARY_MACRO.match(name)}
    defining = (each for each in directives if each.word in ("define", "undef"))
    return [each.start for each in defining if re.split(r"\W", each.rest)[0] not in own]


def _is_guarded(file: SourceFile) -> bool:
    return [each.word for each in file.directives[:3]] == ["ifndef", "define", "include"]
