// Runs translated GPU kernels on the CPU. __init__.py drives it.
#include <time.h>

#include "../amdgpu/intrinsics.h"
#include "../amdgpu/matrix.h"
#include "../ptx/rounding.h"
#include "bulk_copies.h"
#include "host.h"
#include "printing.h"
#include "scheduler.h"
#include "tensor_core.h"
#include "warpgroup_products.h"

Position kettle_position;

namespace kettle {

static std::optional<Launch> launch;

static double seconds_now() {
    timespec time;
    clock_gettime(CLOCK_MONOTONIC_COARSE, &time);
    return time.tv_sec + time.tv_nsec * 1e-9;
}

static void set_regions() {
    regions.clear();
    for (const Span& span : std::span(settings.spans, settings.span_count)) {
        const bool is_watched = span.space == Space::GLOBAL && !settings.is_trusted;
        if (span.space != Space::SHARED)
            regions.push_back({span, reinterpret_cast<u8*>(span.address), now, is_watched});
    }
    std::ranges::sort(regions, {}, &Region::address);
}

}  // namespace kettle

extern "C" void kettle_start(const kettle::Settings* given) {
    using namespace kettle;
    settings = *given;
    if (settings.is_trusted) settings.order = Order::FORWARD, settings.is_late = false;
    now = now > 1u << 30 ? 1 : now + 1;
    warp_shift = __builtin_ctzl(settings.warp_size);
    faults.clear(), noted.clear(), polled = {}, idleness = {};
    last_rival.assign(settings.site_count, 0);
    set_regions();
    find_earlier_uses();
    may_follow_another = false;
    launch.emplace();

    std::copy_n(settings.block, 3, kettle_position.block_size);
    std::copy_n(settings.grid, 3, kettle_position.grid_size);
    std::copy_n(settings.cluster, 3, kettle_position.cluster_size);
    kettle_position.dynamic_shared = settings.dynamic_shared;
    kettle_position.grid_workspace = settings.grid_workspace;
    kettle_position.runs_in_step = settings.order == Order::IN_STEP;
    takes_shortcuts = !kettle_position.runs_in_step && !shows_stale_values();
    amdgcn::describe_launch();
}

// Runs for about this long. Returns false if a fault has stopped the launch.
extern "C" bool kettle_run(double seconds) {
    using namespace kettle;
    if (_setjmp(end_of_launch)) return false;
    const double deadline = seconds_now() + seconds;
    while (!launch->has_ended() && seconds_now() < deadline) launch->take_turn();
    return true;
}

extern "C" u128 kettle_cancel_cluster() {
    u32 answer[4] = {};
    if (const auto cancelled = kettle::launch->cancel_one())
        kettle::find_first_block(*cancelled, reinterpret_cast<u32(&)[3]>(answer)), answer[3] = 1;
    return std::bit_cast<u128>(answer);
}

// It is slow beside any watchdog's limit, so that a kernel's own timeout is not taken for a fault.
extern "C" u64 kettle_clock() {
    static u64 ticks;
    return ++ticks;
}

extern "C" bool kettle_has_ended() { return kettle::launch->has_ended(); }

// From now on, starts only those of these clusters that have not started.
extern "C" void kettle_keep_to(const u32* clusters, u64 count) {
    kettle::launch->keep_to({clusters, count});
}

extern "C" long kettle_ended_blocks() {
    return kettle::launch->ended * kettle::volume(kettle::settings.cluster);
}

extern "C" long kettle_started_blocks() {
    return kettle::launch->started * kettle::volume(kettle::settings.cluster);
}

// Says which spans were used, and lets go of all that the launch held but its faults.
extern "C" void kettle_finish() {
    using namespace kettle;
    for (Span& span : std::span(settings.spans, settings.span_count))
        if (const Region* region = region_among(regions, span.address, 1))
            span = *region;
    keep_uses_for_dependents();
    if (!launch->has_ended())
        for (Stack& stack : stacks) stack.owner = nullptr;
    small_regions_arena.take_back_all(), large_regions_arena.take_back_all();
    launch.reset(), regions.clear(), publications = {}, sightings = {};
    fflush(stdout);
}

extern "C" const kettle::Fault* kettle_fault(u64 index) {
    return index < kettle::faults.size() ? &kettle::faults[index] : nullptr;
}
