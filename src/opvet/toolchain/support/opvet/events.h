// Lets compiled code report to opvet. toolchain/events.py reads what this writes.
#pragma once

#include <initializer_list>
#include <string>
#include <string_view>

namespace opvet {

// Appends one event, a name and its fields, to the file that OPVET_EVENTS names.
// Returns false where there is no such file, as in a user's own build.
bool Emit(std::initializer_list<std::string_view> fields);

// Returns the callers, innermost first, for events.py to turn into files and lines.
std::string Stack();

// Formats one return address in the same form.
std::string Place(const void* return_address);

// From now on, a fatal signal or SIGALRM emits {"signal", number, stack} before it kills.
void ReportSignals();

// Returns the socket to process/program.py, or -1. Programs that this one starts do not get it.
int TakeSocket();

}  // namespace opvet
