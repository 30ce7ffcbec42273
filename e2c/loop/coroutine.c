#include "coroutine.h"

#include <stdint.h>
#include <stdio.h>
#include <sys/mman.h>
#include <ucontext.h>
#include <unistd.h>

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/common_interface_defs.h>
#define START_SWITCH __sanitizer_start_switch_fiber
#define FINISH_SWITCH __sanitizer_finish_switch_fiber
#else
#define START_SWITCH(save, bottom, size) ((void)(save))
#define FINISH_SWITCH(save, bottom, size) ((void)(save))
#endif

/* Only the pages that get used cost memory. */
enum { STACK_SIZE = 8 << 20, GUARD_SIZE = 64 << 10, MAX_SPARE_STACKS = 256 };

struct execution_context {
    void *jump_buffer[5]; /* for __builtin_setjmp() */
    const void *stack;
    size_t stack_size;
    uintptr_t *stack_pointer; /* while it is suspended, no word below this one is live */
};

struct coroutine {
    struct execution_context side;
    void (*body)(void *context);
    void *context;
    bool has_ended;
    uintptr_t *saved_stack; /* the live words, while they are moved to the heap */
};

static struct execution_context program;
static struct coroutine *resumed;
static void *spare_stacks[MAX_SPARE_STACKS];
static size_t spare_count;

static void *acquire_stack(void)
{
    if (spare_count > 0)
        return spare_stacks[--spare_count];
    void *stack = mmap(nullptr, STACK_SIZE, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_STACK, -1, 0);
    if (stack == MAP_FAILED || mprotect(stack, GUARD_SIZE, PROT_NONE) < 0) {
        perror("e2c: cannot map a stack (see ulimit -v and vm.max_map_count)");
        abort();
    }
    madvise(stack, STACK_SIZE, MADV_NOHUGEPAGE);
    return stack;
}

static void release_stack(void *stack)
{
    if (spare_count < MAX_SPARE_STACKS)
        spare_stacks[spare_count++] = stack;
    else
        munmap(stack, STACK_SIZE);
}

/* The frames that never return are not instrumented, so that a spare stack holds no poison. */
[[gnu::no_sanitize_address, gnu::noinline, noreturn]] static void
jump_to(struct execution_context *side)
{
    __builtin_longjmp(side->jump_buffer, 1);
}

/* Returns an address below the caller's whole frame. */
[[gnu::no_sanitize_address, gnu::noinline]] static uintptr_t *get_stack_pointer(void)
{
    return __builtin_frame_address(0);
}

/* Not swapcontext(), which makes system calls for the signal mask, and under AddressSanitizer
 * wipes the whole stack's shadow. `entry` is NULL unless `to` runs for the first time. */
[[gnu::no_sanitize_address, gnu::noinline]] static void
switch_context(struct execution_context *from, struct execution_context *to,
               const ucontext_t *entry, bool is_final)
{
    void *saved = nullptr;
    from->stack_pointer = get_stack_pointer();
    if (__builtin_setjmp(from->jump_buffer) == 0) {
        START_SWITCH(is_final ? nullptr : &saved, to->stack, to->stack_size);
        if (entry)
            setcontext(entry);
        jump_to(to);
    }
    FINISH_SWITCH(saved, nullptr, nullptr);
}

[[gnu::no_sanitize_address]] static void run_coroutine(void)
{
    struct coroutine *self = resumed;
    FINISH_SWITCH(nullptr, &program.stack, &program.stack_size);
    self->body(self->context);
    self->has_ended = true;
    switch_context(&self->side, &program, nullptr, true);
}

static void start_side(struct execution_context *side)
{
    side->stack = acquire_stack();
    side->stack_size = STACK_SIZE;
    static ucontext_t entry;
    getcontext(&entry);
    entry.uc_stack = (stack_t){.ss_sp = (void *)side->stack, .ss_size = side->stack_size};
    entry.uc_link = nullptr;
    makecontext(&entry, run_coroutine, 0);
    switch_context(&program, side, &entry, false);
}

struct coroutine *coroutine_create(void (*body)(void *context), void *context)
{
    struct coroutine *coroutine = xcalloc(1, sizeof *coroutine);
    coroutine->body = body;
    coroutine->context = context;
    return coroutine;
}

static size_t count_live_words(const struct execution_context *side)
{
    return (size_t)((const uintptr_t *)side->stack + STACK_SIZE / sizeof(uintptr_t) -
                    side->stack_pointer);
}

/* Not memcpy(), which AddressSanitizer checks against the red zones of the stack's frames. */
[[gnu::no_sanitize_address]] static void copy_words(volatile uintptr_t *to, const uintptr_t *from,
                                                    size_t count)
{
    for (size_t i = 0; i < count; i++)
        to[i] = from[i];
}

void coroutine_trim_stack(struct coroutine *coroutine, bool is_private)
{
    const struct execution_context *side = &coroutine->side;
    size_t word_count = count_live_words(side);
    size_t unused_size = STACK_SIZE - (is_private ? 0 : word_count * sizeof(uintptr_t));
    if (is_private) {
        coroutine->saved_stack = xmalloc(word_count * sizeof(uintptr_t));
        copy_words(coroutine->saved_stack, side->stack_pointer, word_count);
    }
    madvise((void *)side->stack, unused_size - unused_size % (size_t)getpagesize(), MADV_DONTNEED);
}

bool coroutine_resume(struct coroutine *coroutine)
{
    resumed = coroutine;
    if (coroutine->saved_stack) {
        copy_words(coroutine->side.stack_pointer, coroutine->saved_stack,
                   count_live_words(&coroutine->side));
        free(STEAL(coroutine->saved_stack));
    }
    /* Allocated late, so that many bodies that never yield share one stack. */
    if (coroutine->side.stack)
        switch_context(&program, &coroutine->side, nullptr, false);
    else
        start_side(&coroutine->side);
    if (!coroutine->has_ended)
        return true;
    release_stack((void *)coroutine->side.stack);
    free(coroutine);
    return false;
}

void coroutine_yield(struct coroutine *coroutine)
{
    switch_context(&coroutine->side, &program, nullptr, false);
}
