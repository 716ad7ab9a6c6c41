# Tests of `ferrule check`: it passes what is sound, and catches each planted fault by the right check.

function(ferrule_add_check name)
  add_test(NAME check_${name} COMMAND ferrule_cli check ${ARGN})
  set_tests_properties(check_${name} PROPERTIES LABELS check ENVIRONMENT_MODIFICATION
    "TMPDIR=set:${CMAKE_CURRENT_BINARY_DIR};FERRULE_PLUGIN_PATH=path_list_prepend:${PROJECT_BINARY_DIR}/examples")
endfunction()

ferrule_add_check(builtin builtin)
set_tests_properties(check_builtin PROPERTIES COST 1000)  # It is the longest, so it starts first.
# Recording a deep stack for each allocation would take most of its time.
set_property(TEST check_builtin APPEND PROPERTY ENVIRONMENT_MODIFICATION ASAN_OPTIONS=string_append::malloc_context_size=2)

get_directory_property(example_folders DIRECTORY ${PROJECT_SOURCE_DIR}/examples SUBDIRECTORIES)
foreach(folder IN LISTS example_folders)
  get_directory_property(targets DIRECTORY ${folder} BUILDSYSTEM_TARGETS)
  foreach(target IN LISTS targets)
    get_target_property(type ${target} TYPE)
    if(type STREQUAL "MODULE_LIBRARY")
      ferrule_add_check(example_${target} $<TARGET_FILE:${target}>)
    endif()
  endforeach()
endforeach()

add_custom_target(faulty_plugins)

# Builds `source` with one fault into tests/faulty/FAULT.so, and expects the checker's output to match `expected`.
function(ferrule_add_fault source fault expected)
  set(target faulty_${fault})
  add_library(${target} MODULE ${source})
  add_dependencies(faulty_plugins ${target})
  target_link_libraries(${target} PRIVATE ferrule_headers)
  target_compile_definitions(${target} PRIVATE FAULT="${fault}" FAULT_${fault})
  # Finding the fault is the checker's job, not a sanitizer's.
  target_compile_options(${target} PRIVATE -O0 -fno-sanitize=all -fno-builtin)
  set_target_properties(${target} PROPERTIES
    PREFIX "" OUTPUT_NAME ${fault} LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/faulty)
  ferrule_add_check(${fault} $<TARGET_FILE:${target}> ${ARGN})
  set_tests_properties(check_${fault} PROPERTIES PASS_REGULAR_EXPRESSION "${expected}")
  # So that a crash is a signal here too, and not AddressSanitizer's exit status.
  set_property(TEST check_${fault} APPEND PROPERTY ENVIRONMENT_MODIFICATION ASAN_OPTIONS=string_append::handle_segv=0)
endfunction()

set(rest "[^\n]*")
function(ferrule_add_op_fault fault op check detail)
  ferrule_add_fault(ops.c ${fault} "failed: ${check}${rest}${detail}" --op ${op} ${ARGN})
endfunction()

ferrule_add_fault(ops.c sound_ops "passed, 0 failed")
ferrule_add_op_fault(infer_refuses_symbols Product inference "symbolic shapes${rest}the shapes differ")
ferrule_add_op_fault(infer_wrong_symbol Product inference "inferred as float32.s0.1,s1., but is float32.2,3.")
ferrule_add_op_fault(overruns_output Product bounds "4 bytes past the end of output Y")
ferrule_add_op_fault(underruns_output Product bounds "4 bytes before the start of output Y")
ferrule_add_op_fault(overruns_scratch Product bounds "past the end${rest}scratch")
ferrule_add_op_fault(skips_an_element Product "outputs written" "1 of 6 elements unwritten, the first at .0,0.")
ferrule_add_op_fault(reads_stale_scratch Product "outputs written" "memory that the kernel has not written")
ferrule_add_op_fault(changes_an_input Product "inputs unchanged" "changed input A")
ferrule_add_op_fault(packs_wrongly Product constants "all inputs but the first constant")
ferrule_add_op_fault(not_pure Product pure "on a second run")
ferrule_add_op_fault(wrong_in_place Product "in place" "in the memory of input A")
ferrule_add_op_fault(not_commutative Subtract commutative "with the inputs swapped")
ferrule_add_op_fault(random_is_constant Noise random "no result depends on the seed")
ferrule_add_op_fault(random_has_its_own_source Noise random "with the same seed again")
ferrule_add_op_fault(state_is_not_cloned Count state "in a clone of the state")
ferrule_add_op_fault(decomposition_differs Product decomposition "by the decomposition")
ferrule_add_op_fault(gradient_wrong Product gradient "for input B")
ferrule_add_op_fault(gradient_one_percent_off Product gradient "for input B")
ferrule_add_op_fault(gradient_forgets_an_input Product gradient "for input B${rest}no gradient")
ferrule_add_op_fault(gradient_crashes Product gradient "crashed: Segmentation fault")
ferrule_add_op_fault(shares_a_buffer Product concurrency "while other threads call it")
ferrule_add_op_fault(crashes_on_rank_0 Product runs "rank 0.: crashed: Segmentation fault${rest}inputs saved in")
ferrule_add_op_fault(exits Product runs "ended the process with status 3")
ferrule_add_op_fault(hangs Product runs "float32.2,3,5..: hung" --timeout 2)
ferrule_add_op_fault(rejects_everything Product runs "never ran")
ferrule_add_op_fault(leaks_an_array Product unload "never released")
ferrule_add_op_fault(crashes_on_load Product load "crashed")
ferrule_add_op_fault(crashes_on_unload Product unload "crashed")

ferrule_add_fault(pass.c sound_pass "expand_sigmoid: ok\n${rest}passed, 0 failed, 0 not checked")
ferrule_add_fault(pass.c pass_is_wrong "failed: results${rest}the first value to diverge")
ferrule_add_fault(pass.c pass_is_lossy "failed: results${rest}--tolerance")
ferrule_add_fault(pass.c pass_overflows "FAILED\n  failed: large inputs${rest}nan")
ferrule_add_fault(pass.c pass_makes_a_cycle "failed: verifies")
ferrule_add_fault(pass.c pass_crashes "failed: verifies${rest}crashed")
ferrule_add_fault(pass.c pass_matches_nothing "failed: verifies${rest}matched nothing${rest}declines them all")

# tests/python/cli/test_check.py says which check must catch each of these.
add_library(faulty_mistakes MODULE mistakes.cpp)
add_dependencies(faulty_plugins faulty_mistakes)
target_link_libraries(faulty_mistakes PRIVATE Ferrule::plugin)
target_compile_options(faulty_mistakes PRIVATE -O0 -fno-sanitize=all)
set_target_properties(faulty_mistakes PROPERTIES
  PREFIX "" OUTPUT_NAME mistakes LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/faulty)

ferrule_add_fault(linkage.c imports_from_the_host "failed: binary${rest}imports frl_get_api")
ferrule_add_fault(linkage.c has_a_unique_symbol "GNU unique symbols${rest}shared_counter")
