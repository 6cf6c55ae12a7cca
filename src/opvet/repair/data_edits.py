"""Edit a data script whose inputs are constant, or too narrow to show a fault.

Each function is given the lines on which the script saves inputs. It changes those inputs where
they are made, so that the script computes its expected values from the new ones.
"""

import ast
from collections.abc import Callable, Collection, Iterator
from functools import partial

from opvet.repair.patch import Edit
from opvet.repair.script_edits import Script, called

DataChange = Callable[[Script, Collection[int]], list[Edit]]

# The values lie around 1, so that a constant which they multiply keeps its sign and rough size. The
# second draw is for a script that computes in a narrow type, where only powers of two add no
# rounding.
_DRAWS = ("uniform(0.5, 1.5, {})", "choice([0.5, 1, 2], {})")
_RANDOM_FLOATS = ("rand", "randn", "random", "uniform")
# Numbers up to 1 then fit into int8, and their squares into float16.
_WIDER = 100


def varied(draw: str, script: Script, lines: Collection[int]) -> list[Edit]:
    """Replace constant arrays with random values."""
    values = (made.value for made, _ in _inputs(script, lines))
    sources = [call for each in values for call in _calls(each, ("ones", "full"))]
    edits = (_drawn(script, x, f"default_rng({seed}).{draw}") for seed, x in enumerate(sources))
    return list(filter(None, edits))


def whole(script: Script, lines: Collection[int]) -> list[Edit]:
    """Scale and round random fractions that are saved as integers, which would make them 0."""
    edits = []
    for made, saving in _inputs(script, lines):
        dtypes = [script.source(x.args[0]) for x in _calls(saving, ["astype"]) if x.args]
        if dtypes and (module := _drawing_module(made.value)):
            name = script.source(made.targets[0])
            test = f"if {module}.issubdtype({dtypes[0]}, {module}.integer):"
            rounding = f"{script.step}{name} = {module}.rint({_WIDER} * {name})"
            edits.append(script.after(made, [test, rounding]))
    return edits


def wider(script: Script, lines: Collection[int]) -> list[Edit]:
    """Scale random values up, so that they may reach a threshold of the operator."""
    edits = []
    for made, _ in _inputs(script, lines):
        value = made.value
        while isinstance(value, ast.Call) and isinstance(value.func, ast.Attribute):
            if value.func.attr not in ("astype", "reshape"):
                break
            value = value.func.value
        if _drawing_module(value):
            edits.append(
                script.replace(*script.span(value), f"({_WIDER} * ({script.source(value)}))")
            )
    return edits


VARIATIONS: list[DataChange] = [partial(varied, each) for each in _DRAWS]
WIDENINGS: list[DataChange] = [whole, wider]


def _inputs(script: Script, lines: Collection[int]) -> Iterator[tuple[ast.Assign, ast.Call]]:
    """Yield each assignment to a variable that these lines save, with the call that saves it."""
    saved = {
        name.id: call
        for call in _calls(script.tree, ["tofile"])
        if call.lineno in lines
        for name in ast.walk(call.func)
        if isinstance(name, ast.Name)
    }
    for node in ast.walk(script.tree):
        if isinstance(node, ast.Assign) and (saving := saved.get(ast.unparse(node.targets[0]))):
            yield node, saving


def _calls(node: ast.AST, names: Collection[str]) -> list[ast.Call]:
    return [x for x in ast.walk(node) if isinstance(x, ast.Call) and called(x) in names]


def _drawing_module(value: ast.expr) -> str:
    """Return the script's name for NumPy, if this expression draws random floats with it."""
    modules = (ast.unparse(x.func).partition(".")[0] for x in _calls(value, _RANDOM_FLOATS))
    return next((each for each in modules if each in ("np", "numpy")), "")


def _drawn(script: Script, call: ast.Call, draw: str) -> Edit | None:
    module = ast.unparse(call.func).rpartition(".")[0]
    count = 2 if called(call) == "full" else 1  # np.full takes a value after the shape.
    if module not in ("np", "numpy") or len(call.args) < count:
        return None
    given = [script.source(each) for each in call.args]
    given += [script.source(each.value) for each in call.keywords if each.arg == "dtype"]
    text = f"{module}.random.{draw.format(given[0])}"
    if count == 2:
        text = f"({text} * ({given[1]}))"
    casts = "".join(f".astype({each})" for each in given[count:])
    return script.replace(*script.span(call), text + casts)
