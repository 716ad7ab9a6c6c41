# The generator of the manual's site. `./dev docs` creates it on first use.
name: ferrule-docs
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.11
  - pip
  - pip:
      - zensical==0.1.*  # Before 1.0, a minor release may change its settings.
