// Collectives over the ranks of an MPI job, and a pass that makes a training step data-parallel. No op here is pure, so
// they keep their order, which is then the same on every rank.
#include "world.hpp"

namespace ferrule::mpi {
namespace {

/// The arrays go through scratch as one message: a model has many small gradients, and each message has a latency.
template <class T>
auto prepare_all_reduce(Prepare& prepare) {
  int64_t total = 0;
  for (int64_t i = 0; i < prepare.output_count(); ++i) total += prepare.size(i);
  prepare.scratch<T>(total);
  return [total, mean = prepare.attr<std::string>("reduction") == "mean"](Call& call) {
    World& world = World::get();
    T* next = call.scratch<T>();
    for (int64_t i = 0; i < call.output_count(); ++i) next = std::ranges::copy(call.out<T>(i), next).out;
    world.sum(next = call.scratch<T>(), total, dtype_of<T>);
    const auto divisor = static_cast<T>(mean ? world.size() : 1);
    for (int64_t i = 0; i < call.output_count(); ++i) {
      for (T& element : call.out<T>(i)) element = *next++ / divisor;
    }
  };
}

void infer_all_reduce(Infer& infer) {
  const auto reduction = infer.attr<std::string>("reduction");
  require(reduction == "sum" || reduction == "mean", "reduction is \"", reduction, "\", not sum or mean");
  require(reduction == "sum" || kFloats.contains(infer.dtype()), "integers have no mean");
}

auto prepare_broadcast(Prepare& prepare) {
  return [root = prepare.attr<int64_t>("root"), once = prepare.attr<bool>("once")](Call& call) {
    if (once && call.state<bool>()) return;
    World& world = World::get();
    require(0 <= root && root < world.size(), "root is ", root, ", but the job has ", world.size(), " ranks");
    for (int64_t i = 0; i < call.output_count(); ++i) {
      if (const View array = call.output(i)) world.broadcast(array.data(), array.byte_size(), static_cast<int>(root));
    }
    call.state<bool>() = true;
  };
}

/// With loss scaling, every rank must skip a step on which any has a gradient that overflows.
void share_overflow(const Pass& pass, Value gradient, Value mean) {
  for (const Node user : gradient.users()) {
    for (int64_t i = 0; user.is("ferrule::AllFinite") && i < user.input_count(); ++i) {
      if (user.input(i) == gradient) pass.set_input(user, i, mean);
    }
  }
}

void make_data_parallel(Pass& pass) {
  bool found = false;
  for (const Node node : pass.nodes()) {
    if (!node.is("ferrule::SGD") && !node.is("ferrule::Momentum") && !node.is("ferrule::Adam")) continue;
    // An optimizer's inputs end with what it updates, and then the gradients.
    const Values inputs = node.inputs();
    const auto updated = inputs.begin() + node.info().op->input_count - 1, gradients = updated + node.output_count();
    const Values means =
        pass.add_node({"mpi::AllReduce", {{"reduction", "mean"}}}, {gradients, inputs.end()}).outputs();
    for (size_t i = 0; i < means.size(); ++i) {
      pass.set_input(node, gradients - inputs.begin() + i, means[i]);
      share_overflow(pass, gradients[i], means[i]);
    }
    const Values agreed = pass.add_node({"mpi::Broadcast", {{"once", 1}}}, {updated, gradients}).outputs();
    for (size_t i = 0; i < agreed.size(); ++i) pass.replace(updated[i], agreed[i]);
    pass.count_match();
    found = true;
  }
  require(found, "the graph has no optimizer; run the pass \"train\" first");
}

}  // namespace

// Resident, since MPI cannot start twice in a process.
FERRULE_PLUGIN(mpi, plugin, nullptr, FRL_PLUGIN_RESIDENT) {
  plugin.op("mpi", "AllReduce")
      .doc("Gives every rank the sum or the mean of each array over all ranks.")
      .variadic_input("arrays", same(dtypes_of<float, double, int32_t, int64_t>))
      .mutated_output("reduced", 0)
      .attr("reduction", "sum", "sum or mean.")
      .infer(infer_all_reduce)
      .kernel<float, double, int32_t, int64_t>([]<class T>(Prepare& prepare) { return prepare_all_reduce<T>(prepare); })
      .gradient([](Gradient& g) {
        Values grads = g.outputs();
        for (size_t i = 0; i < grads.size(); ++i) {
          grads[i] = g.output_grad(i) ? g.op("mpi::AllReduce", {g.output_grad(i)}, g.attrs().given()) : Value();
        }
        return grads;
      })
      .example({Sample::random({2, 3}), Sample::random({4})});

  plugin.op("mpi", "Broadcast")
      .doc("Gives every rank the arrays of one.")
      .variadic_input("arrays")
      .mutated_output("agreed", 0)
      .attr("root", 0, "The rank whose arrays are sent.")
      .attr("once", 0, "Whether only the first call with each state handle sends them. Later ones change nothing.")
      .state([](Node) { return false; })
      .kernel(prepare_broadcast)
      .example({Sample::random({2, 3}), Sample::ints({4, 5})});

  plugin.op("mpi", "World")
      .doc("The rank of this process, and how many the job has.")
      .output("rank", DType::int64)
      .output("size", DType::int64)
      .infer([](Infer& infer) { infer.set_shape(0, {}), infer.set_shape(1, {}); })
      .kernel([](Call& call) {
        call.out<int64_t>(0)[0] = World::get().rank();
        call.out<int64_t>(1)[0] = World::get().size();
      })
      .example(std::vector<Sample>());

  plugin.pass("data_parallel")
      .doc("Averages a training step's gradients over the ranks, which all start from the weights of rank 0.")
      .flags(FRL_PASS_MAIN_GRAPH_ONLY)
      .run(make_data_parallel);
}

}  // namespace ferrule::mpi
