/// What editors and plugins that are written in Python share.
#pragma once

#include "binding.hpp"

namespace ferrule::python {

/// An editor, or only a dim table, that Python may use until the loan ends. Its objects can outlive that.
class Loan {
 public:
  /// Of a new editor on an empty graph.
  explicit Loan(const Context& context) : Loan(std::make_shared<GraphBuilder>(context)) {}
  /// Of a new editor on a copy of a graph.
  explicit Loan(const Graph& graph) : Loan(std::make_shared<GraphBuilder>(graph.context(), graph)) {}
  explicit Loan(frl_editor* editor)
      : editor_(editor), dims_(detail::get<frl_dim_table*>(api().editor_get_dim_table, editor)) {}
  explicit Loan(frl_dim_table* dims) : dims_(dims) {}

  Editor editor() const { return Editor(lent(editor_)); }
  frl_dim_table* dims() const { return lent(dims_); }
  void end() { *this = Loan(static_cast<frl_dim_table*>(nullptr)); }

 private:
  explicit Loan(std::shared_ptr<GraphBuilder> owned) : Loan(owned->get()) { owned_ = std::move(owned); }

  template <class T>
  static T* lent(T* handle) {
    require(handle != nullptr, "a symbol, a dim or a node is used after the trace, pass or rule that it belongs to");
    return handle;
  }

  std::shared_ptr<GraphBuilder> owned_;
  frl_editor* editor_ = nullptr;
  frl_dim_table* dims_;
};

using Address = uintptr_t;

inline Address address_of(const void* handle) { return reinterpret_cast<Address>(handle); }

/// A type crosses as its dtype, its kind, and its dims or None.
nb::object to_python(const frl_type& type);
Type to_type(nb::handle type);

/// Writes the values at `addresses`, of which Python has checked the count.
void deliver(nb::handle addresses, const frl_value** slots);

}  // namespace ferrule::python
