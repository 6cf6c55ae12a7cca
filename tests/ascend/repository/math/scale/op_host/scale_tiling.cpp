#include "scale_tiling.h"

#include "log/log.h"
#include "share.h"
#include "tiling/tiling_api.h"

namespace optiling {

// A tiling that subtracts this from the buffer must get what it gets with the toolkit.
static_assert(sizeof(Split) == 216 + 32);

BEGIN_TILING_DATA_DEF(WithSoftmax)
TILING_DATA_FIELD_DEF(uint32_t, first);
TILING_DATA_FIELD_DEF_STRUCT(SoftMaxTiling, softmax);
END_TILING_DATA_DEF;

REGISTER_TILING_DATA_CLASS(Scale_8, WithSoftmax)

ge::graphStatus TileWithRegisters();

struct NewestTiling {
  virtual void Run();
};

// clang 14 refuses this class as it stands.
struct Registry {
  Registry() = default;
  const std::map<int, int> none;
};

static void MakeTrouble(const std::string& trouble) {
  Registry registry;
  uint32_t most, least;
  if (trouble == "crash") *static_cast<volatile int*>(nullptr) = 0;
  while (trouble == "hang") pause();
  if (trouble == "exit") exit(0);
  if (trouble == "library") AscendC::GetCosMaxMinTmpSize(ge::Shape({8}), 4, false, most, least);
  if (trouble == "norm") AscendC::GetGroupNormNDTilingInfo(ge::Shape({8}));
  if (trouble == "function") TileWithRegisters();
  if (trouble == "class") (new NewestTiling)->Run();
}

static ge::graphStatus TileSoftmax(gert::TilingContext* context) {
  WithSoftmax data;
  uint32_t most = 0, least = 0;
  AscendC::GetCosMaxMinTmpSize(ge::Shape({8}), 4, false, most, least);
  data.set_first(least);
  AscendC::SoftMaxTilingFunc(ge::Shape({2, 3, 8}), 4, most, data.softmax);
  data.SaveToBuffer(context->GetRawTilingData()->GetData(), data.GetDataSize());
  context->GetRawTilingData()->SetDataSize(data.GetDataSize());
  return context->SetTilingKey(8);
}

static ge::graphStatus TileScale(gert::TilingContext* context) {
  static uint8_t calls = 0;
  const gert::RuntimeAttrs* attributes = context->GetAttrs();
  MakeTrouble(attributes->GetStr(1));
  if (attributes->GetStr(1) == std::string("softmax")) return TileSoftmax(context);
  int64_t length = context->GetInputShape(0)->GetStorageShape().GetShapeSize();
  if (const gert::Tensor* count = context->GetOptionalInputTensor(2)) {
    length = *count->GetData<int32_t>();
  }
  OP_CHECK_IF(length % 8, OP_LOGE(context, "%ld is no multiple of 8", length),
              return ge::GRAPH_FAILED);

  const platform_ascendc::PlatformAscendC platform(context->GetPlatformInfo());
  uint64_t room;
  platform.GetCoreMemSize(platform_ascendc::CoreMemType::UB, room);
  const auto* last = static_cast<const int64_t*>(attributes->GetListListInt(2)->Get(1)->GetData());
  const int16_t marks[] = {int16_t(last[0]), int16_t(last[1])};
  ScaleTiling tiling;
  tiling.set_calls(++calls);
  tiling.split.set_share(shared::ShareOf(length, platform.GetCoreNumAiv()));
  tiling.set_factor(*attributes->GetFloat(0));
  tiling.set_room(room);
  tiling.set_marks(marks);
  gert::TilingData* raw = context->GetRawTilingData();
  tiling.SaveToBuffer(raw->GetData(), raw->GetCapacity());
  raw->SetDataSize(tiling.GetDataSize());
  context->SetTilingKey(context->GetInputDesc(0)->GetDataType() == ge::DT_FLOAT ? 1 : 2);
  context->SetBlockDim(length / tiling.split.get_share());
  context->GetWorkspaceSizes(1)[0] = platform.GetLibApiWorkSpaceSize();
  return ge::GRAPH_SUCCESS;
}

IMPL_OP_OPTILING(Scale).Tiling(TileScale).TilingInputsDataDependency({2});

}  // namespace optiling
