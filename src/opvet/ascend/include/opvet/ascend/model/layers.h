// Gated units, and the gradient of LayerNorm. Each result is rounded once, at the end.
#pragma once

#include "opvet/ascend/layers.h"
#include "opvet/ascend/model/elementwise.h"
#include "opvet/ascend/model/rows.h"

namespace opvet::ascend {

OPVET_RARE OPVET_MODEL void GateLanes(Site site, Gate gate, Operand to, Operand values,
                                      Operand gates, Local scratch, int64_t count, float beta) {
  const bool widens = gate == Gate::kRelu && to.type == Type::kBfloat16;
  const RowShape shape = {count > 0, count, RoundUp(count, kBlockBytes)};
  const RowCall call(site, shape, widens ? Type::kFloat : to.type, scratch);
  call.RequireOutOfPlace(to, count, values, count), call.RequireOutOfPlace(to, count, gates, count);
  Cells cells = call.Read(gates);
  const Cells factors = call.Read(values);
  for (int64_t at = 0; at < count; ++at) {
    double& x = cells[at].value;
    x = gate == Gate::kRelu   ? Larger(x, 0.0)
        : gate == Gate::kGelu ? Gated(x, kGeluSlope * (x + kGeluCubic * x * x * x))
                              : Gated(x, beta * x);
    cells[at] = cells[at] * factors[at];
  }
  call.WritePerRow(to, cells, false);
}

OPVET_RARE OPVET_MODEL bool FillRowsByMaximum(Site site, RowShape shape, Operand rows,
                                              Operand maxima, bool in_blocks, uint32_t bits,
                                              double value) {
  const RowCall call(site, shape, rows.type, {});
  RequireType(site, maxima.type, kReals);
  const double marked = NumberAt(maxima.type, &bits);
  bool found = false;
  for (const Cell& max : call.ReadPerRow(maxima, in_blocks)) {
    const bool fills = max.value == marked || max.why;
    if (fills) call.WritePerRow(rows, Cells(shape.columns, {value, max.why}), false);
    found |= fills;
    rows.at.address += shape.pitch * SizeOf(rows.type);
  }
  return found;
}

OPVET_RARE OPVET_MODEL void NormGradientOfRows(Site site, RowShape shape,
                                               const NormGradient& asked) {
  const RowCall call(site, shape, asked.from.type, asked.scratch);
  Cells x = call.Read(asked.from), dx = call.Read(asked.gradient);
  const Cells gamma = call.ReadAlongRow(asked.gamma, 1), means = call.ReadPerRow(asked.mean, false),
              variances = call.ReadPerRow(asked.variance, false);
  const Cell length = {double(shape.columns)};
  for (int64_t row = 0; row < shape.rows; ++row) {
    const Cell scale = {1 / std::sqrt(variances[row].value + asked.epsilon), variances[row].why};
    Cell *xs = &x[row * shape.columns], *dxs = &dx[row * shape.columns], sum, along, offset;
    for (int64_t at = 0; at < shape.columns; ++at) {
      xs[at] = (xs[at] - means[row]) * scale;
      dxs[at] = dxs[at] * gamma[at];
      sum = sum + dxs[at], along = along + dxs[at] * xs[at], offset = offset + xs[at];
    }
    // `offset` is 0 if the mean is the row's own, and the documented formula keeps it.
    for (int64_t at = 0; at < shape.columns; ++at)
      dxs[at] = scale * (dxs[at] - (sum + along * (xs[at] - offset / length)) / length);
  }
  if (asked.spoils_source)
    SpoilReused(site, asked.from.at, Spans(shape.rows * shape.pitch * SizeOf(asked.from.type)));
  call.Write(asked.to, dx), call.Write(asked.normalized, x);
}

OPVET_RARE OPVET_MODEL void WeightGradients(Site site, RowShape shape, Operand of_gamma,
                                            Operand of_beta, Operand normalized, Operand gradient,
                                            Local scratch) {
  const RowCall call(site, shape, gradient.type, scratch);
  const Cells x = call.Read(normalized), dy = call.Read(gradient);
  Cells gamma(shape.columns), beta(shape.columns);
  for (size_t at = 0; at < x.size(); ++at) {
    const int64_t column = at % shape.columns;
    gamma[column] = gamma[column] + dy[at] * x[at];
    beta[column] = beta[column] + dy[at];
  }
  call.WritePerRow(of_gamma, gamma, false), call.WritePerRow(of_beta, beta, false);
}

}  // namespace opvet::ascend
