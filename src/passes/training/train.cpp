#include <cmath>
#include <cstring>
#include <map>

#include "training/gradient.hpp"
#include "training/loss_scaling.hpp"
#include "training/losses.hpp"
#include "training/scope.hpp"
#include "training/training_mode.hpp"

namespace ferrule::passes {
namespace {

struct Optimizer {
  const char* op;
  Strings slots;  // The arrays that it keeps beside each weight.
  std::vector<const char*> attrs;
  bool counts_steps = false;
};

Optimizer optimizer_named(const std::string& name) {
  if (name == "sgd") return {"ferrule::SGD", {}, {"weight_decay"}};
  if (name == "momentum") return {"ferrule::Momentum", {"velocity"}, {"weight_decay", "momentum", "nesterov"}};
  if (name == "adam") return {"ferrule::Adam", {"mean", "square"}, {"weight_decay", "beta1", "beta2", "epsilon"}, true};
  fail("optimizer is \"", name, "\", not sgd, momentum or adam");
}

Array zeros_like(const Pass& pass, Value value) {
  Array zeros = Array::create(pass.context(), value.dtype(), to_ints(value.shape()));
  std::memset(zeros.data(), 0, zeros.byte_size());
  return zeros;
}

/// Selects `next` unless loss scaling skips this step. `taken` is empty if no step is ever skipped.
Value if_taken(Value taken, Value next, Value otherwise) {
  return taken ? apply("Where", {taken, next, otherwise}) : next;
}

/// Adds the optimizer op's leading inputs: the learning rate and, if the optimizer needs it, the step count.
Values add_schedule(const Pass& pass, const Optimizer& optimizer, Value taken) {
  const Context context = pass.context();
  Value rate = pass.add_parameter("optimizer.learning_rate",
                                  Array::from(context, {}, Floats{pass.option<double>("learning_rate")}));
  // This no-op update keeps the learning rate in the state, where it is cheap to change.
  pass.update_parameter(rate, rate);
  if (taken) rate = if_taken(taken, rate, pass.scalar(NAN, rate));
  if (!optimizer.counts_steps) return {rate};
  const Value done = pass.add_parameter("optimizer.step", Array::from(context, {}, Ints{0}));
  const Value step = done + 1;
  pass.update_parameter(done, if_taken(taken, step, done));
  return {rate, step};
}

void add_updates(const Pass& pass, const Values& weights, const Values& gradients, Value taken) {
  const Optimizer optimizer = optimizer_named(pass.option<std::string>("optimizer"));
  const Values schedule = add_schedule(pass, optimizer, taken);
  Attrs attrs;
  if (taken) attrs.emplace_back("skips", 1);
  for (const std::string_view name : optimizer.attrs) {
    attrs.push_back(name == "nesterov" ? Attr(name, pass.option<int64_t>(name))
                                       : Attr(name, pass.option<double>(name)));
  }
  std::map<DType, std::vector<size_t>> groups;
  for (size_t i = 0; i < weights.size(); ++i) groups[weights[i].dtype()].push_back(i);

  for (const auto& [dtype, members] : groups) {
    Values updated;
    for (const size_t i : members) updated.push_back(weights[i]);
    for (const std::string& slot : optimizer.slots) {
      for (const size_t i : members) {
        updated.push_back(
            pass.add_parameter(concat("optimizer.", slot, ".", weights[i].name()), zeros_like(pass, weights[i])));
      }
    }
    Values inputs = schedule;
    inputs.insert(inputs.end(), updated.begin(), updated.end());
    for (const size_t i : members) inputs.push_back(gradients[i]);
    const Values outputs = pass.op(optimizer.op, inputs, attrs, std::ssize(updated));
    for (size_t i = 0; i < updated.size(); ++i) pass.update_parameter(updated[i], outputs[i]);
  }
}

void add_training_step(Pass& pass) {
  const auto names = pass.option<Strings>("wrt");
  require(!names.empty(), "wrt names nothing to train");
  const auto loss_name = pass.option<std::string>("loss");
  require(!metadata_of(pass, kLossKeyPrefix + loss_name), "\"", loss_name,
          "\" is a prediction; add its loss with the pass append_loss and kind=declared");
  std::vector<Update> statistics;
  if (pass.option<bool>("training_mode")) {
    if (const std::optional<std::string> obstacle = metadata_of(pass, kObstacleKey)) {
      throw Error(FRL_ERROR_UNSUPPORTED, concat(*obstacle, "; set training_mode to 0 to train the inference form"));
    }
    statistics = enter_training_mode(pass);
  }

  const Scope scope(pass);
  Values weights;
  std::unordered_set<std::string_view> seen;
  for (const std::string& name : names) {
    const Value weight = scope.at(name);
    require(seen.insert(name).second, "wrt names \"", name, "\" twice");
    require(kFloats.contains(weight.dtype()), "\"", name, "\" is ", weight.type(), ", which cannot be trained");
    weights.push_back(as_parameter(pass, weight));
    pass.count_match();
  }

  const Value loss = scope.at(loss_name);
  std::optional<LossScaling> scaling;
  if (needs_loss_scaling(pass, weights)) scaling.emplace(pass, pass.option<double>("loss_scale"));
  differentiate(pass, loss, scaling ? scaling->seed(loss) : Value(), weights, [&](Values gradients) {
    const Value taken = scaling ? scaling->unscale(gradients) : Value();
    for (const auto [parameter, next] : statistics) pass.update_parameter(parameter, if_taken(taken, next, parameter));
    add_updates(pass, weights, gradients, taken);
  });
}

}  // namespace

FERRULE_PLUGIN_PART(plugin) {
  plugin.pass("train")
      .doc("Makes each call a training step, which updates the weights in the state handle.")
      .required_option<std::string>("loss", "The value whose sum is minimised.")
      .required_option<Strings>("wrt", "The constants or parameters to train.")
      .option("optimizer", "sgd", "sgd, momentum or adam.")
      .option("learning_rate", 0.01, "The first value of the parameter optimizer.learning_rate.")
      .option("weight_decay", 0.0)
      .option("momentum", 0.9)
      .option("nesterov", 0)
      .option("beta1", 0.9)
      .option("beta2", 0.999)
      .option("epsilon", 1e-8)
      .option("loss_scale", 65536.0, "The first factor of dynamic loss scaling, for a graph that computes in float16.")
      .option("training_mode", 1,
              "Whether Dropout drops, and BatchNormalization uses and tracks the batch's statistics.")
      .flags(FRL_PASS_MAIN_GRAPH_ONLY | FRL_PASS_EXTENDS_SIGNATURE | FRL_PASS_BEFORE_CLEAN_UP)
      .run(add_training_step);
}

}  // namespace ferrule::passes
