"""Write a function down as Python source, with whatever it refers to."""

import ast
import builtins
import copy
import inspect
import itertools
import keyword
import linecache
import re
import sys
import sysconfig
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from opvet.call.arguments import OwnBackward
from opvet.findings import UsageError
from opvet.frameworks import Framework, framework_of
from opvet.frameworks.spelling import PACKAGES, package_of, spelling_of
from opvet.repro.literals import number_text, tensor_source
from opvet.repro.modules import framework_of_module, state_of
from opvet.repro.reads import Read, free_names, has_text, reads_of

# A tensor of more elements is not written out as a literal.
_MOST_LITERAL = 1 << 16
_ASSIGNMENTS = (ast.Assign, ast.AnnAssign)


class Unwritable(Exception):
    """A value cannot be written down as source."""


class Writer:
    """A writer gathers statements.

    With `quoting`, it copies a user's code in and does not import it.

    `held` has the text for some tensors, by their `id`, wherever they are met.
    """

    def __init__(self, held: Mapping[int, str], *, quoting: bool) -> None:
        self._quoting, self._held = quoting, held
        self._made: dict[int, str] = {}
        """These are the names of the modules and parameters that are written, by their `id`."""
        self._imports: dict[str, None] = {}
        self._statements: dict[str, None] = {}
        self.names: dict[str, int | str] = {}
        """Each name means a held tensor, given by its text, or another value, given by its `id`."""
        self._reads: dict[str, list[Read]] = {}
        self.missing: list[str] = []
        self.folders: list[str] = []

    @property
    def text(self) -> str:
        return "\n".join([*self._imports, *self._statements])

    def bind(
        self, name: str, value: Any, reads: Collection[Read] = ((),), origin: Any = None
    ) -> None:
        """Define a name, as far as `reads` need it. `origin` is the function that reads it."""
        meaning = self._held.get(id(value), id(value))
        if self.names.setdefault(name, meaning) != meaning:  # One name has two meanings.
            self.missing.append(name)
            return
        earlier = self._reads.get(name, [])
        if all(read in earlier for read in reads):
            return
        self._reads[name] = [*earlier, *reads]
        if isinstance(value, ModuleType):
            self._import(value, name)
            return
        try:
            if (text := self._part(value, self._reads[name])) != name:
                self._statements[f"{name} = {text}"] = None
        except Unwritable:
            if origin is None or not self._as_its_module_makes_it(name, value, origin):
                self.missing.append(name)
                self._statements[f"{name} = ...  # A {type(value).__name__}; fill it in."] = None

    def _part(self, value: Any, reads: Collection[Read]) -> str:
        """Return the source of a stand-in that has only the items and attributes that are read."""
        if not reads:
            return "..."
        ways = {read[0][0] if read else "whole" for read in reads}
        parts: dict[Any, list[Read]] = {}
        for read in filter(None, reads):
            parts.setdefault(read[0][1], []).append(read[1:])
        if type(value) is dict and "every item" in ways:
            return self.expression(value, {})
        if type(value) is dict and ways == {"item"}:
            items = (f"{k!r}: {self._part(value[k], parts[k])}" for k in parts if k in value)
            return f"{{{', '.join(items)}}}"
        if type(value) in (list, tuple) and ways == {"item"}:
            items = (self._part(v, parts[k]) if k in parts else "..." for k, v in enumerate(value))
            return f"[{', '.join(items)}]"
        if ways == {"attribute"} and not (_is_frameworks(value) or self._imported(value)):
            found = {name: getattr(value, name) for name in parts if hasattr(value, name)}
            methods = (getattr(part, "__self__", None) is value for part in found.values())
            if not any(methods):
                self._imports["import types"] = None
                items = (f"{name}={self._part(found[name], parts[name])}" for name in found)
                return f"types.SimpleNamespace({', '.join(items)})"
        return self.expression(value)

    def expression(self, value: Any, given: Mapping[int, str] | None = None) -> str:
        """Return the source of a value, or raise `Unwritable`.

        `given` is passed for the call's own arguments, and has the text for some objects by their
        `id`. Any other dict or list of strings is refused, since it may hold secrets that the
        operator does not need.
        """
        each = partial(self.expression, given=given)
        texts = type(value) in (list, tuple, set) and any(isinstance(x, str | bytes) for x in value)
        if given is None and (texts or (type(value) is dict and value)):
            raise Unwritable
        for known in (given or {}, self._held, self._made):
            if id(value) in known:
                return known[id(value)]
        if type(value) in (bool, int, str, bytes, type(None), type(...), range):
            return repr(value)
        if type(value) in (float, complex):
            return self._with_numpy(number_text(repr(value)))
        if isinstance(value, slice):
            return f"slice({each(value.start)}, {each(value.stop)}, {each(value.step)})"
        if type(value) in (list, tuple):
            items = ", ".join(map(each, value))
            return f"[{items}]" if type(value) is list else f"({items and items + ','})"
        if type(value) is set:
            return f"set([{', '.join(sorted(map(each, value)))}])"
        if type(value) is dict:
            return f"{{{', '.join(f'{each(key)}: {each(item)}' for key, item in value.items())}}}"
        if isinstance(value, np.dtype):
            return self._with_numpy(f"np.dtype({value.name!r})")
        if framework := framework_of(value):
            return self._tensor(value, framework)
        if framework := framework_of_module(value):
            return self._module(value, framework)
        if isinstance(value, partial):
            self._imports["import functools"] = None
            keywords = [f"{key}={each(item)}" for key, item in value.keywords.items()]
            parts = [each(value.func), *map(each, value.args), *keywords]
            return f"functools.partial({', '.join(parts)})"
        if isinstance(value, OwnBackward):
            self._imports["import opvet.native"] = None
            halves = (each(getattr(value, name)) for name in ("__wrapped__", "backward"))
            return f"opvet.native.with_backward({', '.join(halves)})"
        return self._imported(value) or self._quoted(value)

    def _with_numpy(self, text: str) -> str:
        for module, line in (("np.", "import numpy as np"), ("ml_dtypes.", "import ml_dtypes")):
            if module in text:
                self._imports[line] = None
        return text

    def _tensor(self, value: Any, framework: Any) -> str:
        package = package_of(framework)
        if package not in (*PACKAGES, "numpy") or np.prod(value.shape) > _MOST_LITERAL:
            raise Unwritable
        if package != "numpy":
            self._imports[f"import {package}"] = None
        spelling = spelling_of(package)
        try:
            text = tensor_source(framework.to_numpy(value), spelling, spelling.device_of(value))
        except UsageError:  # It is sparse, or holds no values.
            raise Unwritable from None
        if framework.is_parameter(value):  # It may be tied to another, so it is made only once.
            made = self._with_numpy(spelling.parameter.format(text))
            return self._named("parameter", value, made)
        return self._with_numpy(f"{text}[()]" if isinstance(value, np.generic) else text)

    def _module(self, module: Any, framework: Framework) -> str:
        """Write a module down by its state, as a copy would, since its construction is unknown."""
        package = package_of(framework)
        base, state = spelling_of(package).module_class, state_of(module, package)
        if state is None:
            raise Unwritable
        self._imports[f"import {package}"] = None
        bare = f"object.__new__({self.expression(type(module))})"
        name = self._named(type(module).__name__.lower(), module, bare)
        try:
            texts = [self.expression(it.value, {} if it.is_stock else None) for it in state]
        except Unwritable:
            del self._made[id(module)]
            raise
        items = ", ".join(f"{it.name!r}: {text}" for it, text in zip(state, texts, strict=True))
        self._statements[f"{base}.__init__({name})"] = None
        self._statements[f"{name}.__setstate__({{{items}}})"] = None
        return name

    def _named(self, stem: str, value: object, text: str) -> str:
        numbered = (f"{identifier(stem)}_{number}" for number in itertools.count(1))
        name = self._made[id(value)] = next(it for it in numbered if it not in self.names)
        self.names[name] = id(value)
        self._statements[f"{name} = {text}"] = None
        return name

    def _imported(self, value: Any) -> str | None:
        name = getattr(value, "__name__", None) or str(value).rpartition(".")[2]
        loaded = [package for package in (*PACKAGES, "numpy") if package in sys.modules]
        homes = [*(home for it in loaded for home in spelling_of(it).homes), "math", "operator"]
        places: list[tuple[Any, Any]] = [(home, name) for home in homes]
        places += [(getattr(value, "__module__", None), getattr(value, "__qualname__", name))]
        if callable(value) or hasattr(value, "__objclass__"):
            places += [*((package, f"Tensor.{name}") for package in loaded), ("builtins", name)]
            places += [(home, None) for home in homes]
        for module_name, path in places:
            module = sys.modules.get(module_name or "")
            if not (module and _is_importable(module)) or (self._quoting and _is_users(module)):
                continue
            path = path or next((key for key, item in vars(module).items() if item is value), "")
            found: Any = module
            for step in str(path).split("."):
                found = getattr(found, step, None) if step.isidentifier() else None
            if found is value:
                self._import(module, module.__name__)
                return f"{module.__name__}.{path}"
        return None

    def _quoted(self, value: Any) -> str:
        # A class method may be written in C, as the `apply` of Paddle's custom functions is.
        if inspect.ismethod(value) or isinstance(getattr(value, "__self__", None), type):
            return f"{self.expression(value.__self__)}.{value.__name__}"
        owner = value if isinstance(value, type) else None
        kernel = _kernel_function(value) if self._quoting else None
        members = vars(owner).values() if owner else filter(callable, [kernel or value])
        unwrapped = (inspect.unwrap(getattr(member, "__func__", member)) for member in members)
        if not (functions := list(filter(inspect.isfunction, unwrapped))):
            raise Unwritable
        node = copy.deepcopy(_definition(functions[0], owner))
        # A wrapper is written down only by the decorator that made it.
        if not (owner or functions[0] is value or getattr(node, "decorator_list", None)):
            raise Unwritable
        if hasattr(node, "name") and self.names.setdefault(node.name, id(value)) != id(value):
            raise Unwritable
        if owner and any(has_text(line) for line in node.body if isinstance(line, _ASSIGNMENTS)):
            raise Unwritable
        if not owner and (defaults := functions[0].__defaults__):
            names = [each.arg for each in node.args.posonlyargs + node.args.args][-len(defaults) :]
            texts = map(self._part, defaults, ([*reads_of(name, node)] for name in names))
            node.args.defaults = [ast.parse(text, mode="eval").body for text in texts]
        self._bind_names(node, functions)
        if isinstance(node, ast.Lambda):
            return f"({ast.unparse(node)})"
        self._statements[ast.unparse(node) + "\n"] = None
        return str(node.name)

    def _bind_names(self, node: ast.AST, functions: list[FunctionType]) -> None:
        scope = dict(functions[0].__globals__)
        for function in functions:
            cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
            for name, cell in cells:
                with suppress(ValueError):  # It has not been assigned yet.
                    scope[name] = cell.cell_contents
        for name in free_names(node):
            if name in scope:
                self.bind(name, scope[name], [*reads_of(name, node)], functions[0])
            elif not hasattr(builtins, name):
                self.missing.append(name)

    def _as_its_module_makes_it(self, name: str, value: Any, origin: FunctionType) -> bool:
        """Import the name, or repeat the one assignment that makes a function or a tensor of it."""
        module = sys.modules.get(origin.__module__)
        if (
            module
            and not self._quoting
            and vars(module).get(name) is value
            and _is_importable(module)
        ):
            self._use(module)
            self._imports[f"from {module.__name__} import {name}"] = None
            return True
        assignments = [
            each for each in _assignments(origin) if ast.unparse(each.targets[0]) == name
        ]
        if len(assignments) != 1 or not (callable(value) or framework_of(value)):
            return False
        # A kernel is named by its file. Any other text may be a secret that the operator ignores.
        if has_text(assignments[0]) and not type(value).__module__.startswith("opvet."):
            return False
        self._bind_names(assignments[0].value, [origin])
        self._statements[ast.unparse(assignments[0])] = None
        return True

    def _import(self, module: ModuleType, name: str) -> None:
        self._use(module)
        alias = "" if name == module.__name__ else f" as {name}"
        self._imports[f"import {module.__name__}{alias}"] = None

    def _use(self, module: ModuleType) -> None:
        if _is_users(module):
            file = Path(str(module.__file__)).resolve()
            depth = module.__name__.count(".") + (file.stem == "__init__")
            if (folder := str(file.parents[min(depth, len(file.parents) - 1)])) not in self.folders:
                self.folders.append(folder)


def identifier(text: str) -> str:
    name = re.sub(r"\W+", "_", text).strip("_")
    return name if name.isidentifier() and not keyword.iskeyword(name) else f"input_{name}"


def _kernel_function(value: Any) -> FunctionType | None:
    """Find the function whose decorators made this value, if they keep it as Triton's do."""
    inner = value
    while "fn" in getattr(inner, "__dict__", ()):
        inner = inner.fn
    is_its_own = isinstance(inner, FunctionType) and inner.__globals__.get(inner.__name__) is value
    return inner if is_its_own else None


def _is_frameworks(value: object) -> bool:
    return bool(framework_of(value) or framework_of_module(value))


def _is_importable(module: ModuleType) -> bool:
    return module.__name__ != "__main__" and all(map(str.isidentifier, module.__name__.split(".")))


def _is_users(module: ModuleType) -> bool:
    file = getattr(module, "__file__", None)
    libraries = (sysconfig.get_path("stdlib"), str(Path(__file__).parents[1]))
    return bool(file) and "-packages" not in str(file) and not str(file).startswith(libraries)


def _tree(function: FunctionType) -> ast.Module:
    return _parsed("".join(linecache.getlines(function.__code__.co_filename, function.__globals__)))


@cache
def _parsed(text: str) -> ast.Module:
    try:
        return ast.parse(text)
    except SyntaxError:  # The file has been edited since it was imported.
        return ast.Module([], [])


def _assignments(function: FunctionType) -> Iterator[ast.Assign]:
    """Yield the assignments in the module, and in each function that encloses this one."""
    tree, line = _tree(function), function.__code__.co_firstlineno
    inner = (node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef))
    for body in (tree.body, *(f.body for f in inner if f.lineno <= line <= (f.end_lineno or 0))):
        yield from (statement for statement in body if isinstance(statement, ast.Assign))


def _definition(function: FunctionType, owner: type | None) -> Any:
    code = function.__code__
    spots = [
        ((line, column), (end_line, end))
        for line, end_line, column, end in code.co_positions()
        if line and end_line and column is not None and end
    ]
    innermost = None
    for node in ast.walk(_tree(function)):
        if owner and isinstance(node, ast.ClassDef) and node.name == owner.__name__:
            fits = node.lineno <= code.co_firstlineno <= (node.end_lineno or 0)
        elif not owner and isinstance(node, ast.FunctionDef) and node.name == code.co_name:
            first = min([node.lineno, *(each.lineno for each in node.decorator_list)])
            fits = first == code.co_firstlineno
        elif not owner and isinstance(node, ast.Lambda) and code.co_name == "<lambda>":
            # Several may share a line. This one's instructions all lie within its body.
            start = node.body.lineno, node.body.col_offset
            end = node.body.end_lineno or 0, node.body.end_col_offset or 0
            inside = all(start <= first and last <= end for first, last in spots)
            fits = node.lineno == code.co_firstlineno and inside
        else:
            continue
        innermost = node if fits else innermost
    if innermost is None:
        raise Unwritable
    return innermost
