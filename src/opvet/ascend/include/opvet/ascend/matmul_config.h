// The types and settings with which a kernel declares a Matmul.
#pragma once

#include "opvet/ascend/cube_tiling.h"
#include "opvet/ascend/tensors.h"

using AscendC::tiling::TCubeTiling;

namespace opvet::settings {

enum class CubeFormat { ND, NZ, ZN, ZZ, NN, ND_ALIGN, SCALAR, VECTOR };
enum class LayoutMode { NONE, BSNGD, SBNGD, BNGS1S2, NORMAL };
enum class BatchMode { NONE, BATCH_LESS_THAN_L1, BATCH_LARGE_THAN_L1, SINGLE_LARGE_THAN_L1 };
enum class BatchOutMode { SINGLE_BATCH, MULTI_BATCH, DYNAMIC };
enum class IterateOrder { ORDER_M, ORDER_N, UNDEF };
enum class ScheduleType { INNER_PRODUCT, OUTER_PRODUCT };
enum class MatmulConfigMode { CONFIG_NORM, CONFIG_MDL, CONFIG_SPECIALMDL, CONFIG_IBSHARE };
enum IterateMode : uint8_t {
  ITERATE_MODE_NORMAL = 1,
  ITERATE_MODE_ALL = 2,
  ITERATE_MODE_BATCH = 4,
  ITERATE_MODE_N_BATCH = 8,
  ITERATE_MODE_DEFAULT = 0xFF
};

// Kernels fill this by position, so the order is the documented one. Most fields only change the
// speed.
struct MatmulConfig {
  bool doNorm = false, doBasicBlock = false, doMultiDataLoad = false;
  uint32_t basicM = 0, basicN = 0, basicK = 0;
  bool intrinsicsCheck = false, isNBatch = false, enVecND2NZ = false, doSpecialBasicBlock = false;
  uint32_t doMTE2Preload = 0, singleCoreM = 0, singleCoreN = 0, singleCoreK = 0, stepM = 0,
           stepN = 0, baseMN = 0, singleCoreMN = 0;
  bool enUnitFlag = true, isPerTensor = false, hasAntiQuantOffset = false, doIBShareNorm = false,
       doSpecialMDL = false, enableInit = true;
  BatchMode batchMode = BatchMode::NONE;
  bool enableEnd = true, enableGetTensorC = true, enableSetOrgShape = true, enableSetBias = true,
       enableSetTail = true, enableQuantVector = true, enableSetDefineData = true;
  uint8_t iterateMode = ITERATE_MODE_DEFAULT;
  bool enableReuse = true, enableUBReuse = true, enableL1CacheUB = false, intraBlockPartSum = false;
  IterateOrder iterateOrder = IterateOrder::UNDEF;
  ScheduleType scheduleType = ScheduleType::INNER_PRODUCT;
  bool enableDoubleCache = false, isBiasBatch = true, enableStaticPadZeros = false,
       isPartialOutput = false, enableMixDualMaster = false, isA2B2Shared = false,
       isEnableChannelSplit = false, enableKdimReorderLoad = false, isCO1Shared = false;
  uint32_t sharedCO1BufferSize = 64 << 10;
  BatchOutMode bmmOutMode = BatchOutMode::SINGLE_BATCH;
  bool enableL1BankConflictOptimise = false, enableRelu = false;
};

constexpr MatmulConfig GetNormalConfig(bool intrinsics = false, bool batches = false,
                                       bool vector_nz = false,
                                       BatchMode mode = BatchMode::BATCH_LESS_THAN_L1,
                                       bool reuse = true, IterateOrder order = IterateOrder::UNDEF,
                                       ScheduleType schedule = ScheduleType::INNER_PRODUCT,
                                       bool unit_flag = true, bool dual_master = false,
                                       BatchOutMode output = BatchOutMode::SINGLE_BATCH) {
  MatmulConfig made;
  made.doNorm = true, made.intrinsicsCheck = intrinsics, made.isNBatch = batches,
  made.enVecND2NZ = vector_nz;
  made.batchMode = mode, made.enableReuse = reuse, made.iterateOrder = order,
  made.scheduleType = schedule;
  made.enUnitFlag = unit_flag, made.enableMixDualMaster = dual_master, made.bmmOutMode = output;
  return made;
}

constexpr MatmulConfig GetMDLConfig(bool intrinsics = false, bool batches = false,
                                    uint32_t preload = 0, bool vector_nz = false,
                                    bool per_tensor = false, bool offset = false,
                                    bool unit_flag = false, bool reuse = true, bool reuse_ub = true,
                                    bool cache_ub = false, bool dual_master = false,
                                    bool reorder = false) {
  MatmulConfig made;
  made.doMultiDataLoad = true, made.intrinsicsCheck = intrinsics, made.isNBatch = batches;
  made.doMTE2Preload = preload, made.enVecND2NZ = vector_nz, made.isPerTensor = per_tensor;
  made.hasAntiQuantOffset = offset, made.enUnitFlag = unit_flag, made.enableReuse = reuse;
  made.enableUBReuse = reuse_ub, made.enableL1CacheUB = cache_ub,
  made.enableMixDualMaster = dual_master;
  made.enableKdimReorderLoad = reorder;
  return made;
}

constexpr MatmulConfig GetSpecialMDLConfig(bool intrinsics = false, bool batches = false,
                                           uint32_t preload = 0, bool vector_nz = false,
                                           bool per_tensor = false, bool offset = false) {
  MatmulConfig made = GetMDLConfig(intrinsics, batches, preload, vector_nz, per_tensor, offset);
  made.doMultiDataLoad = false, made.doSpecialMDL = true;
  return made;
}

constexpr MatmulConfig GetBasicConfig(uint32_t m, uint32_t n, uint32_t k, bool intrinsics = false,
                                      bool batches = false,
                                      BatchMode mode = BatchMode::BATCH_LESS_THAN_L1) {
  MatmulConfig made = GetNormalConfig(intrinsics, batches, false, mode);
  made.doNorm = false, made.doBasicBlock = true, made.basicM = m, made.basicN = n, made.basicK = k;
  return made;
}

constexpr MatmulConfig GetIBShareNormConfig(bool intrinsics = false, bool batches = false,
                                            bool vector_nz = false,
                                            BatchMode mode = BatchMode::BATCH_LESS_THAN_L1,
                                            bool double_cache = false, bool unit_flag = true) {
  MatmulConfig made = GetNormalConfig(intrinsics, batches, vector_nz, mode);
  made.doNorm = false, made.doIBShareNorm = true, made.enableDoubleCache = double_cache,
  made.enUnitFlag = unit_flag;
  return made;
}

inline constexpr MatmulConfig CFG_NORM = GetNormalConfig(), CFG_MDL = GetMDLConfig(),
                              CFG_IBSHARE_NORM = GetIBShareNormConfig(),
                              MM_CFG_BB = GetBasicConfig(128, 128, 128);

// Each of these four is a part of a MatmulConfig, which GetMMConfig puts in.
struct MatmulShapeParams {
  uint32_t singleCoreM, singleCoreN, singleCoreK, basicM, basicN, basicK;

  constexpr void opvet_put(MatmulConfig& to) const {
    to.singleCoreM = singleCoreM, to.singleCoreN = singleCoreN, to.singleCoreK = singleCoreK;
    to.basicM = basicM, to.basicN = basicN, to.basicK = basicK;
  }
};

struct MatmulQuantParams {
  bool isPerTensor, hasAntiQuantOffset;

  constexpr void opvet_put(MatmulConfig& to) const {
    to.isPerTensor = isPerTensor, to.hasAntiQuantOffset = hasAntiQuantOffset;
  }
};

struct MatmulBatchParams {
  bool isNBatch;
  BatchMode batchMode;
  bool isBiasBatch = true;
  BatchOutMode bmmOutMode = BatchOutMode::SINGLE_BATCH;

  constexpr void opvet_put(MatmulConfig& to) const {
    to.isNBatch = isNBatch, to.batchMode = batchMode, to.isBiasBatch = isBiasBatch,
    to.bmmOutMode = bmmOutMode;
  }
};

struct MatmulFuncParams {
  bool intrinsicsLimit, enVecND2NZ, enableDoubleCache, enableL1CacheUB;
  uint32_t doMTE2Preload;
  IterateOrder iterateOrder;
  ScheduleType scheduleType;
  bool enableReuse = true, enableUBReuse, isPartialOutput, isA2B2Shared, isEnableChannelSplit,
       enableKdimReorderLoad, enableL1BankConflictOptimise;

  constexpr void opvet_put(MatmulConfig& to) const {
    to.intrinsicsCheck = intrinsicsLimit, to.enVecND2NZ = enVecND2NZ,
    to.enableDoubleCache = enableDoubleCache;
    to.enableL1CacheUB = enableL1CacheUB, to.doMTE2Preload = doMTE2Preload,
    to.iterateOrder = iterateOrder;
    to.scheduleType = scheduleType, to.enableReuse = enableReuse, to.enableUBReuse = enableUBReuse;
    to.isPartialOutput = isPartialOutput, to.isA2B2Shared = isA2B2Shared;
    to.isEnableChannelSplit = isEnableChannelSplit,
    to.enableKdimReorderLoad = enableKdimReorderLoad;
    to.enableL1BankConflictOptimise = enableL1BankConflictOptimise;
  }
};

template <MatmulConfigMode mode, typename... Parts>
constexpr MatmulConfig GetMMConfig(const Parts&... parts) {
  constexpr MatmulConfig kStarts[] = {CFG_NORM, CFG_MDL, GetSpecialMDLConfig(), CFG_IBSHARE_NORM};
  MatmulConfig made = kStarts[int(mode)];
  (parts.opvet_put(made), ...);
  return made;
}

// A field that is not -1 takes the place of the TCubeTiling's.
struct MatmulApiStaticTiling {
#define OPVET_MEMBER(name) int32_t name = -1;
  OPVET_FIELDS_TCubeTiling(OPVET_MEMBER)
#undef OPVET_MEMBER
      MatmulConfig cfg = CFG_NORM;
};

}  // namespace opvet::settings

namespace opvet::ascend {
using namespace settings;
}  // namespace opvet::ascend

namespace AscendC {

using tiling::TCubeTiling;

template <TPosition position, opvet::settings::CubeFormat matrix_format, typename Element,
          bool transposes = false,
          opvet::settings::LayoutMode batch_layout = opvet::settings::LayoutMode::NONE,
          bool shared = false, TPosition source = TPosition::GM>
struct MatmulType {
  using T = Element;
  static constexpr TPosition pos = position, srcPos = source;
  static constexpr opvet::settings::CubeFormat format = matrix_format;
  static constexpr opvet::settings::LayoutMode layout = batch_layout;
  static constexpr bool isTrans = transposes, ibShare = shared;
};

template <void (*copy_out)(const void*, const LocalTensor<int8_t>&, const void*, uint64_t,
                           uint64_t) = nullptr,
          void (*copy_a)(const LocalTensor<int8_t>&, const void*, int, int, int, int, uint64_t,
                         uint64_t) = nullptr,
          void (*copy_b)(const LocalTensor<int8_t>&, const void*, int, int, int, int, uint64_t,
                         uint64_t) = nullptr>
struct MatmulCallBackFunc {};

// The least steps and depths are valid for any base shape. They change nothing but the speed.
template <typename A, typename B, typename C, typename Bias>
constexpr opvet::settings::MatmulApiStaticTiling GetMatmulApiTiling(
    const opvet::settings::MatmulConfig& config, int32_t = 0) {
  opvet::settings::MatmulApiStaticTiling made;
  made.cfg = config;
  if (!config.basicM) return made;
  made.baseM = config.basicM, made.baseN = config.basicN, made.baseK = config.basicK;
  made.stepM = made.stepN = made.stepKa = made.stepKb = made.depthA1 = made.depthB1 = 1;
  made.dbL0A = made.dbL0B = made.dbL0C = 1;
  if (!config.singleCoreM) return made;
  made.singleCoreM = config.singleCoreM, made.singleCoreN = config.singleCoreN,
  made.singleCoreK = config.singleCoreK;
  return made;
}

}  // namespace AscendC
