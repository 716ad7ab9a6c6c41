ferrule_add_op_plugin(preview)
target_compile_options(preview_plugin PRIVATE $<$<CONFIG:Release>:-O1>)  # Nothing here is a hot loop.
