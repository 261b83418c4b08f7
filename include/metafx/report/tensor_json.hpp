#pragma once

#include <metafx/meta/meta_tensor.hpp>
#include <metafx/report/json_writer.hpp>

namespace metafx::detail {

inline void write_tensor_members(JsonWriter& json, const MetaTensor& tensor) {
  json.key("shape").array(tensor.sizes);
  json.key("dtype").value(name_of(tensor.dtype));
  json.key("strides").array(tensor.strides);
}

}  // namespace metafx::detail
