// Matrices for the cube: how they lie in memory, their products, and their way out.
#pragma once

#include "opvet/ascend/cube_interface.h"
#include "opvet/ascend/model/copies.h"

namespace opvet::ascend {

// A matrix that is cut into tiles of 16 rows and `width` columns. All counts are of elements.
struct Layout {
  int64_t width, row_stride, tile_row_stride, tile_column_stride;

  static Layout InRows(int64_t stride) { return {INT32_MAX, stride, kFractalRows * stride, 0}; }
  // The vendor's NZ: whole columns of tiles, `stride` apart.
  static Layout InColumns(int64_t width, int64_t stride) {
    return {width, width, kFractalRows * width, stride};
  }
  static Layout Nz(int64_t width, int64_t rows) {
    return InColumns(width, RoundUp(rows, kFractalRows) * width);
  }
  // The vendor's ZZ: whole rows of tiles.
  static Layout Zz(int64_t width, int64_t columns) {
    return {width, width, kFractalRows * RoundUp(columns, width), kFractalRows * width};
  }
};

inline int64_t PerBlock(Type type) { return kBlockBytes / SizeOf(type); }

// Returns the bytes of a part of a matrix, row by row. `offset` is in bytes.
OPVET_APART Spans SpansOf(Layout layout, int size, Matrix shape, Matrix start = {},
                          int64_t offset = 0) {
  Spans spans;
  for (int64_t row = start.rows; row < start.rows + shape.rows; ++row) {
    const int64_t first =
        row / kFractalRows * layout.tile_row_stride + row % kFractalRows * layout.row_stride;
    for (int64_t column = start.columns, end = column + shape.columns; column < end;) {
      const int64_t within = column % layout.width,
                    run = std::min(layout.width - within, end - column);
      spans.Add(
          offset + (first + column / layout.width * layout.tile_column_stride + within) * size,
          run * size);
      column += run;
    }
  }
  return spans;
}

OPVET_APART Block Transposed(const Block& block, Matrix shape, int size) {
  Block made;
  made.Resize(block.bytes.size());
  for (int64_t at = 0; at < shape.rows * shape.columns; ++at)
    made.Take((at % shape.columns * shape.rows + at / shape.columns) * size, block, at * size,
              size);
  return made;
}

OPVET_APART Block Fetch(Site site, Pipe pipe, const Anywhere& from, Type type, const Spans& spans,
                        int alignment = kBlockBytes) {
  Block block;
  // Mmad reads whole fractals. What lies past a buffer matters only if it reaches an output.
  if (from.kind == Anywhere::kLocal)
    return ReadLocal(site, pipe, from.local, spans, block, alignment, kAddressedBytes);
  if (MayOvertakeStores(*running_core, pipe))
    CheckStores(site, pipe, from.global.address, spans, false, false);
  ReadGlobal(site, from.global, spans, block);
  if (mutant.started()) mutant.Vary(from.global.address, type, block);
  return block;
}

// Writes to global memory from the fixpipe, in the core's atomic mode.
OPVET_APART void Deliver(Site site, Global to, Type type, const Spans& spans, Block& block) {
  const Core& core = *running_core;
  if (mutant.is_baseline) mutant.busy_cores.insert(core.index);
  StoreRows(site, kFixpipe, to, type, spans, block);
}

// A matrix of numbers, stored by rows. `shadows` is empty while all of them are defined.
struct Grid {
  Matrix shape = {};
  Numbers numbers;
  std::vector<Shadow> shadows;

  Shadow ShadowAt(int64_t at) const { return shadows.empty() ? 0 : shadows[at]; }
  void Spoil(int64_t at, Shadow why) {
    if (why && shadows.empty()) shadows.resize(numbers.size());
    if (why) shadows[at] = Either(shadows[at], why);
  }
};

inline Grid Zeros(Matrix shape) { return {shape, Numbers(shape.rows * shape.columns), {}}; }

OPVET_APART Grid GridOf(Type type, const Block& block, Matrix shape) {
  Grid grid = {shape, {}, {}};
  Decode(type, block, grid.numbers);
  for (size_t at = 0; !block.defined && at < grid.numbers.size(); ++at)
    grid.Spoil(at, block.OfElement(at, SizeOf(type)));
  return grid;
}

OPVET_APART Block BlockOf(Type type, const Grid& grid) {
  Block block;
  const int size = SizeOf(type);
  Encode(type, grid.numbers.data(), grid.numbers.size(),
         block.Resize(grid.numbers.size() * size).bytes.data());
  for (size_t at = 0; at < grid.shadows.size(); ++at) block.Mark(at * size, size, grid.shadows[at]);
  return block;
}

OPVET_APART void AddToEachRow(Grid& sums, const Grid& row) {
  for (size_t at = 0; at < sums.numbers.size(); ++at) {
    sums.numbers[at] += row.numbers[at % sums.shape.columns];
    sums.Spoil(at, row.ShadowAt(at % sums.shape.columns));
  }
}

// The order of the sum is undocumented, so it is computed in double and rounded once.
OPVET_APART void AddProduct(Grid& sums, Type sum, const Grid& a, const Grid& b) {
  const int64_t m = sums.shape.rows, n = sums.shape.columns, k = a.shape.columns;
  for (int64_t row = 0; row < m; ++row) {
    double* __restrict totals = &sums.numbers[row * n];
    for (int64_t step = 0; step < k; ++step) {
      const double factor = a.numbers[row * k + step], *others = &b.numbers[step * n];
      for (int64_t column = 0; column < n; ++column) totals[column] += factor * others[column];
    }
  }
  for (double& each : sums.numbers)
    each = sum == Type::kFloat ? float(each) : std::clamp<double>(each, INT32_MIN, INT32_MAX);
  if (a.shadows.empty() && b.shadows.empty()) return;
  std::vector<Shadow> of_row(m), of_column(n);
  for (size_t at = 0; at < a.shadows.size(); ++at)
    of_row[at / k] = Either(of_row[at / k], a.shadows[at]);
  for (size_t at = 0; at < b.shadows.size(); ++at)
    of_column[at % n] = Either(of_column[at % n], b.shadows[at]);
  for (int64_t at = 0; at < m * n; ++at) sums.Spoil(at, Either(of_row[at / n], of_column[at % n]));
}

// Checks the types of a product's factors, and returns that of its sums.
OPVET_APART Type SumTypeOf(Site site, Type a, Type b) {
  if (!chip.Is(Chip::k910B)) Fail(site, "unsupported", "is modelled only on the 910B");
  if (a == Type::kOther || b == Type::kOther)
    Fail(site, "unsupported", "of this type is not modelled");
  if (a != b)
    Fail(site, "dtype", "multiplies ", NameOf(a), " by ", NameOf(b),
         "; the types must be the same");
  RequireType(site, a, kReals | kTypes<bfloat16_t, int8_t>);
  return IsFloating(a) ? Type::kFloat : Type::kInt32;
}

// Scales integer sums on their way to half. The hardware keeps 10 bits of a scale's fraction.
OPVET_APART void Dequantize(Site site, Pipe pipe, Grid& sums, const Scaling& scaling,
                            int64_t first_column) {
  constexpr uint32_t kKeptBits = 0xFFFFE000;
  constexpr int kShiftsFirst = 36, kWord = sizeof(uint64_t);
  const int64_t columns = sums.shape.columns;
  if (!scaling.has_scalar && !scaling.each_column.kind)
    Fail(site, "uninitialized", "turns int32_t into half, and has been given no scale");
  Block words;
  if (!scaling.has_scalar)
    words = Fetch(site, pipe, scaling.each_column, Type::kUint64,
                  Spans(columns * kWord, first_column * kWord));
  for (size_t at = 0; at < sums.numbers.size(); ++at) {
    uint64_t word = scaling.scalar;
    if (!scaling.has_scalar) memcpy(&word, &words.bytes[at % columns * kWord], kWord);
    const Shadow undefined = words.OfElement(at % columns, kWord);
    if (word >> kShiftsFirst & 1 && !undefined)
      Fail(site, "unsupported", "with a scale that shifts first is not modelled");
    sums.numbers[at] = float(sums.numbers[at]) * FromBits<float>(word & kKeptBits);
    sums.Spoil(at, undefined);
  }
}

OPVET_APART void RequireWithin(Site site, const char* name, int64_t value, int64_t least,
                               int64_t most) {
  if (value < least || value > most)
    Fail(site, "capacity", "is given ", name, " ", value, "; it takes ", least, " to ", most);
}

}  // namespace opvet::ascend
