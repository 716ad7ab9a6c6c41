/// The ops of an extension library, as ops of Ferrule's.
#pragma once

#include <atomic>
#include <ferrule/cpp/catalog.hpp>

#include "extensions/library.hpp"
#include "symbol.hpp"

namespace ferrule::mxnet {

/// The op `mxnet::NAME`. Its outputs are the library's, then the new value of each input that it mutates, and last, if
/// it keeps state, a ticket with which the backward op finds that state. A node may end after any of these groups.
class ExtensionOp : public std::enable_shared_from_this<ExtensionOp> {
 public:
  ExtensionOp(std::shared_ptr<Library> library, const OpCallbacks& callbacks)
      : library_(std::move(library)), callbacks_(callbacks) {}

  void declare(frl_registrar* registrar);

  Arity arity(const Settings& settings, size_t input_count) const {
    return library_->arity(callbacks_, AttrArrays(settings), input_count);
  }

  /// Adds a node and returns the library's outputs. Those of `inputs` that it mutates become their new values.
  Values add_to(const Editor& editor, const SymbolNode& node, Values& inputs, int64_t seed) const;

 private:
  struct Instance;
  struct Slot;
  struct Step;

  bool is_stateful() const { return callbacks_.create_state != nullptr; }
  std::string backward_name() const { return "_backward_" + callbacks_.name; }

  void infer_forward(Infer& infer) const;
  Values differentiate(Gradient& gradient) const;
  void run_forward(const Step& step, Call& call);
  void run_backward(const Step& step, Call& call);
  void run(const Step& step, bool forward, void* state, Tensors& inputs, int64_t output_count, Call& call);
  std::shared_ptr<Instance> instance_for(const Step& step, Tensors& inputs, Slot& slot);

  std::shared_ptr<Library> library_;
  const OpCallbacks& callbacks_;
  std::atomic<size_t> last_version_ = 0;

  std::mutex mutex_;
  std::map<int64_t, std::weak_ptr<Instance>> instances_;  // By ticket.
};

/// Returns the loaded extension ops, by their MXNet names.
std::map<std::string, const ExtensionOp*> extension_ops(const Catalog& catalog);

/// Makes `load_plugin` take extension libraries.
void offer_extension_loader(Plugin& plugin);

}  // namespace ferrule::mxnet
