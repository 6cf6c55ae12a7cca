// The math library. Its results are correctly rounded.
#pragma once

#include "opvet/ascend/tensors.h"

// Each function comes with and without a scratch buffer, and with and without a count.
#define OPVET_FORM(Name, parameters, count, ...)         \
  template <typename T, bool isReuseSource = false>      \
  OPVET_CALL void Name parameters {                      \
    using namespace opvet::ascend;                       \
    Map(OPVET_HERE, Count(count), Of(dst), __VA_ARGS__); \
  }
#define OPVET_SCRATCH_FORM(Name, parameters, count, ...)         \
  template <typename T, bool isReuseSource = false>              \
  OPVET_CALL void Name parameters {                              \
    using namespace opvet::ascend;                               \
    const UsingScratch working(OPVET_HERE, scratch.opvet_place); \
    Map(OPVET_HERE, Count(count), Of(dst), __VA_ARGS__);         \
  }
#define OPVET_LIST(...) __VA_ARGS__
#define OPVET_FORMS(Name, sources, size, ...)                                                     \
  OPVET_FORM(Name, (const LocalTensor<T>& dst, OPVET_LIST sources), size, __VA_ARGS__)            \
  OPVET_FORM(Name, (const LocalTensor<T>& dst, OPVET_LIST sources, const uint32_t count), count,  \
             __VA_ARGS__)                                                                         \
  OPVET_SCRATCH_FORM(                                                                             \
      Name, (const LocalTensor<T>& dst, OPVET_LIST sources, const LocalTensor<uint8_t>& scratch), \
      size, __VA_ARGS__)                                                                          \
  OPVET_SCRATCH_FORM(Name,                                                                        \
                     (const LocalTensor<T>& dst, OPVET_LIST sources,                              \
                      const LocalTensor<uint8_t>& scratch, const uint32_t count),                 \
                     count, __VA_ARGS__)

#define OPVET_OF_ONE(Name) OPVET_FORMS(Name, (const LocalTensor<T>& src), src.GetSize(), Of(src))
#define OPVET_OF_TWO(Name) \
  OPVET_FORMS(Name, (const LocalTensor<T>& a, const LocalTensor<T>& b), a.GetSize(), Of(a), Of(b))
#define OPVET_CLAMP(Name)                                                                         \
  OPVET_FORM(Name,                                                                                \
             (const LocalTensor<T>& dst, const LocalTensor<T>& src,                               \
              const opvet::ascend::Scalar<T> limit, const uint32_t count),                        \
             count, Of(src), Of(limit))                                                           \
  OPVET_SCRATCH_FORM(                                                                             \
      Name,                                                                                       \
      (const LocalTensor<T>& dst, const LocalTensor<T>& src, const LocalTensor<uint8_t>& scratch, \
       const opvet::ascend::Scalar<T> limit, const uint32_t count),                               \
      count, Of(src), Of(limit))

// The two flags affect only the accuracy, which the model does not reproduce.
#define OPVET_GELU_WITH(Name, place, ...)                                                   \
  template <typename T, bool highPrecision = false, bool highPerformance = false>           \
  OPVET_CALL void Name(const LocalTensor<T>& dst, const LocalTensor<T>& src, __VA_ARGS__) { \
    using namespace opvet::ascend;                                                          \
    const UsingScratch working(OPVET_HERE, place);                                          \
    Map(OPVET_HERE, Count(count), Of(dst), Of(src));                                        \
  }
#define OPVET_GELU(Name)                                                          \
  OPVET_GELU_WITH(Name, {}, const uint32_t count)                                 \
  OPVET_GELU_WITH(Name, scratch.opvet_place, const LocalTensor<uint8_t>& scratch, \
                  const uint32_t count)

namespace AscendC {

OPVET_OF_ONE(Acos)
OPVET_OF_ONE(Acosh)
OPVET_OF_ONE(Asin)
OPVET_OF_ONE(Asinh)
OPVET_OF_ONE(Atan)
OPVET_OF_ONE(Atanh)
OPVET_OF_ONE(Ceil)
OPVET_OF_ONE(Cos)
OPVET_OF_ONE(Cosh)
OPVET_OF_ONE(Erf)
OPVET_OF_ONE(Erfc)
OPVET_OF_ONE(Floor)
OPVET_OF_ONE(Frac)
OPVET_OF_ONE(Lgamma)
OPVET_OF_ONE(Log)
OPVET_OF_ONE(Log10)
OPVET_OF_ONE(Log2)
OPVET_OF_ONE(Round)
OPVET_OF_ONE(Sigmoid)
OPVET_OF_ONE(Sign)
OPVET_OF_ONE(Silu)
OPVET_OF_ONE(Sin)
OPVET_OF_ONE(Sinh)
OPVET_OF_ONE(Tan)
OPVET_OF_ONE(Tanh)
OPVET_OF_ONE(Trunc)
OPVET_OF_TWO(Fmod)
OPVET_OF_TWO(Power)
OPVET_OF_TWO(Xor)
OPVET_CLAMP(ClampMax)
OPVET_CLAMP(ClampMin)
OPVET_GELU(FasterGelu)
OPVET_GELU(Gelu)
OPVET_FORM(Swish,
           (const LocalTensor<T>& dst, const LocalTensor<T>& src, uint32_t count,
            const opvet::ascend::Scalar<T> beta),
           count, Of(src), Of(beta))
OPVET_FORMS(Power, (const LocalTensor<T>& a, const opvet::ascend::Scalar<T>& b), a.GetSize(), Of(a),
            Of(b))
OPVET_FORMS(Power, (const opvet::ascend::Scalar<T>& a, const LocalTensor<T>& b), b.GetSize(), Of(a),
            Of(b))

template <typename T, typename U, bool isReuseSource = false>
OPVET_CALL void Axpy(const LocalTensor<T>& dst, const LocalTensor<U>& src,
                     const opvet::ascend::Scalar<U> factor, const LocalTensor<uint8_t>& scratch,
                     const uint32_t count) {
  using namespace opvet::ascend;
  const UsingScratch working(OPVET_HERE, scratch.opvet_place);
  Map(OPVET_HERE, Count(count), Of(dst), Of(src), Of(factor));
}

// The number of Taylor terms affects only the accuracy.
template <typename T, uint8_t terms, bool isReuseSource = false>
OPVET_CALL void Exp(const LocalTensor<T>& dst, const LocalTensor<T>& src, const uint32_t count) {
  using namespace opvet::ascend;
  Map(OPVET_HERE, Count(count), Of(dst), Of(src));
}
template <typename T, uint8_t terms, bool isReuseSource = false>
OPVET_CALL void Exp(const LocalTensor<T>& dst, const LocalTensor<T>& src,
                    const LocalTensor<uint8_t>& scratch, const uint32_t count) {
  using namespace opvet::ascend;
  const UsingScratch working(OPVET_HERE, scratch.opvet_place);
  Map(OPVET_HERE, Count(count), Of(dst), Of(src));
}

}  // namespace AscendC

#undef OPVET_FORM
#undef OPVET_SCRATCH_FORM
#undef OPVET_LIST
#undef OPVET_FORMS
#undef OPVET_OF_ONE
#undef OPVET_OF_TWO
#undef OPVET_CLAMP
#undef OPVET_GELU_WITH
#undef OPVET_GELU
