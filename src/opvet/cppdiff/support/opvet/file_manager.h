// Stands in for the result writer of existing comparison tests. No file is written.
#pragma once

#include <functional>
#include <mutex>
#include <sstream>
#include <string>
#include <type_traits>

namespace paddle_api_test {

class FileManerger {
 public:
  FileManerger() = default;
  explicit FileManerger(const std::string&) {}

  void setFileName(const std::string&) {}
  void createFile() { open_ = true; }
  void openAppend() { open_ = true; }
  void saveFile() { open_ = false; }
  void writeString(const std::string& text);
  void captureStdout(std::function<void()> print);

  FileManerger& operator<<(const std::string& text);
  FileManerger& operator<<(const char* text);

  template <typename T>
  FileManerger& operator<<(const T& value) {
    std::ostringstream text;
    text << value;
    // Six digits with no point would be taken for an integer, and compared exactly.
    if constexpr (std::is_floating_point_v<T>) {
      if (const T size = value < 0 ? -value : value; size >= 99999.95 && size < 999999.5)
        text << '.';
    }
    return *this << text.str();
  }

 private:
  bool open_ = false;
};

class ThreadSafeParam {
 public:
  void set(const std::string& value);
  std::string get() const;

 private:
  mutable std::mutex lock_;
  std::string value_;
};

}  // namespace paddle_api_test
