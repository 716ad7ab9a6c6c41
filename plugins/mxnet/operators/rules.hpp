/// The table of translations from MXNet's operators to Ferrule's.
#pragma once

#include <list>

#include "operators/op.hpp"

namespace ferrule::mxnet {

/// What a value's users need its shape to be, if they fix its rank.
using Dims = std::optional<Ints>;
constexpr int64_t kOpen = -1;

/// One input of a node, for working back to the shapes of a model's inputs.
struct Use {
  const Settings& settings;
  Dims output;        ///< What the node's own users need.
  Ints weight;        ///< The shape of input 1, if that is a weight.
  bool alone_varies;  ///< Whether just one of the node's inputs depends on the model's.
  size_t input = 0;
};

// Common values for `Rule::needs`.
Dims same_shape(const Use& use);
Dims first_has_same_shape(const Use& use);
Dims same_rank(const Use& use);
Dims first_has_same_rank(const Use& use);
/// Requires the inputs to have these ranks. A 0 leaves that input's rank open.
std::function<Dims(const Use&)> ranks(Ints of_inputs);

struct Rule {
  Rule& with(std::function<Dims(const Use&)> function) { return needs = std::move(function), *this; }
  Rule& converts() { return keeps_dtype = false, *this; }
  Rule& declares(std::function<std::string(const Settings&)> function) { return loss = std::move(function), *this; }
  Rule& untrainable(std::function<bool(const Settings&)> when) { return is_untrainable = std::move(when), *this; }
  Rule& reads_only(size_t count) { return used_inputs = count, *this; }

  /// Each attribute, as KEY=VALUE, that the translation would get wrong.
  Strings refused(const Settings& settings) const;
  /// Translates the node. Returns nothing, and adds no nodes, if the inputs' types are not yet known well enough.
  std::optional<Values> apply(const Op& op) const;

  /// The attributes that the rule understands, as in "axis mode=clip|wrap". Any attribute may have the value None.
  std::string attrs;
  std::function<Values(const Op&)> translate;
  std::function<Dims(const Use&)> needs;
  /// For an op whose gradient is that of a loss: that loss, as the pass `append_loss` reads it.
  std::function<std::string(const Settings&)> loss;
  /// Whether MXNet does something in training that the translation cannot.
  std::function<bool(const Settings&)> is_untrainable;
  bool keeps_dtype = true;        ///< Whether its output has the dtype of its first input.
  size_t used_inputs = SIZE_MAX;  ///< How many inputs are read. Later ones, such as labels, are only for training.
};

class Rules {
 public:
  static const Rules& all();

  const Rule* find(const std::string& op) const;
  Strings names() const;

  /// For the ops in `names`, which spaces separate. `translate(const Op&)` returns a Value or Values.
  Rule& add(std::string_view names, std::string attrs, std::function<Values(const Op&)> translate);
  Rule& add(std::string_view names, std::string attrs, const std::function<Value(const Op&)>& translate);

 private:
  std::list<Rule> rules_;
  std::map<std::string, const Rule*> by_name_;
};

void add_arithmetic(Rules& rules);
void add_creation(Rules& rules);
void add_detection(Rules& rules);
void add_editing(Rules& rules);
void add_functions(Rules& rules);
void add_images(Rules& rules);
void add_indexing(Rules& rules);
void add_losses(Rules& rules);
void add_movement(Rules& rules);
void add_normalization(Rules& rules);
void add_products(Rules& rules);
void add_reductions(Rules& rules);
void add_reshaping(Rules& rules);
void add_sequences(Rules& rules);
void add_windows(Rules& rules);

/// NumPy's dtype for the result of arithmetic on all of `values`, except that integers never widen a float.
Values promoted(Values values);

/// The part of `x` that the attributes begin, end and step select.
Value strided_slice(const Op& op, Value x);

/// The op that `Op::defer` adds.
void register_deferred_op(Plugin& plugin);

}  // namespace ferrule::mxnet
