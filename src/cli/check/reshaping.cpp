#include "check/reshaping.hpp"

#include <cstring>
#include <set>

namespace ferrule::cli {
namespace {

bool is_resizable(const Array& array) {
  return is_plain(array) && kNumbersAndBool.contains(array.dtype()) && array.rank() > 0 && array.size() > 0;
}

/// An int64 first input is not resized, because it holds a shape more often than data.
bool can_resize(const Arrays& inputs) {
  return !inputs.empty() && is_resizable(inputs[0]) && inputs[0].dtype() != DType::int64;
}

/// Makes a random array of shape `dims`. Floats lie in the range of those in `model`; other dtypes reuse its elements.
Array array_like(const Context& context, const Array& model, const Ints& dims, Random& random) {
  constexpr int64_t kPeriod = 1021;  // A prime, so that rows seldom repeat.
  const Floats given = numbers_of(context, model);
  const auto [low, high] = std::ranges::minmax(given);
  Floats values(std::min(product(dims), kPeriod));
  for (double& value : values) {
    const auto share = std::generate_canonical<double, 53>(random);
    value = is_float(model) && std::isfinite(high - low) ? std::lerp(low, high, share) : given[random() % given.size()];
  }
  const Array period = Array::from_numbers(context, model.dtype(), {std::ssize(values)}, values);
  Array array = Array::create(context, model.dtype(), dims);
  for (int64_t at = 0, size = array.byte_size(), step = period.byte_size(); at < size; at += step)
    std::memcpy(array.data<char>() + at, period.data(), std::min(step, size - at));
  return array;
}

using Resizing = void (*)(Ints& dims);

class Resizer {
 public:
  Resizer(const Context& context, const Case& base, uint64_t seed) : context_(context), base_(base), random_(seed) {}

  std::vector<Case> cases() {
    std::vector<size_t> alike;
    for (size_t i = 0; i < base_.inputs.size(); ++i) {
      // Index inputs are not resized, because new random indices could repeat or be out of range.
      const bool is_data = i == 0 || is_float(base_.inputs[i]) ||
                           (base_.inputs[i] && base_.inputs[i].dtype() == base_.inputs[0].dtype());
      if (is_data && is_resizable(base_.inputs[i]) && dims_of(base_.inputs[i]) == dims_of(base_.inputs[0]))
        alike.push_back(i);
    }
    const Resizing make_uneven = [](Ints& dims) {
      for (int64_t more = std::ssize(dims); int64_t& dim : dims) dim += more--;
    };
    const Resizing add_axis = [](Ints& dims) { dims.insert(dims.begin(), 2); };
    const Resizing add_row = [](Ints& dims) { ++dims.front(); };
    const Resizing add_column = [](Ints& dims) { ++dims.back(); };
    const Resizing keep_one_row = [](Ints& dims) { dims.front() = 1; };
    const Resizing keep_one_column = [](Ints& dims) { dims.back() = 1; };
    const Resizing drop_axis = [](Ints& dims) { dims.erase(dims.begin()); };

    for (const Resizing resize : {make_uneven, add_axis, keep_one_row}) offer(alike, resize);
    for (size_t i = 0; i < std::min(base_.inputs.size(), kMostInputs); ++i) {
      // If inference accepts any shape for this input, the op trusts its caller, so other shapes may be invalid.
      if (!is_float(base_.inputs[i]) || !is_resizable(base_.inputs[i]) || is_accepted(resized({i}, make_uneven)))
        continue;
      for (const Resizing resize : {drop_axis, keep_one_column, i == 0 ? add_row : add_column}) offer({i}, resize);
      if (i == 0) offer({i}, add_axis);
    }
    return std::move(cases_);
  }

 private:
  static constexpr size_t kMostInputs = 3;

  static std::string shapes_of(const Case& c) {
    Strings shapes;
    for (const Array& input : c.inputs) shapes.push_back(is_plain(input) ? concat(dims_of(input)) : "_");
    return join(shapes, " ");
  }

  Case resized(const std::vector<size_t>& inputs, Resizing resize) {
    Case c = base_;
    for (const size_t i : inputs) {
      Ints dims = dims_of(c.inputs[i]);
      resize(dims);
      c.inputs[i] = array_like(context_, c.inputs[i], dims, random_);
    }
    c.label += ", with the shapes " + shapes_of(c);
    c.origin = Case::Origin::resized;
    return c;
  }

  bool is_accepted(const Case& c) const {
    try {
      const GraphBuilder editor(context_);
      Values values;
      for (const Array& input : c.inputs) values.push_back(input ? editor.constant(input) : Value());
      editor.add_node(c.node, values);
      return true;
    } catch (const Error&) {
      return false;
    }
  }

  void offer(const std::vector<size_t>& inputs, Resizing resize) {
    Case c = resized(inputs, resize);
    if (seen_.insert(shapes_of(c)).second && is_accepted(c)) cases_.push_back(std::move(c));
  }

  const Context& context_;
  const Case& base_;
  Random random_;
  std::set<std::string> seen_{shapes_of(base_)};
  std::vector<Case> cases_;
};

}  // namespace

std::vector<Case> resized_cases(const Context& context, const Case& base, uint64_t seed) {
  return can_resize(base.inputs) ? Resizer(context, base, seed).cases() : std::vector<Case>();
}

std::vector<Arrays> with_more_rows(const Context& context, const Arrays& inputs, int64_t factor, uint64_t seed) {
  if (!can_resize(inputs)) return {};
  Random random(seed);
  Arrays same_rows = inputs, same_shape = inputs, first_alone = inputs;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!is_resizable(inputs[i]) || inputs[i].dim(0) != inputs[0].dim(0)) continue;
    Ints dims = dims_of(inputs[i]);
    dims[0] *= factor;
    same_rows[i] = array_like(context, inputs[i], dims, random);
    if (dims_of(inputs[i]) == dims_of(inputs[0])) same_shape[i] = same_rows[i];
  }
  first_alone[0] = same_rows[0];
  return {same_rows, same_shape, first_alone};
}

}  // namespace ferrule::cli
