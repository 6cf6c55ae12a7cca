#include "op_tiling_context_builder.h"

struct TilingContextPara {
  int64_t length;
  ge::DataType dtype = ge::DT_FLOAT;
  const char* trouble = "";
  const char* platform = R"({"arch": "2201", "cores": [4]})";
};

struct TilingInfo {
  uint64_t key;
  uint32_t blocks;
  std::string data;
};

bool ExecuteTiling(const TilingContextPara& wanted, TilingInfo& info);
