// A byte has only 256 values, so any chain of elementwise ops on it, custom ops included, can be precomputed.
#include "lowering/lookup_tables.hpp"

#include <numeric>
#include <unordered_map>

namespace ferrule::passes {
namespace {

constexpr int64_t kEntries = 256;

/// A value as a function of the 8-bit array `source`, with one entry for each possible byte.
struct Table {
  Value source;
  std::vector<uint8_t> entries;  ///< The elements, in the value's dtype.
};

std::vector<uint8_t> all_bytes() {
  std::vector<uint8_t> bytes(kEntries);
  std::iota(bytes.begin(), bytes.end(), 0);
  return bytes;
}

class Tables {
 public:
  /// Computes the table of the node's output. Returns null unless each input is a single-element constant or a function
  /// of the same 8-bit array.
  const Table* add(Node node) {
    if (!node.is_pure() || node.output_count() != 1 || !node.output() || !has_own_kernels(node)) return nullptr;
    Value source;
    std::vector<Table> inputs;
    for (const Value input : node.inputs()) {
      std::optional<Table> table = input ? table_of(input) : Table();
      if (!table || (source && table->source && table->source != source)) return nullptr;
      if (table->source) source = table->source;
      inputs.push_back(*std::move(table));
    }
    const Type type = node.output().type();
    const Tile tile = source && type.ranked && std::ssize(type.shape) == source.rank() ? Tile::of(node) : Tile();
    if (!tile) return nullptr;

    std::vector<const void*> pointers;
    pointers.reserve(inputs.size());
    for (const Table& input : inputs) pointers.push_back(input.entries.empty() ? nullptr : input.entries.data());
    Table result{source, std::vector<uint8_t>(bytes_of(type.dtype, kEntries))};
    try {
      tile(pointers.data(), result.entries.data(), kEntries);
    } catch (const Error& error) {
      if (error.code() == FRL_ERROR_OUT_OF_MEMORY) throw;
      return nullptr;  // The op refuses some byte, which the model may never give it.
    }
    return &(tables_[node.output().get()] = std::move(result));
  }

  /// Records `table` for `value`, which replaces the value that the table was computed for.
  void rename(Value value, const Table& table) { tables_[value.get()] = table; }

 private:
  std::optional<Table> table_of(Value value) const {
    if (const auto found = tables_.find(value.get()); found != tables_.end()) return found->second;
    const Type type = value.type();
    if (type.kind != Kind::dense || !type.ranked || !kNumbersAndBool.contains(type.dtype)) return std::nullopt;
    if (const Array array = value.constant()) {
      if (array.size() != 1) return std::nullopt;
      Table repeated;
      for (int64_t i = 0; i < kEntries; ++i) {
        repeated.entries.insert(repeated.entries.end(), array.data<uint8_t>(),
                                array.data<uint8_t>() + array.byte_size());
      }
      return repeated;
    }
    return is_bytes(value) ? std::optional(Table{value, all_bytes()}) : std::nullopt;
  }

  std::unordered_map<const frl_value*, Table> tables_;
};

Value look_up(Value source, DType dtype, const std::vector<uint8_t>& entries) {
  if (dtype == source.dtype() && entries == all_bytes()) return source;
  return apply(kLookup, {source},
               {{"table", Array::create(Editor(source).context(), dtype, {kEntries}, entries.data())}});
}

}  // namespace

void make_lookup_tables(const Pass& pass) {
  const std::vector<Node> nodes = pass.nodes();
  if (std::ranges::none_of(nodes, [](Node node) { return std::ranges::any_of(node.inputs(), is_bytes); })) return;
  Tables tables;
  bool changed = false;
  for (const Node node : nodes) {
    const Table* table = tables.add(node);
    // A single op on the bytes themselves has a kernel that is as fast as a table.
    if (table == nullptr || !is_bytes(node.output()) || std::ranges::count(node.inputs(), table->source) > 0) continue;
    const Value result = look_up(table->source, node.output().dtype(), table->entries);
    if (result != table->source) tables.rename(result, *table);
    pass.replace(node, {result});
    pass.count_match();
    changed = true;
  }
  if (changed) remove_unused_nodes(pass);
}

Value flip_sign(Value bytes) {
  std::vector<uint8_t> entries = all_bytes();
  std::ranges::rotate(entries, entries.begin() + kEntries / 2);
  return look_up(bytes, bytes.dtype() == DType::int8 ? DType::uint8 : DType::int8, entries);
}

FERRULE_PLUGIN_PART(plugin) {
  plugin.pass("lookup_tables")
      .doc("Replaces elementwise ops between two arrays of bytes, those of plugins too, by a table of 256 entries.")
      .stage(FRL_STAGE_LOWERING, kOrderLookupTables)
      .run([](Pass& pass) {
        if (targets_cpu(pass)) make_lookup_tables(pass);
      })
      .example([](Editor& graph, uint64_t /*seed*/) {
        const Value x = cast(graph.add_input("x", {DType::uint8, {5, 60}}), DType::float32);
        graph.add_output(cast(15 * sqrt(x), DType::uint8), "y");
      });
}

}  // namespace ferrule::passes
