// Findings, and the origins of undefined values.
#pragma once

#include <unistd.h>

#include <cstdlib>

#include "opvet/ascend/model/state.h"
#ifdef OPVET_LINKED_MODEL
#include "opvet/events.h"
#else
#include <sys/auxv.h>
#endif

namespace opvet::ascend {

inline void Append(std::string& text, const std::string& part) { text += part; }
inline void Append(std::string& text, int64_t number) { text += std::to_string(number); }

template <typename... Parts>
std::string Text(const Parts&... parts) {
  std::string text;
  (Append(text, parts), ...);
  return text;
}

#ifdef OPVET_LINKED_MODEL

// messages.py turns what lies between the two control characters into a file and a line.
inline std::string LineOf(Site site) {
  return Text("\x01", site.address ? Place(site.address) : "", "\x02");
}

inline void Announce(const std::string& kind, const std::string& text) {
  Emit({"finding", kind, text});
}

#else

inline std::string LineOf(Site site) {
  extern const char __executable_start[] asm("__executable_start");
  const auto start = reinterpret_cast<uintptr_t>(__executable_start);
  const bool moved = __executable_start[16] == 3;  // The ELF type of a relocatable program.
  char command[96], line[4096] = "";
  snprintf(command, sizeof command, "addr2line -e /proc/%d/exe %zx", getpid(),
           reinterpret_cast<uintptr_t>(site.address) - 1 - moved * start);
  if (FILE* answer = popen(command, "r")) {
    if (fgets(line, sizeof line, answer)) line[strcspn(line, "\n")] = 0;
    pclose(answer);
  }
  return line;
}

// In a user's own build, nothing reads events; the program itself must fail.
inline void Announce(const std::string& kind, const std::string& text) {
  fprintf(stderr, "opvet: %s: %s\n", kind.c_str(), text.c_str());
  if (kind != "note") atexit([] { fflush(nullptr), _exit(1); });
}

#endif

inline std::string Where(Site site, int core) { return Text(LineOf(site), ", core ", core); }
inline std::string At(Site site) {
  return "\n  at " + (machine().core ? Where(site, machine().core->index) : LineOf(site));
}

// Each place is reported once for each kind, however many tiles and cores repeat it.
inline bool IsNew(const std::string& kind, const void* place) {
  return !machine().muted && machine().reported.emplace(kind, place).second;
}

template <typename... Parts>
void Report(Site site, const char* kind, const Parts&... parts) {
  if (IsNew(kind, site.address)) Announce(kind, Text(site.api, " ", parts..., At(site)));
}

// For faults after which the kernel cannot go on. The test does.
[[noreturn]] inline void Abandon() {
  machine().abandoned = true;
  if (machine().core) setcontext(&machine().scheduler);
  exit(1);
}

template <typename... Parts>
[[noreturn]] void Fail(Site site, const char* kind, const Parts&... parts) {
  Report(site, kind, parts...);
  Abandon();
}

OPVET_MODEL void Stop(Site site, const char* kind, const char* reason) { Fail(site, kind, reason); }

inline Core& CoreAt(Site site) {
  if (!machine().core) Fail(site, "unsupported", "is called outside a launch");
  return *machine().core;
}

// Origin 0 is local memory that nothing has written or read; the first read names it.
template <typename... Parts>
int OriginAt(Site site, const char* kind, const Parts&... parts) {
  static std::map<std::pair<const void*, const void*>, int> known;
  std::vector<Origin>& origins = machine().origins;
  int& origin = known[{kind, site.address}];
  if (!origin && origins.size() < 256)
    origins.push_back({kind, Text(site.api, " ", parts..., At(site))});
  return origin ? origin : origin = origins.size() - 1;
}

inline std::string Describe(const Allocation& allocation, uintptr_t address) {
  if (!allocation.data) return "memory that is not from GmAlloc";
  const int64_t offset = address - reinterpret_cast<uintptr_t>(allocation.data);
  if (allocation.element_bytes)
    return Text("element ", offset / allocation.element_bytes, " of ", allocation.name);
  return Text("byte ", offset, " of ", allocation.name);
}

inline void ReportReach(const Allocation& allocation, int64_t offset) {
  const int index = allocation.states[offset];
  const Origin& origin = machine().origins[index];
  if (!IsNew("origin", reinterpret_cast<void*>(intptr_t{index}))) return;
  const auto address = reinterpret_cast<uintptr_t>(allocation.data + offset);
  Announce(origin.kind,
           Text(origin.text, "\n  That value reaches ", Describe(allocation, address), "."));
}

using Types = unsigned;
template <typename... T>
constexpr Types kTypes = (0 | ... | (1u << int(kType<T>)));
constexpr Types kReals = kTypes<half, float>, kSigned = kReals | kTypes<int16_t, int32_t>;
constexpr Types kMovable = kSigned | kTypes<uint16_t, uint32_t, bfloat16_t>;

inline void RequireType(Site site, Type type, Types accepted) {
  if (!chip.type_rules || accepted >> int(type) & 1) return;
  std::string names;
  for (int each = 0; each < int(Type::kOther); ++each) {
    if (accepted >> each & 1) names += Text(names.empty() ? "" : ", ", NameOf(Type(each)));
  }
  Report(site, "dtype", "does not take ", NameOf(type), " on this chip, only ", names);
}

}  // namespace opvet::ascend
