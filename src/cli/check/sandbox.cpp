#include "check/sandbox.hpp"

#include <sanitizer/asan_interface.h>

#include <cstring>
#include <mutex>

#include "plugin_record.hpp"

namespace ferrule::cli {
namespace {

constexpr int64_t kBand = 4096;
/// Guarded arrays are offset by the size of the largest element, to expose kernels that assume more alignment.
constexpr int64_t kSkew = 8;

/// Looks at the `band` bytes on either side of `size` bytes at `data`.
std::optional<std::string> find_damage(const uint8_t* data, int64_t size, int64_t band, uint8_t fill) {
  const std::string intact(band, static_cast<char>(fill));
  if (std::memcmp(data + size, intact.data(), band) != 0) {
    while (data[size + band - 1] == fill) --band;
    return concat("up to ", counted(band, "byte"), " past the end");
  }
  if (std::memcmp(data - band, intact.data(), band) != 0) {
    while (data[-band] == fill) --band;
    return concat("up to ", counted(band, "byte"), " before the start");
  }
  return std::nullopt;
}

frl_error* register_copy_op(const frl_api* table, frl_registrar* registrar, void** /*instance*/) {
  const frl_port port{.struct_size = sizeof port, .name = "X"};
  const frl_kernel_desc kernel{sizeof kernel, [](void*, const frl_call* call) -> frl_error* {
                                 const View input = call->inputs[0];
                                 std::copy_n(input.data<char>(), input.byte_size(),
                                             View(call->outputs[0]).data<char>());
                                 return nullptr;
                               }};
  const frl_port* const ports[] = {&port};
  const frl_kernel_desc* const kernels[] = {&kernel};
  const frl_op_desc op{.struct_size = sizeof op,
                       .domain = "ferrule.check",
                       .name = "Copy",
                       .inputs = ports,
                       .input_count = 1,
                       .outputs = ports,
                       .output_count = 1,
                       .infer = [](void*, frl_infer* infer) -> frl_error* {
                         *infer->outputs[0] = *infer->inputs[0];
                         return nullptr;
                       },
                       .kernels = kernels,
                       .kernel_count = 1};
  return table->registrar_add_op(registrar, &op);
}

}  // namespace

class Sandbox::Heap {
 public:
  /// The allocator holds a reference to `heap` until the context destroys it.
  static frl_allocator as_allocator(const std::shared_ptr<Heap>& heap) {
    using Reference = std::shared_ptr<Heap>;
    return {.struct_size = sizeof(frl_allocator),
            .allocate = [](void* self, int64_t size,
                           int64_t alignment) { return (*static_cast<Reference*>(self))->allocate(size, alignment); },
            .deallocate = [](void* self, void* memory, int64_t) { (*static_cast<Reference*>(self))->free(memory); },
            .user_data = new Reference(heap),
            .destroy = [](void* self) { delete static_cast<Reference*>(self); }};
  }

  void fill_with(uint8_t fill) {
    const std::scoped_lock lock(mutex_);
    fill_ = fill;
  }

  std::optional<std::string> take_damage() {
    const std::scoped_lock lock(mutex_);
    for (const auto& [data, block] : blocks_) {
      examine(data, block);
      arm(data, block);
    }
    return std::exchange(damage_, std::nullopt);
  }

 private:
  struct Block {
    int64_t size;
    int64_t band;
    uint8_t fill;
  };

  void* allocate(int64_t size, int64_t alignment) {
    const std::scoped_lock lock(mutex_);
    const Block block{size, std::max(kBand, alignment), fill_};
    void* memory = nullptr;
    if (posix_memalign(&memory, std::max<size_t>(alignment, sizeof memory), size + 2 * block.band) != 0) return nullptr;
    uint8_t* data = static_cast<uint8_t*>(memory) + block.band;
    std::memset(data, fill_, size);
    arm(data, block);
    blocks_.emplace(data, block);
    return data;
  }

  void free(void* memory) {
    const std::scoped_lock lock(mutex_);
    const auto entry = blocks_.extract(static_cast<uint8_t*>(memory));
    examine(entry.key(), entry.mapped());
    std::free(entry.key() - entry.mapped().band);
  }

  /// Under AddressSanitizer the bands are poisoned, so that they do not hide stray reads from it.
  static void arm(uint8_t* data, const Block& block) {
    for (uint8_t* band : {data - block.band, data + block.size}) {
      std::memset(band, block.fill, block.band);
      ASAN_POISON_MEMORY_REGION(band, block.band);
    }
  }

  void examine(const uint8_t* data, const Block& block) {
    ASAN_UNPOISON_MEMORY_REGION(data - block.band, block.size + 2 * block.band);
    if (const auto where = find_damage(data, block.size, block.band, block.fill)) {
      damage_ = concat(*where, " of a block of ", counted(block.size, "byte"));
    }
  }

  std::mutex mutex_;
  std::map<uint8_t*, Block> blocks_;
  std::optional<std::string> damage_;
  uint8_t fill_ = kFills[0];
};

void Sandbox::with(const CheckArgs& args, Journal& journal, const std::function<void(Sandbox&)>& body) {
  Sandbox sandbox;
  if (journal.attempt("load", "", [&] { sandbox.open(args); }) != Verdict::passed) return;
  body(sandbox);
  journal.attempt("unload", "", [&] { sandbox.close(); });
  // If closing was fatal to an earlier child, the destructor must not try it again.
  sandbox.context_.release();
}

void Sandbox::open(const CheckArgs& args) {
  // The limit stops faulty shape inference from exhausting the machine's memory. A user's model gets no limit.
  constexpr int64_t kMemoryLimit = int64_t{2} << 30;
  heap_ = std::make_shared<Heap>();
  const frl_allocator allocator = Heap::as_allocator(heap_);
  context_ =
      open_context(args.plugins, {.memory_limit = args.model.empty() ? kMemoryLimit : 0, .allocator = &allocator});
  static constexpr frl_plugin_desc kOwnOps{
      .struct_size = sizeof kOwnOps, .min_abi = FRL_TARGET_ABI, .name = "ferrule.check", .create = register_copy_op};
  context_.add_plugin(kOwnOps);
  plugin_ = load_under_study(context_, args.library);
}

void Sandbox::close() {
  if (plugin_ != kBuiltin) {
    context_.unload_plugin(plugin_);
    const Strings holders = context_.holders(plugin_);
    if (!holders.empty()) throw Finding("the library stays loaded, for the sake of " + join(holders));
  }
  context_ = {};
  if (heap_.use_count() > 1) throw Finding("a handle was never released: the context, an array or a graph");
}

void Sandbox::fill_with(uint8_t fill) { heap_->fill_with(fill); }

std::optional<std::string> Sandbox::take_damage() { return heap_->take_damage(); }

GuardedArray::GuardedArray(const Context& context, const std::string& device, const Array& model, bool copy_elements,
                           uint8_t fill)
    : context_(context), fill_(fill) {
  std::vector<uint8_t> bytes(model.byte_size() + 2 * (kBand + kSkew), fill);
  if (copy_elements) std::copy_n(model.data<const uint8_t>(), model.byte_size(), bytes.begin() + kBand + kSkew);
  whole_ = Array::from(context, {std::ssize(bytes)}, bytes).copy(context, device);

  frl_view view = model.raw();
  view.data = whole_.data<uint8_t>() + kBand + kSkew;
  view.device_type = whole_.raw().device_type;
  view.device_id = whole_.raw().device_id;
  view.flags = 0;
  frl_array* inner = nullptr;
  const auto release = [](void* whole) { api().array_release(static_cast<frl_array*>(whole)); };
  check(api().array_wrap(context.get(), &view, Array(whole_).release(), release, &inner));
  array_ = Array::adopt(inner);
}

std::optional<std::string> GuardedArray::damage() const {
  const Array bytes = on_host(context_, whole_);
  return find_damage(bytes.data<const uint8_t>() + kBand + kSkew, array_.byte_size(), kBand + kSkew, fill_);
}

std::string save_inputs(const Context& context, const std::filesystem::path& folder, std::string title,
                        const Strings& names, const Arrays& arrays) {
  Strings kept_names;
  Arrays kept;
  for (size_t i = 0; i < arrays.size(); ++i) {
    if (!arrays[i]) continue;
    kept_names.push_back(names[i]);
    kept.push_back(arrays[i]);
  }
  if (kept.empty()) return "it has no inputs";
  std::ranges::replace_if(title, [](unsigned char letter) { return std::isalnum(letter) == 0; }, '_');
  const auto fits_numpy = [](const Array& array) {
    return array.kind() == Kind::dense && (kNative | DType::float16 | DType::string).contains(array.dtype());
  };
  const std::string path = folder / (title + (std::ranges::all_of(kept, fits_numpy) ? ".npz" : ".ferrule"));
  try {
    Array::save(context, path, kept_names, kept);
    return "inputs saved in " + path;
  } catch (const Error& error) {
    return concat("the inputs could not be saved: ", error.what());
  }
}

}  // namespace ferrule::cli
