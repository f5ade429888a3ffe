// The gathers by which an inference server's data-parallel schedulers keep in step.
//
// Usage: scheduler MASTER_ADDRESS PORT RANK SIZE MASTER_RANK

#include <algorithm>
#include <iostream>
#include <thread>

#include <torch/types.h>

#include <oxccl/process_group.hpp>

using oxccl::ProcessGroup;

static std::vector<torch::Tensor> Gather(const ProcessGroup &group, torch::Tensor own) {
    return group.AllGather({std::move(own)})[0];
}

// One round of prefill. Returns the tokens that all ranks have scheduled.
static int64_t Schedule(int64_t round) {
    const ProcessGroup &group = ProcessGroup::GetInstance();
    const int64_t rank = group.Rank(), waiting = (round + rank) % 5;

    // Before: who has work, and so how large may a batch be?
    int64_t batch = 0;
    for (const auto &load : Gather(group, torch::tensor({round, waiting, rank}))) {
        TORCH_CHECK(load[0].item<int64_t>() == round, "a rank is in another round");
        batch = std::max(batch, load[1].item<int64_t>());
    }
    batch = std::min(waiting, batch - 1);

    // After: each rank's batch, and then its lengths, padded to the largest.
    int64_t largest = 1;
    for (const auto &info : Gather(group, torch::tensor({batch, round}))) {
        largest = std::max(largest, info[0].item<int64_t>());
    }
    auto lengths = torch::full({largest}, -1, torch::kInt64);
    lengths.slice(0, 0, std::max<int64_t>(batch, 0)).fill_(10 * (rank + 1));
    return torch::stack(Gather(group, lengths)).clamp_min(0).sum().item<int64_t>();
}

int main(int argc, char **argv) try {
    if (argc != 6) {
        std::cerr << "usage: " << argv[0] << " MASTER_ADDRESS PORT RANK SIZE MASTER_RANK\n";
        return 2;
    }
    const int port = std::stoi(argv[2]), rank = std::stoi(argv[3]), size = std::stoi(argv[4]);
    const bool isMaster = rank == std::stoi(argv[5]);
    const ProcessGroup &group = ProcessGroup::GetInstance(argv[1], port, "", rank, size, isMaster);

    // The master decides how long to run.
    const auto rounds = torch::tensor({isMaster ? 100 : 0});
    group.BroadCast({rounds});

    // The decode thread keeps no order with the scheduler, so it has a group of its own. The port
    // is free again once all ranks have joined.
    const ProcessGroup decode(argv[1], port, "", rank, size, isMaster);
    int64_t quota = 0, tokens = 0;
    std::thread quotas([&] {
        for (int step = 0; step < 1000; step++) {
            for (const auto &own : Gather(decode, torch::tensor({step, rank, 0, 1}, torch::kInt32))) {
                quota += own.data_ptr<int32_t>()[1];
            }
        }
    });
    for (int64_t round = 0; round < rounds.item<int64_t>(); round++) {
        tokens += Schedule(round);
    }
    quotas.join();
    std::cout << "rank " << rank << ": " << tokens << " tokens, quota " << quota << "\n";
} catch (const oxccl::Error &error) {
    std::cerr << error.what() << "\n";
    return 1;
}
