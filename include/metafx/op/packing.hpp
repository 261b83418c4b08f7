#pragma once

// Attributes are stored as 64-bit words: a header (tag and length), then that many words. The words describe
// themselves, so that comparing, hashing and printing an op needs no code for its type. Reading and writing are
// not inlined, which would double the time that the op set takes to compile.

#include <algorithm>
#include <bit>
#include <cstdint>
#include <metafx/op/attribute.hpp>
#include <metafx/support/fixed_string.hpp>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

namespace metafx::detail {

using Words = std::vector<Int>;
using WordSpan = std::span<const Int>;

enum class WordTag : std::uint8_t {
  Default,  // the argument was not given
  None,
  Bool,
  Integer,
  Float,
  Bools,
  Integers,
  Floats,
  Text,
  DType,
  MemoryFormat,
  Device,
  Operands,
  Complex,
};

template <class T>
concept NumberList = requires(T list, typename T::value_type item) { list.push_back(item); } &&
                     std::is_convertible_v<typename T::value_type, Scalar> && !std::same_as<T, std::string>;

class WordWriter {
 public:
  constexpr explicit WordWriter(Words& words) : words_(&words) {}

  constexpr void write_default() { header(WordTag::Default, 0); }
  constexpr void write(std::monostate /*none*/) { header(WordTag::None, 0); }
  constexpr void write(DType value) { single(WordTag::DType, static_cast<Int>(value)); }
  constexpr void write(MemoryFormat value) { single(WordTag::MemoryFormat, static_cast<Int>(value)); }
  constexpr void write(Device value) { single(WordTag::Device, static_cast<Int>(value)); }

  [[gnu::noinline]] constexpr void write(Scalar value) {
    if (value.is_complex()) {
      header(WordTag::Complex, 2);
      words_->push_back(std::bit_cast<Int>(value.to_double()));
      return words_->push_back(std::bit_cast<Int>(value.imaginary()));
    }
    single(by_dtype(value.dtype(), WordTag::Bool, WordTag::Integer, WordTag::Float), bits(value, value.dtype()));
  }

  [[gnu::noinline]] constexpr void write(std::string_view text) {
    header(WordTag::Text, std::ssize(text));
    for (const char c : text) words_->push_back(static_cast<unsigned char>(c));
  }

  constexpr void write(OperandRange range) {
    header(WordTag::Operands, 3);
    for (const std::size_t word : {range.first, range.count, std::size_t{range.is_list}}) {
      words_->push_back(static_cast<Int>(word));
    }
  }

  template <NumberList List>
  [[gnu::noinline]] constexpr void write(const List& list) {
    DType widest = list.empty() ? DType::Int64 : DType::Bool;
    for (const Scalar item : list) widest = std::max(widest, item.dtype());
    require(!is_complex(widest), "a list of complex numbers cannot be an argument");
    header(by_dtype(widest, WordTag::Bools, WordTag::Integers, WordTag::Floats), std::ssize(list));
    for (const Scalar item : list) words_->push_back(bits(item, widest));
  }

  template <class T>
  [[gnu::noinline]] constexpr void write(const std::optional<T>& value) {
    if (value) {
      write(*value);
    } else {
      write(std::monostate{});
    }
  }

  void write_attribute(const Attribute& value) {
    std::visit([this](const auto& alternative) { this->write(alternative); }, value);
  }

 private:
  static constexpr WordTag by_dtype(DType dtype, WordTag boolean, WordTag integer, WordTag floating) {
    if (dtype == DType::Bool) return boolean;
    return dtype == DType::Int64 ? integer : floating;
  }
  static constexpr Int bits(Scalar value, DType as) {
    return as == DType::Float64 ? std::bit_cast<Int>(value.to_double()) : value.to_int();
  }

  constexpr void header(WordTag tag, Int length) { words_->push_back((length * 256) + static_cast<Int>(tag)); }
  [[gnu::noinline]] constexpr void single(WordTag tag, Int word) {
    header(tag, 1);
    words_->push_back(word);
  }

  Words* words_;
};

// Reads with the conversions that ATen's schemas allow, such as an int for a float or for a list.
class WordReader {
 public:
  constexpr explicit WordReader(WordSpan words) : rest_(words) {}

  [[nodiscard]] constexpr bool done() const { return rest_.empty(); }

  template <class T>
  [[gnu::noinline]] constexpr void read(std::string_view name, T& value) {
    advance();
    name_ = name;
    if (tag_ != WordTag::Default) decode(value);
  }

  std::string read_text() {
    advance();
    return text();
  }

  Attribute read_attribute() {
    advance();
    switch (tag_) {
      case WordTag::Default:
      case WordTag::None: return {};
      case WordTag::Bool:
      case WordTag::Integer:
      case WordTag::Float:
      case WordTag::Complex: return number(0);
      case WordTag::Text: return text();
      case WordTag::DType: return static_cast<DType>(payload_[0]);
      case WordTag::MemoryFormat: return static_cast<MemoryFormat>(payload_[0]);
      case WordTag::Device: return static_cast<Device>(payload_[0]);
      case WordTag::Operands: return OperandRange{to_index(payload_[0]), to_index(payload_[1]), payload_[2] != 0};
      default: {
        std::vector<Scalar> list;
        decode(list);
        return list;
      }
    }
  }

 private:
  constexpr void advance() {
    tag_ = static_cast<WordTag>(rest_[0] % 256);
    payload_ = rest_.subspan(1, to_index(rest_[0] / 256));
    rest_ = rest_.subspan(1 + payload_.size());
  }

  constexpr void expect(bool holds, const char* what) const { require(holds, "argument '", name_, "' must be ", what); }

  [[nodiscard]] constexpr Scalar number(std::size_t index) const {
    const Int word = payload_[index];
    if (tag_ == WordTag::Complex)
      return Scalar::complex(std::bit_cast<double>(word), std::bit_cast<double>(payload_[1]));
    if (tag_ == WordTag::Float || tag_ == WordTag::Floats) return std::bit_cast<double>(word);
    return tag_ == WordTag::Bool || tag_ == WordTag::Bools ? Scalar(word != 0) : Scalar(word);
  }

  [[nodiscard]] std::string text() const { return {payload_.begin(), payload_.end()}; }

  static constexpr void convert(Scalar from, Scalar& to) { to = from; }
  static constexpr void convert(Scalar from, double& to) { to = from.to_double(); }
  static constexpr void convert(Scalar from, bool& to) { to = from.to_double() != 0; }
  constexpr void convert(Scalar from, Int& to) const {
    expect(!from.is_floating_point(), "an integer");
    to = from.to_int();
  }

  template <std::convertible_to<Scalar> T>
  constexpr void decode(T& value) const {
    const bool takes_complex = std::same_as<T, Scalar> && tag_ == WordTag::Complex;
    expect(takes_complex || (tag_ >= WordTag::Bool && tag_ <= WordTag::Float), "a real number");
    convert(number(0), value);
  }

  template <NumberList List>
  constexpr void decode(List& list) const {
    expect(tag_ >= WordTag::None && tag_ <= WordTag::Floats, "a list of numbers");
    while (!list.empty()) list.pop_back();
    for (std::size_t i = 0; i < payload_.size(); ++i) {
      typename List::value_type item{};
      convert(number(i), item);
      list.push_back(item);
    }
  }

  template <class T>
  constexpr void decode(std::optional<T>& value) const {
    if (tag_ == WordTag::None) return value.reset();
    decode(value.emplace());
  }

  constexpr void decode(FixedString& value) const {
    expect(tag_ == WordTag::Text, "a string");
    value = {};
    for (const Int word : payload_) {
      const auto c = static_cast<char>(word);
      value += {&c, 1};
    }
  }

  constexpr void decode(DType& value) const { value = enumerator<DType>(WordTag::DType, "a dtype"); }
  constexpr void decode(Device& value) const { value = enumerator<Device>(WordTag::Device, "a device"); }
  constexpr void decode(MemoryFormat& value) const {
    value = enumerator<MemoryFormat>(WordTag::MemoryFormat, "a memory format");
  }

  template <class Enum>
  constexpr Enum enumerator(WordTag tag, const char* what) const {
    expect(tag_ == tag, what);
    return static_cast<Enum>(payload_[0]);
  }

  WordSpan rest_;
  WordSpan payload_;
  WordTag tag_ = WordTag::Default;
  std::string_view name_;
};

}  // namespace metafx::detail
