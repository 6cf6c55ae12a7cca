// Findings, and the origins of undefined values.
#pragma once

#include <unistd.h>

#include <cstdlib>

#include "opvet/ascend/model/state.h"
#ifdef OPVET_LINKED_MODEL
#include "opvet/events.h"
#else
#include <link.h>
#endif

namespace opvet::ascend {

// One piece of a message. All messages share the function that joins their pieces, because a copy
// of it for each list of types would be slow to compile.
struct Piece {
  Piece(const char* text) : text(text) {}
  Piece(const std::string& text) : text(text) {}
  template <typename Number, typename = std::enable_if_t<std::is_convertible_v<Number, int64_t>>>
  Piece(Number number) : number(number) {}
  std::string_view text;
  std::optional<int64_t> number;
};

OPVET_RARE inline std::string Join(std::initializer_list<Piece> pieces) {
  std::string text;
  for (const Piece& piece : pieces)
    text.append(piece.number ? std::to_string(*piece.number) : piece.text);
  return text;
}

template <typename... Parts>
OPVET_OFTEN std::string Text(const Parts&... parts) {
  return Join({parts...});
}

// In a user's own build nothing reads events, so the launch throws its findings when it ends.
inline std::string unheard;

#ifdef OPVET_LINKED_MODEL

// messages.py turns what lies between the two control characters into a file and a line.
inline std::string LineOf(Site site) {
  return Text("\x01", site.address ? Place(site.address) : "", "\x02");
}

inline void Tell(std::initializer_list<std::string_view> fields) { Emit(fields); }
inline void Announce(const std::string& kind, const std::string& text) {
  Tell({"finding", kind, text});
}

#else

inline std::string LineOf(Site site) {
  std::pair<uintptr_t, std::string> search = {uintptr_t(site.address) - 1, ""};
  const auto visit = [](dl_phdr_info* module, size_t, void* data) {
    auto& [address, command] = *static_cast<decltype(search)*>(data);
    const uintptr_t offset = address - module->dlpi_addr;
    for (auto* part = module->dlpi_phdr; part < module->dlpi_phdr + module->dlpi_phnum; ++part) {
      if (part->p_type != PT_LOAD || offset - part->p_vaddr >= part->p_memsz) continue;
      setenv("OPVET_MODULE",
             *module->dlpi_name ? module->dlpi_name : Text("/proc/", getpid(), "/exe").c_str(), 1);
      command =
          Text("addr2line -e \"$OPVET_MODULE\" $(printf %x ", offset, ") | sed 's/ (disc.*//'");
    }
    return 0;
  };
  dl_iterate_phdr(visit, &search);
  char line[4096] = "";
  if (FILE* answer = popen(search.second.c_str(), "r")) {
    if (fgets(line, sizeof line, answer)) line[strcspn(line, "\n")] = 0;
    pclose(answer);
  }
  return line;
}

inline void Tell(std::initializer_list<std::string_view>) {}
inline void Announce(const std::string& kind, const std::string& text) {
  const std::string line = Text("opvet: ", kind, ": ", text, "\n");
  kind == "note" ? void(fputs(line.c_str(), stderr)) : void(unheard += line);
}

#endif

inline std::string CoreName(int core) {
  return core < VectorCores() ? Text("core ", core) : Text("cube core ", core - VectorCores());
}
inline std::string Where(Site site, int core) { return Text(LineOf(site), ", ", CoreName(core)); }
inline std::string At(Site site) {
  return "\n  at " + (running_core ? Where(site, running_core->index) : LineOf(site));
}

// Each place is reported once for each kind, however many tiles and cores repeat it.
OPVET_RARE inline bool IsNew(const std::string& kind, const void* place) {
  return !machine().muted && machine().reported.emplace(kind, place).second;
}

template <typename... Parts>
OPVET_RARE void Report(Site site, const char* kind, Parts... parts) {
  if (IsNew(kind, site.address)) Announce(kind, Text(site.api, " ", parts..., At(site)));
}

// Ends the launch after a fault from which the kernel cannot go on. The test itself continues.
[[noreturn]] inline void Abandon() {
  machine().abandoned = true;
  if (running_core) setcontext(&machine().scheduler);
  fputs(unheard.c_str(), stderr);
  exit(1);
}

template <typename... Parts>
[[noreturn]] OPVET_RARE void Fail(Site site, const char* kind, Parts... parts) {
  Report(site, kind, parts...);
  Abandon();
}

OPVET_MODEL void Stop(Site site, const char* kind, const char* reason) { Fail(site, kind, reason); }

OPVET_OFTEN Core& CoreAt(Site site) {
  if (!running_core) Fail(site, "unsupported", "is called outside a launch");
  return *running_core;
}

// A shadow has one byte for its origin. Any further origins share the last number.
constexpr size_t kMostOrigins = 256;

// Returns the number that stands for this cause of undefined values. Origin 0 is local memory that
// nothing has written or read, and the first read gives it a name.
template <typename... Parts>
OPVET_RARE int OriginAt(Site site, const char* kind, const Parts&... parts) {
  static std::map<std::pair<const void*, const void*>, int> known;
  std::vector<Origin>& origins = machine().origins;
  int& origin = known[{kind, site.address}];
  if (!origin && origins.size() < kMostOrigins)
    origins.push_back({kind, Text(site.api, " ", parts..., At(site))});
  return origin ? origin : origin = origins.size() - 1;
}

OPVET_RARE inline std::string Describe(const Allocation& allocation, uintptr_t address) {
  if (!allocation.data) return "memory that is not from GmAlloc";
  const int64_t offset = address - reinterpret_cast<uintptr_t>(allocation.data);
  if (allocation.element_bytes)
    return Text("element ", offset / allocation.element_bytes, " of ", allocation.name);
  return Text("byte ", offset, " of ", allocation.name);
}

inline bool IsNewOrigin(intptr_t index) { return IsNew("origin", reinterpret_cast<void*>(index)); }

inline std::string ReachOf(const Allocation& allocation, int64_t offset) {
  const auto address = reinterpret_cast<uintptr_t>(allocation.data + offset);
  return Text(machine().origins[allocation.states[offset]].text, "\n  That value reaches ",
              Describe(allocation, address), ".");
}

inline void ReportReach(const Allocation& allocation, int64_t offset) {
  const int index = allocation.states[offset];
  if (IsNewOrigin(index)) Announce(machine().origins[index].kind, ReachOf(allocation, offset));
}

using Types = unsigned;
template <typename... T>
constexpr Types kTypes = (0 | ... | (1u << int(kType<T>)));
constexpr Types kReals = kTypes<half, float>, kSigned = kReals | kTypes<int16_t, int32_t>;
constexpr Types kMovable = kSigned | kTypes<uint16_t, uint32_t, bfloat16_t>;

constexpr Types kUnsigned64 = kTypes<uint64_t>, kIntegers64 = kUnsigned64 | kTypes<int64_t>;

inline bool IsAmong(Type type, Types types) { return types >> int(type) & 1; }

// The lists of types are the 910B's. The 950 takes more, and older chips differ in their own ways.
inline void ReportType(Site site, const std::string& use, const std::string& rest = "") {
  if (chip.Is(Chip::k910B)) return Report(site, "dtype", use, " on this chip", rest);
  if (!chip.Is(Chip::k950))
    Report(site, "unsupported", use, " on a 910B, and opvet does not know if it does on this chip");
}

OPVET_RARE inline void CheckType(Site site, Type type, Types accepted) {
  if (type == Type::kBfloat16 && chip.Is(Chip::k910, Chip::k310P))
    return Report(site, "dtype", "is given bfloat16_t, which this chip lacks");
  if (IsAmong(type, accepted)) return;
  if (type == Type::kOther) Fail(site, "unsupported", "of this type is not modelled");
  std::string names;
  for (int each = 0; each < int(Type::kOther); ++each) {
    if (accepted >> each & 1) names += Text(names.empty() ? "" : ", ", NameOf(Type(each)));
  }
  ReportType(site, Text("does not take ", NameOf(type)), ", only " + names);
}

inline void RequireType(Site site, Type type, Types accepted) {
  if (!IsAmong(type, accepted & ~kTypes<bfloat16_t>)) CheckType(site, type, accepted);
}

// Refuses types that some chip takes, and that the model's arithmetic would get wrong. The 910B has
// none of them, and RequireType reports them there.
inline void RequireModelled(Site site, Type type, Types inexact) {
  if (!chip.Is(Chip::k910B) && IsAmong(type, inexact))
    Fail(site, "unsupported", "of ", NameOf(type), " is not modelled");
}

inline void RequireChip(Site site, bool has_it) {
  if (!has_it) Report(site, "dtype", "does not exist on this chip");
}

// The 910 and the 310P have no infinities and no NaN, and no table gives their results instead.
inline Shadow Saturation(Site site, double value) {
  if (!chip.Is(Chip::k910, Chip::k310P) || std::isfinite(value)) return 0;
  return Undefined(OriginAt(site, "unsupported", "saturates on this chip, which is not modelled"));
}

inline void MarkSaturation(Site site, Type type, Block& result) {
  if (!chip.Is(Chip::k910, Chip::k310P) || !IsFloating(type)) return;
  const int size = SizeOf(type);
  for (size_t at = 0; at * size < result.bytes.size(); ++at) {
    const Shadow why = Saturation(site, NumberAt(type, &result.bytes[at * size]));
    result.Mark(at * size, size, Either(result.OfElement(at, size), why));
  }
}

}  // namespace opvet::ascend
