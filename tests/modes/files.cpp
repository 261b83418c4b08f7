#include "files.hpp"

#include <metafx/libtorch.hpp>
#include <ostream>

void modes::report_files(std::ostream& out) {
  metafx::write_json(metafx::profile(metafx::load_program(METAFX_SOURCE_DIR "/tests/fixtures/cnn.pt2"), {.batch = 3}),
                     out);
  metafx::write_html(metafx::load_step(METAFX_SOURCE_DIR "/tests/fixtures/step_v1.json"), out);
}
