// The faults that the running launch has shown.
#pragma once
#include <setjmp.h>

#include <set>
#include <tuple>

#include "machine.h"

namespace kettle {

inline std::vector<Fault> faults;
inline std::set<std::tuple<u64, u64, u64>> noted;
inline jmp_buf end_of_launch;

inline Party party_of(const Thread& thread, Site site, Access access = READ) {
    return {site, thread.warp->block->index, thread.index, access};
}

inline Party party_of(Stamp stamp) { return {stamp.site, stamp.block, stamp.thread, stamp.access}; }

inline Fault fault_here(FaultKind kind, Site site, u64 address = 0, Access access = READ) {
    return {kind, address, party_of(*self, site, access)};
}

// Keeps the first fault of each kind for each pair of sites.
[[gnu::noinline]] inline void note(const Fault& fault) {
    if (noted.insert({fault.kind, fault.party.site, fault.other.site}).second)
        faults.push_back(fault);
}

[[noreturn]] inline void stop(const Fault& fault) {
    note(fault);
    _longjmp(end_of_launch, 1);
}

// Ends the launch for what a GPU does not allow. The reason follows the words for the thread.
[[noreturn, gnu::cold]] inline void refuse(Site site, const char* reason, long a = 0, long b = 0,
                                           long c = 0) {
    stop({ILLEGAL, 0, party_of(*self, site), {}, {u64(a), u64(b), u64(c)}, reason});
}

// Ends it for what the engine cannot do.
[[noreturn, gnu::cold]] inline void give_up(Site site, const char* what) {
    stop({.kind = UNMODELLED, .party = party_of(*self, site), .reason = what});
}

inline void run_out_of_memory() { stop({NO_MEMORY}); }

}  // namespace kettle

extern "C" void kettle_stop(FaultKind kind, Site site) {
    kettle::stop(kettle::fault_here(kind, site));
}
