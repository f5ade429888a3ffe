// oxccl's process group on torch::Tensor, with the methods of MindIE's ProcessGroup.
//
// All of it is inline, so it is built with the program's own libtorch. Link with -loxccl_group.

#ifndef OXCCL_PROCESS_GROUP_HPP
#define OXCCL_PROCESS_GROUP_HPP

#include <ATen/MemoryOverlap.h>
#include <ATen/core/Tensor.h>
#include <ATen/ops/empty.h>
#include <c10/core/GradMode.h>
#include <c10/util/SmallVector.h>
#include <c10/util/StringUtil.h>
#include <torch/csrc/distributed/c10d/Types.hpp>

#include <cstring>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "process_group.h"

namespace oxccl {

/// What every method throws.
class Error : public std::runtime_error {
public:
    Error(oxccl_status status, const std::string &message, int rank = -1)
        : std::runtime_error(message), status(status), rank(rank) {}

    oxccl_status status;
    /// The rank at fault, or -1.
    int rank;
};

/// Calls block, and those of several threads take turns. Tensors are on the CPU, with any strides.
class ProcessGroup {
public:
    /// The process's own group. Only the arguments of the first call that succeeds count.
    static ProcessGroup &GetInstance(const std::string &masterAddr = "", uint16_t masterPort = 0,
                                     const std::string &localAddr = "", int rank = 0,
                                     int worldSize = 0, bool isMaster = false,
                                     int timeoutInSeconds = 120) {
        const oxccl_group_options options{masterAddr.c_str(), localAddr.c_str(), masterPort, rank,
                                          worldSize, isMaster, timeoutInSeconds};
        const bool isBare = masterAddr.empty() && worldSize == 0;
        oxccl_group *group = nullptr;
        Check(oxccl_group_instance(isBare ? nullptr : &options, &group));
        // Never destroyed, since other threads may be in calls when the process exits.
        static ProcessGroup &instance = *new ProcessGroup(group);
        return instance;
    }

    /// Joins another group, at a port of its own: one for each thread, say.
    ProcessGroup(const std::string &masterAddr, uint16_t masterPort, const std::string &localAddr,
                 int rank, int worldSize, bool isMaster, int timeoutInSeconds = 120) {
        const oxccl_group_options options{masterAddr.c_str(), localAddr.c_str(), masterPort, rank,
                                          worldSize, isMaster, timeoutInSeconds};
        Check(oxccl_group_create(&options, &group_));
    }

    ProcessGroup(const ProcessGroup &) = delete;
    ProcessGroup &operator=(const ProcessGroup &) = delete;
    ~ProcessGroup() { oxccl_group_destroy(group_); }

    /// Gives k equal lists for k inputs. Entry r * k + j of each is input j of rank r.
    std::vector<std::vector<at::Tensor>> AllGather(const std::vector<at::Tensor> &inputs) const {
        const List list(inputs, false);
        const size_t k = inputs.size(), entries = k * Size(), bytes = inputs[0].nbytes();
        c10::SmallVector<char, 1024> all;
        all.resize_for_overwrite(entries * bytes);
        Check(oxccl_group_all_gather(group_, list.data.data(), k, list.count, list.type, all.data()));
        std::vector<std::vector<at::Tensor>> outputs(k);
        for (auto &output : outputs) {
            output.reserve(entries);
            for (size_t entry = 0; entry < entries; entry++) {
                output.push_back(at::empty(inputs[0].sizes(), inputs[0].options()));
                if (bytes > 0) {
                    std::memcpy(output.back().data_ptr(), all.data() + entry * bytes, bytes);
                }
            }
        }
        return outputs;
    }

    /// Replaces each tensor with the reduction of all tensors of all ranks. Of the options, only
    /// the operator counts.
    void AllReduce(const std::vector<at::Tensor> &tensors,
                   const c10d::AllreduceOptions &options = {}) const {
        const List list(tensors, true);
        if (!DataType(tensors[0].scalar_type())) {
            Refuse("tensors of ", tensors[0].scalar_type(), " cannot be reduced");
        }
        Check(oxccl_group_all_reduce(group_, list.data.data(), tensors.size(), list.count,
                                     list.type, Operator(options.reduceOp)));
        list.WriteBack(tensors);
    }

    /// Replaces each tensor with the master's first.
    void BroadCast(const std::vector<at::Tensor> &tensors) const {
        const List list(tensors, true);
        Check(oxccl_group_broadcast(group_, list.data.data(), tensors.size(), list.count, list.type));
        list.WriteBack(tensors);
    }

    /// The first node's `hostIp` that is among `hostIps`, the addresses of this host.
    template <typename NodeInfo>
    static std::string GetLocalHostIP(const std::vector<NodeInfo> &nodeInfos,
                                      const std::vector<std::string> &hostIps) {
        std::vector<const char *> nodes, own;
        for (const auto &node : nodeInfos) {
            nodes.push_back(node.hostIp.c_str());
        }
        for (const auto &address : hostIps) {
            own.push_back(address.c_str());
        }
        size_t index = 0;
        Check(oxccl_local_host_ip(nodes.data(), nodes.size(), own.data(), own.size(), &index));
        return nodes[index];
    }

    int Rank() const { return oxccl_group_rank(group_); }
    int Size() const { return oxccl_group_size(group_); }
    int Master() const { return oxccl_group_master(group_); }

    /// Fails the group on every rank, and ends the call that another thread is in.
    void Abort(const std::string &reason) const { Check(oxccl_group_abort(group_, reason.c_str())); }

    /// Leaves the group, and throws a mismatch that no call has. Later calls fail.
    void Close() const { Check(oxccl_group_close(group_)); }

    /// Which ranks have reached which call.
    std::string FlightRecord() const {
        const char *table = nullptr;
        Check(oxccl_group_flight_record(group_, &table));
        return table;
    }

private:
    /// A call's tensors, as the C library takes them.
    struct List {
        List(const std::vector<at::Tensor> &tensors, bool isWritten) {
            if (tensors.empty()) {
                Refuse("a call needs at least one tensor");
            }
            for (const at::Tensor &tensor : tensors) {
                const size_t index = data.size();
                if (!tensor.defined() || !tensor.is_cpu() || tensor.layout() != at::kStrided ||
                    tensor.is_quantized() || tensor.is_nested()) {
                    Refuse("tensor ", index, " is not a dense tensor on the CPU");
                }
                if (tensor.sizes() != tensors[0].sizes() || tensor.dtype() != tensors[0].dtype()) {
                    Refuse("tensors differ in shape or type: tensor 0 is ", tensors[0].dtype(),
                           tensors[0].sizes(), ", tensor ", index, " ", tensor.dtype(),
                           tensor.sizes());
                }
                if (tensor.is_contiguous() && !tensor.is_conj() && !tensor.is_neg()) {
                    data.push_back(tensor.data_ptr());
                } else if (isWritten && at::has_internal_overlap(tensor) == at::MemOverlap::Yes) {
                    Refuse("tensor ", index, " cannot be written, as its elements share memory");
                } else {
                    copies.emplace_back(index, tensor.clone(at::MemoryFormat::Contiguous));
                    data.push_back(copies.back().second.data_ptr());
                }
            }
            const auto known = MovedType(tensors[0].scalar_type());
            type = known.value_or(OXCCL_UINT8);
            count = known ? tensors[0].numel() : tensors[0].nbytes();
        }

        void WriteBack(const std::vector<at::Tensor> &tensors) const {
            for (const auto &[index, copy] : copies) {
                const c10::NoGradGuard untracked;
                tensors[index].copy_(copy);
            }
        }

        c10::SmallVector<void *, 4> data;
        /// Stand-ins for the tensors whose values do not lie in order in memory.
        std::vector<std::pair<size_t, at::Tensor>> copies;
        oxccl_data_type type;
        size_t count;
    };

    explicit ProcessGroup(oxccl_group *group) : group_(group) {}

    static void Check(oxccl_status status) {
        if (status != OXCCL_SUCCESS) {
            throw Error(status, oxccl_last_error(), oxccl_last_error_rank());
        }
    }

    template <typename... Parts> [[noreturn]] static void Refuse(const Parts &...parts) {
        throw Error(OXCCL_INVALID_ARGUMENT, c10::str(parts...));
    }

    /// Nothing for a type that is moved as bytes. Those that some versions of libtorch lack are
    /// found by name.
    static std::optional<oxccl_data_type> MovedType(at::ScalarType type) {
        static constexpr std::pair<std::string_view, oxccl_data_type> named[] = {
            {"UInt16", OXCCL_UINT16},           {"ComplexHalf", OXCCL_COMPLEX32},
            {"UInt32", OXCCL_UINT32},           {"ComplexFloat", OXCCL_COMPLEX64},
            {"UInt64", OXCCL_UINT64},           {"ComplexDouble", OXCCL_COMPLEX128},
            {"Float8_e4m3fn", OXCCL_FP8E4M3},   {"Float8_e4m3fnuz", OXCCL_FP8E4M3FNUZ},
            {"Float8_e5m2", OXCCL_FP8E5M2},     {"Float8_e5m2fnuz", OXCCL_FP8E5M2FNUZ},
            {"Float8_e8m0fnu", OXCCL_FP8E8M0}};
        if (const auto reducible = DataType(type)) {
            return reducible;
        }
        for (const auto &[name, known] : named) {
            if (name == c10::toString(type)) {
                return known;
            }
        }
        return std::nullopt;
    }

    /// Nothing for a type that is only moved.
    static std::optional<oxccl_data_type> DataType(at::ScalarType type) {
        switch (type) {
        case at::kChar: return OXCCL_INT8;
        case at::kShort: return OXCCL_INT16;
        case at::kInt: return OXCCL_INT32;
        case at::kLong: return OXCCL_INT64;
        case at::kByte: return OXCCL_UINT8;
        case at::kHalf: return OXCCL_FP16;
        case at::kBFloat16: return OXCCL_BF16;
        case at::kFloat: return OXCCL_FP32;
        case at::kDouble: return OXCCL_FP64;
        case at::kBool: return OXCCL_BOOL;
        default: return std::nullopt;
        }
    }

    static oxccl_reduce_op Operator(c10d::ReduceOp::RedOpType op) {
        switch (op) {
        case c10d::ReduceOp::SUM: return OXCCL_SUM;
        case c10d::ReduceOp::PRODUCT: return OXCCL_PROD;
        case c10d::ReduceOp::MAX: return OXCCL_MAX;
        case c10d::ReduceOp::MIN: return OXCCL_MIN;
        case c10d::ReduceOp::AVG: return OXCCL_AVG;
        case c10d::ReduceOp::BAND: return OXCCL_BIT_AND;
        case c10d::ReduceOp::BOR: return OXCCL_BIT_OR;
        case c10d::ReduceOp::BXOR: return OXCCL_BIT_XOR;
        default: Refuse("reduce op ", static_cast<int>(op), " is not supported");
        }
    }

    oxccl_group *group_ = nullptr;
};

/// `ProcessGroup::GetLocalHostIP` as a free function, which is how MindIE declares it.
template <typename NodeInfo>
std::string GetLocalHostIP(const std::vector<NodeInfo> &nodeInfos,
                           const std::vector<std::string> &hostIps) {
    return ProcessGroup::GetLocalHostIP(nodeInfos, hostIps);
}

} // namespace oxccl

#endif
