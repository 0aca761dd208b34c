#include "ops.h"

namespace marc {

// A page that several rows share is bound by arithmetic, so only those that one row reads alone are listed.
void announce(Pool& pool, const Attention& op) {
  const Plan& plan = *op.plan;
  if (plan.rows.size() < Readahead::kLeastRows) return;
  const int heads = op.cache.heads, tasks = int(plan.groups.size()) * heads;
  const int64_t bytes = 2 * kPage * op.cache.size * (op.cache.storage == Storage::f32 ? sizeof(float) : sizeof(bf16));
  for (int thread = 0; thread < pool.size(); ++thread) {
    Readahead& later = pool.readahead(thread);
    later.reset(bytes);
    for (int task = pool.first_task(tasks, thread); task < pool.first_task(tasks, thread + 1); ++task) {
      const Plan::Group& group = plan.groups[task / heads];
      for (int v = 0; v < group.visits && later.bytes() * pool.size() < Readahead::kMostPieceBytes; ++v)
        if (const Plan::Visit& visit = plan.visits[group.first_visit + v]; visit.count == 1)
          later.add(static_cast<const char*>(op.cache.data) + (int64_t(visit.page) * heads + task % heads) * bytes);
    }
  }
}

}  // namespace marc
