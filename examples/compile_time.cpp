// Checks a transformer's shapes and costs while compiling. It needs no LibTorch.

#include <iostream>
#include <metafx/metafx.hpp>

#include "models/transformer.hpp"

namespace {

constexpr models::Transformer decoder{.vocabulary = 32000, .width = 512, .heads = 8, .layers = 8};
constexpr metafx::Inspection figures =
    metafx::inspect(metafx::trace(decoder, metafx::meta_arg("ids", {1, 256}, metafx::DType::Int64)));

static_assert(figures.output.sizes == metafx::Dims{1, 256, 32000});
static_assert(figures.parameters < 50'000'000);
static_assert(figures.flops < 25'000'000'000);
static_assert(figures.peak_bytes < 256'000'000, "the model must fit the device");

}  // namespace

int main() { std::cout << figures.nodes << " nodes, " << figures.parameters << " parameters\n"; }
