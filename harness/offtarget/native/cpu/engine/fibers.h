// Stacks on which the threads of a block can wait for each other.
#pragma once
#include <setjmp.h>
#include <sys/mman.h>
#include <ucontext.h>

#include <vector>

#include "launch.h"

namespace kettle {

// Switching goes through _setjmp, since swapcontext makes a system call each time.
struct Fiber {
    static constexpr u64 STACK_BYTES = 576 << 10;  // a thread may have 512 KiB of local memory
    static constexpr u64 GUARD_BYTES = 64 << 10;

    jmp_buf start, paused;
    u64 stack;

    bool holds(u64 address) const { return address - stack < STACK_BYTES; }
};

inline jmp_buf scheduler;
inline Fiber* fiber;
inline std::vector<Fiber*> fibers, idle_fibers;

void run_threads();

inline void enter(jmp_buf place) {
    if (!_setjmp(scheduler)) _longjmp(place, 1);
}

inline void pause_fiber() {
    if (!_setjmp(fiber->paused)) _longjmp(scheduler, 1);
}

inline void fiber_main() {
    if (_setjmp(fiber->start)) run_threads();
    idle_fibers.push_back(fiber);
    _longjmp(scheduler, 1);
}

inline void add_fiber() {
    const int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
    const u64 bytes = Fiber::GUARD_BYTES + Fiber::STACK_BYTES;
    void* memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, flags, -1, 0);
    if (memory == MAP_FAILED) stop(fault_here(NO_MEMORY, 0));
    mprotect(memory, Fiber::GUARD_BYTES, PROT_NONE);
    fiber = fibers.emplace_back(new Fiber{.stack = u64(memory) + Fiber::GUARD_BYTES});

    ucontext_t context;
    getcontext(&context);
    context.uc_stack.ss_sp = reinterpret_cast<void*>(fiber->stack);
    // Staggered, or the tops of all stacks would compete for one set of the cache.
    context.uc_stack.ss_size = Fiber::STACK_BYTES - fibers.size() % 64 * 320;
    makecontext(&context, fiber_main, 0);
    if (!_setjmp(scheduler)) setcontext(&context);
}

inline Fiber* take_idle_fiber() {
    if (idle_fibers.empty()) add_fiber();
    Fiber* taken = idle_fibers.back();
    idle_fibers.pop_back();
    return taken;
}

}  // namespace kettle
