// Joining, splitting and normalising UTF-8 strings.
#include <locale>
#include <unordered_set>

#include "kernels/strided.hpp"
#include "support/op.hpp"
#include "support/room.hpp"

namespace ferrule::ops {
namespace {

double mean_length(const std::vector<std::string_view>& strings) {
  double mean = 0;
  for (const std::string_view text : strings) mean += static_cast<double>(text.size()) / strings.size();
  return mean;
}

auto prepare_concat(Prepare& prepare) {
  const Ints dims = prepare.output_dims();
  const Ints left_dims = prepare.dims(0);
  const Ints right_dims = prepare.dims(1);
  return [dims, nest = kernels::Broadcast(dims, {left_dims, right_dims})](Call& call) {
    const auto left = call.input(0).strings();
    const auto right = call.input(1).strings();
    require_room<char>(call.context(), nest.size() * (sizeof(std::string) + mean_length(left) + mean_length(right)));
    Strings joined(nest.size());
    nest.for_each_run(0, nest.size(), [&](const kernels::LoopNest::Run& run) {
      for (int64_t i = 0; i < run.count; ++i) {
        joined[run.start + i] =
            concat(left[run.offsets[0] + i * nest.inner_stride(0)], right[run.offsets[1] + i * nest.inner_stride(1)]);
      }
    });
    call.set_output(0, Array::from_strings(call.context(), dims, joined));
  };
}

/// Works like Python's `str.split`, but knows only ASCII white space. A negative `limit` means no limit.
Strings split(std::string_view text, std::string_view delimiter, int64_t limit) {
  constexpr std::string_view kSpace = " \t\n\v\f\r";
  Strings pieces;
  while (true) {
    if (delimiter.empty()) {
      text.remove_prefix(std::min(text.find_first_not_of(kSpace), text.size()));
      if (text.empty()) return pieces;
    }
    const size_t end = std::ssize(pieces) == limit ? text.npos
                       : delimiter.empty()         ? text.find_first_of(kSpace)
                                                   : text.find(delimiter);
    pieces.emplace_back(text.substr(0, end));
    if (end == text.npos) return pieces;
    text.remove_prefix(end + delimiter.size());
  }
}

auto prepare_split(Prepare& prepare) {
  return [dims = prepare.dims(), delimiter = prepare.attr_or<std::string>("delimiter", ""),
          limit = prepare.attr_or<int64_t>("maxsplit", -1)](Call& call) {
    std::vector<Strings> rows;
    size_t width = 0;
    for (const std::string_view text : call.input().strings()) {
      width = std::max(width, rows.emplace_back(split(text, delimiter, limit)).size());
    }
    require_room<std::string>(call.context(), static_cast<double>(rows.size()) * width);
    Strings padded(rows.size() * width);
    for (size_t i = 0; i < rows.size(); ++i) {
      call.out<int64_t>(1)[i] = std::ssize(rows[i]);
      std::ranges::move(rows[i], padded.begin() + i * width);
    }
    Ints shape = dims;
    shape.push_back(width);
    call.set_output(0, Array::from_strings(call.context(), shape, padded));
  };
}

/// Unicode's simple case mapping, which takes each character to one character in every language.
class CaseMapping {
 public:
  /// The locale matters only for Turkish and Azerbaijani, where dotted and dotless i are distinct in both cases.
  explicit CaseMapping(std::string_view locale) {
    const std::string_view language = locale.substr(0, locale.find_first_of("_-."));
    keeps_dots_ = language == "tr" || language == "az";
  }

  std::string operator()(std::string_view text, bool upper) const {
    const auto& utf8 = std::use_facet<std::codecvt<wchar_t, char, std::mbstate_t>>(locale_);
    const auto& letters = std::use_facet<std::ctype<wchar_t>>(locale_);
    std::mbstate_t state{};
    std::wstring wide(text.size(), 0);
    const char* read = nullptr;
    wchar_t* end = nullptr;
    const auto result =
        utf8.in(state, text.data(), text.data() + text.size(), read, wide.data(), wide.data() + wide.size(), end);
    require(result == std::codecvt_base::ok && std::mbsinit(&state) != 0, "a string is not valid UTF-8");
    if (keeps_dots_) std::replace(wide.data(), end, upper ? L'i' : L'I', upper ? L'\u0130' : L'\u0131');
    upper ? letters.toupper(wide.data(), end) : letters.tolower(wide.data(), end);

    std::string mapped(wide.size() * utf8.max_length(), 0);
    const wchar_t* wide_read = nullptr;
    char* written = nullptr;
    utf8.out(state, wide.data(), end, wide_read, mapped.data(), mapped.data() + mapped.size(), written);
    return {mapped.data(), written};
  }

 private:
  /// The locale is loaded only once, because loading reads files and misreports a lack of memory as an unknown name.
  static const std::locale& unicode() {
    static const std::locale locale("C.UTF-8");
    return locale;
  }

  std::locale locale_ = unicode();
  bool keeps_dots_;
};

void infer_normalizer(Infer& infer) {
  const auto action = infer.attr<std::string>("case_change_action");
  require(action == "NONE" || action == "LOWER" || action == "UPPER",
          "case_change_action must be NONE, LOWER or UPPER, not \"", action, "\"");
  Shape shape = infer.shape();
  require(shape.size() == 1 || (shape.size() == 2 && !conflict(shape[0], 1)), "X must be [C] or [1,C], not ", shape);
  shape.back() = infer.attr_or<Strings>("stopwords", {}).empty() ? max(shape.back(), 1) : Dim();
  infer.set_shape(0, shape);
}

auto prepare_normalizer(Prepare& prepare) {
  const CaseMapping map_case(prepare.attr_or<std::string>("locale", ""));
  const auto key = [map_case, exact = prepare.attr<bool>("is_case_sensitive")](std::string_view word) {
    return exact ? std::string(word) : map_case(word, false);
  };
  std::unordered_set<std::string> stopwords;
  for (const std::string& word : prepare.attr_or<Strings>("stopwords", {})) stopwords.insert(key(word));
  return [=, action = prepare.attr<std::string>("case_change_action")](Call& call) {
    Strings kept;
    for (const std::string_view word : call.input().strings()) {
      if (!stopwords.empty() && stopwords.contains(key(word))) continue;
      kept.push_back(action == "NONE" ? std::string(word) : map_case(word, action == "UPPER"));
    }
    if (kept.empty()) kept.emplace_back();
    Ints dims(call.input().rank(), 1);
    dims.back() = std::ssize(kept);
    call.set_output(0, Array::from_strings(call.context(), dims, kept));
  };
}

ExampleGenerator on_strings(const char* op, const std::vector<Strings>& vectors, const Attrs& attrs = {}) {
  return [=](Editor& editor, uint64_t) {
    Values inputs;
    for (const Strings& strings : vectors) {
      inputs.push_back(editor.constant(Array::from_strings(editor.context(), {std::ssize(strings)}, strings)));
    }
    editor.op(op, inputs, attrs);
  };
}

}  // namespace

FERRULE_PLUGIN_PART(plugin) {
  plugin.op("StringConcat")
      .doc("Joins each string to the matching one of another array, with broadcasting.")
      .input("X", DType::string)
      .input("Y", DType::string)
      .output("Z", DType::string)
      .pure()
      .infer([](Infer& infer) { infer.set_shape(0, broadcast(infer.shape(0), infer.shape(1))); })
      .kernel(prepare_concat)
      .example(on_strings("StringConcat", {{"ferr", "", "mod"}, {"ule"}}));

  plugin.op("StringSplit")
      .doc("Splits each string into pieces along a new last axis, padded with empty strings, and counts them.")
      .input("X", DType::string)
      .output("Y", DType::string)
      .output("Z", DType::int64)
      .optional_attr<std::string>("delimiter", "If left out or empty, any run of ASCII white space.")
      .optional_attr<int64_t>("maxsplit")
      .pure()
      .infer([](Infer& infer) {
        Shape shape = infer.shape();
        infer.set_shape(1, shape);
        shape.emplace_back();
        infer.set_shape(0, shape);
      })
      .kernel(prepare_split)
      .example(on_strings("StringSplit", {{" a  b c", "", "d"}}))
      .example(on_strings("StringSplit", {{"a,,b,c", "d"}}, {{"delimiter", ","}, {"maxsplit", 2}}));

  plugin.op("StringNormalizer")
      .doc("Drops stop words from a list of strings, and may change the case of the rest.")
      .input("X", DType::string)
      .output("Y", DType::string)
      .attr("case_change_action", "NONE")
      .attr("is_case_sensitive", 0)
      .optional_attr<std::string>("locale",
                                  "Picks the language of Unicode's simple case mapping. It need not be installed.")
      .optional_attr<Strings>("stopwords")
      .pure()
      .infer(infer_normalizer)
      .kernel(prepare_normalizer)
      .example(on_strings("StringNormalizer", {{"The", "quick", "Fox"}},
                          {{"case_change_action", "UPPER"}, {"stopwords", Strings{"the"}}}));
}

}  // namespace ferrule::ops
