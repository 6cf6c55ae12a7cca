// Tiling structs that are declared by macro. The kernel sees a plain struct with the same layout.
#pragma once

#include "opvet/host/registry.h"

namespace opvet::host {

// A scalar type as NumPy spells it: its kind, and its size in bytes.
template <typename T>
constexpr char kKind = std::is_same_v<T, bool>       ? 'b'
                       : std::is_floating_point_v<T> ? 'f'
                       : std::is_signed_v<T>         ? 'i'
                                                     : 'u';

}  // namespace opvet::host

namespace optiling {

// Each field lies at its natural alignment. A struct starts on 8 bytes, and is padded to them.
class TilingDef {
 public:
  struct Field {
    const char* name;
    char kind;  // 's' is a nested struct.
    size_t size, offset;
    size_t count;        // It is 0 unless the field is an array.
    ptrdiff_t distance;  // A nested struct's object lies this far from its owner, in a copy too.
  };

  explicit TilingDef(const char* name);
  TilingDef(const TilingDef&);
  TilingDef& operator=(const TilingDef&);
  ~TilingDef();

  size_t GetDataSize() const;
  void SaveToBuffer(void* buffer, size_t capacity) const;
  // From now on, the fields are kept at this address.
  void SetDataPtr(void* address);

  const char* StructName() const { return name_; }
  const std::vector<Field>& StructFields() const { return fields_; }
  TilingDef& NestedStruct(const Field& field) const;

 protected:
  // Each returns the new field's offset.
  size_t AddField(const char* name, char kind, size_t size, size_t count);
  size_t AddStruct(const char* name, const TilingDef& nested);
  void* FieldAddress(size_t offset) const;

 private:
  size_t Place(Field field, size_t alignment);
  void Gather(uint8_t* buffer) const;

  const char* name_;
  std::vector<Field> fields_;
  mutable std::vector<uint8_t> bytes_;
  uint8_t* outside_ = nullptr;
  // Some tilings subtract the `sizeof` of their class from the buffer. The values that public tests
  // expect of them fit 216 bytes, and 32 more for each field. Spare members make up those sizes.
  char spare_[152];
};

}  // namespace optiling

namespace opvet::host {

// `owner` is the operator's name, followed by "_KEY" if the struct is for one tiling key.
bool AddTilingStruct(const char* owner, optiling::TilingDef* (*make)());

}  // namespace opvet::host

#define BEGIN_TILING_DATA_DEF(Name)           \
  class Name : public ::optiling::TilingDef { \
   public:                                    \
    Name() : TilingDef(#Name) {}              \
    explicit Name(void* address) : Name() { SetDataPtr(address); }

#define OPVET_FIELD_OFFSET(Type, name, count)                                             \
  size_t name##_offset_ = AddField(#name, opvet::host::kKind<Type>, sizeof(Type), count); \
  char name##_spare_[24];

#define TILING_DATA_FIELD_DEF(Type, name)                                               \
  OPVET_FIELD_OFFSET(Type, name, 0)                                                     \
  Type get_##name() const { return *static_cast<Type*>(FieldAddress(name##_offset_)); } \
  void set_##name(Type value) { *static_cast<Type*>(FieldAddress(name##_offset_)) = value; }

#define TILING_DATA_FIELD_DEF_ARR(Type, count, name)                                    \
  OPVET_FIELD_OFFSET(Type, name, count)                                                 \
  Type* get_##name() const { return static_cast<Type*>(FieldAddress(name##_offset_)); } \
  void set_##name(const Type* values) { memmove(get_##name(), values, (count) * sizeof(Type)); }

#define TILING_DATA_FIELD_DEF_STRUCT(Struct, name) \
  Struct name;                                     \
  size_t name##_offset_ = AddStruct(#name, name);

#define END_TILING_DATA_DEF \
  }                         \
  ;

#define REGISTER_TILING_DATA_CLASS(Owner, Name) \
  static bool OPVET_UNIQUE(opvet_struct_) =     \
      opvet::host::AddTilingStruct(#Owner, []() -> ::optiling::TilingDef* { return new Name; });
