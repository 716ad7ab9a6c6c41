/// The checks of one op: which apply to a case, and those that compare two ways of running it.
#include <set>

#include "check/reshaping.hpp"
#include "check/subjects.hpp"
#include "check/timing.hpp"

namespace ferrule::cli {
namespace {

/// Kernels pack constant inputs, and may take another path for them.
void check_constants(const Trial& trial) {
  for (const Form& form : {kConstantWeights, kConstant}) {
    const Program program = trial.program(form);
    for (const char* call : {"with ", "on a second call with "}) {
      trial.expect_as_before(concat(call, form.name), program.run(trial.inputs()));
    }
  }
}

bool has_two_definitions(const frl_op_desc& op) {
  return op.decompose != nullptr && (op.kernel_count > 0 || (op.flags & FRL_OP_VIEW) != 0);
}

/// Compares the results with a CPU run in `context`, which does not involve the code under test.
void check_against(const Trial& trial, const Context& context, const std::string& what) {
  CompileOptions options = trial.compile_options();
  options.device = "cpu";
  Arrays reference;
  try {
    const Sketch sketch = trial.sketch_in(context, kConcrete);
    reference = trial.compile(sketch, sketch.finish(sketch.results()), options).run(trial.inputs());
  } catch (const Error& error) {
    throw NotChecked(concat("it does not run ", what, ": ", error.what()));
  }
  trial.expect_as_before(what, reference);
}

void check_device(const Trial& trial) {
  CompileOptions options = trial.compile_options();
  options.cpu_fallback = false;
  try {
    trial.program(kConcrete, options).run(trial.inputs());
  } catch (const Error& error) {
    throw NotChecked(concat("the checks ran on the CPU: ", error.what()));
  }
  check_against(trial, trial.context(), "on the CPU");
}

void check_attached(const Trial& trial) {
  check_against(trial, open_context(trial.args().plugins), "without the plugin");
}

bool always(const Trial&) { return true; }

template <uint64_t kTrait>
bool declares(const Trial& trial) {
  return trial.has_trait(kTrait);
}

bool is_differentiable(const Trial& trial) {
  return (trial.op().gradient != nullptr || trial.op().decompose != nullptr) &&
         trial.source().origin != Case::Origin::other_dtype && std::ranges::any_of(trial.inputs(), is_float) &&
         std::ranges::any_of(trial.outputs(), is_float);
}

bool has_plain_input(const Trial& trial) {
  return trial.op().input_count > 0 && !trial.inputs().empty() && is_plain(trial.inputs()[0]);
}

/// Which cases a check is tried on. Each of these includes those before it.
enum class Reach : uint8_t { first_case, given_cases, variants, resized_cases };

struct OpCheck {
  const char* name;
  void (*run)(const Trial&);
  bool (*applies)(const Trial&) = always;
  Reach reach = Reach::variants;
  const char* interface = nullptr;  ///< The op must have this one.
};

constexpr OpCheck kChecks[] = {
    {"inference", check_inference},
    {"inputs unchanged", check_inputs_unchanged},
    {"outputs written", check_outputs_written, always, Reach::resized_cases},
    {"constants", check_constants, [](const Trial& trial) { return !trial.inputs().empty(); }},
    {"pure", check_pure, declares<FRL_OP_PURE>},
    {"random", check_random, declares<FRL_OP_RANDOM>},
    {"commutative", check_commutative,
     [](const Trial& trial) { return trial.has_trait(FRL_OP_COMMUTATIVE) && trial.inputs().size() >= 2; }},
    {"view", check_view,
     [](const Trial& trial) { return trial.has_trait(FRL_OP_VIEW) && is_plain(trial.inputs()[0]); }},
    {"in place", check_in_place, [](const Trial& trial) { return !in_place_inputs(trial).empty(); }},
    {"mutation", check_mutation, [](const Trial& trial) { return !mutated_inputs(trial).empty(); }},
    {"state", check_state, [](const Trial& trial) { return trial.op().create_state != nullptr; }},
    {"dtypes", check_dtypes,
     [](const Trial& trial) { return has_plain_input(trial) && !trial.has_trait(FRL_OP_RANDOM); }, Reach::first_case},
    {"declared dtypes", check_declared_dtypes,
     [](const Trial& trial) {
       return has_plain_input(trial) && !trial.has_trait(FRL_OP_VIEW) && trial.op().plugin == trial.sandbox().plugin();
     },
     Reach::first_case},
    {"open shapes", check_open_shapes, [](const Trial& trial) { return has_two_definitions(trial.op()); },
     Reach::given_cases},
    {"decomposition", check_decomposition, [](const Trial& trial) { return has_two_definitions(trial.op()); },
     Reach::resized_cases},
    {"gradient", check_gradient, is_differentiable, Reach::resized_cases},
    {"tile", check_tile, always, Reach::variants, FRL_ELEMENTWISE_V1},
    {"cuda expression", check_cuda_expression, always, Reach::given_cases, FRL_CUDA_EXPRESSION_V1},
    {"layout", check_layout, always, Reach::resized_cases, FRL_LAYOUT_V1},
    {"quantised form", check_quantized, always, Reach::given_cases, FRL_QUANTIZED_V1},
    {"epilogue", check_epilogue, always, Reach::given_cases, FRL_EPILOGUE_V1},
    {"precision", check_precision, has_plain_input, Reach::first_case, FRL_PRECISION_V1},
    {"device", check_device, [](const Trial& trial) { return trial.args().device != "cpu"; }},
    {"attached", check_attached, [](const Trial& trial) { return trial.op().plugin != trial.sandbox().plugin(); }},
    {"concurrency", check_concurrency},
    {"tasks", check_tasks, [](const Trial& trial) { return trial.op().kernel_count > 0; }, Reach::first_case},
    // Last, so that it also finds what the runs of the other checks did to the host's memory.
    {"bounds", check_bounds, always, Reach::resized_cases},
};

class OpChecker {
 public:
  OpChecker(Sandbox& sandbox, const CheckArgs& args, const frl_op_desc& op, std::filesystem::path evidence,
            Journal& journal)
      : sandbox_(sandbox), args_(args), op_(op), evidence_(std::move(evidence)), journal_(journal) {}

  void run() {
    std::vector<Case> given;
    for (const Case& c : make_cases()) {
      if (try_case(c, given.empty() ? Reach::first_case : Reach::given_cases)) given.push_back(c);
    }
    if (given.empty() && op_.example_count == 0 && (op_.flags & FRL_OP_OPEN_ATTRS) != 0) {
      return journal_.record({Verdict::not_checked, "runs", "", "its schema does not say what it needs; use --model"});
    }
    if (given.empty()) {
      return journal_.record({Verdict::failed, "runs", "",
                              op_.example_count > 0
                                  ? "the op never ran"
                                  : "the op never ran on inputs made from its schema; give it examples"});
    }
    const Case& first = given[0];
    for (const Case& c : variants_of(sandbox_.context(), op_, first)) try_case(c, Reach::variants);
    try_other_shapes(first);
    try_other_kernels(given);
    report_gaps();
    if (args_.bench && has_two_definitions(op_))
      attempt("bench", first, [&] { time_op(Trial(sandbox_, args_, op_, first), journal_); });
  }

 private:
  std::vector<Case> make_cases() {
    std::vector<Case> cases;
    if (op_.example_count == 0 && !args_.model.empty()) {
      journal_.attempt("examples", "the model", [&] {
        const Graph model = Graph::load(sandbox_.context(), args_.model);
        cases = model_cases(model, inputs_for(args_, model), op_);
      });
    }
    if (op_.example_count == 0) return cases.empty() ? schema_cases(sandbox_.context(), op_, args_.seed) : cases;
    for (int64_t i = 0; i < op_.example_count; ++i) {
      journal_.attempt("examples", concat("example ", i),
                       [&] { cases.push_back(example_case(sandbox_.context(), op_, i, args_.seed + i)); });
    }
    return cases;
  }

  /// Runs the checks whose reach includes `reach` on the case, and returns whether the op ran.
  bool try_case(const Case& c, Reach reach) {
    std::optional<Trial> trial;
    attempt("runs", c, [&] {
      std::ranges::copy(kernels_for(trial.emplace(sandbox_, args_, op_, c)), std::inserter(reached_, reached_.end()));
    });
    for (const OpCheck& check : trial ? kChecks : std::span<const OpCheck>()) {
      if (check.reach < reach || !has_interface(check.interface)) continue;
      attempt(check.name, c, [&] {
        if (!check.applies(*trial)) throw NotApplicable();
        check.run(*trial);
      });
    }
    sandbox_.take_damage();
    return trial.has_value();
  }

  void try_other_shapes(const Case& base) {
    std::vector<Case> cases;
    attempt("inference", {base.label + ", with other shapes", Case::Origin::resized},
            [&] { cases = resized_cases(sandbox_.context(), base, args_.seed); });
    for (const Case& c : cases) try_case(c, Reach::resized_cases);
  }

  /// Retries the cases in the dtype of each kernel that has not been selected yet.
  void try_other_kernels(const std::vector<Case>& given) {
    for (const frl_kernel_desc* kernel : own_kernels()) {
      const std::vector<DType> dtypes = usual_dtypes(DTypes(kernel->dtypes));
      if (dtypes.empty() || !is_for_this_device(*kernel)) continue;
      for (const Case& base : given) {
        if (reached_.contains(kernel) || base.inputs.empty() || !is_plain(base.inputs[0])) continue;
        Case c = converted(sandbox_.context(), op_, base, base.inputs[0].dtype(), dtypes[0]);
        c.label += concat(", as ", dtypes[0]);
        c.origin = Case::Origin::other_dtype;
        if (c.inputs[0].dtype() != base.inputs[0].dtype()) try_case(c, Reach::variants);
      }
    }
  }

  void attempt(const char* check, const Case& c, const std::function<void()>& body) {
    const auto judged = [&] {
      try {
        body();
      } catch (const Error& error) {
        if (c.origin == Case::Origin::example || error.code() == FRL_ERROR_PLUGIN) throw;
        if (c.origin == Case::Origin::resized) throw NotApplicable();
        throw NotChecked(concat("rejected: ", error.what()));
      } catch (const NotChecked&) {
        if (c.origin == Case::Origin::resized) throw NotApplicable();
        throw;
      }
    };
    const auto save = [&] {
      Strings names;
      for (size_t i = 0; i < c.inputs.size(); ++i) names.push_back(input_name(op_, c, i));
      return save_inputs(sandbox_.context(), evidence_, concat(op_.name, " ", c.label), names, c.inputs);
    };
    const std::optional<Verdict> verdict = journal_.attempt(check, c.label, judged, save);
    if (verdict == Verdict::passed || verdict == Verdict::failed) settled_.insert(check);
  }

  /// Reports the traits, interfaces and kernels that the op declares but no case has exercised.
  void report_gaps() const {
    if ((op_.flags & FRL_OP_RANDOM) != 0 && !settled_.contains("random"))
      journal_.record({Verdict::failed, "random", "", "no result depends on the seed"});
    const std::pair<const char*, bool> forms[] = {{"decomposition", has_two_definitions(op_)},
                                                  {"tile", has_interface(FRL_ELEMENTWISE_V1)},
                                                  {"layout", has_interface(FRL_LAYOUT_V1)},
                                                  {"quantised form", has_interface(FRL_QUANTIZED_V1)}};
    for (const auto& [check, is_declared] : forms) {
      if (is_declared && !settled_.contains(check))
        journal_.record({Verdict::not_checked, check, "", "it takes none of these inputs"});
    }

    std::set<std::string> other_devices;
    for (const frl_kernel_desc* kernel : own_kernels()) {
      if (!is_for_this_device(*kernel)) {
        other_devices.insert(device_of(*kernel));
      } else if (!reached_.contains(kernel)) {
        // A plugin is not at fault for the examples of another plugin's op, and no example has growing inputs.
        const bool is_fault = op_.plugin == sandbox_.plugin() && kernel->growing_inputs == 0;
        journal_.record({is_fault ? Verdict::failed : Verdict::not_checked, "kernels", "",
                         concat("no example reaches the kernel ", spell_kernel(*kernel))});
      }
    }
    for (const std::string& device : other_devices)
      journal_.record({Verdict::not_checked, "device", "", "it has a kernel that needs --device " + device});
  }

  static std::string spell_kernel(const frl_kernel_desc& kernel) {
    Strings dtypes;
    for (const DType dtype : usual_dtypes(DTypes(kernel.dtypes))) dtypes.push_back(concat(dtype));
    return concat("of priority ", kernel.priority, dtypes.empty() ? "" : " for " + join(dtypes),
                  (kernel.kinds & ~FRL_BIT(FRL_KIND_DENSE)) != 0 ? ", which takes other kinds than dense" : "",
                  kernel.accepts != nullptr ? ", which declines some nodes" : "");
  }

  std::vector<const frl_kernel_desc*> own_kernels() const {
    std::vector<const frl_kernel_desc*> kernels(op_.kernels, op_.kernels + op_.kernel_count);
    std::erase_if(kernels, [&](const frl_kernel_desc* kernel) { return kernel->plugin != sandbox_.plugin(); });
    return kernels;
  }

  bool is_for_this_device(const frl_kernel_desc& kernel) const {
    return device_of(kernel) == args_.device.substr(0, args_.device.find(':'));
  }

  /// A null `name` means that no interface is required, and gives true.
  bool has_interface(const char* name) const {
    const auto is_it = [&](const frl_interface* offered) { return offered->name == std::string_view(name); };
    return name == nullptr || std::any_of(op_.interfaces, op_.interfaces + op_.interface_count, is_it);
  }

  Sandbox& sandbox_;
  const CheckArgs& args_;
  const frl_op_desc& op_;
  std::filesystem::path evidence_;
  Journal& journal_;
  std::set<std::string> settled_;  ///< The checks that have passed or failed on some case.
  std::set<const frl_kernel_desc*> reached_;
};

}  // namespace

void check_op(const CheckArgs& args, const std::string& name, int64_t version, const std::filesystem::path& evidence,
              Journal& journal) {
  Sandbox::with(args, journal, [&](Sandbox& sandbox) {
    const Catalog catalog(sandbox.context());
    for (const frl_op_desc* op : catalog.ops()) {
      if (op_name(*op) == name && op->version == version) OpChecker(sandbox, args, *op, evidence, journal).run();
    }
  });
}

}  // namespace ferrule::cli
