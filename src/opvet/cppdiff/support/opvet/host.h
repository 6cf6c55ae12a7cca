// Declares what a test file may call in the program that loads it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

namespace opvet {

void RecordText(std::string_view text);

// `type` names the elements of `data`. `form` is "shape;strides" for a tensor, else "count;".
void RecordValue(std::string_view label, std::string_view kind, std::string_view type,
                 std::string_view form, std::string_view data);

// Allocates `count` elements, which begin with the `given` values and last as long as the case.
void* NewMemory(const std::string& dtype, std::int64_t count, const std::int64_t* values,
                std::size_t given);

// Records what NewMemory gave, with its margins. Other memory is not recorded.
void RecordMemory(const std::string& label, const void* data);

[[noreturn]] void Skip(const std::string& why);

// Every GoogleTest assertion calls this. It returns 0.
int Asserted();

// Stands in for the body of a function that does not build on this library.
[[noreturn]] void Unsupported(int cut);

[[noreturn]] void OutOfRange(std::size_t index, std::size_t size);

}  // namespace opvet
