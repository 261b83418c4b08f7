#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <metafx/support/text.hpp>
#include <ostream>
#include <string>
#include <utility>
#include <vector>

namespace metafx::detail {

// Columns of text, padded to line up.
class TextTable {
 public:
  enum class Align : std::uint8_t { Left, Right };

  explicit TextTable(std::vector<Align> columns) : columns_(std::move(columns)), widths_(columns_.size()) {}

  void add_row(std::vector<std::string> cells) {
    cells.resize(columns_.size());
    for (std::size_t i = 0; i < cells.size(); ++i) {
      cells[i] = printable(cells[i]);
      widths_[i] = std::max(widths_[i], width_of(cells[i]));
    }
    rows_.push_back(std::move(cells));
  }

  void add_rule() { rows_.emplace_back(); }

  friend std::ostream& operator<<(std::ostream& out, const TextTable& table) {
    for (const auto& row : table.rows_) out << table.line(row) << '\n';
    return out;
  }

 private:
  // Counts UTF-8 characters, not bytes.
  static std::size_t width_of(const std::string& text) {
    const auto starts_character = [](char c) { return (static_cast<unsigned char>(c) & 0xc0U) != 0x80U; };
    return static_cast<std::size_t>(std::ranges::count_if(text, starts_character));
  }

  [[nodiscard]] std::string line(const std::vector<std::string>& row) const {
    std::string text;
    for (std::size_t i = 0; i < columns_.size(); ++i) {
      const std::string cell = row.empty() ? std::string(widths_[i], '-') : row[i];
      const std::string padding(widths_[i] - width_of(cell), ' ');
      text += columns_[i] == Align::Left ? cell + padding : padding + cell;
      text += "  ";
    }
    text.erase(text.find_last_not_of(' ') + 1);
    return text;
  }

  std::vector<Align> columns_;
  std::vector<std::size_t> widths_;
  std::vector<std::vector<std::string>> rows_;
};

}  // namespace metafx::detail
