// The adapter's one translation unit: the operators in `torch.ops.oxccl`.
//
// Those whose names begin with an underscore are how the Python package reaches the adapter. It
// cannot use pybind11, whose ABI differs between builds of one PyTorch version.

#include <torch/library.h>
#include <torch/csrc/distributed/c10d/GroupRegistry.hpp>

#include "backend.hpp"

namespace oxccl {
namespace {

using Milliseconds = std::chrono::milliseconds;

// Null unless the group's CPU tensors go straight to oxccl.
Backend* find_backend(const ProcessGroupPtr& group) {
    return dynamic_cast<Backend*>(group->getBackend(at::kCPU).get());
}

Backend& backend_of(const ProcessGroupPtr& group) {
    Backend* backend = find_backend(group);
    if (!backend) refuse("`group` does not use oxccl for CPU tensors");
    return *backend;
}

// Runs `call` in the group `name`. If another backend has that, or PyTorch's debugging wrapper,
// `otherwise` makes the call through it.
template <typename Otherwise>
C10_ALWAYS_INLINE void run_in(std::string_view name, const Call& call, Otherwise otherwise) {
    // PyTorch's registry costs as much as a short collective. A closed group's name may be reused.
    thread_local struct {
        std::string name;
        std::weak_ptr<Group> group;
    } last;
    if (const auto group = last.group.lock(); group && group->is_open() && last.name == name) {
        return group->run(call);
    }
    const ProcessGroupPtr group = c10d::resolve_process_group(std::string(name));
    if (const Backend* backend = find_backend(group)) {
        last = {std::string(name), backend->group()};
        backend->group()->run(call);
    } else {
        otherwise(*group)->wait();
    }
}

void all_reduce(at::Tensor& tensor, std::string_view group_name) {
    run_in(group_name, {AllReduce, tensor, tensor}, [&](c10d::ProcessGroup& group) {
        std::vector<at::Tensor> tensors{tensor};
        return group.allreduce(tensors);
    });
}

void all_gather(at::Tensor& output, const at::Tensor& input, std::string_view group_name) {
    run_in(group_name, {AllGather, input, output}, [&](c10d::ProcessGroup& group) {
        at::Tensor own = input;
        return group._allgather_base(output, own);
    });
}

void reduce_scatter(at::Tensor& output, const at::Tensor& input, std::string_view group_name) {
    run_in(group_name, {ReduceScatter, input, output}, [&](c10d::ProcessGroup& group) {
        at::Tensor whole = input;
        return group._reduce_scatter_base(output, whole);
    });
}

bool cancel(const WorkPtr& work) {
    auto* own = dynamic_cast<Work*>(work.get());
    return own && own->cancel();
}

std::optional<std::string> flight_record(const ProcessGroupPtr& group) {
    return backend_of(group).group()->flight_record();
}

// `ProcessGroup::getStore` is newer than PyTorch 2.7.
struct StoreAccess : c10d::ProcessGroup {
    static StorePtr of(const c10d::ProcessGroup& group) { return group.*&StoreAccess::store_; }
};

// Forms a backend with the store, rank and size of `carrier`, and registers it there.
void join(const ProcessGroupPtr& carrier, std::string name, int64_t timeout_ms, bool is_gloo,
          std::optional<WorkPtr> python_store) {
    const StorePtr store = StoreAccess::of(*carrier);
    auto gloo = is_gloo ? std::make_unique<RealGloo>(store, std::move(python_store)) : nullptr;
    const BackendPtr backend =
        c10::make_intrusive<Backend>(store, name, carrier->getRank(), carrier->getSize(),
                                     Milliseconds(timeout_ms), std::move(gloo));
    carrier->setBackend(at::kCPU, c10d::ProcessGroup::BackendType::UNDEFINED, backend);
}

void set_raiser(WorkPtr work) { raiser = work.release(); }

int64_t timeout(const ProcessGroupPtr& group) { return backend_of(group).timeout().count(); }

void set_timeout(const ProcessGroupPtr& group, int64_t timeout_ms) {
    backend_of(group).setTimeout(Milliseconds(timeout_ms));
}

void do_nothing(const c10::OperatorHandle&, torch::jit::Stack* stack) { stack->clear(); }

constexpr const char* COLLECTIVES[] = {"all_reduce_", "all_gather_", "reduce_scatter_"};

}  // namespace

TORCH_LIBRARY(oxccl, library) {
    // They return nothing, which is what lets `torch.compile` treat them as mutations.
    const std::vector<at::Tag> tags{at::Tag::pt2_compliant_tag};
    library.def("all_reduce_(Tensor(a!) tensor, str group_name) -> ()", tags);
    library.def("all_gather_(Tensor(a!) output, Tensor input, str group_name) -> ()", tags);
    library.def("reduce_scatter_(Tensor(a!) output, Tensor input, str group_name) -> ()", tags);
    library.def("cancel", cancel);
    library.def("flight_record", flight_record);
    library.def("_join", join);
    library.def("_set_raiser", set_raiser);
    library.def("_timeout", timeout);
    library.def("_set_timeout", set_timeout);
    library.def(
        "_connect_gloo(__torch__.torch.classes.c10d.ProcessGroup carrier, "
        "__torch__.torch.classes.c10d.Work? python_store, int timeout_ms) -> ()");
}

TORCH_LIBRARY_IMPL(oxccl, CPU, library) {
    library.impl("all_reduce_", TORCH_FN(all_reduce));
    library.impl("all_gather_", TORCH_FN(all_gather));
    library.impl("reduce_scatter_", TORCH_FN(reduce_scatter));
}

TORCH_LIBRARY_IMPL(oxccl, Meta, library) {
    for (const char* name : COLLECTIVES) {
        library.impl(name, torch::CppFunction::makeFromBoxedFunction<do_nothing>());
    }
}

// As with `torch.distributed`'s own collectives, autograd does not see them.
TORCH_LIBRARY_IMPL(oxccl, Autograd, library) {
    for (const char* name : COLLECTIVES) library.impl(name, torch::CppFunction::makeFallthrough());
}

}  // namespace oxccl
