// Attention's work list: which rows read which page together.
#pragma once

#include <cstdint>
#include <vector>

namespace marc {

constexpr int kPage = 32;

struct Plan {
  // The most rows in a group: their running sums should stay in the first-level cache.
  static constexpr int kGroupRows = 32;

  struct Row {
    int index, first, position;  // it sees the tokens from `first` to `position`
    const int32_t* pages;  // valid only while the plan is being built
    int depth() const { return position / kPage + 1; }
  };
  // Rows [first, first + count) of a group read `page`, whose first token is at `position`.
  struct Visit {
    int page, position, first, count;
  };
  // A task for one KV head. Each of its rows meets its pages from left to right.
  struct Group {
    int first_row, rows, first_visit, visits;
  };

  std::vector<Row> rows;  // sorted so that rows which share pages are neighbours
  std::vector<Visit> visits;
  std::vector<Group> groups;
  int last_page = -1;

  // Each row sees `window` tokens at most, its own among them. With 0 it sees all.
  explicit Plan(int window = 0) : window_(window) {}

  // Makes about `min_groups` groups or more. Without `share`, sequences never read a page together.
  void build(const int32_t* table, int slots, int max_pages, const int32_t* slot, const int32_t* position, int count,
             int min_groups, bool share);

 private:
  int end_of_group(int first, int size) const;
  void add_group(int first, int end, bool share);
  void add_visits(const Row* row, int count, int* next, int i, int until, bool share);

  int window_;
};

}  // namespace marc
