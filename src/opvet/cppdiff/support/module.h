// Declares what the host's sources share about the test file that this process has loaded.
#pragma once

#include <string>

namespace opvet {

// Returns the callers in the test file, as raw addresses. It is cheap enough for every record.
std::string Callers();

// Formats such addresses as Stack() does.
std::string Describe(const std::string& callers);

// Tells whether the test file made this call, directly or through the C++ standard library.
bool IsCalledByTest();

// From now on, reports the files that are written outside the working folder.
void WatchFiles();

void EmitText();

}  // namespace opvet
