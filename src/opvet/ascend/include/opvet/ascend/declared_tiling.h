// Turns a tiling struct that is declared for the host into the plain one that a kernel sees.
#pragma once

#define OPVET_BEGIN_TILING_DATA_DEF(Struct) struct Struct {
#define OPVET_TILING_DATA_FIELD_DEF(Type, name) Type name = 0;
#define OPVET_TILING_DATA_FIELD_DEF_ARR(Type, count, name) Type name[count] = {};
// A nested struct starts on 8 bytes, and so does what follows it.
#define OPVET_TILING_DATA_FIELD_DEF_STRUCT(Struct, name) \
  alignas(8) Struct name;                                \
  alignas(8) char opvet_after_##name[0];
#define OPVET_END_TILING_DATA_DEF \
  }                               \
  ;
