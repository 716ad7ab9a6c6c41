// The handler through which JAX's compiled programs run cached ops. It needs no GIL.
#include <cstring>
#include <map>
#include <mutex>

#include "binding.hpp"
#include "xla_abi.hpp"

namespace ferrule::python {
namespace {

struct XlaProgram {
  CachedOp op;
  Context context;
  std::vector<DType> input_dtypes, output_dtypes;
  bool is_seeded;
};

/// JAX never says when it has dropped a compiled program, so these stay until the process ends.
class XlaPrograms {
 public:
  static XlaPrograms& all() {
    static auto& programs = *new XlaPrograms;
    return programs;
  }

  /// Returns the program that this replaces, so that it is freed outside the lock.
  std::shared_ptr<const XlaProgram> put(uint64_t key, XlaProgram program) {
    const std::scoped_lock lock(mutex_);
    return std::exchange(programs_[key], std::make_shared<XlaProgram>(std::move(program)));
  }

  std::shared_ptr<const XlaProgram> get(uint64_t key) {
    const std::scoped_lock lock(mutex_);
    const auto found = programs_.find(key);
    require(found != programs_.end(), "this program has a Ferrule op that the present process has not traced");
    return found->second;
  }

 private:
  std::mutex mutex_;
  std::map<uint64_t, std::shared_ptr<const XlaProgram>> programs_;
};

std::vector<Array> borrow_buffers(const Context& context, const xla::Buffers& buffers, const std::vector<DType>& dtypes,
                                  uint64_t flags) {
  std::vector<Array> arrays;
  arrays.reserve(dtypes.size());
  for (const DType dtype : dtypes) {
    const xla::Buffer& buffer = *buffers.items[arrays.size()];
    const frl_view view{.struct_size = sizeof view,
                        .data = buffer.data,
                        .rank = buffer.rank,
                        .dims = buffer.dims,
                        .dtype = static_cast<int32_t>(dtype),
                        .flags = flags};
    arrays.push_back(Array::adopt(detail::get<frl_array*>(api().array_wrap, context.get(), &view, nullptr, nullptr)));
  }
  return arrays;
}

void run_for_xla(const xla::CallFrame& frame) {
  const auto program = XlaPrograms::all().get(*static_cast<const uint64_t*>(frame.attributes.items[0]->value));
  frl_run_options options{.flags = program->is_seeded ? uint64_t{FRL_RUN_SEEDED} : 0};
  if (program->is_seeded)
    std::memcpy(&options.seed, frame.operands.items[frame.operands.count - 1]->data, sizeof options.seed);
  std::vector<Array> outputs = borrow_buffers(program->context, frame.results, program->output_dtypes, 0);
  program->op.run_into(borrow_buffers(program->context, frame.operands, program->input_dtypes, FRL_VIEW_READ_ONLY),
                       outputs, options);
}

void* handle_xla_call(xla::CallFrame* frame) noexcept {
  if (xla::Extension* extension = frame->head.extension;
      extension != nullptr && extension->type == xla::kMetadataExtension) {
    xla::Metadata& metadata = *reinterpret_cast<xla::MetadataExtension*>(extension)->metadata;
    metadata.version = {{sizeof(xla::Version), nullptr}, xla::kMajorVersion, xla::kMinorVersion};
    metadata.traits = 0;
    return nullptr;
  }
  frl_error* error = guard([&] { run_for_xla(*frame); });
  if (error == nullptr) return nullptr;
  xla::ErrorRequest request{{sizeof request, nullptr}, api().error_message(error), xla::kInvalidArgument};
  void* result = frame->api->create_error(&request);
  api().error_release(error);
  return result;
}

}  // namespace

void offer_to_xla(uint64_t key, const CachedOp& op, bool is_seeded) {
  const Graph graph = op.graph();
  XlaProgram program{.op = op, .context = graph.context(), .is_seeded = is_seeded};
  for (const Value input : graph.inputs()) program.input_dtypes.push_back(input.dtype());
  for (const Value output : graph.outputs()) program.output_dtypes.push_back(output.dtype());
  XlaPrograms::all().put(key, std::move(program));
}

nb::object xla_handler() {
  return nb::steal(PyCapsule_New(reinterpret_cast<void*>(handle_xla_call), nullptr, nullptr));
}

}  // namespace ferrule::python
