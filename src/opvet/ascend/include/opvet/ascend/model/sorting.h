// Stable sorts and merges, largest first, of pairs of a score and an index.
#pragma once

#include <numeric>

#include "opvet/ascend/model/lanes.h"

namespace opvet::ascend {

constexpr int kPairsPerRepeat = 32, kIndexBytes = 4, kMostMergedPairs = 4095;

inline void BeginSorting(Site site, Type type, int64_t repeats) {
  Issue(site, kVector);
  if (chip.Is(Chip::k910, Chip::k310P))
    Fail(site, "unsupported", "of region proposals, as this chip has them, is not modelled");
  RequireType(site, type, kReals);
  if (repeats < 0 || repeats > kMostRepeats)
    Fail(site, "capacity", "is asked for ", repeats, " repeats; the most is ", kMostRepeats);
}

// The order of NaN is undocumented. Here it is the largest value.
inline bool Precedes(double a, double b) { return a > b || (a != a && b == b); }

// With `scratch`, all the pairs are sorted as one list. Without it, each group of 32 is sorted.
OPVET_MODEL void SortPairs(Site site, Local to, Operand scores, Local indices, int64_t repeats,
                           const Local* scratch) {
  const Inside inside;
  static Block keys, places, result;
  static Numbers values;
  BeginSorting(site, scores.type, repeats);
  const int size = SizeOf(scores.type);
  const int64_t count = repeats * kPairsPerRepeat, length = scratch ? count : kPairsPerRepeat;
  if (scratch && repeats > 1)
    CheckOperand(site, *scratch, 0, count * kPairBytes, true, kBlockBytes);
  Decode(scores.type, ReadLocal(site, kVector, scores.at, Spans(count * size), keys), values);
  ReadLocal(site, kVector, indices, Spans(count * kIndexBytes), places);
  std::vector<int> order(count);
  std::iota(order.begin(), order.end(), 0);
  result.Resize(count * kPairBytes).bytes.assign(count * kPairBytes, 0);
  for (int64_t first = 0; first < count; first += length) {
    std::stable_sort(&order[first], &order[first] + length,
                     [](int a, int b) { return Precedes(values[a], values[b]); });
    for (int64_t at = first; at < first + length; ++at) {
      result.Take(at * kPairBytes, keys, order[at] * size, size);
      result.Take(at * kPairBytes + kIndexBytes, places, order[at] * kIndexBytes, kIndexBytes);
    }
    // One undefined score leaves the place of every pair in doubt.
    if (const Shadow why = keys.OfElement(first / length, length * size))
      result.Mark(first * kPairBytes, length * kPairBytes, why);
  }
  WriteLocal(site, kVector, to, Spans(count * kPairBytes), result);
}

OPVET_MODEL void SplitPairs(Site site, Operand scores, Local indices, Local from, int64_t repeats) {
  const Inside inside;
  static Block pairs, part;
  BeginSorting(site, scores.type, repeats);
  const int64_t count = repeats * kPairsPerRepeat;
  ReadLocal(site, kVector, from, Spans(count * kPairBytes), pairs);
  const auto write = [&](Local to, int offset, int size) {
    part.Resize(count * size);
    for (int64_t at = 0; at < count; ++at)
      part.Take(at * size, pairs, at * kPairBytes + offset, size);
    WriteLocal(site, kVector, to, Spans(count * size), part);
  };
  write(scores.at, 0, SizeOf(scores.type));
  write(indices, kIndexBytes, kIndexBytes);
}

// Merges the lists that lie `offset` bytes on, and returns how many pairs it took of each.
inline std::array<int, kMostLists> MergeOnce(Site site, const Operand& to, const Merge& merge,
                                             int64_t offset) {
  static Block lists[kMostLists], result;
  const int size = SizeOf(to.type);
  int64_t total = 0;
  for (int list = 0; list < kMostLists; ++list) total += merge.lengths[list] * kPairBytes;
  for (int list = 0; list < kMostLists; ++list) {
    const Spans source(merge.lengths[list] * kPairBytes, offset);
    RequireApart(site, to.at, Spans(total, offset), merge.lists[list], source);
    ReadLocal(site, kVector, merge.lists[list], source, lists[list], kPairBytes);
  }
  std::array<int, kMostLists> taken = {};
  int64_t done = 0;
  Shadow unsure = 0;
  result.Resize(total);
  for (bool stopped = false; done < total && !stopped; done += kPairBytes) {
    int best = -1;
    double best_score = 0;
    for (int list = 0; list < kMostLists; ++list) {
      if (taken[list] == merge.lengths[list]) continue;
      const int64_t head = taken[list] * kPairBytes;
      const double score = NumberAt(to.type, &lists[list].bytes[head]);
      unsure = Either(unsure, lists[list].OfElement(head / size, size));
      if (best < 0 || Precedes(score, best_score)) best = list, best_score = score;
    }
    result.Take(done, lists[best], taken[best] * kPairBytes, kPairBytes);
    if (unsure) result.Mark(done, kPairBytes, unsure);
    stopped = ++taken[best] == merge.lengths[best] && merge.suspends;
  }
  WriteLocal(site, kVector, to.at, Spans(done, offset), result);
  return taken;
}

OPVET_MODEL void MergePairs(Site site, Operand to, Merge merge) {
  const Inside inside;
  BeginSorting(site, to.type, merge.repeats);
  if (merge.valid != 0b11 && merge.valid != 0b111 && merge.valid != 0b1111)
    Report(site, "capacity", "is given validBit ", merge.valid, "; it takes 3, 7 or 15");
  // Repeats count only for four lists of one length that follow one another.
  const int64_t list_bytes = merge.lengths[0] * kPairBytes;
  bool regular = !merge.suspends;
  for (int list = 0; list < kMostLists; ++list) {
    if (!(merge.valid >> list & 1)) merge.lengths[list] = 0;
    if (merge.lengths[list] > kMostMergedPairs)
      Fail(site, "capacity", "is given a list of ", merge.lengths[list], " pairs; the most is ",
           kMostMergedPairs);
    regular &= merge.lengths[list] == merge.lengths[0] &&
               merge.lists[list].address == merge.lists[0].address + list * list_bytes;
  }
  for (int repeat = 0; repeat < merge.repeats && (regular || !repeat); ++repeat) {
    const auto taken = MergeOnce(site, to, merge, repeat * kMostLists * list_bytes);
    running_core->merged = merge.suspends ? std::optional(taken) : std::nullopt;
  }
}

OPVET_MODEL int MergedCount(Site site, int list) {
  Core& core = CoreAt(site);
  AwaitPipe(core, kVector);
  if (!core.merged)
    Fail(site, "uninitialized", "follows no MrgSort whose ifExhaustedSuspension is true");
  return (*core.merged)[list];
}

}  // namespace opvet::ascend
