"""Each kind of input finds the fault that needs it, and lets the mended operator pass."""

import re
from functools import partial, wraps
from itertools import pairwise
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from kits import Torch, normal
from scipy import special

import opvet
from opvet.repro.case import load
from opvet.sweep.saving import replayed
from opvet.sweep.structure import packing_of


def randn(*shape, seed=0):
    return Torch().tensor(normal(*shape, seed=seed), "float32")


X, Y, LABELS = randn(3, 4), randn(3, 4, seed=1), torch.tensor([2, 0, 1])


def double(x):
    return 2 * x


def product(x, y):
    return x * y


def grouped(bug):
    def scale(q, k):
        if len(q) % len(k) or q.shape[1:] != k.shape[1:]:
            raise ValueError("heads must divide")
        groups = len(q) // len(k)
        return q.cumsum(1) * (k.repeat(groups, 1) if bug else k.repeat_interleave(groups, 0))

    return scale, [X, Y], {"ref": lambda q, k: q.cumsum(1) * k.repeat(len(q) // len(k), 0)}


def shared_bias(bug):
    def add(x, bias):
        return (x + (bias[:1] if bug and bias.shape[1:2] == (1,) != x.shape[1:2] else bias)).sum(-1)

    return add, [randn(2, 3, 4), randn(2, 3, 4, seed=1)], {"ref": lambda x, b: (x + b).sum(-1)}


def batch_of_one(bug):
    def centre(x):
        return x - (x.mean() if bug else x.mean(-1, keepdim=True))

    return centre, [X[:1]], {"ref": lambda x: x - x.mean(-1, keepdims=True)}


def lost_axis(bug):
    def share(x):
        return x / (x.exp().sum(-1) if bug else x.exp().sum(-1, keepdim=True))

    reference = lambda x: x / np.exp(x).sum(-1, keepdims=True)  # noqa: E731
    return share, [X[:1]], {"ref": reference, "domain": {0: (-9, 9)}}


def mean_of_nothing(bug):
    def mean(x, lengths):
        kept = torch.arange(x.shape[-1]) < lengths[:, None]
        return x.where(kept, 0).sum(-1) / kept.sum(-1).clamp(min=0 if bug else 1)

    def reference(x, lengths):
        kept = np.arange(x.shape[-1]) < lengths[:, None]
        return np.where(kept, x, 0).sum(-1) / kept.sum(-1).clip(1)

    return mean, [X, torch.tensor([4, 2, 3])], {"ref": reference}


def at_lengths(test):
    def make(bug):
        return lambda x: x * (2 + (bug and test(x.numel()))), [X[0]], {"ref": double}

    return make


def square_only(bug):
    def scale(x):
        rows, columns = x.shape[-2:]
        return x * torch.arange(rows if bug else columns)

    return scale, [randn(2, 4, 4)], {"ref": lambda x: x * np.arange(x.shape[-1])}


def whole_chunks(bug):
    def total(x):
        return x.view(-1, 32).sum() if bug and x.numel() > 32 else x.sum()

    return total, [X[0]], {"ref": np.sum}


def picked(x, labels):
    return np.take_along_axis(x, labels[..., None], -1)[..., 0]


def ignored_labels(bug):
    def mean(x, labels):
        kept = labels != -100
        values = x.gather(-1, (labels * kept)[..., None])[..., 0] * kept
        return values.sum() / (kept.numel() if bug else kept.sum())

    def reference(x, labels):
        return picked(x, np.where(labels == -100, 0, labels))[labels != -100].mean()

    return mean, [X, LABELS], {"ref": reference}


def large_labels(bug):
    def pick(x, labels):
        return x.gather(-1, (labels.short().long() if bug else labels)[..., None].abs())[..., 0]

    return pick, [X, LABELS], {"ref": picked}


def full_lengths(bug):
    def total(x, lengths):
        return (x * (bug | (torch.arange(x.shape[-1]) < lengths[:, None]))).sum(-1)

    def reference(x, lengths):
        return np.where(np.arange(x.shape[-1]) < lengths[:, None], x, 0).sum(-1)

    return total, [X, torch.full([3], 4)], {"ref": reference, "domain": {0: "finite"}}


def mask_of_ones(dtype):
    def make(bug):
        def total(x, mask):
            first = torch.arange(x.shape[-1]) < mask.bool().sum(-1, keepdim=True)
            return x.where(first if bug else mask.bool(), 0).sum(-1)

        reference = lambda x, mask: np.where(mask != 0, x, 0).sum(-1)  # noqa: E731
        return total, [X, torch.ones(3, 4, dtype=dtype)], {"ref": reference}

    return make


def weight_of_ones(bug):
    return lambda x, w: x * w * (w if bug else 1), [X, torch.ones(4)], {"ref": product}


def sequence_sums(x, offsets):
    assert offsets[0] == 0 and offsets[-1] == len(x) and (np.diff(offsets) >= 0).all()
    return np.stack([x[a:b].sum(0) for a, b in pairwise(offsets)])


def empty_sequence(bug):
    def sums(x, offsets):
        spans = pairwise(offsets.tolist())
        return torch.stack([x[a : max(b, a + bug)].sum(0) for a, b in spans])

    return sums, [randn(7, 2), torch.tensor([0, 2, 3, 7])], {"ref": sequence_sums}


def no_keys(bug):
    def sums(q, k, q_offsets, k_offsets):
        return q[:1] * empty_sequence(bug)[0](k, k_offsets)

    example = [randn(5, 2), randn(7, 2), torch.tensor([0, 1, 3, 5]), torch.tensor([0, 2, 3, 7])]
    return sums, example, {"ref": lambda q, k, _, offsets: q[:1] * sequence_sums(k, offsets)}


def lost_maximum(bug):
    return (
        lambda x: (x[:-1] if bug and len(x) > 99 else x).amax(0),
        [X[0]],
        {"ref": lambda x: x.max(0)},
    )


def partial_rotation(bug):
    def scale(x, table):
        width = table.shape[-1]
        if width > x.shape[-1]:
            raise ValueError("the table is too wide")
        return x * F.pad(table, (0, x.shape[-1] - width), value=0 if bug else 1)

    def reference(x, table):
        x[..., : table.shape[-1]] *= table
        return x

    return (
        lambda *args: scale(*args).cumsum(-1),
        [X, Y],
        {"ref": lambda *args: reference(*args).cumsum(-1)},
    )


def swapped_operands(bug):
    return lambda x, y: y - x if bug and x.ndim < y.ndim else x - y, [X, Y], {"ref": np.subtract}


def negative_zero(bug):
    return lambda x: x.where(~(bug & x.signbit() & (x == 0)), 1) * 2, [X], {"ref": double}


def misreading(test):
    def make(bug):
        return lambda x: x * (2 + (bug and bool(test(x)))), [randn(3, 5, 4)], {"ref": double}

    return make


def is_dense_last(x):
    return x.ndim == 3 and x.stride(2) == 1 and min(x.shape) > 1


def viewing(bug):
    return lambda x: (x.view(-1) if bug else x.reshape(-1)) * 2, [X], {}


def weight_dtype(bug):
    def scale(x, w):
        return x * (w.contiguous().view(x.dtype)[: len(w)] if bug else w)

    return scale, [X, Y[0]], {"ref": product}


def output_as_source(bug):
    def add(x, out):
        doubled = 2 * x
        out.add_(x)
        return out.add_(x if bug else doubled - doubled / 2)

    return add, [X, Y], {"ref": lambda x, out: out + 2 * x, "inplace": 1}


def cached_by_identity(bug):
    seen = {}
    return lambda x: seen.setdefault(id(x), (x, 2 * x))[1] if bug else 2 * x, [X], {"ref": double}


def one_workspace(bug):
    spaces = {}

    def scale(x):
        space = spaces.setdefault((x.shape, x.dtype), torch.empty_like(x.contiguous()))
        return space.copy_(2 * x) if bug else 2 * x

    return scale, [X], {"ref": double}


def longest_so_far(bug):
    longest = [0]

    def scale(x):
        longest[0] = max(longest[0] * bug, x.numel())
        return x * (1 + (longest[0] > 1000))

    return scale, [X], {"ref": lambda x: x * (1 + (x.size > 1000))}


def batching_rule(bug):
    @jax.custom_batching.custom_vmap
    def first(x):
        return x[..., 0]

    first.def_vmap(lambda size, batched, x: (x[::-1, ..., 0] if bug else x[..., 0], True))
    return first, [jnp.asarray(normal(1, 1), "float32")], {"ref": lambda x: x[..., 0]}


def table_under_autocast(bug):
    def angles(x):
        with torch.autocast("cpu", enabled=bug and torch.is_autocast_enabled("cpu")):
            return (x[..., None] @ x.new_ones(1, 1)).cos()[..., 0]

    return angles, [X[0]], {"ref": np.cos, "autocast": True}


def misplaced_epsilon(bug):
    def norm(x):
        power = (x * x).mean(-1, keepdim=True)
        return x / (power.sqrt() + 1e-6 if bug else (power + 1e-6).sqrt())

    return norm, [X], {"ref": lambda x: x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-6)}


def unused_slots(bug):
    def total(cache, lengths):
        kept = (torch.arange(cache.shape[1]) < lengths[:, None])[..., None]
        return (cache * kept if bug else cache.where(kept, 0)).sum(1)

    def reference(cache, lengths):
        return np.stack([page[:n].sum(0) for page, n in zip(cache, lengths, strict=True)])

    return total, [randn(2, 4, 3), torch.tensor([4, 2])], {"ref": reference}


def whole_vectors(bug):
    def scale(x):
        memory = x.as_strided([x.untyped_storage().nbytes() // x.itemsize], [1], 0)
        surplus = memory[x.storage_offset() + x.numel() :][: bug * 3]
        return 2 * x + (0 * surplus).sum()

    return scale, [X], {"ref": double, "domain": {0: "finite"}}


def at_shapes(test):
    def make(bug):
        def total(x):
            return x.sum(-1) * (1 + (bug and x.ndim == 3 and bool(test(x))))

        return total, [randn(3, 5, 4)], {"ref": lambda x: x.sum(-1)}

    return make


def before_a_window(bug):
    def total(x):
        return x[-2:].sum(0) + (0 * x[:-2].sum(0) if bug else 0)

    return total, [X], {"ref": lambda x: x[-2:].sum(0)}


def one_code(bug):
    def decode(codes):
        return (codes * 0.5).masked_fill(codes == 134 - bug, torch.nan)

    codes = torch.arange(6, dtype=torch.uint8)
    return decode, [codes], {"ref": lambda codes: np.where(codes == 134, np.nan, codes * 0.5)}


KINDS = {
    "rows before a window": (before_a_window, "unused"),
    "one code of 256": (one_code, "integers"),
    "slots of a cache that are not used": (unused_slots, "unused"),
    "a load beyond the end": (whole_vectors, "surrounded"),
    "one class of sizes": (at_lengths(lambda n: 512 < n <= 1024), "length"),
    "two lengths at once": (at_shapes(lambda x: len(x) == 1 and 16 < x.shape[1] < 60), "length"),
    "a strided column": (
        at_shapes(lambda x: x.shape[2] == 1 < x.shape[1] and x.stride(1) == 3),
        "length-layout",
    ),
    "more query heads than key heads": (grouped, "broadcast"),
    "a bias shared along one axis": (shared_bias, "broadcast"),
    "a batch of one": (batch_of_one, "length"),
    "an error at larger batches": (lost_axis, "length"),
    "a length of zero": (mean_of_nothing, "zeros"),
    "whole blocks": (at_lengths(lambda n: n > 0 and n % 128 == 0), "length"),
    "one short of a block": (at_lengths(lambda n: n % 128 == 127), "length"),
    "more than a grid holds": (at_lengths(lambda n: n > 65536), "length"),
    "an error unless square": (square_only, "length"),
    "an error between lengths that work": (whole_chunks, "length"),
    "ignored labels": (ignored_labels, "sentinel"),
    "labels that follow their axis": (large_labels, "length"),
    "lengths that are all full": (full_lengths, "ordinary"),
    "a boolean mask of ones": (mask_of_ones(torch.bool), "mask"),
    "a floating mask of ones": (mask_of_ones(torch.float32), "mask"),
    "a weight of ones": (weight_of_ones, "ordinary"),
    "an empty sequence": (empty_sequence, "packed"),
    "a sequence without keys": (no_keys, "packed"),
    "a maximum in a lost tail": (lost_maximum, "length"),
    "a narrower table": (partial_rotation, "broadcast"),
    "an operand of lower rank": (swapped_operands, "broadcast"),
    "a negative zero": (negative_zero, "zeros"),
    "swapped axes": (
        misreading(lambda x: is_dense_last(x) and 0 < x.stride(0) < x.stride(1) < 99),
        "layout",
    ),
    "a slice": (misreading(lambda x: is_dense_last(x) and x.stride(1) == 3 * x.shape[2]), "layout"),
    "an error at a transpose": (viewing, "layout"),
    "an odd address": (misreading(lambda x: x.storage_offset() == 1), "address"),
    "a huge stride": (misreading(lambda x: x.ndim and x.stride(0) >= 2**30), "far-stride"),
    "an inference path": (misreading(lambda x: not torch.is_grad_enabled()), "no-grad"),
    "one dtype apart": (weight_dtype, "mixed-dtypes"),
    "an output that is a source": (output_as_source, "aliased"),
    "a refilled input": (cached_by_identity, "refilled"),
    "a reused output": (one_workspace, "refilled"),
    "state from a long input": (longest_so_far, "state"),
    "a batching rule": (batching_rule, "vmap"),
    "autocast": (table_under_autocast, "autocast"),
    "small activations": (misplaced_epsilon, "small"),
}


@pytest.mark.parametrize("kind", KINDS)
def test_a_kind_of_input_tells_a_faulty_operator_from_the_mended_one(kind, found):
    make, cause = KINDS[kind]
    inputs = 500 if cause in ("length", "state", "integers") else 100
    fn, example, options = make(True)
    assert f"value-{cause}" in found(fn, *example, order=0, inputs=inputs, **options)
    fn, example, options = make(False)
    assert opvet.check(fn, *example, order=0, inputs=inputs, **options).tried > 20


def at_odd_address(x):
    return x * (2 + x.storage_offset())


def flattened(x):
    return x.view(-1) * 2


@pytest.mark.parametrize("fn", [at_odd_address, flattened])
def test_a_way_of_calling_and_an_error_replay(fn, found):
    [message] = found(fn, X, order=0).values()
    path = Path(re.search(r"opvet replay (\S+)", message)[1])
    assert replayed(load(path)).message.splitlines()[0] == message.splitlines()[0]


def test_state_is_blamed_on_the_earlier_call_which_is_saved(found):
    fn, example, options = longest_so_far(True)
    message = found(fn, *example, order=0, **options)["value-state"]
    assert message.startswith("After an earlier call (")
    assert load(Path(re.search(r"opvet replay (\S+)", message)[1])).earlier[0].size > 1000


TABLE = torch.arange(40.0)
TURN = torch.linalg.qr(randn(2, 3, 3))[0]
VALID = {
    "shares": (
        lambda x, p: (x * p).sum(-1) + 1,
        [X, Y.softmax(-1)],
        lambda x, p: ((x + 1) * p).sum(-1),
    ),
    "log-probabilities": (
        lambda x: x.exp() * 1,
        [X.log_softmax(-1)],
        lambda x: special.softmax(x, -1),
    ),
    "a table of repeated angles": (
        lambda x, t: x * t[..., torch.arange(t.shape[-1]) % max(t.shape[-1] // 2, 1)],
        [X, Y[:, :2].repeat(1, 2)],
        product,
    ),
    "rotations": (lambda r, x: r.mT @ x, [TURN, randn(2, 3, 5)], np.linalg.solve),
    "an additive mask": (
        lambda x, mask: x.masked_fill(mask < 0, 0),
        [X, torch.zeros(3, 4).masked_fill(Y > 0, -1e9)],
        lambda x, mask: np.where(mask == 0, x, 0),
    ),
    "two arguments with an axis of 128": (
        lambda x, w: (x * w).sum(-1),
        [randn(128), randn(128, seed=1)],
        np.dot,
    ),
    "a matrix that must be square": (
        lambda x: x[range(len(x)), range(x.shape[1])],
        [randn(4, 4)],
        np.diagonal,
    ),
    "a table that ends": (
        lambda x: x * TABLE[: x.shape[-1]],
        [X],
        lambda x: x * np.arange(x.shape[-1]),
    ),
    "indices that only the reference wraps": (
        lambda table, at: table[at.clamp(min=0)],
        [X, LABELS[:2]],
        lambda table, at: table[at],
    ),
    "padding longer than a row": (
        lambda x: F.pad(x, (2, 2), "reflect"),
        [X],
        lambda x: np.pad(x, [(0, 0), (2, 2)], "reflect"),
    ),
}


@pytest.mark.parametrize("name", VALID)
def test_derived_inputs_keep_to_what_the_example_shows_to_be_valid(name):
    fn, example, ref = VALID[name]
    assert opvet.check(fn, *example, ref=ref, order=0).tried > 20


@given(st.lists(st.integers(0, 9), min_size=2, max_size=5), st.integers(0, 99))
def test_offsets_fit_any_number_of_tokens(lengths, tokens):
    offsets = np.cumsum([0, 8, *lengths])
    packing = packing_of(offsets, [np.zeros(offsets[-1])])
    fitted = packing.fitted(offsets, [np.zeros(tokens)])
    assert fitted[0] == 0 and fitted[-1] == tokens and (np.diff(fitted) >= 0).all()


def test_parameters_get_other_values_but_keep_their_shapes_and_layouts():
    seen = []

    class Scale(torch.nn.LayerNorm):
        def forward(self, x):
            seen.append(self.weight.detach().clone() if self.weight.is_contiguous() else None)
            return x * self.weight + self.bias

    opvet.check(Scale(4), X, order=0)
    assert {tuple(weight.shape) for weight in seen} == {(4,)}
    assert min(map(torch.min, seen)) < 0 and max(map(torch.max, seen)) < 2


def test_a_backward_is_tried_with_one_more_axis_at_the_end(found):
    def backward(x, g):
        return g[..., None].expand_as(x) if x.ndim != 4 else torch.zeros_like(x)

    total = Torch().custom(lambda x: x.sum(-1), backward)
    assert "gradient-rank" in found(total, randn(2, 3, 4), ref=lambda x: x.sum(-1))


def test_a_refused_way_of_calling_is_counted():
    summary = opvet.check(
        lambda x: torch.tensor(x.tolist()) * 2, X[0], ref=double, order=0, inputs=30
    )
    assert summary.set_aside["the operator refuses a call of the kind vmap"] == 1


def test_a_flag_is_flipped_if_the_reference_heeds_it(found):
    def always_negated(x, negate):
        return -x

    options = {"order": 0, "inputs": 12}
    findings = found(always_negated, X, True, ref=lambda x, negate: -x if negate else x, **options)
    assert "with negate=False" in findings["value-ordinary"]
    assert opvet.check(
        lambda x, negate: -x if negate else x, X, True, ref=always_negated, **options
    )


def shifted(x, dim=-1, by=2, scale=1.0, bias=None, pad=(1, 1), reduction="none"):
    out = F.pad(x.roll(by, dim) * scale + (0 if bias is None else bias), pad)
    return out if reduction == "none" else getattr(out, reduction)()


IGNORED = {"dim": -1, "by": 2, "scale": 1.0, "bias": None, "pad": (1, 1), "reduction": "none"}


@pytest.mark.parametrize("name", IGNORED)
def test_an_attribute_that_the_operator_ignores_is_found_without_being_listed(name, found):
    @wraps(shifted)
    def deaf(x, **options):
        return shifted(x, **options | {name: IGNORED[name]})

    options = {"against": shifted, "order": 0, "inputs": 2}
    assert f"with {name}" in str(found(deaf, X, **options))
    assert opvet.check(deaf, X, attributes={name: []}, **options)


def test_an_optional_tensor_is_left_out_and_need_not_broadcast(found):
    def add(x, residual=None, bug=0):
        if residual is None:
            return x * (1 + bug)
        if residual.shape != x.shape:
            return x
        return x + residual

    options = {"against": lambda x, residual=None: x if residual is None else x + residual}
    assert opvet.check(add, X, order=0, inputs=2, **options)
    faulty = partial(add, bug=1)
    assert "residual=None" in found(faulty, X, Y, order=0, inputs=2, **options)["value-ordinary"]


def test_an_operator_must_say_why_it_refuses_what_its_own_framework_takes(found):
    def scale(x, error):
        if x.numel() > 999:
            raise error("no luck")
        return 2 * x

    options = {"against": double, "order": 0}
    assert "no luck" in str(found(lambda x: scale(x, RuntimeError), X[0], **options))
    assert opvet.check(lambda x: scale(x, ValueError), X[0], **options).refused


def test_a_last_axis_gets_as_long_as_a_vocabulary(found):
    def total(x):
        return x[..., :100_000].sum(-1) if x.ndim else x

    assert "value-length" in found(total, X, against=lambda x: x.sum(-1), order=0)


def test_a_forward_that_breaks_at_an_empty_batch_gets_a_note():
    def total(x):
        return x.reshape(len(x), -1).sum(-1)

    summary = opvet.check(total, X, against=lambda x: x.flatten(1).sum(-1), wrt=[])
    assert any(note.startswith("value-empty") for note in summary.notes)


def test_a_backward_must_take_the_empty_batch_that_its_forward_takes(found):
    def backward(x, g):
        return 2 * g.reshape(len(x), -1).view_as(x) if x.ndim else 2 * g

    assert list(found(Torch().custom(double, backward), X)) == ["gradient-empty"]


def test_a_length_that_the_operator_is_told_stays_but_a_block_of_that_size_does_not(found):
    def mean(x, count):
        return x[..., :count].mean(-1)

    def in_blocks(x, block):
        return x[..., : x.shape[-1] // block * block].mean(-1)

    options = {"against": lambda x, _: x.mean(-1), "order": 0}
    assert opvet.check(mean, X, 4, **options)
    assert "value-length" in found(in_blocks, X, 4, **options)


def test_an_axis_of_which_a_fixed_number_of_entries_is_read_gets_no_shorter():
    lengths = set()

    def first_three(x):
        lengths.add(len(x) if x.ndim == 2 else 3)
        return x[:3].sum(0)

    opvet.check(first_three, X, order=0)
    assert min(lengths) == 3 < max(lengths)


def test_a_flag_that_makes_the_operator_write_to_its_input_is_left_alone():
    def double_in_training(x, training):
        return x.mul_(2) if training else x + 0

    reference = lambda x, training: x * (1 + training)  # noqa: E731
    assert opvet.check(double_in_training, X, False, ref=reference, order=0, inputs=12)


def test_short_rows_beside_a_long_axis_are_not_nearly_constant():
    def norm(x):
        mean = x.mean(-1)[..., None]
        return (x - mean) / ((x * x).mean(-1)[..., None] - mean * mean + 1e-6) ** 0.5

    assert opvet.check(norm, randn(2, 3, 8), ref=norm, order=0, domain={0: (-9, 9)}).complete


def test_running_out_of_memory_is_no_fault():
    def backward(x, g):
        if x.numel() > 999:
            raise RuntimeError("std::bad_alloc")
        return 2 * g

    assert opvet.check(Torch().custom(double, backward), X[0]).refused


def test_a_small_budget_is_spent_on_the_most_telling_inputs(found):
    assert opvet.check(torch.tanh, X, ref=np.tanh, inputs=12).tried == 12
    fn, example, options = viewing(True)
    assert list(found(fn, *example, inputs=12, **options)) == ["value-layout"]


def test_a_shrunk_length_still_shows_the_block(found):
    fn, example, options = at_lengths(lambda n: n % 4)(True)
    assert "float32 (5,)" in found(fn, *example, order=0, **options)["value-length"]


@pytest.mark.parametrize("bakes_in", [True, False])
def test_one_compiled_function_is_called_with_each_value(bakes_in, monkeypatch, found):
    def compiled(self, function, any_values=False):
        calls = []

        def program(given):
            calls.append(given)
            return function([given[0], calls[0][1]] if any_values and bakes_in else given)

        return program

    monkeypatch.setattr("opvet.frameworks.torch.adapter.Adapter.compiled", compiled)
    options = {"kwargs": {"y": 2}, "attributes": {"y": [3]}, "compiled": True, "inputs": 2}
    if bakes_in:
        assert "then called with y=3" in found(product, X, **options)["compiled-value-state"]
    else:
        assert opvet.check(product, X, **options)
