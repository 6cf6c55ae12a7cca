// The high-level Matmul.
#pragma once

#include "opvet/ascend/cube_interface.h"
#include "opvet/ascend/queues.h"

namespace opvet::ascend {

constexpr MatmulApiStaticTiling FixedBy(const MatmulApiStaticTiling& tiling) { return tiling; }
constexpr MatmulApiStaticTiling FixedBy(const MatmulConfig& config) {
  MatmulApiStaticTiling made;
  made.cfg = config;
  return made;
}

template <typename Kind>
constexpr MatmulOperand kOperand = {Kind::pos, Kind::format, kType<typename Kind::T>, Kind::isTrans,
                                    Kind::layout};

// Arguments must be converted to this, so a kernel's own function of the same name wins the
// overload.
struct Length {
  template <typename T>
  constexpr Length(T given) : value(given) {}
  int64_t value;
};

inline void Enrol(bool) {}

// Takes objects, each with its tiling. A single one may have none.
template <typename Object, typename... Rest>
void Enrol(bool is_client, Object& object, const void* tiling = nullptr, Rest&&... rest) {
  object.opvet_state.is_client = is_client;
  SetMatmulTiling(object.opvet_state, tiling);
  Enrol(is_client, rest...);
}

// Returns whether the kernel ends here. `cube_only` is the macro's name unless it is defined.
template <typename... Objects>
OPVET_CALL bool RegisterMatmuls(const char* cube_only, const void*, const void*,
                                Objects&&... objects) {
  const bool serves = !strcmp(cube_only, "ASCENDC_CUBE_ONLY");
  Enrol(serves, objects...);
  return serves && ServeMatmuls(OPVET_SITE("REGIST_MATMUL_OBJ"), (sizeof...(objects) + 1) / 2);
}

}  // namespace opvet::ascend

#define OPVET_QUOTED(...) #__VA_ARGS__
#define OPVET_EXPANDED(name) OPVET_QUOTED(name)
#define REGIST_MATMUL_OBJ(...) \
  if (opvet::ascend::RegisterMatmuls(OPVET_EXPANDED(ASCENDC_CUBE_ONLY), __VA_ARGS__)) return;

namespace AscendC {

template <typename A, typename B, typename C, typename Bias = C,
          const auto& config = opvet::settings::CFG_NORM,
          typename Callbacks = MatmulCallBackFunc<nullptr, nullptr, nullptr>>
class MatmulImpl {
 public:
  using SrcAT = typename A::T;
  using SrcBT = typename B::T;
  using DstT = typename C::T;
  using BiasT = typename Bias::T;

  MatmulImpl() { (void)opvet::ascend::kCubeCode<A>; }
  void Init(const TCubeTiling* tiling, TPipe* = nullptr) { SetMatmulTiling(opvet_state, tiling); }

  void SetOrgShape(int m, int n, int k) { SetOrgShape(m, n, k, k); }
  void SetOrgShape(int m, int n, int ka, int kb, int c_columns = 0) {
    TCubeTiling& tiling = opvet_state.tiling;
    tiling.M = m, tiling.N = n, tiling.Ka = ka, tiling.Kb = kb, opvet_state.c_columns = c_columns;
  }
  void SetSingleShape(int m, int n, int k) { SetTail(m, n, k); }
  void SetTail(int m = -1, int n = -1, int k = -1) {
    TCubeTiling& tiling = Restarted().tiling;
    if (m != -1) tiling.singleCoreM = m;
    if (n != -1) tiling.singleCoreN = n;
    if (k != -1) tiling.singleCoreK = k;
  }

  void SetTensorA(const GlobalTensor<SrcAT>& a, bool transposed = false) {
    Give(opvet_state.a, a, transposed);
  }
  void SetTensorA(const LocalTensor<SrcAT>& a, bool transposed = false) {
    Give(opvet_state.a, a, transposed);
  }
  void SetTensorB(const GlobalTensor<SrcBT>& b, bool transposed = false) {
    Give(opvet_state.b, b, transposed);
  }
  void SetTensorB(const LocalTensor<SrcBT>& b, bool transposed = false) {
    Give(opvet_state.b, b, transposed);
  }
  void SetBias(const GlobalTensor<BiasT>& bias) { Give(opvet_state.bias, bias, false); }
  void SetBias(const LocalTensor<BiasT>& bias) { Give(opvet_state.bias, bias, false); }
  void DisableBias() { opvet_state.bias.at = {}; }
  void ClearBias() { DisableBias(); }
  void SetQuantScalar(uint64_t scale) { opvet_state.scaling = {true, scale}; }
  void SetQuantVector(const GlobalTensor<uint64_t>& scales) {
    opvet_state.scaling = {false, 0, opvet::ascend::WhereIs(scales)};
  }
  void SetHF32(bool on = false, int32_t = 0) { opvet_state.uses_hf32 = on; }

  template <bool sync = true>
  OPVET_CALL bool Iterate(bool adds = false) {
    return MultiplyTile(OPVET_HERE, opvet_state, adds, sync);
  }
  template <bool sync = true>
  OPVET_CALL void GetTensorC(const GlobalTensor<DstT>& c, uint8_t atomic = 0,
                             bool sequential = false) {
    StoreTile(OPVET_HERE, opvet_state, {opvet::ascend::WhereIs(c), atomic, sequential, sync});
  }
  template <bool sync = true>
  OPVET_CALL void GetTensorC(const LocalTensor<DstT>& c, uint8_t atomic = 0,
                             bool sequential = false) {
    StoreTile(OPVET_HERE, opvet_state, {opvet::ascend::WhereIs(c), atomic, sequential, sync});
  }
  template <bool sync = true>
  OPVET_CALL void IterateAll(const GlobalTensor<DstT>& c, uint8_t atomic = 0,
                             bool sequential = false, bool promises = false, bool is_fake = false) {
    opvet_state.promised |= promises;
    if (!is_fake)
      MultiplyAll(OPVET_HERE, opvet_state, {opvet::ascend::WhereIs(c), atomic, sequential, sync});
  }
  template <bool sync = true>
  OPVET_CALL void IterateAll(const LocalTensor<DstT>& c, uint8_t atomic = 0) {
    MultiplyAll(OPVET_HERE, opvet_state, {opvet::ascend::WhereIs(c), atomic, false, sync});
  }
  OPVET_CALL void WaitIterateAll() { AwaitMatmul(OPVET_HERE, opvet_state); }
  template <bool sync = true, bool promises = false>
  OPVET_CALL void IterateBatch(const GlobalTensor<DstT>& c, uint32_t of_a, uint32_t of_b,
                               bool sequential, uint32_t a_stride = 0, uint32_t b_stride = 0,
                               uint32_t = 0, bool adds = false, uint8_t atomic = 0) {
    opvet_state.promised |= promises;
    MultiplyBatch(OPVET_HERE, opvet_state, {opvet::ascend::WhereIs(c), atomic, sequential, sync},
                  {of_a, of_b, !a_stride && !b_stride && !adds});
  }
  OPVET_CALL void WaitIterateBatch() { AwaitMatmul(OPVET_HERE, opvet_state); }
  void End() { EndMatmul(Restarted()); }

  // These give the library scratch space and data of its own, which the model does not need.
  template <typename T>
  void SetWorkspace(const GlobalTensor<T>&) {}
  template <typename T>
  void SetWorkspace(const T*, int) {}
  void SetLocalWorkspace(const LocalTensor<uint8_t>&) {}
  void SetUserDefInfo(uint64_t) {}
  void SetSelfDefineData(uint64_t) {}

  void SetSubBlockIdx(uint8_t index) { sub_block_ = index; }
  uint8_t GetSubBlockIdx() const { return sub_block_; }

 private:
  static constexpr opvet::settings::MatmulApiStaticTiling kFixed = opvet::ascend::FixedBy(config);
  static constexpr const char* kLacking = !std::is_same_v<Callbacks, MatmulCallBackFunc<>>
                                              ? "a MatmulCallBackFunc"
                                          : A::ibShare && B::ibShare ? "IBShare for both A and B"
                                                                     : nullptr;

  opvet::ascend::MatmulState& Restarted() {
    opvet_state.tiles_done = 0, opvet_state.runs_ahead = false;
    return opvet_state;
  }
  template <typename Tensor>
  void Give(opvet::ascend::MatmulOperand& operand, const Tensor& tensor, bool transposed) {
    operand.at = opvet::ascend::WhereIs(tensor), operand.transposed = transposed;
    Restarted();
  }

  uint8_t sub_block_ = AscendC::GetSubBlockIdx();

 public:
  opvet::ascend::MatmulState opvet_state = {opvet::ascend::kOperand<A>,
                                            opvet::ascend::kOperand<B>,
                                            opvet::ascend::kOperand<C>,
                                            opvet::ascend::kOperand<Bias>,
                                            &kFixed,
                                            kLacking};
};

// REGIST_MATMUL_OBJ decides whether an object runs on its own core or asks a cube core.
template <typename A, typename B, typename C, typename Bias = C,
          const auto& config = opvet::settings::CFG_NORM,
          typename Callbacks = MatmulCallBackFunc<nullptr, nullptr, nullptr>>
class Matmul : public MatmulImpl<A, B, C, Bias, config, Callbacks> {};

// The Matmul library defines these for itself, and kernels use them too.
constexpr int64_t CeilDiv(opvet::ascend::Length length, opvet::ascend::Length unit) {
  return unit.value ? (length.value + unit.value - 1) / unit.value : 0;
}
constexpr int64_t CeilAlign(opvet::ascend::Length length, opvet::ascend::Length unit) {
  return CeilDiv(length, unit) * unit.value;
}

}  // namespace AscendC
