#pragma once

#include <torch/torch.h>

namespace models {

// AlexNet with torchvision's sizes.
inline torch::nn::Sequential alexnet() {
  namespace nn = torch::nn;
  nn::Sequential layers;
  const auto convolve = [&](const nn::Conv2dOptions& options, bool is_pooled) {
    layers->push_back(nn::Conv2d(options));
    layers->push_back(nn::ReLU(nn::ReLUOptions(true)));
    if (is_pooled) layers->push_back(nn::MaxPool2d(nn::MaxPool2dOptions(3).stride(2)));
  };
  convolve(nn::Conv2dOptions(3, 64, 11).stride(4).padding(2), true);
  convolve(nn::Conv2dOptions(64, 192, 5).padding(2), true);
  convolve(nn::Conv2dOptions(192, 384, 3).padding(1), false);
  convolve(nn::Conv2dOptions(384, 256, 3).padding(1), false);
  convolve(nn::Conv2dOptions(256, 256, 3).padding(1), true);
  layers->push_back(nn::AdaptiveAvgPool2d(6));
  layers->push_back(nn::Flatten());
  for (const int features : {256 * 6 * 6, 4096}) {
    layers->push_back(nn::Dropout());
    layers->push_back(nn::Linear(features, 4096));
    layers->push_back(nn::ReLU(nn::ReLUOptions(true)));
  }
  layers->push_back(nn::Linear(4096, 1000));
  return layers;
}

}  // namespace models
