/// Finding and rewriting patterns, outlining and partitioning.
#include "graph/rewrite.hpp"

#include "c_api/entry.hpp"
#include "graph/regions.hpp"

using namespace frl;

frl_error* frl_editor_rewrite(frl_editor* handle, const char* pattern, frl_rewrite_fn callback, void* user_data) {
  return edit(handle, [&](Editor& editor) {
    if (callback == nullptr) invalid("rewrite is NULL");
    // A pass may name the ops of a plugin that only some of its users load.
    const Pattern parsed(required_text(pattern, "the pattern"), *editor.graph().environment,
                         Pattern::Required::standard_ops);
    rewrite(editor, parsed, callback, user_data);
  });
}

frl_error* frl_graph_find(const frl_graph* handle, const char* pattern, FindCallback visit, void* user_data) {
  return guard([&] {
    const Graph& graph = object<Graph>(handle, "graph");
    if (visit == nullptr) invalid("visit is NULL");
    if (graph.editor != nullptr) graph.editor->require_whole();
    const Pattern parsed(required_text(pattern, "the pattern"), *graph.environment, Pattern::Required::every_op);
    find_matches(graph, parsed, visit, user_data);
  });
}

frl_error* frl_editor_outline(frl_editor* handle, const frl_node* const* nodes, int64_t node_count,
                              const frl_node_desc* desc, const frl_node** out_node) {
  return edit(handle, out_node, [&](Editor& editor) {
    std::vector<Node*> members;
    for (const frl_node* node : list(nodes, node_count, "nodes")) members.push_back(&editor.own(node));
    return to_handle<frl_node>(&outline(editor, members, read_struct(desc, "the node's descriptor")));
  });
}

frl_error* frl_editor_partition(frl_editor* handle, const frl_partition_desc* desc) {
  return edit(handle, [&](Editor& editor) { partition(editor, read_struct(desc, "the partition's descriptor")); });
}
