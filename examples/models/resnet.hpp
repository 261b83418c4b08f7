#pragma once

// ResNet with bottleneck blocks (He et al., 2015), under torchvision's parameter names.

#include <torch/torch.h>

#include <cstdint>
#include <string>
#include <vector>

namespace models {

struct ResNetConfig {
  std::vector<std::int64_t> blocks_per_stage{3, 4, 6, 3};
  std::int64_t width = 64;
  std::int64_t classes = 1000;
};

inline torch::nn::Conv2d convolution(std::int64_t in, std::int64_t out, std::int64_t kernel, std::int64_t stride = 1) {
  return torch::nn::Conv2d(torch::nn::Conv2dOptions(in, out, kernel).stride(stride).padding(kernel / 2).bias(false));
}

class BottleneckImpl : public torch::nn::Module {
 public:
  static constexpr std::int64_t expansion = 4;

  BottleneckImpl(std::int64_t in, std::int64_t width, std::int64_t stride)
      : conv1_(register_module("conv1", convolution(in, width, 1))),
        bn1_(register_module("bn1", torch::nn::BatchNorm2d(width))),
        conv2_(register_module("conv2", convolution(width, width, 3, stride))),
        bn2_(register_module("bn2", torch::nn::BatchNorm2d(width))),
        conv3_(register_module("conv3", convolution(width, width * expansion, 1))),
        bn3_(register_module("bn3", torch::nn::BatchNorm2d(width * expansion))) {
    const std::int64_t out = width * expansion;
    if (stride != 1 || in != out) {
      downsample_ = register_module(
          "downsample", torch::nn::Sequential(convolution(in, out, 1, stride), torch::nn::BatchNorm2d(out)));
    }
  }

  torch::Tensor forward(const torch::Tensor& x) {
    torch::Tensor y = bn1_(conv1_(x)).relu_();
    y = bn2_(conv2_(y)).relu_();
    y = bn3_(conv3_(y));
    return y.add_(downsample_ ? downsample_->forward(x) : x).relu_();
  }

 private:
  torch::nn::Conv2d conv1_;
  torch::nn::BatchNorm2d bn1_;
  torch::nn::Conv2d conv2_;
  torch::nn::BatchNorm2d bn2_;
  torch::nn::Conv2d conv3_;
  torch::nn::BatchNorm2d bn3_;
  torch::nn::Sequential downsample_{nullptr};
};
TORCH_MODULE(Bottleneck);

// The default is ResNet-50.
class ResNetImpl : public torch::nn::Module {
 public:
  explicit ResNetImpl(const ResNetConfig& config = {})
      : conv1_(register_module("conv1", convolution(3, config.width, 7, 2))),
        bn1_(register_module("bn1", torch::nn::BatchNorm2d(config.width))) {
    std::int64_t channels = config.width;
    std::int64_t width = config.width;
    for (const std::int64_t blocks : config.blocks_per_stage) {
      torch::nn::Sequential stage;
      for (std::int64_t block = 0; block < blocks; ++block) {
        stage->push_back(Bottleneck(channels, width, block == 0 && !stages_.empty() ? 2 : 1));
        channels = width * BottleneckImpl::expansion;
      }
      stages_.emplace_back(register_module("layer" + std::to_string(stages_.size() + 1), stage));
      width *= 2;
    }
    fc_ = register_module("fc", torch::nn::Linear(channels, config.classes));
  }

  torch::Tensor forward(const torch::Tensor& images) {
    torch::Tensor x = torch::max_pool2d(bn1_(conv1_(images)).relu_(), 3, 2, 1);
    for (torch::nn::Sequential& stage : stages_) x = stage->forward(x);
    return fc_(torch::adaptive_avg_pool2d(x, {1, 1}).flatten(1));
  }

 private:
  torch::nn::Conv2d conv1_;
  torch::nn::BatchNorm2d bn1_;
  std::vector<torch::nn::Sequential> stages_;
  torch::nn::Linear fc_{nullptr};
};
TORCH_MODULE(ResNet);

}  // namespace models
