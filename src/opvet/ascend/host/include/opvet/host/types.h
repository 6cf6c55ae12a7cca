// Statuses, data types and formats, with the numbers that the vendor's documentation gives them.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

// Each list is in the order of its numbers. A type has its width in bits, or 0 if it has none.
// clang-format off
#define OPVET_DATA_TYPES(X)                                                                        \
  X(DT_FLOAT, 32) X(DT_FLOAT16, 16) X(DT_INT8, 8) X(DT_INT32, 32) X(DT_UINT8, 8) X(DT_UNUSED, 0)   \
  X(DT_INT16, 16) X(DT_UINT16, 16) X(DT_UINT32, 32) X(DT_INT64, 64) X(DT_UINT64, 64)               \
  X(DT_DOUBLE, 64) X(DT_BOOL, 8) X(DT_STRING, 0) X(DT_DUAL_SUB_INT8, 8) X(DT_DUAL_SUB_UINT8, 8)    \
  X(DT_COMPLEX64, 64) X(DT_COMPLEX128, 128) X(DT_QINT8, 8) X(DT_QINT16, 16) X(DT_QINT32, 32)       \
  X(DT_QUINT8, 8) X(DT_QUINT16, 16) X(DT_RESOURCE, 64) X(DT_STRING_REF, 0) X(DT_DUAL, 0)           \
  X(DT_VARIANT, 64) X(DT_BF16, 16) X(DT_UNDEFINED, 0) X(DT_INT4, 4) X(DT_UINT1, 1) X(DT_INT2, 2)   \
  X(DT_UINT2, 2) X(DT_COMPLEX32, 32) X(DT_HIFLOAT8, 8) X(DT_FLOAT8_E5M2, 8) X(DT_FLOAT8_E4M3FN, 8) \
  X(DT_FLOAT8_E8M0, 8) X(DT_FLOAT6_E3M2, 6) X(DT_FLOAT6_E2M3, 6) X(DT_FLOAT4_E2M1, 4)              \
  X(DT_FLOAT4_E1M2, 4)

#define OPVET_FORMATS(X)                                                                           \
  X(NCHW) X(NHWC) X(ND) X(NC1HWC0) X(FRACTAL_Z) X(NC1C0HWPAD) X(NHWC1C0) X(FSR_NCHW)               \
  X(FRACTAL_DECONV) X(C1HWNC0) X(FRACTAL_DECONV_TRANSPOSE) X(FRACTAL_DECONV_SP_STRIDE_TRANS)       \
  X(NC1HWC0_C04) X(FRACTAL_Z_C04) X(CHWN) X(FRACTAL_DECONV_SP_STRIDE8_TRANS) X(HWCN)               \
  X(NC1KHKWHWC0) X(BN_WEIGHT) X(FILTER_HWCK) X(HASHTABLE_LOOKUP_LOOKUPS) X(HASHTABLE_LOOKUP_KEYS)  \
  X(HASHTABLE_LOOKUP_VALUE) X(HASHTABLE_LOOKUP_OUTPUT) X(HASHTABLE_LOOKUP_HITS) X(C1HWNCoC0) X(MD) \
  X(NDHWC) X(FRACTAL_ZZ) X(FRACTAL_NZ) X(NCDHW) X(DHWCN) X(NDC1HWC0) X(FRACTAL_Z_3D) X(CN) X(NC)   \
  X(DHWNC) X(FRACTAL_Z_3D_TRANSPOSE) X(FRACTAL_ZN_LSTM) X(FRACTAL_Z_G) X(RESERVED) X(ALL) X(NULL)  \
  X(ND_RNN_BIAS) X(FRACTAL_ZN_RNN) X(NYUV) X(NYUV_A) X(NCL) X(FRACTAL_Z_WINO) X(C1HWC0)            \
  X(FRACTAL_NZ_C0_16) X(FRACTAL_NZ_C0_32) X(FRACTAL_NZ_C0_2) X(FRACTAL_NZ_C0_4) X(FRACTAL_NZ_C0_8)
// clang-format on

namespace opvet::host {

// Reports that the code asked for something that is not modelled, and ends the process.
[[noreturn]] void Unsupported(const std::string& what);
// Says that this function's answer suits the model, and need not be the toolkit's.
void Assumed(const std::string& function);
// Says that one of several valid answers was taken, and that a kernel can tell them apart.
void Chose(const std::string& what);

}  // namespace opvet::host

namespace ge {

using char_t = char;
using float32_t = float;
using float64_t = double;
using graphStatus = uint32_t;
using Status = uint32_t;

constexpr graphStatus GRAPH_SUCCESS = 0;
constexpr graphStatus GRAPH_FAILED = 0xFFFFFFFF;
constexpr graphStatus GRAPH_PARAM_INVALID = 50331649;
constexpr graphStatus GRAPH_PARAM_OUT_OF_RANGE = 50331644;
constexpr graphStatus GRAPH_NULL_PTR = 50331538;
constexpr Status SUCCESS = GRAPH_SUCCESS;
constexpr Status FAILED = GRAPH_FAILED;

constexpr int64_t UNKNOWN_DIM = -1;
constexpr int64_t UNKNOWN_DIM_NUM = -2;
// The size of a type that is narrower than a byte is given as this plus its bits.
constexpr int32_t kDataTypeSizeBitOffset = 1000;

#define OPVET_ENUMERATOR(name, bits) name,
enum DataType { OPVET_DATA_TYPES(OPVET_ENUMERATOR) DT_MAX };
#undef OPVET_ENUMERATOR

#define OPVET_ENUMERATOR(name) FORMAT_##name,
enum Format { OPVET_FORMATS(OPVET_ENUMERATOR) FORMAT_END, FORMAT_MAX = 0xff };
#undef OPVET_ENUMERATOR

int GetSizeByDataType(DataType type);
int64_t GetSizeInBytes(int64_t count, DataType type);
const char* GetFormatName(Format format);
inline int32_t GetPrimaryFormat(int32_t format) { return format & 0xff; }
inline int32_t GetSubFormat(int32_t format) { return (format >> 8) & 0xffff; }

class AscendString {
 public:
  AscendString(const char* text = "") : text_(text ? text : "") {}
  const char* GetString() const { return text_.c_str(); }
  size_t GetLength() const { return text_.size(); }
  bool operator==(const AscendString& other) const { return text_ == other.text_; }
  bool operator!=(const AscendString& other) const { return text_ != other.text_; }
  bool operator<(const AscendString& other) const { return text_ < other.text_; }

 private:
  std::string text_;
};

struct TypeUtils {
  static bool GetDataTypeLength(DataType type, uint32_t& bytes);
  static std::string DataTypeToSerialString(DataType type);
  static std::string FormatToSerialString(Format format);
  static DataType SerialStringToDataType(const std::string& name);
  static Format SerialStringToFormat(const std::string& name);
  static AscendString DataTypeToAscendString(DataType type) {
    return DataTypeToSerialString(type).c_str();
  }
  static AscendString FormatToAscendString(Format format) {
    return FormatToSerialString(format).c_str();
  }
};

// The shape that the library's tiling functions take.
class Shape {
 public:
  Shape() = default;
  explicit Shape(const std::vector<int64_t>& axes) : axes_(axes) {}
  size_t GetDimNum() const { return axes_.size(); }
  int64_t GetDim(size_t at) const { return at < axes_.size() ? axes_[at] : 0; }
  std::vector<int64_t> GetDims() const { return axes_; }

 private:
  std::vector<int64_t> axes_;
};

}  // namespace ge
