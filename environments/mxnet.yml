# MXNet, as the reference for the plugin mxnet. It needs an old NumPy. `./dev test-mxnet` creates it on first use.
name: ferrule-mxnet
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.11  # As in main.yml, since both import the same build of the module.
  - numpy=1.23
  - pytest
  - pip
  - pip:
      - mxnet==1.9.1
      - numpy<1.24
      - onnx==1.22.0
      - onnxruntime==1.26.0
