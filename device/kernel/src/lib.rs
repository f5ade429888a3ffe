//! The binary that an Ascend NPU loads on its AICPU: `oxccl-device`, over HCOMM's primitives.
//!
//! A launch holds the communicator, waits for the caller's stream, queues the call's tasks and lets
//! the stream go on. It returns before they have run. `linker/build.sh` links this crate, or one
//! that adds templates to it with [`entry!`].

#![no_std]
#![deny(clippy::indexing_slicing, clippy::panic, clippy::unwrap_used, clippy::expect_used)]

mod hcomm;
mod launch;
mod log;
mod queues;
mod signatures;
mod software;

pub use launch::launch;
pub use oxccl_shared::OpParam;

/// Exports `LaunchAicpuKernel`, which expands the built-in templates and those listed.
#[cfg(feature = "binary")]
#[macro_export]
macro_rules! entry {
    ($($template:expr),* $(,)?) => {
        #[allow(unsafe_code)]
        #[unsafe(no_mangle)]
        unsafe extern "C" fn LaunchAicpuKernel(param: *const $crate::OpParam) -> u32 {
            // SAFETY: the runtime passes its copy of the launch's arguments.
            unsafe { $crate::launch(param, &[$($template),*]) }
        }
    };
}

/// Exports `LaunchAicpuKernel`, which expands the built-in templates and those listed, when
/// `linker/build.sh` builds the crate. A host that links it for its templates gets nothing.
#[cfg(not(feature = "binary"))]
#[macro_export]
macro_rules! entry {
    ($($template:expr),* $(,)?) => {};
}

#[cfg(feature = "entry")]
entry!();
