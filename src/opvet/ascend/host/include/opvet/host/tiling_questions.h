// Some repositories have functions of these names themselves, so all.h leaves this header out.
#pragma once

#include "opvet/host/all.h"

namespace Ops::Base {

inline const gert::Shape& EnsureNotScalar(const gert::Shape& shape) {
  static const gert::Shape one_element = {1};
  return shape.IsScalar() ? one_element : shape;
}

template <typename Context>
bool IsRegbaseSocVersion(const Context* context) {
  const platform_ascendc::PlatformAscendC platform(context->GetPlatformInfo());
  return platform.GetCurNpuArch() == NpuArch::DAV_3510;
}

}  // namespace Ops::Base
