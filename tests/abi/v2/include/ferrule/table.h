/** @file The function table through which plugins call the host. Generated from slots.txt. */
#ifndef FERRULE_TABLE_H
#define FERRULE_TABLE_H

#include <ferrule/context.h>
#include <ferrule/error.h>
#include <ferrule/host_kernels.h>
#include <ferrule/plugin.h>
#include <ferrule/profile.h>
#include <ferrule/run.h>

FRL_BEGIN_DECLS

/** `api->name` is the function `frl_name`. Slots are only ever appended. */
struct frl_api {
  uint64_t struct_size;
  int32_t (*abi_version)(void);
  const char* (*version)(void);
  frl_error* (*error_create)(int32_t code, const char* message, frl_error* cause);
  void (*error_release)(frl_error* error);
  int32_t (*error_code)(const frl_error* error);
  const char* (*error_message)(const frl_error* error);
  const frl_error* (*error_cause)(const frl_error* error);
  const char* (*dtype_name)(int32_t dtype);
  int32_t (*dtype_bits)(int32_t dtype);
  frl_error* (*dim_apply)(frl_dim_table* table, int32_t operation, frl_dim a, frl_dim b, frl_dim* out_dim);
  frl_error* (*dim_create_symbol)(frl_dim_table* table, const char* label, frl_dim* out_dim);
  frl_error* (*dim_format)(const frl_dim_table* table, frl_dim dim, char* buffer, int64_t capacity,
                           int64_t* out_length);
  frl_error* (*context_create)(const frl_context_options* options, frl_context** out_context);
  void (*context_retain)(frl_context* context);
  void (*context_release)(frl_context* context);
  frl_error* (*context_get_info)(const frl_context* context, frl_context_info* out_info);
  frl_error* (*context_log)(const frl_context* context, int32_t level, const char* message);
  frl_error* (*array_create)(frl_context* context, int32_t dtype, const int64_t* dims, int64_t rank, const void* data,
                             frl_array** out_array);
  frl_error* (*array_wrap)(frl_context* context, const frl_view* view, void* user_data, frl_destroy_fn destroy,
                           frl_array** out_array);
  frl_error* (*array_compose)(frl_context* context, const frl_type* type, frl_array* const* parts, int64_t part_count,
                              frl_array** out_array);
  frl_error* (*array_copy)(frl_context* context, const frl_array* array, const char* device, frl_array** out_array);
  void (*array_retain)(frl_array* array);
  void (*array_release)(frl_array* array);
  frl_error* (*array_get_type)(const frl_array* array, frl_type* out_type);
  frl_error* (*array_get_view)(const frl_array* array, frl_view* out_view);
  frl_error* (*array_from_dlpack)(frl_context* context, DLManagedTensorVersioned* tensor, frl_array** out_array);
  frl_error* (*array_from_dlpack_legacy)(frl_context* context, DLManagedTensor* tensor, frl_array** out_array);
  frl_error* (*array_to_dlpack)(frl_array* array, DLManagedTensorVersioned** out_tensor);
  frl_error* (*array_to_dlpack_legacy)(frl_array* array, DLManagedTensor** out_tensor);
  void (*graph_retain)(frl_graph* graph);
  void (*graph_release)(frl_graph* graph);
  frl_error* (*graph_get_info)(const frl_graph* graph, frl_graph_info* out_info);
  frl_error* (*graph_find_value)(const frl_graph* graph, const char* name, const frl_value** out_value);
  frl_error* (*graph_infer)(const frl_graph* graph, const frl_type* const* input_types, int64_t input_count,
                            frl_graph** out_graph);
  frl_error* (*node_get_info)(const frl_node* node, frl_node_info* out_info);
  frl_error* (*node_find_attr)(const frl_node* node, const char* name, const frl_attr** out_attr);
  frl_error* (*value_get_info)(const frl_value* value, frl_value_info* out_info);
  frl_error* (*value_get_type)(const frl_value* value, frl_type* out_type);
  frl_error* (*editor_create)(frl_context* context, const frl_graph* graph, uint64_t flags, frl_editor** out_editor);
  void (*editor_release)(frl_editor* editor);
  frl_error* (*editor_finish)(frl_editor* editor, frl_graph** out_graph);
  frl_error* (*editor_get_graph)(frl_editor* editor, const frl_graph** out_graph);
  frl_error* (*editor_get_dim_table)(frl_editor* editor, frl_dim_table** out_table);
  frl_error* (*editor_add_input)(frl_editor* editor, const char* name, const frl_type* type,
                                 const frl_value** out_value);
  frl_error* (*editor_add_constant)(frl_editor* editor, const char* name, frl_array* array,
                                    const frl_value** out_value);
  frl_error* (*editor_add_parameter)(frl_editor* editor, const char* name, frl_array* array,
                                     const frl_value** out_value);
  frl_error* (*editor_update_parameter)(frl_editor* editor, const frl_value* parameter, const frl_value* value);
  frl_error* (*editor_add_node)(frl_editor* editor, const frl_node_desc* desc, const frl_value* const* inputs,
                                int64_t input_count, const frl_node** out_node);
  frl_error* (*editor_add_output)(frl_editor* editor, const char* name, const frl_value* value);
  frl_error* (*editor_set_metadata)(frl_editor* editor, const char* key, const char* value);
  frl_error* (*editor_set_type_hint)(frl_editor* editor, const frl_value* value, const frl_type* type);
  frl_error* (*editor_replace)(frl_editor* editor, const frl_value* value, const frl_value* replacement);
  frl_error* (*editor_set_input)(frl_editor* editor, const frl_node* node, int64_t index, const frl_value* value);
  frl_error* (*editor_remove_node)(frl_editor* editor, const frl_node* node);
  frl_error* (*editor_infer_node)(frl_editor* editor, const frl_node* node);
  frl_error* (*editor_decompose)(frl_editor* editor, const frl_node* node, const frl_value** out_values,
                                 int32_t* out_done);
  frl_error* (*editor_differentiate)(frl_editor* editor, const frl_node* node, const frl_value* const* output_grads,
                                     const uint8_t* wanted, const frl_value** out_input_grads, int32_t* out_done);
  frl_error* (*editor_outline)(frl_editor* editor, const frl_node* const* nodes, int64_t node_count,
                               const frl_node_desc* desc, const frl_node** out_node);
  frl_error* (*prepare_pack)(frl_prepare* prepare, const frl_pack_desc* desc, const void** out_packed);
  frl_error* (*prepare_subgraph)(frl_prepare* prepare, frl_graph* graph, frl_subgraph** out_subgraph);
  frl_error* (*call_allocate)(const frl_call* call, int64_t output, int32_t dtype, const int64_t* dims, int64_t rank);
  frl_error* (*call_extend)(const frl_call* call, int64_t output, int64_t input, int64_t axis, int64_t length);
  frl_error* (*call_set_output)(const frl_call* call, int64_t output, frl_array* array);
  frl_error* (*call_parallel_for)(const frl_call* call, int64_t count, int64_t grain, frl_task_fn task,
                                  void* user_data);
  frl_error* (*call_random)(const frl_call* call, int64_t first, int64_t count, uint32_t* out_words);
  frl_error* (*call_random_key)(const frl_call* call, uint64_t* out_seed, uint64_t* out_sequence);
  frl_error* (*call_check_cancelled)(const frl_call* call);
  frl_error* (*call_subgraph)(const frl_call* call, frl_subgraph* subgraph, const frl_view* const* inputs,
                              int64_t input_count, frl_array** outputs, int64_t output_count);
  frl_error* (*infer_require)(frl_infer* infer, int64_t input, frl_array** out_contents);
  frl_error* (*infer_set_elements)(frl_infer* infer, int64_t output, const frl_dim* elements, int64_t count);
  frl_error* (*infer_subgraph)(frl_infer* infer, const frl_graph* graph, const frl_type* const* inputs,
                               int64_t input_count, frl_type* const* out_outputs, int64_t output_count);
  frl_error* (*node_find_interface)(const frl_node* node, const char* name, const frl_interface** out_interface);
  frl_error* (*editor_rewrite)(frl_editor* editor, const char* pattern, frl_rewrite_fn rewrite, void* user_data);
  frl_error* (*editor_partition)(frl_editor* editor, const frl_partition_desc* desc);
  frl_error* (*graph_optimize)(const frl_graph* graph, const frl_optimize_options* options, frl_graph** out_graph);
  frl_error* (*graph_compile)(const frl_graph* graph, const frl_compile_options* options, frl_cached_op** out_op);
  frl_error* (*graph_place)(const frl_graph* graph, const frl_compile_options* options,
                            frl_error* (*visit)(void* user_data, const frl_placement* placement), void* user_data);
  void (*cached_op_retain)(frl_cached_op* op);
  void (*cached_op_release)(frl_cached_op* op);
  frl_error* (*cached_op_get_info)(const frl_cached_op* op, frl_cached_op_info* out_info);
  frl_error* (*cached_op_run)(frl_cached_op* op, const frl_run_options* options, frl_array* const* inputs,
                              int64_t input_count, frl_array** outputs, int64_t output_count);
  frl_error* (*cached_op_set_parameters)(frl_cached_op* op, const char* const* names, frl_array* const* arrays,
                                         int64_t count);
  frl_error* (*cached_op_get_parameter)(const frl_cached_op* op, const char* name, frl_array** out_array);
  frl_error* (*cached_op_export_graph)(const frl_cached_op* op, frl_state* state, const frl_graph* model,
                                       frl_graph** out_graph);
  frl_error* (*op_run)(frl_context* context, const frl_node_desc* desc, const frl_run_options* options,
                       frl_array* const* inputs, int64_t input_count, frl_array** outputs, int64_t output_count);
  frl_error* (*state_create)(frl_cached_op* op, frl_state** out_state);
  void (*state_retain)(frl_state* state);
  void (*state_release)(frl_state* state);
  frl_error* (*state_tie)(frl_state* state, const char* output, const char* input, const frl_array* initial);
  frl_error* (*state_reserve)(frl_state* state, const char* input, int64_t axis, int64_t capacity);
  frl_error* (*state_get_value)(frl_state* state, const char* name, frl_array** out_array);
  frl_error* (*state_set_value)(frl_state* state, const char* name, const frl_array* array);
  frl_error* (*state_reset)(frl_state* state);
  frl_error* (*state_clone)(frl_state* state, frl_state** out_state);
  frl_error* (*profile_create)(frl_profile** out_profile);
  void (*profile_release)(frl_profile* profile);
  frl_error* (*profile_attach)(frl_profile* profile, frl_run_options* options);
  frl_error* (*profile_get_info)(const frl_profile* profile, frl_profile_info* out_info);
  frl_error* (*profile_save_trace)(const frl_profile* profile, const char* path);
  frl_error* (*sink_write)(frl_sink* sink, const char* suffix, const void* data, int64_t size);
  frl_error* (*graph_load)(frl_context* context, const char* path, const frl_file_options* options,
                           frl_graph** out_graph);
  frl_error* (*graph_load_bytes)(frl_context* context, const void* data, int64_t size, const frl_file_options* options,
                                 frl_graph** out_graph);
  frl_error* (*graph_save)(const frl_graph* graph, const char* path, const frl_file_options* options);
  frl_error* (*array_load)(frl_context* context, const char* path, const char* name, const frl_file_options* options,
                           frl_array** out_array);
  frl_error* (*array_save)(frl_context* context, const char* path, const char* const* names, frl_array* const* arrays,
                           int64_t count, const frl_file_options* options);
  frl_error* (*registrar_get_context)(frl_registrar* registrar, frl_context** out_context);
  frl_error* (*registrar_add_op)(frl_registrar* registrar, const frl_op_desc* desc);
  frl_error* (*registrar_add_pass)(frl_registrar* registrar, const frl_pass_desc* desc);
  frl_error* (*registrar_add_format)(frl_registrar* registrar, const frl_format_desc* desc);
  frl_error* (*registrar_add_interface)(frl_registrar* registrar, const frl_interface* offered);
  frl_error* (*context_load_plugin)(frl_context* context, const char* library, const frl_plugin_options* options,
                                    const char** out_name);
  frl_error* (*context_add_plugin)(frl_context* context, const frl_plugin_desc* desc,
                                   const frl_plugin_options* options);
  frl_error* (*context_unload_plugin)(frl_context* context, const char* name);
  frl_error* (*context_visit_holders)(frl_context* context, const char* name,
                                      frl_error* (*visit)(void* user_data, const char* holder), void* user_data);
  frl_error* (*catalog_create)(frl_context* context, frl_catalog** out_catalog);
  void (*catalog_release)(frl_catalog* catalog);
  frl_error* (*catalog_get_info)(const frl_catalog* catalog, frl_catalog_info* out_info);
  frl_error* (*array_hand_over)(frl_context* context, const frl_array* array, void* producer, void* consumer);
  frl_error* (*array_synchronize)(frl_context* context, const frl_array* array, void* stream);
#if FRL_TARGET_ABI >= 2
  frl_error* (*context_get_host_kernels)(const frl_context* context, const frl_host_kernels_v1** out_kernels);
  frl_error* (*dim_evaluate)(const frl_dim_table* table, frl_dim dim, const frl_dim* symbols, const int64_t* sizes,
                             int64_t symbol_count, frl_dim* out_dim);
  frl_error* (*graph_get_declared_type)(const frl_graph* graph, int64_t output, frl_type* out_type);
  frl_error* (*graph_find)(const frl_graph* graph, const char* pattern,
                           frl_error* (*visit)(void* user_data, const frl_match* match), void* user_data);
  frl_error* (*editor_set_attrs)(frl_editor* editor, const frl_node* node, const frl_attr* const* attrs,
                                 int64_t attr_count);
  frl_error* (*editor_add_graph)(frl_editor* editor, const frl_graph* graph, const frl_value* const* inputs,
                                 int64_t input_count, const frl_value** out_values);
  frl_error* (*editor_change_input)(frl_editor* editor, const frl_value* input, const char* name, const frl_type* type);
  frl_error* (*editor_set_inputs)(frl_editor* editor, const frl_value* const* inputs, int64_t input_count);
  frl_error* (*editor_set_outputs)(frl_editor* editor, const char* const* names, const frl_value* const* values,
                                   int64_t output_count);
  frl_error* (*editor_cut)(frl_editor* editor, const frl_value* const* inputs, int64_t input_count,
                           const frl_value* const* outputs, int64_t output_count);
  frl_error* (*editor_declare_output)(frl_editor* editor, int64_t output, const frl_type* type);
  frl_error* (*editor_declare_default)(frl_editor* editor, const frl_value* constant, const frl_type* type);
  frl_error* (*value_get_fed_type)(const frl_value* value, frl_type* out_type);
#endif
};

FRL_END_DECLS

#endif
