// OPVET_RECORD(expression): record a value by its type, or that computing it threw.
// OPVET_RECORD_MAY_THROW(expression): the same, where an exception on every library is a pass.
// Types are recognised by their members, so this header needs no library's headers.
#pragma once

#include <cstdint>
#include <exception>
#include <iterator>
#include <sstream>
#include <string>
#include <tuple>
#include <type_traits>
#include <utility>

#include "opvet/host.h"

#define OPVET_RECORD(...) OPVET_RECORD_AS_("exception", #__VA_ARGS__, __VA_ARGS__)
#define OPVET_RECORD_MAY_THROW(...) OPVET_RECORD_AS_("refusal", #__VA_ARGS__, __VA_ARGS__)
#define OPVET_RECORD_AS_(thrown, label, ...)                     \
  do {                                                           \
    try {                                                        \
      (::opvet::Recorder{label}, (__VA_ARGS__), ::opvet::End{}); \
    } catch (...) {                                              \
      ::opvet::RecordException(label, thrown);                   \
    }                                                            \
  } while (false)

namespace opvet {

void RecordException(const char* label, const char* kind);

// `names` holds the compiler's text for EnumNames, whose values count up from `first`.
std::string EnumName(const char* names, long long first, long long value);

void RecordTensor(const std::string& label, const std::string& dtype, const void* data,
                  std::size_t item_bytes, std::size_t rank, const std::int64_t* sizes,
                  const std::int64_t* strides);

inline constexpr int kFirstEnum = -16, kEnums = 272;

template <auto... Values>
const char* EnumNames() {
  return __PRETTY_FUNCTION__;
}

// Newer compilers refuse a value that the enum cannot hold; a plain number then keeps its place.
template <typename E, int Number>
constexpr auto EnumOrNumber() {
  if constexpr (requires { typename std::integral_constant<E, static_cast<E>(Number)>; }) {
    return static_cast<E>(Number);
  } else {
    return 0;
  }
}

template <typename E, int... Steps>
std::string NameOf(E value, std::integer_sequence<int, Steps...>) {
  return EnumName(EnumNames<EnumOrNumber<E, kFirstEnum + Steps>()...>(), kFirstEnum,
                  static_cast<long long>(value));
}

template <typename E>
std::string NameOf(E value) {
  return NameOf(value, std::make_integer_sequence<int, kEnums>());
}

template <typename T>
concept TensorLike = requires(const T& value) {
  value.sizes();
  value.strides();
  value.scalar_type();
  value.data_ptr();
};

template <typename T>
concept ScalarLike = requires(const T& value) {
  value.template to<double>();
  requires requires { value.isIntegral(true); } || requires {
    value.dtype();
  };
};

template <typename T>
concept Range = requires(const T& value) {
  std::begin(value) != std::end(value);
};

template <typename T>
void Record(const std::string& label, const T& value);

template <typename Number, typename Numbers>
void RecordNumbers(const std::string& label, const Numbers& numbers, bool scalar) {
  using Whole = std::conditional_t<std::is_signed_v<Number>, std::int64_t, std::uint64_t>;
  using Real = std::conditional_t<std::is_same_v<Number, float>, float, double>;
  using Stored = std::conditional_t<std::is_integral_v<Number>, Whole, Real>;
  const char* type = std::is_integral_v<Number> ? (std::is_signed_v<Number> ? "Long" : "UInt64")
                                                : (sizeof(Stored) == 4 ? "Float" : "Double");
  std::string data;
  for (const Stored each : numbers) data.append(reinterpret_cast<const char*>(&each), sizeof each);
  RecordValue(label, "numbers", type,
              scalar ? ";" : std::to_string(data.size() / sizeof(Stored)) + ";", data);
}

template <typename T>
void RecordWholeTensor(const std::string& label, const T& tensor) {
  if constexpr (requires { tensor.defined(); }) {
    if (!tensor.defined()) return Record(label, "an undefined tensor");
  }
  if constexpr (requires { tensor.is_cpu(), tensor.cpu(); }) {
    if (!tensor.is_cpu()) return RecordWholeTensor(label, tensor.cpu());
  }
  if constexpr (requires { tensor.layout(), tensor.to_dense(); }) {
    if (tensor.layout() != decltype(tensor.layout())()) {
      Record(label + ".layout()", tensor.layout());
      return RecordWholeTensor(label, tensor.to_dense());
    }
  }
  // PyTorch conjugates and negates lazily, so its memory need not hold the values.
  if constexpr (requires { tensor.resolve_conj().resolve_neg(); }) {
    if (tensor.is_conj() || tensor.is_neg()) {
      return RecordWholeTensor(label, tensor.resolve_conj().resolve_neg());
    }
  }
  const auto& sizes = tensor.sizes();
  const auto& strides = tensor.strides();
  RecordTensor(label, NameOf(tensor.scalar_type()), tensor.numel() ? tensor.data_ptr() : nullptr,
               tensor.element_size(), sizes.size(), sizes.data(),
               strides.size() == sizes.size() ? strides.data() : nullptr);
}

template <typename T>
void Record(const std::string& label, const T& value) {
  if constexpr (std::is_same_v<T, bool>) {
    RecordValue(label, "name", "", "", value ? "true" : "false");
  } else if constexpr (std::is_enum_v<T>) {
    RecordValue(label, "name", "", "", NameOf(value));
  } else if constexpr (std::is_arithmetic_v<T>) {
    RecordNumbers<T>(label, std::initializer_list<T>{value}, true);
  } else if constexpr (std::is_convertible_v<const T&, std::string_view>) {
    RecordValue(label, "text", "", "", value);
  } else if constexpr (TensorLike<T>) {
    RecordWholeTensor(label, value);
  } else if constexpr (requires { value.has_value(), *value; }) {
    value.has_value() ? Record(label, *value) : RecordValue(label, "name", "", "", "nullopt");
  } else if constexpr (requires { value.toScalarType(); }) {  // PyTorch's dtype() is a TypeMeta.
    Record(label, value.toScalarType());
  } else if constexpr (requires { value.expect_int(); }) {  // Paddle's SymInt is an integer.
    Record(label, value.expect_int());
  } else if constexpr (requires { value.type(), value.index(), value.is_cpu(); }) {
    Record(label + ".type()", value.type());
    Record(label + ".index()", value.index());
  } else if constexpr (ScalarLike<T>) {
    const double real = value.template to<double>(), size = real < 0 ? -real : real;
    size > 0x1p53 && size < 0x1p63 ? Record(label, value.template to<std::int64_t>())
                                   : Record(label, real);
  } else if constexpr (requires { value.real(), value.imag(); }) {
    Record(label, std::initializer_list<decltype(value.real())>{value.real(), value.imag()});
  } else if constexpr (requires { value.real + value.imag; }) {
    Record(label, std::initializer_list<decltype(value.real)>{value.real, value.imag});
  } else if constexpr (Range<T>) {
    using Item = std::remove_cvref_t<decltype(*std::begin(value))>;
    if constexpr (std::is_arithmetic_v<Item>) {
      RecordNumbers<Item>(label, value, false);
    } else if constexpr (requires(Item item) { item.expect_int(); }) {
      std::basic_string<std::int64_t> numbers;
      for (const auto& item : value) numbers += item.expect_int();
      RecordNumbers<std::int64_t>(label, numbers, false);
    } else {
      std::size_t count = 0;
      for (const auto& item : value) Record(label + "[" + std::to_string(count++) + "]", item);
      Record(label + ".size()", count);
    }
  } else if constexpr (requires { std::tuple_size<T>::value; }) {
    int count = 0;
    std::apply(
        [&](const auto&... item) {
          (Record(label + "[" + std::to_string(count++) + "]", item), ...);
        },
        value);
  } else if constexpr (std::is_class_v<T> && sizeof(T) <= 2 && requires { float(value); }) {
    Record(label, static_cast<float>(value));  // This is Half or a similar type.
  } else {
    static_assert(
        requires(std::ostream & out) { out << value; },
        "OPVET_RECORD cannot record this type. Record its parts, or give it operator<<.");
    std::ostringstream text;
    text << value;
    RecordValue(label, "text", "printed", "", text.str());
  }
}

// The built-in comma takes over for a void expression, so that one macro serves both.
struct End {};
struct Recorder {
  const char* label;
  bool recorded = false;

  template <typename T>
  End operator,(const T& value) {
    recorded = true;
    Record(label, value);
    return {};
  }
  ~Recorder() {
    if (!recorded && std::uncaught_exceptions() == 0) RecordValue(label, "name", "", "", "void");
  }
};

}  // namespace opvet
