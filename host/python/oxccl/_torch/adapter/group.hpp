// The library's communicator, formed through a store of PyTorch's.

#pragma once

#include <torch/csrc/distributed/c10d/PrefixStore.hpp>
#include <torch/csrc/distributed/c10d/TCPStore.hpp>

#include "call.hpp"

namespace oxccl {

using Request = std::unique_ptr<TorchRequest, Dropper<oxccl_torch_drop_request>>;
using StorePtr = c10::intrusive_ptr<c10d::Store>;

// Lends a store to the library, and keeps any exception that it throws.
class StoreLoan {
public:
    explicit StoreLoan(StorePtr store) : store_(std::move(store)) {
        auto* prefixed = dynamic_cast<c10d::PrefixStore*>(store_.get());
        const StorePtr inner = prefixed ? prefixed->getUnderlyingNonPrefixStore() : store_;
        if (auto* tcp = dynamic_cast<c10d::TCPStore*>(inner.get())) host_ = tcp->getHost();
    }

    TorchStore record() { return {this, set, get, host_ ? bytes(*host_) : TorchBytes{}}; }

    std::exception_ptr thrown;

private:
    template <typename Action>
    static bool attempt(void* context, Action action) {
        auto& self = *static_cast<StoreLoan*>(context);
        try {
            action(self);
        } catch (const std::exception&) {
            self.thrown = std::current_exception();
        }
        return !self.thrown;
    }

    static bool set(void* context, TorchBytes key, TorchBytes value) {
        return attempt(context, [&](StoreLoan& self) {
            self.store_->set(text(key),
                             std::vector<uint8_t>(value.data, value.data + value.length));
        });
    }

    static bool get(void* context, TorchBytes key, TorchBytes* value) {
        return attempt(context, [&](StoreLoan& self) {
            if (!self.store_->check({text(key)})) return;
            self.value_ = self.store_->get(text(key));
            *value = {self.value_.data(), self.value_.size()};
        });
    }

    StorePtr store_;
    std::optional<std::string> host_;
    std::vector<uint8_t> value_;
};

class Group {
public:
    // Waits for the other ranks. Errors call the communicator `name`.
    Group(StorePtr store, const std::string& name, int rank, int size,
          std::chrono::milliseconds timeout)
        : size_(size) {
        StoreLoan loan(std::move(store));
        TorchHandle* handle = nullptr;
        TorchFailure* failure =
            oxccl_torch_join(loan.record(), bytes(name), rank, size, timeout.count(), &handle);
        handle_.reset(handle);
        if (failure && loan.thrown) {
            oxccl_torch_drop_failure(failure);
            std::rethrow_exception(loan.thrown);
        }
        check(failure);
    }

    // The compiler would otherwise call each of a tensor's accessors.
    [[gnu::flatten, gnu::noinline, gnu::hot]] void run(const Call& call) const {
        check(oxccl_torch_run(handle_.get(), Record(call).get()));
    }

    void validate(const Call& call) const {
        check(oxccl_torch_check(handle_.get(), Record(call).get()));
    }

    Request start(const Call& call) const {
        const Record record(call);
        // A tensor can be given other storage while the call still uses this.
        c10::SmallVector<c10::Storage, 2> kept;
        for (const Operand* operand : {&call.input, &call.output}) {
            for (const at::Tensor& tensor : operand->tensors) kept.push_back(tensor.storage());
        }
        TorchRequest* request = nullptr;
        const TorchClosure release = closure([kept = std::move(kept)] {});
        check(oxccl_torch_start(handle_.get(), record.get(), release, &request));
        return Request(request);
    }

    int size() const { return size_; }

    void await_collectives() const { check(oxccl_torch_await_collectives(handle_.get())); }

    void set_timeout(std::chrono::milliseconds timeout) const {
        check(oxccl_torch_set_timeout(handle_.get(), timeout.count()));
    }

    std::optional<std::string> flight_record() const {
        std::optional<std::string> table;
        const auto take = [](void* context, TorchBytes found) {
            *static_cast<std::optional<std::string>*>(context) = text(found);
        };
        oxccl_torch_flight_record(handle_.get(), take, &table);
        return table;
    }

    void shut_down() {
        is_open_ = false;
        check(oxccl_torch_shut_down(handle_.get()));
    }

    void abort() {
        is_open_ = false;
        check(oxccl_torch_abort(handle_.get()));
    }

    bool is_open() const { return is_open_.load(std::memory_order_relaxed); }

private:
    std::unique_ptr<TorchHandle, Dropper<oxccl_torch_drop_group>> handle_;
    const int size_;
    std::atomic<bool> is_open_{true};
};

}  // namespace oxccl
