"""Kernels under Triton's interpreter: misuse is caught, and what a GPU runs rightly passes."""

import inspect
import os
import sys
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import opvet
from opvet.frameworks.triton import configurations, interpreting

torch = pytest.importorskip("torch")
with mock.patch.dict(os.environ, TRITON_INTERPRET="1"):
    triton = pytest.importorskip("triton")
    pytest.importorskip("triton.experimental.gluon")  # A launch would, without the variable.
    import triton.language as tl
    from triton.language import exp as imported_exp
    from triton.language.extra import libdevice
    from triton.language.extra.cuda.libdevice import tanh as imported_tanh
    from triton.runtime import interpreter
    from triton.tools.tensor_descriptor import TensorDescriptor

# Unlike TRITON_INTERPRET, this does not reach the other tests' processes.
jit = interpreter.InterpretedFunction


@pytest.fixture
def watched():
    with interpreting(), np.errstate(all="ignore"):
        yield


def stray(kernel, *args, grid=(1,)):
    with pytest.raises(opvet.Mismatch) as caught:
        kernel[grid](*args)
    [finding] = caught.value.findings
    assert finding.kind == "out-of-bounds"
    return finding


def text_at(place):
    return inspect.getsource(sys.modules[__name__]).splitlines()[place.line - 1].strip()


@jit
def copy(x, y, loaded, stored, shift):
    at = tl.program_id(0) * 8 + tl.arange(0, 8)
    values = tl.load(x + at + shift, at < loaded)
    tl.store(y + at, values, at < stored)


@jit
def mapped(x, y, f: tl.constexpr, N: tl.constexpr):
    at = tl.arange(0, N)
    tl.store(y + at, f(tl.load(x + at)))


def apply(function, x, dtype=None):
    mapped[(1,)](x, y := torch.empty_like(x, dtype=dtype), jit(function), len(x))
    return y


@pytest.mark.usefixtures("watched")
class TestBounds:
    def test_a_stray_load_names_its_argument_element_line_and_program(self):
        finding = stray(copy, torch.ones(13), torch.ones(13), 16, 13, 0, grid=(2,))
        assert finding.tensor == "x"
        assert "element 13 of x" in finding.message
        assert "program (1, 0, 0)" in finding.message
        assert [text_at(place)[:16] for place in finding.places] == ["values = tl.load"]

    def test_a_stray_store_writes_nothing(self):
        memory = np.zeros(8, np.float32)
        assert stray(copy, torch.ones(8), torch.from_numpy(memory[:5]), 8, 8, 0).tensor == "y"
        assert not memory.any()

    @settings(max_examples=20)
    @given(size=st.integers(0, 9), loaded=st.integers(1, 8), shift=st.integers(-2, 2))
    def test_exactly_the_accesses_outside_are_reported(self, size, loaded, shift):
        x, y = torch.rand(size), torch.zeros(8)
        if 0 <= shift <= size - loaded:
            copy[(1,)](x, y, loaded, loaded, shift)
            assert torch.equal(y[:loaded], x[shift : shift + loaded])
        else:
            assert stray(copy, x, y, loaded, loaded, shift).tensor == "x"

    def test_landing_in_another_argument_is_no_excuse(self):
        x, y = torch.ones(8), torch.ones(8)
        assert stray(copy, x, y, 8, 8, (y.data_ptr() - x.data_ptr()) // 4).tensor == "x"

    @pytest.mark.parametrize("shift", [2**40, 2**50, -(2**48), 2**61 + 2**55])
    def test_a_wild_index_is_reported(self, shift):
        assert stray(copy, torch.ones(8), torch.ones(8), 8, 8, shift).places

    def test_a_view_may_stand_for_its_buffer(self):
        x, y = torch.rand(2, 4), torch.zeros(8)
        copy[(1,)](x[1], y, 8, 8, -4)
        assert torch.equal(y, x.ravel())
        assert "elements -4 to 3" in stray(copy, x[1], y, 8, 8, 0).message

    def test_each_lane_keeps_its_own_tensor(self):
        @jit
        def join(pair, y, split):
            at = tl.arange(0, 8)
            tl.store(y + at, tl.load(tl.where(at < split, pair[0] + at, pair[1] + at - split)))

        pair, y = (torch.rand(3), torch.rand(5)), torch.zeros(8)
        join[(1,)](pair, y, 3)
        assert torch.equal(y, torch.cat(pair))
        assert stray(join, pair, y, 2).tensor == "pair[1]"

    def test_a_table_of_pointers_may_lead_to_any_live_tensor(self):
        @jit
        def gather(table, y, n):
            at = tl.arange(0, 8)
            x = tl.load(table).to(tl.pointer_type(tl.float32))
            tl.store(y + at, tl.load(x + at, at < n))
            tl.store(table, y.to(tl.int64))

        x, y = torch.rand(7), torch.zeros(8)
        gather[(1,)](table := torch.tensor([x.data_ptr()]), y, 7)
        assert torch.equal(y[:7], x)
        assert table.item() == y.data_ptr()
        assert "no tensor" in stray(gather, torch.tensor([x.data_ptr()]), y, 8).message

    def test_atomics_are_held_to_their_tensor_inside_a_device_function(self):
        @jit
        def add(x):
            tl.atomic_add(x, 1)

        @jit
        def swap(x):
            tl.atomic_cas(x, 1, 5)

        @jit
        def update(x, at, f: tl.constexpr):
            f(x + at)

        x = torch.zeros(2, dtype=torch.int32)
        for function in (add, swap):
            update[(1,)](x, 1, function)
            inner, outer = map(text_at, stray(update, x, 2, function).places)
            assert (inner[:9], outer) == ("tl.atomic", "f(x + at)")
        assert x.tolist() == [0, 5]

    def test_a_descriptor_is_padded_but_may_not_claim_more_than_its_tensor(self):
        @jit
        def described(source, y, rows):
            target = tl.make_tensor_descriptor(y, [rows, 4], [4, 1], [4, 4])
            target.store([0, 0], source.load([0, 0]))

        x, y = torch.rand(3, 4), torch.zeros(3, 4)
        source = TensorDescriptor.from_tensor(x, [4, 4])
        described[(1,)](source, y, 3)
        assert torch.equal(x, y)
        assert stray(described, source, y, 4).tensor == "y"
        assert (
            stray(described, TensorDescriptor(x, [4, 4], [4, 1], [4, 4]), y, 3).tensor == "source"
        )

    @pytest.mark.skipif(triton.__version__.startswith("3.9"), reason="3.9 has no block pointers")
    def test_a_block_pointer_needs_its_boundary_check(self):
        @jit
        def blocked(x, checked: tl.constexpr):
            block = tl.make_block_ptr(x, (5,), (1,), (0,), (8,), (0,))
            tl.store(block, tl.load(block, boundary_check=checked) + 1, boundary_check=(0,))

        blocked[(1,)](x := torch.zeros(5), (0,))
        assert x.tolist() == [1] * 5
        assert stray(blocked, x, ()).tensor == "x"


@pytest.mark.usefixtures("watched")
class TestNumbers:
    def test_bfloat16_arithmetic_rounds_as_pytorchs(self):
        def formula(x):
            return tl.where(x > -0.5, x * x - x, -x * 0.3) + (x < 0).to(tl.bfloat16)

        x = torch.linspace(-3, 3, 256).bfloat16()
        expected = torch.where(x > -0.5, x * x - x, -x * torch.tensor(0.3).bfloat16()) + (x < 0)
        assert torch.equal(apply(formula, x), expected)

    @pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float8_e4m3fn, torch.float8_e5m2])
    def test_conversions_round_to_nearest_even(self, dtype):
        def same(x):
            return x

        x = torch.arange(-2048, 2048) / 512
        assert torch.equal(apply(same, x, dtype).float(), x.to(dtype).float())
        assert torch.equal(apply(same, x.to(dtype), torch.float32), x.to(dtype).float())

    def test_rounding_toward_zero_is_honoured(self):
        def cut(x):
            return x.to(tl.bfloat16, fp_downcast_rounding="rtz")

        assert apply(cut, torch.tensor([1.999, -1.999])).tolist() == [2 - 2**-7, 2**-7 - 2]

    def test_bfloat16_sums_products_and_atomics_are_a_gpus(self):
        @jit
        def totals(x, y):
            at = tl.arange(0, 1024)
            ones = tl.load(x + at)
            tl.store(y, tl.sum(ones))
            tl.store(y + 1, tl.max(tl.cumsum(ones, 0)))
            tl.store(y + 2, tl.max(tl.dot(tl.reshape(ones, 32, 32), tl.reshape(ones, 32, 32))))
            tl.atomic_add(y + 3 + 0 * at, ones, at < 5)

        totals[(1,)](torch.ones(1024).bfloat16(), y := torch.zeros(4).bfloat16())
        assert y.tolist() == [1024, 1024, 32, 5]

    def test_own_reductions_and_scans_keep_their_order_and_may_branch(self):
        @jit
        def compose(scale, shift, next_scale, next_shift):
            return scale * next_scale, shift * next_scale + next_shift

        @jit
        def larger(left, right):
            if left > right:
                return left
            return right

        @jit
        def recurrence(x, y, compose: tl.constexpr, larger: tl.constexpr):
            at = tl.arange(0, 4)
            terms = tl.load(x + at)
            pairs = (tl.full((4,), 10, tl.int64), terms)
            tl.store(y + at, tl.associative_scan(pairs, 0, compose)[1])
            tl.store(y + 4, tl.reduce(pairs, 0, compose)[1])
            tl.store(y + 5, tl.reduce(terms, 0, larger))

        y = torch.zeros(6, dtype=torch.int64)
        recurrence[(1,)](torch.tensor([1, 7, 3, 4]), y, compose, larger)
        assert y.tolist() == [1, 17, 173, 1734, 1734, 7]

    def test_a_float_argument_is_a_float32_unless_annotated(self):
        @jit
        def scalars(y, plain, wide: tl.float64, flag):
            tl.store(y, plain.to(tl.float64))
            tl.store(y + 1, wide, flag)

        scalars[(1,)](y := torch.zeros(2, dtype=torch.float64), 0.1, 0.1, True)
        assert y.tolist() == [float(np.float32(0.1)), 0.1]

    def test_libdevice_works_however_it_is_imported(self):
        def formula(x):
            powers = libdevice.pow(x, 2) + libdevice.rsqrt(x) + libdevice.round(x)
            return powers + imported_tanh(x) + imported_exp(x) + libdevice.erf(x)

        x = torch.tensor([0.5, 2.5])
        expected = x**2 + x.rsqrt() + x.ceil() + x.tanh() + x.exp() + x.erf()
        torch.testing.assert_close(apply(formula, x), expected)

    def test_logic_extremes_and_loop_counters_act_as_when_compiled(self):
        def formula(x):
            total = tl.where((x > 0 and not x > 2) or x < -1, max(x, 1.5), 0.0)
            for step in range(3):
                total += step.to(tl.float32)
            return total

        assert apply(formula, torch.tensor([-2.0, -1, 2, 3])).tolist() == [4.5, 3, 5, 3]

    def test_extremes_pass_over_nan_as_a_gpus_do(self):
        def clipped(x):
            return tl.maximum(x, 0.0) + tl.minimum(x, 1.0)

        assert apply(clipped, torch.tensor([np.nan, 2])).tolist() == [1, 3]

    def test_what_the_interpreter_lacks_is_inconclusive(self, fails):
        def assembly(x):
            return tl.inline_asm_elementwise("mov.b32 $0, $1;", "=r,r", [x], tl.float32, True, 1)

        def rare(x):
            return libdevice.add_rd(x, x)

        for function in (assembly, rare):
            fails(apply, function, torch.ones(2), verdict=opvet.Inconclusive, kind="unsupported")


def tuned(*blocks, hook=None, **options):
    """A kernel that adds its block size to a tensor."""
    configs = [triton.Config({"B": b}, warps, pre_hook=hook) for b in blocks for warps in (2, 4)]

    @triton.autotune(configs, key=[], **options)
    @jit
    def add_block(y, B: tl.constexpr):
        tl.static_assert(B != 13)
        tl.store(y, tl.load(y) + B)

    def run(start=0):
        add_block[lambda meta: (1,)](y := torch.tensor([start]))
        return y.item()

    return run


@pytest.mark.usefixtures("watched")
class TestAutotuning:
    def test_each_round_gives_every_autotuner_its_next_configuration(self):
        first, second = tuned(1, 2, 3, restore_value=["y"]), tuned(7, 8, restore_value=["y"])
        assert [(title, first(10), second()) for title in configurations()] == [
            ("", 11, 7),
            ("B=2 in add_block; B=8 in add_block", 12, 8),
            ("B=3 in add_block", 13, 7),
        ]

    def test_configurations_that_are_pruned_or_do_not_compile_are_left_out(self):
        prune = {"early_config_prune": lambda configs, *_, **__: configs[2:]}
        run = tuned(1, 13, 2, restore_value=["y"], prune_configs_by=prune)
        assert {run() for _ in configurations()} == {2}

    def test_hooks_run_as_in_real_tuning(self):
        zeroed = tuned(1, 2, reset_to_zero=["y"])
        hooked = tuned(1, 2, hook=lambda args: args["y"].fill_(100))
        found = [(zeroed(10), zeroed(10), hooked()) for _ in configurations()]
        assert found == [(1, 11, 101), (2, 12, 102)]

    def test_a_trial_that_is_not_undone_shows(self):
        run = tuned(1, 2)
        assert [run(), run()] == [2, 1]


class TestChecks:
    def test_a_check_tries_each_configuration_and_names_the_one_that_fails(self, fails):
        @triton.autotune([triton.Config({"B": 4}), triton.Config({"B": 8})], key=[])
        @jit
        def negate(x, y, B: tl.constexpr):
            at = tl.program_id(0) * B + tl.arange(0, B)
            tl.store(y + at, -tl.load(x + at))

        def negative(x):
            negate[lambda meta: (triton.cdiv(len(x), meta["B"]),)](x, y := torch.empty_like(x))
            return y

        x = torch.linspace(1, 2, 16).bfloat16()
        opvet.check_output(negative, x, against=torch.neg)
        text = fails(opvet.check_output, negative, x[:12], against=torch.neg, kind="out-of-bounds")
        assert "B=8 in negate" in text


class TestPatches:
    def test_all_is_undone_by_the_outermost_exit(self):
        owners = [interpreter, interpreter._interpreter, interpreter.InterpreterBuilder, jit]
        owners += [triton.runtime.Autotuner, tl, tl.core, tl.tensor]
        before = [dict(vars(owner)) for owner in owners]
        with interpreting():
            with interpreting():
                pass
            stray(copy, torch.ones(5), torch.ones(8), 8, 8, 0)
        assert [dict(vars(owner)) for owner in owners] == before
        copy[(1,)](x := torch.rand(8), y := torch.zeros(8), 8, 8, 0)
        assert torch.equal(x, y)

    def test_an_untested_release_is_refused_only_at_a_launch(self, monkeypatch, fails):
        monkeypatch.setattr(triton, "__version__", "4.0.0")
        with interpreting():
            text = fails(tuned(1, 2), verdict=opvet.Inconclusive, kind="unsupported")
            assert "Triton 4.0" in text
            fails(copy[(1,)], verdict=opvet.Inconclusive, kind="unsupported")


@jit
def summing(x, y, way: tl.constexpr):
    at = tl.arange(0, 4)
    row = tl.load(x + tl.program_id(0) * 4 + at)
    if way == "atomic":
        tl.atomic_add(y + at, row)
    elif way == "last":
        tl.store(y + at, row)
    else:
        tl.store(y + at, tl.load(y + at) + row)


class TestRaces:
    def test_a_sum_over_programs_needs_atomics(self, fails):
        def total(x, way):
            summing[(3,)](x, y := torch.zeros(4), way)
            return y

        x = torch.arange(1.0, 13).reshape(3, 4)
        opvet.check_output(total, x, "atomic", against=lambda x, _: x.sum(0))
        text = fails(
            opvet.check_output, total, x, "plain", against=lambda x, _: x.sum(0), kind="race"
        )
        assert "After kernel summing, element 0 of y is another" in text

    def test_programs_may_store_to_one_place_only_if_they_agree(self, watched):
        summing[(3,)](torch.ones(12), y := torch.zeros(4), "last")
        assert y.tolist() == [1] * 4
        with pytest.raises(opvet.Inconclusive, match="depends on the order of the programs"):
            summing[(3,)](torch.arange(12.0), y, "last")

    def test_a_shift_in_place_is_no_pass(self, watched):
        x = torch.arange(20.0)
        with pytest.raises(opvet.Inconclusive, match="depends on the order of the programs"):
            copy[(2,)](x, x, 16, 16, 1)

    def test_a_load_of_another_programs_memory_is_harmless_if_it_is_unused(self, watched):
        @jit
        def double(x):
            at = tl.arange(0, 8)
            tl.store(x + at, tl.load(x + at) * 2, at % 2 == tl.program_id(0))

        double[(2,)](x := torch.arange(8.0))
        assert x.tolist() == list(range(0, 16, 2))

    def test_a_program_that_waits_for_another_does_not_hang(self, watched):
        @jit
        def relay(flags):
            while tl.load(flags + tl.program_id(0)) == 0:
                pass
            tl.store(flags + tl.program_id(0) + 1, 1)

        with pytest.raises(opvet.Inconclusive, match="waits for another"):
            relay[(2,)](torch.tensor([1, 0, 0]))
