#include "graph/op_interfaces.hpp"

#include <ferrule/ferrule.h>

#include <utility>

#include "core/boundary.hpp"

namespace frl {
namespace {

/// Reads one field, which the table must be long enough to hold.
template <class Table, class Field>
Field read_field(const frl_interface& offered, Field Table::* field) {
  const auto* table = static_cast<const Table*>(offered.table);
  if (table == nullptr) invalid("the interface ", quote(offered.name), " has no table");
  const auto end = reinterpret_cast<const char*>(&(table->*field) + 1) - reinterpret_cast<const char*>(table);
  if (std::cmp_less(table->struct_size, end)) {
    invalid("the table of the interface ", quote(offered.name), " has too small a struct_size");
  }
  return table->*field;
}

}  // namespace

void check_op_interface(const frl_interface& offered) {
  const std::string_view name = offered.name;
  const auto require_callback = [&](auto field, const char* field_name) {
    if (read_field(offered, field) == nullptr)
      invalid("the interface ", quote(name), " has no ", field_name, " function");
  };
  if (name == FRL_LAYOUT_V1) {
    require_callback(&frl_layout_v1::offer, "offer");
    require_callback(&frl_layout_v1::rebuild, "rebuild");
  } else if (name == FRL_QUANTIZED_V1) {
    require_callback(&frl_quantized_v1::expand, "expand");
  } else if (name == FRL_TRAINING_V1) {
    require_callback(&frl_training_v1::expand, "expand");
  } else if (name == FRL_UNFOLDED_V1) {
    require_callback(&frl_unfolded_v1::keeps, "keeps");
  } else if (name == FRL_EPILOGUE_V1) {
    read_field(offered, &frl_epilogue_v1::accepts);
  } else if (name == FRL_PRECISION_V1) {
    read_field(offered, &frl_precision_v1::precision);
  }
}

}  // namespace frl
