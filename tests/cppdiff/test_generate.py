"""From headers to cases, and from failing cases to causes. Nothing is compiled here."""

from hypothesis import given
from hypothesis import strategies as st

from opvet.cppdiff.causes import causes
from opvet.cppdiff.generate.cases import CaseWriter, obstacle
from opvet.cppdiff.generate.declarations import read
from opvet.cppdiff.generate.surface import surface_of
from opvet.suite import Case

LEFT = """namespace at {
class __attribute__((visibility("default"))) Tensor : public TensorBase {
  int hidden() const;
 public:
  Tensor(int);
  [[deprecated("old")]] at::Tensor flip(at::IntArrayRef dims = {0, 1}) const;
  Tensor clone(::std::optional<at::MemoryFormat> format = ::std::nullopt) const;
  template <typename T, std::enable_if_t<true, int> = 0> T* data_ptr() const { return 0; }
  Storage storage() const;
  void gone() && = delete;
 protected:
  int guarded();
};
inline at::Tensor Tensor::flip(at::IntArrayRef dims) const { return *this; }
inline at::Tensor fill(const at::Tensor& self, const at::Scalar& value) { return self; }
inline at::Tensor fill(const at::Tensor& self, const at::Tensor& value) { return self; }
at::Tensor rand(at::IntArrayRef size);
at::Tensor _own(int64_t);
namespace detail { at::Tensor inner(); }
}"""
RIGHT = """namespace at {
struct Tensor { Tensor clone() const; Tensor flip(IntArrayRef); Storage storage(); int extra(); };
Tensor fill(const Tensor& x, const Scalar&);
Tensor rand(IntArrayRef size);
}"""
SURFACE = surface_of({"left": [*read(LEFT, "l.h")], "right": [*read(RIGHT, "r.h")]})
SHARED = {each.declared.name: each for each in SURFACE.shared}


def cases_of(name, is_random=False):
    return {case.name: case for case in CaseWriter(is_random).cases(SHARED[name])}


def test_only_public_functions_and_methods_are_read():
    assert [*map(str, read(LEFT, ""))] == [
        "Tensor::flip(IntArrayRef dims)",
        "Tensor::clone(optional<MemoryFormat> format)",
        "Tensor::data_ptr<typename>()",
        "Tensor::storage()",
        "at::fill(Tensor self, Scalar value)",
        "at::fill(Tensor self, Tensor value)",
        "at::rand(IntArrayRef size)",
    ]


def test_what_one_library_lacks_is_listed_and_never_called():
    assert SURFACE.names_of_one == {"left": ["Tensor::data_ptr"], "right": ["Tensor::extra"]}
    assert SURFACE.overloads_of_one["left"] == [
        "Tensor::clone(optional<MemoryFormat> format)",
        "at::fill(Tensor self, Tensor value)",
    ]
    assert all("self.clone()" in case.lines[-1] for case in cases_of("clone").values())
    assert all("self.flip(dims)" in case.lines[-1] for case in cases_of("flip").values())
    assert "Storage, cannot be recorded" in obstacle(SHARED["storage"].declared)


def test_one_thing_varies_at_a_time_and_only_the_plain_call_must_not_throw():
    cases = cases_of("fill")
    assert cases.keys() >= {"Long", "0d", "empty", "transposed", "value_2_5", "Long_value_2_5"}
    assert [name for name, case in cases.items() if "MAY_THROW" not in case.lines[-1]] == ["plain"]
    assert {case.suite for case in cases.values()} == {"fill"}
    assert cases["value_2_5"].lines[0] == cases["plain"].lines[0]


def test_the_values_of_a_random_function_are_not_recorded():
    assert "WithoutValues(at::rand(size))" in cases_of("rand", True)["plain"].lines[-1]


def failing(name, api, *symptoms, size=1):
    cause = {"api": api, "size": [size, 0], "symptoms": {each: each for each in symptoms}}
    return Case(f"f.cpp::{name}", "failed", 0, [], {"cause": cause})


def test_a_cause_is_a_function_and_a_symptom_and_its_least_case_comes_first():
    (table,) = causes(
        [
            failing("Long", "at::sum", "dtype", size=2),
            failing("Both", "at::sum", "dtype", "shape"),
            failing("Least", "at::Tensor::sum", "dtype"),
            failing("Copy", "at::to", "sharing", "strides"),
            failing("Other", "at::to", "dtype"),
        ]
    )
    assert [row[1:] for row in table.rows] == [
        ("dtype", "2", "Least"),
        ("shape", "1", "Both"),
        ("dtype", "1", "Other"),
        ("sharing", "1", "Copy"),
    ]


@given(st.lists(st.tuples(st.sampled_from("fg"), st.sets(st.sampled_from("abc"), min_size=1))))
def test_grouping_loses_no_case(found):
    cases = [failing(at, api, *sorted(shown)) for at, (api, shown) in enumerate(found)]
    for table in causes(cases):
        assert sorted(x for group in table.groups for x in group) == sorted(x.id for x in cases)
