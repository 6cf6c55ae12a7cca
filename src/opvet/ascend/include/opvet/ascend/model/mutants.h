// Mutants of a kernel, made on request to see whether a test notices. OPVET_MUTANT names one.
//
// "corrupt" spoils every output. "baseline" changes nothing, and lists what mutants could act on.
// "tail" puts garbage in the few bytes at an output's end that nothing has written.
// The others are NAME:NUMBER,...; their numbers are an allocation's, or places in the program.
// "change" is followed by a space, and a row of the table of changes.
#pragma once

#include "opvet/ascend/model/global.h"
#include "opvet/change.h"

namespace opvet::ascend {

// This is 2^64 divided by the golden ratio, the usual multiplier for hashing.
constexpr uint64_t kHashFactor = 0x9E3779B97F4A7C15;
// These bits are flipped to corrupt a byte whose type is not known.
constexpr uint8_t kFlippedBits = 0x55;

class ActiveMutant {
 public:
  bool is_baseline = false;
  int origin = -1;  // Marks what a mutated instruction made, to see whether it is ever used.
  bool reached = false;

  void Start() {
    const char* setting = getenv("OPVET_MUTANT");
    // Other undefined values would hide the mutant's own.
    for (Allocation& each : machine().allocations) each.trusted |= setting != nullptr;
    if (!setting || !name_.empty()) return;
    name_.assign(setting, strcspn(setting, ":"));
    char* rest = const_cast<char*>(setting) + name_.size();
    while (*rest && *rest != ' ') numbers_.insert(strtoull(rest + 1, &rest, 16));
    change_ = Change(rest);
    is_baseline = name_ == "baseline";
    machine().muted = true;
    origin = OriginAt({"", nullptr}, "mutant");
  }

  // Returns whether the mutant `name` is to change this call.
  bool Strikes(const char* name, Site site) { return started() && IsAimedAt(name, site); }

  bool started() const { return !name_.empty(); }
  bool Skips(int core) const { return name_ == "core" && numbers_.count(core); }
  void Taint(Block& block) const { block.Mark(0, block.bytes.size(), Undefined(origin)); }

  // OPVET_OTHER_DATA replaces floating inputs as they are read: 1 with ordinary numbers, 2 with
  // extreme ones too. A mutant that changes nothing even then is taken to be equivalent.
  void Vary(const uint8_t* source, Type type, Block& block) const {
    static const int level = getenv("OPVET_OTHER_DATA") ? atoi(getenv("OPVET_OTHER_DATA")) : 0;
    if (!level || !IsFloating(type) || !Owner(source).written.empty()) return;
    constexpr double kExtremes[] = {0, 1, 1e-30, 1e-4, 100, 1e30, INFINITY, NAN};
    for (size_t at = 0; at + SizeOf(type) <= block.bytes.size(); at += SizeOf(type)) {
      uint64_t bits = uintptr_t(source + at) - arena;
      for (int round = 0; round < 2; ++round) bits = (bits ^ bits >> 29) * kHashFactor;
      const double size =
          level == 2 && bits >> 63 ? kExtremes[bits >> 59 & 7] : (bits >> 24 & 0xFFFFFF) * 0x1p-22;
      const double value = bits >> 62 & 1 && size > 0 ? -size : size;
      Encode(type, &value, 1, &block.bytes[at]);
    }
  }

  void NoteRead(const Allocation& owner, int64_t offset, int64_t size) {
    if (owner.written.empty() || !size) return;
    std::vector<bool>& seen = read_[owner.serial];
    seen.resize(owner.bytes);
    std::fill_n(seen.begin() + offset, size, true);
  }

  // When a launch ends, this applies any change to its outputs and reports their digest.
  void Finish() {
    if (name_.empty()) return;
    size_t digest = 0;
    if (name_ == "corrupt") SpoilIdleLaunch();
    ForEachAllocation([&](Allocation& owner) {
      const bool chosen = name_ == "corrupt" || (Spoils() && numbers_.count(owner.serial));
      if (chosen && !Written(owner).empty()) Spoil(owner);
      if (owner.workspace) return;
      if (name_ == "tail" && owner.data && !owner.written.empty())
        std::replace(owner.data + UnwrittenTail(owner), owner.data + owner.bytes, uint8_t{0},
                     kGarbage);
      for (const auto& [begin, end] : Written(owner)) {
        const std::string_view bytes(reinterpret_cast<const char*>(begin), end - begin);
        // Zeros that a skipped write would have put on zeros are no change.
        for (size_t at = 0; at < bytes.size(); ++at)
          digest += uint8_t(bytes[at]) * ((begin + at - arena) * kHashFactor >> 8 | 1);
        reached |= owner.data &&
                   memchr(owner.states + (begin - uintptr_t(owner.data)), origin, end - begin);
      }
    });
    Tell({"outcome", std::to_string(digest), reached || machine().abandoned ? "reached" : ""});
    if (is_baseline) ListTargets();
  }

  // When the test ends, this reports how much of each output it has read.
  void TellReads() const {
    for (const auto& [serial, seen] : read_) {
      const int64_t first = std::find(seen.begin(), seen.end(), true) - seen.begin();
      Tell({"read", Text(serial), Text(std::count(seen.begin(), seen.end(), true)), Text(first)});
    }
  }

  std::set<int> busy_cores;

 private:
  OPVET_RARE bool IsAimedAt(const char* name, Site site) {
    if (is_baseline) sites_.emplace(std::make_pair(name, site.address), site.api);
    return name_ == name && numbers_.count(OffsetOf(site.address));
  }

  // Unlike an address, this offset is the same in every run of one program.
  static uintptr_t OffsetOf(const void* address) {
    return uint32_t(uintptr_t(address) - uintptr_t(&machine));
  }

  void ListTargets() {
    for (const auto& [key, api] : sites_) {
      Tell({"site", key.first, api, Text(OffsetOf(key.second)), LineOf({api, key.second})});
    }
    sites_.clear();
    for (Allocation& owner : machine().allocations) {
      int64_t bytes = 0;
      for (const auto& [begin, end] : Written(owner)) bytes += end - begin;
      if (!bytes || owner.workspace) continue;
      Tell({"output", Text(owner.serial), owner.name, NameOf(owner.type), Text(bytes),
            Text(SizeOf(owner.type)), InputLike(owner) ? "has input" : ""});
    }
    if (busy_cores.size() > 1) Tell({"core", Text(*busy_cores.rbegin())});
    busy_cores.clear();
  }

  static const Allocation* InputLike(const Allocation& output) {
    for (const Allocation& each : machine().allocations) {
      if (each.read && !each.tiling && each.written.empty() && each.bytes == output.bytes)
        return &each;
    }
    return nullptr;
  }

  bool Spoils() const { return name_ == "change" || name_ == "input"; }

  static Change::Number NumberOf(Type type) {
    if (!IsFloating(type)) return Change::kInteger;
    if (SizeOf(type) == 2) return type == Type::kHalf ? Change::kHalf : Change::kBFloat16;
    return SizeOf(type) == 4 ? Change::kFloat : Change::kDouble;
  }

  // A kernel that is given nothing to do should write nothing, which a test may well check.
  static void SpoilIdleLaunch() {
    bool wrote = false;
    ForEachAllocation([&](Allocation& each) { wrote |= !each.written.empty(); });
    for (Allocation& each : machine().allocations) {
      if (wrote || each.read || each.workspace || each.side == Side::kHost) continue;
      for (int64_t at = 0; at < std::min(each.bytes, kPageBytes); ++at)
        each.data[at] ^= kFlippedBits;
    }
  }

  // Returns a finite value that no tolerance would accept in place of `value`.
  static double FarFrom(Type type, double value) {
    if (type == Type::kBool) return !value;
    if (!IsFloating(type)) return value ? (value == 1 ? 0 : -value - 100) : 101;
    if (!std::isfinite(value)) return 1;
    return value < 0 ? 100 - value / 2 : -100 - value / 2;
  }

  void Spoil(Allocation& owner) {
    reached = true;
    std::vector<uint8_t> bytes;
    for (const auto& [begin, end] : owner.written)
      bytes.insert(bytes.end(), (uint8_t*)begin, (uint8_t*)end);
    const int size = SizeOf(owner.type);
    const int64_t count = bytes.size() / size;
    Numbers values;
    Decode(owner.type, bytes.data(), count, values);
    const auto set = [&](int64_t at, double value) {
      Encode(owner.type, &value, 1, &bytes[at * size]);
    };
    for (int64_t at = 0; name_ == "corrupt" && at < count; ++at) {
      owner.type == Type::kOther ? void(bytes[at] ^= kFlippedBits)
                                 : set(at, FarFrom(owner.type, values[at]));
    }
    if (name_ == "change") change_.Apply(values, NumberOf(owner.type), set);
    const Allocation* input = name_ == "input" ? InputLike(owner) : nullptr;
    const uint8_t* next = bytes.data();
    for (const auto& [begin, end] : owner.written) {
      memcpy((void*)begin, input ? input->data + (begin - uintptr_t(owner.data)) : next,
             end - begin);
      next += end - begin;
    }
  }

  std::string name_;
  Change change_{""};
  std::set<uintptr_t> numbers_;
  std::map<std::pair<std::string, const void*>, const char*> sites_;
  std::map<int, std::vector<bool>> read_;
};

inline ActiveMutant mutant;

}  // namespace opvet::ascend
