/// Errors that only a running kernel can find, such as an index out of range.
#pragma once

#include <map>

#include "kernels/arguments.hpp"
#include "runtime/memory.hpp"

namespace ferrule::cuda {

/// Each of the device's own streams, and each recording, has a word of pinned memory for kernels to store a code in.
/// All other streams share one.
class Faults {
 public:
  using Word = volatile i64;

  /// The code that stands for `message`.
  i64 code_for(const std::string& message);

  /// Gives `stream` a word of its own, until `detach`.
  Word* attach(CUstream stream);
  void detach(CUstream stream);
  /// Lets a word that `attach` gave be used again.
  void give_back(Word* word);

  Word* word_of(CUstream stream);
  /// Makes the next `check` of `stream` look at another word as well.
  void watch(CUstream stream, Word* word);
  /// Throws what kernels on `stream`, which is idle, have reported.
  void check(CUstream stream);

 private:
  struct Watch {
    Word* own;
    std::vector<Word*> others;
  };
  Word* take_word();
  Watch& watch_of(CUstream stream);

  std::mutex mutex_;
  Strings messages_;
  std::vector<Owned<void*>> pages_;
  std::vector<Word*> spare_;
  std::map<CUstream, Watch> own_streams_;
  Watch shared_{take_word()};
};

}  // namespace ferrule::cuda
