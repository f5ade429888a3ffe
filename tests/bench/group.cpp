// Times ProcessGroup beside Gloo, in the same processes and in alternating rounds. group.py loads
// this once Gloo is up, since libtorch has no headers to start it with. No Python is timed.

#include <algorithm>
#include <chrono>
#include <functional>

#include <ATen/ops/empty_like.h>
#include <ATen/ops/full.h>
#include <torch/csrc/distributed/c10d/GroupRegistry.hpp>

#include <oxccl/process_group.hpp>

using Tensors = std::vector<at::Tensor>;

// Fills `micros` with the time of each call: Gloo's `rounds * calls`, and then oxccl's.
extern "C" void compare(const char *name, int port, bool gathers, int rounds, int calls,
                        double *micros) {
    const auto gloo = c10d::resolve_process_group(name)->getBackend(c10::DeviceType::CPU);
    const int rank = gloo->getRank(), size = gloo->getSize();
    const oxccl::ProcessGroup ours("127.0.0.1", port, "", rank, size, rank == size - 1);

    Tensors own{at::full({gathers ? 3 : 1}, 0, at::kLong)};
    // Both gathers make the tensors that they return.
    const std::function<Tensors()> contenders[2] = {
        [&] {
            if (!gathers) {
                gloo->allreduce(own)->wait();
                return own;
            }
            std::vector<Tensors> outputs(1);
            for (int peer = 0; peer < size; peer++) {
                outputs[0].push_back(at::empty_like(own[0]));
            }
            gloo->allgather(outputs, own)->wait();
            return std::move(outputs[0]);
        },
        [&] {
            if (!gathers) {
                ours.AllReduce(own);
                return own;
            }
            return std::move(ours.AllGather(own)[0]);
        },
    };

    constexpr int WARM_UP = 20;
    int64_t *const values = own[0].data_ptr<int64_t>();
    for (int round = 0; round < rounds; round++) {
        for (int contender = 0; contender < 2; contender++) {
            for (int call = -WARM_UP; call < calls; call++) {
                std::fill_n(values, own[0].numel(), call + rank);
                const auto start = std::chrono::steady_clock::now();
                const Tensors results = contenders[contender]();
                const std::chrono::duration<double, std::micro> time =
                    std::chrono::steady_clock::now() - start;
                for (int entry = 0; entry < (gathers ? size : 1); entry++) {
                    const int right = gathers ? call + entry : size * call + size * (size - 1) / 2;
                    TORCH_CHECK(results.at(entry).data_ptr<int64_t>()[gathers ? 2 : 0] == right);
                }
                if (call >= 0) {
                    micros[(contender * rounds + round) * calls + call] = time.count();
                }
            }
        }
    }
}
