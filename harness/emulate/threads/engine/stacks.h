// Stacks on which threads can wait for each other.
//
// A full GPU has more threads than a process can have stacks, so blocks share one set. A waiting
// thread's few hundred bytes are copied away when another needs the stack, and later copied back.
#pragma once
#include <sys/mman.h>

#include <cstring>

#include "faults.h"

namespace kettle {

struct Stack {
    static constexpr u64 BYTES = 576 << 10;  // a thread may have 512 KiB of local memory
    static constexpr u64 GUARD_BYTES = 64 << 10;

    u8 *bottom, *top;
    Thread* owner;

    bool holds(u64 address) const { return address - u64(bottom) < BYTES; }
};

inline u8* scheduler;
inline Stack stacks[4096];

[[noreturn]] void run_threads();

// Goes on from where `to` was left, and leaves in `from` a place to come back to: the address of
// a frame pointer and of the next instruction. With no call and no return, unlike longjmp, it lets
// the processor predict the returns that follow.
[[gnu::always_inline]] inline void switch_stacks(u8** from, u8* to) {
#if defined(__x86_64__)
    asm volatile(
        "lea -128(%%rsp), %%rsp; lea 1f(%%rip), %%rax; push %%rax; push %%rbp; mov %%rsp, (%0);"
        "mov %1, %%rsp; pop %%rbp; pop %%rax; jmp *%%rax; 1: lea 128(%%rsp), %%rsp"
        : "+D"(from), "+S"(to)::"rax", "rbx", "rcx", "rdx", "r8", "r9", "r10", "r11", "r12", "r13",
          "r14", "r15", "xmm0", "xmm1", "xmm2", "xmm3", "xmm4", "xmm5", "xmm6", "xmm7", "xmm8",
          "xmm9", "xmm10", "xmm11", "xmm12", "xmm13", "xmm14", "xmm15", "memory", "cc");
#elif defined(__aarch64__)
    register auto x0 asm("x0") = from;
    register auto x1 asm("x1") = to;
    asm volatile(
        "adr x2, 1f; stp x29, x2, [sp, #-16]!; mov x2, sp; str x2, [%0];"
        "mov sp, %1; ldp x29, x2, [sp], #16; br x2; 1:"
        : "+r"(x0), "+r"(x1)::"x2", "x3", "x4", "x5", "x6", "x7", "x8", "x9", "x10", "x11", "x12",
          "x13", "x14", "x15", "x16", "x17", "x18", "x19", "x20", "x21", "x22", "x23", "x24", "x25",
          "x26", "x27", "x28", "lr", "v0", "v1", "v2", "v3", "v4", "v5", "v6", "v7", "v8", "v9",
          "v10", "v11", "v12", "v13", "v14", "v15", "v16", "v17", "v18", "v19", "v20", "v21", "v22",
          "v23", "v24", "v25", "v26", "v27", "v28", "v29", "v30", "v31", "memory", "cc");
#else
#error "The thread engine runs on x86-64 and on 64-bit ARM."
#endif
}

// Returns a place from which `switch_stacks` starts `run_threads`, as if that had been called.
inline u8* start_of(const Stack& stack) {
#if defined(__x86_64__)
    auto* frame = reinterpret_cast<u64*>(stack.top) - 3;  // a call leaves its return address
#else
    auto* frame = reinterpret_cast<u64*>(stack.top) - 2;
#endif
    frame[0] = 0, frame[1] = u64(run_threads);
    return reinterpret_cast<u8*>(frame);
}

inline void make_stack(Stack& stack) {
    const int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
    void* memory = mmap(0, Stack::GUARD_BYTES + Stack::BYTES, PROT_READ | PROT_WRITE, flags, -1, 0);
    if (memory == MAP_FAILED) run_out_of_memory();
    mprotect(memory, Stack::GUARD_BYTES, PROT_NONE);
    stack.bottom = static_cast<u8*>(memory) + Stack::GUARD_BYTES;
    // Staggered, or the tops of all stacks would compete for one set of the cache.
    stack.top = stack.bottom + Stack::BYTES - (&stack - stacks) % 64 * 320;
}

inline void take_over(Stack& stack, Thread& thread) {
    if (Thread* owner = stack.owner)
        owner->evicted.assign(owner->lowest_in_use, stack.top);
    stack.owner = &thread, thread.stack = &stack;
}

// Runs the current thread, from its start or from where it paused, until it comes back.
[[gnu::always_inline]] inline void enter(bool is_new) {
    if (is_new) {
        const u32 slot = own_block->rank * own_block->threads.size() + self->index;
        Stack& stack = stacks[slot % std::size(stacks)];
        if (!stack.bottom) make_stack(stack);
        take_over(stack, *self);
        self->lowest_in_use = start_of(stack);
    } else if (self->stack->owner != self) {
        take_over(*self->stack, *self);
        std::ranges::copy(self->evicted, self->stack->top - self->evicted.size());
    }
    switch_stacks(&scheduler, self->lowest_in_use);
}

// For a thread that has ended.
[[gnu::always_inline, noreturn]] inline void leave_stack() {
    switch_stacks(&self->lowest_in_use, scheduler);
    __builtin_unreachable();
}

// Puts the running thread into one of its warp's sets, and returns once it is taken out again.
inline void wait_among(u64 Warp::* lanes, Site site) {
    self->warp->*lanes |= 1ul << self->lane;
    self->site = site;
    switch_stacks(&self->lowest_in_use, scheduler);
}

// Returns where something on a waiting thread's stack now lies.
inline const u8* on_stack_of(const Thread& thread, const u8* place) {
    const bool has_moved = thread.stack->owner != &thread && thread.stack->holds(u64(place));
    return has_moved ? thread.evicted.data() + (place - thread.lowest_in_use) : place;
}

}  // namespace kettle

extern "C" bool kettle_is_local(u64 address) { return kettle::self->stack->holds(address); }
