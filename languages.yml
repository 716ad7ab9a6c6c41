# Toolchains for the Rust crate and for the programs in other languages. `./dev languages` creates it on first use.
name: ferrule-languages
channels:
  - conda-forge
  - nodefaults
dependencies:
  - rust
  - go-nocgo  # cgo still works, with the C compiler of environment.yml.
  - openjdk>=22  # For the foreign function API.
  - luajit
