// The rare calls that take several steps: those on tensors that overlap, and Gloo's old forms in
// which a rank brings several tensors. These touch the tensors here, so they first wait for the
// collectives before them.

#pragma once

#include <ATen/EmptyTensor.h>

#include "sparse.hpp"

namespace oxccl {

// Whether tensors of two different calls may share memory.
inline bool overlap(const std::vector<Call>& calls) {
    std::vector<std::tuple<const char*, const char*, const Call*>> spans;
    for (const Call& call : calls) {
        for (const at::Tensor& tensor : {call.input.tensors[0], call.output.tensors[0]}) {
            if (!tensor.has_storage() || tensor.is_nested() || tensor.numel() == 0) continue;
            const size_t unit = tensor.itemsize();
            const char* start =
                static_cast<const char*>(tensor.storage().data()) + tensor.storage_offset() * unit;
            const size_t bytes =
                at::detail::computeStorageNbytes(tensor.sizes(), tensor.strides(), unit);
            spans.emplace_back(start, start + bytes, &call);
        }
    }
    std::sort(spans.begin(), spans.end());
    const char* reach = nullptr;
    const Call* furthest = nullptr;
    for (const auto& [start, end, call] : spans) {
        if (start < reach && call != furthest) return true;
        if (end > reach) std::tie(reach, furthest) = std::pair(end, call);
    }
    return false;
}

// Makes the calls of a coalesced form. Collectives end in order, so the last stands for all.
inline Request make_all(const Group& group, std::vector<Call> calls, bool is_async) {
    // A wrong argument must leave the group as it was.
    for (const Call& call : calls) {
        if (calls.size() > 1 && !call.output.tensors[0].is_sparse()) group.validate(call);
    }
    // One call's result must not become another's input, as it would with tied parameters.
    std::vector<at::Tensor> copies(overlap(calls) ? calls.size() : 0);
    if (!copies.empty()) group.await_collectives();
    for (size_t index = 0; index < copies.size(); ++index) {
        const at::Tensor& input = calls[index].input.tensors[0];
        if (!input.is_sparse()) calls[index].input = copies[index] = input.detach().clone();
    }
    Request request;
    for (const Call& call : calls) request = make(group, call, is_async);
    return request;
}

inline void copy_to_each(const at::Tensor& source, at::TensorList targets) {
    const at::NoGradGuard no_grad;
    for (const at::Tensor& target : targets) {
        if (!target.is_same(source)) target.copy_(source);
    }
}

inline void check_alike(at::TensorList tensors) {
    if (tensors.empty()) refuse("the list of tensors is empty");
    for (const at::Tensor& tensor : tensors) {
        if (tensor.sizes() != tensors[0].sizes() ||
            !tensor.options().type_equal(tensors[0].options())) {
            refuse("a rank's tensors must be alike, but it has a ", tensors[0].toString(), " of ",
                   tensors[0].sizes(), " and a ", tensor.toString(), " of ", tensor.sizes());
        }
    }
}

inline at::Tensor combine(const at::Tensor& left, const at::Tensor& right, c10d::ReduceOp op) {
    switch (op.op_) {
        case c10d::ReduceOp::SUM:
            return left + right;
        case c10d::ReduceOp::PRODUCT:
            return left * right;
        case c10d::ReduceOp::MIN:
            return left.minimum(right);
        case c10d::ReduceOp::MAX:
            return left.maximum(right);
        case c10d::ReduceOp::BAND:
            return left.bitwise_and(right);
        case c10d::ReduceOp::BOR:
            return left.bitwise_or(right);
        case c10d::ReduceOp::BXOR:
            return left.bitwise_xor(right);
        default:
            refuse("all_reduce: `op` scales its sum, so a rank can bring only one tensor");
    }
}

// Replaces each of every rank's `tensors` with the reduction of them all.
inline void all_reduce_several(const Group& group, Call call, at::TensorList tensors) {
    check_alike(tensors);
    group.await_collectives();
    at::Tensor total = tensors[0].detach();
    for (const at::Tensor& tensor : tensors.slice(1))
        total = combine(total, tensor.detach(), *call.op);
    call.input = call.output = total;
    make(group, call, false);
    copy_to_each(total, tensors);
}

// Copies the root's tensor number `index` to each of every rank's `tensors`.
inline void broadcast_several(const Group& group, Call call, at::TensorList tensors,
                              int64_t index) {
    check_alike(tensors);
    if (static_cast<size_t>(index) >= tensors.size()) {
        refuse("broadcast: `rootTensor` is ", index, ", but there are ", tensors.size(),
               " tensors");
    }
    call.output = tensors[index];
    group.run(call);
    copy_to_each(tensors[index], tensors);
}

// Fills each list of `outputs` with all ranks' `inputs`.
inline void all_gather_several(const Group& group, Call call, const std::vector<at::Tensor>& inputs,
                               const std::vector<std::vector<at::Tensor>>& outputs) {
    check_alike(inputs);
    check_lengths(inputs.size(), outputs.size());
    for (const auto& list : outputs) check_lengths(inputs.size() * group.size(), list.size());
    call.input = inputs;
    call.output = {outputs[0], inputs.size()};
    group.run(call);
    for (const auto& list : outputs) {
        for (size_t index = 0; index < list.size(); ++index)
            copy_to_each(outputs[0][index], list[index]);
    }
}

}  // namespace oxccl
