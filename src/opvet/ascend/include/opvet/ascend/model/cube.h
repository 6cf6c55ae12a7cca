// The cube's own instructions: loads into its memories, Mmad, and Fixpipe.
#pragma once

#include "opvet/ascend/model/matrices.h"

namespace opvet::ascend {

// These limits are from the documentation of each instruction.
constexpr int kSumsAlignment = 1024, kBiasAlignment = 64, kScalesAlignment = 128,
              kDrainAlignment = 64;
constexpr int kLongestSide = 4095, kMostNzRows = 16384, kMostDrainedRows = 8192;
// An Mmad of fewer fractals of output must be followed by a barrier before the next adds to them.
constexpr int kFractalsThatOrderThemselves = 10;
// Either value of unitFlag makes an instruction wait for the other pipe. This one also releases it.
constexpr int kUnitFlagHandsOver = 3;

OPVET_APART Memory RequireIn(Site site, const char* role, Local tensor,
                             std::initializer_list<Memory> allowed) {
  const Memory memory = LeasedBuffer(site, tensor, "is given ").memory;
  if (std::find(allowed.begin(), allowed.end(), memory) == allowed.end())
    Fail(site, "capacity", "is given ", role, " in ", kMemoryTable[memory].name, ", and not in ",
         kMemoryTable[*allowed.begin()].name);
  return memory;
}

OPVET_APART void RequireCubeType(Site site, Type type) {
  if (type == Type::kOther) Fail(site, "unsupported", "of this type is not modelled");
  RequireType(site, type, kMovable | kTypes<int8_t, uint8_t>);
}

inline int AlignmentOf(Memory memory) {
  return memory == kL0A || memory == kL0B ? kFractalBytes : kBlockBytes;
}
inline Anywhere WhereIs(Local tensor) { return {{}, tensor, Anywhere::kLocal}; }

OPVET_APART void Put(Site site, Pipe pipe, Local to, const Spans& spans, const Block& block,
                     int alignment) {
  WriteLocal(site, pipe, to, spans, block, alignment);
}

OPVET_MODEL void CopyToFractals(Site site, Type type, Local to, Global from, RowsToFractals copy) {
  const Inside inside;
  if (!IsForThisCore(site, IsInCube(to)) || !copy.matrices || !copy.rows || !copy.columns) return;
  RequireIn(site, "its destination", to, {kL1, kUnified});
  RequireCubeType(site, type);
  RequireWithin(site, "ndNum", copy.matrices, 0, kLongestSide);
  RequireWithin(site, "nValue", copy.rows, 0, kMostNzRows);
  Issue(site, kInbound);
  const int64_t size = SizeOf(type), block = PerBlock(type), width = RoundUp(copy.columns, block);
  if (copy.rows > 1) RequireWithin(site, "dstNzNStride", copy.target_row / block, 1, kMostNzRows);
  if (width > block)
    RequireWithin(site, "dstNzC0Stride", copy.target_column / block, 1, kMostNzRows);
  const Layout layout = {block, copy.target_row, kFractalRows * copy.target_row,
                         copy.target_column};
  for (int64_t each = 0; each < copy.matrices; ++each) {
    const Spans source = SpansOf(Layout::InRows(copy.source_row), size, {copy.rows, copy.columns},
                                 {}, each * copy.source_matrix * size);
    const Block rows = Fetch(site, kInbound, {from, {}, Anywhere::kGlobal}, type, source);
    Block padded;
    padded.Resize(copy.rows * width * size);
    for (int64_t row = 0; row < copy.rows; ++row)
      padded.Take(row * width * size, rows, row * copy.columns * size, copy.columns * size);
    Put(site, kInbound, to,
        SpansOf(layout, size, {copy.rows, width}, {}, each * copy.target_matrix * size), padded,
        kBlockBytes);
  }
}

// Copies into the bias table or the fixpipe buffer, where DataCopyParams counts in larger blocks.
OPVET_MODEL void CopyToTable(Site site, Type to_type, Local to, Local from, Transfer copy) {
  const Inside inside;
  if (!IsInCube(to) && !IsInCube(from))
    Fail(site, "dtype", "changes the type only on the way to the bias table");
  const Memory memory = MemoryAt(to.address);
  if (memory < kBiasTable || MemoryAt(from.address) != kL1)
    Fail(site, "unsupported", "between these memories is not modelled");
  if (!IsForThisCore(site, true)) return;
  RequireType(site, to_type, memory == kBiasTable ? kTypes<float, int32_t> : kUnsigned64);
  const Pipe pipe = kMemoryTable[memory].uses[0].pipe;
  Issue(site, pipe);
  const int alignment = memory == kBiasTable ? kBiasAlignment : kScalesAlignment;
  const int64_t unit = copy.in_blocks ? alignment / kBlockBytes : 1;
  const int64_t bytes = copy.row_bytes / kBlockBytes * kBlockBytes * unit;
  Block rows = Fetch(site, pipe, WhereIs(from), copy.type, Rows(copy.rows, bytes, copy.source_gap));
  if (to_type != copy.type) rows = BlockOf(to_type, GridOf(copy.type, rows, {}));
  Put(site, pipe, to,
      Rows(copy.rows, bytes * SizeOf(to_type) / copy.element_bytes, copy.destination_gap * unit),
      rows, alignment);
}

OPVET_MODEL void LoadSquares(Site site, Type type, Local to, Anywhere from, Squares squares) {
  const Inside inside;
  if (!IsForThisCore(site, true)) return;
  RequireCubeType(site, type);
  const bool is_local = from.kind == Anywhere::kLocal;
  if (is_local) RequireIn(site, "its source", from.local, {kL1});
  const Memory memory = RequireIn(site, "its destination", to, {kL0A, kL0B, is_local ? kL0B : kL1});
  const int64_t size = SizeOf(type), block = PerBlock(type);
  if (squares.transposes && !squares.pairs && (size != 2 || !is_local))
    Fail(site, "dtype", "transposes only types of 16 bits, and only from L1");
  const Pipe pipe = is_local ? kLoader : kInbound;
  Issue(site, pipe);
  const int64_t side = std::max<int64_t>(block, kFractalRows), fractal = kFractalBytes / size;
  const Matrix shape = squares.pairs ? Matrix{side, side} : Matrix{kFractalRows, block};
  const Layout source = {block, block, fractal, fractal},
               target = {block, block, squares.pair_stride / size, squares.pair_stride / size};
  for (int64_t each = 0; each < squares.count; ++each) {
    const Block square =
        Fetch(site, pipe, from, type,
              SpansOf(source, size, shape, {}, squares.start + each * squares.source_stride));
    Put(site, pipe, to, SpansOf(target, size, shape, {}, each * squares.target_stride),
        squares.transposes ? Transposed(square, shape, size) : square, AlignmentOf(memory));
  }
}

// Each row is a window of the image. Its columns go by block of channels, then down and across the
// filter.
OPVET_APART Block ReadWindows(Site site, Type type, Local from, const Windows& w, int64_t width) {
  const auto count = [&](int axis) {
    return (w.image[axis] + w.before[axis] + w.after[axis] -
            w.dilation[axis] * (w.filter[axis] - 1) - 1) /
               w.stride[axis] +
           1;
  };
  const int64_t size = SizeOf(type), block = PerBlock(type), taps = w.filter[0] * w.filter[1];
  const int64_t across = std::max<int64_t>(count(1), 1), runs = width / block;
  Block rows;
  rows.Resize(w.shape.rows * runs * kBlockBytes);
  for (int64_t run = 0; run < w.shape.rows * runs; ++run) {
    const int64_t window = w.start.rows + run / runs, column = w.start.columns / block + run % runs;
    const int64_t y =
        window / across * w.stride[0] + column % taps / w.filter[1] * w.dilation[0] - w.before[0];
    const int64_t x =
        window % across * w.stride[1] + column % w.filter[1] * w.dilation[1] - w.before[1];
    if (window >= count(0) * across || column / taps * block >= w.channels) {
      rows.Mark(
          run * kBlockBytes, kBlockBytes,
          Undefined(OriginAt(site, "out-of-bounds", "reads past the last window or channel")));
    } else if (y < 0 || y >= w.image[0] || x < 0 || x >= w.image[1]) {
      for (int at = 0; at < kBlockBytes; at += size)
        memcpy(&rows.bytes[run * kBlockBytes + at], w.padding, size);
    } else {
      const Spans pixel(kBlockBytes,
                        ((column / taps * w.image[0] + y) * w.image[1] + x) * kBlockBytes);
      rows.Take(run * kBlockBytes, Fetch(site, kLoader, WhereIs(from), type, pixel), 0,
                kBlockBytes);
    }
  }
  return rows;
}

OPVET_MODEL void LoadWindows(Site site, Type type, Local to, Local from, const Windows& w) {
  const Inside inside;
  if (!IsForThisCore(site, true)) return;
  if (!(w.image[0] && w.image[1] && w.channels && w.shape.rows && w.shape.columns && w.filter[0] &&
        w.filter[1]))
    return;
  RequireCubeType(site, type);
  RequireIn(site, "its source", from, {kL1});
  const bool is_b = RequireIn(site, "its destination", to, {kL0A, kL0B}) == kL0B;
  const int64_t size = SizeOf(type), block = PerBlock(type);
  if (w.channels % block || !w.stride[0] || !w.stride[1])
    Fail(site, "unsupported",
         "with a part of a block of channels, or a stride of 0, is not modelled");
  if ((is_b || w.transposes) && size == 1)
    Fail(site, "dtype", "does not transpose types of 8 bits");
  if (w.start.columns % block)
    Fail(site, "alignment", "is given kStartPt ", w.start.columns, ", which is no multiple of ",
         block);
  Issue(site, kLoader);
  const Matrix shape = {w.shape.rows, RoundUp(w.shape.columns, block)},
               turned = {shape.columns, shape.rows};
  const Block rows = ReadWindows(site, type, from, w, shape.columns);
  if (!is_b && !w.transposes)
    return Put(site, kLoader, to, SpansOf(Layout::Zz(block, shape.columns), size, shape), rows,
               kFractalBytes);
  const Layout layout = is_b ? Layout::Nz(block, turned.rows)
                             : Layout::Zz(block, RoundUp(turned.columns, kFractalRows));
  Put(site, kLoader, to, SpansOf(layout, size, turned), Transposed(rows, shape, size),
      kFractalBytes);
}

OPVET_MODEL void FillCube(Site site, Type type, Local to, const void* value, int64_t repeats,
                          int64_t blocks, int64_t gap) {
  const Inside inside;
  if (!IsForThisCore(site, true)) return;
  RequireType(site, type, kMovable);
  const Memory memory = RequireIn(site, "its destination", to, {kL1, kL0A, kL0B});
  const Pipe pipe = kMemoryTable[memory].uses[0].pipe;
  Issue(site, pipe);
  const Spans spans = Rows(repeats, blocks * AlignmentOf(memory), gap * AlignmentOf(memory));
  CheckOperand(site, to, spans.low, spans.high, true, AlignmentOf(memory));
  Block filled;
  filled.Resize(spans.bytes);
  for (int64_t at = 0; at < spans.bytes; at += SizeOf(type))
    memcpy(&filled.bytes[at], value, SizeOf(type));
  Put(site, pipe, to, spans, filled, AlignmentOf(memory));
}

OPVET_APART Grid ReadBias(Site site, const Product& product, int64_t columns) {
  if (product.bias_type != product.sum)
    Fail(site, "dtype", "is given a bias of ", NameOf(product.bias_type), " for sums of ",
         NameOf(product.sum));
  Local bias = product.bias ? *product.bias : Local{};
  const std::vector<Buffer>& buffers = running_core->buffers;
  for (size_t at = 1; !product.bias && at < buffers.size(); ++at) {
    if (buffers[at].address == kMemoryTable[kBiasTable].start)
      bias = {int64_t(at), buffers[at].address, buffers[at].bytes, buffers[at].lease};
  }
  RequireIn(site, "its bias", bias, {kBiasTable});
  const Spans row(columns * kSumBytes);
  return GridOf(product.sum, Fetch(site, kMatrix, WhereIs(bias), product.sum, row, kBiasAlignment),
                {1, columns});
}

// Whole fractals of output are computed. What lies past m and n is only as defined as its factors.
OPVET_MODEL void MultiplyFractals(Site site, Local to, Local a, Local b, Product product) {
  const Inside inside;
  if (!IsForThisCore(site, true) || !product.m || !product.n || !product.k) return;
  if (const Type sum = SumTypeOf(site, product.a, product.b); sum != product.sum)
    Fail(site, "dtype", "sums ", NameOf(product.a), " in ", NameOf(sum), ", and not in ",
         NameOf(product.sum));
  RequireWithin(site, "a side of", std::max({product.m, product.n, product.k}), 0, kLongestSide);
  RequireIn(site, "A", a, {kL0A}), RequireIn(site, "B", b, {kL0B}),
      RequireIn(site, "C", to, {kL0C});
  Core& core = *running_core;
  if (product.unit_flag) Learn(core.seen[kMatrix], core.sums_drained);
  const bool is_large =
      product.m / kFractalRows * (product.n / kFractalRows) >= kFractalsThatOrderThemselves;
  if (is_large) Barrier(site, PIPE_M);
  Issue(site, kMatrix);
  const int64_t size = SizeOf(product.a), block = PerBlock(product.a), k = product.k;
  const int64_t m = product.m == 1 ? 1 : RoundUp(product.m, kFractalRows),
                n = RoundUp(product.n, kFractalRows);
  const Layout of_a = m == 1 ? Layout::InRows(k)
                             : Layout::Zz(block, RoundUp(k, product.aligns_k ? kFractalRows : 1));
  const Block left =
      Fetch(site, kMatrix, WhereIs(a), product.a, SpansOf(of_a, size, {m, k}), kFractalBytes);
  const Block right = Fetch(site, kMatrix, WhereIs(b), product.b,
                            SpansOf(Layout::Nz(block, n), size, {n, k}), kFractalBytes);
  const Spans target = SpansOf(Layout::Nz(kFractalRows, m), kSumBytes, {m, n});
  Grid sums = Zeros({m, n});
  if (product.start == Product::kOld)
    sums = GridOf(product.sum,
                  Fetch(site, kMatrix, WhereIs(to), product.sum, target, kSumsAlignment), {m, n});
  if (product.start == Product::kBias) AddToEachRow(sums, ReadBias(site, product, n));
  AddProduct(sums, product.sum, GridOf(product.a, left, {m, k}),
             GridOf(product.b, Transposed(right, {n, k}, size), {k, n}));
  Put(site, kMatrix, to, target, BlockOf(product.sum, sums), kSumsAlignment);
  if (is_large) Barrier(site, PIPE_M);
  if (product.unit_flag == kUnitFlagHandsOver) core.sums_ready = Drained(core, kMatrix);
}

OPVET_APART void CheckDrain(Site site, const Drain& drain) {
  constexpr const char* kModes[] = {"NoQuant", "F322F16", "F322BF16", "DEQF16", "VDEQF16"};
  constexpr std::pair<Type, Type> kPairs[] = {{},
                                              {Type::kFloat, Type::kHalf},
                                              {Type::kFloat, Type::kBfloat16},
                                              {Type::kInt32, Type::kHalf},
                                              {Type::kInt32, Type::kHalf}};
  if (drain.mode > VDEQF16) Fail(site, "unsupported", "with an output of 8 bits is not modelled");
  RequireType(site, drain.from, kTypes<float, int32_t>);
  if (drain.mode ? kPairs[drain.mode] != std::pair(drain.from, drain.to) : drain.from != drain.to)
    Fail(site, "dtype", "does not turn ", NameOf(drain.from), " into ", NameOf(drain.to),
         " with quantPre ", kModes[drain.mode]);
  RequireWithin(site, "nSize", drain.columns, 0, kLongestSide);
  RequireWithin(site, "dstStride", drain.target_stride, 1, UINT32_MAX);
  if (drain.to_rows) return RequireWithin(site, "mSize", drain.rows, 0, kMostDrainedRows);
  if (const int64_t width = drain.splits_channels ? PerBlock(drain.to) : kFractalRows;
      drain.columns % width)
    Report(site, "alignment", "is given nSize ", drain.columns,
           " for an NZ output; it must be a multiple of ", width);
}

OPVET_MODEL void DrainSums(Site site, Anywhere to, Local from, Drain drain) {
  const Inside inside;
  if (!IsForThisCore(site, true) || !drain.rows || !drain.columns) return;
  RequireIn(site, "its source", from, {kL0C});
  CheckDrain(site, drain);
  if (to.kind == Anywhere::kLocal) {
    RequireIn(site, "its destination", to.local, {kL1});
    RequireType(site, drain.to, kTypes<half, bfloat16_t>);
    if (drain.to_rows) Fail(site, "unsupported", "into rows in L1 is not modelled");
  }
  Core& core = *running_core;
  if (drain.unit_flag) Learn(core.seen[kFixpipe], core.sums_ready);
  Issue(site, kFixpipe);
  const int64_t size = SizeOf(drain.to);
  const Matrix shape = {drain.rows, drain.columns};
  const Layout source = Layout::InColumns(kFractalRows, drain.source_stride * kFractalRows);
  const Layout target =
      drain.to_rows ? Layout::InRows(drain.target_stride)
                    : Layout::InColumns(drain.splits_channels ? PerBlock(drain.to) : kFractalRows,
                                        drain.target_stride * PerBlock(drain.to));
  for (int64_t each = 0; each < (drain.to_rows ? drain.matrices : 1); ++each) {
    const Spans spans =
        SpansOf(source, kSumBytes, shape, {}, each * drain.source_matrix * kSumsAlignment);
    Grid sums =
        GridOf(drain.from, Fetch(site, kFixpipe, WhereIs(from), drain.from, spans, kDrainAlignment),
               shape);
    for (double& number : sums.numbers) number = drain.relu ? Larger(number, 0) : number;
    if (drain.mode >= DEQF16) Dequantize(site, kFixpipe, sums, drain.scaling, 0);
    Block block = BlockOf(drain.to, sums);
    const Spans written = SpansOf(target, size, shape, {}, each * drain.target_matrix * size);
    to.kind == Anywhere::kLocal ? Put(site, kFixpipe, to.local, written, block, kBlockBytes)
                                : Deliver(site, to.global, drain.to, written, block);
  }
  if (drain.unit_flag == kUnitFlagHandsOver) core.sums_drained = Drained(core, kFixpipe);
}

OPVET_MODEL void SetDrainedMatrices(int64_t matrices, int64_t source_stride,
                                    int64_t target_stride) {
  CoreAt({"SetFixpipeNz2ndFlag", nullptr}).drained_matrices = {matrices, source_stride,
                                                               target_stride};
}

OPVET_MODEL void SetDrainScale(uint64_t scale) {
  CoreAt({"SetFixpipePreQuantFlag", nullptr}).drain_scale = scale;
}

OPVET_MODEL void SetDrainScales(Site site, Local scales) {
  if (MemoryAt(scales.address) == kL0C) return;  // The call only clears unit flags.
  RequireIn(site, "its scales", scales, {kFixpipeBuffer});
  Barrier(site, PIPE_FIX);  // The vendor's examples do not wait for the copy of the scales.
  running_core->drain_scales = scales;
}

OPVET_MODEL void DrainByRegisters(Site site, Anywhere to, Local from, Drain drain) {
  if (!IsForThisCore(site, true)) return;
  const Core& core = *running_core;
  if (drain.to_rows && !core.drained_matrices)
    Fail(site, "uninitialized", "with nz2ndEn comes before SetFixpipeNz2ndFlag");
  if (drain.to_rows)
    std::tie(drain.matrices, drain.source_matrix, drain.target_matrix) = *core.drained_matrices;
  if (drain.mode == DEQF16 && core.drain_scale) drain.scaling = {true, *core.drain_scale, {}};
  if (drain.mode == VDEQF16 && core.drain_scales)
    drain.scaling = {false, 0, WhereIs(*core.drain_scales)};
  DrainSums(site, to, from, drain);
}

}  // namespace opvet::ascend
