// Operators on whole tensors, as in `dst = a + b` and `bits = a < b`.
#pragma once

#include "opvet/ascend/tensors.h"

namespace opvet::ascend {

// Nothing is computed until a tensor is assigned this.
template <typename T>
struct Formula {
  const char* name;  // Of the instruction.
  AscendC::LocalTensor<T> a, b;
  CMPMODE mode = {};

  // A comparison covers its sources, and the others cover their destination.
  template <typename U>
  void Into(Site site, const AscendC::LocalTensor<U>& dst) const {
    if (!strcmp(name, "Compare"))
      return CompareLanes(site, Count(a.GetSize()), dst.opvet_place, Of(a), Of(b), mode);
    if (!std::is_same_v<T, U>) Stop(site, "dtype", "is given a destination of another type");
    Map(site, Count(dst.GetSize()), Of(dst), Of(a), Of(b));
  }
};

}  // namespace opvet::ascend

#define OPVET_OPERATOR(sign, name, ...)                                                       \
  template <typename T>                                                                       \
  opvet::ascend::Formula<T> operator sign(const LocalTensor<T>& a, const LocalTensor<T>& b) { \
    return {name, a, b, __VA_ARGS__};                                                         \
  }

namespace AscendC {

OPVET_OPERATOR(+, "Add")
OPVET_OPERATOR(-, "Sub")
OPVET_OPERATOR(*, "Mul")
OPVET_OPERATOR(/, "Div")
OPVET_OPERATOR(&, "And")
OPVET_OPERATOR(|, "Or")
OPVET_OPERATOR(<, "Compare", CMPMODE::LT)
OPVET_OPERATOR(>, "Compare", CMPMODE::GT)
OPVET_OPERATOR(<=, "Compare", CMPMODE::LE)
OPVET_OPERATOR(>=, "Compare", CMPMODE::GE)
OPVET_OPERATOR(==, "Compare", CMPMODE::EQ)
OPVET_OPERATOR(!=, "Compare", CMPMODE::NE)

}  // namespace AscendC

#undef OPVET_OPERATOR
