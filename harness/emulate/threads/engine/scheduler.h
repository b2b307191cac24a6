// Chooses which of a launch's clusters runs next. With no clusters, each block is one.
//
// A cluster runs until it ends or waits. Others become resident only then, so most launches have
// one block in memory at a time.
#pragma once
#include <deque>
#include <numeric>
#include <optional>

#include "clusters.h"

namespace kettle {

class Launch {
    std::vector<u32> sequence;  // in which clusters start, unless that is simply ascending
    std::vector<bool> has_started;
    u64 count, room, next_in_sequence = 0, next_lowest = 0, next_to_cancel = 0;
    std::deque<std::unique_ptr<Cluster>> resident, vacant;
    u64 idle_turns = 0;
    bool has_just_ended = false, is_sample = false;

public:
    u64 started = 0, ended = 0;

    Launch() : count(volume(settings.grid) / volume(settings.cluster)), room(room_for_clusters()) {
        has_started.resize(count);
        chance.seed(settings.seed * 0x9E3779B9);  // It starts alike from small seeds.
        if (settings.order != Order::REVERSED && settings.order != Order::INTERLEAVED) return;
        sequence.resize(count);
        std::iota(sequence.rbegin(), sequence.rend(), 0);
        if (settings.order == Order::INTERLEAVED) std::ranges::shuffle(sequence, chance);
    }

    bool has_ended() const { return ended == count; }

    void keep_to(std::span<const u32> clusters) {
        sequence.clear(), next_in_sequence = 0, is_sample = true;
        for (u32 index : clusters)
            if (!has_started[index]) sequence.push_back(index);
        count = started + sequence.size();
    }

    // As on a GPU, only a cluster that has found no room can be taken.
    std::optional<u64> cancel_one() {
        next_to_cancel = std::max(next_to_cancel, room_on_the_gpu());
        while (next_to_cancel < count && has_started[next_to_cancel]) ++next_to_cancel;
        if (next_to_cancel >= count || is_sample) return {};
        has_started[next_to_cancel] = true, ++started, ++ended;
        return next_to_cancel;
    }

    void take_turn() {
        const u64 before = progress;
        if (!start_another()) bring_to_front();
        const Outcome outcome = run(*resident.front());
        has_just_ended = outcome == Outcome::ENDED;
        ended += has_just_ended;
        (has_just_ended ? vacant : resident).push_back(std::move(resident.front()));
        resident.pop_front();
        if (progress != before)
            idle_turns = 0, idleness = {};
        else if (++idle_turns; is_deadlocked())
            stop_waiting();
    }

private:
    static bool is_as_on_a_gpu() { return is_forward() || settings.order == Order::IN_STEP; }

    static u64 room_on_the_gpu() {
        return std::max(1ul, settings.resident_blocks / volume(settings.cluster));
    }

    // The other orders need only enough to take turns.
    static u64 room_for_clusters() {
        const u64 threads = volume(settings.block) * volume(settings.cluster);
        return is_as_on_a_gpu() ? room_on_the_gpu() : std::clamp(16384 / threads, 2ul, 64ul);
    }

    bool start_another() {
        if (started == count) return false;
        // A wait that ends too soon shows only if the waiter goes on at once.
        const bool lets_one_on =
            has_just_ended && !resident.empty() && settings.order != Order::OVERTAKING;
        const bool gave_way = !resident.empty() && has_lanes(*resident.back(), &Warp::giving_way);
        if (lets_one_on || (gave_way && settings.order == Order::REVERSED)) return false;
        if (resident.size() < room) {
            const auto at = [&](u64 place) { return sequence.empty() ? place : sequence[place]; };
            while (has_started[at(next_in_sequence)]) ++next_in_sequence;
            return start(at(next_in_sequence));
        }
        // A GPU starts blocks from the lowest, so it is safe to wait for a lower one.
        if (is_as_on_a_gpu() || is_sample || idle_turns < resident.size()) return false;
        while (has_started[next_lowest]) ++next_lowest;
        return start(next_lowest);
    }

    bool start(u64 index) {
        if (vacant.empty()) vacant.push_back(make_cluster());
        resident.push_front(std::move(vacant.back()));
        vacant.pop_back();
        move_in(*resident.front(), index);
        has_started[index] = true, ++started, ++progress;
        return true;
    }

    // Clusters that wait take turns. Of those that gave way, the order picks one.
    void bring_to_front() {
        auto chosen = resident.begin();
        if (settings.order == Order::INTERLEAVED && !idle_turns)
            chosen += chance() % resident.size();
        if (settings.order == Order::OVERTAKING) {
            const auto gave_way = [](auto& cluster) {
                return has_lanes(*cluster, &Warp::giving_way);
            };
            if (auto last = std::find_if(resident.rbegin(), resident.rend(), gave_way);
                last != resident.rend())
                chosen = last.base() - 1;
        }
        std::rotate(resident.begin(), chosen, chosen + 1);
    }

    // A loop that counts its rounds may give up waiting, so it gets much longer. In a sample it
    // must not, since it may wait for a block that was left out.
    bool is_deadlocked() const {
        const u64 rounds = idle_turns / resident.size();
        if (is_sample) return rounds > 1;
        if (rounds <= 16 || !idleness.may_end_by_itself) return rounds > 16;
        return idleness.reads > 1 << (rounds > 4096 ? 21 : 24);
    }

    [[noreturn]] void stop_waiting() const {
        const auto first_block = [](auto& cluster) { return cluster->blocks[0].index; };
        const Cluster& lowest = **std::ranges::min_element(resident, {}, first_block);
        const u64 size = volume(settings.cluster);
        // One that polls memory holds up those at mbarriers, more often than the other way round.
        for (const Warp* warp : lowest.warps)
            for_each_lane(warp->polling, [&](u32 lane) {
                if (const Thread& thread = warp->lanes[lane]; !thread.awaited)
                    stop({WAITS_FOREVER,
                          0,
                          party_of(thread, thread.site),
                          {},
                          {resident.size() * size, (count - started) * size}});
            });
        stop_at_mbarriers(lowest);
    }
};

}  // namespace kettle
