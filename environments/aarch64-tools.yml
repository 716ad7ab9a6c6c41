# What runs on an x86-64 machine to build Ferrule for aarch64, and to emulate that. `./dev test-aarch64` creates it.
name: ferrule-aarch64-tools
channels:
  - conda-forge
  - nodefaults
dependencies:
  - gcc_impl_linux-aarch64=15
  - gxx_impl_linux-aarch64=15
  - sysroot_linux-aarch64=2.28
  - qemu-execve-aarch64
  - libprotobuf=6.33.5  # For protoc, which must be of the version in aarch64.yml.
  # Only their headers are used, which are the same for every CPU.
  - cli11
  - dlpack=1.3
  - libhwy
  - nlohmann_json
  - onnxruntime-cpp=1.24.2=*cpu*
  # This Python installs the packages of aarch64.yml, and builds the wheel for the stable ABI.
  - python=3.12
  - nanobind
  - pip
  - scikit-build-core
  - pip:
      - onnx==1.24.*
      - py-rattler>=0.30,<1
      - pyyaml
