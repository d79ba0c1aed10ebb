// A CUDA driver that runs kernels on the CPU, each thread as a fiber.
//
// Kernels are compiled with -fsanitize=thread, whose hooks are defined here instead of in its
// library. So every access to memory is checked against the allocations, and against the other
// threads' accesses since the last barrier.

#include <dlfcn.h>
#include <setjmp.h>
#include <sys/mman.h>
#include <ucontext.h>
#include <unistd.h>

#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <map>
#include <mutex>
#include <set>
#include <string>
#include <vector>

struct Dim { unsigned x; };
// A team's algorithms may load from `launch_shared` what they then do not select, so it starts as NaN.
extern "C" { Dim threadIdx, blockIdx, blockDim; char* launch_shared; }

namespace {

enum Status { SUCCESS = 0, INVALID = 1, OUT_OF_MEMORY = 2, BAD_IMAGE = 200, NO_CONTEXT = 201, FAULT = 700,
              NOT_IN_A_CAPTURE = 900, SPOILED_CAPTURE = 901 };
enum State { READY, IN_WARP, AT_BARRIER, DONE };
constexpr size_t STACK_BYTES = 512 << 10, MEMORY_BYTES = 4ul << 30, MARGIN = 4096;
constexpr int MAX_THREADS = 1024, WARP = 32, NOBODY = -1, SEVERAL = -2;

// `meetings` counts the thread's barriers within its warp. `is_team`: teammates of it read it too.
struct Access { int launch = 0, block, barriers, meetings; short thread; bool is_team; };
struct Cell { Access write, read; };
struct Region {
    size_t bytes;
    bool is_shared;
    std::vector<Cell> cells;
    size_t grain = 0;  // the size of its accesses, which is one for each cell
};
struct Fiber {
    jmp_buf resume;
    State state;
    int shuffles, meetings;
    unsigned mask, team;  // the threads that it waits for, and those of its last barrier
    bool is_shuffling;
    uint64_t offered[2];
};

// What a module exports for each kernel. Its sizes are those of its parameters, and end with 0.
struct Function {
    void (*run)(void**);
    size_t sizes[];
};
// The work of a stream that is captured. It reads the host's memory only when it is replayed.
struct Graph {
    std::vector<std::function<int()>> nodes;
    bool is_spoiled = false;
};

std::recursive_mutex lock;
thread_local int contexts, capture_mode;
std::map<void*, Graph*> captures;
std::map<Function*, void*> modules_of_functions;
std::map<Function*, unsigned> shared_limits;
std::set<void*> loaded;
std::map<char*, Region> regions;
std::map<int, char*> shared_arrays;
std::string message = "no error";
size_t memory_used;
void* last_stream;

Fiber fibers[MAX_THREADS];
jmp_buf scheduler;
char* stacks;
int current = NOBODY, launch, barriers;
bool has_failed;
void (*kernel)(void**);
void** arguments;

void pause(State state) {
    fibers[current].state = state;
    if (!_setjmp(fibers[current].resume)) _longjmp(scheduler, 1);
}

void fail(const std::string& what) {
    message = what + " in block " + std::to_string(blockIdx.x) + ", thread " + std::to_string(current);
    has_failed = true;
    pause(DONE);
}

// A fiber is started once, and later entered by a jump, which makes no system call.
void start_fiber(int thread) {
    static ucontext_t context;
    getcontext(&context);
    context.uc_stack = {stacks + thread * STACK_BYTES, 0, STACK_BYTES};
    makecontext(&context, [] { for (;;) pause(READY), kernel(arguments), pause(DONE); }, 0);
    current = thread;
    if (!_setjmp(scheduler)) setcontext(&context);
}

void resume(int thread) {
    threadIdx.x = current = thread;
    if (!_setjmp(scheduler)) _longjmp(fibers[thread].resume, 1);
    current = NOBODY;
}

bool is_teammate(int thread) {
    return thread >= 0 && thread / WARP == current / WARP && fibers[current].team >> thread % WARP & 1;
}

bool is_unordered(const Access& other) {
    if (other.launch != launch) return false;
    if (other.block != int(blockIdx.x)) return true;
    if (other.barriers != barriers || (other.thread == current && !other.is_team)) return false;
    return !is_teammate(other.thread) || other.meetings >= fibers[current].meetings;
}

std::pair<char* const, Region>* region_of(char* address, size_t bytes) {
    auto found = regions.upper_bound(address);
    if (found == regions.begin()) return nullptr;
    --found;
    return address + bytes <= found->first + found->second.bytes ? &*found : nullptr;
}

void check(void* pointer, size_t bytes, bool is_write) {
    char* address = static_cast<char*>(pointer);
    if (current == NOBODY || size_t(address - stacks - current * STACK_BYTES) < STACK_BYTES) return;
    if (pointer == &threadIdx || pointer == &blockIdx || pointer == &blockDim || pointer == &launch_shared) return;
    auto* found = region_of(address, bytes);
    if (!found) return fail(is_write ? "out-of-bounds write" : "out-of-bounds read");
    if (uintptr_t(address) % bytes) return fail("misaligned access");
    auto& [start, region] = *found;
    if (!region.grain || bytes < region.grain) {
        std::vector<Cell> finer(region.bytes / bytes);
        for (size_t n = 0; region.grain && n < region.cells.size() * (region.grain / bytes); n++)
            finer[n] = region.cells[n * bytes / region.grain];
        region.cells.swap(finer), region.grain = bytes;
    }
    for (size_t at = address - start; at < address - start + bytes; at += region.grain) {
        Cell& cell = region.cells[at / region.grain];
        Access own{launch, int(blockIdx.x), barriers, fibers[current].meetings, short(current), false};
        if (is_unordered(cell.write) || (is_write && is_unordered(cell.read)))
            fail(region.is_shared ? "race on shared memory" : "race on global memory");
        if (is_write) {
            cell.write = own;
            continue;
        }
        if (region.is_shared && start != launch_shared && cell.write.launch != launch)
            fail("read of unwritten shared memory");
        if (is_unordered(cell.read)) {
            if (cell.read.block != own.block) own.block = SEVERAL;
            else if (is_teammate(cell.read.thread)) own.is_team = true;
            else own.thread = SEVERAL;
        }
        cell.read = own;
    }
}

// Filled with NaN, and with a margin so that a stray access does not land in a neighbour.
char* allocate(size_t bytes, bool is_shared) {
    char* address = static_cast<char*>(aligned_alloc(256, (bytes + 2 * MARGIN + 255) / 256 * 256)) + MARGIN;
    regions[address] = {bytes, is_shared, {}};
    return static_cast<char*>(memset(address, 0xff, bytes));
}

void release(char* address) {
    regions.erase(address);
    free(address - MARGIN);
}

// Runs a warp until each of its threads is at the block's barrier or is done. One team runs far
// ahead of the next, as it may.
bool run_warp(int first, int end) {
    for (int t = first; t < end; t++) {
        if (fibers[t].state == READY) resume(t);
        while (!has_failed && fibers[t].state == IN_WARP) {
            unsigned mask = fibers[t].mask;
            for (unsigned rest = mask; rest; rest &= rest - 1) {
                int mate = first + __builtin_ctz(rest);
                if (mate < end && fibers[mate].state == READY) resume(mate);
                if (has_failed) return false;
                const Fiber& other = fibers[mate];
                if (mate >= end || other.state != IN_WARP || other.mask != mask || other.is_shuffling != fibers[t].is_shuffling)
                    return message = "a shuffle or a barrier without its whole team", false;
            }
            for (unsigned rest = mask; rest && !has_failed; rest &= rest - 1) resume(first + __builtin_ctz(rest));
        }
        if (has_failed) return false;
    }
    return true;
}

void wait_in_warp(unsigned mask, bool is_shuffling) {
    if (!(mask >> current % WARP & 1)) fail("a mask without its own thread");
    fibers[current].mask = mask, fibers[current].is_shuffling = is_shuffling;
    pause(IN_WARP);
}

bool run_block(int threads) {
    for (auto [id, address] : shared_arrays) {
        regions[address] = {regions[address].bytes, true, {}};
        memset(address, 0xff, regions[address].bytes);
    }
    for (int t = 0; t < threads; t++) resume(t), fibers[t].shuffles = fibers[t].meetings = fibers[t].team = 0;
    for (int waiting = 1; waiting; barriers++) {
        for (int first = 0; first < threads; first += WARP)
            if (!run_warp(first, std::min(first + WARP, threads))) return false;
        waiting = 0;
        for (int t = 0; t < threads; t++)
            if (fibers[t].state == AT_BARRIER) waiting++, fibers[t].state = READY;
        if (waiting && waiting != threads) return message = "a barrier without its whole block", false;
    }
    return true;
}

void start_fibers() {
    if (!stacks) stacks = static_cast<char*>(mmap(0, MAX_THREADS * STACK_BYTES, PROT_READ | PROT_WRITE,
                                                  MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
    for (int t = 0; t < MAX_THREADS; t++) start_fiber(t);
    current = NOBODY;
}

int refuse(Status status, const char* why) { return message = why, status; }

int spoil_captures(const char* why) {
    for (auto [_, graph] : captures) graph->is_spoiled = true;
    return refuse(NOT_IN_A_CAPTURE, why);
}

// Refused during a capture, unless the thread has asked for the relaxed mode.
bool is_unsafe() { return !captures.empty() && capture_mode != 2; }

int enqueue(void* stream, std::function<int()> work) {
    if (uintptr_t(stream) <= 1 && !captures.empty()) return spoil_captures("the default stream in a capture");
    if (!captures.count(stream)) return work();
    return captures[stream]->nodes.push_back(work), SUCCESS;
}

int run_grid(Function* function, unsigned blocks, unsigned threads, unsigned shared, void** values) {
    if (!stacks) start_fibers();
    launch_shared = shared ? shared_arrays[0] = allocate(shared, true) : nullptr;
    kernel = function->run, arguments = values, blockDim.x = threads, launch++;
    bool succeeded = true;
    for (blockIdx.x = 0; succeeded && blockIdx.x < blocks; blockIdx.x++) succeeded = run_block(threads);
    for (auto [id, address] : shared_arrays) release(address);
    shared_arrays.clear();
    if (succeeded) return SUCCESS;
    return has_failed = false, start_fibers(), FAULT;
}

int take_memory(char** address, size_t bytes) {
    if (!bytes) return refuse(INVALID, "an allocation of no bytes");
    if (memory_used + bytes > MEMORY_BYTES) return refuse(OUT_OF_MEMORY, "out of memory");
    return memory_used += bytes, *address = allocate(bytes, false), SUCCESS;
}

int give_back(char* address) {
    if (!regions.count(address)) return refuse(INVALID, "not an allocation");
    return memory_used -= regions[address].bytes, release(address), SUCCESS;
}

}  // namespace

#define IN_CONTEXT                   \
    std::lock_guard guard(lock);     \
    if (!contexts) return refuse(NO_CONTEXT, "no current context")

extern "C" {

// What kernels call

#define HOOKS(n)                                        \
    void __tsan_read##n(void* p) { check(p, n, false); } \
    void __tsan_write##n(void* p) { check(p, n, true); }
HOOKS(1) HOOKS(2) HOOKS(4) HOOKS(8) HOOKS(16)
void __tsan_read_range(void* p, size_t n) { for (size_t i = 0; i < n; i += 2) check((char*)p + i, 2, false); }
void __tsan_write_range(void* p, size_t n) { for (size_t i = 0; i < n; i += 2) check((char*)p + i, 2, true); }
void __tsan_init() {}

void __syncthreads() { pause(AT_BARRIER); }

void __syncwarp(unsigned mask) {
    wait_in_warp(mask, false);
    fibers[current].team = mask, fibers[current].meetings++;
}

// It orders no access to memory.
uint64_t mock_shuffle(unsigned mask, uint64_t bits, int distance) {
    if (!(mask >> (current ^ distance) % WARP & 1)) fail("a shuffle from outside its mask");
    int slot = fibers[current].shuffles++ % 2;
    fibers[current].offered[slot] = bits;
    wait_in_warp(mask, true);
    return fibers[current ^ distance].offered[slot];
}

void* mock_shared(int id, size_t bytes) {
    if (!shared_arrays.count(id)) shared_arrays[id] = allocate(bytes, true);
    size_t total = 0;
    for (auto [_, address] : shared_arrays) total += regions[address].bytes;
    if (total > 48 << 10) fail("more than 48 KB of static shared memory");
    return shared_arrays[id];
}

// What tests call

int mock_is_allocated(char* address, size_t bytes) {
    std::lock_guard guard(lock);
    return !bytes || region_of(address, bytes);
}
size_t mock_memory_used() { return memory_used; }
void* mock_last_stream() { return last_stream; }
int mock_enqueue(void* stream, int (*work)()) { IN_CONTEXT; return enqueue(stream, work); }
int mock_is_unsafe() { return is_unsafe(); }
int mock_downloads, mock_launches, mock_context_waits;
int mock_version = 13000, mock_has_pools = 1, mock_runs_kernels = 1;

// The driver's API

int cuInit(unsigned) { return SUCCESS; }
int cuGetErrorString(int, const char** text) { return *text = message.c_str(), SUCCESS; }
int cuDriverGetVersion(int* version) { return *version = mock_version, SUCCESS; }
int cuDeviceGetCount(int* count) { return *count = 2, SUCCESS; }
int cuDeviceGet(int* device, int number) { return *device = number, SUCCESS; }
int cuDeviceGetName(char* name, int length, int) { return strncpy(name, "Mock GPU", length), SUCCESS; }
int cuDeviceGetAttribute(int* value, int which, int) {
    return *value = which == 75 ? 9 : which == 115 ? mock_has_pools : 0, SUCCESS;
}
int cuDeviceTotalMem_v2(size_t* bytes, int) { return *bytes = MEMORY_BYTES, SUCCESS; }
int cuDevicePrimaryCtxRetain(void** context, int) { return *context = &regions, SUCCESS; }
int cuCtxPushCurrent_v2(void* context) { return context == &regions ? (contexts++, SUCCESS) : INVALID; }
int cuCtxGetId(void*, unsigned long long* id) { IN_CONTEXT; return *id = 7, SUCCESS; }
int cuCtxPopCurrent_v2(void**) { IN_CONTEXT; return contexts--, SUCCESS; }

int cuCtxSynchronize() {
    IN_CONTEXT;
    return captures.empty() ? (mock_context_waits++, SUCCESS) : spoil_captures("a wait in a capture");
}

// The default stream, and one that is not made with the flag 1, wait for each other.
int cuStreamSynchronize(void* stream) {
    IN_CONTEXT;
    if (captures.count(stream) || is_unsafe()) return spoil_captures("a wait in a capture");
    return mock_context_waits += uintptr_t(stream) <= 1, SUCCESS;
}

int cuStreamCreate(void** stream, unsigned flags) { IN_CONTEXT; return *stream = flags ? new char : (void*)1, SUCCESS; }
int cuStreamDestroy_v2(void* stream) { IN_CONTEXT; return delete static_cast<char*>(stream), SUCCESS; }
int cuThreadExchangeStreamCaptureMode(int* mode) { return std::swap(*mode, capture_mode), SUCCESS; }
int cuStreamIsCapturing(void* stream, int* status) { IN_CONTEXT; return *status = captures.count(stream), SUCCESS; }
int cuStreamBeginCapture_v2(void* stream, int) { IN_CONTEXT; return captures[stream] = new Graph, SUCCESS; }

int cuStreamEndCapture(void* stream, Graph** graph) {
    IN_CONTEXT;
    *graph = captures.at(stream), captures.erase(stream);
    return (*graph)->is_spoiled ? refuse(SPOILED_CAPTURE, "the capture was invalidated") : SUCCESS;
}

int cuGraphLaunch(Graph* graph, void*) {
    IN_CONTEXT;
    for (auto& node : graph->nodes)
        if (int status = node()) return status;
    return SUCCESS;
}

int cuMemPoolCreate(void** pool, const int* properties) {
    IN_CONTEXT;
    if (!mock_has_pools || properties[0] != 1 || properties[2] != 1) return refuse(INVALID, "no such pool");
    return *pool = &memory_used, SUCCESS;
}

int cuMemPoolSetAttribute(void*, int which, void*) { return which == 4 ? SUCCESS : INVALID; }

int cuMemAlloc_v2(char** address, size_t bytes) {
    IN_CONTEXT;
    return is_unsafe() ? spoil_captures("an allocation in a capture") : take_memory(address, bytes);
}

int cuMemFree_v2(char* address) {
    IN_CONTEXT;
    return is_unsafe() ? spoil_captures("a release in a capture") : give_back(address);
}

// What a graph allocates stays its own.
int cuMemAllocAsync(char** address, size_t bytes, void* stream) {
    IN_CONTEXT;
    return captures.count(stream) ? take_memory(address, bytes) : cuMemAlloc_v2(address, bytes);
}

int cuMemAllocFromPoolAsync(char** address, size_t bytes, void* pool, void* stream) {
    return pool == &memory_used ? cuMemAllocAsync(address, bytes, stream) : INVALID;
}

int cuMemFreeAsync(char* address, void* stream) {
    IN_CONTEXT;
    return captures.count(stream) ? SUCCESS : cuMemFree_v2(address);
}

int cuMemsetD8Async(char* target, unsigned char value, size_t bytes, void* stream) {
    IN_CONTEXT;
    return enqueue(stream, [=]() -> int {
        if (!region_of(target, bytes)) return refuse(INVALID, "a fill out of bounds");
        return memset(target, value, bytes), SUCCESS;
    });
}

int cuMemcpyHtoDAsync_v2(char* target, void* source, size_t bytes, void* stream) {
    IN_CONTEXT;
    if (captures.count(stream)) return spoil_captures("a graph would read the host's memory later");
    if (!region_of(target, bytes)) return refuse(INVALID, "a copy out of bounds");
    return enqueue(stream, [=] { return memcpy(target, source, bytes), SUCCESS; });
}

int cuMemcpyDtoDAsync_v2(char* target, char* source, size_t bytes, void* stream) {
    IN_CONTEXT;
    return enqueue(stream, [=]() -> int {
        if (bytes && (!region_of(target, bytes) || !region_of(source, bytes))) return refuse(INVALID, "a copy out of bounds");
        return memcpy(target, source, bytes), SUCCESS;
    });
}

int cuMemcpyDtoHAsync_v2(void* target, char* source, size_t bytes, void* stream) {
    IN_CONTEXT;
    if (captures.count(stream)) return spoil_captures("a graph would write the host's memory later");
    if (!region_of(source, bytes)) return refuse(INVALID, "a copy out of bounds");
    return enqueue(stream, [=] { return mock_downloads++, memcpy(target, source, bytes), SUCCESS; });
}

// An image is "MOCKCUBN", a length, and a shared library of that length.
int cuModuleLoadData(void** module, const char* image) {
    IN_CONTEXT;
    if (is_unsafe()) return spoil_captures("a module is loaded in a capture");
    if (memcmp(image, "MOCKCUBN", 8)) return refuse(BAD_IMAGE, "not an image for the mock");
    std::string path = std::string(getenv("TMPDIR") ? getenv("TMPDIR") : "/tmp") + "/mock-cubin-XXXXXX";
    int file = mkstemp(path.data());
    size_t bytes;
    memcpy(&bytes, image + 8, 8);
    *module = size_t(write(file, image + 16, bytes)) == bytes ? dlopen(path.c_str(), RTLD_NOW) : nullptr;
    close(file), unlink(path.c_str());
    return *module ? (loaded.insert(*module), SUCCESS) : refuse(BAD_IMAGE, dlerror());
}

// Its code stays, so that no later module takes its handle.
int cuModuleUnload(void* module) {
    IN_CONTEXT;
    return is_unsafe() ? spoil_captures("a release in a capture") : !loaded.erase(module);
}

int cuModuleGetFunction(Function** function, void* module, const char* name) {
    IN_CONTEXT;
    *function = static_cast<Function*>(dlsym(module, (std::string("function_") + name).c_str()));
    return *function ? (modules_of_functions[*function] = module, SUCCESS) : refuse(INVALID, "no such kernel");
}

int cuFuncSetAttribute(Function* function, int which, int value) {
    IN_CONTEXT;
    return which == 8 && value <= 227 << 10 ? (shared_limits[function] = value, SUCCESS) : INVALID;
}

int cuLaunchKernel(Function* function, unsigned blocks, unsigned gy, unsigned gz, unsigned threads,
                   unsigned by, unsigned bz, unsigned shared, void* stream, char** values, void**) {
    IN_CONTEXT;
    if (!blocks || blocks >> 31 || !threads || threads > MAX_THREADS || gy * gz * by * bz != 1)
        return refuse(INVALID, "an invalid launch");
    if (shared > 48 << 10 && shared > shared_limits[function]) return refuse(INVALID, "too much shared memory");
    last_stream = stream, mock_launches++;
    if (!mock_runs_kernels) return SUCCESS;
    std::vector<std::vector<char>> copies;
    for (int n = 0; function->sizes[n]; n++) copies.emplace_back(values[n], values[n] + function->sizes[n]);
    void* module = modules_of_functions[function];
    return enqueue(stream, [=]() mutable -> int {
        if (!loaded.count(module)) return refuse(INVALID, "a kernel whose module was unloaded");
        std::vector<void*> pointers;
        for (auto& copy : copies) pointers.push_back(copy.data());
        return run_grid(function, blocks, threads, shared, pointers.data());
    });
}
}
