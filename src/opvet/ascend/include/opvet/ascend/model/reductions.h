// Reductions, in the documented order: a binary tree within a repeat, rounded at every node.
#pragma once

#include "opvet/ascend/model/lanes.h"
#include "opvet/ascend/model/scalars.h"

namespace opvet::ascend {

struct Partial {
  double value = 0;
  int64_t index = -1;  // Negative where the mask leaves nothing.
  Shadow why = 0;
};

struct Reducer {
  ReduceType kind;
  Type type;

  Partial operator()(const Partial& a, const Partial& b) const {
    if (a.index < 0 || b.index < 0) return a.index < 0 ? b : a;
    const Shadow why = Either(a.why, b.why);
    if (kind == ReduceType::SUM) return {Rounded(type, a.value + b.value), a.index, why};
    const bool later =
        a.value == a.value && !(kind == ReduceType::MAX ? a.value >= b.value : a.value <= b.value);
    return {later ? b.value : a.value, later ? b.index : a.index, why};
  }

  Partial Tree(Partial* leaves, int64_t count, int64_t step = 1) const {
    for (int64_t gap = 1; gap < count; gap *= 2) {
      for (int64_t at = 0; at + gap < count; at += 2 * gap)
        leaves[at * step] = (*this)(leaves[at * step], leaves[(at + gap) * step]);
    }
    return leaves[0];
  }

  // Returns what the 950 and the 310B give for a pair or a block that the mask leaves out.
  double Identity() const {
    const double most = chip.Is(Chip::k310B) && type == Type::kHalf ? kLargestHalf : INFINITY;
    return kind == ReduceType::SUM ? 0 : kind == ReduceType::MAX ? -most : most;
  }
};

inline Reducer ReducerFor(Site site, ReduceType kind, Type type, Types accepted, bool& mutated) {
  RequireType(site, type, accepted);
  RequireModelled(site, type, kIntegers64);
  mutated = mutant.Strikes("instruction", site);
  return {!mutated ? kind : kind == ReduceType::MAX ? ReduceType::MIN : ReduceType::MAX, type};
}

// Returns the scratch memory that a reduction needs. Each repeat leaves its sum there, or its value
// and index. A search for the index also keeps the results of each further round.
inline int64_t ScratchBytes(ReduceType kind, const Lanes& lanes, int size, bool indexed) {
  const bool in_register = kind == ReduceType::SUM && lanes.count >= 0 && chip.Is(Chip::k910B);
  if (in_register || chip.Is(Chip::k950)) return 0;
  int64_t bytes = 0, round = lanes.last * size * (kind == ReduceType::SUM ? 1 : 2);
  while (indexed && round > 2 * size) {
    bytes += RoundUp(round, kBlockBytes);
    round = RoundUp(round, kRepeatBytes) / kRepeatBytes * 2 * size;
  }
  return bytes + round;
}

// Returns one result for each pair, block or repeat, or else one for the whole tensor.
inline std::vector<Partial>& Reduced(Site site, const Reducer& reducer, const Lanes& lanes,
                                     const Operand& from, Group group, int members) {
  static Block source;
  static Numbers values;
  static std::vector<Partial> leaves, results;
  const int size = SizeOf(from.type);
  Decode(from.type, Load(site, from, lanes, source), values);
  leaves.assign(lanes.last * lanes.width, {});
  lanes.ForEach([&](int64_t repeat, int lane, int64_t index) {
    const int64_t place = repeat * lanes.width + lane;
    leaves[place] = {values[index], group == Group::kAll ? place : lane,
                     source.OfElement(index, size)};
  });
  results.clear();
  for (size_t at = 0; at < leaves.size(); at += members)
    results.push_back(reducer.Tree(&leaves[at], members));
  if (group != Group::kAll) return results;
  // Over a count, the 910B adds the repeats in turn. Otherwise they form a tree again.
  const bool in_turn = lanes.count >= 0 && chip.Is(Chip::k910B);
  for (size_t at = 1; in_turn && at < results.size(); ++at)
    results[0] = reducer(results[0], results[at]);
  if (!in_turn) reducer.Tree(results.data(), results.size());
  results.resize(1);
  return results;
}

OPVET_MODEL void Reduce(Site site, ReduceType kind, Extent extent, Group group, Local to,
                        int64_t stride, Operand from, ReduceOrder order, const Local* scratch) {
  const Inside inside;
  static Block result;
  const int size = SizeOf(from.type);
  const Lanes lanes = Begin(site, extent, size, group == Group::kAll ? UINT16_MAX : kMostRepeats);
  if (!lanes.last) return;
  if (kind == ReduceType::SUM) order = ReduceOrder::ORDER_ONLY_VALUE;
  const bool indexed = order != ReduceOrder::ORDER_ONLY_VALUE;
  if (const int64_t needed = scratch ? ScratchBytes(kind, lanes, size, indexed) : 0)
    CheckOperand(site, *scratch, 0, needed, true, 1);
  bool mutated;
  const Reducer reducer = ReducerFor(site, kind, from.type, kReals, mutated);
  const int members = group == Group::kPair    ? 2
                      : group == Group::kBlock ? kBlockBytes / size
                                               : lanes.width;
  std::vector<Partial>& results = Reduced(site, reducer, lanes, from, group, members);

  const bool only_index = order == ReduceOrder::ORDER_ONLY_INDEX,
             index_first = order == ReduceOrder::ORDER_INDEX_VALUE;
  const int bytes = only_index ? 4 : indexed ? 2 * size : size;
  const int per_repeat = lanes.width / members;
  const bool fills = per_repeat > 1 && lanes.count < 0 && chip.Is(Chip::k310B, Chip::k950);
  Spans target;
  result.Resize(results.size() * bytes);
  for (size_t at = 0; at < results.size(); ++at) {
    Partial& each = results[at];
    if (each.index < 0 && !fills) continue;
    if (each.index < 0) each.value = reducer.Identity();
    uint8_t* out = &result.bytes[target.bytes];
    if (!only_index) Encode(from.type, &each.value, 1, out + index_first * size);
    if (indexed)
      memcpy(out + (only_index || index_first ? 0 : size), &each.index, only_index ? 4 : size);
    result.Mark(target.bytes, bytes, Either(each.why, Saturation(site, each.value)));
    target.Add((at / per_repeat * stride * per_repeat + at % per_repeat) * bytes, bytes);
  }
  if (mutated) mutant.Taint(result);
  WriteLocal(site, kVector, to, target, result, std::min(bytes * per_repeat, kBlockBytes));
  Core& core = *running_core;
  if (kind == ReduceType::SUM) core.sum_type.reset();
  if (group != Group::kAll) return;
  if (kind == ReduceType::SUM && lanes.count >= 0) core.sum = result, core.sum_type = from.type;
  // A reduction of a whole tensor ends in scalar code, which waits for it.
  AwaitPipe(core, kVector);
}

OPVET_MODEL uint64_t LastSum(Site site, Type type) {
  const Inside inside;
  Core& core = CoreAt(site);
  if (core.sum.bytes.empty()) Fail(site, "uninitialized", "follows no ReduceSum over a count");
  if (!core.sum_type) Fail(site, "unsupported", "is documented only after ReduceSum over a count");
  if (type != Type::kOther && type != core.sum_type)
    Report(site, "dtype", "takes a sum of ", NameOf(*core.sum_type), " for ", NameOf(type));
  uint64_t bits = 0;
  const int size = SizeOf(*core.sum_type);
  memcpy(&bits, core.sum.bytes.data(), size);
  if (const Shadow why = core.sum.OfElement(0, size))
    TakeUndefined(reinterpret_cast<uint8_t*>(&bits), size, why >> 8);
  return bits;
}

// Returns the elements of a matrix whose rows are each padded to whole blocks.
inline Spans PaddedRows(Matrix shape, int size) {
  const int64_t bytes = shape.columns * size;
  return Rows(shape.rows, bytes, RoundUp(bytes, kBlockBytes) - bytes);
}

inline std::vector<Partial> LeavesOf(Site site, const Operand& from, Matrix shape) {
  static Block source;
  static Numbers values;
  const int size = SizeOf(from.type);
  Begin(site, Count(shape.rows * shape.columns), size);
  Decode(from.type, ReadLocal(site, kVector, from.at, PaddedRows(shape, size), source), values);
  std::vector<Partial> leaves;
  for (size_t at = 0; at < values.size(); ++at)
    leaves.push_back({values[at], 0, source.OfElement(at, size)});
  return leaves;
}

inline void WriteValues(Site site, Local to, Type type, const Partial* values, int64_t count,
                        bool mutated) {
  static Block result;
  const int size = SizeOf(type);
  result.Resize(count * size);
  for (int64_t at = 0; at < count; ++at) {
    Encode(type, &values[at].value, 1, &result.bytes[at * size]);
    result.Mark(at * size, size, Either(values[at].why, Saturation(site, values[at].value)));
  }
  if (mutated) mutant.Taint(result);
  WriteLocal(site, kVector, to, Spans(count * size), result);
}

inline void SpoilReused(Site site, Local source, const Spans& spans) {
  const int origin = OriginAt(site, "uninitialized", "may spoil its source, by isReuseSource");
  for (const Span& span : spans) {
    std::fill_n(running_core->memory->shadow + source.address + span.offset, span.bytes,
                Undefined(origin));
  }
}

OPVET_MODEL void ReduceMatrix(Site site, ReduceType kind, Local to, Operand from, Matrix shape,
                              bool each_row, bool spoils_source) {
  const Inside inside;
  bool mutated;
  const Types accepted = kind == ReduceType::SUM ? kTypes<float> : kReals;
  const Reducer reducer = ReducerFor(site, kind, from.type, accepted, mutated);
  RequireChip(site, chip.Is(Chip::k910B, Chip::k950));
  std::vector<Partial> leaves = LeavesOf(site, from, shape), results;
  if (leaves.empty()) return;
  for (int64_t at = 0; at < (each_row ? shape.rows : shape.columns); ++at) {
    results.push_back(each_row ? reducer.Tree(&leaves[at * shape.columns], shape.columns)
                               : reducer.Tree(&leaves[at], shape.rows, shape.columns));
  }
  if (spoils_source) SpoilReused(site, from.at, PaddedRows(shape, SizeOf(from.type)));
  WriteValues(site, to, from.type, results.data(), results.size(), mutated);
}

OPVET_MODEL void RunningSums(Site site, Local to, const Local* last_row, Operand from, Matrix shape,
                             bool each_row) {
  const Inside inside;
  bool mutated;
  const Reducer reducer = ReducerFor(site, ReduceType::SUM, from.type, kReals, mutated);
  if (const int64_t bytes = shape.columns * SizeOf(from.type); bytes % kBlockBytes)
    Report(site, "alignment", "is given rows of ", bytes, " bytes, which is no multiple of 32");
  std::vector<Partial> sums = LeavesOf(site, from, shape);
  if (sums.empty()) return;
  // Half is widened on the way, so only the results are rounded to it.
  const Reducer wide = {reducer.kind, Type::kFloat};
  const int64_t count = sums.size(), step = each_row ? 1 : shape.columns;
  for (int64_t at = step; at < count; ++at) {
    if (!each_row || at % shape.columns) sums[at] = wide(sums[at - step], sums[at]);
  }
  WriteValues(site, to, from.type, sums.data(), count, mutated);
  if (last_row)
    WriteValues(site, *last_row, from.type, &sums[count - shape.columns], shape.columns, mutated);
}

}  // namespace opvet::ascend
