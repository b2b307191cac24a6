// Finds two accesses to one place whose order is not fixed, whichever order they came in here.
//
// Such a pair is only a suspect. Further runs in other orders show whether the result depends on
// it.
#pragma once
#include "faults.h"
#include "ordering.h"

namespace kettle {

constexpr u32 CHANGES = 1 << WRITE | 1 << STRONG_WRITE | 1 << REDUCE | 1 << UPDATE;

constexpr bool is_among(u32 kinds, u32 access) { return kinds >> access & 1; }
constexpr bool is_strong(u32 access) { return access >= STRONG_READ; }

inline Stamp stamp_here(Access access, Site site) {
    return {now, own_block->index, self->index, access, site};
}

inline bool commutes(u32 access, Site site, Stamp earlier) {
    return access == REDUCE && earlier.access == REDUCE &&
           settings.sites[site].operation == settings.sites[earlier.site].operation;
}

// A warp's lockstep orders two accesses if one of them is volatile.
inline bool has_stepped_since(Stamp earlier, Access access) {
    return earlier.time < self->warp->stepped && is_in_my_warp(earlier) &&
           (is_strong(access) || is_strong(earlier.access));
}

// By site, the site with which it was last reported. That spares a hot loop the search.
inline std::vector<Site> last_rival;

// One access of the running thread.
struct Accessor {
    const Region& region;
    u64 address;
    Access access;
    Site site;

    // Returns whether there was a change which this access may miss.
    [[gnu::always_inline]] bool record(History& history) const {
        bool may_miss = false;
        if (region.writes.end || is_among(CHANGES, access)) {
            may_miss = check(history.write);
            for (Stamp other : history.others) may_miss |= check(other);
        }
        const Stamp mine = stamp_here(access, site);
        if (access == SAME_WRITE) {
            record_same_write(history, mine);
        } else if (access == WRITE || access == STRONG_WRITE) {
            history.write = mine;
            history.others[0].time = history.others[1].time = 0;
        } else {
            // It has seen the earlier atomics, so what follows it follows them.
            if (access == UPDATE)
                for (Stamp& other : history.others)
                    if (is_among(CHANGES, other.access)) other.time = 0;
            add_to_others(history, mine);
        }
        return may_miss;
    }

    bool comes_after(Stamp earlier) const {
        if (access != READ || region.space != Space::GLOBAL)
            return follows(earlier, false) || has_stepped_since(earlier, access);
        const bool is_cut_off =
            settings.sites[site].is_read_only && earlier.block != own_block->index;
        return !is_cut_off && (follows(earlier, true) || has_stepped_since(earlier, access));
    }

private:
    // The first slot keeps an access that later ones may race with where they do not with this one.
    [[gnu::always_inline]] void add_to_others(History& history, Stamp mine) const {
        const Stamp first = history.others[0];
        const bool outweighs_mine = region.space == Space::GLOBAL &&
                                    is_among(CHANGES, first.access) && !is_among(CHANGES, access);
        history.others[is_current(first) && (outweighs_mine || !follows(first, false))] = mine;
    }

    // Neither writer is forgotten: a reader may come before both, and either may come last.
    void record_same_write(History& history, Stamp mine) const {
        Stamp last = history.write;
        if (!is_current(last)) {
            history.write = mine;
        } else if (follows(last, true) && last.access != SAME_WRITE) {
            add_to_others(history, mine);
        } else {
            // What follows this store has the value, even if it does not follow the other.
            if (last.access == WRITE) mine.access = WRITE;
            history.write = mine;
            if (follows(last, false) || last.block == FORGOTTEN_BLOCK) return;
            last.access = SAME_WRITE;
            if (!is_current(history.others[0]) || follows(history.others[0], false))
                add_to_others(history, last);
        }
    }

    bool is_current(Stamp stamp) const { return stamp.time >= region.since; }

    bool clashes_with(u32 earlier) const {
        if (access == SAME_WRITE) return is_among(1 << REDUCE | 1 << UPDATE, earlier);
        return is_among(CHANGES, access) || is_among(CHANGES, earlier);
    }

    [[gnu::always_inline]] bool check(Stamp earlier) const {
        return is_current(earlier) && clashes_with(earlier.access) &&
               !commutes(access, site, earlier) && !has_met_since(earlier) &&
               !has_stepped_since(earlier, access) && check_order(earlier);
    }

    [[gnu::noinline]] bool check_order(Stamp earlier) const {
        const bool is_ordered = comes_after(earlier);
        // Even where one strong access has acquired the other, they could have come the other way.
        const bool take_turns = is_strong(access) && is_strong(earlier.access);
        if ((take_turns || !is_ordered) && last_rival[site] != earlier.site)
            report(earlier, take_turns);
        // A forgotten change may well be in order, and no cache keeps a line for so long.
        return !is_ordered && is_among(CHANGES, earlier.access) && earlier.block != FORGOTTEN_BLOCK;
    }

    [[gnu::cold]] void report(Stamp earlier, bool take_turns) const {
        const auto is_exchange = [](Site it) {
            return settings.sites[it].effect == Effect::REPLACES;
        };
        const bool is_atomic = access >= REDUCE || earlier.access >= REDUCE || is_exchange(site) ||
                               is_exchange(earlier.site);
        FaultKind kind = take_turns && (is_atomic || region.space == Space::GLOBAL) ? TURNS : RACE;
        // On AMD, a wave's lanes run in lockstep, so different instructions of one wave do not
        // race. We run lanes one by one, so these are reported as unchecked.
        if (kind == RACE && settings.is_amd && is_in_my_warp(earlier) && earlier.site != site)
            kind = LOCKSTEP;
        if (!settings.is_amd || kind == TURNS) last_rival[site] = earlier.site;
        Fault fault = fault_here(kind, site, address, access);
        fault.other = party_of(earlier);
        note(fault);
    }
};

}  // namespace kettle
