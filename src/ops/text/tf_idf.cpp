#include <map>
#include <unordered_map>

#include "support/op.hpp"

namespace ferrule::ops {
namespace {

int64_t column_count(Node node) {
  const auto columns = node.attr<Ints>("ngram_indexes");
  require(!columns.empty() && std::ranges::min(columns) >= 0,
          "ngram_indexes must be one or more columns, none negative");
  return (Dim(std::ranges::max(columns)) + 1).value();
}

void infer_tf_idf(Infer& infer) {
  const auto mode = infer.attr<std::string>("mode");
  require(mode == "TF" || mode == "IDF" || mode == "TFIDF", "mode must be TF, IDF or TFIDF, not \"", mode, "\"");
  const auto shortest = infer.attr<int64_t>("min_gram_length");
  const auto longest = infer.attr<int64_t>("max_gram_length");
  require(0 < shortest && shortest <= longest, "there are no n-grams of lengths from ", shortest, " to ", longest);
  require(infer.attr<int64_t>("max_skip_count") >= 0, "max_skip_count must not be negative");
  const char* pool = infer.dtype() == DType::string ? "pool_strings" : "pool_int64s";
  require(infer.has_attr(pool), "an input of ", infer.dtype(), " needs ", pool);
  Shape shape = infer.shape();
  require(shape.size() == 1 || shape.size() == 2, "X must be a vector or a matrix, not ", shape);
  shape.back() = column_count(infer.node());
  infer.set_shape(0, shape);
}

/// The pool of n-grams is stored as a trie of tokens. A string's token is its first index in the pool.
class Vectorizer {
 public:
  explicit Vectorizer(const Prepare& prepare)
      : length_(prepare.dims().back()),
        width_(column_count(prepare.node())),
        shortest_(prepare.attr<int64_t>("min_gram_length")),
        longest_(prepare.attr<int64_t>("max_gram_length")),
        max_skip_(prepare.attr<int64_t>("max_skip_count")),
        presence_only_(prepare.attr<std::string>("mode") == "IDF") {
    const auto columns = prepare.attr<Ints>("ngram_indexes");
    const auto weights = prepare.attr_or<Floats>("weights", {});
    if (prepare.attr<std::string>("mode") != "TF" && !weights.empty()) {
      require(weights.size() >= columns.size(), weights.size(), " weights are too few for ", columns.size(),
              " n-grams");
      weights_ = weights;
    }
    prepare.scratch<int64_t>(prepare.size());
    Ints pool;
    if (prepare.dtype() == DType::string) {
      for (const std::string& word : prepare.attr<Strings>("pool_strings")) {
        pool.push_back(vocabulary_.try_emplace(word, std::ssize(pool)).first->second);
      }
    } else {
      pool = prepare.attr<Ints>("pool_int64s");
    }
    build_trie(pool, prepare.attr<Ints>("ngram_counts"), columns);
  }

  void operator()(Call& call) const {
    const std::span tokens(call.scratch<int64_t>(), call.input().size());
    tokenise(call.input(), tokens.data());
    const std::span<float> out = call.out<float>();
    std::ranges::fill(out, 0.0F);
    for (int64_t row = 0; row < std::ssize(out) / width_; ++row) {
      const std::span<float> counts = out.subspan(row * width_, width_);
      for (int64_t skip = 0; skip <= max_skip_ && skip < length_; ++skip) {
        call.check_cancelled();
        count(tokens.subspan(row * length_, length_), skip, counts);
      }
    }
  }

 private:
  static constexpr int64_t kNone = -1;

  /// The output column and the weight of the n-gram that ends at a trie node, if one does.
  struct Entry {
    int64_t column = kNone;
    float weight = 1;
  };

  void build_trie(const Ints& pool, Ints starts, const Ints& columns) {
    starts.push_back(std::ssize(pool));
    require(starts[0] >= 0 && std::ranges::is_sorted(starts), "ngram_counts must be increasing places in the pool");
    auto column = columns.begin();
    for (int64_t n = 1; n < std::ssize(starts); ++n) {
      require((starts[n] - starts[n - 1]) % n == 0, "the pool's ", n, "-grams do not have ", n, " tokens each");
      for (int64_t start = starts[n - 1]; start < starts[n]; start += n) {
        int64_t node = 0;
        for (const int64_t token : std::span(pool).subspan(start, n)) {
          node = edges_.try_emplace({node, token}, std::ssize(edges_) + 1).first->second;
        }
        require(column != columns.end(), "the pool has more n-grams than the ", columns.size(), " of ngram_indexes");
        entries_.resize(edges_.size() + 1);
        require(entries_[node].column == kNone, "the pool has the same ", n, "-gram twice");
        entries_[node] = {*column, weights_.empty() ? 1 : static_cast<float>(weights_[column - columns.begin()])};
        ++column;
      }
    }
  }

  void tokenise(View x, int64_t* tokens) const {
    if (x.dtype() != DType::string) {
      return dispatch<int32_t, int64_t>(x.dtype(), [&]<class T> { std::copy_n(x.data<const T>(), x.size(), tokens); });
    }
    for (const std::string_view word : x.strings()) {
      const auto found = vocabulary_.find(std::string(word));
      *tokens++ = found != vocabulary_.end() ? found->second : kNone;
    }
  }

  void count(std::span<const int64_t> tokens, int64_t skip, std::span<float> counts) const {
    // Unigrams are the same for every skip, so they are counted only when `skip` is 0.
    const int64_t shortest = std::max<int64_t>(shortest_, skip > 0 ? 2 : 1);
    for (int64_t start = 0; start < length_; ++start) {
      int64_t node = 0;
      for (int64_t n = 1, at = start; n <= longest_ && at < length_; ++n, at += skip + 1) {
        const auto edge = edges_.find({node, tokens[at]});
        if (edge == edges_.end()) break;
        node = edge->second;
        const auto [column, weight] = entries_[node];
        if (n >= shortest && column != kNone) counts[column] = presence_only_ ? weight : counts[column] + weight;
      }
    }
  }

  int64_t length_, width_, shortest_, longest_, max_skip_;
  bool presence_only_;
  Floats weights_;
  std::unordered_map<std::string, int64_t> vocabulary_;
  std::map<std::pair<int64_t, int64_t>, int64_t> edges_;  // From a node and a token to a node. The root is 0.
  std::vector<Entry> entries_;                            // For each node.
};

}  // namespace

FERRULE_PLUGIN_PART(plugin) {
  plugin.op("TfIdfVectorizer")
      .doc("Counts, and may weight, the n-grams of a pool in each row of tokens.")
      .input("X", kIndices | DType::string)
      .output("Y", DType::float32)
      .required_attr<int64_t>("max_gram_length")
      .required_attr<int64_t>("max_skip_count")
      .required_attr<int64_t>("min_gram_length")
      .required_attr<std::string>("mode")
      .required_attr<Ints>("ngram_counts", "Where the pool's 1-grams, 2-grams and so on start.")
      .required_attr<Ints>("ngram_indexes", "The output column of each n-gram.")
      .optional_attr<Ints>("pool_int64s")
      .optional_attr<Strings>("pool_strings")
      .optional_attr<Floats>("weights", "One for each n-gram of the pool.")
      .pure()
      .infer(infer_tf_idf)
      .kernel([](Prepare& prepare) { return Vectorizer(prepare); })
      .example({Sample::random({2, 9}, 0, 2, DType::int64)}, {{"mode", "TF"},
                                                              {"min_gram_length", 1},
                                                              {"max_gram_length", 2},
                                                              {"max_skip_count", 1},
                                                              {"ngram_counts", {0, 2}},
                                                              {"ngram_indexes", {0, 1, 3, 2}},
                                                              {"pool_int64s", {1, 2, 0, 1, 2, 2}}});
}

}  // namespace ferrule::ops
