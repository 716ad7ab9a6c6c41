-- Runs a model through LuaJIT's FFI alone, on arrays from files, and writes its outputs to one file such as out.npz.
--
--   luajit run_model.lua [--plugin LIB]... MODEL OUTPUT [INPUT]...
local ffi = require("ffi")

-- From <ferrule/ferrule.h>, with every handle as void*. A struct may stop after the last field that is needed.
ffi.cdef([[
  typedef struct {
    uint64_t struct_size;
    void *context, *dim_table, *inputs;
    int64_t input_count;
    void* outputs;
    const char* const* output_names;
    int64_t output_count;
  } frl_graph_info;

  const char* frl_error_message(void* error);
  void* frl_context_create(void* options, void** out_context);
  void* frl_context_load_plugin(void* context, const char* library, void* options, const char** out_name);
  void* frl_graph_load(void* context, const char* path, void* options, void** out_graph);
  void* frl_graph_get_info(void* graph, frl_graph_info* out_info);
  void* frl_graph_compile(void* graph, void* options, void** out_op);
  void* frl_cached_op_run(void* op, void* options, void** inputs, int64_t input_count, void** outputs, int64_t count);
  void* frl_array_load(void* context, const char* path, const char* name, void* options, void** out_array);
  void* frl_array_save(void* context, const char* path, const char* const* names, void** arrays, int64_t count,
                       void* options);
  void frl_error_release(void*), frl_context_release(void*), frl_graph_release(void*), frl_cached_op_release(void*),
       frl_array_release(void*);
]])
local frl = ffi.load(os.getenv("FERRULE_LIBRARY") or "libferrule.so.1")

local function stop(status, message)
  io.stderr:write(message, "\n")
  os.exit(status)
end

-- Every function that can fail returns an error, or NULL.
local function check(error)
  if error == nil then return end
  local message = ffi.string(frl.frl_error_message(error))
  frl.frl_error_release(error)
  stop(1, "run_model.lua: " .. message)
end

-- A new handle comes back through the last parameter.
local function new(create)
  local handle = ffi.new("void*[1]")
  check(create(handle))
  return handle[0]
end

local context = new(function(out) return frl.frl_context_create(nil, out) end)
while arg[1] == "--plugin" and arg[2] do
  table.remove(arg, 1)
  check(frl.frl_context_load_plugin(context, table.remove(arg, 1), nil, nil))
end
local model, output = table.remove(arg, 1), table.remove(arg, 1)
if not output then stop(2, "usage: run_model.lua [--plugin LIB]... MODEL OUTPUT [INPUT]...") end

local graph = new(function(out) return frl.frl_graph_load(context, model, nil, out) end)
local op = new(function(out) return frl.frl_graph_compile(graph, nil, out) end)
local info = ffi.new("frl_graph_info", {struct_size = ffi.sizeof("frl_graph_info")})
check(frl.frl_graph_get_info(graph, info))

local inputs = ffi.new("void*[?]", #arg)
for i, path in ipairs(arg) do check(frl.frl_array_load(context, path, nil, nil, inputs + i - 1)) end
local outputs = ffi.new("void*[?]", info.output_count)  -- An output that starts as NULL receives a new array.
check(frl.frl_cached_op_run(op, nil, inputs, #arg, outputs, info.output_count))
check(frl.frl_array_save(context, output, info.output_names, outputs, info.output_count, nil))

for i = 0, #arg - 1 do frl.frl_array_release(inputs[i]) end
for i = 0, tonumber(info.output_count) - 1 do frl.frl_array_release(outputs[i]) end
frl.frl_cached_op_release(op)
frl.frl_graph_release(graph)
frl.frl_context_release(context)
