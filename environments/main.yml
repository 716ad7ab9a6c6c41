# Everything that building, testing and linting Ferrule needs. `./dev` creates it on first use.
name: ferrule
channels:
  - conda-forge
  - nodefaults
dependencies:
  # Build
  - c-compiler
  - cxx-compiler
  - cmake>=3.28
  - ninja
  - pkg-config
  - patchelf
  # Libraries
  - dlpack=1.3
  - nlohmann_json
  - libhwy
  - libprotobuf
  - zlib
  - cli11
  - onnxruntime-cpp=1.24.2=*cpu*  # Only for its C headers.
  - pcre2  # For the plugin regex.
  - libjpeg-turbo  # This and the next four are for the plugin images.
  - libpng
  - libtiff
  - libwebp-base
  - openjpeg
  # --- pip's build installs only what is above this line ---
  - ccache
  - libutf8proc  # For the tokenizer example.
  # Python
  - python=3.11
  - nanobind
  - scikit-build-core
  - pip
  - numpy
  # Tests and references
  - gtest
  - benchmark
  - pytest
  - scipy
  # Lint
  - clang-tools=22
  - clangxx=22  # Also gives clang-tidy its built-in headers, so the versions must agree.
  - compiler-rt=22
  - ruff
  - mypy
  - pip:
      # References. conda-forge's are older.
      - onnx==1.24.*
      - onnxruntime==1.32.*
      - pillow
      - huggingface_hub  # It downloads the real models that tests run.
      # Packaging
      - auditwheel
      - build
      - wheel
      - py-rattler>=0.30,<1
      - pyyaml
