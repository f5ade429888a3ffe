// What Python is too slow for in the PyTorch benchmarks, and a backend that does nothing.
#include <sched.h>
#include <torch/library.h>

#include <atomic>
#include <chrono>
#include <torch/csrc/distributed/c10d/ProcessGroup.hpp>

namespace {

// The least that PyTorch lets a blocking call do: it returns no `Work`.
struct Nothing : c10d::Backend {
    using Backend::Backend;
    using Tensors = std::vector<at::Tensor>;
    using Work = c10::intrusive_ptr<c10d::Work>;

    const std::string getBackendName() const override { return "nothing"; }
    Work allreduce(Tensors &, const c10d::AllreduceOptions &) override { return {}; }
    Work broadcast(Tensors &, const c10d::BroadcastOptions &) override { return {}; }
    Work all_gather_single(at::Tensor &, at::Tensor &, const c10d::AllgatherOptions &) override {
        return {};
    }
    Work reduce_scatter_single(at::Tensor &, at::Tensor &,
                               const c10d::ReduceScatterOptions &) override {
        return {};
    }
};

void do_nothing(c10::intrusive_ptr<c10d::ProcessGroup> group) {
    auto backend = c10::make_intrusive<Nothing>(group->getRank(), group->getSize());
    group->setBackend(c10::kCPU, c10d::ProcessGroup::CUSTOM, backend);
}

struct alignas(128) Line {
    std::atomic<long> value;

    // Gloo's threads may still need this core, to finish the other rank's call.
    void await(long least) const {
        for (int spins = 0; value.load(std::memory_order_acquire) < least; spins++)
            if (spins > 10000) sched_yield();
    }
    void set(long to) { value.store(to, std::memory_order_release); }
};

}  // namespace

TORCH_LIBRARY(harness, library) { library.def("do_nothing", do_nothing); }

// Shared by the two ranks, so that they synchronise through none of the contenders.
struct Counters {
    Line ball, arrived[2];
};

extern "C" void barrier(Counters *counters, int rank) {
    static long passed;
    counters->arrived[rank].set(++passed);
    counters->arrived[1 - rank].await(passed);
}

// The nanoseconds in which a cache line crosses between the ranks' cores.
extern "C" int line_latency(Counters *counters, int rank) {
    constexpr int TRIPS = 100;
    static long hits;
    barrier(counters, rank);
    barrier(counters, rank);
    auto start = std::chrono::steady_clock::now();
    for (int trip = 0; trip < TRIPS; trip++, hits += 2) {
        counters->ball.await(hits + rank);
        counters->ball.set(hits + rank + 1);
    }
    return (std::chrono::steady_clock::now() - start) / std::chrono::nanoseconds(2 * TRIPS);
}
