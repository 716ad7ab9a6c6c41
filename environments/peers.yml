# Heavy peers, for exporting large models and comparing with other frameworks. `./dev peers` creates it on first use.
name: ferrule-peers
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.11  # As in main.yml, since both import the same build of the module.
  - pytorch-cpu
  - torchvision=*=cpu*
  - timm
  - transformers
  - tokenizers
  - huggingface_hub
  - scikit-learn
  - pytest
  - matplotlib-base
  - pip
  - pip:
      - onnx==1.24.*
      - onnxruntime==1.32.*
      - openvino==2026.5.*
      - onnxscript>=0.6  # For torch.onnx.export. conda-forge's is older than PyTorch needs.
      - onnxruntime-genai==0.18.*  # For its model builder.
      - onnxruntime-extensions
      - skl2onnx
      - onnxmltools
      - lightgbm
      - xgboost-cpu
      - pandas
      - jax
      - dask[distributed]
      - piper-tts  # This and the next three are applications of ONNX Runtime, which should run on ferrule.ort.
      - magika
      - rapidocr
      - fastembed
