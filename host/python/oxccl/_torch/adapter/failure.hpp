// From the library's failures to exceptions.

#pragma once

#include <memory>
#include <string_view>

#include <torch/csrc/distributed/c10d/Work.hpp>

#include "exports.h"

namespace oxccl {

using WorkPtr = c10::intrusive_ptr<c10d::Work>;

inline TorchBytes bytes(std::string_view text) {
    return {reinterpret_cast<const uint8_t*>(text.data()), text.size()};
}

inline std::string text(TorchBytes bytes) {
    return {reinterpret_cast<const char*>(bytes.data), bytes.length};
}

// A `Work` written in Python, whose `wait` raises the pending failure. PyTorch's own bindings then
// carry that exception back to Python, so the adapter needs neither pybind11 nor Python's headers.
// It is never freed, since the interpreter stops first.
inline c10d::Work* raiser = nullptr;

[[noreturn, gnu::cold, gnu::noinline]] inline void raise(TorchFailure* failure) {
    const std::string message = oxccl_torch_message(failure);
    oxccl_torch_make_pending(failure);
    raiser->wait();
    C10_THROW_ERROR(DistBackendError, message);
}

inline void check(TorchFailure* failure) {
    if (C10_UNLIKELY(failure)) raise(failure);
}

template <typename... Words>
[[noreturn, gnu::cold, gnu::noinline]] void refuse(const Words&... words) {
    raise(oxccl_torch_refusal(bytes(std::string(c10::str(words...)))));
}

// The failure as an exception that can be thrown many times, which a Python one cannot.
inline std::exception_ptr stored(TorchFailure* failure) {
    if (!failure) return nullptr;
    const std::string message = oxccl_torch_message(failure);
    oxccl_torch_drop_failure(failure);
    return std::make_exception_ptr(c10::DistBackendError(message));
}

// Frees what the library has made, with the function that it has for that.
template <auto drop>
struct Dropper {
    template <typename T>
    void operator()(T* pointer) const {
        drop(pointer);
    }
};

// `function`, for the library to call once.
template <typename Function>
TorchClosure closure(Function function) {
    const auto call = [](void* context) {
        const std::unique_ptr<Function> function(static_cast<Function*>(context));
        try {
            (*function)();
        } catch (const std::exception& error) {
            LOG(ERROR) << "oxccl: a callback threw an exception: " << error.what();
        }
    };
    return {call, new Function(std::move(function))};
}

}  // namespace oxccl
