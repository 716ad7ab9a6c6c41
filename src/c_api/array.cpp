/// The entry points that array.h declares.
#include "c_api/entry.hpp"
#include "core/dlpack.hpp"

using namespace frl;

namespace {

/// `code` is the function that the owner's destructor will call. The array keeps the plugin that contains it loaded.
Ref<Array> wrap(frl_context* context, const View& view, UserData owner, frl_destroy_fn code) {
  return Array::wrap(view, std::move(owner),
                     context_of(context).plugins().hold_code(code, "an array that it allocated"));
}

template <class Managed>
frl_error* from_dlpack(frl_context* context, Managed* tensor, frl_array** out_array) {
  UserData owner(tensor, [](void* raw) {
    auto* managed = static_cast<Managed*>(raw);
    if (managed != nullptr && managed->deleter != nullptr) managed->deleter(managed);
  });
  return create(out_array, [&] {
    not_null(tensor, "tensor");
    uint64_t flags = 0;
    if constexpr (std::same_as<Managed, DLManagedTensorVersioned>) {
      if (tensor->version.major != DLPACK_MAJOR_VERSION) {
        fail(FRL_ERROR_UNSUPPORTED, "the tensor is of DLPack ", tensor->version.major, ", not ", DLPACK_MAJOR_VERSION);
      }
      flags = tensor->flags;
    }
    const View view = view_of(tensor->dl_tensor, flags);
    return wrap(context, view, std::move(owner), reinterpret_cast<frl_destroy_fn>(tensor->deleter));
  });
}

}  // namespace

frl_error* frl_array_create(frl_context* context, int32_t dtype, const int64_t* dims, int64_t rank, const void* data,
                            frl_array** out_array) {
  return create(out_array, [&] {
    Ref<Array> array = Array::allocate(context_of(context).host_memory(), dtype, list(dims, rank, "dims"));
    if (data != nullptr) std::memcpy(array->view().data, data, array->byte_size());
    return array;
  });
}

frl_error* frl_array_wrap(frl_context* context, const frl_view* view, void* user_data, frl_destroy_fn destroy,
                          frl_array** out_array) {
  UserData owner(user_data, destroy);
  return create(out_array, [&] { return wrap(context, read_struct(view, "view"), std::move(owner), destroy); });
}

frl_error* frl_array_compose(frl_context* context, const frl_type* type, frl_array* const* parts, int64_t part_count,
                             frl_array** out_array) {
  return create(out_array, [&] {
    const auto& memory = context_of(context).host_memory();
    frl_type given = read_struct(type, "type");
    if (is_container(given.kind)) given.rank = 0;
    const Type wanted = Type::read(&given, nullptr);
    if (!wanted.is_resolved()) invalid("the type ", describe(wanted), " is not fully known");

    std::vector<Ref<Array>> ready;
    std::vector<frl_array*> handles;
    for (frl_array* part : list(parts, part_count, "parts")) {
      auto& array = object<Array>(part, "a part");
      if (!on_host(array.view())) invalid("a part must be in host memory");
      handles.push_back(to_handle<frl_array>(ready.emplace_back(array.as_constant(memory)).get()));
    }
    within([&] { return "cannot make " + describe(wanted); },
           [&] { check_parts(wanted.dtype, wanted.kind, wanted.dims, handles); });
    return Array::compose(wanted.dtype, wanted.kind, wanted.dims, handles);
  });
}

frl_error* frl_array_copy(frl_context* context, const frl_array* array, const char* device, frl_array** out_array) {
  return create(out_array, [&] {
    return context_of(context).copy(object<Array>(array, "array").view(), context_of(context).device(device));
  });
}

frl_error* frl_array_hand_over(frl_context* context, const frl_array* array, void* producer, void* consumer) {
  return guard([&] {
    const auto device = context_of(context).device_of(object<Array>(array, "array").view());
    if (!device || producer == consumer) return;
    const Device::Handle event = device->create_event();
    device->record(event.get(), producer);
    device->wait(event.get(), consumer);
  });
}

frl_error* frl_array_synchronize(frl_context* context, const frl_array* array, void* stream) {
  return guard([&] {
    if (const auto device = context_of(context).device_of(object<Array>(array, "array").view()))
      device->synchronize(stream);
  });
}

void frl_array_retain(frl_array* array) { retain<Array>(array); }

void frl_array_release(frl_array* array) { release<Array>(array); }

frl_error* frl_array_get_type(const frl_array* array, frl_type* out_type) {
  return guard([&] { Type::of(object<Array>(array, "array").view()).write(out_type); });
}

frl_error* frl_array_get_view(const frl_array* array, frl_view* out_view) {
  return guard([&] { write_struct(out_view, object<Array>(array, "array").view(), "out_view"); });
}

frl_error* frl_array_from_dlpack(frl_context* context, DLManagedTensorVersioned* tensor, frl_array** out_array) {
  return from_dlpack(context, tensor, out_array);
}

frl_error* frl_array_from_dlpack_legacy(frl_context* context, DLManagedTensor* tensor, frl_array** out_array) {
  return from_dlpack(context, tensor, out_array);
}

frl_error* frl_array_to_dlpack(frl_array* array, DLManagedTensorVersioned** out_tensor) {
  return answer(out_tensor, [&] { return to_dlpack<DLManagedTensorVersioned>(object<Array>(array, "array")); });
}

frl_error* frl_array_to_dlpack_legacy(frl_array* array, DLManagedTensor** out_tensor) {
  return answer(out_tensor, [&] { return to_dlpack<DLManagedTensor>(object<Array>(array, "array")); });
}
