"""`opvet new` on a random sample of the frameworks' functions, and `opvet audit` on what it writes.

    python benchmarks/drafts.py FOLDER [--seed 0] [--count 10]

It takes `count` functions of each framework. One that opvet refuses as random is replaced.
"""

import argparse
import inspect
import json
import random
import subprocess
import sys
from pathlib import Path

import jax
import jax.scipy.special
import paddle
import torch


def public(module, names):
    """Functions, apart from those that work in place or are private."""
    plain = (name for name in sorted(set(names)) if name == name.strip("_").lower())
    found = ((name, getattr(module, name, None)) for name in plain)
    return [
        f"{module.__name__}.{name}"
        for name, it in found
        if callable(it) and not inspect.isclass(it)
    ]


def populations():
    """The functions that are also methods of a tensor, and those for neural networks."""
    return [
        public(torch, dir(torch.Tensor))
        + public(
            torch.nn.functional,
            (x.__name__ for x in torch.overrides.get_overridable_functions()[torch.nn.functional]),
        ),
        public(paddle, paddle.tensor.tensor_method_func)
        + public(paddle.nn.functional, paddle.nn.functional.__all__),
        public(jax.numpy, dir(jax.numpy.ones(1)))
        + public(jax.nn, dir(jax.nn))
        + public(jax.scipy.special, dir(jax.scipy.special)),
    ]


def opvet(*arguments, folder):
    command = [sys.executable, "-m", "opvet", *arguments]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    return done.returncode, done.stdout + done.stderr


def outcome(name, folder):
    file = f"test_{name.replace('.', '_')}.py"
    status, said = opvet("new", name, "-o", file, folder=folder)
    (folder / f"{name}.txt").write_text(said)
    if status:
        return f"not written: {said.splitlines()[0][:200]}"
    opvet("audit", file, "--json", f"{name}.json", "--timeout", "600", folder=folder)
    cases = json.loads((folder / f"{name}.json").read_text())["cases"]
    mutants = [case["details"] for case in cases if case["details"]]
    left = [each["fault"] for each in mutants if not each["caught"]]
    score = 100 * (len(mutants) - len(left)) // max(len(mutants), 1)
    unscored = f"; {len(cases) - len(mutants)} tests unscored" * (len(cases) > len(mutants))
    return f"{score}% of {len(mutants)} mutants {' '.join(left)}{unscored}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--count", type=int, default=10)
    options = parser.parse_args()
    options.folder.mkdir(parents=True)
    for names in populations():
        random.Random(options.seed).shuffle(names)
        tried = 0
        while tried < options.count:
            result = outcome(name := names.pop(), options.folder)
            print(f"{name}: {result}", flush=True)
            tried += "is random" not in result
