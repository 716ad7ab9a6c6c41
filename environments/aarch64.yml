# The libraries and the Python of the aarch64 build, for that CPU. `./dev test-aarch64` creates it.
name: ferrule-aarch64
channels:
  - conda-forge
  - nodefaults
dependencies:
  - libprotobuf=6.33.5
  - zlib
  - pcre2
  - libjpeg-turbo
  - libpng
  - libtiff
  - libwebp-base
  - openjpeg
  - libutf8proc
  - python=3.12
  - pip:
      - ml_dtypes
      - numpy
      - onnx==1.24.*
