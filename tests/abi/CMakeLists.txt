add_subdirectory(next)
ferrule_add_pytest(abi .)
