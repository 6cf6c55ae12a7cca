#include "opvet/host/tiling_data.h"

#include "declarations.h"
#include "json.h"
#include "opvet/host/arithmetic.h"
#include "opvet/host/logging.h"

namespace optiling {
namespace {

constexpr size_t kStructAlignment = 8;

}  // namespace

TilingDef::TilingDef(const char* name) : name_(name) {}
TilingDef::TilingDef(const TilingDef&) = default;
TilingDef& TilingDef::operator=(const TilingDef&) = default;
TilingDef::~TilingDef() = default;

size_t TilingDef::GetDataSize() const {
  return Ops::Base::CeilAlign(bytes_.size(), kStructAlignment);
}

void TilingDef::SaveToBuffer(void* buffer, size_t capacity) const {
  OP_CHECK_IF(capacity < GetDataSize(), OP_LOGE("", "%s does not fit its buffer", name_), return );
  std::vector<uint8_t> gathered(GetDataSize());
  Gather(gathered.data());
  memcpy(buffer, gathered.data(), gathered.size());
}

void TilingDef::SetDataPtr(void* address) {
  outside_ = static_cast<uint8_t*>(address);
  for (const Field& field : fields_) {
    if (field.kind == 's') NestedStruct(field).SetDataPtr(outside_ + field.offset);
  }
}

TilingDef& TilingDef::NestedStruct(const Field& field) const {
  return *reinterpret_cast<TilingDef*>(reinterpret_cast<intptr_t>(this) + field.distance);
}

size_t TilingDef::AddField(const char* name, char kind, size_t size, size_t count) {
  return Place({name, kind, size, 0, count, 0}, size);
}

size_t TilingDef::AddStruct(const char* name, const TilingDef& nested) {
  const ptrdiff_t distance = reinterpret_cast<intptr_t>(&nested) - reinterpret_cast<intptr_t>(this);
  return Place({name, 's', nested.GetDataSize(), 0, 0, distance}, kStructAlignment);
}

void* TilingDef::FieldAddress(size_t offset) const {
  return (outside_ ? outside_ : bytes_.data()) + offset;
}

size_t TilingDef::Place(Field field, size_t alignment) {
  field.offset = Ops::Base::CeilAlign(bytes_.size(), alignment);
  bytes_.resize(field.offset + field.size * std::max<size_t>(field.count, 1));
  fields_.push_back(field);
  return field.offset;
}

void TilingDef::Gather(uint8_t* buffer) const {
  memcpy(buffer, FieldAddress(0), bytes_.size());
  for (const Field& field : fields_) {
    if (field.kind == 's') NestedStruct(field).Gather(buffer + field.offset);
  }
}

}  // namespace optiling

namespace opvet::host {
namespace {

auto& StructMakers() {
  static std::map<std::string, optiling::TilingDef* (*)()> makers;
  return makers;
}

std::string DescribeStruct(const optiling::TilingDef& owner) {
  const auto describe = [&](const optiling::TilingDef::Field& field) {
    const bool is_nested = field.kind == 's';
    const std::string type = is_nested ? DescribeStruct(owner.NestedStruct(field))
                                       : Json(field.kind + std::to_string(field.size));
    return Json(JsonObject{{"name", Json(field.name)},
                           {"type", type},
                           {"offset", Json(field.offset)},
                           {"count", Json(field.count)}});
  };
  return Json(JsonObject{{"name", Json(owner.StructName())},
                         {"size", Json(owner.GetDataSize())},
                         {"fields", JsonList(owner.StructFields(), describe)}});
}

}  // namespace

bool AddTilingStruct(const char* owner, optiling::TilingDef* (*make)()) {
  return StructMakers().emplace(owner, make).second;
}

std::string DescribeTilingStructs() {
  JsonObject structs;
  for (const auto& [owner, make] : StructMakers()) structs[owner] = DescribeStruct(*make());
  return Json(structs);
}

}  // namespace opvet::host
