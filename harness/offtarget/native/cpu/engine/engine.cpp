// Runs translated GPU kernels on the CPU, one block after another. engine.py drives it.
#include <time.h>

#include "amdgcn.h"
#include "amdgcn_matrix.h"
#include "async_copies.h"
#include "host.h"
#include "scheduler.h"

Position kettle_position;

namespace kettle {

static void unflatten(u64 index, const u64 (&sizes)[3], u32 (&id)[3]) {
    id[0] = index % sizes[0], id[1] = index / sizes[0] % sizes[1],
    id[2] = index / sizes[0] / sizes[1];
}

static void start_block() {
    unflatten(block_index, launch.grid, kettle_position.block);
    block_started = ++now;
    block_times.push_back({block_started, 0});
    block_has_acquired = false;
    idle_polls = 0;
    for (const Region& region : regions) {
        if (region.space != SHARED) break;
        memset(region.data, launch.garbage, region.bytes);
    }
}

static double cpu_seconds() { return double(clock()) / CLOCKS_PER_SEC; }

}  // namespace kettle

extern "C" void kettle_start(const kettle::Launch* given) {
    using namespace kettle;
    launch = *given;
    const bool rewinds = now > 1u << 30;
    history_pool.take_back(!rewinds);
    launch_started = now = rewinds ? 1 : now + 1;
    last_barrier = block_index = 0;
    block_times.clear(), faults.clear(), forget_copies();
    idle_fibers = fibers;
    set_regions(launch.spans, launch.span_count);

    warp_shift = __builtin_ctzl(launch.warp_size);
    thread_count = launch.block[0] * launch.block[1] * launch.block[2];
    for (u32 index = 0; index < thread_count; ++index) {
        threads[index] = {};
        unflatten(index, launch.block, threads[index].id);
    }
    std::copy_n(launch.block, 3, kettle_position.block_size);
    std::copy_n(launch.grid, 3, kettle_position.grid_size);
    kettle_position.dynamic_shared = launch.dynamic_shared;
    amdgcn::describe_launch();
}

// Runs blocks for about this long. Returns how many are done in all, or -1 if a fault stopped it.
extern "C" long kettle_run(double seconds) {
    using namespace kettle;
    if (_setjmp(end_of_launch)) return -1;
    const u64 blocks = launch.grid[0] * launch.grid[1] * launch.grid[2];
    const double deadline = cpu_seconds() + seconds;
    while (block_index < blocks) {
        start_block();
        run_block();
        ++block_index;
        const bool checks_time = block_index < 64 || block_index % 16 == 0;
        if (checks_time && cpu_seconds() > deadline) break;
    }
    return block_index;
}

extern "C" const kettle::Fault* kettle_fault(u64 index) {
    return index < kettle::faults.size() ? &kettle::faults[index] : nullptr;
}
