// cp.async. Its destination holds garbage until the thread waits, so a missing wait shows.
#pragma once
#include <cstring>
#include <vector>

#include "accesses.h"

namespace kettle {

struct Copy {
    u64 to;
    u32 bytes, age;  // in groups committed since
    Site site;
    u8 value[16];
};

inline std::vector<Copy> copies[1024];
inline u32 copy_count;

inline void land_copies(u32 least_age) {
    copy_count -= std::erase_if(copies[thread_index], [=](const Copy& copy) {
        if (copy.age >= least_age) kettle_store(copy.to, copy.value, copy.bytes, WRITE, copy.site);
        return copy.age >= least_age;
    });
}

inline void finish_copies() {
    if (!copy_count) return;
    copy_count -= copies[thread_index].size();
    copies[thread_index].clear();
}

inline void forget_copies() {
    for (auto& pending : copies) pending.clear();
    copy_count = 0;
}

}  // namespace kettle

extern "C" void kettle_copy_later(u64 to, u64 from, u32 bytes, u32 bytes_read, Site site) {
    using namespace kettle;
    Copy copy{to, bytes, 0, site, {}};
    if (bytes_read == bytes) {
        memcpy(copy.value, kettle_load(from, bytes, READ, site), bytes);
    } else if (bytes_read) {
        require_alignment(from, bytes, READ, site);
        for (u32 index = 0; index < std::min(bytes_read, bytes); ++index)
            memcpy(copy.value + index, kettle_load(from + index, 1, READ, site), 1);
    }
    u8 garbage[16];
    memset(garbage, launch.garbage, bytes);
    kettle_store(to, garbage, bytes, WRITE, site);
    copies[thread_index].push_back(copy);
    ++copy_count;
}

extern "C" void kettle_commit_copies() {
    for (kettle::Copy& copy : kettle::copies[kettle::thread_index]) ++copy.age;
}

extern "C" void kettle_await_copies(u32 groups_left) { kettle::land_copies(groups_left + 1); }
