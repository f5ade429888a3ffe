//! A kernel that panics, for the test of the panic handler. No input makes the real one do so.

#![no_std]
#![allow(unsafe_code)]

#[unsafe(no_mangle)]
extern "C" fn LaunchAicpuKernel(_: *const oxccl_kernel::OpParam) -> u32 {
    panic!()
}
