// A call, as PyTorch holds it.

#pragma once

#include <thread>

#include "group.hpp"

namespace oxccl {

class Work final : public c10d::Work {
public:
    using FuturePtr = c10::intrusive_ptr<c10::ivalue::Future>;

    // The `outputs` are so many equal `lists`, end to end.
    // With a `title`, a profiler's event of that name lasts until the call is seen to have ended.
    Work(int rank, c10d::OpType type, uint64_t sequence, std::chrono::milliseconds timeout,
         at::TensorList outputs, size_t lists, const char* title,
         std::optional<std::vector<at::Tensor>> inputs)
        : c10d::Work(rank, type, title, inputs),
          sequence_(sequence),
          timeout_(timeout),
          outputs_(outputs.begin(), outputs.end()),
          lists_(lists) {}

    // Takes charge of the call. With no `request`, it has ended well.
    void adopt(Request request) {
        request_ = std::move(request);
        if (recordFunctionEndCallback_) watch(false);
    }

    bool isCompleted() override { return settle(progress(true)); }

    bool isSuccess() const override { return !has_failed(); }

    std::exception_ptr exception() const override {
        try {
            if (has_failed()) check(oxccl_torch_finish(request_.get()));
        } catch (const std::exception&) {
            return std::current_exception();
        }
        return nullptr;
    }

    bool wait(std::chrono::milliseconds limit) override {
        // PyTorch 2.7 makes most blocking collectives as asynchronous ones, and then waits.
        const bool aborts = OXCCL_TORCH_VERSION < 208 && !is_message();
        TorchFailure* failure =
            request_ ? oxccl_torch_wait(request_.get(), limit.count(), aborts) : nullptr;
        if (settle(failure ? progress(false) : Succeeded)) await_settler();
        check(failure);
        synchronize();
        return true;
    }

    std::vector<at::Tensor> result() override {
        if (request_) check(oxccl_torch_finish(request_.get()));
        return outputs();
    }

    int sourceRank() const override {
        size_t source = 0;
        if (!request_) return c10d::Work::sourceRank();
        check(oxccl_torch_source(request_.get(), &source));
        return static_cast<int>(source);
    }

    FuturePtr getFuture() override {
        const auto list = c10::ListType::ofTensors();
        if (make_once(future_, lists_ > 1 ? c10::ListType::create(list) : list)) {
            // Nothing shows when a thread waits for the future, and every wait must end.
            on_end(is_message(), [](Work& self) {
                TorchRequest* request = self.request_.get();
                const auto error = request ? stored(oxccl_torch_finish(request)) : nullptr;
                error ? self.future_->setError(error) : self.future_->markCompleted(self.value());
            });
        }
        return future_;
    }

    FuturePtr getFutureResult() override {
        // Later versions' flight recorder asks this of every call.
        if (make_once(result_, c10::AnyEnumType::get())) watch(OXCCL_TORCH_VERSION <= 214);
        return result_;
    }

    uint64_t getSequencenumber() const override { return sequence_; }

    // These override in the versions of PyTorch that have them.
    bool hasFutureResult() const { return true; }
    std::chrono::milliseconds getTimeout() const { return timeout_; }

    bool cancel() { return request_ && oxccl_torch_cancel(request_.get()); }

private:
    std::vector<at::Tensor> outputs() const { return {outputs_.begin(), outputs_.end()}; }

    // As Gloo's futures have it.
    c10::IValue value() const {
        if (lists_ <= 1) return outputs();
        c10::List<c10::List<at::Tensor>> lists;
        const size_t length = outputs_.size() / lists_;
        for (size_t index = 0; index < lists_; ++index) {
            lists.emplace_back(at::TensorList(outputs_).slice(index * length, length));
        }
        return lists;
    }

    TorchProgress progress(bool polls) const {
        return request_ ? oxccl_torch_progress(request_.get(), polls) : Succeeded;
    }

    bool has_failed() const {
        const TorchProgress found = progress(true);
        return found == TimedOut || found == Failed;
    }

    bool is_message() const { return c10d::isP2POp(opType_); }

    // Says whether this call made the future.
    bool make_once(FuturePtr& future, c10::TypePtr type) {
        const std::lock_guard lock(mutex_);
        return !future && (future = c10::make_intrusive<c10::ivalue::Future>(std::move(type)));
    }

    template <typename Action>
    void on_end(bool is_awaited, Action action) {
        auto run = [action, self = c10::intrusive_ptr<Work>::reclaim_copy(this)] {
            self->settle(self->progress(true));
            action(*self);
        };
        request_ ? oxccl_torch_on_end(request_.get(), closure(std::move(run)), is_awaited) : run();
    }

    // Has the call settled as it ends. A message that is watched fails the group if its peer
    // leaves, which a tool
    // must not cause. Unless this `includes_messages`, one is settled when its caller looks, as it
    // is with Gloo.
    void watch(bool includes_messages) {
        if (!settle(progress(false)) && (includes_messages || !is_message()))
            on_end(false, [](Work&) {});
    }

    // If the call has ended, ends the profiler's event and completes the result's future. Says
    // whether it has ended.
    bool settle(TorchProgress found) {
        if (found == Unfinished) return false;
        std::unique_lock lock(mutex_);
        const auto end_event = std::exchange(recordFunctionEndCallback_, nullptr);
        const bool gives_result = result_ && !std::exchange(has_given_result_, true);
        if (!end_event && !gives_result) return true;
        settler_ = std::this_thread::get_id();
        lock.unlock();
        if (end_event) end_event();
        if (gives_result) {
            using Result = c10d::WorkResult;
            const Result error = found == TimedOut ? Result::TIMEOUT : Result::COMM_ERROR;
            result_->markCompleted(
                static_cast<int64_t>(found == Succeeded ? Result::SUCCESS : error));
        }
        lock.lock();
        settler_.reset();
        cv_.notify_all();
        return true;
    }

    // So that once `wait` has returned, the profiler and the flight recorder show the call as
    // ended.
    void await_settler() {
        std::unique_lock lock(mutex_);
        cv_.wait(lock, [&] { return !settler_ || settler_ == std::this_thread::get_id(); });
    }

    const uint64_t sequence_;
    const std::chrono::milliseconds timeout_;
    const c10::SmallVector<at::Tensor, 1> outputs_;
    const size_t lists_;
    Request request_;
    FuturePtr future_, result_;
    bool has_given_result_ = false;
    // The thread that is in `settle`, with something to do there.
    std::optional<std::thread::id> settler_;
};

}  // namespace oxccl
