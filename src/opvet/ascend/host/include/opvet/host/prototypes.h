// An operator's prototype for graphs. Its definition says the same, so this one is dropped.
#pragma once

#include "opvet/host/graph.h"

namespace opvet::host {

struct Prototype {
  constexpr Prototype Next() const { return {}; }
};

}  // namespace opvet::host

#define REG_OP(Name) static constexpr auto OPVET_UNIQUE(opvet_prototype_) = opvet::host::Prototype()
#define INPUT(...) Next()
#define OPTIONAL_INPUT(...) Next()
#define DYNAMIC_INPUT(...) Next()
#define OUTPUT(...) Next()
#define DYNAMIC_OUTPUT(...) Next()
#define ATTR(...) Next()
#define REQUIRED_ATTR(...) Next()
#define DATATYPE(...) Next()
#define OP_END_FACTORY_REG(Name) Next();
