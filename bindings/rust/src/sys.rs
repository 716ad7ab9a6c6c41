//! The C ABI, which its headers document. Generated from them by tools/generate_rust.py.
//!
//! The `Default` of a struct is zero, with `struct_size` set. Functions are the fields of [`frl_api`].
#![allow(missing_docs, non_camel_case_types)]

use std::ffi::{c_char, c_void};

macro_rules! opaque {
    ($($name:ident),*) => {$(
        #[repr(C)]
        pub struct $name([u8; 0], std::marker::PhantomData<(*mut u8, std::marker::PhantomPinned)>);
    )*};
}

macro_rules! sized {
    ($($name:ident),*) => {$(
        impl Default for $name {
            fn default() -> Self {
                // SAFETY: every field is made of numbers, raw pointers or optional functions.
                Self { struct_size: size_of::<Self>() as u64, ..unsafe { std::mem::zeroed() } }
            }
        }
    )*};
}

pub const FRL_TARGET_ABI: i32 = if cfg!(feature = "abi2") { 2 } else { 1 };

pub const FRL_VIEW_READ_ONLY: i32 = 1;
pub const FRL_ATTR_INT: i32 = 1;
pub const FRL_ATTR_FLOAT: i32 = 2;
pub const FRL_ATTR_STRING: i32 = 3;
pub const FRL_ATTR_INTS: i32 = 4;
pub const FRL_ATTR_FLOATS: i32 = 5;
pub const FRL_ATTR_STRINGS: i32 = 6;
pub const FRL_ATTR_BYTES: i32 = 7;
pub const FRL_ATTR_ARRAY: i32 = 8;
pub const FRL_ATTR_GRAPH: i32 = 9;
pub const FRL_ATTR_REQUIRED: i32 = 1;
pub const FRL_ATTR_OPTIONAL: i32 = 2;
pub const FRL_ATTR_DEFAULTED: i32 = 4;
pub const FRL_LOG_DEBUG: i32 = 1;
pub const FRL_LOG_INFO: i32 = 2;
pub const FRL_LOG_WARNING: i32 = 3;
pub const FRL_CONTEXT_NO_AUTOLOAD: i32 = 1;
pub const FRL_EDITOR_DEFER_ERRORS: i32 = 1;
pub const FRL_ERROR_FAILED: i32 = 1;
pub const FRL_ERROR_INVALID_ARGUMENT: i32 = 2;
pub const FRL_ERROR_NOT_FOUND: i32 = 3;
pub const FRL_ERROR_ALREADY_EXISTS: i32 = 4;
pub const FRL_ERROR_UNSUPPORTED: i32 = 5;
pub const FRL_ERROR_OUT_OF_MEMORY: i32 = 6;
pub const FRL_ERROR_IO: i32 = 7;
pub const FRL_ERROR_CORRUPT: i32 = 8;
pub const FRL_ERROR_CANCELLED: i32 = 9;
pub const FRL_ERROR_PLUGIN: i32 = 10;
pub const FRL_ERROR_TIMED_OUT: i32 = 11;
pub const FRL_FORMAT_ARRAYS: i32 = 1;
pub const FRL_NODE_PURE: i32 = 1;
pub const FRL_NODE_OVERRIDDEN: i32 = 2;
pub const FRL_NODE_REMOVED: i32 = 4;
pub const FRL_VALUE_INPUT: i32 = 1;
pub const FRL_VALUE_OUTPUT: i32 = 2;
pub const FRL_VALUE_PARAMETER: i32 = 4;
pub const FRL_VALUE_DEFAULT: i32 = 8;
pub const FRL_GEMM_THREADED: i32 = 1;
pub const FRL_MATH_EXP: i32 = 1;
pub const FRL_MATH_LOG: i32 = 2;
pub const FRL_MATH_SQRT: i32 = 3;
pub const FRL_MATH_TANH: i32 = 4;
pub const FRL_MATH_ERF: i32 = 5;
pub const FRL_MATH_SIN: i32 = 6;
pub const FRL_MATH_COS: i32 = 7;
pub const FRL_MATH_SIGMOID: i32 = 8;
pub const FRL_MATH_SILU: i32 = 9;
pub const FRL_MATH_GELU: i32 = 10;
pub const FRL_MATH_GELU_TANH: i32 = 11;
pub const FRL_MATH_SOFTPLUS: i32 = 12;
pub const FRL_MATH_SOFTMAX: i32 = 13;
pub const FRL_KERNEL_CAPTURE_SAFE: i32 = 1;
pub const FRL_KERNEL_IGNORES_SIZES: i32 = 2;
pub const FRL_PACK_ANY_NODE: i32 = 1;
pub const FRL_PORT_OPTIONAL: i32 = 1;
pub const FRL_PORT_VARIADIC: i32 = 2;
pub const FRL_PORT_MUTATES: i32 = 4;
pub const FRL_OP_PURE: i32 = 1;
pub const FRL_OP_VIEW: i32 = 2;
pub const FRL_OP_RANDOM: i32 = 4;
pub const FRL_OP_COMMUTATIVE: i32 = 8;
pub const FRL_OP_PARTIAL_TYPES: i32 = 16;
pub const FRL_OP_ATTACH: i32 = 32;
pub const FRL_OP_YIELDS: i32 = 64;
pub const FRL_OP_OPEN_ATTRS: i32 = 128;
pub const FRL_STAGE_ON_REQUEST: i32 = 0;
pub const FRL_STAGE_CLEAN_UP: i32 = 1;
pub const FRL_STAGE_LOWERING: i32 = 2;
pub const FRL_ORDER_FOLD_CONSTANTS: i32 = 20;
pub const FRL_ORDER_FORMULAS: i32 = 1;
pub const FRL_ORDER_ATTENTION: i32 = 3;
pub const FRL_ORDER_QUANTIZED_FORMS: i32 = 5;
pub const FRL_ORDER_FOLD_INTO_WEIGHTS: i32 = 10;
pub const FRL_ORDER_LAYOUT: i32 = 30;
pub const FRL_ORDER_EPILOGUES: i32 = 42;
pub const FRL_ORDER_ELEMENTWISE: i32 = 50;
pub const FRL_PASS_MAIN_GRAPH_ONLY: i32 = 1;
pub const FRL_PASS_EXTENDS_SIGNATURE: i32 = 2;
pub const FRL_PASS_BEFORE_CLEAN_UP: i32 = 4;
pub const FRL_PASS_BEFORE_DECOMPOSING: i32 = 8;
pub const FRL_PASS_CHANGES_SIGNATURE: i32 = 16;
pub const FRL_OPTIMIZE_NO_DEFAULT_PASSES: i32 = 1;
pub const FRL_PLUGIN_RESIDENT: i32 = 1;
pub const FRL_LOAD_OVERRIDE: i32 = 1;
pub const FRL_COMPILE_NO_CPU_FALLBACK: i32 = 1;
pub const FRL_COMPILE_NO_REPLAY: i32 = 2;
pub const FRL_RUN_SEEDED: i32 = 1;
pub const FRL_RUN_ON_STREAM: i32 = 2;
pub const FRL_RUN_CHECK_TASKS: i32 = 4;
pub const FRL_PLACE_DEVICE: i32 = 1;
pub const FRL_PLACE_FALLBACK: i32 = 2;
pub const FRL_PLACE_VIEW: i32 = 3;
pub const FRL_PLACE_SHAPES: i32 = 4;
pub const FRL_PLACE_UNDECIDED: i32 = 5;
pub const FRL_PRECISION_FULL: i32 = 0;
pub const FRL_PRECISION_AS_INPUTS: i32 = 1;
pub const FRL_PRECISION_NARROW: i32 = 2;
pub const FRL_DTYPE_UNKNOWN: i32 = 0;
pub const FRL_DTYPE_FLOAT32: i32 = 1;
pub const FRL_DTYPE_UINT8: i32 = 2;
pub const FRL_DTYPE_INT8: i32 = 3;
pub const FRL_DTYPE_UINT16: i32 = 4;
pub const FRL_DTYPE_INT16: i32 = 5;
pub const FRL_DTYPE_INT32: i32 = 6;
pub const FRL_DTYPE_INT64: i32 = 7;
pub const FRL_DTYPE_STRING: i32 = 8;
pub const FRL_DTYPE_BOOL: i32 = 9;
pub const FRL_DTYPE_FLOAT16: i32 = 10;
pub const FRL_DTYPE_FLOAT64: i32 = 11;
pub const FRL_DTYPE_UINT32: i32 = 12;
pub const FRL_DTYPE_UINT64: i32 = 13;
pub const FRL_DTYPE_BFLOAT16: i32 = 16;
pub const FRL_DTYPE_FLOAT8_E4M3FN: i32 = 17;
pub const FRL_DTYPE_FLOAT8_E4M3FNUZ: i32 = 18;
pub const FRL_DTYPE_FLOAT8_E5M2: i32 = 19;
pub const FRL_DTYPE_FLOAT8_E5M2FNUZ: i32 = 20;
pub const FRL_DTYPE_UINT4: i32 = 21;
pub const FRL_DTYPE_INT4: i32 = 22;
pub const FRL_DTYPE_FLOAT4_E2M1FN: i32 = 23;
pub const FRL_DTYPE_FLOAT8_E8M0FNU: i32 = 24;
pub const FRL_DTYPE_UINT2: i32 = 25;
pub const FRL_DTYPE_INT2: i32 = 26;
pub const FRL_KIND_DENSE: i32 = 0;
pub const FRL_KIND_CSR: i32 = 1;
pub const FRL_KIND_ROW_SPARSE: i32 = 2;
pub const FRL_KIND_SEQUENCE: i32 = 3;
pub const FRL_KIND_OPTIONAL: i32 = 4;
pub const FRL_KIND_OPTIONAL_SEQUENCE: i32 = 5;
pub const FRL_KIND_INT_MAP: i32 = 6;
pub const FRL_KIND_STRING_MAP: i32 = 7;
pub const FRL_MAX_RANK: i32 = 64;
pub const FRL_RANK_UNKNOWN: i32 = -1;
pub const FRL_DIM_ADD: i32 = 1;
pub const FRL_DIM_SUBTRACT: i32 = 2;
pub const FRL_DIM_MULTIPLY: i32 = 3;
pub const FRL_DIM_DIVIDE: i32 = 4;
pub const FRL_DIM_MIN: i32 = 5;
pub const FRL_DIM_MAX: i32 = 6;
pub const FRL_DIM_BROADCAST: i32 = 7;
pub const FRL_ABI_VERSION: i32 = 2;
pub const FRL_ONNX_OPSET: i32 = 27;
pub const FRL_ELEMENTWISE_V1: &std::ffi::CStr = c"ferrule.elementwise/1";
pub const FRL_EPILOGUE_V1: &std::ffi::CStr = c"ferrule.epilogue/1";
pub const FRL_LAYOUT_V1: &std::ffi::CStr = c"ferrule.layout/1";
pub const FRL_LOADER_V1: &std::ffi::CStr = c"ferrule.loader/1";
pub const FRL_POLL_V1: &std::ffi::CStr = c"ferrule.poll/1";
pub const FRL_QUANTIZED_V1: &std::ffi::CStr = c"ferrule.quantized/1";
pub const FRL_PRECISION_V1: &std::ffi::CStr = c"ferrule.precision/1";
pub const FRL_TRAINING_V1: &std::ffi::CStr = c"ferrule.training/1";
pub const FRL_UNFOLDED_V1: &std::ffi::CStr = c"ferrule.unfolded/1";
pub const FRL_DTYPES_FLOAT: u64 = 0x10C02;
pub const FRL_DTYPES_INTEGER: u64 = 0x30FC;
pub const FRL_DTYPES_DEFAULT: u64 = 0x13EFE;
pub const FRL_DIM_UNKNOWN: i64 = -0x5000000000000000;
pub const FRL_DIM_LAST_SYMBOL: i64 = -0x4FFFFFFF00000001;

pub type frl_destroy_fn = Option<unsafe extern "C" fn(user_data: *mut c_void)>;
pub type frl_run_fn = Option<unsafe extern "C" fn(data: *mut c_void, call: *const frl_call) -> *mut frl_error>;
pub type frl_task_fn = Option<unsafe extern "C" fn(user_data: *mut c_void, begin: i64, end: i64, worker: i32)>;
pub type frl_example_fn = Option<
    unsafe extern "C" fn(user_data: *mut c_void, editor: *mut frl_editor, index: i64, seed: u64) -> *mut frl_error,
>;
pub type frl_rewrite_fn =
    Option<unsafe extern "C" fn(user_data: *mut c_void, r#match: *mut frl_match) -> *mut frl_error>;
pub type frl_dim = i64;

opaque!(
    DLManagedTensor,
    DLManagedTensorVersioned,
    frl_array,
    frl_cached_op,
    frl_catalog,
    frl_context,
    frl_dim_table,
    frl_editor,
    frl_epilogue,
    frl_error,
    frl_graph,
    frl_node,
    frl_profile,
    frl_registrar,
    frl_state,
    frl_subgraph,
    frl_value
);

sized!(
    frl_view,
    frl_attr,
    frl_logger,
    frl_allocator,
    frl_context_options,
    frl_context_info,
    frl_node_desc,
    frl_tile,
    frl_elementwise_v1,
    frl_epilogue_v1,
    frl_source,
    frl_sink,
    frl_format_desc,
    frl_file_options,
    frl_graph_info,
    frl_node_info,
    frl_value_info,
    frl_matrix,
    frl_gemm,
    frl_host_kernels_v1,
    frl_call,
    frl_prepare,
    frl_kernel_desc,
    frl_pack_desc,
    frl_layout_offer,
    frl_layout_change,
    frl_layout_v1,
    frl_loader_v1,
    frl_port,
    frl_infer,
    frl_gradient,
    frl_decomposition,
    frl_interface,
    frl_op_desc,
    frl_pass_call,
    frl_pass_desc,
    frl_match,
    frl_partition_desc,
    frl_pass_request,
    frl_pass_report,
    frl_optimize_options,
    frl_plugin_desc,
    frl_plugin_options,
    frl_catalog_info,
    frl_poll_v1,
    frl_profile_row,
    frl_profile_info,
    frl_quantized_value,
    frl_quantized_form,
    frl_quantized_v1,
    frl_compile_options,
    frl_trace_event,
    frl_run_options,
    frl_cached_op_info,
    frl_placement,
    frl_precision_v1,
    frl_training_form,
    frl_training_v1,
    frl_unfolded_v1,
    frl_type
);

#[repr(C)]
#[derive(Clone, Copy)]
pub struct frl_view {
    pub struct_size: u64,
    pub data: *mut c_void,
    pub element_count: i64,
    pub rank: i64,
    pub dims: *const i64,
    pub strides: *const i64,
    pub dtype: i32,
    pub kind: i32,
    pub device_type: i32,
    pub device_id: i32,
    pub flags: u64,
    pub parts: *const *mut frl_array,
    pub part_count: i64,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct frl_attr {
    pub struct_size: u64,
    pub name: *const c_char,
    pub r#type: i64,
    pub flags: u64,
    pub i: i64,
    pub f: f64,
    pub s: *const c_char,
    pub count: i64,
    pub ints: *const i64,
    pub floats: *const f64,
    pub strings: *const *const c_char,
    pub array: *mut frl_array,
    pub graph: *mut frl_graph,
    pub doc: *const c_char,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct frl_logger {
    pub struct_size: u64,
    pub log: Option<unsafe extern "C" fn(user_data: *mut c_void, level: i32, message: *const c_char)>,
    pub user_data: *mut c_void,
    pub destroy: frl_destroy_fn,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct frl_allocator {
    pub struct_size: u64,
    pub allocate: Option<unsafe extern "C" fn(user_data: *mut c_void, size: i64, alignment: i64) -> *mut c_void>,
    pub deallocate: Option<unsafe extern "C" fn(user_data: *mut c_void, memory: *mut c_void, size: i64)>,
    pub user_data: *mut c_void,
    pub destroy: frl_destroy_fn,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct frl_context_options {
    pub struct_size: u64,
    pub threads: i64,
    pub memory_limit: i64,
    pub logger: *const frl_logger,
    pub allocator: *const frl_allocator,
    #[cfg(feature = "abi2")]
    pub flags: u64,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct frl_context_info {
    pub struct_size: u64,
    pub threads: i64,
    pub memory_in_use: i64,
    pub memory_peak: i64,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct frl_node_desc {
    pub struct_size: u64,
    pub domain: *const c_char,
    pub op_name: *const c_char,
    pub version: i64,
    pub name: *const c_char,
    pub attrs: *const *const frl_attr,
    pub attr_count: i64,
    pub output_count: i64,
    pub output_names: *const *const c_char,
    pub capture_count: i64,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct frl_tile {
    pub struct_size: u64,
    pub run: Option<
        unsafe extern "C" fn(
            data: *mut c_void,
            inputs: *const *const c_void,
            output: *mut c_void,
            count: i64,
        ) -> *mut frl_error,
    >,
    pub data: *mut c_void,
    pub destroy_data: frl_destroy_fn,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct frl_elementwise_v1 {
    pub struct_size: u64,
    pub bind: Option<
        unsafe extern "C" fn(user_data: *mut c_void, node: *const frl_node, out_tile: *mut frl_tile) -> *mut frl_error,
    >,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct frl_epilogue_v1 {
    pub struct_size: u64,
    pub accepts: Option<
        unsafe extern "C" fn(user_data: *mut c_void, node: *const frl_node, out_accepted: *mut i32) -> *mut frl_error,
    >,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct frl_source {
    pub struct_size: u64,
    pub path: *const c_char,
    pub bytes: *mut frl_array,
    pub options: *const *const frl_attr,
    pub option_count: i64,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct frl_sink {
    pub struct_size: u64,
    pub path: *const c_char,
    pub options: *const *const frl_attr,
    pub option_count: i64,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct frl_format_desc {
    pub struct_size: u64,
    pub name: *const c_char,
    pub doc: *const c_char,
    pub suffixes: *const *const c_char,
    pub suffix_count: i64,
    pub probe: Option<
        unsafe extern "C" fn(
            user_data: *mut c_void,
            data: *const u8,
            size: i64,
            out_accepted: *mut i32,
        ) -> *mut frl_error,
    >,
    pub read: Option<
        unsafe extern "C" fn(
            user_data: *mut c_void,
            source: *const frl_source,
            editor: *mut frl_editor,
        ) -> *mut frl_error,
    >,
    pub write: Option<
        unsafe extern "C" fn(user_data: *mut c_void, graph: *const frl_graph, sink: *mut frl_sink) -> *mut frl_error,
    >,
    pub options: *const *const frl_attr,
    pub option_count: i64,
    pub flags: u64,
    pub user_data: *mut c_void,
    pub destroy: frl_destroy_fn,
    pub plugin: *const c_char,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct frl_file_options {
    pub struct_size: u64,
    pub format: *const c_char,
    pub options: *const *const frl_attr,
    pub option_count: i64,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct frl_graph_info {
    pub struct_size: u64,
    pub context: *mut frl_context,
    pub dim_table: *const frl_dim_table,
    pub inputs: *const *const frl_value,
    pub input_count: i64,
    pub outputs: *const *const frl_value,
    pub output_names: *const *const c_char,
    pub output_count: i64,
    pub nodes: *const *const frl_node,
    pub node_count: i64,
    pub constants: *const *const frl_value,
    pub constant_count: i64,
    pub metadata_keys: *const *const c_char,
    pub metadata_values: *const *const c_char,
    pub metadata_count: i64,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct frl_node_info {
    pub struct_size: u64,
    pub name: *const c_char,
    pub domain: *const c_char,
    pub op_name: *const c_char,
    pub version: i64,
    pub op: *const frl_op_desc,
    pub inputs: *const *const frl_value,
    pub input_count: i64,
    pub capture_count: i64,
    pub outputs: *const *const frl_value,
    pub output_count: i64,
    pub attrs: *const *const frl_attr,
    pub attr_count: i64,
    pub flags: u64,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct frl_value_info {
    pub struct_size: u64,
    pub name: *const c_char,
    pub graph: *mut frl_graph,
    pub editor: *mut frl_editor,
    pub producer: *const frl_node,
    pub output_index: i64,
    pub users: *const *const frl_node,
    pub user_count: i64,
    pub constant: *mut frl_array,
    pub elements: *const frl_dim,
    pub element_count: i64,
    pub flags: u64,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct frl_matrix {
    pub struct_size: u64,
    pub data: *const c_void,
    pub row_stride: i64,
    pub column_stride: i64,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct frl_gemm {
    pub struct_size: u64,
    pub m: i64,
    pub n: i64,
    pub k: i64,
    pub a: *const frl_matrix,
    pub b: *const frl_matrix,
    pub packed_b: *const c_void,
    pub c: *mut c_void,
    pub c_row_stride: i64,
    pub alpha: f64,
    pub bias: *const c_void,
    pub addend: *const c_void,
    pub epilogue: *const frl_epilogue,
    pub flags: u64,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct frl_host_kernels_v1 {
    pub struct_size: u64,
    pub gemm: Option<unsafe extern "C" fn(call: *const frl_call, product: *const frl_gemm) -> *mut frl_error>,
    pub packed_size: Option<unsafe extern "C" fn(k: i64, n: i64, out_size: *mut i64) -> *mut frl_error>,
    pub pack: Option<unsafe extern "C" fn(k: i64, n: i64, b: *const frl_matrix, packed: *mut c_void) -> *mut frl_error>,
    pub map:
        Option<unsafe extern "C" fn(function: i32, x: *const c_void, y: *mut c_void, count: i64) -> *mut frl_error>,
    pub take_epilogue:
        Option<unsafe extern "C" fn(prepare: *mut frl_prepare, out_epilogue: *mut *mut frl_epilogue) -> *mut frl_error>,
    pub run_epilogue: Option<
        unsafe extern "C" fn(
            call: *const frl_call,
            epilogue: *const frl_epilogue,
            first: i64,
            rows: i64,
            columns: i64,
            row_stride: i64,
        ) -> *mut frl_error,
    >,
    pub release_epilogue: Option<unsafe extern "C" fn(epilogue: *mut frl_epilogue)>,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct frl_call {
    pub struct_size: u64,
    pub inputs: *const *const frl_view,
    pub input_count: i64,
    pub outputs: *const *const frl_view,
    pub output_count: i64,
    pub scratch: *mut c_void,
    pub state: *mut c_void,
    pub stream: *mut c_void,
    pub threads: i64,
    pub context: *mut frl_context,
    #[cfg(feature = "abi2")]
    pub follower_inputs: *const *const frl_view,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct frl_prepare {
    pub struct_size: u64,
    pub node: *const frl_node,
    pub context: *mut frl_context,
    pub threads: i64,
    pub device: *mut c_void,
    pub scratch_size: i64,
    pub run: frl_run_fn,
    pub data: *mut c_void,
    pub destroy_data: frl_destroy_fn,
    pub operations: f64,
    #[cfg(feature = "abi2")]
    pub follower: *const frl_node,
    #[cfg(feature = "abi2")]
    pub absorbs_follower: i64,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct frl_kernel_desc {
    pub struct_size: u64,
    pub run: frl_run_fn,
    pub prepare: Option<unsafe extern "C" fn(user_data: *mut c_void, prepare: *mut frl_prepare) -> *mut frl_error>,
    pub accepts: Option<
        unsafe extern "C" fn(user_data: *mut c_void, node: *const frl_node, out_accepted: *mut i32) -> *mut frl_error,
    >,
    pub device: *const c_char,
    pub dtypes: u64,
    pub kinds: u64,
    pub in_place: u64,
    pub host_inputs: u64,
    pub growing_inputs: u64,
    pub priority: i64,
    pub flags: u64,
    pub user_data: *mut c_void,
    pub destroy: frl_destroy_fn,
    pub plugin: *const c_char,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct frl_pack_desc {
    pub struct_size: u64,
    pub inputs: u64,
    pub variant: i64,
    pub size: i64,
    pub fill: Option<unsafe extern "C" fn(user_data: *mut c_void, host_memory: *mut c_void) -> *mut frl_error>,
    pub user_data: *mut c_void,
    #[cfg(feature = "abi2")]
    pub flags: u64,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct frl_layout_offer {
    pub struct_size: u64,
    pub node: *const frl_node,
    pub device: *const c_char,
    pub order: *const i64,
    pub rank: i64,
    pub inputs: u64,
    pub outputs: u64,
    pub gain: f64,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct frl_layout_change {
    pub struct_size: u64,
    pub editor: *mut frl_editor,
    pub offer: *const frl_layout_offer,
    pub inputs: *const *const frl_value,
    pub outputs: *mut *const frl_value,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct frl_layout_v1 {
    pub struct_size: u64,
    pub offer: Option<unsafe extern "C" fn(user_data: *mut c_void, offer: *mut frl_layout_offer) -> *mut frl_error>,
    pub rebuild:
        Option<unsafe extern "C" fn(user_data: *mut c_void, change: *const frl_layout_change) -> *mut frl_error>,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct frl_loader_v1 {
    pub struct_size: u64,
    pub symbol: *const c_char,
    pub create: Option<
        unsafe extern "C" fn(
            user_data: *mut c_void,
            library: *mut c_void,
            path: *const c_char,
            registrar: *mut frl_registrar,
        ) -> *mut frl_error,
    >,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct frl_port {
    pub struct_size: u64,
    pub name: *const c_char,
    pub dtypes: u64,
    pub kinds: u64,
    pub dtype_group: i64,
    pub flags: u64,
    pub mutated_input: i64,
    pub doc: *const c_char,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct frl_infer {
    pub struct_size: u64,
    pub node: *const frl_node,
    pub dim_table: *mut frl_dim_table,
    pub inputs: *const *const frl_type,
    pub input_count: i64,
    pub outputs: *const *mut frl_type,
    pub output_count: i64,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct frl_gradient {
    pub struct_size: u64,
    pub editor: *mut frl_editor,
    pub node: *const frl_node,
    pub output_grads: *const *const frl_value,
    pub wanted: *const u8,
    pub input_grads: *mut *const frl_value,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct frl_decomposition {
    pub struct_size: u64,
    pub editor: *mut frl_editor,
    pub node: *const frl_node,
    pub outputs: *mut *const frl_value,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct frl_interface {
    pub struct_size: u64,
    pub name: *const c_char,
    pub table: *const c_void,
    pub user_data: *mut c_void,
    pub destroy: frl_destroy_fn,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct frl_op_desc {
    pub struct_size: u64,
    pub domain: *const c_char,
    pub name: *const c_char,
    pub version: i64,
    pub doc: *const c_char,
    pub inputs: *const *const frl_port,
    pub input_count: i64,
    pub outputs: *const *const frl_port,
    pub output_count: i64,
    pub attrs: *const *const frl_attr,
    pub attr_count: i64,
    pub flags: u64,
    pub infer: Option<unsafe extern "C" fn(user_data: *mut c_void, infer: *mut frl_infer) -> *mut frl_error>,
    pub kernels: *const *const frl_kernel_desc,
    pub kernel_count: i64,
    pub gradient: Option<unsafe extern "C" fn(user_data: *mut c_void, gradient: *const frl_gradient) -> *mut frl_error>,
    pub decompose:
        Option<unsafe extern "C" fn(user_data: *mut c_void, decomposition: *const frl_decomposition) -> *mut frl_error>,
    pub interfaces: *const *const frl_interface,
    pub interface_count: i64,
    pub create_state: Option<
        unsafe extern "C" fn(
            user_data: *mut c_void,
            node: *const frl_node,
            source: *const c_void,
            out_state: *mut *mut c_void,
        ) -> *mut frl_error,
    >,
    pub destroy_state: Option<unsafe extern "C" fn(user_data: *mut c_void, state: *mut c_void)>,
    pub example: frl_example_fn,
    pub example_count: i64,
    pub user_data: *mut c_void,
    pub destroy: frl_destroy_fn,
    pub plugin: *const c_char,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct frl_pass_call {
    pub struct_size: u64,
    pub editor: *mut frl_editor,
    pub options: *const *const frl_attr,
    pub option_count: i64,
    pub depth: i64,
    pub device: *const c_char,
    pub match_count: i64,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct frl_pass_desc {
    pub struct_size: u64,
    pub name: *const c_char,
    pub doc: *const c_char,
    pub run: Option<unsafe extern "C" fn(user_data: *mut c_void, call: *mut frl_pass_call) -> *mut frl_error>,
    pub options: *const *const frl_attr,
    pub option_count: i64,
    pub stage: i32,
    pub order: i32,
    pub flags: u64,
    pub example: frl_example_fn,
    pub example_count: i64,
    pub user_data: *mut c_void,
    pub destroy: frl_destroy_fn,
    pub plugin: *const c_char,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct frl_match {
    pub struct_size: u64,
    pub editor: *mut frl_editor,
    pub root: *const frl_value,
    pub names: *const *const c_char,
    pub values: *const *const frl_value,
    pub name_count: i64,
    pub nodes: *const *const frl_node,
    pub node_count: i64,
    pub replacement: *const frl_value,
    pub reason: *const c_char,
    #[cfg(feature = "abi2")]
    pub roots: *const *const frl_value,
    #[cfg(feature = "abi2")]
    pub replacements: *mut *const frl_value,
    #[cfg(feature = "abi2")]
    pub root_count: i64,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct frl_partition_desc {
    pub struct_size: u64,
    pub node: *const frl_node_desc,
    pub supports: Option<
        unsafe extern "C" fn(user_data: *mut c_void, node: *const frl_node, out_supported: *mut i32) -> *mut frl_error,
    >,
    pub review: Option<
        unsafe extern "C" fn(
            user_data: *mut c_void,
            nodes: *const *const frl_node,
            node_count: i64,
            out_accepted: *mut i32,
        ) -> *mut frl_error,
    >,
    pub user_data: *mut c_void,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct frl_pass_request {
    pub struct_size: u64,
    pub name: *const c_char,
    pub options: *const *const frl_attr,
    pub option_count: i64,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct frl_pass_report {
    pub struct_size: u64,
    pub name: *const c_char,
    pub before: *mut frl_graph,
    pub after: *mut frl_graph,
    pub match_count: i64,
    pub misses: *const *const c_char,
    pub miss_count: i64,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct frl_optimize_options {
    pub struct_size: u64,
    pub passes: *const *const frl_pass_request,
    pub pass_count: i64,
    pub disabled_passes: *const *const c_char,
    pub disabled_pass_count: i64,
    pub outputs: *const *const c_char,
    pub output_count: i64,
    pub parameters: *const *const c_char,
    pub parameter_count: i64,
    pub flags: u64,
    pub observe: Option<unsafe extern "C" fn(user_data: *mut c_void, report: *const frl_pass_report) -> *mut frl_error>,
    pub user_data: *mut c_void,
    #[cfg(feature = "abi2")]
    pub fed_defaults: *const *const c_char,
    #[cfg(feature = "abi2")]
    pub fed_default_count: i64,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct frl_plugin_desc {
    pub struct_size: u64,
    pub min_abi: i32,
    pub onnx_opset: i32,
    pub name: *const c_char,
    pub version: *const c_char,
    pub create: Option<
        unsafe extern "C" fn(
            api: *const frl_api,
            registrar: *mut frl_registrar,
            instance: *mut *mut c_void,
        ) -> *mut frl_error,
    >,
    pub destroy: frl_destroy_fn,
    pub user_data: *mut c_void,
    pub flags: u64,
    pub path: *const c_char,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct frl_plugin_options {
    pub struct_size: u64,
    pub flags: u64,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct frl_catalog_info {
    pub struct_size: u64,
    pub plugins: *const *const frl_plugin_desc,
    pub plugin_count: i64,
    pub ops: *const *const frl_op_desc,
    pub op_count: i64,
    pub passes: *const *const frl_pass_desc,
    pub pass_count: i64,
    pub formats: *const *const frl_format_desc,
    pub format_count: i64,
    pub devices: *const *const c_char,
    pub device_count: i64,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct frl_poll_v1 {
    pub struct_size: u64,
    pub poll: Option<unsafe extern "C" fn(user_data: *mut c_void) -> *mut frl_error>,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct frl_profile_row {
    pub struct_size: u64,
    pub node_name: *const c_char,
    pub domain: *const c_char,
    pub op_name: *const c_char,
    pub plugin: *const c_char,
    pub device: *const c_char,
    pub calls: i64,
    pub duration_ns: i64,
    pub operations: f64,
    #[cfg(feature = "abi2")]
    pub remark: *const c_char,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct frl_profile_info {
    pub struct_size: u64,
    pub rows: *const *const frl_profile_row,
    pub row_count: i64,
    #[cfg(feature = "abi2")]
    pub planning: *const frl_profile_row,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct frl_quantized_value {
    pub struct_size: u64,
    pub bytes: *const frl_value,
    pub scale: *const frl_value,
    pub zero_point: *const frl_value,
    pub axis: i64,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct frl_quantized_form {
    pub struct_size: u64,
    pub editor: *mut frl_editor,
    pub node: *const frl_node,
    pub inputs: *const *const frl_quantized_value,
    pub output_scale: *const frl_value,
    pub output_zero_point: *const frl_value,
    pub outputs: *mut *const frl_value,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct frl_quantized_v1 {
    pub struct_size: u64,
    pub expand: Option<unsafe extern "C" fn(user_data: *mut c_void, form: *const frl_quantized_form) -> *mut frl_error>,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct frl_compile_options {
    pub struct_size: u64,
    pub device: *const c_char,
    pub threads: i64,
    pub optimize: *const frl_optimize_options,
    pub max_plans: i64,
    pub max_frames: i64,
    pub flags: u64,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct frl_trace_event {
    pub struct_size: u64,
    pub node_name: *const c_char,
    pub domain: *const c_char,
    pub op_name: *const c_char,
    pub plugin: *const c_char,
    pub device: *const c_char,
    pub start_ns: i64,
    pub duration_ns: i64,
    pub operations: f64,
    pub call: *const frl_call,
    #[cfg(feature = "abi2")]
    pub remark: *const c_char,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct frl_run_options {
    pub struct_size: u64,
    pub state: *mut frl_state,
    pub stream: *mut c_void,
    pub seed: u64,
    pub flags: u64,
    pub cancel: *const i32,
    pub timeout_ns: i64,
    pub poll: Option<unsafe extern "C" fn(poll_data: *mut c_void) -> *mut frl_error>,
    pub poll_data: *mut c_void,
    pub trace: Option<unsafe extern "C" fn(trace_data: *mut c_void, event: *const frl_trace_event) -> *mut frl_error>,
    pub trace_data: *mut c_void,
    #[cfg(feature = "abi2")]
    pub provide_output: Option<
        unsafe extern "C" fn(
            provide_data: *mut c_void,
            output: i64,
            r#type: *const frl_type,
            out_array: *mut *mut frl_array,
        ) -> *mut frl_error,
    >,
    #[cfg(feature = "abi2")]
    pub provide_data: *mut c_void,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct frl_cached_op_info {
    pub struct_size: u64,
    pub graph: *mut frl_graph,
    pub device: *const c_char,
    pub threads: i64,
    pub plan_count: i64,
    pub plans_made: i64,
    pub parameter_names: *const *const c_char,
    pub parameter_count: i64,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct frl_placement {
    pub struct_size: u64,
    pub node: *const frl_node,
    pub place: i64,
    pub plugin: *const c_char,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct frl_api {
    pub struct_size: u64,
    pub abi_version: unsafe extern "C" fn() -> i32,
    pub version: unsafe extern "C" fn() -> *const c_char,
    pub error_create: unsafe extern "C" fn(code: i32, message: *const c_char, cause: *mut frl_error) -> *mut frl_error,
    pub error_release: unsafe extern "C" fn(error: *mut frl_error),
    pub error_code: unsafe extern "C" fn(error: *const frl_error) -> i32,
    pub error_message: unsafe extern "C" fn(error: *const frl_error) -> *const c_char,
    pub error_cause: unsafe extern "C" fn(error: *const frl_error) -> *const frl_error,
    pub dtype_name: unsafe extern "C" fn(dtype: i32) -> *const c_char,
    pub dtype_bits: unsafe extern "C" fn(dtype: i32) -> i32,
    pub dim_apply: unsafe extern "C" fn(
        table: *mut frl_dim_table,
        operation: i32,
        a: frl_dim,
        b: frl_dim,
        out_dim: *mut frl_dim,
    ) -> *mut frl_error,
    pub dim_create_symbol:
        unsafe extern "C" fn(table: *mut frl_dim_table, label: *const c_char, out_dim: *mut frl_dim) -> *mut frl_error,
    pub dim_format: unsafe extern "C" fn(
        table: *const frl_dim_table,
        dim: frl_dim,
        buffer: *mut c_char,
        capacity: i64,
        out_length: *mut i64,
    ) -> *mut frl_error,
    pub context_create:
        unsafe extern "C" fn(options: *const frl_context_options, out_context: *mut *mut frl_context) -> *mut frl_error,
    pub context_retain: unsafe extern "C" fn(context: *mut frl_context),
    pub context_release: unsafe extern "C" fn(context: *mut frl_context),
    pub context_get_info:
        unsafe extern "C" fn(context: *const frl_context, out_info: *mut frl_context_info) -> *mut frl_error,
    pub context_log:
        unsafe extern "C" fn(context: *const frl_context, level: i32, message: *const c_char) -> *mut frl_error,
    pub array_create: unsafe extern "C" fn(
        context: *mut frl_context,
        dtype: i32,
        dims: *const i64,
        rank: i64,
        data: *const c_void,
        out_array: *mut *mut frl_array,
    ) -> *mut frl_error,
    pub array_wrap: unsafe extern "C" fn(
        context: *mut frl_context,
        view: *const frl_view,
        user_data: *mut c_void,
        destroy: frl_destroy_fn,
        out_array: *mut *mut frl_array,
    ) -> *mut frl_error,
    pub array_compose: unsafe extern "C" fn(
        context: *mut frl_context,
        r#type: *const frl_type,
        parts: *const *mut frl_array,
        part_count: i64,
        out_array: *mut *mut frl_array,
    ) -> *mut frl_error,
    pub array_copy: unsafe extern "C" fn(
        context: *mut frl_context,
        array: *const frl_array,
        device: *const c_char,
        out_array: *mut *mut frl_array,
    ) -> *mut frl_error,
    pub array_retain: unsafe extern "C" fn(array: *mut frl_array),
    pub array_release: unsafe extern "C" fn(array: *mut frl_array),
    pub array_get_type: unsafe extern "C" fn(array: *const frl_array, out_type: *mut frl_type) -> *mut frl_error,
    pub array_get_view: unsafe extern "C" fn(array: *const frl_array, out_view: *mut frl_view) -> *mut frl_error,
    pub array_from_dlpack: unsafe extern "C" fn(
        context: *mut frl_context,
        tensor: *mut DLManagedTensorVersioned,
        out_array: *mut *mut frl_array,
    ) -> *mut frl_error,
    pub array_from_dlpack_legacy: unsafe extern "C" fn(
        context: *mut frl_context,
        tensor: *mut DLManagedTensor,
        out_array: *mut *mut frl_array,
    ) -> *mut frl_error,
    pub array_to_dlpack:
        unsafe extern "C" fn(array: *mut frl_array, out_tensor: *mut *mut DLManagedTensorVersioned) -> *mut frl_error,
    pub array_to_dlpack_legacy:
        unsafe extern "C" fn(array: *mut frl_array, out_tensor: *mut *mut DLManagedTensor) -> *mut frl_error,
    pub graph_retain: unsafe extern "C" fn(graph: *mut frl_graph),
    pub graph_release: unsafe extern "C" fn(graph: *mut frl_graph),
    pub graph_get_info: unsafe extern "C" fn(graph: *const frl_graph, out_info: *mut frl_graph_info) -> *mut frl_error,
    pub graph_find_value: unsafe extern "C" fn(
        graph: *const frl_graph,
        name: *const c_char,
        out_value: *mut *const frl_value,
    ) -> *mut frl_error,
    pub graph_infer: unsafe extern "C" fn(
        graph: *const frl_graph,
        input_types: *const *const frl_type,
        input_count: i64,
        out_graph: *mut *mut frl_graph,
    ) -> *mut frl_error,
    pub node_get_info: unsafe extern "C" fn(node: *const frl_node, out_info: *mut frl_node_info) -> *mut frl_error,
    pub node_find_attr: unsafe extern "C" fn(
        node: *const frl_node,
        name: *const c_char,
        out_attr: *mut *const frl_attr,
    ) -> *mut frl_error,
    pub value_get_info: unsafe extern "C" fn(value: *const frl_value, out_info: *mut frl_value_info) -> *mut frl_error,
    pub value_get_type: unsafe extern "C" fn(value: *const frl_value, out_type: *mut frl_type) -> *mut frl_error,
    pub editor_create: unsafe extern "C" fn(
        context: *mut frl_context,
        graph: *const frl_graph,
        flags: u64,
        out_editor: *mut *mut frl_editor,
    ) -> *mut frl_error,
    pub editor_release: unsafe extern "C" fn(editor: *mut frl_editor),
    pub editor_finish: unsafe extern "C" fn(editor: *mut frl_editor, out_graph: *mut *mut frl_graph) -> *mut frl_error,
    pub editor_get_graph:
        unsafe extern "C" fn(editor: *mut frl_editor, out_graph: *mut *const frl_graph) -> *mut frl_error,
    pub editor_get_dim_table:
        unsafe extern "C" fn(editor: *mut frl_editor, out_table: *mut *mut frl_dim_table) -> *mut frl_error,
    pub editor_add_input: unsafe extern "C" fn(
        editor: *mut frl_editor,
        name: *const c_char,
        r#type: *const frl_type,
        out_value: *mut *const frl_value,
    ) -> *mut frl_error,
    pub editor_add_constant: unsafe extern "C" fn(
        editor: *mut frl_editor,
        name: *const c_char,
        array: *mut frl_array,
        out_value: *mut *const frl_value,
    ) -> *mut frl_error,
    pub editor_add_parameter: unsafe extern "C" fn(
        editor: *mut frl_editor,
        name: *const c_char,
        array: *mut frl_array,
        out_value: *mut *const frl_value,
    ) -> *mut frl_error,
    pub editor_update_parameter: unsafe extern "C" fn(
        editor: *mut frl_editor,
        parameter: *const frl_value,
        value: *const frl_value,
    ) -> *mut frl_error,
    pub editor_add_node: unsafe extern "C" fn(
        editor: *mut frl_editor,
        desc: *const frl_node_desc,
        inputs: *const *const frl_value,
        input_count: i64,
        out_node: *mut *const frl_node,
    ) -> *mut frl_error,
    pub editor_add_output:
        unsafe extern "C" fn(editor: *mut frl_editor, name: *const c_char, value: *const frl_value) -> *mut frl_error,
    pub editor_set_metadata:
        unsafe extern "C" fn(editor: *mut frl_editor, key: *const c_char, value: *const c_char) -> *mut frl_error,
    pub editor_set_type_hint: unsafe extern "C" fn(
        editor: *mut frl_editor,
        value: *const frl_value,
        r#type: *const frl_type,
    ) -> *mut frl_error,
    pub editor_replace: unsafe extern "C" fn(
        editor: *mut frl_editor,
        value: *const frl_value,
        replacement: *const frl_value,
    ) -> *mut frl_error,
    pub editor_set_input: unsafe extern "C" fn(
        editor: *mut frl_editor,
        node: *const frl_node,
        index: i64,
        value: *const frl_value,
    ) -> *mut frl_error,
    pub editor_remove_node: unsafe extern "C" fn(editor: *mut frl_editor, node: *const frl_node) -> *mut frl_error,
    pub editor_infer_node: unsafe extern "C" fn(editor: *mut frl_editor, node: *const frl_node) -> *mut frl_error,
    pub editor_decompose: unsafe extern "C" fn(
        editor: *mut frl_editor,
        node: *const frl_node,
        out_values: *mut *const frl_value,
        out_done: *mut i32,
    ) -> *mut frl_error,
    pub editor_differentiate: unsafe extern "C" fn(
        editor: *mut frl_editor,
        node: *const frl_node,
        output_grads: *const *const frl_value,
        wanted: *const u8,
        out_input_grads: *mut *const frl_value,
        out_done: *mut i32,
    ) -> *mut frl_error,
    pub editor_outline: unsafe extern "C" fn(
        editor: *mut frl_editor,
        nodes: *const *const frl_node,
        node_count: i64,
        desc: *const frl_node_desc,
        out_node: *mut *const frl_node,
    ) -> *mut frl_error,
    pub prepare_pack: unsafe extern "C" fn(
        prepare: *mut frl_prepare,
        desc: *const frl_pack_desc,
        out_packed: *mut *const c_void,
    ) -> *mut frl_error,
    pub prepare_subgraph: unsafe extern "C" fn(
        prepare: *mut frl_prepare,
        graph: *mut frl_graph,
        out_subgraph: *mut *mut frl_subgraph,
    ) -> *mut frl_error,
    pub call_allocate: unsafe extern "C" fn(
        call: *const frl_call,
        output: i64,
        dtype: i32,
        dims: *const i64,
        rank: i64,
    ) -> *mut frl_error,
    pub call_extend:
        unsafe extern "C" fn(call: *const frl_call, output: i64, input: i64, axis: i64, length: i64) -> *mut frl_error,
    pub call_set_output:
        unsafe extern "C" fn(call: *const frl_call, output: i64, array: *mut frl_array) -> *mut frl_error,
    pub call_parallel_for: unsafe extern "C" fn(
        call: *const frl_call,
        count: i64,
        grain: i64,
        task: frl_task_fn,
        user_data: *mut c_void,
    ) -> *mut frl_error,
    pub call_random:
        unsafe extern "C" fn(call: *const frl_call, first: i64, count: i64, out_words: *mut u32) -> *mut frl_error,
    pub call_random_key:
        unsafe extern "C" fn(call: *const frl_call, out_seed: *mut u64, out_sequence: *mut u64) -> *mut frl_error,
    pub call_check_cancelled: unsafe extern "C" fn(call: *const frl_call) -> *mut frl_error,
    pub call_subgraph: unsafe extern "C" fn(
        call: *const frl_call,
        subgraph: *mut frl_subgraph,
        inputs: *const *const frl_view,
        input_count: i64,
        outputs: *mut *mut frl_array,
        output_count: i64,
    ) -> *mut frl_error,
    pub infer_require:
        unsafe extern "C" fn(infer: *mut frl_infer, input: i64, out_contents: *mut *mut frl_array) -> *mut frl_error,
    pub infer_set_elements: unsafe extern "C" fn(
        infer: *mut frl_infer,
        output: i64,
        elements: *const frl_dim,
        count: i64,
    ) -> *mut frl_error,
    pub infer_subgraph: unsafe extern "C" fn(
        infer: *mut frl_infer,
        graph: *const frl_graph,
        inputs: *const *const frl_type,
        input_count: i64,
        out_outputs: *const *mut frl_type,
        output_count: i64,
    ) -> *mut frl_error,
    pub node_find_interface: unsafe extern "C" fn(
        node: *const frl_node,
        name: *const c_char,
        out_interface: *mut *const frl_interface,
    ) -> *mut frl_error,
    pub editor_rewrite: unsafe extern "C" fn(
        editor: *mut frl_editor,
        pattern: *const c_char,
        rewrite: frl_rewrite_fn,
        user_data: *mut c_void,
    ) -> *mut frl_error,
    pub editor_partition:
        unsafe extern "C" fn(editor: *mut frl_editor, desc: *const frl_partition_desc) -> *mut frl_error,
    pub graph_optimize: unsafe extern "C" fn(
        graph: *const frl_graph,
        options: *const frl_optimize_options,
        out_graph: *mut *mut frl_graph,
    ) -> *mut frl_error,
    pub graph_compile: unsafe extern "C" fn(
        graph: *const frl_graph,
        options: *const frl_compile_options,
        out_op: *mut *mut frl_cached_op,
    ) -> *mut frl_error,
    pub graph_place: unsafe extern "C" fn(
        graph: *const frl_graph,
        options: *const frl_compile_options,
        visit: Option<unsafe extern "C" fn(user_data: *mut c_void, placement: *const frl_placement) -> *mut frl_error>,
        user_data: *mut c_void,
    ) -> *mut frl_error,
    pub cached_op_retain: unsafe extern "C" fn(op: *mut frl_cached_op),
    pub cached_op_release: unsafe extern "C" fn(op: *mut frl_cached_op),
    pub cached_op_get_info:
        unsafe extern "C" fn(op: *const frl_cached_op, out_info: *mut frl_cached_op_info) -> *mut frl_error,
    pub cached_op_run: unsafe extern "C" fn(
        op: *mut frl_cached_op,
        options: *const frl_run_options,
        inputs: *const *mut frl_array,
        input_count: i64,
        outputs: *mut *mut frl_array,
        output_count: i64,
    ) -> *mut frl_error,
    pub cached_op_set_parameters: unsafe extern "C" fn(
        op: *mut frl_cached_op,
        names: *const *const c_char,
        arrays: *const *mut frl_array,
        count: i64,
    ) -> *mut frl_error,
    pub cached_op_get_parameter: unsafe extern "C" fn(
        op: *const frl_cached_op,
        name: *const c_char,
        out_array: *mut *mut frl_array,
    ) -> *mut frl_error,
    pub cached_op_export_graph: unsafe extern "C" fn(
        op: *const frl_cached_op,
        state: *mut frl_state,
        model: *const frl_graph,
        out_graph: *mut *mut frl_graph,
    ) -> *mut frl_error,
    pub op_run: unsafe extern "C" fn(
        context: *mut frl_context,
        desc: *const frl_node_desc,
        options: *const frl_run_options,
        inputs: *const *mut frl_array,
        input_count: i64,
        outputs: *mut *mut frl_array,
        output_count: i64,
    ) -> *mut frl_error,
    pub state_create: unsafe extern "C" fn(op: *mut frl_cached_op, out_state: *mut *mut frl_state) -> *mut frl_error,
    pub state_retain: unsafe extern "C" fn(state: *mut frl_state),
    pub state_release: unsafe extern "C" fn(state: *mut frl_state),
    pub state_tie: unsafe extern "C" fn(
        state: *mut frl_state,
        output: *const c_char,
        input: *const c_char,
        initial: *const frl_array,
    ) -> *mut frl_error,
    pub state_reserve:
        unsafe extern "C" fn(state: *mut frl_state, input: *const c_char, axis: i64, capacity: i64) -> *mut frl_error,
    pub state_get_value: unsafe extern "C" fn(
        state: *mut frl_state,
        name: *const c_char,
        out_array: *mut *mut frl_array,
    ) -> *mut frl_error,
    pub state_set_value:
        unsafe extern "C" fn(state: *mut frl_state, name: *const c_char, array: *const frl_array) -> *mut frl_error,
    pub state_reset: unsafe extern "C" fn(state: *mut frl_state) -> *mut frl_error,
    pub state_clone: unsafe extern "C" fn(state: *mut frl_state, out_state: *mut *mut frl_state) -> *mut frl_error,
    pub profile_create: unsafe extern "C" fn(out_profile: *mut *mut frl_profile) -> *mut frl_error,
    pub profile_release: unsafe extern "C" fn(profile: *mut frl_profile),
    pub profile_attach:
        unsafe extern "C" fn(profile: *mut frl_profile, options: *mut frl_run_options) -> *mut frl_error,
    pub profile_get_info:
        unsafe extern "C" fn(profile: *const frl_profile, out_info: *mut frl_profile_info) -> *mut frl_error,
    pub profile_save_trace: unsafe extern "C" fn(profile: *const frl_profile, path: *const c_char) -> *mut frl_error,
    pub sink_write: unsafe extern "C" fn(
        sink: *mut frl_sink,
        suffix: *const c_char,
        data: *const c_void,
        size: i64,
    ) -> *mut frl_error,
    pub graph_load: unsafe extern "C" fn(
        context: *mut frl_context,
        path: *const c_char,
        options: *const frl_file_options,
        out_graph: *mut *mut frl_graph,
    ) -> *mut frl_error,
    pub graph_load_bytes: unsafe extern "C" fn(
        context: *mut frl_context,
        data: *const c_void,
        size: i64,
        options: *const frl_file_options,
        out_graph: *mut *mut frl_graph,
    ) -> *mut frl_error,
    pub graph_save: unsafe extern "C" fn(
        graph: *const frl_graph,
        path: *const c_char,
        options: *const frl_file_options,
    ) -> *mut frl_error,
    pub array_load: unsafe extern "C" fn(
        context: *mut frl_context,
        path: *const c_char,
        name: *const c_char,
        options: *const frl_file_options,
        out_array: *mut *mut frl_array,
    ) -> *mut frl_error,
    pub array_save: unsafe extern "C" fn(
        context: *mut frl_context,
        path: *const c_char,
        names: *const *const c_char,
        arrays: *const *mut frl_array,
        count: i64,
        options: *const frl_file_options,
    ) -> *mut frl_error,
    pub registrar_get_context:
        unsafe extern "C" fn(registrar: *mut frl_registrar, out_context: *mut *mut frl_context) -> *mut frl_error,
    pub registrar_add_op:
        unsafe extern "C" fn(registrar: *mut frl_registrar, desc: *const frl_op_desc) -> *mut frl_error,
    pub registrar_add_pass:
        unsafe extern "C" fn(registrar: *mut frl_registrar, desc: *const frl_pass_desc) -> *mut frl_error,
    pub registrar_add_format:
        unsafe extern "C" fn(registrar: *mut frl_registrar, desc: *const frl_format_desc) -> *mut frl_error,
    pub registrar_add_interface:
        unsafe extern "C" fn(registrar: *mut frl_registrar, offered: *const frl_interface) -> *mut frl_error,
    pub context_load_plugin: unsafe extern "C" fn(
        context: *mut frl_context,
        library: *const c_char,
        options: *const frl_plugin_options,
        out_name: *mut *const c_char,
    ) -> *mut frl_error,
    pub context_add_plugin: unsafe extern "C" fn(
        context: *mut frl_context,
        desc: *const frl_plugin_desc,
        options: *const frl_plugin_options,
    ) -> *mut frl_error,
    pub context_unload_plugin: unsafe extern "C" fn(context: *mut frl_context, name: *const c_char) -> *mut frl_error,
    pub context_visit_holders: unsafe extern "C" fn(
        context: *mut frl_context,
        name: *const c_char,
        visit: Option<unsafe extern "C" fn(user_data: *mut c_void, holder: *const c_char) -> *mut frl_error>,
        user_data: *mut c_void,
    ) -> *mut frl_error,
    pub catalog_create:
        unsafe extern "C" fn(context: *mut frl_context, out_catalog: *mut *mut frl_catalog) -> *mut frl_error,
    pub catalog_release: unsafe extern "C" fn(catalog: *mut frl_catalog),
    pub catalog_get_info:
        unsafe extern "C" fn(catalog: *const frl_catalog, out_info: *mut frl_catalog_info) -> *mut frl_error,
    pub array_hand_over: unsafe extern "C" fn(
        context: *mut frl_context,
        array: *const frl_array,
        producer: *mut c_void,
        consumer: *mut c_void,
    ) -> *mut frl_error,
    pub array_synchronize:
        unsafe extern "C" fn(context: *mut frl_context, array: *const frl_array, stream: *mut c_void) -> *mut frl_error,
    #[cfg(feature = "abi2")]
    pub context_get_host_kernels: unsafe extern "C" fn(
        context: *const frl_context,
        out_kernels: *mut *const frl_host_kernels_v1,
    ) -> *mut frl_error,
    #[cfg(feature = "abi2")]
    pub dim_evaluate: unsafe extern "C" fn(
        table: *const frl_dim_table,
        dim: frl_dim,
        symbols: *const frl_dim,
        sizes: *const i64,
        symbol_count: i64,
        out_dim: *mut frl_dim,
    ) -> *mut frl_error,
    #[cfg(feature = "abi2")]
    pub graph_get_declared_type:
        unsafe extern "C" fn(graph: *const frl_graph, output: i64, out_type: *mut frl_type) -> *mut frl_error,
    #[cfg(feature = "abi2")]
    pub graph_find: unsafe extern "C" fn(
        graph: *const frl_graph,
        pattern: *const c_char,
        visit: Option<unsafe extern "C" fn(user_data: *mut c_void, r#match: *const frl_match) -> *mut frl_error>,
        user_data: *mut c_void,
    ) -> *mut frl_error,
    #[cfg(feature = "abi2")]
    pub editor_set_attrs: unsafe extern "C" fn(
        editor: *mut frl_editor,
        node: *const frl_node,
        attrs: *const *const frl_attr,
        attr_count: i64,
    ) -> *mut frl_error,
    #[cfg(feature = "abi2")]
    pub editor_add_graph: unsafe extern "C" fn(
        editor: *mut frl_editor,
        graph: *const frl_graph,
        inputs: *const *const frl_value,
        input_count: i64,
        out_values: *mut *const frl_value,
    ) -> *mut frl_error,
    #[cfg(feature = "abi2")]
    pub editor_change_input: unsafe extern "C" fn(
        editor: *mut frl_editor,
        input: *const frl_value,
        name: *const c_char,
        r#type: *const frl_type,
    ) -> *mut frl_error,
    #[cfg(feature = "abi2")]
    pub editor_set_inputs: unsafe extern "C" fn(
        editor: *mut frl_editor,
        inputs: *const *const frl_value,
        input_count: i64,
    ) -> *mut frl_error,
    #[cfg(feature = "abi2")]
    pub editor_set_outputs: unsafe extern "C" fn(
        editor: *mut frl_editor,
        names: *const *const c_char,
        values: *const *const frl_value,
        output_count: i64,
    ) -> *mut frl_error,
    #[cfg(feature = "abi2")]
    pub editor_cut: unsafe extern "C" fn(
        editor: *mut frl_editor,
        inputs: *const *const frl_value,
        input_count: i64,
        outputs: *const *const frl_value,
        output_count: i64,
    ) -> *mut frl_error,
    #[cfg(feature = "abi2")]
    pub editor_declare_output:
        unsafe extern "C" fn(editor: *mut frl_editor, output: i64, r#type: *const frl_type) -> *mut frl_error,
    #[cfg(feature = "abi2")]
    pub editor_declare_default: unsafe extern "C" fn(
        editor: *mut frl_editor,
        constant: *const frl_value,
        r#type: *const frl_type,
    ) -> *mut frl_error,
    #[cfg(feature = "abi2")]
    pub value_get_fed_type: unsafe extern "C" fn(value: *const frl_value, out_type: *mut frl_type) -> *mut frl_error,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct frl_precision_v1 {
    pub struct_size: u64,
    pub precision: i64,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct frl_training_form {
    pub struct_size: u64,
    pub editor: *mut frl_editor,
    pub node: *const frl_node,
    pub noise: *const frl_value,
    pub outputs: *mut *const frl_value,
    pub next_inputs: *mut *const frl_value,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct frl_training_v1 {
    pub struct_size: u64,
    pub statistics: u64,
    pub expand: Option<unsafe extern "C" fn(user_data: *mut c_void, form: *const frl_training_form) -> *mut frl_error>,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct frl_unfolded_v1 {
    pub struct_size: u64,
    pub keeps: Option<
        unsafe extern "C" fn(
            user_data: *mut c_void,
            node: *const frl_node,
            input: i64,
            source: *const frl_node,
            device: *const c_char,
            out_kept: *mut i32,
        ) -> *mut frl_error,
    >,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct frl_type {
    pub struct_size: u64,
    pub dtype: i32,
    pub kind: i32,
    pub rank: i64,
    pub dims: [frl_dim; FRL_MAX_RANK as usize],
}
