#pragma once

#include <metafx/io/json/writer.hpp>
#include <metafx/ir/annotations.hpp>
#include <span>

namespace metafx::detail {

inline void write_tensor_members(JsonWriter& json, const MetaTensor& tensor) {
  json.key("shape").array(tensor.sizes);
  json.key("dtype").value(name_of(tensor.dtype));
  json.key("strides").array(tensor.strides);
}

inline void write_tensors(JsonWriter& json, MetaTensors tensors) {
  json.array(tensors, [&](const MetaTensor& tensor) { json.object([&] { write_tensor_members(json, tensor); }); });
}

inline void write_tensors(JsonWriter& json, std::span<const NamedTensor> tensors) {
  json.array(tensors, [&](const NamedTensor& named) {
    json.object([&] {
      json.key("name").value(named.name);
      write_tensor_members(json, named.tensor);
    });
  });
}

}  // namespace metafx::detail
