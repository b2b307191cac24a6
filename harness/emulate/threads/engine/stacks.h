// Stacks on which threads can wait for each other.
//
// A full GPU has more threads than a process can have stacks, so blocks share one set. A waiting
// thread's few hundred bytes are copied away when another needs the stack, and later copied back.
#pragma once
#include <setjmp.h>
#include <sys/mman.h>
#include <ucontext.h>

#include <cstring>

#include "faults.h"

namespace kettle {

// Switching goes through _setjmp, since swapcontext makes a system call each time.
struct Stack {
    static constexpr u64 BYTES = 576 << 10;  // a thread may have 512 KiB of local memory
    static constexpr u64 GUARD_BYTES = 64 << 10;

    u8 *bottom, *top;
    jmp_buf start;
    Thread* owner;

    bool holds(u64 address) const { return address - u64(bottom) < BYTES; }
};

inline jmp_buf scheduler;
inline Stack stacks[4096];
inline Stack* newest_stack;

[[noreturn]] void run_threads();

inline void stack_main() {
    if (_setjmp(newest_stack->start)) run_threads();
    _longjmp(scheduler, 1);
}

inline void make_stack(Stack& stack) {
    const int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
    void* memory = mmap(0, Stack::GUARD_BYTES + Stack::BYTES, PROT_READ | PROT_WRITE, flags, -1, 0);
    if (memory == MAP_FAILED) run_out_of_memory();
    mprotect(memory, Stack::GUARD_BYTES, PROT_NONE);
    stack.bottom = static_cast<u8*>(memory) + Stack::GUARD_BYTES;
    // Staggered, or the tops of all stacks would compete for one set of the cache.
    stack.top = stack.bottom + Stack::BYTES - (&stack - stacks) % 64 * 320;
    newest_stack = &stack;

    ucontext_t context;
    getcontext(&context);
    context.uc_stack.ss_sp = stack.bottom;
    context.uc_stack.ss_size = stack.top - stack.bottom;
    makecontext(&context, stack_main, 0);
    if (!_setjmp(scheduler)) setcontext(&context);
}

inline void take_over(Stack& stack, Thread& thread) {
    if (Thread* owner = stack.owner)
        owner->evicted.assign(owner->lowest_in_use, static_cast<const u8*>(stack.top));
    stack.owner = &thread, thread.stack = &stack;
}

// Runs the current thread, from its start or from where it paused, until it comes back.
[[gnu::noinline]] inline void enter(bool is_new) {
    if (is_new) {
        const u32 slot = own_block->rank * own_block->threads.size() + self->index;
        Stack& stack = stacks[slot % std::size(stacks)];
        if (!stack.bottom) make_stack(stack);
        take_over(stack, *self);
    } else if (self->stack->owner != self) {
        take_over(*self->stack, *self);
        std::ranges::copy(self->evicted, self->stack->top - self->evicted.size());
    }
    if (!_setjmp(scheduler)) _longjmp(is_new ? self->stack->start : self->paused, 1);
}

[[gnu::noinline, noreturn]] inline void leave_stack() {
    self->lowest_in_use = static_cast<u8*>(__builtin_frame_address(0));
    _longjmp(scheduler, 1);
}

// Puts the running thread into one of its warp's sets, and returns once it is taken out again.
[[gnu::noinline]] inline void wait_among(u64 Warp::* lanes, Site site) {
    self->warp->*lanes |= 1ul << self->lane;
    self->site = site;
    if (!_setjmp(self->paused)) leave_stack();
}

// Returns where something on a waiting thread's stack now lies.
inline const u8* on_stack_of(const Thread& thread, const u8* place) {
    const bool has_moved = thread.stack->owner != &thread && thread.stack->holds(u64(place));
    return has_moved ? thread.evicted.data() + (place - thread.lowest_in_use) : place;
}

}  // namespace kettle

extern "C" bool kettle_is_local(u64 address) { return kettle::self->stack->holds(address); }
