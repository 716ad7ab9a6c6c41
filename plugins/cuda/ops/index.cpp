// Gathers and scatters.
#include "ops/declaring.hpp"

namespace ferrule::cuda {
namespace {

/// What the indices pick: slices along an axis, elements along an axis, or slices by their leading coordinates.
enum class Picking { slices, elements, coordinates };

/// `moved` is the shape of a gather's output or of a scatter's updates.
Addressing address_by(Picking picking, const Prepare& prepare, const Ints& moved) {
  const Ints data = prepare.dims(0), indices = prepare.dims(1);
  const Ints data_steps = row_major_strides(data), index_steps = row_major_strides(indices);
  const bool by_coordinates = picking == Picking::coordinates;
  const int64_t first = by_coordinates ? prepare.attr_or<int64_t>("batch_dims", 0)
                                       : normalize_axis(prepare.attr<int64_t>("axis"), std::ssize(data));
  const int64_t depth = by_coordinates ? indices.back() : 1;

  Ints data_strides(moved.size()), index_strides(moved.size());
  std::copy(data_steps.begin(), data_steps.begin() + first, data_strides.begin());
  std::copy_backward(data_steps.begin() + first + depth, data_steps.end(), data_strides.end());
  std::copy(index_steps.begin(), index_steps.end() - by_coordinates,
            index_strides.begin() + (picking == Picking::slices ? first : 0));

  Addressing addressing{make_walk(moved, data_strides), make_walk(moved, index_strides), {depth}};
  std::copy_n(data.begin() + first, depth, addressing.picked.sizes);
  std::copy_n(data_steps.begin() + first, depth, addressing.picked.strides);
  return addressing;
}

/// `join` is empty for a gather, and for a scatter that overwrites.
Kernel index_kernel(const Prepare& prepare, Picking picking, bool gathers, const std::string& join) {
  const Ints moved = gathers ? prepare.output_dims() : prepare.dims(2);
  const std::string source =
      concat(with_type("T", join.empty() ? cell_type(bytes_of(prepare.dtype())) : c_type(prepare.dtype())),
             with_type("Index", prepare.dtype(1)), with_flag("kGathers", gathers), with_flag("kJoins", !join.empty()),
             "template <class W> W join(W a, W b) { return ", join.empty() ? "b" : join + "(a, b)", "; }\n",
             kernel_file("index.cuh"));
  Kernel kernel(prepare, source, Grid::for_items(product(moved)), product(moved), address_by(picking, prepare, moved));
  kernel.reports(prepare.node(), "an index is out of range");
  return kernel;
}

template <Picking kPicking>
Runner prepare_gather(Prepare& prepare) {
  return [kernel = index_kernel(prepare, kPicking, true, {})](Call& call) {
    kernel(call, {call.output().data(), call.input(0).data(), call.input(1).data()});
  };
}

/// Returns the name of the prelude's function for the node's reduction, "" to overwrite, or nothing if it is unknown.
std::optional<std::string> join_of(Node node) {
  const std::map<std::string, std::string> joins{
      {"none", ""}, {"add", "plus"}, {"mul", "times"}, {"max", "larger"}, {"min", "smaller"}};
  const auto found = joins.find(node.attr_or<std::string>("reduction", "add"));
  return found != joins.end() ? std::optional(found->second) : std::nullopt;
}

/// A scatter with a reduction needs elements wider than a byte, because CUDA has no one-byte atomicCAS.
bool can_scatter(Node node) {
  const auto join = join_of(node);
  return join && (join->empty() || bytes_of(node.input().dtype()) > 1);
}

template <Picking kPicking>
Runner prepare_scatter(Prepare& prepare) {
  return [kernel = index_kernel(prepare, kPicking, false, join_of(prepare.node()).value_or(""))](Call& call) {
    const View data = call.input(0), y = call.output();
    if (y.data() != data.data())
      driver().cuMemcpyDtoDAsync(address(y.data()), address(data.data()), y.byte_size(), stream_of(call));
    kernel(call, {y.data(), call.input(2).data(), call.input(1).data()});
  };
}

}  // namespace

FERRULE_PLUGIN_PART(plugin) {
  add_kernel(plugin.attach("", "Gather"), prepare_gather<Picking::slices>);
  add_kernel(plugin.attach("", "GatherElements"), prepare_gather<Picking::elements>);
  add_kernel(plugin.attach("", "GatherND"), prepare_gather<Picking::coordinates>);
  const Traits scatters{.in_place = 1, .accepts = can_scatter};
  add_kernel(plugin.attach("ferrule", "IndexAdd"), prepare_scatter<Picking::slices>, scatters);
  add_kernel(plugin.attach("", "ScatterElements"), prepare_scatter<Picking::elements>, scatters);
  add_kernel(plugin.attach("", "ScatterND"), prepare_scatter<Picking::coordinates>, scatters);
}

}  // namespace ferrule::cuda
