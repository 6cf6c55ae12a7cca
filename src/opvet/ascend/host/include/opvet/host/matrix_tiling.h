// The tiling of Matmul. The documentation gives the constraints, but not the toolkit's choice. So
// these classes return some tiling that meets the constraints, and report that they chose it.
#pragma once

#include "opvet/host/all.h"

namespace optiling {

#define OPVET_FIELD(name) TILING_DATA_FIELD_DEF(int32_t, name)
BEGIN_TILING_DATA_DEF(TCubeTiling)
OPVET_FIELDS_TCubeTiling(OPVET_FIELD) END_TILING_DATA_DEF
#undef OPVET_FIELD

}  // namespace optiling

namespace matmul_tiling {

// Host code casts a ge::DataType to this, so the numbers agree.
enum class DataType {
  DT_FLOAT = ge::DT_FLOAT,
  DT_FLOAT16 = ge::DT_FLOAT16,
  DT_INT8 = ge::DT_INT8,
  DT_INT32 = ge::DT_INT32,
  DT_UINT8 = ge::DT_UINT8,
  DT_INT16 = ge::DT_INT16,
  DT_UINT16 = ge::DT_UINT16,
  DT_UINT32 = ge::DT_UINT32,
  DT_INT64 = ge::DT_INT64,
  DT_UINT64 = ge::DT_UINT64,
  DT_BF16 = ge::DT_BF16,
  DT_BFLOAT16 = DT_BF16,
  DT_UNDEFINED = ge::DT_UNDEFINED,
  DT_INT4 = ge::DT_INT4,
  DT_HIFLOAT8 = ge::DT_HIFLOAT8,
  DT_FLOAT8_E5M2 = ge::DT_FLOAT8_E5M2,
  DT_FLOAT8_E4M3FN = ge::DT_FLOAT8_E4M3FN,
  DT_FLOAT8_E8M0 = ge::DT_FLOAT8_E8M0,
  DT_FLOAT4_E2M1 = ge::DT_FLOAT4_E2M1,
  DT_FLOAT4_E1M2 = ge::DT_FLOAT4_E1M2
};
enum class TPosition {
  GM,
  A1,
  A2,
  B1,
  B2,
  C1,
  C2,
  CO1,
  CO2,
  VECIN,
  VECOUT,
  VECCALC,
  LCM = VECCALC,
  SPM,
  TSCM
};
enum class CubeFormat { ND, NZ, ZN, ZZ, NN, ND_ALIGN, SCALAR, VECTOR };
enum class MatrixTraverse { NOSET, FIRSTM, FIRSTN };
enum class DequantType { SCALAR, TENSOR };
enum class ScheduleType { INNER_PRODUCT, OUTER_PRODUCT, N_BUFFER_33 };

struct PlatformInfo {
  platform_ascendc::SocVersion socVersion;
  uint64_t l1Size = 0, l0CSize = 0, ubSize = 0, l0ASize = 0, l0BSize = 0;
};

struct MatmulConfigParams {
  int32_t mmConfigType = 1;
  bool enableL1CacheUB = false;
  ScheduleType scheduleType = ScheduleType::INNER_PRODUCT;
  MatrixTraverse traverse = MatrixTraverse::NOSET;
  bool enVecND2NZ = false;
};

// Each setter returns 0, and GetTiling returns -1 if no tiling meets what was set.
class MatmulApiTilingBase {
 public:
  MatmulApiTilingBase() = default;
  explicit MatmulApiTilingBase(const platform_ascendc::PlatformAscendC& platform);
  explicit MatmulApiTilingBase(const PlatformInfo& platform);

  int32_t SetAType(TPosition, CubeFormat, DataType type, bool = false) { return input_ = type, 0; }
  int32_t SetBType(TPosition, CubeFormat, DataType, bool = false) { return 0; }
  int32_t SetCType(TPosition position, CubeFormat, DataType) {
    return is_c_local_ = position >= TPosition::VECIN, 0;
  }
  int32_t SetBiasType(TPosition, CubeFormat, DataType) { return 0; }
  int32_t SetDequantType(DequantType) { return 0; }
  int32_t EnableBias(bool on = false) { return tiling_.isBias = on, 0; }
  int32_t SetBias(bool on = false) { return EnableBias(on); }

  int32_t SetShape(int32_t m, int32_t n, int32_t k) { return shape_ = {m, n, k}, 0; }
  int32_t SetOrgShape(int32_t m, int32_t n, int32_t k) { return SetOrgShape(m, n, k, k); }
  int32_t SetOrgShape(int32_t m, int32_t n, int32_t ka, int32_t kb) {
    return whole_ = {m, n, ka}, whole_kb_ = kb, 0;
  }
  int32_t SetFixSplit(int32_t m = -1, int32_t n = -1, int32_t k = -1) {
    return base_ = {m, n, k}, 0;
  }
  int32_t SetTraverse(MatrixTraverse order) {
    return tiling_.iterateOrder = order == MatrixTraverse::FIRSTN, 0;
  }
  int32_t SetBufferSpace(int32_t l1 = -1, int32_t l0c = -1, int32_t unified = -1,
                         int32_t bias_table = -1);
  // The documentation says that these two have no effect yet.
  int32_t SetSplitRange(int32_t = -1, int32_t = -1, int32_t = -1, int32_t = -1, int32_t = -1,
                        int32_t = -1) {
    return 0;
  }
  int32_t SetDoubleBuffer(bool, bool, bool, bool, bool = true, bool = true) { return 0; }
  // Steps of 1 are valid for every template.
  void SetMatmulConfigParams(const MatmulConfigParams& given) { SetTraverse(given.traverse); }
  void SetMatmulConfigParams(int32_t = 1, bool = false, ScheduleType = {},
                             MatrixTraverse order = {}, bool = false) {
    SetTraverse(order);
  }

  int32_t SetALayout(int32_t b, int32_t s, int32_t n, int32_t g, int32_t d);
  int32_t SetBLayout(int32_t b, int32_t s, int32_t n, int32_t g, int32_t d);
  int32_t SetCLayout(int32_t b, int32_t s, int32_t n, int32_t g, int32_t d);
  int32_t SetBatchNum(int32_t count) { return tiling_.BatchNum = count, 0; }
  int32_t SetBatchInfoForNormal(int32_t of_a, int32_t of_b, int32_t m, int32_t n, int32_t k) {
    return SetALayout(of_a, m, 1, 1, k), SetBLayout(of_b, n, 1, 1, k),
           SetCLayout(std::max(of_a, of_b), m, 1, 1, n);
  }

  int64_t GetTiling(AscendC::tiling::TCubeTiling& tiling);
  int64_t GetTiling(optiling::TCubeTiling& tiling);
  int32_t GetBaseM() const { return tiling_.baseM; }
  int32_t GetBaseN() const { return tiling_.baseN; }
  int32_t GetBaseK() const { return tiling_.baseK; }

 protected:
  // The lengths M, N and K. The tiling chooses any that is not positive.
  using Sides = std::array<int64_t, 3>;

  AscendC::tiling::TCubeTiling tiling_;
  int64_t cores_ = 1;
  Sides single_ = {}, most_ = {}, least_ = {}, unit_ = {}, parts_ = {};

 private:
  bool SplitAmongCores(Sides shape);
  bool ChooseBase(int bytes);
  bool Fits(int bytes) const;

  DataType input_ = DataType::DT_FLOAT;
  bool is_c_local_ = false;
  Sides shape_ = {}, whole_ = {}, base_ = {};
  int64_t whole_kb_ = 0, unified_bytes_ = INT32_MAX;
  opvet::ascend::CubeRoom room_;
};

class MatmulApiTiling : public MatmulApiTilingBase {
 public:
  using MatmulApiTilingBase::MatmulApiTilingBase;
};

class BatchMatmulTiling : public MatmulApiTilingBase {
 public:
  using MatmulApiTilingBase::MatmulApiTilingBase;
};

class MultiCoreMatmulTiling : public MatmulApiTilingBase {
 public:
  using MatmulApiTilingBase::MatmulApiTilingBase;

  int32_t SetDim(int32_t cores) { return cores > 0 ? cores_ = cores, 0 : -1; }
  int32_t SetSingleShape(int32_t m = -1, int32_t n = -1, int32_t k = -1) {
    return single_ = {m, n, k}, 0;
  }
  int32_t SetAlignSplit(int32_t m, int32_t n, int32_t k) { return unit_ = {m, n, k}, 0; }
  int32_t SetSingleRange(int32_t most_m = -1, int32_t most_n = -1, int32_t most_k = -1,
                         int32_t least_m = -1, int32_t least_n = -1, int32_t least_k = -1) {
    return most_ = {most_m, most_n, most_k}, least_ = {least_m, least_n, least_k}, 0;
  }
  // This allows a split. K is split only where SetSingleShape or SetSingleRange asks for it.
  void EnableMultiCoreSplitK(bool) {}

  int32_t GetSingleShape(int32_t& m, int32_t& n, int32_t& k) const {
    return m = tiling_.singleCoreM, n = tiling_.singleCoreN, k = tiling_.singleCoreK, 0;
  }
  int32_t GetCoreNum(int32_t& all, int32_t& down, int32_t& across) const {
    return all = tiling_.usedCoreNum, down = parts_[0], across = parts_[1], 0;
  }
};

}  // namespace matmul_tiling
