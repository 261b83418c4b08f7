#pragma once

// The names in an exported graph, and what they stand for.

#include <metafx/io/pt2/records.hpp>
#include <metafx/ir/any_graph.hpp>
#include <optional>
#include <string_view>
#include <unordered_map>
#include <variant>
#include <vector>

namespace metafx::detail::pt2 {

// A parameter, buffer or constant. Its node is added just before its first use.
struct State {
  std::string_view path;
  Role role = Role::Parameter;
  MetaTensor tensor{};
  std::optional<Value> value{};
};

// A number that depends on data. If it has a bound, it is not negative either.
struct FromData {
  std::optional<Scalar> most{};
  bool is_floating_point = false;
  Int least = 0;
};

using Binding = std::variant<std::monostate, Value, Scalar, FromData, State*>;
using Scope = std::unordered_map<std::string_view, Binding>;

inline Binding look_up(std::string_view name, const Scope& scope) {
  const auto found = scope.find(name);
  require<Error>(found != scope.end(), "the program is malformed: '", name, "' is read before it is defined");
  return found->second;
}

// The name that an argument refers to, unless it is a literal.
inline std::optional<std::string_view> name_in(Json argument) {
  const auto [kind, value] = alternative(argument);
  if (kind == "as_tensor") return text(member(value, "name"));
  if (kind == "as_name") return text(value);
  const bool is_wrapper =
      kind == "as_sym_int" || kind == "as_sym_bool" || kind == "as_sym_float" || kind == "as_optional_tensor";
  return is_wrapper ? name_in(value) : std::nullopt;
}

inline Binding resolve(Json argument, const Scope& scope) {
  if (const auto name = name_in(argument)) return look_up(*name, scope);
  const auto [kind, value] = alternative(argument);
  if (kind == "as_int") return Scalar(integer(value));
  if (kind == "as_float") return Scalar(floating_point(value));
  if (kind == "as_bool") return Scalar(boolean(value));
  if (kind == "as_complex")
    return Scalar::complex(floating_point(member(value, "real")), floating_point(member(value, "imag")));
  return kind.starts_with("as_sym_") ? resolve(value, scope) : Binding();
}

// Appends the tensors and numbers in a list, which may hold other lists.
inline void append_items(std::vector<Binding>& bindings, Json list, const Scope& scope) {
  for (const Json item : items(list)) {
    if (item.is_array()) {
      append_items(bindings, item, scope);
    } else if (item.is_object()) {
      const std::optional<Json> tensor_name = optional_member(item, "name");
      bindings.push_back(tensor_name ? look_up(text(*tensor_name), scope) : resolve(item, scope));
    } else if (item.is_bool()) {
      bindings.emplace_back(Scalar(boolean(item)));
    } else if (item.is_number()) {
      bindings.emplace_back(item.is_int64() ? Scalar(integer(item)) : Scalar(floating_point(item)));
    }
  }
}

// Appends what `argument` stands for or, if it is a list or a dict, what each item does.
inline void append_resolved(std::vector<Binding>& bindings, Json argument, const Scope& scope) {
  const auto [kind, value] = alternative(argument);
  if (kind == "as_string_to_argument") {
    for (const auto [key, entry] : members(value)) append_resolved(bindings, entry, scope);
  } else if (value.is_array()) {
    append_items(bindings, value, scope);
  } else {
    bindings.push_back(resolve(argument, scope));
  }
}

inline bool is_tensor(const Binding& binding) {
  return std::holds_alternative<Value>(binding) || std::holds_alternative<State*>(binding);
}

inline Scalar exact(const Binding& binding) {
  require<Error>(std::holds_alternative<Scalar>(binding),
                 "a number was expected, and the program has something else here");
  return std::get<Scalar>(binding);
}

inline std::vector<Json> arguments_of(Json node) {
  std::vector<Json> arguments;
  for (const Json input : items(member(node, "inputs"))) arguments.push_back(member(input, "arg"));
  return arguments;
}

// The name of each result, with lists flattened. A result that is None has an empty one.
inline std::vector<std::string_view> result_names(Json node) {
  std::vector<std::string_view> names;
  for (const Json output : items(member(node, "outputs"))) {
    const auto [kind, value] = alternative(output);
    if (kind != "as_tensors") {
      names.push_back(name_in(output).value_or(""));
      continue;
    }
    for (const Json item : items(value)) names.push_back(text(member(item, "name")));
  }
  return names;
}

// The program has a fixed number of results for each call, whatever the sizes.
inline void check_result_count(std::size_t named, std::size_t count) {
  require<Error>(count <= named, "the program has ", named, " results here, but at these sizes there are ", count);
}

inline void define(std::span<const std::string_view> names, std::span<const Binding> results, Scope& scope) {
  for (std::size_t i = 0; i < names.size(); ++i) {
    if (names[i].empty()) continue;
    require<Error>(i < results.size(), "the program reads ", names.size(), " results, but at these sizes there are ",
                   results.size());
    scope[names[i]] = results[i];
  }
}

// What one graph of a file records of its values. A table is indexed when it is first needed.
class Records {
 public:
  explicit Records(Json graph) : graph_(graph) {}

  Json tensor(std::string_view name) { return find(tensors_, "tensor_values", name); }
  [[nodiscard]] Json graph() const { return graph_; }
  [[nodiscard]] bool has_tensor(std::string_view name) { return index(tensors_, "tensor_values").contains(name); }
  [[nodiscard]] bool has_integers() const { return optional_member(graph_, "sym_int_values").has_value(); }
  Json integer(std::string_view name) { return find(integers_, "sym_int_values", name); }

 private:
  using Table = std::unordered_map<std::string_view, Json>;

  const Table& index(Table& table, std::string_view key) {
    if (table.empty()) {
      for (const auto [recorded, value] : members(member(graph_, key))) table.emplace(recorded, value);
    }
    return table;
  }

  Json find(Table& table, std::string_view key, std::string_view name) {
    const auto found = index(table, key).find(name);
    require<Error>(found != table.end(), "the program is malformed: it has no record of '", name, "'");
    return found->second;
  }

  Json graph_;
  Table tensors_;
  Table integers_;
};

// A node of the file, with the names and records of the graph that it is in.
struct Site {
  Json node;
  std::vector<std::string_view> names;
  Scope* scope;
  Records* records;
  // The call's own arguments begin here, after those of an op that wraps it.
  std::size_t first_argument = 0;
};

}  // namespace metafx::detail::pt2
