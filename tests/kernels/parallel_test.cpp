#include "each_target.hpp"

namespace ferrule::kernels::test {

TEST(Parallel, VisitsEveryItemOnce) {
  for (const Parallel& parallel : {Parallel{}, three_threads()}) {
    std::vector<int> visits(101);
    parallel(101, 1, [&](int64_t begin, int64_t end, int32_t) {
      for (int64_t i = begin; i < end; ++i) ++visits[i];
    });
    EXPECT_EQ(std::ranges::count(visits, 1), 101);
  }
}

TEST(Parallel, OneThreadHandsLongWorkToItsPoolToo) {
  const auto first_item_only = [](void*, int64_t, int64_t, Parallel::Task task, void* body) { task(body, 0, 1, 0); };
  int64_t visits = 0;
  Parallel{1, nullptr, first_item_only}(101, 1, [&](int64_t begin, int64_t end, int32_t) { visits += end - begin; });
  EXPECT_EQ(visits, 1);
}

}  // namespace ferrule::kernels::test
