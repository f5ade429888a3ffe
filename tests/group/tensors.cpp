// One of three ranks of the C++ header, whose master is rank 2. Usage: tensors ADDRESS PORT RANK

#include <iostream>

#include <ATen/ops/arange.h>
#include <ATen/ops/full.h>

#include <oxccl/process_group.hpp>

using oxccl::ProcessGroup;

template <typename Call> static void Refused(Call call, const std::string &words) {
    try {
        call();
    } catch (const oxccl::Error &error) {
        const bool hasWords = std::string(error.what()).find(words) != std::string::npos;
        TORCH_CHECK(error.status == OXCCL_INVALID_ARGUMENT && hasWords, error.what());
        return;
    }
    TORCH_CHECK(false, "not refused: ", words);
}

// Distinct on every rank and at every position.
static at::Tensor Input(int rank, int index, at::ScalarType type = at::kLong) {
    return at::arange(6).add(10 * index + 30 * rank).view({2, 3}).to(type);
}

static void Gathers(const ProcessGroup &group) {
    for (const auto type : {at::kLong, at::kBFloat16, at::kBool, at::kComplexFloat}) {
        const int rank = group.Rank();
        const auto lists = group.AllGather({Input(rank, 0, type).t(), Input(rank, 1, type).t()});
        TORCH_CHECK(lists.size() == 2 && lists[0].size() == 6 && lists[1].size() == 6);
        for (int entry = 0; entry < 6; entry++) {
            TORCH_CHECK(lists[0][entry].equal(Input(entry / 2, entry % 2, type).t()));
            lists[0][entry].zero_();
            TORCH_CHECK(lists[1][entry].equal(Input(entry / 2, entry % 2, type).t()));
        }
    }
    TORCH_CHECK(group.AllGather({at::empty({0, 2})})[0][2].size(1) == 2);
}

static void Reductions(const ProcessGroup &group) {
    using Op = c10d::ReduceOp;
    const std::pair<Op::RedOpType, int> results[] = {
        {Op::SUM, 18}, {Op::PRODUCT, 210}, {Op::MIN, 5},  {Op::MAX, 7},
        {Op::AVG, 6},  {Op::BAND, 4},      {Op::BOR, 7}, {Op::BXOR, 4}};
    for (const auto &[op, result] : results) {
        c10d::AllreduceOptions options;
        options.reduceOp = op;
        const auto value = at::full({}, 5 + group.Rank(), op == Op::AVG ? at::kHalf : at::kInt);
        group.AllReduce({value}, options);
        TORCH_CHECK(value.item<int>() == result, "operator ", static_cast<int>(op));
    }

    // Every second element of each, whose gaps stay as they were.
    const auto first = Input(group.Rank(), 0).view(6), second = Input(group.Rank(), 1).view(6);
    group.AllReduce({first.slice(0, 0, 6, 2), second.slice(0, 0, 6, 2)});
    for (int index = 0; index < 6; index++) {
        const int sum = 6 * index + 210, own = index + 30 * group.Rank();
        TORCH_CHECK(first[index].item<int>() == (index % 2 ? own : sum));
        TORCH_CHECK(second[index].item<int>() == (index % 2 ? own + 10 : sum));
    }
}

int main(int, char **argv) {
    const int port = std::stoi(argv[2]), rank = std::stoi(argv[3]);
    Refused([] { ProcessGroup::GetInstance(); }, "has not been joined");
    const auto &group = ProcessGroup::GetInstance(argv[1], port, "127.0.0.1", rank, 3, rank == 2);
    TORCH_CHECK(&ProcessGroup::GetInstance("ignored", 1, "", 7, 9, true) == &group);

    Refused([&] { group.AllGather({}); }, "at least one");
    Refused([&] { group.AllGather({Input(0, 0), Input(0, 0).t()}); }, "[3, 2]");
    Refused([&] { group.AllReduce({Input(0, 0), Input(0, 0, at::kDouble)}); }, "double");
    Refused([&] { group.AllReduce({Input(0, 0, at::kComplexFloat)}); }, "cannot be reduced");
    Refused([&] { group.BroadCast({at::Tensor()}); }, "dense");
    Refused([&] { group.BroadCast({at::empty({2}, at::kMeta)}); }, "CPU");
    Refused([&] { group.BroadCast({at::full({1}, 0).expand({4})}); }, "share memory");

    Gathers(group);
    Reductions(group);
    const std::vector<at::Tensor> tensors{Input(rank, 0).t(), Input(rank, 1).t().contiguous()};
    group.BroadCast(tensors);
    TORCH_CHECK(tensors[0].equal(Input(2, 0).t()) && tensors[1].equal(tensors[0]));

    struct Node {
        std::string hostIp;
    };
    const std::vector<Node> nodes{{"10.0.0.1"}, {"fd00::2"}};
    TORCH_CHECK(ProcessGroup::GetLocalHostIP(nodes, {"10.0.0.9", "fd00::2"}) == "fd00::2");
    std::vector<std::string> own{"10.0.0.1"};
    TORCH_CHECK(oxccl::GetLocalHostIP(nodes, own) == "10.0.0.1");
    Refused([&] { ProcessGroup::GetLocalHostIP(nodes, {"10.0.0.9"}); }, "10.0.0.9");

    try {
        const auto type = rank == 1 ? at::kFloat8_e5m2 : at::kFloat8_e5m2fnuz;
        group.AllGather({at::empty({4}, type)});
        return 1;
    } catch (const oxccl::Error &error) {
        TORCH_CHECK(std::string(error.what()).find("fp8e5m2fnuz") != std::string::npos);
    }
    std::cout << "passed\n";
}
