# The development environment that ./dev creates in .env/.
channels:
  - conda-forge
dependencies:
  - pytorch=2.13.*=cpu*  # with LibTorch and pybind11
  - gxx=14
  - meson
  - ninja
  - cmake
  - pkg-config
  - ccache
  - catch2>=3
  - libboost-headers
  - simdjson
  - nlohmann_json  # the headers of functorch include it, and LibTorch does not ship it
  - cli11
  - cuda-version=13.1
  - cuda-nvcc-impl
  - cuda-cudart-dev
  - cuda-cudart-static
  - cuda-cupti-dev
  - cuda-nvtx-dev
  - clang-tools=22
  - clang-22  # has the builtin headers that clang-tidy needs
  - shellcheck
  - ruff
  - mypy
  - biome=2.4
  # To build and test the Python package.
  - python=3.11
  - pip
  - meson-python
  - python-build
  - pytest
  - torchvision
  - timm
  - transformers=5
  - accelerate
  - peft
