#pragma once

// Views, copies, factories and indexing.

#include "sampler.hpp"

namespace samples {

// One dimension where the overload takes one, and otherwise a list.
inline c10::IValue dim_or_dims(Sampler& s, Int rank) {
  return s.kind_of("dim") == c10::TypeKind::ListType ? c10::IValue(s.dims(rank)) : c10::IValue(s.dim(rank));
}

inline Arguments by_dims(Sampler& s) {
  // Autograd forbids detach_ on a view, which metadata cannot tell. tril_ and triu_ refuse only some expanded tensors.
  const bool needs_copy = s.name() == "detach_" || s.name() == "tril_" || s.name() == "triu_";
  const at::Tensor self = needs_copy ? s.any_tensor().clone() : s.any_tensor();
  const Int rank = self.dim();
  const Sizes dims = s.named("permute") && !s.one_in(8) ? s.permutation(rank) : s.dims(rank);
  return {{"self", self},
          {"dim", dim_or_dims(s, rank)},
          {"dim0", s.dim(rank)},
          {"dim1", s.dim(rank)},
          {"dims", dims},
          {"start_dim", s.dim(rank)},
          {"end_dim", s.dim(rank)},
          {"diagonal", s.between(-1, 1)},
          {"shifts", s.ints(std::max<Int>(std::ssize(dims), 1), -5, 5)}};
}

inline Arguments expand(Sampler& s) {
  Sizes size = s.sizes();
  const at::Tensor self = s.one_in(8) ? s.any_tensor() : s.float_tensor(s.broadcastable(size));
  const at::Tensor other = s.float_tensor(size);
  for (Int& entry : size) entry = s.one_in(8) ? -1 : entry;
  return {{"self", self}, {"size", size}, {"other", other}};
}

// Other sizes for as many elements.
inline Sizes regrouped(Sampler& s, const Sizes& sizes) {
  Sizes result;
  for (const Int size : sizes) {
    if (!result.empty() && s.one_in(3)) {
      result.back() *= size;
    } else {
      result = result + (size == 4 && s.one_in(2) ? Sizes{2, 2} : Sizes{size});
    }
    if (s.one_in(8)) result.push_back(s.one_in(8) ? 2 : 1);
  }
  return result;
}

inline Arguments reshape(Sampler& s) {
  const at::Tensor self = s.any_tensor(0, 4);
  const Int dim = self.dim() == 0 ? 0 : s.between(0, self.dim() - 1);
  Sizes size = regrouped(s, s.named("unflatten") && self.dim() > 0 ? Sizes{self.size(dim)} : self.sizes().vec());
  const at::Tensor other = s.float_tensor(size);
  for (Int& entry : size) entry = s.one_in(5) ? -1 : entry;
  return {{"self", self}, {"size", size},   {"shape", size},         {"sizes", size},
          {"dim", dim},   {"other", other}, {"dtype", s.any_dtype()}};
}

inline Arguments restride(Sampler& s) {
  const Sizes size = s.sizes(0, 3);
  const bool may_overrun = s.named("as_strided") || s.named("resize");
  return {{"self", may_overrun ? s.any_tensor() : at::ones({200})},
          {"size", size},
          {"stride", s.ints(std::ssize(size), 0, 3)},
          {"storage_offset", s.maybe(s.between(0, 2))}};
}

inline Arguments complex_view(Sampler& s) {
  const at::Tensor pairs =
      s.tensor(s.sizes(0, 3) + Sizes{s.one_in(8) ? 3 : 2}, s.pick({at::kFloat, at::kDouble, at::kLong}));
  return {{"self", s.named("real") && !s.one_in(8) ? s.tensor(s.sizes(), at::kComplexFloat) : pairs}};
}

inline Arguments part(Sampler& s) {
  const at::Tensor self = s.any_tensor();
  const Int dim = s.dim(self.dim());
  const Int first = s.between(0, 2);
  Arguments arguments{{"self", self},
                      {"dim", dim},
                      {"dimension", dim},
                      {"start", s.between(-5, 4)},
                      {"end", s.between(-4, 6)},
                      {"step", s.one_in(12) ? 0 : s.between(1, 3)},
                      {"length", s.between(0, 3)},
                      {"index", s.between(-4, 3)},
                      {"split_size", s.between(0, 3)},
                      {"chunks", s.between(0, 4)},
                      {"size", s.between(0, 3)},
                      {"split_sizes", Sizes{first, s.between(1, 2)}}};
  if (!s.named("backward")) return arguments;
  const std::string forward = s.name().substr(0, s.name().find('_'));
  const std::map<std::string, const char*> overloads{{"slice", "Tensor"}, {"select", "int"}, {"unfold", ""}};
  const at::Tensor gradient = s.like(run(forward, arguments, overloads.at(forward))[0]).to(at::kFloat);
  arguments.insert({{"grad_output", gradient}, {"grad_in", gradient}, {"input_sizes", self.sizes().vec()}});
  return arguments;
}

inline Arguments convert(Sampler& s) {
  const at::Tensor self = s.any_tensor();
  const bool needs_dtype = s.named("to") && !s.has("layout");
  return {{"self", self},
          {"a", self},
          {"other", s.any_tensor()},
          {"memory_format", s.memory_format()},
          {"copy", s.one_in(4)},
          {"dtype", needs_dtype ? c10::IValue(s.any_dtype()) : s.maybe(s.any_dtype())},
          {"device", at::Device(at::kCPU)},
          {"size", s.maybe(self.sizes().vec())}};
}

inline Arguments overwrite(Sampler& s) {
  const at::Tensor self = s.any_tensor();
  return s.spoiled({{"self", self},
                    {"src", s.operand("src", self.sizes().vec(), s.any_dtype())},
                    {"value", s.operand("value", {}, s.any_dtype())},
                    {"p", s.kind_of("p") == c10::TypeKind::TensorType ? s.operand("p", self.sizes().vec(), at::kFloat)
                                                                      : c10::IValue(s.pick({0.5, 0.5, 2.0}))},
                    {"to", s.pick({1.0, 1.0, -1.0})},
                    {"std", s.pick({1.0, 1.0, -1.0})}});
}

inline Arguments factory(Sampler& s) {
  Sizes size = s.sizes();
  if (s.one_in(15)) size.push_back(-1);
  return {{"self", s.any_tensor()},
          {"size", size},
          {"stride", s.ints(std::ssize(size), 0, 5)},
          {"fill_value", s.number()},
          {"s", s.number()},
          {"dtype", s.maybe(s.any_dtype())},
          {"memory_format", s.memory_format()},
          {"n", s.size()},
          {"m", s.size()},
          {"low", s.between(0, 1)},
          {"high", s.between(1, 2)}};
}

inline Arguments range(Sampler& s) {
  return {{"start", s.pick<at::Scalar>({0, 1, 0.5, 12})},
          {"end", s.pick<at::Scalar>({0, 7, 9, 6.3})},
          {"step", s.pick<at::Scalar>({1, 2, 1.5, -2, 0})},
          {"steps", s.between(-1, 5)},
          {"dtype", s.maybe(s.pick({at::kLong, at::kInt, at::kFloat, at::kDouble}))}};
}

inline Arguments join(Sampler& s) {
  const Sizes shape = s.sizes(0, 4);
  const Int dim = s.dim(std::ssize(shape));
  std::vector<at::Tensor> tensors;
  for (Int count = s.between(1, 3); count > 0; --count) {
    Sizes own = s.one_in(12) ? s.pick({Sizes{0}, s.sizes()}) : shape;
    if (s.named("cat") && dim >= 0 && dim < std::ssize(own)) own[static_cast<std::size_t>(dim)] = s.size();
    tensors.push_back(s.tensor(own, s.one_in(4) ? s.any_dtype() : at::kFloat));
  }
  return {{"tensors", tensors}, {"dim", dim}};
}

inline Arguments repeat_or_diff(Sampler& s) {
  const at::Tensor self = s.any_tensor(0, 4);
  return {{"self", self},
          {"repeats", s.ints(s.between(0, 5), 0, 2)},
          {"n", s.between(0, 3)},
          {"dim", s.dim(self.dim())},
          {"prepend", s.maybe(s.like(self))},
          {"append", s.maybe(s.like(self))}};
}

inline Arguments shuffle(Sampler& s) {
  const Sizes shape = s.sizes(0, 2) + Sizes{s.pick({3, 4, 8}), s.pick({2, 3, 4}), 2};
  return {{"self", s.float_tensor(shape)}, {"upscale_factor", s.between(0, 2)}, {"downscale_factor", s.between(0, 2)}};
}

inline Arguments pad(Sampler& s) {
  const Int rank = s.has("padding") ? s.spatial_rank() : s.between(1, 3);
  const std::string mode = s.pick({"constant", "reflect", "replicate", "circular"});
  const Sizes amounts = s.ints(2 * rank, s.named("constant") ? -1 : 0, 2);
  Arguments arguments{{"self", s.float_tensor(s.sizes(0, 3) + s.ints(rank, 2, 4))},
                      {"pad", amounts},
                      {"padding", amounts},
                      {"mode", mode}};
  if (s.named("backward")) arguments["grad_output"] = s.like(run(s.forward_name(), arguments)[0]);
  return arguments;
}

inline Arguments advanced_index(Sampler& s) {
  const at::Tensor self = s.tensor(s.ints(s.between(1, 4), 1, 4), s.any_dtype());
  const Sizes shape = s.sizes(0, 2);
  c10::List<std::optional<at::Tensor>> indices;
  const Int count = s.between(1, self.dim() + Int{s.one_in(12)});
  const bool by_mask = s.one_in(4) && count <= self.dim();
  for (Int dim = 0; dim < count; ++dim) {
    const bool is_last = dim + 1 == count;
    if (!is_last && (by_mask || s.one_in(3))) {
      indices.push_back(std::nullopt);
    } else if (by_mask) {
      indices.push_back(
          s.tensor(self.sizes()
                       .slice(static_cast<std::size_t>(dim), static_cast<std::size_t>(s.between(1, self.dim() - dim)))
                       .vec(),
                   at::kBool));
    } else {
      indices.push_back(s.tensor(s.broadcastable(shape), s.pick({at::kLong, at::kLong, at::kLong, at::kInt}), 0));
    }
  }
  Arguments arguments{{"self", self}, {"indices", indices}, {"accumulate", s.one_in(2)}};
  if (s.has("values"))
    arguments["values"] = s.operand("values", at::index(self, indices).sizes().vec(), self.scalar_type());
  return arguments;
}

inline Arguments embedding(Sampler& s) {
  const Sizes shape = s.sizes(0, 3);
  if (!s.named("backward"))
    return s.spoiled({{"weight", s.float_tensor({3, s.between(1, 4)})}, {"indices", s.indices(shape)}});
  return {{"grad_output", s.float_tensor(shape + Sizes{4})},
          {"indices", s.indices(shape)},
          {"num_weights", 5},
          {"padding_idx", -1},
          {"scale_grad_by_freq", false}};
}

inline Arguments index_select(Sampler& s) {
  const at::Tensor self = s.float_tensor(s.ints(s.between(0, 4), 1, 4));
  Arguments arguments{
      {"self", self}, {"dim", s.dim(self.dim())}, {"index", s.indices(s.sizes(0, 1))}, {"reduce", "amax"}};
  if (s.has("source")) arguments["source"] = s.like(run("index_select", arguments)[0]);
  return s.spoiled(arguments);
}

inline Arguments gather(Sampler& s) {
  const at::Tensor self = s.float_tensor(s.ints(s.between(0, 4), 1, 4));
  const Sizes shape = s.broadcastable(self.sizes().vec());
  return s.spoiled({{"self", self},
                    {"dim", s.dim(self.dim())},
                    {"index", s.indices(shape)},
                    {"reduce", "sum"},
                    {"src", s.tensor(shape, self.scalar_type())},
                    {"value", 1}});
}

inline std::vector<Recipe> movement_recipes() {
  return {
      {"alias detach lift_fresh lift_fresh_copy t transpose permute squeeze unsqueeze flatten unbind flip roll tril "
       "triu nonzero",
       by_dims},
      {"expand expand_as", expand},
      {"view _unsafe_view view_as reshape reshape_as unflatten", reshape},
      {"as_strided _reshape_alias resize", restride},
      {"view_as_real view_as_complex", complex_view},
      {"slice narrow narrow_copy select split unsafe_split split_with_sizes chunk unfold slice_backward "
       "select_backward "
       "unfold_backward",
       part},
      {"clone contiguous _to_copy to type_as _assert_tensor_metadata", convert},
      {"copy fill zero bernoulli uniform normal exponential", overwrite},
      {"_efficientzerotensor empty zeros ones full rand randn empty_like zeros_like ones_like full_like rand_like "
       "randn_like new_empty "
       "new_zeros "
       "new_ones new_full empty_strided new_empty_strided scalar_tensor eye randint",
       factory},
      {"arange linspace", range},
      {"cat stack", join},
      {"repeat diff", repeat_or_diff},
      {"pixel_shuffle pixel_unshuffle", shuffle},
      {"pad constant_pad_nd reflection_pad#d replication_pad#d reflection_pad#d_backward replication_pad#d_backward",
       pad},
      {"index index_put _index_put_impl", advanced_index},
      {"masked_select",
       [](Sampler& s) {
         return Arguments{{"self", s.any_tensor(0, 2)}, {"mask", s.tensor(s.sizes(0, 2), at::kBool)}};
       }},
      {"embedding embedding_dense_backward", embedding},
      {"index_select index_add index_copy index_reduce", index_select},
      {"gather scatter scatter_add scatter_reduce", gather},
  };
}

}  // namespace samples
