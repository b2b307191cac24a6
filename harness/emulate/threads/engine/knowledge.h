// A vector clock: for each actor, the time before which all of its accesses are known to be done.
//
// It is an immutable Patricia tree. A chained scan gives each of thousands of blocks a clock that
// is its predecessor's and a little more, and these share nearly all of their nodes.
#pragma once
#include <utility>

#include "kernel.h"

namespace kettle {

using Time = u32;

struct ClockNode;

// It shares its node like a `shared_ptr`, but counts without atomics: the engine has one thread.
class VectorClock {
    ClockNode* node = nullptr;

public:
    VectorClock() = default;
    explicit VectorClock(ClockNode&& made);
    VectorClock(const VectorClock& other);
    VectorClock(VectorClock&& other) noexcept : node(std::exchange(other.node, nullptr)) {}
    VectorClock& operator=(VectorClock other) noexcept {
        return std::swap(node, other.node), *this;
    }
    ~VectorClock();

    const ClockNode* get() const { return node; }
    const ClockNode* operator->() const { return node; }
    explicit operator bool() const { return node; }
    bool operator==(const VectorClock&) const = default;
};

struct ClockNode {
    u64 key;  // of a branch, the bits above `bit` that its actors share
    u64 bit;  // the one that tells its halves apart, or 0 in a leaf
    Time time;
    VectorClock halves[2];
    u32 sharers = 1;

    bool covers(u64 other) const { return (other & -(2 * bit)) == key; }
};

inline VectorClock::VectorClock(ClockNode&& made) : node(new ClockNode(std::move(made))) {}

inline VectorClock::VectorClock(const VectorClock& other) : node(other.node) {
    if (node) ++node->sharers;
}

[[gnu::noinline]] inline void drop(ClockNode* node) { delete node; }

inline VectorClock::~VectorClock() {
    if (node && !--node->sharers) drop(node);
}

inline VectorClock clock_of(u64 actor, Time time) { return VectorClock({actor, 0, time, {}}); }

inline Time time_of(const VectorClock& clock, u64 actor) {
    const ClockNode* node = clock.get();
    while (node && node->bit) node = node->halves[bool(actor & node->bit)].get();
    return node && node->key == actor ? node->time : 0;
}

// Returns the later time for each actor. Where one side has it all, that very side is returned.
inline VectorClock joined(const VectorClock& a, const VectorClock& b) {
    if (!b || a == b) return a;
    if (!a) return b;
    if (a->bit < b->bit) return joined(b, a);
    if (!a->bit && a->key == b->key) return a->time >= b->time ? a : b;
    ClockNode made{a->key, a->bit, 0, {a->halves[0], a->halves[1]}};
    if (a->bit == b->bit && a->key == b->key) {
        for (int half : {0, 1}) made.halves[half] = joined(a->halves[half], b->halves[half]);
    } else if (a->bit > b->bit && a->covers(b->key)) {
        VectorClock& half = made.halves[bool(b->key & a->bit)];
        half = joined(half, b);
    } else {
        const u64 bit = 1ul << (63 - __builtin_clzl(a->key ^ b->key));
        const bool is_higher = a->key & bit;
        made = {a->key & -(2 * bit), bit, 0, {is_higher ? b : a, is_higher ? a : b}};
    }
    for (const VectorClock* side : {&a, &b})
        if (made.halves[0] == (*side)->halves[0] && made.halves[1] == (*side)->halves[1])
            return *side;
    return VectorClock(std::move(made));
}

// Remembers its last answer, since the threads of a block mostly ask the same one after another.
class Joiner {
    VectorClock a, b, both;

    [[gnu::noinline]] void join(const VectorClock& to, const VectorClock& more) {
        a = to, b = more, both = joined(a, b);
    }

public:
    [[gnu::always_inline]] void add(VectorClock& to, const VectorClock& more) {
        if (!more || to == more || (more == b && to == both)) return;
        if (to != a || more != b) join(to, more);
        to = both;
    }
};

// What a thread has learnt of other threads, beyond its warp's and its block's common barriers.
struct Knowledge {
    VectorClock observed;     // all that it has heard of
    VectorClock acquired;     // the part of that which no stale line of its cache can hide
    VectorClock released[2];  // what its next strong write tells its cluster, and the GPU
    bool has_fenced = false;

    VectorClock& released_to(Scope scope) { return released[scope - CLUSTER]; }

    void add(const Knowledge& more) {
        static Joiner joiners[4];
        joiners[0].add(observed, more.observed);
        joiners[1].add(acquired, more.acquired);
        for (int index : {0, 1}) joiners[2 + index].add(released[index], more.released[index]);
        has_fenced |= more.has_fenced;
    }
};

}  // namespace kettle
