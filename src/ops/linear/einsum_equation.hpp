/// Einsum's equation, resolved against the ranks of its operands.
#pragma once

#include "support/op.hpp"

namespace ferrule::ops {

/// One character for each axis. Letters stand for themselves, and the axes under an ellipsis are 1, 2, ... from its
/// end.
using Labels = std::string;

inline bool has(const Labels& labels, char label) { return labels.find(label) != Labels::npos; }

/// Returns the distinct labels that pass `test`.
template <class Test>
Labels select(const Labels& labels, Test test) {
  Labels result;
  std::ranges::copy_if(labels, std::back_inserter(result),
                       [&](char label) { return !has(result, label) && test(label); });
  return result;
}

inline Labels distinct(const Labels& labels) {
  return select(labels, [](char) { return true; });
}

struct Equation {
  static constexpr std::string_view kLetters = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";

  explicit Equation(Node node) {
    auto text = node.attr<std::string>("equation");
    std::erase(text, ' ');
    const size_t arrow = text.find("->");
    const std::string left = text.substr(0, arrow);
    const int64_t terms = std::ranges::count(left, ',') + 1;
    require(terms == node.input_count(), "\"", text, "\" has ", terms, " operands, not ", node.input_count());

    int64_t ellipsis = 0;
    for (size_t start = 0; std::ssize(inputs) < terms; start = left.find(',', start) + 1) {
      const std::string term = left.substr(start, left.find(',', start) - start);
      const int64_t rank = node.input(std::ssize(inputs)).rank();
      const int64_t hidden = std::max<int64_t>(rank - std::ranges::count_if(term, is_letter), 0);
      require(std::ssize(inputs.emplace_back(resolve(term, hidden))) == rank, "\"", term, "\" does not fit rank ",
              rank);
      ellipsis = std::max(ellipsis, hidden);
      all += inputs.back();
    }

    if (arrow == std::string::npos) {
      const auto is_single = [&](char label) { return std::ranges::count(all, label) == 1; };
      output = resolve("...", ellipsis) + select(Labels(kLetters), is_single);
      return;
    }
    output = resolve(text.substr(arrow + 2), ellipsis);
    require(output == select(output, [&](char label) { return has(all, label); }), "each output label of \"", text,
            "\" must occur once, and in an operand");
  }

  std::vector<Labels> inputs;
  Labels all;  ///< The labels of all inputs, concatenated.
  Labels output;

 private:
  static bool is_letter(char character) { return kLetters.find(character) != Labels::npos; }

  static Labels resolve(const std::string& term, int64_t ellipsis) {
    Labels labels = term;
    const size_t dots = labels.find("...");
    if (dots != Labels::npos) labels.erase(dots, 3);
    require(std::ranges::all_of(labels, is_letter), "\"", term, "\" must be letters with at most one ellipsis");
    for (char axis = 1; dots != Labels::npos && axis <= ellipsis; ++axis) labels.insert(dots, 1, axis);
    return labels;
  }
};

}  // namespace ferrule::ops
