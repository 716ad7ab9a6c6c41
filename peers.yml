# Heavy peers, for exporting large models and comparing with other frameworks. `./dev peers` creates it on first use.
name: ferrule-peers
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.11  # As in environment.yml, since both import the same build of the module.
  - pytorch-cpu
  - torchvision=*=cpu*
  - timm
  - transformers
  - tokenizers
  - huggingface_hub
  - onnx=1.22
  - onnxruntime=1.26=*cpu*
  - scikit-learn
  - pytest
  - matplotlib-base
  - pip
  - pip:
      - onnxscript>=0.6  # For torch.onnx.export. conda-forge's is older than PyTorch needs.
      - onnxruntime-genai==0.14.0  # For its model builder. Later ones need a later ONNX Runtime.
