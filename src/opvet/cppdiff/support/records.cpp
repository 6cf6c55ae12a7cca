// Takes what a case records. cppdiff/observation.py reads the events.
#include <cxxabi.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cctype>
#include <cstdio>
#include <cstring>
#include <iostream>
#include <map>
#include <stdexcept>

#include "module.h"
#include "opvet/events.h"
#include "opvet/file_manager.h"
#include "opvet/record.h"

namespace opvet {
namespace {

constexpr size_t kLimitBytes = size_t{1} << 28;
constexpr size_t kEventBytes = 1024;  // About what one value costs beyond its data.
constexpr char kPieceEnd = '\x1f';

std::mutex lock;
std::string text, piece_sites;
std::map<std::string, uint32_t> sites;
size_t recorded;

void Count(size_t bytes) {
  if ((recorded += bytes) <= kLimitBytes) return;
  Emit({"overflow"});
  Emit({"done"});
  _exit(0);
}

std::string Joined(const int64_t* numbers, size_t count) {
  std::string joined;
  for (size_t at = 0; at < count; ++at) joined += std::to_string(numbers[at]) + " ";
  return joined;
}

void Gather(std::string& out, const char* data, size_t item, size_t rank, const int64_t* sizes,
            const int64_t* strides) {
  if (rank == 0 || (rank == 1 && *strides == 1)) {
    out.append(data, rank ? *sizes * item : item);
    return;
  }
  for (int64_t at = 0; at < *sizes; ++at) {
    Gather(out, data + at * *strides * item, item, rank - 1, sizes + 1, strides + 1);
  }
}

// Sends the standard output, by whatever means it is written, to memory while it lives.
class Capture {
 public:
  Capture() {
    Flush();
    dup2(memory_, STDOUT_FILENO);
  }
  ~Capture() {
    Flush();
    dup2(saved_, STDOUT_FILENO);
    close(saved_);
    close(memory_);
  }
  std::string Text() {
    Flush();
    std::string printed(lseek(memory_, 0, SEEK_END), '\0');
    if (pread(memory_, printed.data(), printed.size(), 0) < 0) printed.clear();
    return printed;
  }

 private:
  static void Flush() {
    std::cout.flush();
    fflush(stdout);
  }
  const int saved_ = dup(STDOUT_FILENO), memory_ = memfd_create("stdout", 0);
};

}  // namespace

void RecordText(std::string_view piece) {
  const std::lock_guard<std::mutex> guard(lock);
  Count(piece.size() + 1 + sizeof(uint32_t));
  for (const char letter : piece) {
    letter == kPieceEnd ? text += "\\x1f" : text += letter;
  }
  text += kPieceEnd;
  const uint32_t site = sites.try_emplace(Callers(), sites.size()).first->second;
  piece_sites.append(reinterpret_cast<const char*>(&site), sizeof site);
}

void EmitText() {
  const std::lock_guard<std::mutex> guard(lock);
  for (const auto& [callers, site] : sites) Emit({"site", std::to_string(site), Describe(callers)});
  Emit({"text", text, piece_sites});
}

void RecordValue(std::string_view label, std::string_view kind, std::string_view type,
                 std::string_view form, std::string_view data) {
  const std::lock_guard<std::mutex> guard(lock);
  Count(data.size() + kEventBytes);
  Emit({"value", label, kind, type, form, data, Describe(Callers())});
}

void RecordException(const char* label, const char* kind) {
  const std::type_info* thrown = abi::__cxa_current_exception_type();
  const char* type = thrown ? abi::__cxa_demangle(thrown->name(), nullptr, nullptr, nullptr) : "";
  std::string message;
  try {
    throw;
  } catch (const std::exception& error) {
    message = error.what();
  } catch (...) {
  }
  RecordValue(label, kind, type ? type : "", "", message);
}

void RecordTensor(const std::string& label, const std::string& dtype, const void* data,
                  size_t item_bytes, size_t rank, const int64_t* sizes, const int64_t* strides) {
  size_t bytes = data ? item_bytes : 0;
  for (size_t at = 0; at < rank; ++at) bytes *= sizes[at];
  if (bytes > kLimitBytes) Count(bytes);
  if (rank && !strides) throw std::logic_error("The tensor has not one stride for each size.");
  std::string values;
  values.reserve(bytes);
  if (bytes) Gather(values, static_cast<const char*>(data), item_bytes, rank, sizes, strides);
  RecordValue(label, "tensor", dtype, Joined(sizes, rank) + ";" + Joined(strides, rank), values);
}

// A value with no name is printed as a number, perhaps after a cast.
std::string EnumName(const char* names, long long first, long long value) {
  const char* item = strchr(names, '=');
  for (long long at = first; at < value && item; ++at) item = strchr(item + 1, ',');
  if (!item || value < first) return std::to_string(value);
  const char* stop = item + 1 + strcspn(item + 1, ",]");
  while (stop[-1] == '>' || stop[-1] == '}') --stop;
  const char* start = stop;
  while (isalnum(start[-1]) || start[-1] == '_') --start;
  return start == stop || isdigit(*start) ? std::to_string(value) : std::string(start, stop);
}

}  // namespace opvet

namespace paddle_api_test {

void FileManerger::writeString(const std::string& text) {
  if (!open_) throw std::runtime_error("Call createFile() or openAppend() before writing.");
  opvet::RecordText(text);
}

FileManerger& FileManerger::operator<<(const std::string& text) {
  writeString(text);
  return *this;
}

FileManerger& FileManerger::operator<<(const char* text) {
  writeString(text ? text : "");
  return *this;
}

void FileManerger::captureStdout(std::function<void()> print) {
  opvet::Capture capture;
  print();
  writeString(capture.Text());
}

void ThreadSafeParam::set(const std::string& value) {
  const std::lock_guard<std::mutex> guard(lock_);
  value_ = value;
}

std::string ThreadSafeParam::get() const {
  const std::lock_guard<std::mutex> guard(lock_);
  return value_;
}

}  // namespace paddle_api_test
