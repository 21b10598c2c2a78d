// Runs a CUDA launch on the host: one block at a time, one fibre for each thread.
//
// A fibre runs until it must wait, and the next is picked at random, so some threads get far ahead of others
// and a missing barrier shows as a wrong result. Blocks run in a random order too.
#include <setjmp.h>
#include <sys/mman.h>
#include <ucontext.h>

#include <algorithm>
#include <cstring>
#include <numeric>
#include <random>
#include <vector>

struct uint3 { unsigned x, y, z; };
struct alignas(16) uint4 { unsigned x, y, z, w; };
uint3 threadIdx, blockIdx, blockDim, gridDim;

constexpr int MAX_THREADS = 1024, STACK_BYTES = 128 << 10, SHARED_BYTES = 256 << 10, POISON = 0xA5;
thread_local uint4 dynamic_shared_words[SHARED_BYTES / sizeof(uint4)];

namespace emulator {
using Word = unsigned long long;

struct Fibre {
    jmp_buf place;
    bool made = false;
    unsigned mask = 0;  // The lanes it is waiting for, if any.
    Word offered, received[32];
};

static Fibre fibres[MAX_THREADS];
static jmp_buf scheduler;
static std::minstd_rand shuffle_source(1);
static std::vector<int> ready, at_barrier;
static int alive;
static const char* failure;
static void (*kernel)(void**);
static void** arguments;

static void pause() {
    if (!_setjmp(fibres[threadIdx.x].place)) _longjmp(scheduler, 1);
}

[[noreturn]] void fail(const char* message) {
    failure = message;
    _longjmp(scheduler, 1);
}

static void open_barrier_if_full() {
    if (int(at_barrier.size()) < alive) return;
    ready.insert(ready.end(), at_barrier.begin(), at_barrier.end());
    at_barrier.clear();
}

void meet_block() {
    at_barrier.push_back(threadIdx.x);
    open_barrier_if_full();
    pause();
}

const Word* meet_warp(unsigned mask, Word value) {
    const int first = threadIdx.x & ~31;
    Fibre& self = fibres[threadIdx.x];
    if (!(mask >> threadIdx.x % 32 & 1)) fail("a lane is not in the mask of its own warp call");
    self.mask = mask;
    self.offered = value;
    bool full = true;
    for (int lane = 0; lane < 32 && full; ++lane) full = !(mask >> lane & 1) || fibres[first + lane].mask == mask;
    if (full) {
        Word values[32];
        for (int lane = 0; lane < 32; ++lane) values[lane] = fibres[first + lane].offered;
        for (int lane = 0; lane < 32; ++lane) {
            if (!(mask >> lane & 1)) continue;
            std::memcpy(fibres[first + lane].received, values, sizeof values);
            fibres[first + lane].mask = 0;
            ready.push_back(first + lane);
        }
    }
    pause();
    return self.received;
}

void maybe_yield() {
    if (shuffle_source() % 8) return;
    ready.push_back(threadIdx.x);
    pause();
}

// A fibre lasts from launch to launch. Only its first start goes through the slow ucontext calls.
static void fibre_main() {
    for (;;) {
        kernel(arguments);
        --alive;
        open_barrier_if_full();
        pause();
    }
}

static void resume(int thread) {
    static char* const stacks = static_cast<char*>(mmap(nullptr, size_t(MAX_THREADS) * STACK_BYTES,
                                                        PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON, -1, 0));
    threadIdx = {unsigned(thread), 0, 0};
    if (_setjmp(scheduler)) return;
    if (fibres[thread].made) _longjmp(fibres[thread].place, 1);
    fibres[thread].made = true;
    ucontext_t start;
    getcontext(&start);
    start.uc_stack.ss_sp = stacks + size_t(thread) * STACK_BYTES;
    start.uc_stack.ss_size = STACK_BYTES;
    makecontext(&start, fibre_main, 0);
    setcontext(&start);
}

static void run_block(int shared_bytes) {
    auto* shared = reinterpret_cast<unsigned char*>(dynamic_shared_words);
    const int guarded = std::min(shared_bytes + 4096, SHARED_BYTES);
    std::memset(shared, POISON, guarded);
    alive = blockDim.x;
    ready.resize(alive);
    std::iota(ready.begin(), ready.end(), 0);
    while (!ready.empty() && !failure) {
        std::swap(ready[shuffle_source() % ready.size()], ready.back());
        const int thread = ready.back();
        ready.pop_back();
        resume(thread);
    }
    if (!failure && alive) failure = "deadlock: threads wait for others that never come";
    if (!failure && std::any_of(shared + shared_bytes, shared + guarded, [](int byte) { return byte != POISON; }))
        failure = "a write past the end of dynamic shared memory";
}

// Returns null, or what went wrong.
extern "C" const char* launch(void (*entry)(void**), void** values, const uint3* grid, int threads, int shared_bytes) {
    kernel = entry, arguments = values, gridDim = *grid, blockDim = {unsigned(threads), 1, 1};
    failure = nullptr;
    std::vector<unsigned> order(size_t(grid->x) * grid->y * grid->z);
    std::iota(order.begin(), order.end(), 0);
    std::shuffle(order.begin(), order.end(), shuffle_source);
    for (size_t i = 0; i < order.size() && !failure; ++i) {
        blockIdx = {order[i] % grid->x, order[i] / grid->x % grid->y, order[i] / grid->x / grid->y};
        run_block(shared_bytes);
    }
    if (failure) {
        for (Fibre& fibre : fibres) fibre.made = false, fibre.mask = 0;
        at_barrier.clear();
    }
    return failure;
}
}  // namespace emulator
