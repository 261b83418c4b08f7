#pragma once

// Reads an exported program's signature: its inputs, its state and its outputs.

#include <algorithm>
#include <cstddef>
#include <deque>
#include <map>
#include <metafx/analysis/ties.hpp>
#include <metafx/io/pt2/guards.hpp>
#include <metafx/io/pt2/importer.hpp>
#include <metafx/io/pt2/results.hpp>
#include <metafx/io/pt2/symbols.hpp>
#include <metafx/ir/input_shapes.hpp>
#include <set>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <vector>

namespace metafx::detail::pt2 {

// The record of the archive that holds a tensor's storage.
struct Payload {
  std::string record;
  Int bytes = 0;
};

// By the path of the parameter, buffer or constant. A file without weights has none.
using Payloads = std::map<std::string, Payload, std::less<>>;

class ProgramReader {
 public:
  ProgramReader(Json program, const Payloads& payloads)
      : program_(program),
        graph_json_(member(member(program, "graph_module"), "graph")),
        signature_(member(member(program, "graph_module"), "signature")),
        payloads_(&payloads),
        records_(graph_json_) {}

  AnyGraph read(const InputSizes& sizes, Context context) && {
    context.ranges = member(program_, "range_constraints");
    const Symbols symbols(input_records(), context.ranges, sizes);
    context.symbols = symbols.values();
    if (symbols.is_resized()) check_guards(context.symbols);
    needs_gradient_ = &sizes.requires_grad;
    Scope scope = bind_inputs(context.symbols);
    context.autocast = {graph_json_, device_};
    Importer importer(graph_, context);
    add_outputs(importer, importer.add_graph(graph_json_, scope), scope);
    if (has_transforms(graph_)) {
      require<Error>(context.lower_transforms != nullptr,
                     "the program uses vmap or jvp, and only LibTorch knows what they run: use import_graph, with "
                     "nlohmann/json.hpp on the include path");
      context.lower_transforms(graph_);
    }
    fix_input_shapes(graph_);
    graph_.annotations().modules = context.modules.types();
    note_unread_state();
    return std::move(graph_);
  }

 private:
  void check_guards(const SymbolValues& symbols) {
    std::vector<std::string_view> inputs;
    for (const Json spec : input_specs()) {
      const auto [kind, value] = alternative(spec);
      if (kind == "user_input") inputs.push_back(name_in(member(value, "arg")).value_or(""));
      if (kind == "constant_input") inputs.push_back(text(member(value, "name")));
    }
    const Guards guards(inputs, records_, symbols);
    for (const std::string& guard : texts(program_, "guards_code")) guards.check(guard);
  }

  void note_unread_state() {
    std::set<StorageId> counted;
    for (const State& state : states_) {
      if (state.value) counted.insert(state.tensor.storage);
    }
    std::vector<IdleTensor> without_record;
    for (const State& state : states_) {
      if (state.value || state.role == Role::Constant) continue;
      const IdleTensor idle{std::string(state.path), state.tensor, state.role};
      if (state.role == Role::Parameter) graph_.annotations().unread_parameters.push_back({idle.name, idle.tensor});
      if (!payloads_->contains(state.path)) {
        without_record.push_back(idle);
      } else if (counted.insert(state.tensor.storage).second) {
        graph_.annotations().idle_state.push_back(idle);
      }
    }
    add_unless_tied(graph_, without_record);
  }

  [[nodiscard]] JsonArray input_specs() const { return items(member(signature_, "input_specs")); }

  Json recorded_integer(Json sym_int) { return records_.integer(text(member(sym_int, "as_name"))); }

  // A dynamic integer among the inputs counts as one of a single size.
  std::vector<InputRecord> input_records() {
    std::vector<InputRecord> inputs;
    for (const Json spec : input_specs()) {
      if (alternative(spec).kind != "user_input") continue;
      const auto [kind, value] = alternative(member(alternative(spec).value, "arg"));
      if (kind == "as_sym_int") inputs.push_back({text(member(value, "as_name")), {recorded_integer(value)}});
      if (kind != "as_tensor") continue;
      InputRecord& input = inputs.emplace_back(InputRecord{text(member(value, "name")), {}});
      for (const Json size : items(member(records_.tensor(input.name), "sizes"))) input.sizes.push_back(size);
    }
    return inputs;
  }

  Scope bind_inputs(const SymbolValues& symbols) {
    Scope scope;
    for (const Json spec : input_specs()) {
      const auto [kind, value] = alternative(spec);
      if (kind == "user_input") {
        bind_user_input(member(value, "arg"), symbols, scope);
      } else if (kind == "parameter") {
        bind_state(value, "parameter_name", Role::Parameter, symbols, scope);
      } else if (kind == "buffer") {
        bind_state(value, "buffer_name", Role::Buffer, symbols, scope);
      } else if (kind == "tensor_constant") {
        bind_state(value, "tensor_constant_name", Role::Constant, symbols, scope);
      } else if (kind == "token" || kind == "custom_obj") {
        scope[text(member(member(value, "arg"), "name"))] = {};
      } else {
        require<Error>(kind == "constant_input", "an input of the kind '", kind, "' is not supported: update metafx");
      }
    }
    return scope;
  }

  MetaTensor source_tensor(std::string_view name, const SymbolValues& symbols) {
    if (device_.empty() || device_ == "cpu") device_ = device_type(records_.tensor(name));
    MetaTensor meta = tensor(records_.tensor(name), symbols);
    meta.storage = graph_.new_storage();
    return meta;
  }

  void bind_user_input(Json argument, const SymbolValues& symbols, Scope& scope) {
    const auto [kind, value] = alternative(argument);
    if (kind == "as_sym_int") scope[text(member(value, "as_name"))] = Scalar(size(recorded_integer(value), symbols));
    if (const auto name = name_in(argument); name && (kind == "as_sym_float" || kind == "as_sym_bool"))
      scope[*name] = FromData{.is_floating_point = kind == "as_sym_float"};
    if (kind != "as_tensor") return;
    const std::string_view name = text(member(value, "name"));
    MetaTensor meta = source_tensor(name, symbols);
    if (const auto given = needs_gradient_->find(name); given != needs_gradient_->end())
      meta = meta.with_grad(given->second);
    scope[name] = graph_.placeholder(name, meta);
  }

  void bind_state(Json spec, std::string_view path_key, Role role, const SymbolValues& symbols, Scope& scope) {
    const std::string_view name = text(member(member(spec, "arg"), "name"));
    State state{path(member(spec, path_key)), role, source_tensor(name, symbols)};
    state.tensor.requires_grad = state.tensor.requires_grad && role == Role::Parameter;
    State* const twin = share_storage(state);
    scope[name] = by_path_[state.path] = twin != nullptr ? twin : &states_.emplace_back(state);
    if (const auto payload = payloads_->find(state.path); payload != payloads_->end() && twin == nullptr) {
      by_record_.emplace(payload->second.record, &states_.back());
    }
  }

  // Tensors in one record share a storage. Returns the earlier one that `state` is just another name for.
  State* share_storage(State& state) {
    const auto payload = payloads_->find(state.path);
    if (payload == payloads_->end()) return nullptr;
    const auto& [record, bytes] = payload->second;
    require<Error>(bytes >= state.tensor.storage_bytes, "the record of ", state.path, " has ", bytes, " bytes, but ",
                   state.tensor, " needs ", state.tensor.storage_bytes);
    state.tensor.storage_bytes = bytes;
    for (auto [at, end] = by_record_.equal_range(record); at != end; ++at) {
      state.tensor.storage = at->second->tensor.storage;
      if (state.tensor == at->second->tensor) return at->second;
    }
    return nullptr;
  }

  // A decomposed program returns its updates to buffers and inputs, for the caller to write back.
  void add_outputs(Importer& importer, const std::vector<Binding>& outputs, const Scope& scope) {
    const std::vector<ResultPath> paths = result_paths(program_);
    std::vector<Operand> results;
    std::size_t user_outputs = 0;
    std::size_t next = 0;
    for (const Json spec : items(member(signature_, "output_specs"))) {
      require<Error>(next < outputs.size(), "the program is malformed: its signature has more outputs than its graph");
      const Operand output = importer.operand_of(outputs[next++]);
      const auto [kind, value] = alternative(spec);
      if (kind == "token") continue;
      require<Error>(!kind.starts_with("gradient_to"),
                     "the program has its own backward pass: export only its forward");
      if (kind == "user_output" || kind == "loss_output") {
        if (output.value()) results.push_back(output);
        if (output.value() && user_outputs < paths.size())
          graph_.annotations().result_paths.push_back(paths[user_outputs]);
        ++user_outputs;
        continue;
      }
      const Opaque copy{.name = "copy_", .arguments = {{"self", OperandRange{0}}, {"src", OperandRange{1}}}};
      const Operand target = importer.operand_of(mutated(kind, value, scope));
      if (target != output) importer.add_call(copy, {target, output}, {.mode = {.grad_enabled = false}});
    }
    graph_.output(std::move(results));
  }

  [[nodiscard]] Binding mutated(std::string_view kind, Json spec, const Scope& scope) const {
    const bool is_input = kind == "user_input_mutation";
    require<Error>(is_input || kind == "buffer_mutation" || kind == "parameter_mutation", "an output of the kind '",
                   kind, "' is not supported");
    const Scope& names = is_input ? scope : by_path_;
    const auto found = names.find(text(member(spec, concat(before_last(kind, "_"), "_name"))));
    require<Error>(found != names.end(), "the program is malformed: it updates something that it does not have");
    return found->second;
  }

  Json program_;
  Json graph_json_;
  Json signature_;
  const Payloads* payloads_;
  const decltype(InputSizes::requires_grad)* needs_gradient_ = nullptr;
  Records records_;
  std::deque<State> states_;
  Scope by_path_;
  std::multimap<std::string_view, State*> by_record_;
  std::string_view device_;
  AnyGraph graph_;
};

}  // namespace metafx::detail::pt2
