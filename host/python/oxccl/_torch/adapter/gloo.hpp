// What a backend needs in order to stand in for Gloo.

#pragma once

#include <torch/csrc/distributed/c10d/ProcessGroup.hpp>

#include "group.hpp"

namespace oxccl {

using BackendPtr = c10::intrusive_ptr<c10d::Backend>;
using ProcessGroupPtr = c10::intrusive_ptr<c10d::ProcessGroup>;

// DDP's logger casts any backend that is registered as Gloo to `ProcessGroupGloo`, whose header
// cannot be compiled outside PyTorch, and reads `options_->threads`. That pointer is among the
// first words after the base class. So each of those words points to a block in which every int is
// 2: the threads that a group has at most, as it is with Gloo.
class GlooLayout : public c10d::Backend {
protected:
    using c10d::Backend::Backend;

private:
    static const int* threads() {
        static const std::vector<int> block(256, 2);
        return block.data();
    }

    [[maybe_unused]] const int* const volatile words_[4]{threads(), threads(), threads(),
                                                         threads()};
};

// The real Gloo, for tensors on other devices. The first collective on one connects it.
class RealGloo {
public:
    // PyTorch 2.7 cannot give Python a group's store. There `python_store` has it as its result.
    RealGloo(StorePtr store, std::optional<WorkPtr> python_store)
        : store_(std::move(store)), python_store_(std::move(python_store)) {}

    c10d::Backend* if_connected() const { return connected_.load(); }

    C10_NOINLINE c10d::Backend* connect(int rank, int size, std::chrono::milliseconds timeout) {
        const std::lock_guard lock(mutex_);
        if (!backend_) {
            const auto carrier = c10::make_intrusive<c10d::ProcessGroup>(store_, rank, size);
            torch::jit::Stack arguments{carrier, python_store_, timeout.count()};
            c10::Dispatcher::singleton()
                .findSchemaOrThrow("oxccl::_connect_gloo", "")
                .callBoxed(arguments);
            backend_ = carrier->getBackend(at::kCPU);
            connected_ = backend_.get();
        }
        return backend_.get();
    }

private:
    const StorePtr store_;
    const std::optional<WorkPtr> python_store_;
    std::mutex mutex_;
    BackendPtr backend_;
    std::atomic<c10d::Backend*> connected_{nullptr};
};

}  // namespace oxccl
