#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <initializer_list>
#include <metafx/support/arithmetic.hpp>
#include <ostream>
#include <span>

namespace metafx::detail {

// A vector that holds up to `Capacity` values in place. Indices are signed, as PyTorch's dimensions are.
template <class T, Int Capacity>
class InlineVector {
 public:
  using value_type = T;

  constexpr InlineVector() = default;
  constexpr InlineVector(std::initializer_list<T> values) { append({values.begin(), values.size()}); }
  constexpr explicit InlineVector(std::span<const T> values) { append(values); }

  // `count` copies of `value`.
  static constexpr InlineVector filled(Int count, T value) {
    InlineVector result;
    result.grow(count);
    for (T& item : result) item = value;
    return result;
  }

  [[nodiscard]] constexpr Int size() const { return size_; }
  [[nodiscard]] constexpr bool empty() const { return size_ == 0; }
  [[nodiscard]] constexpr const T* data() const { return items_.data(); }
  [[nodiscard]] constexpr const T* begin() const { return items_.data(); }
  [[nodiscard]] constexpr const T* end() const { return items_.data() + size_; }
  constexpr T* data() { return items_.data(); }
  constexpr T* begin() { return items_.data(); }
  constexpr T* end() { return items_.data() + size_; }

  constexpr const T& operator[](Int index) const { return items_[to_index(index)]; }
  constexpr T& operator[](Int index) { return items_[to_index(index)]; }
  [[nodiscard]] constexpr const T& back() const { return (*this)[size_ - 1]; }
  constexpr T& back() { return (*this)[size_ - 1]; }

  // The first `count` values.
  [[nodiscard]] constexpr InlineVector first(Int count) const {
    return InlineVector(std::span(begin(), begin() + count));
  }
  // The last `count` values.
  [[nodiscard]] constexpr InlineVector last(Int count) const { return InlineVector(std::span(end() - count, end())); }

  [[nodiscard]] constexpr bool contains(const T& value) const { return std::find(begin(), end(), value) != end(); }

  constexpr void push_back(T value) {
    grow(1);
    back() = value;
  }
  constexpr void pop_back() { --size_; }

  constexpr void append(std::span<const T> values) {
    grow(std::ssize(values));
    for (T* next = end() - values.size(); const T& value : values) *next++ = value;
  }
  constexpr void insert(Int index, T value) {
    grow(1);
    for (Int i = size_ - 1; i > index; --i) (*this)[i] = (*this)[i - 1];
    (*this)[index] = value;
  }
  constexpr void erase(Int index) {
    --size_;
    for (Int i = index; i < size_; ++i) (*this)[i] = (*this)[i + 1];
  }

  // The values of `head`, then those of `tail`.
  friend constexpr InlineVector operator+(InlineVector head, const InlineVector& tail) {
    head.append(tail);
    return head;
  }

  friend constexpr bool operator==(const InlineVector& a, const InlineVector& b) {
    if (a.size_ != b.size_) return false;
    for (Int i = 0; i < a.size_; ++i) {
      if (a[i] != b[i]) return false;
    }
    return true;
  }

  friend std::ostream& operator<<(std::ostream& out, const InlineVector& values) {
    out << '[';
    for (Int i = 0; i < values.size_; ++i) out << (i == 0 ? "" : ", ") << values[i];
    return out << ']';
  }

 private:
  [[noreturn, gnu::cold, gnu::noinline]] static void fail_to_hold(Int count) {
    fail<ShapeError>(count, " dimensions are more than the limit of ", Capacity);
  }

  constexpr void grow(Int count) {
    if (count < 0 || count > Capacity - size_) fail_to_hold(size_ + count);
    size_ += count;
  }

  std::array<T, Capacity> items_{};
  Int size_ = 0;
};

}  // namespace metafx::detail
