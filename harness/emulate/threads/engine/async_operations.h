// Work that a thread starts and later waits for. Its destination holds garbage meanwhile, so a
// missing wait shows.
#pragma once
#include "accesses.h"

extern "C" void kettle_copy_later(u64 to, u64 from, u32 bytes, u32 bytes_read, Site site) {
    using namespace kettle;
    AsyncOperation copy{to, bytes, 0, site, {}};
    if (bytes_read == bytes) {
        memcpy(copy.value, kettle_load(from, bytes, READ, site), bytes);
    } else if (bytes_read) {
        require_alignment(from, bytes, READ, site);
        for (u32 index = 0; index < std::min(bytes_read, bytes); ++index)
            memcpy(copy.value + index, kettle_load_1(from + index, site), 1);
    }
    u8 garbage[sizeof copy.value];
    memset(garbage, settings.garbage, bytes);
    kettle_store(to, garbage, bytes, WRITE, site);
    self->operations.push_back(copy);
}

extern "C" void kettle_commit_operations() {
    for (kettle::AsyncOperation& operation : kettle::self->operations) ++operation.age;
}

extern "C" void kettle_await_operations(u32 groups_left) {
    auto& pending = kettle::self->operations;
    auto next = pending.begin();
    for (; next != pending.end() && next->age > groups_left; ++next)
        kettle_store(next->to, next->value, next->bytes, WRITE, next->site);
    pending.erase(pending.begin(), next);
}
