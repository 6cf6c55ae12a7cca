// Defines what types.h, tensors.h, containers.h, contexts.h and logging.h declare.
#include <cstdarg>

#include "opvet/events.h"
#include "opvet/host/all.h"

namespace {

#define OPVET_NAME(name, bits) #name,
#define OPVET_BITS(name, bits) bits,
#define OPVET_FORMAT_NAME(name) #name,
constexpr const char* kTypeNames[] = {OPVET_DATA_TYPES(OPVET_NAME)};
constexpr int kTypeBits[] = {OPVET_DATA_TYPES(OPVET_BITS)};
constexpr const char* kFormatNames[] = {OPVET_FORMATS(OPVET_FORMAT_NAME)};

int BitsOf(ge::DataType type) { return type < std::size(kTypeBits) ? kTypeBits[type] : 0; }

// Code reads an attribute as any type that it likes, so a short one is followed by zeros.
std::shared_ptr<void> PaddedCopy(const void* value, size_t bytes) {
  std::shared_ptr<void> copy(calloc(bytes + sizeof(int64_t), 1), free);
  memcpy(copy.get(), value, bytes);
  return copy;
}

template <typename T>
std::shared_ptr<void> ListOf(const std::vector<T>& values) {
  auto block = gert::ContinuousVector::Create<T>(values.size());
  auto* list = reinterpret_cast<gert::TypedContinuousVector<T>*>(block.get());
  list->SetSize(values.size());
  std::copy(values.begin(), values.end(), list->MutableData());
  return PaddedCopy(list, sizeof *list + values.size() * sizeof(T));
}

}  // namespace

namespace opvet::host {

void Unsupported(const std::string& what) {
  Emit({"unsupported", what, Stack()});
  Emit({"done"});
  _exit(0);
}

void Chose(const std::string& what) { Emit({"chose", what, Stack()}); }
void Assumed(const std::string& function) { Emit({"assumed", function, Stack()}); }

void LogFormatted(const char* file, int line, const char* format, ...) {
  char text[1024];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(text, sizeof text, format, arguments);
  va_end(arguments);
  Emit({"logged", file, std::to_string(line), text});
}

void LogInvalid(const char* file, int line, const char* what, const char* link, const Text& name,
                const Text& found, const Text& rest) {
  LogError(file, line, "The %s of %s is %s%s%s", what, name.text, found.text, link, rest.text);
}

void Operands::SetCounts(const std::vector<uint32_t>& counts) {
  groups.clear();
  size_t start = 0;
  for (uint32_t count : counts) {
    groups.push_back({start, count});
    start += count;
  }
}

const gert::AnchorInstanceInfo* Operands::Group(size_t ir) const {
  return ir < groups.size() ? &groups[ir] : nullptr;
}

gert::Tensor* Operands::At(size_t index) const {
  return index < tensors.size() ? tensors[index] : nullptr;
}

gert::Tensor* Operands::At(size_t ir, size_t nth) const {
  return Group(ir) && nth < groups[ir].count ? At(groups[ir].start + nth) : nullptr;
}

}  // namespace opvet::host

namespace ge {

int GetSizeByDataType(DataType type) {
  const int bits = BitsOf(type);
  if (bits == 0) return -1;
  return bits < CHAR_BIT ? kDataTypeSizeBitOffset + bits : bits / CHAR_BIT;
}

int64_t GetSizeInBytes(int64_t count, DataType type) {
  if (count < 0 || BitsOf(type) == 0) return -1;
  return Ops::Base::CeilDiv<int64_t>(count * BitsOf(type), CHAR_BIT);
}

bool TypeUtils::GetDataTypeLength(DataType type, uint32_t& bytes) {
  if (BitsOf(type) != 0) bytes = GetSizeByDataType(type);
  return BitsOf(type) != 0;
}

std::string TypeUtils::DataTypeToSerialString(DataType type) {
  return type < std::size(kTypeNames) ? kTypeNames[type] : "UNDEFINED";
}

std::string TypeUtils::FormatToSerialString(Format format) { return GetFormatName(format); }

const char* GetFormatName(Format format) {
  return format < std::size(kFormatNames) ? kFormatNames[format] : "RESERVED";
}

DataType TypeUtils::SerialStringToDataType(const std::string& name) {
  const auto found = std::find(std::begin(kTypeNames), std::end(kTypeNames), name);
  return found == std::end(kTypeNames) ? DT_UNDEFINED : DataType(found - kTypeNames);
}

Format TypeUtils::SerialStringToFormat(const std::string& name) {
  const auto found = std::find(std::begin(kFormatNames), std::end(kFormatNames), name);
  return found == std::end(kFormatNames) ? FORMAT_RESERVED : Format(found - kFormatNames);
}

}  // namespace ge

namespace gert {

// Shape inference often sets the axes one by one, and never the rank.
void Shape::SetDim(size_t at, int64_t length) {
  if (at >= kMaxDimNum) return;
  axes_[at] = length;
  rank_ = std::max(rank_, at + 1);
}

Shape& Shape::AppendDim(int64_t length) {
  SetDim(rank_, length);
  return *this;
}

int64_t Shape::GetShapeSize() const {
  int64_t size = 1;
  for (size_t at = 0; at < rank_; ++at) {
    if (__builtin_mul_overflow(size, GetDim(at), &size)) return kInvalidDimValue;
  }
  return size;
}

bool Shape::operator==(const Shape& other) const {
  return std::equal(axes_, axes_ + rank_, other.axes_, other.axes_ + other.rank_);
}

Tensor::Tensor(const StorageShape& shape, const StorageFormat& format, TensorPlacement placement,
               ge::DataType type, TensorAddress address)
    : StorageShape(shape),
      CompileTimeTensorDesc(format, type),
      placement_(placement),
      address_(address),
      bytes_(ge::GetSizeInBytes(GetShapeSize(), type)) {}

std::unique_ptr<uint8_t[]> Tensor::CreateFollowing(ge::DataType type, size_t bytes, size_t& total) {
  total = sizeof(Tensor) + bytes;
  auto block = std::make_unique<uint8_t[]>(total);
  (new (block.get()) Tensor({}, {}, kFollowing, type, nullptr))->SetSize(bytes);
  return block;
}

std::unique_ptr<uint8_t[]> TilingData::CreateCap(size_t capacity) {
  return opvet::host::BlockWithHeader<TilingData>(capacity, capacity);
}

void* TilingData::Expand(size_t bytes) {
  if (size_ + bytes > capacity_) return nullptr;
  return static_cast<uint8_t*>(GetData()) + std::exchange(size_, size_ + bytes);
}

size_t RuntimeAttrs::GetAttrNum() const { return values_.size(); }

const void* RuntimeAttrs::Find(size_t at) const {
  return at < values_.size() ? values_[at].get() : nullptr;
}

void RuntimeAttrs::Append(bool value) { values_.push_back(PaddedCopy(&value, sizeof value)); }
void RuntimeAttrs::Append(int64_t value) { values_.push_back(PaddedCopy(&value, sizeof value)); }
void RuntimeAttrs::Append(float value) { values_.push_back(PaddedCopy(&value, sizeof value)); }
void RuntimeAttrs::Append(const std::vector<bool>& values) { values_.push_back(ListOf(values)); }
void RuntimeAttrs::Append(const std::vector<int64_t>& values) { values_.push_back(ListOf(values)); }
void RuntimeAttrs::Append(const std::vector<float>& values) { values_.push_back(ListOf(values)); }

void RuntimeAttrs::Append(const ge::AscendString& value) {
  values_.push_back(PaddedCopy(value.GetString(), value.GetLength()));
}

void RuntimeAttrs::Append(const std::vector<std::vector<int64_t>>& rows) {
  auto table = std::make_shared<ContinuousVectorVector>();
  for (const auto& row : rows) table->rows.push_back(ListOf(row));
  values_.push_back(table);
}

void RuntimeAttrs::Append(const RuntimeAttrs& others) {
  values_.insert(values_.end(), others.values_.begin(), others.values_.end());
}

void* TilingContext::ClaimData(size_t bytes, const std::type_info& type) {
  if (!tiling.data || bytes > tiling.data->GetCapacity()) return nullptr;
  tiling.data->SetDataSize(bytes);
  tiling.plain_struct = &type;
  return tiling.data->GetData();
}

size_t* TilingContext::GetWorkspaceSizes(size_t count) {
  if (!tiling.workspaces || tiling.workspaces->SetSize(count) != ge::GRAPH_SUCCESS) return nullptr;
  return static_cast<size_t*>(tiling.workspaces->MutableData());
}

}  // namespace gert

namespace Ops::Base {

std::string ToString(ge::DataType type) { return ge::TypeUtils::DataTypeToSerialString(type); }
std::string ToString(ge::Format format) { return ge::TypeUtils::FormatToSerialString(format); }

std::string ToString(const gert::Shape& shape) {
  std::string axes;
  for (size_t at = 0; at < shape.GetDimNum(); ++at) {
    axes += (at ? ", " : "") + std::to_string(shape.GetDim(at));
  }
  return "[" + axes + "]";
}

std::string ToString(const std::vector<const gert::Shape*>& shapes) {
  std::string list;
  for (const gert::Shape* shape : shapes) list += (list.empty() ? "" : ", ") + ToString(*shape);
  return "[" + list + "]";
}

}  // namespace Ops::Base
