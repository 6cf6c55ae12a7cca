// What the operator's code has declared, as JSON.
#pragma once

#include <string>

namespace opvet::host {

std::string DescribeDefinitions();
std::string DescribeTilingStructs();
std::string DescribeTemplates();

}  // namespace opvet::host
