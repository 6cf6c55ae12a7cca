#include "opvet/host/matrix_tiling.h"

namespace matmul_tiling {
namespace {

using Ops::Base::CeilAlign;
using Ops::Base::CeilDiv;
using opvet::ascend::kSumBytes;

constexpr int64_t kFractalRows = opvet::ascend::kFractalRows, kBlockBytes = 32;
// The documentation of TCubeTiling recommends this base shape for half.
constexpr int64_t kUsualBase[] = {128, 256, 64};

int64_t GivenOr(int64_t given, int64_t otherwise) { return given > 0 ? given : otherwise; }

int BytesOf(DataType type) {
  if (type == DataType::DT_FLOAT16 || type == DataType::DT_BF16) return 2;
  if (type == DataType::DT_FLOAT || type == DataType::DT_INT8)
    return type == DataType::DT_FLOAT ? 4 : 1;
  opvet::host::Unsupported("a matrix tiling for this type");
}

}  // namespace

MatmulApiTilingBase::MatmulApiTilingBase(const platform_ascendc::PlatformAscendC& platform) {
  using platform_ascendc::CoreMemType;
  const auto size = [&](CoreMemType memory) {
    uint64_t bytes = 0;
    return platform.GetCoreMemSize(memory, bytes), bytes;
  };
  *this = MatmulApiTilingBase(PlatformInfo{platform.GetSocVersion(), size(CoreMemType::L1),
                                           size(CoreMemType::L0_C), size(CoreMemType::UB),
                                           size(CoreMemType::L0_A), size(CoreMemType::L0_B)});
}

MatmulApiTilingBase::MatmulApiTilingBase(const PlatformInfo& platform) {
  SetBufferSpace(platform.l1Size, platform.l0CSize, platform.ubSize);
  room_.l0a = GivenOr(platform.l0ASize, room_.l0a);
  room_.l0b = GivenOr(platform.l0BSize, room_.l0b);
}

int32_t MatmulApiTilingBase::SetBufferSpace(int32_t l1, int32_t l0c, int32_t unified,
                                            int32_t bias_table) {
  room_.l1 = GivenOr(l1, room_.l1);
  room_.l0c = GivenOr(l0c, room_.l0c);
  room_.bias_table = GivenOr(bias_table, room_.bias_table);
  unified_bytes_ = GivenOr(unified, unified_bytes_);
  return 0;
}

int32_t MatmulApiTilingBase::SetALayout(int32_t b, int32_t s, int32_t n, int32_t g, int32_t d) {
  tiling_.ALayoutInfoB = b, tiling_.ALayoutInfoS = s, tiling_.ALayoutInfoN = n,
  tiling_.ALayoutInfoG = g, tiling_.ALayoutInfoD = d;
  return 0;
}

int32_t MatmulApiTilingBase::SetBLayout(int32_t b, int32_t s, int32_t n, int32_t g, int32_t d) {
  tiling_.BLayoutInfoB = b, tiling_.BLayoutInfoS = s, tiling_.BLayoutInfoN = n,
  tiling_.BLayoutInfoG = g, tiling_.BLayoutInfoD = d;
  return 0;
}

int32_t MatmulApiTilingBase::SetCLayout(int32_t b, int32_t s, int32_t n, int32_t g, int32_t d) {
  tiling_.CLayoutInfoB = b, tiling_.CLayoutInfoS1 = s, tiling_.CLayoutInfoN = n,
  tiling_.CLayoutInfoG = g, tiling_.CLayoutInfoS2 = d;
  return 0;
}

// Of the ways to split M and N, it takes the one in which a core reads least.
bool MatmulApiTilingBase::SplitAmongCores(Sides shape) {
  const auto side = [&](int axis, int64_t parts) {
    const int64_t unit = std::lcm(GivenOr(unit_[axis], 1), GivenOr(base_[axis], kFractalRows));
    const int64_t even = std::min(CeilDiv(shape[axis], parts), GivenOr(most_[axis], shape[axis]));
    const int64_t length = std::min(CeilAlign(std::max(even, least_[axis]), unit), shape[axis]);
    const bool is_too_long = most_[axis] > 0 && length > most_[axis];
    return GivenOr(single_[axis],
                   is_too_long ? GivenOr(most_[axis] / unit * unit, most_[axis]) : length);
  };
  Sides best = {};
  for (int64_t down = 1; down <= cores_; ++down) {
    const int64_t k = side(2, 1),
                  across = std::max<int64_t>(cores_ / down / CeilDiv(shape[2], k), 1);
    const Sides single = {side(0, down), side(1, across), k};
    const Sides parts = {CeilDiv(shape[0], single[0]), CeilDiv(shape[1], single[1]),
                         CeilDiv(shape[2], k)};
    // With a single shape of the caller's, each core may take several parts in turn.
    const bool is_fixed = single_[0] > 0 && single_[1] > 0;
    if (parts[0] * parts[1] * parts[2] > cores_ && !is_fixed) continue;
    if (!best[0] || single[0] + single[1] <= best[0] + best[1]) best = single, parts_ = parts;
  }
  tiling_.singleCoreM = best[0], tiling_.singleCoreN = best[1], tiling_.singleCoreK = best[2];
  tiling_.usedCoreNum = std::min(parts_[0] * parts_[1] * parts_[2], cores_);
  return best[0];
}

bool MatmulApiTilingBase::Fits(int bytes) const {
  const opvet::ascend::CubeRoom needs = opvet::ascend::RoomFor(tiling_, bytes, kSumBytes);
  return needs.l1 <= room_.l1 && needs.l0a <= room_.l0a && needs.l0b <= room_.l0b &&
         needs.l0c <= room_.l0c && needs.bias_table <= room_.bias_table &&
         (!is_c_local_ || needs.l0c <= unified_bytes_);
}

// It starts from the usual base shape, and halves the longest side that is free until all fits.
bool MatmulApiTilingBase::ChooseBase(int bytes) {
  const Sides single = {tiling_.singleCoreM, tiling_.singleCoreN, tiling_.singleCoreK};
  const Sides unit = {kFractalRows, kFractalRows, std::max(kFractalRows, kBlockBytes / bytes)};
  int32_t* const sides[] = {&tiling_.baseM, &tiling_.baseN, &tiling_.baseK};
  for (int axis = 0; axis < 3; ++axis) {
    const int64_t whole = CeilAlign(single[axis], unit[axis]);
    *sides[axis] = GivenOr(base_[axis], std::min(kUsualBase[axis], whole));
    if (axis < 2 && (*sides[axis] % kFractalRows || *sides[axis] > whole)) return false;
  }
  while (!Fits(bytes)) {
    int longest = -1;
    for (int axis = 0; axis < 3; ++axis) {
      const bool is_free = base_[axis] <= 0 && *sides[axis] > unit[axis];
      if (is_free && (longest < 0 || *sides[axis] > *sides[longest])) longest = axis;
    }
    if (longest < 0) return false;
    *sides[longest] = CeilAlign<int64_t>(*sides[longest] / 2, unit[longest]);
  }
  return true;
}

int64_t MatmulApiTilingBase::GetTiling(AscendC::tiling::TCubeTiling& tiling) {
  opvet::host::Assumed("matmul_tiling's GetTiling");
  Sides shape;
  for (int axis = 0; axis < 3; ++axis)
    shape[axis] = GivenOr(shape_[axis], GivenOr(whole_[axis], single_[axis]));
  if (*std::min_element(shape.begin(), shape.end()) <= 0) return -1;
  AscendC::tiling::TCubeTiling& t = tiling_;
  t.M = GivenOr(whole_[0], shape[0]), t.N = GivenOr(whole_[1], shape[1]);
  t.Ka = GivenOr(whole_[2], shape[2]), t.Kb = GivenOr(whole_kb_, shape[2]);
  t.stepM = t.stepN = t.stepKa = t.stepKb = t.depthA1 = t.depthB1 = t.dbL0A = t.dbL0B = t.dbL0C = 1;
  t.batchM = t.batchN = t.singleBatchM = t.singleBatchN = 1;
  if (!SplitAmongCores(shape) || !ChooseBase(BytesOf(input_))) return -1;
  if (cores_ > 1 && (single_[0] <= 0 || single_[1] <= 0))
    opvet::host::Chose("how cores share the matrix, which SetSingleShape can fix");
  if (is_c_local_ && (base_[0] <= 0 || base_[1] <= 0))
    opvet::host::Chose("the base shape, which SetFixSplit can fix");
  tiling = tiling_;
  return 0;
}

int64_t MatmulApiTilingBase::GetTiling(optiling::TCubeTiling& tiling) {
  AscendC::tiling::TCubeTiling plain;
  if (GetTiling(plain)) return -1;
#define OPVET_SET(name) tiling.set_##name(plain.name);
  OPVET_FIELDS_TCubeTiling(OPVET_SET)
#undef OPVET_SET
      return 0;
}

}  // namespace matmul_tiling
