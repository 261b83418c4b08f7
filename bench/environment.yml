# The Python peers that ./dev bench installs in .env-bench/, apart from the development environment.
channels:
  - conda-forge
dependencies:
  - pytorch=2.13.*=cpu*
  - torchvision
  - transformers=5
