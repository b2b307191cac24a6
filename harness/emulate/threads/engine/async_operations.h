// Work that goes on beside the thread that started it.
//
// It is put off for as long as it can be, and its destination holds garbage meanwhile. So a missing
// wait shows, and so does a source that is used again too soon.
#pragma once
#include "range_accesses.h"

namespace kettle {

// Starts an operation that ends when the running thread waits for it.
inline void start(Queue queue, std::function<void()> finish) {
    if (self->queues.empty()) self->queues.resize(QUEUES);
    OwnOperations& own = self->queues[queue];
    own.pending.push_back({own.groups, self, std::move(finish)});
}

// Starts one that ends by itself, after those before it in the same line.
inline void start_in_line(u64 line, std::function<void()> finish) {
    own_block->cluster->operations.push_back({line, self, std::move(finish)});
}

// Ends the running thread's operations of all groups before this one.
inline void finish_groups(Queue queue, u64 first_left) {
    OwnOperations& own = self->queues[queue];
    auto next = own.pending.begin();
    for (; next != own.pending.end() && next->place < first_left; ++next) next->finish();
    own.finished += next - own.pending.begin();
    own.pending.erase(own.pending.begin(), next);
}

// Ends one of the operations that end by themselves. Returns whether there was one.
inline bool finish_one(Cluster& cluster) {
    auto& pending = cluster.operations;
    if (pending.empty()) return false;
    const u64 line = (settings.order == Order::REVERSED ? pending.back() : pending.front()).place;
    const auto chosen = std::ranges::find(pending, line, &AsyncOperation::place);
    const AsyncOperation operation = std::move(*chosen);
    pending.erase(chosen);
    act_for(*operation.thread);
    operation.finish();
    return true;
}

// A bulk store is carried out even if nothing waits for it.
inline void finish_all(Cluster& cluster) {
    while (finish_one(cluster)) continue;
    for (Thread* thread : std::exchange(cluster.ended_with_queues, {})) {
        act_for(*thread);
        for (Queue queue : {BULK_READS, BULK_WRITES}) finish_groups(queue, ~0ul);
        thread->queues.clear();
    }
}

}  // namespace kettle

extern "C" void kettle_copy_later(u64 to, u64 from, u32 bytes, u32 bytes_read, Site site) {
    using namespace kettle;
    std::array<u8, 16> value{}, garbage;
    if (bytes_read == bytes) {
        memcpy(value.data(), kettle_load(from, bytes, READ, site), bytes);
    } else if (bytes_read) {
        require_alignment(from, bytes, READ, site);
        for (u32 index = 0; index < std::min(bytes_read, bytes); ++index)
            memcpy(&value[index], kettle_load_1(from + index, site), 1);
    }
    garbage.fill(settings.garbage);
    kettle_store(to, garbage.data(), bytes, WRITE, site);
    start(COPIES, [=] {
        if (Region* region = region_holding(to, bytes, WRITE, site))
            write_to(*region, to, value.data(), bytes, WRITE, site);
    });
}

extern "C" void kettle_commit_operations(Queue queue) {
    using namespace kettle;
    if (!self->queues.empty()) ++self->queues[queue].groups;
}

extern "C" void kettle_await_operations(Queue queue, u32 groups_left) {
    using namespace kettle;
    if (self->queues.empty() || self->queues[queue].groups < groups_left) return;
    finish_groups(queue, self->queues[queue].groups - groups_left);
}
