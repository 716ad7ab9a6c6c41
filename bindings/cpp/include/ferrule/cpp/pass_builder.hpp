/// Declaring a graph pass.
#pragma once

#include <ferrule/cpp/builder.hpp>

namespace ferrule {

class Match;

/// The argument of a pass when it runs on one graph. It is also the editor of that graph.
class Pass : public Editor {
 public:
  explicit Pass(frl_pass_call* raw) : Editor(raw->editor), raw_(raw) {}

  /// The value of one of the pass's options.
  template <class T>
  T option(std::string_view name) const {
    return AttrList(raw_->options, raw_->option_count).at(name).as<T>();
  }
  /// How many subgraphs deep this graph is. It is 0 for the main graph.
  int64_t depth() const { return raw_->depth; }
  /// What is being compiled for, such as "cpu"; empty if the graph is only being optimised.
  std::string_view device() const { return raw_->device != nullptr ? raw_->device : ""; }
  /// Counts a change that was not made by `rewrite` or `partition`.
  void count_match() const { ++raw_->match_count; }

  /// Replaces each occurrence of `pattern` by what `replace` returns, unless that is false. See `frl_editor_rewrite`.
  void rewrite(const std::string& pattern, const std::function<Value(Match&)>& replace) const;
#if FRL_TARGET_ABI >= 2
  /// The same for a pattern with several roots: `replace` returns a value for each, or declines.
  void rewrite(const std::string& pattern, const std::function<Values(Match&)>& replace) const;
#endif

  /// Turns each region of nodes that `supports` accepts into one `node`, if `review` is absent or agrees.
  void partition(const NodeDesc& node, std::function<bool(Node)> supports,
                 std::function<bool(const std::vector<Node>&)> review = {}) const {
    std::pair tests(std::move(supports), std::move(review));
    using Tests = decltype(tests);
    frl_partition_desc desc{.struct_size = sizeof desc, .user_data = &tests};
    desc.supports = [](void* tests, const frl_node* node, int32_t* supported) {
      return guard([&] { *supported = static_cast<Tests*>(tests)->first(Node(node)); });
    };
    if (tests.second) {
      desc.review = [](void* tests, const frl_node* const* nodes, int64_t count, int32_t* accepted) {
        return guard([&] { *accepted = static_cast<Tests*>(tests)->second(detail::wrap<Node>(nodes, count)); });
      };
    }
    node.with_c([&](const frl_node_desc* raw) {
      desc.node = raw;
      check(api().editor_partition(get(), &desc));
    });
  }

 private:
  frl_pass_call* raw_;
};

/// One occurrence of a pattern, with the pass that found it.
class Match : public Pass {
 public:
  Match(const Pass& pass, frl_match* raw, std::string& reason) : Pass(pass), raw_(raw), reason_(&reason) {}

  /// The value that the replacement will take the place of.
  Value root() const { return Value(raw_->root); }
#if FRL_TARGET_ABI >= 2
  /// The value of each root, for a pattern that has several.
  Values roots() const { return detail::wrap<Value>(raw_->roots, raw_->root_count); }
#endif
  /// The nodes that the pattern matched.
  std::vector<Node> matched_nodes() const { return detail::wrap<Node>(raw_->nodes, raw_->node_count); }

  /// The value that has this name in the pattern; false if it is in a part that was not used.
  Value operator[](std::string_view name) const {
    for (int64_t i = 0; i < raw_->name_count; ++i) {
      if (raw_->names[i] == name) return Value(raw_->values[i]);
    }
    fail("the pattern has no name \"", name, "\"");
  }

  /// Return its result in place of a replacement, to leave this occurrence as it is. `--explain` shows the reason.
  template <class... Parts>
  Value decline(const Parts&... reason) const {
    raw_->reason = (*reason_ = concat(reason...)).c_str();
    return {};
  }

 private:
  friend Pass;

  frl_match* raw_;
  std::string* reason_;
};

inline void Pass::rewrite(const std::string& pattern, const std::function<Value(Match&)>& replace) const {
  struct Job {
    const Pass& pass;
    const std::function<Value(Match&)>& replace;
    std::string reason;
  } job{*this, replace, {}};
  const frl_rewrite_fn relay = [](void* data, frl_match* raw) {
    return guard([&] {
      Job& job = *static_cast<Job*>(data);
      Match match(job.pass, raw, job.reason);
      raw->replacement = job.replace(match).get();
#if FRL_TARGET_ABI >= 2
      require(raw->replacement == nullptr || raw->root_count == 1, "the pattern has ", raw->root_count,
              " roots, but the pass gave one replacement");
#endif
    });
  };
  check(api().editor_rewrite(get(), pattern.c_str(), relay, &job));
}

#if FRL_TARGET_ABI >= 2
inline void Pass::rewrite(const std::string& pattern, const std::function<Values(Match&)>& replace) const {
  rewrite(pattern, [&](Match& match) {
    const Values values = replace(match);
    if (std::ranges::count(values, Value()) == std::ssize(values)) return Value();
    require(std::ssize(values) == match.raw_->root_count, "the pattern has ", match.raw_->root_count,
            " roots, but the pass gave ", values.size(), " replacements");
    std::ranges::transform(values, match.raw_->replacements, &Value::get);
    return Value();
  });
}
#endif

/// Declares a graph pass. `Plugin::pass` returns one, and its methods can be chained.
class PassBuilder final : public detail::WithOptions<PassBuilder> {
 public:
  explicit PassBuilder(std::string name) : WithOptions(std::move(name)) {}

  /// Makes the pass run by default, in one of the stages FRL_STAGE_*. Within a stage, a lower `order` runs first.
  PassBuilder& stage(int32_t stage, int32_t order = 0) {
    stage_ = stage;
    order_ = order;
    return *this;
  }

  /// Adds a step; the pass runs its steps in order.
  PassBuilder& run(std::function<void(Pass&)> step) {
    steps_.push_back(std::move(step));
    return *this;
  }
  /// Adds a step that is one `Pass::rewrite`.
  PassBuilder& rewrite(std::string pattern, std::function<Value(Match&)> replace) {
    return run(
        [pattern = std::move(pattern), replace = std::move(replace)](Pass& pass) { pass.rewrite(pattern, replace); });
  }

#if FRL_TARGET_ABI >= 2
  /// The same for a pattern with several roots.
  PassBuilder& rewrite(std::string pattern, std::function<Values(Match&)> replace) {
    return run(
        [pattern = std::move(pattern), replace = std::move(replace)](Pass& pass) { pass.rewrite(pattern, replace); });
  }

  /// Lets the pass add, remove, rename, reorder and retype the inputs and outputs of the main graph.
  PassBuilder& changes_signature() { return flags(FRL_PASS_CHANGES_SIGNATURE); }
#endif

  /// Adds a function that builds a graph which the pass changes. The checker runs the pass on it.
  PassBuilder& example(ExampleGenerator generate) {
    examples_.push_back(std::move(generate));
    return *this;
  }

  /// Registers the pass. `Plugin` calls this, so your code does not.
  void hand_over(frl_registrar* registrar) override {
    std::unique_ptr<Builder> owner(this);
    const auto options = detail::unwrap(attrs_);
    auto desc = describe<frl_pass_desc>();
    desc.options = options.data(), desc.option_count = std::ssize(options);
    desc.stage = stage_, desc.order = order_;
    desc.example = make_example, desc.example_count = std::ssize(examples_);
    desc.run = [](void* builder, frl_pass_call* raw) {
      return guard([&] {
        Pass pass(raw);
        for (const auto& step : self<PassBuilder>(builder).steps_) step(pass);
      });
    };
    desc.user_data = owner.release();
    check(api().registrar_add_pass(registrar, &desc));
  }

 private:
  int32_t stage_ = FRL_STAGE_ON_REQUEST;
  int32_t order_ = 0;
  std::vector<std::function<void(Pass&)>> steps_;
};

}  // namespace ferrule
