// The parts of a running launch: its resident clusters, and their blocks, warps and threads.
#pragma once
#include <array>
#include <bitset>
#include <functional>
#include <map>
#include <vector>

#include "knowledge.h"
#include "regions.h"

namespace kettle {

struct Stack;
struct Thread;
struct Warp;
struct Block;
struct Cluster;

constexpr u32 MOST_LANES = 64, LARGEST_CLUSTER = 16;
using WarpSet = std::bitset<LARGEST_CLUSTER * 32>;

// Work that goes on beside the thread that started it.
struct AsyncOperation {
    u64 place;  // the group that it is committed in, or the line that it stands in
    Thread* thread;
    std::function<void()> finish;
};

// One of a thread's queues.
struct OwnOperations {
    std::vector<AsyncOperation> pending;
    u64 groups, finished;
};

struct MBarrier {
    Block* block;
    u64 address;
    u32 number;
    Stamp set_up;
    u32 expected, lacking, phase;  // the first two count arrivals
    int bytes;                     // that the phase still expects
    VectorClock gathering, gathered;
};

struct TensorMemory {
    static constexpr u32 COLUMNS = 512;
    static constexpr u32 PITCH = COLUMNS + 16;  // or all lanes would share a set of the cache
    using Columns = std::bitset<COLUMNS>;

    std::vector<u32> cells;
    std::vector<History> histories;
    Time since;  // when its block first allocated, or 0
    Columns allocated;
    Party allocated_at;
    bool has_given_up;
    u32 meetings;  // with its pair's other block
    VectorClock past;

    u32* cell(u32 lane, u32 column) { return &cells[lane * PITCH + column]; }
};

struct Thread {
    u32 id[3], index, lane;
    Warp* warp;
    Stack* stack;

    // Where it waits, and what it has brought there.
    Site site;
    u64 mask;
    const u8* operand;
    u32 operand_bytes;
    Arrival arrival;

    u8* lowest_in_use;
    std::vector<u8> evicted;  // its part of the stack, while another thread has that

    Knowledge knowledge;
    Time fenced_for_block;
    u64 recent_reads[4], last_strong_read;
    u32 strong_reads, turns_given;
    std::vector<OwnOperations> queues;  // none until it starts an operation
    const MBarrier* awaited;
    Site awaited_at;
};

// Warps arrive at it until it has enough, and then all that wait for it go on.
struct Barrier {
    WarpSet members, arrived;
    u32 expected, arrivals;  // in threads. With none expected, it needs all members that live.
    u32 phase;
    Votes votes;
    Knowledge gathering, gathered;
};

// A warp's parts of its warpgroup's products.
struct Wgmmas {
    std::vector<VectorClock> ends;  // for each that it has started, what its end makes known
    std::vector<u32> groups;        // how many it had started at each commit
    std::deque<std::function<bool()>> unfinished;  // each says whether its factors are unchanged
    u32 awaited = 0, unspoiled = ~0u;
    u64 waiting_lanes = 0;

    u32 finished() const { return ends.size() - unfinished.size(); }
};

// A store by TMA that other lanes of the warp may yet issue too. Each step acts only once.
struct RepeatedStore {
    Stamp issued;
    u64 to, from;
    std::array<int, 5> coordinates;
    std::function<void()> read, write;
};

struct Warp {
    Block* block;
    Thread* lanes;
    u32 size, index, index_in_cluster;
    // Each living lane is in one of the sets after `alive`, unless it is the one that runs.
    u64 alive, unstarted, ready, meeting, at_barrier, polling, giving_way, stepping;
    Barrier* awaited;
    u32 cluster_phase;  // the one in which it last arrived
    Votes votes;
    Time met;                                 // when all its lanes last met
    std::vector<std::array<Time, 32>> pairs;  // and when each last heard of each other
    Time stepped;                             // when they last happened to be in lockstep
    Wgmmas wgmmas;
    std::vector<RepeatedStore> stores;
};

struct Block {
    Cluster* cluster;
    u32 index, id[3], rank;
    u32 living_warps;
    Time last_barrier;
    bool has_knowledge;  // some thread has
    std::vector<Thread> threads;
    std::vector<Warp> warps;
    Barrier barriers[CLUSTER_BARRIER];
    std::vector<u8> shared_memory;
    std::vector<Region> arrays;
    std::vector<Region*> region_of_site;
    Stamp last_visits[LARGEST_CLUSTER];  // to its shared memory, by each other block
    VectorClock relaxed_past;            // of its warps that have come to the cluster's barrier
    std::map<u32, MBarrier> mbarriers;   // by offset
    TensorMemory tensor_memory;
};

struct Cluster {
    std::vector<Block> blocks;
    std::vector<Warp*> warps;  // in the order in which they run
    bool descends;             // and their lanes from the highest
    bool has_had_step;
    WarpSet alive;
    Barrier barrier;
    Time last_barrier, proxies_fenced;
    std::deque<AsyncOperation> operations;  // that end by themselves
    std::vector<Thread*> ended_with_queues, tensor_issuers;
};

inline Thread* self;
inline Block* own_block;
inline Region** region_of_site;
inline u32 warp_shift;

// The clock ticks at each event that orders accesses. An access bears the time of the last tick.
inline Time now;
// Counts all that can end a wait: changes of memory, and threads that end.
inline u64 progress;

template <class Visit>
void for_each_lane(u64 lanes, Visit visit) {
    for (; lanes; lanes &= lanes - 1) visit(u32(__builtin_ctzl(lanes)));
}

inline void switch_to(Block& block) {
    own_block = &block, region_of_site = block.region_of_site.data();
    memcpy(kettle_position.block, block.id, sizeof block.id);
    kettle_position.rank = block.rank;
}

// Lets an operation be carried out in a thread's name, while that thread does not run.
inline void act_for(Thread& thread) { self = &thread, switch_to(*thread.warp->block); }

inline u64 rank_of(const Thread& thread) { return settings.sites[thread.site].rank; }

}  // namespace kettle
