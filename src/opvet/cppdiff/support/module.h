// The test file that this process has loaded.
#pragma once

#include <string>

namespace opvet {

// The callers that lie in the test file, as raw addresses. Cheap enough for every record.
std::string Callers();

// Such addresses in the form of Stack().
std::string Describe(const std::string& callers);

void EmitText();

}  // namespace opvet
