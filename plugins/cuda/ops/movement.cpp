// Ops that only move elements, by their size and whatever their dtype.
#include <numeric>

#include "ops/declaring.hpp"

namespace ferrule::cuda {
namespace {

/// Some elements of an array.
struct Region {
  Ints strides;
  int64_t offset = 0;
};

class Copy {
 public:
  Copy(const Prepare& prepare, const Ints& dims, const Region& to, const Region& from) {
    const int64_t size = bytes_of(prepare.output_dtype()), count = product(dims);
    to_offset_ = to.offset * size, from_offset_ = from.offset * size;
    if (count == 0) return;
    Walk write = make_walk(dims, to.strides), read = make_walk(dims, from.strides);
    if (write.rank == 1 && write.strides[0] == 1 && turn_tiles(prepare, read, size)) return;

    // Elements that are adjacent in both arrays are copied together, as one wider cell.
    int64_t together = std::gcd(kAlignment / size, std::gcd(to.offset, from.offset));
    for (const Walk& walk : {write, read}) {
      together = walk.strides[0] == 1 ? std::gcd(together, walk.sizes[0]) : 1;
      for (int axis = 1; axis < walk.rank; ++axis) together = std::gcd(together, walk.strides[axis]);
    }
    for (Walk* walk : {&write, &read}) {
      walk->sizes[0] /= together;
      for (int axis = 1; axis < walk->rank; ++axis) walk->strides[axis] /= together;
    }
    kernel_ = {prepare,
               with_type("Cell", cell_type(size * together)) + kernel_file("copy.cuh"),
               Grid::for_items(count / together),
               count / together,
               write,
               read};
  }

  void operator()(const Call& call, void* to, const void* from) const {
    kernel_(call, {static_cast<char*>(to) + to_offset_, static_cast<const char*>(from) + from_offset_});
  }
  void operator()(Call& call) const { (*this)(call, call.output().data(), call.input().data()); }

 private:
  /// Selects the tiled transpose kernel if the source is contiguous along another axis than the target and both axes
  /// are long. Returns whether it did.
  bool turn_tiles(const Prepare& prepare, const Walk& read, int64_t size) {
    const i64 along = std::find(read.strides, read.strides + read.rank, 1) - read.strides;
    if (along == 0 || along == read.rank || std::min(read.sizes[0], read.sizes[along]) < 16) return false;
    Ints planes(std::make_reverse_iterator(read.sizes + read.rank), std::make_reverse_iterator(read.sizes));
    const Ints from(std::make_reverse_iterator(read.strides + read.rank), std::make_reverse_iterator(read.strides));
    const Ints to = row_major_strides(planes);
    const int64_t row_axis = read.rank - 1 - along;
    const int64_t rows = std::exchange(planes[row_axis], 1), columns = std::exchange(planes.back(), 1);
    const Grid grid{product(planes) * divide_up(rows, 32) * divide_up(columns, 32), 32, 8};
    kernel_ = {prepare,
               with_type("Cell", cell_type(size)) + kernel_file("transpose.cuh"),
               grid,
               rows,
               columns,
               to[row_axis],
               from.back(),
               make_walk(planes, to),
               make_walk(planes, from)};
    return true;
  }

  Kernel kernel_;
  int64_t to_offset_ = 0, from_offset_ = 0;
};

/// Fills the whole output, seen as `dims`.
Copy copy_from(const Prepare& prepare, const Ints& dims, const Region& from) {
  return {prepare, dims, {row_major_strides(dims)}, from};
}

Runner prepare_transpose(Prepare& prepare) {
  return copy_from(prepare, prepare.output_dims(),
                   {permuted(row_major_strides(prepare.dims()), order_of(prepare.node()))});
}

Runner prepare_expand(Prepare& prepare) {
  const Ints dims = prepare.output_dims();
  return copy_from(prepare, dims, {broadcast_strides(prepare.dims(), dims)});
}

Runner prepare_tile(Prepare& prepare) {
  const Ints x = prepare.dims(), y = prepare.output_dims(), steps = row_major_strides(x);
  Ints dims, strides;
  for (size_t axis = 0; axis < x.size(); ++axis) {
    dims.insert(dims.end(), {y[axis] / x[axis], x[axis]});
    strides.insert(strides.end(), {0, steps[axis]});
  }
  return copy_from(prepare, dims, {strides});
}

/// The input that lists axes, or else the first `count` axes.
Ints axes_input(const Prepare& prepare, int64_t input, size_t count) {
  Ints axes(count);
  std::iota(axes.begin(), axes.end(), 0);
  if (prepare.has_input(input)) axes = constant_ints(prepare, input);
  for (int64_t& axis : axes) axis = normalize_axis(axis, prepare.node().input().rank());
  return axes;
}

Runner prepare_slice(Prepare& prepare) {
  const Ints x = prepare.dims(), y = prepare.output_dims(), starts = constant_ints(prepare, 1);
  const Ints steps = prepare.has_input(4) ? constant_ints(prepare, 4) : Ints(starts.size(), 1);
  Region from{row_major_strides(x)};
  for (size_t i = 0; const int64_t axis : axes_input(prepare, 3, starts.size())) {
    from.offset +=
        std::clamp<int64_t>(starts[i] < 0 ? starts[i] + x[axis] : starts[i], 0, x[axis] - 1) * from.strides[axis];
    if (y[axis] > 1) from.strides[axis] *= steps[i];
    ++i;
  }
  return copy_from(prepare, y, from);
}

/// Concat if `kJoins`, and else Split.
template <bool kJoins>
Runner prepare_parts(Prepare& prepare) {
  const Ints whole = kJoins ? prepare.output_dims() : prepare.dims();
  const int64_t axis = normalize_axis(prepare.attr<int64_t>("axis"), std::ssize(whole));
  Region place{row_major_strides(whole)};
  std::vector<Copy> copies;
  for (int64_t i = 0; i < (kJoins ? prepare.input_count() : prepare.output_count()); ++i) {
    const Ints dims = kJoins ? prepare.dims(i) : prepare.output_dims(i);
    const Region part{row_major_strides(dims)};
    copies.emplace_back(prepare, dims, kJoins ? place : part, kJoins ? part : place);
    place.offset += dims[axis] * place.strides[axis];
  }
  return [copies](Call& call) {
    for (int64_t i = 0; const Copy& copy : copies) {
      copy(call, call.output(kJoins ? 0 : i).data(), call.input(kJoins ? i : 0).data());
      ++i;
    }
  };
}

Runner prepare_constant_of_shape(Prepare& prepare) {
  const int64_t size = bytes_of(prepare.output_dtype()), count = product(prepare.output_dims());
  const auto* cell = prepare.pack<std::byte>({}, 0, kAlignment, [&](std::byte* bytes) {
    const Array value = prepare.attr_or("value", Array());
    for (int64_t i = 0; i < kAlignment; ++i) bytes[i] = value ? value.data<const std::byte>()[i % size] : std::byte();
  });
  const int64_t run = std::gcd(count, kAlignment / size);
  return [cell, copy = copy_from(prepare, {count / run, run}, {{0, 1}})](Call& call) {
    copy(call, call.output().data(), cell);
  };
}

Runner prepare_pad(Prepare& prepare) {
  const Strings modes{"constant", "edge", "reflect", "wrap"};  // As in the kernel.
  const int64_t mode = std::ranges::find(modes, prepare.attr<std::string>("mode")) - modes.begin();
  const Ints x = prepare.dims(), y = prepare.output_dims(), strides = row_major_strides(x),
             pads = constant_ints(prepare, 1);
  Ints before(x.size()), after(x.size());
  for (size_t i = 0; const int64_t axis : axes_input(prepare, 3, x.size())) {
    before[axis] = pads[i], after[axis] = pads[i + pads.size() / 2];
    ++i;
  }
  Padding padding{};
  int64_t offset = 0;
  bool reads = true;
  for (size_t axis = x.size(); axis-- > 0;) {
    const int64_t cropped = std::max<int64_t>(-before[axis], 0);
    const int64_t kept = std::max<int64_t>(x[axis] - cropped + std::min<int64_t>(after[axis], 0), 0);
    require(kept > 0 || mode == 0, "nothing is left of ", x, " to pad with");
    padding.axes[padding.rank++] = {y[axis], kept, before[axis] + cropped, strides[axis]};
    offset += cropped * strides[axis];
    reads = reads && kept > 0;
  }
  if (!reads) offset = 0;  // The crop may end beyond the input.
  const int64_t size = bytes_of(prepare.dtype());
  const Kernel kernel(prepare, with_type("Cell", cell_type(size)) + kernel_file("pad.cuh"), Grid::for_items(product(y)),
                      product(y), mode, padding);
  return [=](Call& call) {
    kernel(call, {call.output().data(), call.input().data<char>() + offset * size, data_of(call.input(2))});
  };
}

/// Prepares an If for CUDA, so that the inputs of its branches stay on the GPU.
Runner prepare_if(Prepare& prepare) {
  const std::array branches{prepare.subgraph(prepare.attr<Graph>("else_branch")),
                            prepare.subgraph(prepare.attr<Graph>("then_branch"))};
  return [branches](Call& call) { call.forward(branches[call.in<uint8_t>()[0] != 0], call.input_count() - 1); };
}

}  // namespace

FERRULE_PLUGIN_PART(plugin) {
  constexpr uint64_t kAllButFirst = ~uint64_t{1};
  add_kernel(plugin.attach("", "Transpose"), prepare_transpose);
  add_kernel(plugin.attach("", "Expand"), prepare_expand, {.host_inputs = kAllButFirst});
  add_kernel(plugin.attach("", "Tile"), prepare_tile,
             {.host_inputs = kAllButFirst, .accepts = [](Node node) { return 2 * node.input().rank() <= kMaxAxes; }});
  add_kernel(plugin.attach("", "Slice"), prepare_slice, {.host_inputs = kAllButFirst});
  add_kernel(plugin.attach("", "Concat"), prepare_parts<true>);
  add_kernel(plugin.attach("", "Split"), prepare_parts<false>,
             {.host_inputs = kAllButFirst,
              .accepts = [](Node node) { return std::ranges::count(node.outputs(), Value()) == 0; }});
  add_kernel(plugin.attach("", "ConstantOfShape"), prepare_constant_of_shape, {.host_inputs = 1});
  add_kernel(plugin.attach("", "Pad"), prepare_pad, {.host_inputs = FRL_BIT(1) | FRL_BIT(3)});
  plugin.attach("", "If").kernel(prepare_if, {.device = "cuda", .host_inputs = 1});
}

}  // namespace ferrule::cuda
