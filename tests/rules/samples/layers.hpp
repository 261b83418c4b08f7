#pragma once

// Reductions, products, norms, pooling and losses.

#include <array>

#include "movement.hpp"
#include "sampler.hpp"

namespace samples {

inline Arguments reduction(Sampler& s) {
  const at::Tensor self = s.any_tensor();
  const bool needs_dtype = s.name() == "norm";
  Arguments arguments{{"self", self},
                      {"dim", dim_or_dims(s, self.dim())},
                      {"keepdim", s.one_in(2)},
                      {"k", s.between(0, 3)},
                      {"p", 2},
                      {"half_to_float", false},
                      {"stable", true},
                      {"correction", 0},
                      {"unbiased", false}};
  if (needs_dtype || s.one_in(4)) arguments["dtype"] = s.float_dtype();
  return arguments;
}

inline Arguments softmax_backward(Sampler& s) {
  const at::Tensor output = s.float_tensor(s.sizes());
  return {{"grad_output", s.like(output)},
          {"output", output},
          {"dim", s.dim(output.dim())},
          {"input_dtype", output.scalar_type()}};
}

inline c10::IValue output_mask(Sampler& s, bool affine) {
  return c10::List<bool>({!s.one_in(4), affine && !s.one_in(4), affine && !s.one_in(4)});
}

inline Arguments product(Sampler& s) {
  const at::ScalarType dtype = s.one_in(8) ? at::kLong : s.float_dtype();
  const Sizes batch = s.named("bmm") ? Sizes{s.size()} : Sizes{};
  const Sizes rows = s.named("dot") ? Sizes{} : Sizes{s.size()};
  const Sizes inner{s.size()};
  const Sizes columns = s.named("mm") ? Sizes{s.size()} : Sizes{};
  const at::Tensor a = s.tensor(batch + rows + inner, dtype);
  const at::Tensor b = s.tensor(batch + inner + columns, dtype);
  const char* const vector = s.named("mv") ? "vec" : "other";
  const char* const second = s.named("mm") ? "mat2" : vector;
  if (!s.has("beta")) return s.spoiled({{"self", a}, {s.name() == "dot" ? "tensor" : second, b}});
  const Sizes result = (s.named("baddbmm") ? batch : Sizes{}) + rows + columns;
  // For an empty matrix, the real addmv forgets to broadcast its addend.
  if (s.named("mv") && a.numel() == 0) return {{"self", s.tensor(result, dtype).clone()}, {"mat", a}, {"vec", b}};
  // In place, these kernels check their addend in part, or resize it.
  const c10::IValue addend =
      s.name().ends_with('_') ? s.tensor(result, dtype).clone() : s.operand("self", result, dtype);
  if (s.name().ends_with('_'))
    return {{"self", addend}, {"mat", a}, {"mat1", a}, {"batch1", a}, {"vec", b}, {"mat2", b}, {"batch2", b}};
  if (s.named("bmm")) return s.spoiled({{"self", addend}, {"batch1", a}, {"batch2", b}});
  return s.spoiled({{"self", addend}, {s.named("mv") ? "mat" : "mat1", a}, {second, b}});
}

inline Arguments matmul(Sampler& s) {
  const at::ScalarType dtype = s.float_dtype();
  const Sizes batch = s.sizes(0, 2);
  const Sizes inner{s.size()};
  const Sizes left = s.one_in(5) ? inner : s.broadcastable(batch) + Sizes{s.size()} + inner;
  const Sizes right = s.one_in(5) ? inner : s.broadcastable(batch) + inner + Sizes{s.size()};
  return s.spoiled({{"self", s.tensor(left, dtype)}, {"other", s.tensor(right, dtype)}});
}

inline Arguments linear(Sampler& s) {
  const at::ScalarType dtype = s.float_dtype();
  const Sizes in{s.size()};
  const Sizes out{s.size()};
  Arguments arguments =
      s.spoiled({{"input", s.tensor(s.sizes(0, 3) + in, dtype)}, {"weight", s.tensor(out + in, dtype)}});
  arguments["bias"] = s.maybe(s.tensor(out, dtype));
  return arguments;
}

inline Arguments convolution(Sampler& s) {
  const bool is_kernel = s.has("transposed");
  const Int rank = is_kernel ? s.between(1, 3) : s.spatial_rank();
  const bool transposed = is_kernel ? s.one_in(3) : s.named("transpose");
  const at::ScalarType dtype = s.pick({at::kFloat, at::kFloat, at::kDouble});
  const Int groups = s.between(1, 2);
  const Int in = s.between(1, 3);
  const Int out = s.between(1, 3);
  // On one sample, or with one thread and a pointwise weight, the choice of kernel depends on the machine.
  const Sizes batch = rank < 3 && !is_kernel && s.one_in(5) ? Sizes{} : Sizes{rank == 3 ? 2 : s.size()};
  // Asked for the gradient of the bias alone, some back ends return that of the weight too.
  const bool trains = !s.one_in(4);
  const Sizes kernel = s.ints(rank - 1, 1, 3) + Sizes{s.between(rank == 3 ? 2 : 1, 3)};
  Arguments arguments{
      {"input", s.tensor(batch + Sizes{in * groups} + s.ints(rank, transposed ? 3 : 1, 6), dtype)},
      {"weight", s.tensor((transposed ? Sizes{in * groups, out} : Sizes{out * groups, in}) + kernel, dtype)}};
  if (!s.named("backward")) arguments = s.spoiled(arguments);
  arguments.insert({{"bias", s.maybe(s.tensor({out * groups}, dtype))},
                    {"stride", s.ints(rank, 1, 2)},
                    {"padding", s.ints(rank, 0, 1)},
                    {"dilation", s.ints(rank, 1, 1 + Int{s.one_in(3)})},
                    {"output_padding", s.ints(rank, 0, Int{transposed && s.one_in(3)})},
                    {"transposed", transposed},
                    {"benchmark", false},
                    {"deterministic", false},
                    {"cudnn_enabled", true},
                    {"allow_tf32", true},
                    {"groups", groups},
                    {"bias_sizes", Sizes{out * groups}},
                    {"output_mask", c10::List<bool>({s.one_in(2), trains, trains && s.one_in(2)})}});
  if (s.kind_of("padding") == c10::TypeKind::StringType) {
    arguments["padding"] = s.one_in(4) ? "valid" : "same";
    if (!s.one_in(4)) arguments["stride"] = s.ints(rank, 1, 1);
  }
  if (s.named("backward")) arguments["grad_output"] = s.like(run("convolution", arguments)[0]);
  return arguments;
}

inline Arguments slow_convolution(Sampler& s) {
  const Int rank = s.spatial_rank();
  const bool transposed = s.named("transpose");
  const at::ScalarType dtype = s.pick({at::kFloat, at::kDouble});
  const Sizes channels = s.ints(2, 2, 3);
  const Sizes kernel = s.ints(rank, 1, 3);
  Arguments arguments{
      {"self", s.tensor(Sizes{s.between(1, 2), channels[transposed ? 0 : 1]} + s.ints(rank, 4, 6), dtype)},
      {"weight", s.tensor(channels + kernel, dtype)},
      {"kernel_size", kernel},
      {"bias", s.maybe(s.tensor({channels[transposed ? 1 : 0]}, dtype))},
      {"stride", s.ints(rank, 1, 2)},
      {"padding", s.ints(rank, 0, 1)},
      {"dilation", s.ints(rank, 1, 2)},
      {"output_padding", Sizes(kernel.size())},
      {"output_mask", c10::List<bool>({s.one_in(2), s.one_in(2), s.one_in(2)})}};
  if (!s.named("backward")) return arguments;
  // Its kernel refuses channels-last.
  arguments["self"] = at::ones(arguments["self"].toTensor().sizes(), dtype);
  arguments["weight"] = at::ones(channels + kernel, dtype);
  arguments["grad_output"] = s.like(run("_slow_conv2d_forward", arguments)[0]);
  return arguments;
}

inline Arguments attention(Sampler& s) {
  const bool is_kernel = s.named("flash");
  const at::ScalarType dtype = s.float_dtype();
  const Sizes batch = is_kernel ? Sizes{s.between(1, 2)} : s.ints(s.pick({0, 1, 1, 1, 2}), 1, 2);
  const Int heads = s.between(1, 2);
  const Int groups = s.pick({1, 1, 2});
  const Int length = s.between(1, 4);
  const Int keys = s.between(1, 4);
  const Int size = s.between(2, 4);
  const auto input = [&](const Sizes& shape) {
    const at::Tensor any = s.tensor(batch + shape, dtype);
    return is_kernel && any.stride(-1) != 1 ? any.contiguous() : any;
  };
  Arguments arguments{
      {"query", input({heads * groups, length, size})},
      {"key", input({heads, keys, size})},
      {"value", input({heads, keys, !is_kernel && s.one_in(5) ? size + 1 : size})},
      {"enable_gqa", groups > 1 && !s.one_in(5)},
      {"is_causal", false},
      {"dropout_p", !is_kernel && s.one_in(5) ? 0.1 : 0.0},
      {"attn_mask", s.maybe(s.tensor({length, keys}, is_kernel ? dtype : s.pick({dtype, at::kBool, at::kLong})))}};
  if (!s.named("backward")) return arguments;
  const auto results = run("_scaled_dot_product_flash_attention_for_cpu", arguments);
  arguments.insert({{"out", results[0]}, {"logsumexp", results[1]}, {"grad_out", s.like(results[0])}});
  return arguments;
}

// A parameter of a norm, which beside a 16-bit input may be float32.
inline at::ScalarType parameter_dtype(Sampler& s, const at::Tensor& input) {
  return input.element_size() == 2 && s.one_in(2) ? at::kFloat : input.scalar_type();
}

inline Arguments batch_norm(Sampler& s) {
  const at::Tensor input = s.float_tensor(s.ints(s.between(2, 5), 1, 3));
  const at::ScalarType dtype = parameter_dtype(s, input);
  const auto parameter = [&] { return at::ones({input.size(1)}, dtype); };
  // Without statistics, the real kernel crashes in evaluation.
  const bool training = !s.has("running_mean") || ((s.has("training") || s.has("train")) && s.one_in(2));
  const bool affine = !s.one_in(3);
  Arguments arguments{{"input", input},  {"training", training}, {"train", training},
                      {"momentum", 0.1}, {"eps", 1e-5},          {"cudnn_enabled", true}};
  if (affine) arguments.insert({{"weight", parameter()}, {"bias", parameter()}});
  if (!training || s.named("legit") || s.one_in(2))
    arguments.insert({{"running_mean", parameter()}, {"running_var", parameter()}});
  if (s.name() == "batch_norm" && affine && s.one_in(8)) arguments["weight"] = at::ones({7}, dtype);
  if (!s.named("backward")) return arguments;
  const auto results = run("native_batch_norm", arguments);
  arguments.insert({{"grad_out", s.like(input)},
                    {"save_mean", results[1]},
                    {"save_invstd", results[2]},
                    {"output_mask", output_mask(s, affine)}});
  return arguments;
}

inline Arguments layer_norm(Sampler& s) {
  const Sizes shape = s.ints(s.between(1, 2), 1, 3);
  const at::Tensor input = s.float_tensor(s.sizes(0, 3) + shape);
  const at::ScalarType dtype = parameter_dtype(s, input);
  const bool affine = !s.one_in(3);
  Arguments arguments{{"input", input}, {"normalized_shape", shape}, {"eps", 1e-5}};
  if (affine) arguments.insert({{"weight", s.tensor(shape, dtype)}, {"bias", s.tensor(shape, dtype)}});
  if (!s.named("backward")) return s.spoiled(arguments);
  const auto results = run("native_layer_norm", arguments);
  arguments.insert({{"grad_out", s.like(input)},
                    {"mean", results[1]},
                    {"rstd", results[2]},
                    {"output_mask", output_mask(s, affine)}});
  return arguments;
}

inline Arguments group_norm(Sampler& s) {
  const Int groups = s.between(1, 2);
  const Int channels = groups * s.between(1, 2);
  const Int batch = s.between(1, 3);
  at::Tensor input = s.float_tensor(Sizes{batch, channels} + s.ints(s.between(0, 3), 1, 3));
  if (s.named("native")) input = input.contiguous(input.suggest_memory_format());
  const at::ScalarType dtype = parameter_dtype(s, input);
  const bool affine = !s.one_in(3);
  Arguments arguments{{"input", input}, {"num_groups", s.one_in(8) ? 3 : groups},  {"group", groups}, {"N", batch},
                      {"C", channels},  {"HxW", input.numel() / batch / channels}, {"eps", 1e-5}};
  if (affine) arguments.insert({{"weight", at::ones({channels}, dtype)}, {"bias", at::ones({channels}, dtype)}});
  if (!s.named("backward")) return arguments;
  const auto results = run("native_group_norm", arguments);
  arguments.insert({{"grad_out", at::ones_like(results[0])}, {"mean", results[1]}, {"rstd", results[2]}});
  // Unless the input's gradient is wanted, the real channels-last kernel crashes.
  arguments["output_mask"] = c10::List<bool>({true, affine, affine && s.one_in(2)});
  return arguments;
}

inline Arguments weight_norm(Sampler& s) {
  const at::Tensor v = s.float_tensor(s.ints(3, 1, 3)).contiguous();
  const at::Tensor g = at::ones({v.size(0), 1, 1}, v.options());
  const auto results = at::_weight_norm_interface(v, g, 0);
  return {{"v", v},
          {"g", g},
          {"dim", 0},
          {"grad_w", std::get<0>(results)},
          {"saved_v", v},
          {"saved_g", g},
          {"saved_norms", std::get<1>(results)}};
}

inline Arguments pooling(Sampler& s) {
  const Int rank = s.spatial_rank();
  const Sizes lead =
      s.one_in(12) ? s.ints(3, 1, 2) : (s.one_in(4) ? Sizes{} : Sizes{s.size()}) + Sizes{s.between(1, 3)};
  Arguments arguments{{"self", s.tensor(lead + s.ints(rank, 1, 6), s.pick({at::kFloat, at::kDouble}))},
                      {"kernel_size", s.ints(rank, 1, 3)},
                      {"stride", s.ints(s.one_in(4) ? 0 : rank, 1, 3)},
                      {"padding", s.ints(rank, 0, Int{s.one_in(2)})},
                      {"dilation", s.ints(rank, 1, 1 + Int{s.one_in(3)})},
                      {"ceil_mode", s.one_in(2)},
                      {"count_include_pad", true},
                      {"output_size", s.ints(rank, 1, s.one_in(3) ? 1 : 3)}};
  // Without a batch, max_pool3d mistakes some permuted volumes for batches of images.
  const bool needs_contiguous = s.name().starts_with("max_pool3d") && lead.size() == 1;
  if (needs_contiguous) arguments["self"] = at::ones(arguments["self"].toTensor().sizes());
  if (!s.named("backward")) return arguments;
  // A dilated window can miss the image, and then the real backward kernel writes out of bounds.
  arguments["dilation"] = s.ints(rank, 1, 1);
  const auto results = run(s.forward_name(), arguments);
  arguments.insert({{"grad_output", needs_contiguous ? results[0] : s.like(results[0])}, {"indices", results.back()}});
  return arguments;
}

inline Arguments upsample(Sampler& s) {
  const Int rank = s.spatial_rank();
  const at::Tensor input =
      s.float_tensor(Sizes{s.size(), s.between(1, 4)} + s.ints(rank + Int{!s.named("backward") && s.one_in(12)}, 1, 4));
  const Sizes size = s.ints(rank, 1, 5);
  Arguments arguments{{"self", input},
                      {"input", input},
                      {"output_size", size},
                      {"align_corners", s.one_in(2)},
                      {"input_size", input.sizes().vec()},
                      {"grad_output", s.float_tensor(input.sizes().slice(0, 2).vec() + size)}};
  if (s.has("scale_factors") && s.one_in(2)) {
    arguments["scale_factors"] = std::vector<double>(static_cast<std::size_t>(rank), s.pick({0.5, 1.7, 2.0}));
    if (!s.one_in(8)) arguments.erase("output_size");
  }
  return arguments;
}

inline Arguments patches(Sampler& s) {
  const Sizes image = s.ints(2, 1, 5);
  Arguments arguments{{"self", s.float_tensor(s.sizes(0, 1) + Sizes{s.between(1, 3)} + image)},
                      {"output_size", image},
                      {"kernel_size", s.ints(2, 1, 3)},
                      {"dilation", s.ints(2, 1, 2)},
                      {"padding", s.ints(2, 0, 2)},
                      {"stride", s.ints(2, 1, 2)}};
  if (s.name() == "col2im") arguments["self"] = s.like(run("im2col", arguments)[0]);
  return s.spoiled(arguments);
}

inline Arguments grid_sample(Sampler& s) {
  const Int rank = s.spatial_rank();
  const at::Tensor input = s.tensor(Sizes{s.size()} + s.ints(rank + 1, 1, 4), s.pick({at::kFloat, at::kDouble}));
  const at::Tensor grid = s.tensor(Sizes{input.size(0)} + s.ints(rank, 1, 3) + Sizes{rank}, input.scalar_type(), 0);
  Arguments arguments{{"input", input},
                      {"grid", grid},
                      {"interpolation_mode", s.between(0, 4 - rank)},
                      {"padding_mode", 0},
                      {"align_corners", false}};
  if (!s.named("backward")) return s.spoiled(arguments);
  arguments.insert({{"grad_output", s.like(run(s.forward_name(), arguments)[0])},
                    {"output_mask", c10::List<bool>({s.one_in(2), true})}});
  return arguments;
}

inline Arguments nll_loss(Sampler& s) {
  const bool is_image = s.named("2d");
  const Sizes batch = !is_image && s.one_in(4) ? Sizes{} : Sizes{s.between(1, 3)};
  const Sizes image = is_image ? s.ints(2, 1, 3) : Sizes{};
  const at::Tensor self = s.float_tensor(batch + Sizes{3} + image);
  Arguments arguments{{"self", self},
                      {"target", s.indices(batch + image)},
                      {"weight", s.maybe(at::ones({3}, self.options()))},
                      {"reduction", s.between(0, 2)},
                      {"ignore_index", -100}};
  if (!s.named("backward")) return s.spoiled(arguments);
  const auto results = run(is_image ? "nll_loss2d_forward" : "nll_loss_forward", arguments);
  arguments.insert({{"grad_output", results[0]}, {"total_weight", results[1]}});
  return arguments;
}

inline Arguments mse_loss(Sampler& s) {
  const at::Tensor self = s.float_tensor(s.sizes());
  Arguments arguments{{"self", self}, {"target", s.like(self)}, {"reduction", s.between(0, 2)}};
  if (!s.named("backward")) return s.spoiled(arguments);
  arguments["grad_output"] = s.like(run("mse_loss", arguments)[0]);
  return arguments;
}

inline std::vector<Recipe> layer_recipes() {
  return {
      {"sum prod mean var std var_mean std_mean linalg_vector_norm norm logsumexp any all amin amax min max argmin "
       "argmax "
       "aminmax count_nonzero cummax cummin kthvalue logcumsumexp median mode nanmedian nansum trace cumsum cumprod "
       "sort topk softmax log_softmax _safe_softmax _softmax _log_softmax",
       reduction},
      {"_softmax_backward_data _log_softmax_backward_data", softmax_backward},
      {"dot vdot _addmm_activation mv mm bmm addmv addmm baddbmm addbmm", product},
      {"matmul", matmul},
      {"linear", linear},
      {"convolution _convolution convolution_backward conv#d conv_transpose#d", convolution},
      {"_slow_conv2d_forward _slow_conv2d_backward slow_conv3d_forward slow_conv_dilated#d slow_conv_transpose#d",
       slow_convolution},
      {"scaled_dot_product_attention _scaled_dot_product_flash_attention_for_cpu "
       "_scaled_dot_product_flash_attention_for_cpu_backward",
       attention},
      {"batch_norm native_batch_norm _native_batch_norm_legit _native_batch_norm_legit_no_training "
       "native_batch_norm_backward",
       batch_norm},
      {"layer_norm native_layer_norm native_layer_norm_backward", layer_norm},
      {"group_norm native_group_norm native_group_norm_backward", group_norm},
      {"_weight_norm_interface _weight_norm_interface_backward", weight_norm},
      {"max_pool#d max_pool#d_with_indices max_pool#d_with_indices_backward avg_pool#d avg_pool#d_backward "
       "adaptive_avg_pool#d "
       "_adaptive_avg_pool#d _adaptive_avg_pool#d_backward adaptive_max_pool#d adaptive_max_pool#d_backward",
       pooling},
      {"upsample_nearest#d upsample_nearest#d_backward _upsample_nearest_exact#d _upsample_nearest_exact#d_backward "
       "upsample_linear1d upsample_bilinear2d upsample_trilinear3d upsample_bicubic2d upsample_linear1d_backward "
       "upsample_bilinear2d_backward upsample_trilinear3d_backward upsample_bicubic2d_backward _upsample_bilinear2d_aa "
       "_upsample_bicubic2d_aa _upsample_bilinear2d_aa_backward _upsample_bicubic2d_aa_backward",
       upsample},
      {"nll_loss_forward nll_loss2d_forward nll_loss_backward nll_loss2d_backward", nll_loss},
      {"mse_loss mse_loss_backward", mse_loss},
      {"im2col col2im", patches},
      {"grid_sampler_#d grid_sampler_#d_backward", grid_sample},
  };
}

}  // namespace samples
