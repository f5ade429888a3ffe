// Each method that PyTorch calls, as calls of the library's.
//
// A method with no `override` is one that only some versions of PyTorch have.

#pragma once

#include "gloo.hpp"
#include "lists.hpp"
#include "work.hpp"

namespace oxccl {

class Backend final : public GlooLayout {
    using Tensor = at::Tensor;
    using Tensors = std::vector<Tensor>;
    using Lists = std::vector<Tensors>;
    using Splits = std::vector<int64_t>;
    using Milliseconds = std::chrono::milliseconds;
    using OpType = c10d::OpType;
    using OptionsPtr = c10::intrusive_ptr<Options>;

public:
    // Waits for the other ranks. With a `gloo`, it stands in for Gloo and calls itself that.
    Backend(StorePtr store, const std::string& name, int rank, int size, Milliseconds timeout,
            std::unique_ptr<RealGloo> gloo)
        : GlooLayout(rank, size),
          group_(std::make_shared<Group>(std::move(store), name, rank, size, timeout)),
          gloo_(std::move(gloo)),
          options_(c10::make_intrusive<Options>(getBackendName(), timeout)),
          timeout_(timeout) {
        init();
    }

    const std::shared_ptr<Group>& group() const { return group_; }
    Milliseconds timeout() const { return timeout_.load(std::memory_order_relaxed); }

    // Reductions

    WorkPtr allreduce(Tensors& tensors, const c10d::AllreduceOptions& options) override {
        if (auto* gloo = gloo_for(tensors)) return gloo->allreduce(tensors, options);
        if (C10_UNLIKELY(tensors.size() != 1)) {
            return finish({OpType::ALLREDUCE, "all_reduce", tensors, tensors}, [&] {
                all_reduce_several(*group_, reduction(AllReduce, {}, {}, options), tensors);
            });
        }
        const Tensor& tensor = tensors[0];
        const Call call = reduction(AllReduce, tensor, tensor, options);
        const char* title = tensor.is_sparse() ? "sparse_all_reduce" : "all_reduce";
        return submit({OpType::ALLREDUCE, title, tensors, tensors}, call, is_async(options));
    }

    WorkPtr allreduce_sparse(Tensors& tensors, const c10d::AllreduceOptions& options) override {
        return allreduce(tensors, options);
    }

    WorkPtr reduce(Tensors& tensors, const c10d::ReduceOptions& options) override {
        if (auto* gloo = gloo_for(tensors)) return gloo->reduce(tensors, options);
        const Tensor& tensor = only(tensors);
        if (options.rootTensor != 0)
            refuse("reduce: `rootTensor` is ", options.rootTensor, ", but there is one tensor");
        const Call call = reduction(Reduce, tensor, tensor, options, options.rootRank);
        return submit({OpType::REDUCE, "reduce", tensors, tensors}, call, is_async(options));
    }

    WorkPtr reduce_scatter(Tensors& outputs, Lists& inputs,
                           const c10d::ReduceScatterOptions& options) override {
        if (auto* gloo = gloo_for(outputs)) return gloo->reduce_scatter(outputs, inputs, options);
        const Call call = reduction(ReduceScatter, only(inputs), only(outputs), options);
        return submit({OpType::REDUCE_SCATTER, "reduce_scatter", inputs[0], outputs}, call,
                      is_async(options));
    }

    WorkPtr _reduce_scatter_base(Tensor& output, Tensor& input,
                                 const c10d::ReduceScatterOptions& options) override {
        if (auto* gloo = gloo_for(output))
            return gloo->_reduce_scatter_base(output, input, options);
        const Call call = reduction(ReduceScatter, input, output, options);
        return submit({OpType::_REDUCE_SCATTER_BASE, "reduce_scatter", input, output}, call,
                      is_async(options));
    }

    // Moves

    WorkPtr broadcast(Tensors& tensors, const c10d::BroadcastOptions& options) override {
        if (auto* gloo = gloo_for(tensors)) return gloo->broadcast(tensors, options);
        const Summary summary{OpType::BROADCAST, "broadcast", tensors, tensors};
        Call call = move(Broadcast, {}, {}, options, options.rootRank);
        if (C10_UNLIKELY(tensors.size() != 1 || options.rootTensor != 0)) {
            return finish(summary,
                          [&] { broadcast_several(*group_, call, tensors, options.rootTensor); });
        }
        call.output = tensors[0];
        return submit(summary, call, is_async(options));
    }

    WorkPtr allgather(Lists& outputs, Tensors& inputs,
                      const c10d::AllgatherOptions& options) override {
        if (auto* gloo = gloo_for(inputs)) return gloo->allgather(outputs, inputs, options);
        if (C10_UNLIKELY(inputs.size() > 1)) {
            const Tensors all = flattened(outputs);
            return finish({OpType::ALLGATHER, "all_gather", inputs, all, outputs.size()}, [&] {
                all_gather_several(*group_, move(AllGather, {}, {}, options), inputs, outputs);
            });
        }
        const Call call = move(AllGather, only(inputs), only(outputs), options);
        return submit({OpType::ALLGATHER, "all_gather", inputs, outputs[0]}, call,
                      is_async(options));
    }

    WorkPtr _allgather_base(Tensor& output, Tensor& input,
                            const c10d::AllgatherOptions& options) override {
        if (auto* gloo = gloo_for(input)) return gloo->_allgather_base(output, input, options);
        const Call call = move(AllGather, input, output, options);
        return submit({OpType::_ALLGATHER_BASE, "all_gather", input, output}, call,
                      is_async(options));
    }

    WorkPtr gather(Lists& outputs, Tensors& inputs, const c10d::GatherOptions& options) override {
        if (auto* gloo = gloo_for(inputs)) return gloo->gather(outputs, inputs, options);
        const int64_t root = options.rootRank;
        const Call call = move(Gather, only(inputs), root_list(outputs, root), options, root);
        return submit({OpType::GATHER, "gather", inputs, call.output.tensors}, call,
                      is_async(options));
    }

    WorkPtr gather_into_tensor(Tensor& output, Tensor& input, const c10d::GatherOptions& options) {
        const Operand whole = options.rootRank == rank_ ? Operand(output) : Operand();
        const Call call = move(Gather, input, whole, options, options.rootRank);
        return submit({OpType::GATHER, "gather", input, whole.tensors}, call, is_async(options));
    }

    WorkPtr scatter(Tensors& outputs, Lists& inputs, const c10d::ScatterOptions& options) override {
        if (auto* gloo = gloo_for(outputs)) return gloo->scatter(outputs, inputs, options);
        const int64_t root = options.rootRank;
        const Call call = move(Scatter, root_list(inputs, root), only(outputs), options, root);
        return submit({OpType::SCATTER, "scatter", call.input.tensors, outputs}, call,
                      is_async(options));
    }

    WorkPtr alltoall(Tensors& outputs, Tensors& inputs,
                     const c10d::AllToAllOptions& options) override {
        if (auto* gloo = gloo_for(inputs)) return gloo->alltoall(outputs, inputs, options);
        const Call call = move(AllToAll, inputs, outputs, options);
        return submit({OpType::ALLTOALL, "all_to_all", inputs, outputs}, call, is_async(options));
    }

    WorkPtr alltoall_base(Tensor& output, Tensor& input, Splits& received, Splits& sent,
                          const c10d::AllToAllOptions& options) override {
        if (auto* gloo = gloo_for(input))
            return gloo->alltoall_base(output, input, received, sent, options);
        const Call call = move(AllToAll, {input, sent}, {output, received}, options);
        return submit({OpType::ALLTOALL_BASE, "all_to_all", input, output}, call,
                      is_async(options));
    }

    // Coalesced forms. A call is cheaper than a copy, so each tensor gets its own.

    WorkPtr allreduce_coalesced(Tensors& tensors,
                                const c10d::AllreduceCoalescedOptions& options) override {
        if (auto* gloo = gloo_for(tensors)) return gloo->allreduce_coalesced(tensors, options);
        const auto calls = for_each(reduction(AllReduce, {}, {}, options), tensors, tensors);
        return submit({OpType::ALLREDUCE_COALESCED, "all_reduce", tensors, tensors}, calls,
                      is_async(options));
    }

    WorkPtr reduce_scatter_tensor_coalesced(Tensors& outputs, Tensors& inputs,
                                            const c10d::ReduceScatterOptions& options) override {
        if (auto* gloo = gloo_for(inputs))
            return gloo->reduce_scatter_tensor_coalesced(outputs, inputs, options);
        const auto calls = for_each(reduction(ReduceScatter, {}, {}, options), inputs, outputs);
        return submit({OpType::COALESCED, "reduce_scatter", inputs, outputs}, calls,
                      is_async(options));
    }

    WorkPtr allgather_into_tensor_coalesced(Tensors& outputs, Tensors& inputs,
                                            const c10d::AllgatherOptions& options) override {
        if (auto* gloo = gloo_for(inputs))
            return gloo->allgather_into_tensor_coalesced(outputs, inputs, options);
        const auto calls = for_each(move(AllGather, {}, {}, options), inputs, outputs);
        return submit({OpType::COALESCED, "all_gather", inputs, outputs}, calls, is_async(options));
    }

    WorkPtr allgather_coalesced(Lists& outputs, Tensors& inputs,
                                const c10d::AllgatherOptions& options) override {
        if (auto* gloo = gloo_for(inputs))
            return gloo->allgather_coalesced(outputs, inputs, options);
        for (const Tensors& list : outputs) check_lengths(inputs.size(), list.size());
        const Tensors all = flattened(outputs);
        const Call call = move(AllGather, inputs, {all, inputs.size()}, options);
        return submit({OpType::ALLGATHER_COALESCED, "all_gather", inputs, all, outputs.size()},
                      call, is_async(options));
    }

    // Messages. Gloo has none for other devices.

    WorkPtr send(Tensors& tensors, int peer, int tag) override {
        const Call call{Send, only(tensors), {}, nullptr, peer, tag};
        return submit({OpType::SEND, "send", tensors, tensors}, call, true);
    }

    WorkPtr recv(Tensors& tensors, int peer, int tag) override {
        const Call call{Receive, {}, only(tensors), nullptr, peer, tag};
        return submit({OpType::RECV, "recv", tensors, tensors}, call, true);
    }

    WorkPtr recvAnysource(Tensors& tensors, int tag) override {
        const Call call{ReceiveAny, {}, only(tensors), nullptr, 0, tag};
        return submit({OpType::RECVANYSOURCE, "recvAnySource", tensors, tensors}, call, true);
    }

    // Barriers

    WorkPtr barrier(const c10d::BarrierOptions& options) override {
        // A barrier ends after the calls before it, and some of those may be the real Gloo's.
        if (auto* gloo = connected_gloo()) gloo->barrier(options)->wait();
        return submit({OpType::BARRIER, "barrier", {}, {}}, move(Barrier, {}, {}, options),
                      is_async(options));
    }

    // Every barrier's error names all the ranks that did not come.
    void monitoredBarrier(const c10d::BarrierOptions& options, bool) override {
        group_->run(move(MonitoredBarrier, {}, {}, options));
    }

    // The group's life

    const std::string getBackendName() const override { return gloo_ ? "gloo" : "oxccl"; }
    OptionsPtr getBackendOptions() { return options_; }

    // All ranks count from 0, so there is nothing to agree on.
    void setSequenceNumberForGroup() override {}
    uint64_t getSequenceNumberForGroup() override { return sequence_; }
    void enableCollectivesTiming() override {}

    void setTimeout(Milliseconds timeout) {
        group_->set_timeout(timeout);
        timeout_ = options_->timeout = timeout;
#if OXCCL_TORCH_VERSION >= 209
        if (auto* gloo = connected_gloo()) gloo->setTimeout(timeout);
#endif
    }

#if OXCCL_TORCH_VERSION >= 209
    bool supportsSplitting() const override { return true; }

    // Only the members take part, and they meet through the store as any group's ranks do.
    BackendPtr split(const StorePtr& store, const std::vector<int>& ranks,
                     const OptionsPtr& options) override {
        const auto own = std::find(ranks.begin(), ranks.end(), rank_);
        return own == ranks.end() ? BackendPtr()
                                  : merge(store, options, own - ranks.begin(), ranks.size());
    }

    BackendPtr merge(const StorePtr& store, const OptionsPtr& options, const int& rank,
                     const int& size) override {
        auto gloo = gloo_ ? std::make_unique<RealGloo>(store, std::nullopt) : nullptr;
        const std::string name = "group " + options->group_name;
        return c10::make_intrusive<Backend>(store, name, rank, size, options->timeout,
                                            std::move(gloo));
    }
#endif

    void abort() override {
        if (auto* gloo = connected_gloo()) gloo->abort();
        group_->abort();
    }

    void shutdown() override {
        if (auto* gloo = connected_gloo()) gloo->shutdown();
        group_->shut_down();
    }

private:
    // What PyTorch's tools are told of a call.
    struct Summary {
        OpType type;
        const char* title;
        at::TensorList inputs, outputs;
        size_t output_lists = 1;
    };

    // PyTorch 2.7 does not say whether every call blocks.
    template <typename Given, typename = decltype(Given::asyncOp)>
    static bool is_async(const Given& options) {
        return options.asyncOp;
    }
    template <typename... Given>
    static bool is_async(const Given&...) {
        return true;
    }

    template <typename Given>
    static Call move(TorchOperation operation, Operand input, Operand output, const Given& options,
                     int64_t root = 0) {
        return {operation, input, output, nullptr, root, 0, options.timeout};
    }

    template <typename Given>
    static Call reduction(TorchOperation operation, Operand input, Operand output,
                          const Given& options, int64_t root = 0) {
        return {operation, input, output, &options.reduceOp, root, 0, options.timeout};
    }

    template <typename T>
    static const T& only(const std::vector<T>& items) {
        if (items.size() != 1)
            refuse("a rank brings one tensor or list to a call, but this has ", items.size());
        return items[0];
    }

    // The list that the root alone brings. Another rank's would be left unfilled or unsent.
    Operand root_list(const Lists& lists, int64_t root) const {
        static const Tensors none;
        const Tensors& list = lists.empty() ? none : only(lists);
        if (root != rank_ && !list.empty())
            refuse("rank ", rank_, " has a list that only the root, rank ", root, ", should bring");
        return list;
    }

    static Tensors flattened(const Lists& lists) {
        Tensors all;
        for (const Tensors& list : lists) all.insert(all.end(), list.begin(), list.end());
        return all;
    }

    // A copy of `call` for each input and its output.
    static std::vector<Call> for_each(const Call& call, const Tensors& inputs,
                                      const Tensors& outputs) {
        check_lengths(inputs.size(), outputs.size());
        std::vector<Call> calls(inputs.size(), call);
        for (size_t index = 0; index < calls.size(); ++index) {
            calls[index].input = inputs[index];
            calls[index].output = outputs[index];
        }
        return calls;
    }

    c10d::Backend* connected_gloo() const { return gloo_ ? gloo_->if_connected() : nullptr; }

    // The real Gloo, if this stands in for it and the tensors are not on the CPU.
    c10d::Backend* gloo_for(at::TensorList tensors) {
        const bool is_elsewhere = gloo_ && !tensors.empty() && !tensors[0].is_cpu();
        return C10_UNLIKELY(is_elsewhere) ? gloo_->connect(rank_, size_, timeout()) : nullptr;
    }

    // Whether a blocking call must still give a `Work`, which costs about a microsecond. Older
    // versions of PyTorch wait for it, as programs that were written for Gloo may. Graph contexts
    // keep it, and later versions' flight recorder learns from it that the call has ended.
    bool needs_work() const {
        return OXCCL_TORCH_VERSION < 210 || gloo_ || is_recorded_ ||
               c10d::allow_inflight_collective_as_graph_input();
    }

    // The dispatcher has just asked the same, so this is in the cache. `at::hasCallbacks` takes a
    // lock.
    static bool is_profiled() {
        return at::getStepCallbacksUnlessEmpty(at::RecordScope::USER_SCOPE).has_value();
    }

    // A group's collectives have an order, so its threads cannot race to make them.
    uint64_t count() {
        const uint64_t sequence = sequence_.load(std::memory_order_relaxed) + 1;
        sequence_.store(sequence, std::memory_order_relaxed);
        return sequence;
    }

    // Python has evicted this code by the next call, so a blocking call's path is kept straight.
    C10_ALWAYS_INLINE WorkPtr submit(const Summary& summary, const Call& call, bool is_async) {
        if (C10_LIKELY(!is_async && !is_profiled() && !needs_work())) {
            count();
            make(*group_, call, false);
            return {};
        }
        return track(summary, is_async, [&] { return make(*group_, call, is_async); });
    }

    WorkPtr submit(const Summary& summary, const std::vector<Call>& calls, bool is_async) {
        return track(summary, is_async, [&] { return make_all(*group_, calls, is_async); });
    }

    // For `steps` that have ended when they return, even if the caller did not ask for that.
    template <typename Steps>
    WorkPtr finish(const Summary& summary, Steps steps) {
        return track(summary, true, [&] { return steps(), Request(); });
    }

    // Counts the call that `begin` makes, and gives it a `Work` if it needs one.
    template <typename Begin>
    C10_NOINLINE WorkPtr track(const Summary& summary, bool is_async, Begin begin) {
        const uint64_t sequence = count();
        c10::intrusive_ptr<Work> work;
        const auto make_work = [&](const char* title, std::optional<Tensors> inputs) {
            work =
                c10::make_intrusive<Work>(rank_, summary.type, sequence, timeout(), summary.outputs,
                                          summary.output_lists, title, std::move(inputs));
        };
        if (is_profiled()) {
            make_work(c10::str(getBackendName(), ":", summary.title).c_str(), summary.inputs.vec());
        } else if (is_async || needs_work()) {
            make_work(nullptr, std::nullopt);
        }
        Request request = begin();
        if (work) work->adopt(std::move(request));
        return work;
    }

    const std::shared_ptr<Group> group_;
    const std::unique_ptr<RealGloo> gloo_;
    const OptionsPtr options_;
    // PyTorch writes a child's timeout to `options_` when it splits a group.
    std::atomic<Milliseconds> timeout_;
    std::atomic<uint64_t> sequence_{0};
    const bool is_recorded_ = OXCCL_TORCH_VERSION > 214 &&
                              c10d::getCvarInt({"TORCH_FR_BUFFER_SIZE",
                                                "TORCH_NCCL_TRACE_BUFFER_SIZE"},
                                               1) > 0;
};

}  // namespace oxccl
