// The library's functions on the rows of a matrix. Each result is rounded once, at the end.
#pragma once

#include "opvet/ascend/model/reductions.h"
#include "opvet/ascend/rows.h"

namespace opvet::ascend {

// A number with its shadow. A result is undefined if any of its operands is.
struct Cell {
  double value = 0;
  Shadow why = 0;
};
using Cells = std::vector<Cell>;

inline Cell operator+(Cell a, Cell b) { return {a.value + b.value, Either(a.why, b.why)}; }
inline Cell operator-(Cell a, Cell b) { return {a.value - b.value, Either(a.why, b.why)}; }
inline Cell operator*(Cell a, Cell b) { return {a.value * b.value, Either(a.why, b.why)}; }
inline Cell operator/(Cell a, Cell b) { return {a.value / b.value, Either(a.why, b.why)}; }
inline Cell Larger(Cell a, Cell b) { return {Larger(a.value, b.value), Either(a.why, b.why)}; }
inline Cell Exponential(Cell a) { return {std::exp(a.value), a.why}; }

// One call of such a function. Everything is read before anything is written.
class RowCall {
 public:
  // `scratch` and the tensors that the call is given must lie apart.
  OPVET_RARE RowCall(Site site, RowShape shape, Type type, Local scratch)
      : site_(site), shape_(shape), scratch_(scratch) {
    Begin(site, Count(shape.rows * shape.pitch), SizeOf(type));
    RequireType(site, type, kReals);
    RequireWholeBlocks(shape.pitch, type);
    if (shape.columns > shape.pitch || (shape.rows && !shape.columns))
      Fail(site, "capacity", "is given rows of ", shape.columns, " elements in ", shape.pitch);
    if (const int64_t least = shape.least_basic_columns;
        least && !IsBasicBlock(shape.rows, shape.pitch, least)) {
      Report(site, "capacity", "is told that ", shape.rows, " rows of ", shape.pitch,
             " are a basic block, which they are not");
    }
  }

  ~RowCall() { SpoilScratch(site_, scratch_); }

  OPVET_RARE void RequireWholeBlocks(int64_t pitch, Type type) const {
    if (const int64_t bytes = pitch * SizeOf(type); bytes % kBlockBytes)
      Report(site_, "alignment", "is given rows of ", bytes, " bytes, which is no multiple of 32");
  }

  OPVET_RARE Cells Read(const Operand& from, RowShape shape) const {
    static Block source;
    static Numbers values;
    const int size = SizeOf(from.type);
    if (from.scalar) return Cells(shape.rows * shape.columns, {NumberAt(from.type, from.scalar)});
    const Spans spans =
        Rows(shape.rows, shape.columns * size, (shape.pitch - shape.columns) * size);
    RequireApartFromScratch(from.at, spans);
    Decode(from.type, ReadLocal(site_, kVector, from.at, spans, source), values);
    Cells cells(values.size());
    for (size_t at = 0; at < cells.size(); ++at)
      cells[at] = {values[at], source.OfElement(at, size)};
    return cells;
  }
  Cells Read(const Operand& from) const { return Read(from, shape_); }
  // Reads one value for each column. An operand that is left empty gives `otherwise`.
  Cells ReadAlongRow(const Operand& from, double otherwise) const {
    if (from.type == Type::kOther) return Cells(shape_.columns, {otherwise});
    return Read(from, {1, shape_.columns, shape_.columns});
  }
  Cells ReadPerRow(const Operand& from, bool in_blocks) const {
    return Read(from, {shape_.rows, 1, in_blocks ? kBlockBytes / SizeOf(from.type) : 1});
  }

  // The documentation says that the padding is overwritten, but not with what.
  OPVET_RARE void Write(const Operand& to, const Cells& cells, RowShape shape) const {
    Cells padded(shape.rows * shape.pitch);
    if (shape.columns < shape.pitch) {
      const int origin = OriginAt(site_, "uninitialized", "leaves its rows' padding undefined");
      padded.assign(padded.size(), {0, Undefined(origin)});
    }
    for (int64_t row = 0; row < shape.rows; ++row)
      std::copy_n(&cells[row * shape.columns], shape.columns, &padded[row * shape.pitch]);
    Store(to, padded);
  }
  void Write(const Operand& to, const Cells& cells) const { Write(to, cells, shape_); }
  OPVET_RARE void WritePerRow(const Operand& to, const Cells& cells, bool in_blocks) const {
    if (to.type == Type::kOther) return;
    Cells spread;
    for (const Cell& cell : cells)
      spread.insert(spread.end(), in_blocks ? kBlockBytes / SizeOf(to.type) : 1, cell);
    Store(to, spread);
  }

  OPVET_RARE void RequireOutOfPlace(const Operand& to, int64_t count, const Operand& from,
                                    int64_t source_count) const {
    RequireApart(site_, to.at, Spans(count * SizeOf(to.type)), from.at,
                 Spans(source_count * SizeOf(from.type)));
  }

 private:
  // Only the scratch buffer's first block is known to be used.
  void RequireApartFromScratch(Local at, const Spans& spans) const {
    if (scratch_.buffer && Overlap(at, spans, scratch_, Spans(kBlockBytes)))
      Report(site_, "race", "is given a scratch buffer that overlaps one of its operands");
  }

  OPVET_RARE void Store(const Operand& to, const Cells& cells) const {
    std::vector<Partial> values;
    for (const Cell& cell : cells) values.push_back({Rounded(to.type, cell.value), 0, cell.why});
    RequireApartFromScratch(to.at, Spans(cells.size() * SizeOf(to.type)));
    WriteValues(site_, to.at, to.type, values.data(), values.size(), false);
  }

  const Inside inside_;
  const Site site_;
  const RowShape shape_;
  const Local scratch_;
};

OPVET_RARE OPVET_MODEL void SoftmaxOfRows(Site site, RowShape shape, const Softmax& asked) {
  const RowCall call(site, shape, asked.from.type, asked.scratch);
  const bool is_given = asked.kind == Softmax::kSimple, goes_on = asked.kind == Softmax::kNextPart;
  const bool divides = is_given || asked.kind == Softmax::kWhole, in_blocks = asked.fills_blocks;
  if (asked.sum.type != Type::kOther)
    RequireType(site, asked.sum.type, kTypes<float> | 1u << int(asked.from.type));
  Cells x = call.Read(asked.from), sums(shape.rows), maxima(shape.rows, {-INFINITY}),
        factors = sums;
  if (is_given || goes_on) {
    sums = call.ReadPerRow(is_given ? asked.sum : asked.old_sum, in_blocks);
    maxima = call.ReadPerRow(is_given ? asked.max : asked.old_max, in_blocks);
  }
  for (int64_t at = 0; at < shape.rows; ++at) {
    Cell *row = &x[at * shape.columns], *end = row + shape.columns;
    Cell &sum = sums[at], &max = maxima[at];
    const Cell old_max = max;
    for (Cell* each = row; !is_given && each < end; ++each) max = Larger(max, *each);
    if (goes_on) factors[at] = Exponential(old_max - max), sum = sum * factors[at];
    for (Cell* each = row; each < end; ++each) *each = Exponential(*each - max);
    for (Cell* each = row; !is_given && each < end; ++each) sum = sum + *each;
    for (Cell* each = row; divides && each < end; ++each) *each = *each / sum;
  }
  if (asked.takes_logarithm) {
    call.RequireOutOfPlace(asked.to, x.size(), asked.from, x.size());
    for (Cell& each : x) each.value = std::log10(each.value);
  }
  call.Write(asked.to, x);
  if (is_given) return;
  call.WritePerRow(asked.sum, sums, in_blocks), call.WritePerRow(asked.max, maxima, in_blocks);
  if (goes_on) call.WritePerRow(asked.factor, factors, in_blocks);
}

OPVET_RARE OPVET_MODEL void SoftmaxGradient(Site site, RowShape shape, Operand to, Operand gradient,
                                            Operand from, Local scratch, bool only_sums) {
  const RowCall call(site, shape, from.type, scratch);
  Cells dy = call.Read(gradient), y = call.Read(from), sums(shape.rows);
  for (size_t at = 0; at < y.size(); ++at) {
    Cell& sum = sums[at / shape.columns];
    sum = sum + dy[at] * y[at];
  }
  if (only_sums) return call.WritePerRow(to, sums, true);
  for (size_t at = 0; at < y.size(); ++at) y[at] = (dy[at] - sums[at / shape.columns]) * y[at];
  call.Write(to, y);
}

OPVET_RARE OPVET_MODEL void NormalizeRows(Site site, RowShape shape, const Norm& asked) {
  const RowCall call(site, shape, asked.from.type, asked.scratch);
  const int64_t count = shape.rows * shape.pitch;
  const bool centres = asked.mean.type != Type::kOther;
  for (const Operand* weights : {&asked.gamma, &asked.beta}) {
    if (weights->type == Type::kOther) continue;
    RequireType(site, weights->type, kTypes<float> | 1u << int(asked.from.type));
    call.RequireOutOfPlace(asked.to, count, *weights, shape.columns);
  }
  if (!asked.allows_in_place) call.RequireOutOfPlace(asked.to, count, asked.from, count);
  Cells x = call.Read(asked.from), means(shape.rows), variances = means, scales = means;
  const Cells gamma = call.ReadAlongRow(asked.gamma, 1), beta = call.ReadAlongRow(asked.beta, 0);
  if (asked.residual.type != Type::kOther) {
    const Cells more = call.Read(asked.residual);
    for (size_t at = 0; at < x.size(); ++at) x[at] = Cell{asked.source_weight} * x[at] + more[at];
  }
  const Cell length = {double(shape.columns)};
  for (int64_t at = 0; at < shape.rows; ++at) {
    Cell *row = &x[at * shape.columns], *end = row + shape.columns;
    Cell &mean = means[at], &variance = variances[at];
    for (Cell* each = row; centres && each < end; ++each) mean = mean + *each;
    mean = mean / length;
    for (Cell* each = row; each < end; ++each)
      variance = variance + (*each - mean) * (*each - mean);
    variance = variance / length;
    scales[at] = {1 / std::sqrt(variance.value + asked.epsilon), variance.why};
    for (int64_t column = 0; column < shape.columns; ++column)
      row[column] = (row[column] - mean) * scales[at] * gamma[column] + beta[column];
  }
  if (asked.spoils_source) SpoilReused(site, asked.from.at, Spans(count * SizeOf(asked.from.type)));
  call.Write(asked.to, x);
  call.WritePerRow(asked.mean, means, false), call.WritePerRow(asked.variance, variances, false);
  call.WritePerRow(asked.reciprocal_deviation, scales, false);
}

// The sum is a tree, as that of Sum is, and can overflow in half.
OPVET_RARE OPVET_MODEL void AverageRows(Site site, RowShape shape, Operand to, Operand from,
                                        Local scratch, Type sum_type) {
  const RowCall call(site, shape, from.type, scratch);
  RequireType(site, sum_type, kTypes<float> | 1u << int(from.type));
  call.RequireOutOfPlace(to, shape.rows, from, shape.rows * shape.pitch);
  std::vector<Partial> leaves;
  for (const Cell& cell : call.Read(from)) leaves.push_back({cell.value, 0, cell.why});
  Cells means;
  for (int64_t at = 0; at < shape.rows; ++at) {
    const Partial sum =
        Reducer{ReduceType::SUM, sum_type}.Tree(&leaves[at * shape.columns], shape.columns);
    means.push_back({sum.value / shape.columns, sum.why});
  }
  call.WritePerRow(to, means, false);
}

OPVET_RARE OPVET_MODEL void SelectByElements(Site site, RowShape shape, Operand to, Operand zero,
                                             Operand other, Operand mask, int64_t mask_pitch,
                                             bool spoils_mask) {
  const RowCall call(site, shape, to.type, {});
  RequireType(site, mask.type, kTypes<bool, int8_t, uint8_t, int16_t, uint16_t, int32_t, uint32_t>);
  call.RequireWholeBlocks(mask_pitch, mask.type);
  if (mask_pitch < shape.columns || mask_pitch % 16) {
    Fail(site, "capacity", "is given mask rows of ", mask_pitch,
         " elements; they must be a multiple of 16, and no shorter than the source's");
  }
  Cells chosen = call.Read(zero);
  const Cells others = call.Read(other),
              masks = call.Read(mask, {shape.rows, shape.columns, mask_pitch});
  for (size_t at = 0; at < chosen.size(); ++at) {
    if (masks[at].value) chosen[at] = others[at];
    chosen[at].why = Either(masks[at].why, chosen[at].why);
  }
  if (spoils_mask && mask_pitch != shape.columns)
    SpoilReused(site, mask.at, Spans(shape.rows * mask_pitch * SizeOf(mask.type)));
  call.Write(to, chosen);
}

}  // namespace opvet::ascend
