//! oxccl's typed Rust calls behind the C functions that `compare.c` declares. Any error aborts.
//!
//! # Safety
//!
//! `world` comes from `ox_join`, and each buffer is as long as its operation needs for `count`.

#![allow(unsafe_code, missing_docs, clippy::missing_safety_doc)]

use std::ffi::{CStr, c_char};
use std::slice::{from_raw_parts, from_raw_parts_mut};

use oxccl::ReduceOp::Sum;
use oxccl::{Buffer, Communicator};

#[unsafe(no_mangle)]
pub unsafe extern "C" fn ox_join(id: *const c_char, rank: usize, size: usize) -> Box<Communicator> {
    // SAFETY: the id is a C string.
    let id = unsafe { CStr::from_ptr(id) }.to_string_lossy();
    Box::new(Communicator::join(&id, rank, size).unwrap())
}

/// Library memory, for the life of the process.
#[unsafe(no_mangle)]
pub extern "C" fn ox_allocate(count: usize) -> *mut f32 {
    Box::leak(Box::new(Buffer::<f32>::zeroed(count).unwrap())).as_mut_ptr()
}

/// Each entry gives the blocks in the input and the output, and then the call.
macro_rules! entries {
    (
        |$world:ident, $input:ident, $output:ident, $root:ident|
        $($name:ident: $blocks:expr => $call:expr;)*
    ) => {$(
        #[unsafe(no_mangle)]
        #[allow(unused_variables)]
        pub unsafe extern "C" fn $name(
            $world: &mut Communicator,
            input: *const f32,
            output: *mut f32,
            count: usize,
            $root: usize,
        ) {
            let (inputs, outputs) = $blocks;
            // SAFETY: see the module.
            let ($input, $output) = unsafe {
                (from_raw_parts(input, inputs * count), from_raw_parts_mut(output, outputs * count))
            };
            $call.unwrap();
        }
    )*};
}

entries! { |world, input, output, root|
    ox_all_reduce: (1, 1) => world.all_reduce(input, output, Sum);
    ox_reduce: (1, 1) => world.reduce(input, output, Sum, root);
    ox_broadcast: (0, 1) => world.broadcast(output, root);
    ox_all_gather: (1, world.size()) => world.all_gather(input, output);
    ox_reduce_scatter: (world.size(), 1) => world.reduce_scatter(input, output, Sum);
    ox_all_to_all: (world.size(), world.size()) => world.all_to_all(input, output);
    ox_scatter: (world.size(), 1) => world.scatter(input, output, root);
}
