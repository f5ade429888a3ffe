// What Python is too slow for in the PyTorch benchmarks, and a backend that does nothing.
#include <torch/library.h>

#include <atomic>
#include <chrono>
#include <thread>
#include <torch/csrc/distributed/c10d/ProcessGroup.hpp>

namespace {

struct alignas(128) Line {
    std::atomic<long> value;

    bool has_reached(long least) const { return value.load(std::memory_order_acquire) >= least; }
    void set(long to) { value.store(to, std::memory_order_release); }
    void await(long least) const {
        for (int spins = 0; !has_reached(least); spins++)
            if (spins > 10000) std::this_thread::yield();
    }
};

// Shared by the two ranks, so that they synchronise through none of the contenders.
struct Counters {
    Line ball, arrived[2];
} *counters;
int rank;
long barriers;

// The least that two ranks can do to hear from each other.
void exchange() {
    counters->arrived[rank].set(++barriers);
    counters->arrived[1 - rank].await(barriers);
}

// A backend that moves no data. Its calls return no `Work`, which is the least that PyTorch allows.
struct Nothing : c10d::Backend {
    using Tensors = std::vector<at::Tensor>;
    using Work = c10::intrusive_ptr<c10d::Work>;

    const bool exchanges;

    Nothing(bool exchanges) : Backend(::rank, 2), exchanges(exchanges) {}
    const std::string getBackendName() const override { return "nothing"; }

    Work call() const {
        if (exchanges) exchange();
        return {};
    }
    Work allreduce(Tensors &, const c10d::AllreduceOptions &) override { return call(); }
    Work broadcast(Tensors &, const c10d::BroadcastOptions &) override { return call(); }
    Work all_gather_single(at::Tensor &, at::Tensor &, const c10d::AllgatherOptions &) override {
        return call();
    }
    Work reduce_scatter_single(at::Tensor &, at::Tensor &,
                               const c10d::ReduceScatterOptions &) override {
        return call();
    }
};

void do_nothing(c10::intrusive_ptr<c10d::ProcessGroup> group, bool exchanges) {
    const auto backend = c10::make_intrusive<Nothing>(exchanges);
    group->setBackend(c10::kCPU, c10d::ProcessGroup::CUSTOM, backend);
}

}  // namespace

TORCH_LIBRARY(harness, library) { library.def("do_nothing", do_nothing); }

extern "C" C10_EXPORT void attach(void *shared_page, int own_rank) {
    counters = static_cast<Counters *>(shared_page);
    rank = own_rank;
}

// An early rank sleeps, since Gloo's threads may need its core to finish the other rank's call.
// Then both spin, so that they leave together.
extern "C" C10_EXPORT void barrier() {
    counters->arrived[rank].set(++barriers);
    for (int spins = 0; !counters->arrived[1 - rank].has_reached(barriers); spins++)
        if (spins > 100000) std::this_thread::sleep_for(std::chrono::microseconds(20));
    exchange();
}

// The nanoseconds in which a cache line crosses between the ranks' cores.
extern "C" C10_EXPORT int line_latency() {
    constexpr int TRIPS = 100;
    static long hits;
    barrier();
    const auto start = std::chrono::steady_clock::now();
    for (int trip = 0; trip < TRIPS; trip++, hits += 2) {
        counters->ball.await(hits + rank);
        counters->ball.set(hits + rank + 1);
    }
    return (std::chrono::steady_clock::now() - start) / std::chrono::nanoseconds(2 * TRIPS);
}
