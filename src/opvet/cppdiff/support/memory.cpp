// Provides the memory under the tensors that opvet::Input makes.
#include <cstring>
#include <map>
#include <vector>

#include "opvet/events.h"
#include "opvet/gtest_main.h"
#include "opvet/host.h"

namespace opvet {
namespace {

// This many elements on each side of an input show a stray write, and keep its alignment.
constexpr int64_t kMargin = 16;
// The values repeat after this many. With their quarters, all are exact in bfloat16.
constexpr int kPeriod = 47;

struct Memory {
  std::string dtype;
  size_t item_bytes;
  std::vector<char> bytes;
};

std::map<const void*, Memory> inputs;

template <typename T>
void Append(std::vector<char>& bytes, T value) {
  bytes.insert(bytes.end(), reinterpret_cast<char*>(&value), reinterpret_cast<char*>(&value + 1));
}

// Returns false for an unknown dtype. The value must be exact in it, or is cut to an integer.
bool AppendAs(const std::string& dtype, float value, std::vector<char>& bytes) {
  uint32_t bits;
  memcpy(&bits, &value, sizeof bits);
  const uint16_t half =
      value ? (bits >> 16 & 0x8000) | ((bits & 0x7FFFFFFF) - (112 << 23)) >> 13 : 0;
  const int64_t whole = value;
  if (dtype == "Float" || dtype == "ComplexFloat") Append(bytes, value);
  if (dtype == "Double" || dtype == "ComplexDouble") Append<double>(bytes, value);
  if (dtype == "ComplexFloat") Append(bytes, 1 - value);
  if (dtype == "ComplexDouble") Append<double>(bytes, 1 - value);
  if (dtype == "Half") Append(bytes, half);
  if (dtype == "BFloat16") Append<uint16_t>(bytes, bits >> 16);
  if (dtype == "Long") Append(bytes, whole);
  if (dtype == "Int") Append<int32_t>(bytes, whole);
  if (dtype == "Short") Append<int16_t>(bytes, whole);
  if (dtype == "Char" || dtype == "Byte") Append<int8_t>(bytes, whole);
  if (dtype == "Bool") Append<bool>(bytes, value > 0);
  return !bytes.empty();
}

// Gives 1.25, -2.5, 3.75, 4, -5.25 and so on. A later input starts further on.
float Ordinary(int64_t place) {
  const int number = (place + kPeriod * kMargin + 7 * inputs.size()) % kPeriod + 1;
  return (number % 3 == 2 ? -1 : 1) * (number + number % 4 / 4.0f);
}

}  // namespace

void* NewMemory(const std::string& dtype, int64_t count, const int64_t* values, size_t given) {
  Memory memory{dtype};
  for (int64_t at = -kMargin; at < count + kMargin; ++at) {
    const float value = static_cast<size_t>(at) < given ? values[at] : Ordinary(at);
    if (!AppendAs(dtype, value, memory.bytes)) Skip("opvet::Input makes no " + dtype + " tensor.");
  }
  memory.item_bytes = memory.bytes.size() / (count + 2 * kMargin);
  char* data = memory.bytes.data() + kMargin * memory.item_bytes;
  inputs[data] = std::move(memory);
  return data;
}

void RecordMemory(const std::string& label, const void* data) {
  if (const auto found = inputs.find(data); found != inputs.end()) {
    const auto& [dtype, item_bytes, bytes] = found->second;
    RecordValue(label, "numbers", dtype, std::to_string(bytes.size() / item_bytes) + ";",
                {bytes.data(), bytes.size()});
  }
}

void Skip(const std::string& why) {
  Emit({"skip", "", "0", why});
  EndCase();
}

}  // namespace opvet
