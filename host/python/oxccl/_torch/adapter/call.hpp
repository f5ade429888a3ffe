// From PyTorch's arguments to the library's records.

#pragma once

#include <torch/csrc/distributed/c10d/Types.hpp>

#include "failure.hpp"

namespace oxccl {

// A call's input or output: nothing, one tensor, or a list.
struct Operand {
    at::TensorList tensors;
    size_t per_entry = 0;
    at::IntArrayRef splits;

    Operand() = default;
    Operand(const at::Tensor& tensor, at::IntArrayRef splits = {})
        : tensors(tensor), splits(splits) {}
    Operand(const std::vector<at::Tensor>& list, size_t per_entry = 1)
        : tensors(list), per_entry(per_entry) {}
};

// It borrows its tensors. If it is in place, both operands are the same.
struct Call {
    TorchOperation operation;
    Operand input, output;
    // By default a sum.
    const c10d::ReduceOp* op = nullptr;
    int64_t root = 0;
    int64_t tag = 0;
    std::chrono::milliseconds timeout = c10d::kUnsetTimeout;
};

inline void check_lengths(size_t expected, size_t found) {
    if (found != expected)
        refuse("a list of outputs has ", found, " entries, but needs ", expected);
}

// A `Call` as the library takes it.
class Record {
public:
    C10_ALWAYS_INLINE explicit Record(const Call& call) {
        const bool is_in_place = call.input.tensors.data() == call.output.tensors.data();
        record_.operation = call.operation;
        record_.op = call.op ? call.op->op_ : c10d::ReduceOp::SUM;
        record_.factor = record_.op == c10d::ReduceOp::PREMUL_SUM ? factor(*call.op) : 1;
        record_.output = describe(call.output, "output", true, output_);
        record_.input = is_in_place ? record_.output : describe(call.input, "input", false, input_);
        record_.input.splits = call.input.splits.data();
        record_.input.split_count = call.input.splits.size();
        record_.root = call.root;
        record_.tag = call.tag;
        record_.timeout_ms = call.timeout.count();
    }

    Record(const Record&) = delete;

    const TorchCall* get() const { return &record_; }

private:
    using Tensors = c10::SmallVector<TorchTensor, 2>;

    [[gnu::cold, gnu::noinline]] static double factor(const c10d::ReduceOp& op) {
        const auto* given = static_cast<const c10d::NCCLPreMulSumSupplement*>(op.supplement_.get());
        if (!given) refuse("`op` is a premultiplied sum with no factor");
        const at::Tensor& tensor = given->tensor_factor;
        return tensor.defined() ? tensor.item<double>() : given->double_factor;
    }

    [[noreturn, gnu::cold, gnu::noinline]] static void refuse_tensor(const at::Tensor& tensor,
                                                                     const char* name) {
        refuse("`", name, "` does not share its memory: it is a ", tensor.toString(), " on ",
               tensor.defined() ? tensor.device().str() : "no device");
    }

    C10_ALWAYS_INLINE static TorchOperand describe(const Operand& operand, const char* name,
                                                   bool is_written, Tensors& tensors) {
        for (const at::Tensor& tensor : operand.tensors) {
            tensors.push_back(describe(tensor, name, is_written));
        }
        const at::IntArrayRef splits = operand.splits;
        return {tensors.data(), tensors.size(), operand.per_entry, splits.data(), splits.size()};
    }

    C10_ALWAYS_INLINE static TorchTensor describe(const at::Tensor& tensor, const char* name,
                                                  bool is_written) {
        if (C10_UNLIKELY(!tensor.is_cpu() || !tensor.has_storage() || tensor.is_quantized() ||
                         tensor.is_nested())) {
            refuse_tensor(tensor, name);
        }
        // Asking for mutable data copies a storage that is copy-on-write.
        const c10::Storage& storage = tensor.storage();
        const void* start = is_written ? storage.mutable_data() : storage.data();
        const size_t unit = tensor.itemsize();
        char* data = const_cast<char*>(static_cast<const char*>(start));
        return {
            data ? data + tensor.storage_offset() * unit : nullptr,
            tensor.sizes().data(),
            tensor.strides().data(),
            static_cast<size_t>(tensor.dim()),
            static_cast<size_t>(tensor.numel()),
            static_cast<uint32_t>(unit),
            static_cast<uint8_t>(tensor.scalar_type()),
            tensor.is_contiguous(),
            tensor.is_conj(),
            tensor.is_neg(),
        };
    }

    Tensors input_, output_;
    TorchCall record_;
};

}  // namespace oxccl
