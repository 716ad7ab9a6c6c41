#include "runtime/faults.hpp"

#include <algorithm>

namespace ferrule::cuda {

i64 Faults::code_for(const std::string& message) {
  const std::scoped_lock lock(mutex_);
  const auto found = std::ranges::find(messages_, message);
  const i64 code = found - messages_.begin() + 1;
  if (found == messages_.end()) messages_.push_back(message);
  return code;
}

Faults::Word* Faults::take_word() {
  constexpr int64_t kWordsInPage = 512;
  if (spare_.empty()) {
    auto* words = static_cast<Word*>(pages_.emplace_back(make_pinned(kWordsInPage * sizeof(Word))).get());
    for (int64_t i = 0; i < kWordsInPage; ++i) spare_.push_back(words + i);
  }
  Word* word = spare_.back();
  spare_.pop_back();
  *word = 0;
  return word;
}

Faults::Word* Faults::attach(CUstream stream) {
  const std::scoped_lock lock(mutex_);
  return (own_streams_[stream] = {take_word()}).own;
}

void Faults::detach(CUstream stream) {
  const std::scoped_lock lock(mutex_);
  own_streams_.erase(stream);
}

void Faults::give_back(Word* word) {
  const std::scoped_lock lock(mutex_);
  std::erase(shared_.others, word);
  for (auto& [stream, watch] : own_streams_) std::erase(watch.others, word);
  spare_.insert(spare_.begin(), word);  // It is reused last, because queued work may still write to it.
}

Faults::Watch& Faults::watch_of(CUstream stream) {
  const auto found = own_streams_.find(stream);
  return found != own_streams_.end() ? found->second : shared_;
}

Faults::Word* Faults::word_of(CUstream stream) {
  const std::scoped_lock lock(mutex_);
  return watch_of(stream).own;
}

void Faults::watch(CUstream stream, Word* word) {
  const std::scoped_lock lock(mutex_);
  std::vector<Word*>& others = watch_of(stream).others;
  if (std::ranges::count(others, word) == 0) others.push_back(word);
}

void Faults::check(CUstream stream) {
  const std::scoped_lock lock(mutex_);
  Watch& watch = watch_of(stream);
  i64 code = 0;
  const auto collect = [&](Word* word) {
    if (*word == 0) return;
    code = *word;
    *word = 0;
  };
  collect(watch.own);
  std::ranges::for_each(watch.others, collect);
  if (&watch != &shared_) watch.others.clear();
  if (code != 0) fail(messages_.at(code - 1));
}

}  // namespace ferrule::cuda
