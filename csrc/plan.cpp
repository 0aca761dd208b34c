#include "plan.h"

#include <algorithm>
#include <stdexcept>

namespace marc {
namespace {

int shared_pages(const Plan::Row& a, const Plan::Row& b) {
  const int depth = std::min(a.depth(), b.depth());
  return a.pages == b.pages ? depth : int(std::mismatch(a.pages, a.pages + depth, b.pages).first - a.pages);
}

bool before(const Plan::Row& a, const Plan::Row& b) {
  const int shared = shared_pages(a, b);
  if (shared < a.depth() && shared < b.depth()) return a.pages[shared] < b.pages[shared];
  return a.depth() != b.depth() ? a.depth() < b.depth() : a.index < b.index;
}

}  // namespace

void Plan::build(const int32_t* table, int slots, int max_pages, const int32_t* slot, const int32_t* position,
                 int count, int min_groups, bool share) {
  rows.clear();
  visits.clear();
  groups.clear();
  last_page = -1;
  for (int i = 0; i < count; ++i) {
    if (slot[i] < 0 || slot[i] >= slots || position[i] < 0 || position[i] / kPage >= max_pages)
      throw std::out_of_range("a row lies outside the page table");
    const int first = window_ > 0 ? std::max(position[i] - window_ + 1, 0) : 0;
    rows.push_back({i, first, position[i], table + int64_t(slot[i]) * max_pages});
  }
  std::sort(rows.begin(), rows.end(), before);
  const int size = std::clamp((count + min_groups - 1) / min_groups, 1, kGroupRows);
  for (int first = 0, end; first < count; first = end) add_group(first, end = end_of_group(first, size), share);
}

// Cuts where neighbours share the least, so that the fewest pages are read by two groups.
int Plan::end_of_group(int first, int size) const {
  int best = first + size;
  if (best >= int(rows.size())) return int(rows.size());
  auto cost = [&](int end) { return shared_pages(rows[end - 1], rows[end]); };
  for (int end = best - 1; end > first + size / 2; --end)
    if (cost(end) + 1 < cost(best)) best = end;
  return best;
}

void Plan::add_group(int first, int end, bool share) {
  const Row* row = &rows[first];
  const int count = end - first, first_visit = int(visits.size());
  int next[kGroupRows];  // each row's next page, by depth
  for (int i = 0; i < count; ++i) next[i] = row[i].first / kPage;
  for (int i = 0; i < count; ++i) add_visits(row, count, next, i, row[i].depth(), share);
  groups.push_back({first, count, first_visit, int(visits.size()) - first_visit});
}

// Takes row i through its pages before the depth `until`. The rows after it come along while they share them.
void Plan::add_visits(const Row* row, int count, int* next, int i, int until, bool share) {
  while (next[i] < until) {
    const int depth = next[i]++, page = row[i].pages[depth];
    if (page < 0) throw std::out_of_range("a page number is negative");
    int j = i + 1;
    for (; j < count && next[j] <= depth && depth < row[j].depth() && row[j].pages[depth] == page &&
           (share || row[j].pages == row[i].pages); ++next[j++])
      if (next[j] < depth) add_visits(row, count, next, j, depth, share);  // its window starts earlier
    visits.push_back({page, depth * kPage, i, j - i});
    last_page = std::max(last_page, page);
  }
}

}  // namespace marc
