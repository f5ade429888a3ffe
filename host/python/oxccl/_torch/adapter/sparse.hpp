// The sum of sparse tensors: every rank gathers all entries, and adds those that coincide.

#pragma once

#include "group.hpp"

namespace oxccl {

// Coalescing adds, and every rank must get the same bits whatever its thread flushes.
inline at::Tensor coalesced(const at::Tensor& tensor) {
    at::Tensor result;
    std::exception_ptr thrown;
    oxccl_torch_in_default_float_mode(closure([&] {
        try {
            result = tensor.coalesce();
        } catch (const std::exception&) {
            thrown = std::current_exception();
        }
    }));
    if (thrown) std::rethrow_exception(thrown);
    return result;
}

// Runs the all-reduce `call`, whose tensor is sparse.
C10_NOINLINE inline void sum_sparse(const Group& group, const Call& call) {
    if (call.op->op_ != c10d::ReduceOp::SUM) {
        refuse("all_reduce: `op` is not a sum, but sparse tensors can only be summed");
    }
    // A queued call may be about to write the values.
    group.await_collectives();
    const at::NoGradGuard no_grad;
    const int64_t size = group.size();
    const at::Tensor& tensor = call.output.tensors[0];
    const at::Tensor own = coalesced(tensor);
    const auto gather = [&](const at::Tensor& rows, const std::vector<int64_t>& counts) {
        std::vector<int64_t> shape = rows.sizes().vec();
        shape[0] = c10::sum_integers(counts);
        at::Tensor all = rows.new_empty(shape);
        group.run({SparseGather, rows, {all, counts}, nullptr, 0, 0, call.timeout});
        return all;
    };

    std::vector<int64_t> facts{own._nnz(), own.sparse_dim()};
    facts.insert(facts.end(), own.sizes().begin(), own.sizes().end());
    const at::Tensor all_facts =
        gather(at::tensor(facts).unsqueeze(0), std::vector<int64_t>(size, 1));
    std::vector<int64_t> entries;
    for (int64_t rank = 0; rank < size; ++rank) {
        const int64_t* theirs = all_facts.const_data_ptr<int64_t>() + rank * facts.size();
        const at::IntArrayRef shape(theirs + 2, own.dim());
        if (theirs[1] != own.sparse_dim() || shape != own.sizes()) {
            refuse("all_reduce: this rank has a sparse tensor of shape ", own.sizes(), " with ",
                   own.sparse_dim(), " sparse dimensions, but rank ", rank, " has ", shape,
                   " with ", theirs[1]);
        }
        entries.push_back(theirs[0]);
    }

    const at::Tensor indices = gather(own._indices().t(), entries).t();
    const at::Tensor values = gather(own._values(), entries);
    tensor.copy_(
        coalesced(at::_sparse_coo_tensor_unsafe(indices, values, own.sizes(), own.options())));
}

// Makes any call. It has a request unless it has ended.
C10_ALWAYS_INLINE Request make(const Group& group, const Call& call, bool is_async) {
    if (call.operation == AllReduce && call.output.tensors[0].is_sparse()) {
        sum_sparse(group, call);
    } else if (is_async) {
        return group.start(call);
    } else {
        group.run(call);
    }
    return nullptr;
}

}  // namespace oxccl
