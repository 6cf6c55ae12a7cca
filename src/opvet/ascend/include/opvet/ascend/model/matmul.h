// The high-level Matmul. It reads and writes what its documentation says, but uses no cube memory.
#pragma once

#include "opvet/ascend/model/matrices.h"

namespace opvet::ascend {

// These limits are from the documentation of REGIST_MATMUL_OBJ and TCubeTiling.
constexpr int kMostMatmuls = 4, kLongestPlainRow = 65535;

// The tile that each object has computed last, and where it lies in C.
struct Tile {
  Matrix start;
  Grid sums;
};
inline std::map<const MatmulState*, Tile> last_tiles;

OPVET_MODEL bool ServeMatmuls(Site site, int objects) {
  if (objects > kMostMatmuls)
    Report(site, "capacity", "is given ", objects, " objects; the most is ", kMostMatmuls);
  machine().served = true;
  machine().matmul_flags = 2 * objects;
  return CoreAt(site).is_cube;
}

OPVET_MODEL void SetMatmulTiling(MatmulState& state, const void* given) {
  const Inside inside;
  TCubeTiling& tiling = state.tiling = {};
  const MatmulApiStaticTiling& fixed = *state.fixed;
  if (given) memcpy(&tiling, given, sizeof tiling);
  if (!given) {
    tiling.M = fixed.singleCoreM, tiling.N = fixed.singleCoreN,
    tiling.Ka = tiling.Kb = fixed.singleCoreK;
    tiling.isBias = fixed.cfg.enableSetBias;
  }
#define OPVET_OVERRIDE(name) \
  if (fixed.name != -1) tiling.name = fixed.name;
  OPVET_FIELDS_TCubeTiling(OPVET_OVERRIDE)
#undef OPVET_OVERRIDE
      state.has_tiling = given || fixed.singleCoreM > 0;
  state.c_columns = state.tiles_done = 0;
  last_tiles.erase(&state);
}

OPVET_APART void RequireModelled(Site site, const MatmulState& state) {
  const MatmulConfig& config = state.fixed->cfg;
  const auto is_plain = [](const MatmulOperand& each) {
    const bool is_placed = each.position == TPosition::GM || MemoryOf(each.position) == kUnified;
    return is_placed && (each.format <= CubeFormat::NZ || each.format == CubeFormat::ND_ALIGN ||
                         each.format == CubeFormat::VECTOR);
  };
  const std::pair<bool, const char*> features[] = {
      {state.lacking, state.lacking},
      {!is_plain(state.a) || !is_plain(state.b) || !is_plain(state.c),
       "this position or format of a matrix"},
      {state.c.type == Type::kInt8, "an output of int8_t"},
      {state.uses_hf32 && state.a.type == Type::kFloat, "HF32"},
      {config.isPartialOutput, "isPartialOutput"},
      {config.enableMixDualMaster, "enableMixDualMaster"},
      {config.intraBlockPartSum || config.enableRelu, "a setting of another chip"}};
  for (const auto& [is_used, name] : features) {
    if (is_used) Fail(site, "unsupported", "with ", name, " is not modelled");
  }
}

template <typename... Parts>
[[noreturn]] void RefuseTiling(Site site, const char* kind, Parts... parts) {
  Fail(site, kind, "has a tiling in which ", parts...);
}

// Checks the documented constraints on a TCubeTiling.
OPVET_APART void CheckTiling(Site site, const MatmulState& state) {
  const TCubeTiling& t = state.tiling;
  using Field = std::pair<const char*, int64_t>;
  const Field positive[] = {{"singleCoreM", t.singleCoreM},
                            {"singleCoreN", t.singleCoreN},
                            {"singleCoreK", t.singleCoreK},
                            {"baseM", t.baseM},
                            {"baseN", t.baseN},
                            {"baseK", t.baseK},
                            {"depthA1", t.depthA1},
                            {"depthB1", t.depthB1},
                            {"stepM", t.stepM},
                            {"stepN", t.stepN},
                            {"stepKa", t.stepKa},
                            {"stepKb", t.stepKb}};
  for (const auto& [name, value] : positive) {
    if (value <= 0) RefuseTiling(site, "capacity", name, " is ", value, "; it must be positive");
  }
  const std::tuple<const char*, int64_t, int64_t> depths[] = {
      {"depthA1", t.depthA1, int64_t{t.stepM} * t.stepKa},
      {"depthB1", t.depthB1, int64_t{t.stepN} * t.stepKb}};
  for (const auto& [name, depth, steps] : depths) {
    if (depth == steps || depth == 2 * steps) continue;
    // The Norm template loads one block at a time, and released kernels give it room for more.
    const bool is_harmless = state.fixed->cfg.doNorm && depth > steps;
    Report(site, is_harmless ? "note" : "capacity", "has a tiling in which ", name, " is ", depth,
           "; it must be the product of its steps, ", steps, ", or twice that");
  }
  if (uint32_t(t.iterateOrder) > 1)
    RefuseTiling(site, "capacity", "iterateOrder is ", t.iterateOrder, "; it must be 0 or 1");
  const int64_t k_unit = std::min<int64_t>(PerBlock(state.a.type), kFractalRows);
  if (t.baseM % kFractalRows || t.baseN % kFractalRows || t.baseK % k_unit) {
    Report(site, "alignment", "has a tiling whose base shape, ", t.baseM, " by ", t.baseN, " by ",
           t.baseK, ", is no multiple of 16 by 16 by ", k_unit);
  }
  const CubeRoom has,
      needs = RoomFor(t, SizeOf(state.a.type), state.bias.at.kind ? SizeOf(state.bias.type) : 0);
  const std::tuple<Memory, int64_t, int64_t> rooms[] = {
      {kL0A, needs.l0a, has.l0a},
      {kL0B, needs.l0b, has.l0b},
      {kL0C, needs.l0c, has.l0c},
      {kL1, needs.l1, has.l1},
      {kBiasTable, needs.bias_table, has.bias_table}};
  for (const auto& [memory, needed, bytes] : rooms) {
    if (needed > bytes)
      Report(site, "capacity", "has a tiling that needs ", needed, " bytes of ",
             kMemoryTable[memory].name, "; the chip has ", bytes);
  }
  const bool steps_a = t.stepM > 1 && t.singleCoreK > int64_t{t.baseK} * t.stepKa;
  const bool steps_b = t.stepN > 1 && t.singleCoreK > int64_t{t.baseK} * t.stepKb;
  if (state.fixed->cfg.doMultiDataLoad && (steps_a || steps_b))
    Report(site, "capacity", "has an MDL tiling in which ", steps_a ? "stepM" : "stepN",
           " is not 1, though its steps do not cover K");
}

// Returns whether this core is to compute.
OPVET_APART bool BeginMatmul(Site site, const MatmulState& state) {
  if (!state.is_client && !IsForThisCore(site, true)) return false;
  if (state.is_client && LacksCubes())
    Fail(site, "race", "would hang: it asks a cube core, and the launch has none");
  const Type sum = SumTypeOf(site, state.a.type, state.b.type);
  RequireModelled(site, state);
  if (!state.has_tiling)
    Fail(site, "uninitialized", "has no tiling; is a REGIST_MATMUL_OBJ or an Init missing?");
  if (!state.a.at.kind || !state.b.at.kind)
    Fail(site, "uninitialized", "comes before ", state.a.at.kind ? "SetTensorB" : "SetTensorA");
  RequireType(site, state.c.type,
              sum == Type::kFloat ? kReals | kTypes<bfloat16_t> : kTypes<int32_t, half>);
  CheckTiling(site, state);
  const void* open = std::exchange(running_core->open_matmul, &state);
  if (open && open != &state)
    Report(site, "note",
           "follows the work of another Matmul object, with no End between them. The documentation "
           "forbids that, though released kernels do it");
  return true;
}

OPVET_MODEL void EndMatmul(const MatmulState& state) {
  if (running_core && running_core->open_matmul == &state) running_core->open_matmul = nullptr;
}

// A request reaches the cube core after the copies out that came before it. That is undocumented,
// but released kernels rely on it.
inline Pipe IssueRequest(Site site, const MatmulState& state, Pipe pipe) {
  if (!state.is_client) return Issue(site, pipe), pipe;
  Core& core = *running_core;
  Learn(core.seen[kFixpipe], Drained(core, kOutbound));
  Learn(core.seen[kFixpipe], Drained(core, kFixpipe));
  return Issue(site, kFixpipe), kFixpipe;
}

// A matrix in the unified buffer is copied through the workspace. What that copy waits for is
// undocumented, so it waits for everything.
template <typename Copy>
void ThroughWorkspace(Site site, const MatmulState& state, Pipe pipe, Copy copy) {
  if (!state.is_client)
    Fail(site, "unsupported", "of a local tensor is not modelled on a cube core");
  for (Pipe each : {kVector, kInbound, kOutbound}) AwaitPipe(*running_core, each);
  Issue(site, pipe);
  copy();
  AwaitPipe(*running_core, pipe);
}

// `whole` is the shape that SetOrgShape gave, and `single` the core's part. All are before
// transposing.
OPVET_APART Grid ReadOperand(Site site, const MatmulState& state, const MatmulOperand& operand,
                             Matrix whole, Matrix single, Matrix start, Matrix shape) {
  const Matrix wanted = shape;
  if (operand.transposed && !operand.may_transpose)
    Report(site, "capacity", "is given a transposed matrix whose MatmulType does not allow that");
  for (Matrix* each : {&whole, &single, &start, &shape}) {
    if (operand.transposed) std::swap(each->rows, each->columns);
  }
  const bool is_nz = operand.format == CubeFormat::NZ;
  if (!is_nz && single.columns > kLongestPlainRow && !state.fixed->cfg.intrinsicsCheck &&
      &operand != &state.bias)
    Report(site, "capacity", "reads rows of ", single.columns,
           " elements, which needs intrinsicsCheck");
  const int size = SizeOf(operand.type);
  const Layout layout =
      is_nz ? Layout::Nz(PerBlock(operand.type), whole.rows) : Layout::InRows(whole.columns);
  const Spans spans = SpansOf(layout, size, shape, start);
  Block block;
  if (operand.at.kind == Anywhere::kGlobal) {
    block = Fetch(site, IssueRequest(site, state, kInbound), operand.at, operand.type, spans);
  } else if (is_nz ? whole.rows == single.rows
                   : whole.columns == single.columns || single.rows == 1) {
    ThroughWorkspace(site, state, kOutbound,
                     [&] { block = Fetch(site, kOutbound, operand.at, operand.type, spans); });
  } else {
    Fail(site, "unsupported",
         "of a local tensor that is a part of a larger matrix is not modelled");
  }
  return GridOf(operand.type, operand.transposed ? Transposed(block, shape, size) : block, wanted);
}

OPVET_APART void AddMatmul(Site site, const MatmulState& state, Tile& tile) {
  const TCubeTiling& t = state.tiling;
  const auto [m, n] = tile.sums.shape;
  const int64_t k = t.singleCoreK;
  const Type sum = SumTypeOf(site, state.a.type, state.b.type);
  const Grid a = ReadOperand(site, state, state.a, {t.M, t.Ka}, {t.singleCoreM, k},
                             {tile.start.rows, 0}, {m, k});
  const Grid b = ReadOperand(site, state, state.b, {t.Kb, t.N}, {k, t.singleCoreN},
                             {0, tile.start.columns}, {k, n});
  if (state.bias.at.kind && state.fixed->cfg.enableSetBias) {
    if (t.isBias != 1)
      Report(site, "capacity", "is given a bias, and its tiling's isBias is ", t.isBias);
    RequireType(site, state.bias.type, sum == Type::kFloat ? kReals : kTypes<int32_t>);
    const Matrix row = {1, t.singleCoreN};
    AddToEachRow(tile.sums,
                 ReadOperand(site, state, state.bias, row, row, {0, tile.start.columns}, {1, n}));
  }
  AddProduct(tile.sums, sum, a, b);
}

// Returns where a tile goes in C. A sequential write packs it at the start.
OPVET_APART Spans TargetOf(Site site, const MatmulState& state, const Tile& tile,
                           const MatmulOutput& output) {
  const TCubeTiling& t = state.tiling;
  const Matrix shape = tile.sums.shape;
  const Matrix whole =
      output.sequential ? shape : Matrix{t.M, state.c_columns ? state.c_columns : t.N};
  const bool is_nz = state.c.format == CubeFormat::NZ;
  const bool is_part = is_nz ? whole.rows != t.singleCoreM : whole.columns != t.singleCoreN;
  if (output.to.kind == Anywhere::kLocal && !output.sequential && is_part)
    Fail(site, "unsupported",
         "into a local tensor that is a part of a larger matrix is not modelled");
  if (is_nz && (whole.rows % kFractalRows || shape.columns % kFractalRows))
    Fail(site, "unsupported", "into an NZ matrix that is no multiple of 16 by 16 is not modelled");
  const int64_t block = PerBlock(state.c.type);
  const Layout layout =
      is_nz ? Layout::Nz(state.fixed->cfg.isEnableChannelSplit ? block : kFractalRows, whole.rows)
            : Layout::InRows(
                  RoundUp(whole.columns, state.c.format == CubeFormat::ND_ALIGN ? block : 1));
  return SpansOf(layout, SizeOf(state.c.type), shape, output.sequential ? Matrix{} : tile.start);
}

OPVET_APART void WriteTile(Site site, const MatmulState& state, Tile tile,
                           const MatmulOutput& output) {
  constexpr const char* kAtomics[] = {nullptr, "Add", "Max", "Min"};
  RequireWithin(site, "enAtomic", output.atomic, 0, std::size(kAtomics) - 1);
  Core& core = *running_core;
  if (state.a.type == Type::kInt8 && state.c.type == Type::kHalf)
    Dequantize(site, IssueRequest(site, state, kInbound), tile.sums, state.scaling,
               tile.start.columns);
  const Spans target = TargetOf(site, state, tile, output);
  Block block = BlockOf(state.c.type, tile.sums);
  if (output.to.kind == Anywhere::kLocal) {
    if (output.atomic)
      Fail(site, "unsupported", "with enAtomic into a local tensor is not modelled");
    return ThroughWorkspace(site, state, kInbound,
                            [&] { WriteLocal(site, kInbound, output.to.local, target, block); });
  }
  // The library orders its own reads and writes.
  if (!state.is_client)
    Learn(core.seen[kFixpipe], Drained(core, kInbound)), Barrier(site, PIPE_FIX);
  IssueRequest(site, state, kFixpipe);
  // A client's own atomic mode does not reach the cube core.
  const auto before = std::pair(core.atomic, core.atomic_type);
  if (output.atomic || state.is_client)
    core.atomic = kAtomics[output.atomic], core.atomic_type = state.c.type;
  Deliver(site, output.to.global, state.c.type, target, block);
  std::tie(core.atomic, core.atomic_type) = before;
  if (output.waits) AwaitPipe(core, kFixpipe);
}

// Returns false after the last tile.
OPVET_APART bool NextTile(Site site, MatmulState& state, bool adds) {
  const TCubeTiling& t = state.tiling;
  if (state.fixed->cfg.scheduleType == ScheduleType::OUTER_PRODUCT)
    Fail(site, "unsupported", "with OUTER_PRODUCT is not modelled");
  const int64_t down = RoundUp(t.singleCoreM, t.baseM) / t.baseM,
                across = RoundUp(t.singleCoreN, t.baseN) / t.baseN;
  if (state.tiles_done == down * across) return false;
  const int64_t index = state.tiles_done++;
  const Matrix start = t.iterateOrder ? Matrix{index / across * t.baseM, index % across * t.baseN}
                                      : Matrix{index % down * t.baseM, index / down * t.baseN};
  const Matrix shape = {std::min<int64_t>(t.baseM, t.singleCoreM - start.rows),
                        std::min<int64_t>(t.baseN, t.singleCoreN - start.columns)};
  Tile& tile = last_tiles[&state];
  if (adds && down * across > 1)
    Fail(site, "capacity", "with enPartialSum needs a single shape of one base tile");
  if (adds && (tile.sums.shape.rows != shape.rows || tile.sums.shape.columns != shape.columns))
    Fail(site, "uninitialized", "with enPartialSum follows no Iterate of the same shape");
  if (!adds) tile = {start, Zeros(shape)};
  AddMatmul(site, state, tile);
  return true;
}

OPVET_MODEL bool MultiplyTile(Site site, MatmulState& state, bool adds, bool waits) {
  const Inside inside;
  if (!BeginMatmul(site, state)) return false;
  if (waits || !state.is_client) return NextTile(site, state, adds);
  if (adds) Fail(site, "unsupported", "with enPartialSum is not modelled unless it waits");
  return state.runs_ahead = true;
}

OPVET_MODEL void StoreTile(Site site, MatmulState& state, const MatmulOutput& output) {
  const Inside inside;
  if (!BeginMatmul(site, state)) return;
  if (state.runs_ahead && !NextTile(site, state, false))
    Fail(site, "race", "would hang: it asks for more tiles than the single shape has");
  const auto tile = last_tiles.find(&state);
  if (tile == last_tiles.end()) Fail(site, "uninitialized", "comes before any Iterate");
  WriteTile(site, state, tile->second, output);
}

OPVET_APART void MultiplyWhole(Site site, const MatmulState& state, const MatmulOutput& output) {
  const TCubeTiling& t = state.tiling;
  if (output.sequential && (t.singleCoreM > t.baseM || t.singleCoreN > t.baseN))
    Fail(site, "unsupported", "with enSequentialWrite is not modelled for more than one tile");
  Tile all = {{}, Zeros({t.singleCoreM, t.singleCoreN})};
  AddMatmul(site, state, all);
  WriteTile(site, state, std::move(all), output);
}

OPVET_MODEL void MultiplyAll(Site site, MatmulState& state, const MatmulOutput& output) {
  const Inside inside;
  if (BeginMatmul(site, state)) MultiplyWhole(site, state, output);
}

// The axes that SetALayout and its like give. N and G count heads, of which a batch is a run.
struct Heads {
  int64_t b, n, g, d;
};

// Moves an operand on to one matrix of its batch, and returns the length of its rows in memory.
OPVET_APART int64_t SelectFromBatch(Site site, MatmulOperand& operand, Matrix shape, Heads heads,
                                    int64_t index) {
  if (operand.batch_layout == LayoutMode::NONE)
    Fail(site, "capacity", "needs a LayoutMode in each MatmulType");
  if (operand.at.kind != Anywhere::kGlobal || operand.format != CubeFormat::ND)
    Fail(site, "unsupported", "is modelled only for ND matrices in global memory");
  const bool is_whole =
      operand.batch_layout == LayoutMode::NORMAL || operand.batch_layout == LayoutMode::BNGS1S2;
  operand.at.global.address +=
      index * (is_whole ? shape.rows * shape.columns : heads.d) * SizeOf(operand.type);
  if (is_whole) return operand.transposed ? shape.rows : shape.columns;
  return (operand.batch_layout == LayoutMode::SBNGD ? heads.b : 1) * heads.n * heads.g * heads.d;
}

OPVET_MODEL void MultiplyBatch(Site site, const MatmulState& state, const MatmulOutput& output,
                               Batches batches) {
  const Inside inside;
  if (!BeginMatmul(site, state)) return;
  const TCubeTiling& t = state.tiling;
  const int64_t count = std::max(batches.a, batches.b), m = t.singleCoreM, n = t.singleCoreN,
                k = t.singleCoreK;
  if (!batches.a || !batches.b || count % batches.a || count % batches.b)
    Fail(site, "capacity", "is given batches of ", batches.a, " and ", batches.b,
         "; one must divide the other");
  const bool sums_heads = state.c.batch_layout != LayoutMode::NORMAL &&
                          t.CLayoutInfoG < std::max(t.ALayoutInfoG, t.BLayoutInfoG);
  if (!batches.is_plain || output.sequential || sums_heads ||
      state.bias.at.kind == Anywhere::kLocal)
    Fail(site, "unsupported",
         "with strides, a local bias, a sequential write or a sum over G is not modelled");
  for (int64_t index = 0; index < count; ++index) {
    MatmulState one = state;
    one.c.at = output.to;
    one.tiling.M = one.tiling.Ka = SelectFromBatch(
        site, one.a, {m, k}, {t.ALayoutInfoB, t.ALayoutInfoN, t.ALayoutInfoG, t.ALayoutInfoD},
        index * batches.a / count);
    one.tiling.N = one.tiling.Kb = SelectFromBatch(
        site, one.b, {k, n}, {t.BLayoutInfoB, t.BLayoutInfoN, t.BLayoutInfoG, t.BLayoutInfoD},
        index * batches.b / count);
    one.c_columns =
        SelectFromBatch(site, one.c, {m, n},
                        {t.CLayoutInfoB, t.CLayoutInfoN, t.CLayoutInfoG, t.CLayoutInfoS2}, index);
    if (state.fixed->cfg.isBiasBatch)
      one.bias.at.global.address += index * n * SizeOf(one.bias.type);
    MultiplyWhole(site, one, {one.c.at, output.atomic, false, output.waits});
  }
}

OPVET_MODEL void AwaitMatmul(Site site, MatmulState& state) {
  if (state.is_client && !std::exchange(state.promised, false))
    Fail(site, "race", "would hang: no call before it has asked to be waited for");
  AwaitPipe(CoreAt(site), kFixpipe);
}

}  // namespace opvet::ascend
