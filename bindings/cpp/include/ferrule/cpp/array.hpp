/// Arrays and their views.
#pragma once

#include <ferrule/cpp/context.hpp>
#include <ferrule/cpp/type.hpp>
#include <limits>

namespace ferrule {

class Array;

/// The methods that `Array` and `View` share, for reading their shape and elements. `Self::raw()` gives the C view.
template <class Self>
class Viewable {
 public:
  /// The type of the elements.
  DType dtype() const { return DType{look().dtype}; }
  /// How the value is stored.
  Kind kind() const { return Kind{look().kind}; }
  /// The number of axes.
  int64_t rank() const { return look().rank; }
  /// The size of each axis.
  std::span<const int64_t> dims() const {
    const frl_view& view = look();
    return {view.dims, static_cast<size_t>(std::max<int64_t>(view.rank, 0))};
  }
  /// The size of one axis. A negative axis counts from the end.
  int64_t dim(int64_t axis) const { return dims()[normalize_axis(axis, rank())]; }
  /// The distance between neighbours along an axis, in elements.
  int64_t stride(int64_t axis) const {
    const int64_t index = normalize_axis(axis, rank());
    return look().strides != nullptr ? look().strides[index] : product(dims().subspan(index + 1));
  }
  /// The number of elements.
  int64_t size() const { return look().element_count; }
  /// The number of bytes that the elements take when they are contiguous.
  int64_t byte_size() const { return bytes_of(dtype(), size()); }

  /// A pointer to the first element. Nothing checks `T`, the strides or the device.
  template <class T = void>
  T* data() const {
    return static_cast<T*>(look().data);
  }

  /// The elements, which must be contiguous, in host memory and of type `T`.
  template <class T>
  std::span<T> span() const {
    constexpr DType wanted = dtype_of<std::remove_const_t<T>>;
    const frl_view& view = look();
    require(DType{view.dtype} == wanted, "expected ", wanted, " elements, not ", DType{view.dtype});
    require(view.kind == FRL_KIND_DENSE && view.strides == nullptr && view.device_type == kDLCPU,
            "expected a dense, contiguous array in host memory");
    return {static_cast<T*>(view.data), static_cast<size_t>(view.element_count)};
  }

  /// A copy of the elements, converted from any of the dtypes in `kNative`.
  template <class T>
  std::vector<T> to_vector() const {
    return dispatch_native(dtype(), [&]<class Source> {
      const auto source = span<const Source>();
      return std::vector<T>(source.begin(), source.end());
    });
  }

  /// How many parts a sparse, string, sequence, optional or map value has. `frl_array_compose` lists the parts.
  int64_t part_count() const { return look().part_count; }
  /// One of the parts, or all of them.
  Array part(int64_t index) const;
  std::vector<Array> parts() const;

  /// The elements of a string array, which live as long as it does.
  std::vector<std::string_view> strings() const;

 private:
  decltype(auto) look() const { return static_cast<const Self&>(*this).raw(); }
};

/// A borrowed input or output of a kernel.
class View : public Viewable<View> {
 public:
  View(const frl_view* view = nullptr) : view_(view) {}

  /// The C view, as a pointer or as a reference.
  const frl_view* get() const { return view_; }
  const frl_view& raw() const { return *view_; }
  /// False for an optional input or output that is left out.
  explicit operator bool() const { return view_ != nullptr; }

 private:
  const frl_view* view_;
};

/// A dense, sparse or string array, a container of arrays, or a map. Copies of this object share the elements.
class Array : public detail::Handle<Array, frl_array, &frl_api::array_retain, &frl_api::array_release>,
              public Viewable<Array> {
 public:
  /// A dense array in host memory with a copy of `data`. If `data` is null, the caller writes the elements.
  static Array create(const Context& context, DType dtype, const Ints& dims, const void* data = nullptr) {
    return adopt(detail::get<frl_array*>(api().array_create, context.get(), static_cast<int32_t>(dtype), dims.data(),
                                         std::ssize(dims), data));
  }

  /// A dense array with a copy of `values`, whose C++ type gives the dtype.
  template <class T>
  static Array from(const Context& context, const Ints& dims, const std::vector<T>& values) {
    require(product(dims) == std::ssize(values), values.size(), " values do not fill the shape ", dims);
    Array array = create(context, dtype_of<T>, dims);
    std::copy(values.begin(), values.end(), array.data<T>());
    return array;
  }

  /// A dense array of `values`, converted to any numeric `dtype`.
  static Array from_numbers(const Context& context, DType dtype, const Ints& dims, const Floats& values) {
    if (!kNative.contains(dtype)) return from(context, dims, values).cast(context, dtype);
    return dispatch_native(dtype, [&]<class T> {
      // C++ gives no meaning to a number that an integer cannot hold, and the op Cast does.
      const auto fits = [](double value) {
        return !std::integral<T> || (value >= static_cast<double>(std::numeric_limits<T>::lowest()) &&
                                     value < static_cast<double>(std::numeric_limits<T>::max()) + 1);
      };
      if (!std::ranges::all_of(values, fits)) return from(context, dims, values).cast(context, dtype);
      return from(context, dims, std::vector<T>(values.begin(), values.end()));
    });
  }

  /// An array with a copy of `strings`.
  static Array from_strings(const Context& context, const Ints& dims, const Strings& strings) {
    Ints offsets{0};
    std::string bytes;
    for (const std::string& text : strings) offsets.push_back(std::ssize(bytes += text));
    return compose(context, {DType::string, to_shape(dims)},
                   {from(context, {std::ssize(offsets)}, offsets),
                    create(context, DType::uint8, {std::ssize(bytes)}, bytes.data())});
  }

  /// A sparse, string, sequence, optional or map value, made from its parts. See `frl_array_compose`.
  static Array compose(const Context& context, const Type& type, const std::vector<Array>& parts) {
    const frl_type raw = type.to_c();
    return adopt(detail::get<frl_array*>(api().array_compose, context.get(), &raw, detail::unwrap(parts).data(),
                                         std::ssize(parts)));
  }

  /// A dense array over host memory at `data`, which `owner` keeps alive. `flags` are FRL_VIEW_*.
  template <class Owner>
  static Array wrap(const Context& context, DType dtype, const Ints& dims, const void* data, Owner owner,
                    uint64_t flags = 0) {
    const frl_view view{.struct_size = sizeof view,
                        .data = const_cast<void*>(data),
                        .rank = std::ssize(dims),
                        .dims = dims.data(),
                        .dtype = static_cast<int32_t>(dtype),
                        .flags = flags};
    return adopt(detail::get<frl_array*>(api().array_wrap, context.get(), &view, new Owner(std::move(owner)),
                                         detail::destroy<Owner>));
  }

  /// Makes an array from a CPU kernel's view, so that the contents can outlive the call. It copies elements and shares
  /// parts.
  static Array from_view(const Context& context, View view) {
    const Ints dims(view.dims().begin(), view.dims().end());
    if (view.kind() == Kind::dense && view.dtype() != DType::string) {
      return create(context, view.dtype(), dims, view.data());
    }
    return compose(context, {view.dtype(), to_shape(dims), view.kind()}, view.parts());
  }

  /// Reads the array called `name` from a file. Without a name, the file must hold only one array.
  static Array load(const Context& context, const std::string& path, const std::string& name = {}) {
    return adopt(
        detail::get<frl_array*>(api().array_load, context.get(), path.c_str(), detail::or_null(name), nullptr));
  }

  /// Writes named arrays to a file, in the format that the path's suffix stands for.
  static void save(const Context& context, const std::string& path, const Strings& names,
                   const std::vector<Array>& arrays) {
    require(names.size() == arrays.size(), names.size(), " names were given for ", arrays.size(), " arrays");
    check(api().array_save(context.get(), path.c_str(), detail::c_strings(names).data(), detail::unwrap(arrays).data(),
                           std::ssize(arrays), nullptr));
  }

  /// The C view, whose pointers are valid as long as the array is.
  frl_view raw() const { return detail::get<frl_view>(api().array_get_view, get()); }
  /// The dtype, the kind and the shape.
  Type type() const { return {detail::get<frl_type>(api().array_get_type, get()), nullptr}; }

  /// A contiguous copy on `device`.
  Array copy(const Context& context, const std::string& device = "cpu") const {
    return adopt(detail::get<frl_array*>(api().array_copy, context.get(), get(), device.c_str()));
  }

  /// A copy in another dtype, made by the op Cast.
  Array cast(const Context& context, DType dtype) const {
    const frl_attr to{.struct_size = sizeof to, .name = "to", .type = FRL_ATTR_INT, .i = static_cast<int64_t>(dtype)};
    const frl_attr* const attrs[] = {&to};
    const frl_node_desc desc{.struct_size = sizeof desc, .op_name = "Cast", .attrs = attrs, .attr_count = 1};
    frl_array* const input = get();
    frl_array* output = nullptr;
    check(api().op_run(context.get(), &desc, nullptr, &input, 1, &output, 1));
    return adopt(output);
  }
};

template <class Self>
Array Viewable<Self>::part(int64_t index) const {
  const frl_view& view = look();
  require(0 <= index && index < view.part_count, "part ", index, " is out of range for ", view.part_count, " parts");
  return Array::share(view.parts[index]);
}

template <class Self>
std::vector<Array> Viewable<Self>::parts() const {
  const frl_view& view = look();
  std::vector<Array> result;
  result.reserve(view.part_count);
  for (int64_t i = 0; i < view.part_count; ++i) result.push_back(Array::share(view.parts[i]));
  return result;
}

template <class Self>
std::vector<std::string_view> Viewable<Self>::strings() const {
  require(dtype() == DType::string && kind() == Kind::dense, "expected an array of strings, not of ", dtype());
  const auto* offsets = part(0).template data<const int64_t>();
  const auto* bytes = part(1).template data<const char>();
  std::vector<std::string_view> result(size());
  for (size_t i = 0; i < result.size(); ++i) result[i] = {bytes + offsets[i], bytes + offsets[i + 1]};
  return result;
}

}  // namespace ferrule
