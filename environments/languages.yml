# Toolchains for the Rust crate and for the programs in other languages. `./dev languages` creates it on first use.
name: ferrule-languages
channels:
  - conda-forge
  - nodefaults
dependencies:
  - rust=1.96  # Each release of clippy has new lints.
  - go-nocgo>=1.25  # cgo still works, with the C compiler of main.yml.
  - openjdk>=22  # For the foreign function API.
  - luajit
