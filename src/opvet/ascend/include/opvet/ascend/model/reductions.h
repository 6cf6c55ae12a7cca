// Reductions, in the documented order: a binary tree within a repeat, rounded at every node.
#pragma once

#include "opvet/ascend/model/lanes.h"

namespace opvet::ascend {

struct Partial {
  double value = 0;
  int64_t index = -1;  // Negative where the mask leaves nothing.
  Shadow why = 0;
};

struct Reducer {
  char letter;  // The second of Sum, Max or Min.
  Type type;

  Partial operator()(const Partial& a, const Partial& b) const {
    if (a.index < 0 || b.index < 0) return a.index < 0 ? b : a;
    const Shadow why = Either(a.why, b.why);
    if (letter == 'u') {
      const double sum = a.value + b.value;
      return {type == Type::kHalf    ? float(half(sum))
              : type == Type::kFloat ? float(sum)
                                     : sum,
              a.index, why};
    }
    const bool later =
        a.value == a.value && !(letter == 'a' ? a.value >= b.value : a.value <= b.value);
    return {later ? b.value : a.value, later ? b.index : a.index, why};
  }

  Partial Tree(Partial* leaves, int64_t count) const {
    for (int64_t gap = 1; gap < count; gap *= 2) {
      for (int64_t at = 0; at + gap < count; at += 2 * gap)
        leaves[at] = (*this)(leaves[at], leaves[at + gap]);
    }
    return leaves[0];
  }
};

OPVET_MODEL void Reduce(Site site, Extent extent, Group group, Local to, int64_t stride,
                        Operand from, ReduceOrder order, const Local* scratch) {
  const Inside inside;
  static Block source, result;
  static Numbers values;
  static std::vector<Partial> leaves, results;
  const int size = SizeOf(from.type);
  const Lanes lanes = Begin(site, extent, size, group == Group::kAll ? 0xFFFF : kMostRepeats);
  if (!lanes.last) return;
  RequireType(site, from.type, kReals);
  Reducer reducer = {site.api[strlen(site.api) - 2], from.type};
  if (reducer.letter == 'u') order = ReduceOrder::ORDER_ONLY_VALUE;
  // Each repeat leaves its sum, or its value and index, there. A sum over a count needs no room.
  if (scratch && (reducer.letter != 'u' || lanes.count < 0)) {
    CheckOperand(site, *scratch, 0, lanes.last * size * (reducer.letter == 'u' ? 1 : 2), true, 1);
  }
  const bool mutated = mutant.Strikes("instruction", site);
  if (mutated) reducer.letter = reducer.letter == 'a' ? 'i' : 'a';

  Decode(from.type, Load(site, from, lanes, source), values);
  leaves.assign(lanes.last * lanes.width, {});
  lanes.ForEach([&](int64_t repeat, int lane, int64_t index) {
    const int64_t place = repeat * lanes.width + lane;
    leaves[place] = {values[index], group == Group::kAll ? place : lane,
                     source.OfElement(index, size)};
  });
  const int members = group == Group::kPair    ? 2
                      : group == Group::kBlock ? kBlockBytes / size
                                               : lanes.width;
  results.clear();
  for (size_t at = 0; at < leaves.size(); at += members)
    results.push_back(reducer.Tree(&leaves[at], members));
  if (group == Group::kAll) {
    // Over a count, the repeats are added in turn; over a mask, as a tree again.
    for (size_t at = 1; lanes.count >= 0 && at < results.size(); ++at)
      results[0] = reducer(results[0], results[at]);
    results.assign(1, lanes.count >= 0 ? results[0] : reducer.Tree(results.data(), results.size()));
  }

  const bool only_index = order == ReduceOrder::ORDER_ONLY_INDEX,
             index_first = order == ReduceOrder::ORDER_INDEX_VALUE;
  const int bytes = only_index ? 4 : order == ReduceOrder::ORDER_ONLY_VALUE ? size : 2 * size;
  const int per_repeat = lanes.width / members;
  Spans target;
  result.Resize(results.size() * bytes);
  for (size_t at = 0; at < results.size(); ++at) {
    const Partial& each = results[at];
    if (each.index < 0 && group != Group::kPair) continue;
    uint8_t* out = &result.bytes[target.bytes];
    if (!only_index) Encode(from.type, &each.value, 1, out + index_first * size);
    if (only_index || bytes > size)
      memcpy(out + (only_index || index_first ? 0 : size), &each.index, only_index ? 4 : size);
    result.Mark(target.bytes, bytes, each.why);
    target.Add((at / per_repeat * stride * per_repeat + at % per_repeat) * bytes, bytes);
  }
  if (mutated) mutant.Taint(result);
  WriteLocal(site, kVector, to, target, result, std::min(bytes * per_repeat, kBlockBytes));
  Core& core = *machine().core;
  // A reduction of a whole tensor ends in scalar code, which waits for it.
  if (group == Group::kAll) Learn(core.seen[kScalar], Drained(core, kVector));
}

}  // namespace opvet::ascend
