// The arithmetic of multi-scale deformable attention (Zhu et al., "Deformable DETR", 2021), on plain pointers.
#pragma once

#include <cmath>
#include <cstdint>

#ifdef __CUDACC__
#define HOST_DEVICE __host__ __device__
#else
#define HOST_DEVICE
#endif

/// value is [batch, pixels, heads, channels], and weights are [batch, queries, heads, levels, points].
struct Sizes {
  int64_t batch, pixels, heads, channels, queries, levels, points;
};

/// One image of the pyramid. All lie one after another along the axis of pixels.
struct Level {
  int64_t start, height, width;
};

/// One of the four pixels around a sampled point.
template <class T>
struct Corner {
  int64_t point;   // Into the weights, and times two into the locations.
  int64_t offset;  // Of its first channel in value.
  T share;         // Its bilinear weight,
  T by_x, by_y;    // and the slopes of that along the location.
};

/// Calls `visit` for each pixel that one head of one query reads. Pixels outside the image count as zero.
template <class T, class Visit>
HOST_DEVICE void for_each_corner(const Sizes& n, const Level* levels, const T* locations, int64_t image, int64_t query,
                                 int64_t head, Visit visit) {
  const int64_t first = ((image * n.queries + query) * n.heads + head) * n.levels * n.points;
  for (int64_t k = 0; k < n.levels * n.points; ++k) {
    const auto [start, height, width] = levels[k / n.points];
    const T x = locations[2 * (first + k)] * width - T{0.5};
    const T y = locations[2 * (first + k) + 1] * height - T{0.5};
    if (!(x > -1 && x < width && y > -1 && y < height)) continue;
    for (int corner = 0; corner < 4; ++corner) {
      const int right = corner % 2, below = corner / 2;
      const int64_t column = static_cast<int64_t>(std::floor(x)) + right;
      const int64_t row = static_cast<int64_t>(std::floor(y)) + below;
      if (column < 0 || column >= width || row < 0 || row >= height) continue;
      const T across = 1 - std::abs(x - column), down = 1 - std::abs(y - row);
      const int64_t pixel = image * n.pixels + start + row * width + column;
      visit(Corner<T>{first + k, (pixel * n.heads + head) * n.channels, across * down, (right ? down : -down) * width,
                      (below ? across : -across) * height});
    }
  }
}
