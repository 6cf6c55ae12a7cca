// What CANN would generate for reading tiling data. A test's own definitions come first.
#pragma once

#ifndef GET_TILING_DATA_WITH_STRUCT
#define GET_TILING_DATA_WITH_STRUCT(Struct, name, address) \
  Struct name;                                             \
  memcpy(static_cast<void*>(&name), address, sizeof name);
#endif

#ifndef GET_TILING_DATA_MEMBER
#define GET_TILING_DATA_MEMBER(Struct, member, name, address) \
  auto name = reinterpret_cast<const Struct*>(address)->member;
#endif

#ifndef GET_TILING_DATA_PTR_WITH_STRUCT
#define GET_TILING_DATA_PTR_WITH_STRUCT(Struct, name, address) \
  const Struct* name = reinterpret_cast<const Struct*>(address);
#endif

#ifndef GET_TILING_DATA
#define GET_TILING_DATA(name, address) GET_TILING_DATA_WITH_STRUCT(OpvetTiling, name, address)
#ifndef REGISTER_TILING_DEFAULT
#define REGISTER_TILING_DEFAULT(Struct) using OpvetTiling [[maybe_unused]] = Struct;
#endif
#endif

#ifndef REGISTER_TILING_DEFAULT
#define REGISTER_TILING_DEFAULT(Struct)
#endif
#define REGISTER_TILING_FOR_TILINGKEY(...)
#define REGISTER_NONE_TILING
