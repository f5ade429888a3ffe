//! oxccl's typed Rust calls behind the C functions that `compare.c` declares. Any error aborts.
//!
//! # Safety
//!
//! `world` comes from `ox_join`, and each buffer is as long as its operation needs for `count`
//! or `counts`, which has an entry a rank.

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

/// Each entry gives the lengths of the input and the output, and then the call.
macro_rules! entries {
    (
        |$world:ident, $input:ident, $output:ident, $count:ident, $root:ident, $counts:ident|
        $($name:ident: $lengths:expr => $call:expr;)*
    ) => {$(
        #[unsafe(no_mangle)]
        #[allow(unused_variables)]
        pub unsafe extern "C" fn $name(
            $world: &mut Communicator,
            input: *const f32,
            output: *mut f32,
            $count: usize,
            $root: usize,
            counts: *const usize,
        ) {
            // SAFETY: see the module.
            let ($counts, $input, $output) = unsafe {
                let $counts = from_raw_parts(counts, $world.size());
                let (inputs, outputs) = $lengths;
                ($counts, from_raw_parts(input, inputs), from_raw_parts_mut(output, outputs))
            };
            $call.unwrap();
        }
    )*};
}

entries! { |world, input, output, count, root, counts|
    ox_all_reduce: (count, count) => world.all_reduce(input, output, Sum);
    ox_reduce: (count, count) => world.reduce(input, output, Sum, root);
    ox_broadcast: (0, count) => world.broadcast(output, root);
    ox_all_gather: (count, world.size() * count) => world.all_gather(input, output);
    ox_reduce_scatter: (world.size() * count, count) => world.reduce_scatter(input, output, Sum);
    ox_all_to_all: (world.size() * count, world.size() * count) => world.all_to_all(input, output);
    ox_scatter: (world.size() * count, count) => world.scatter(input, output, root);
    ox_all_reduce_in_place: (0, count) => world.all_reduce_in_place(output, Sum);
    ox_reduce_in_place: (0, count) => world.reduce_in_place(output, Sum, root);
    ox_all_gather_in_place: (0, world.size() * count) => world.all_gather_in_place(output);
    ox_gather: (count, world.size() * count) => world.gather(input, output, root);
    ox_all_gather_v: (counts[world.rank()], counts.iter().sum())
        => world.all_gather_v(input, output, counts);
    ox_reduce_scatter_v: (counts.iter().sum(), counts[world.rank()])
        => world.reduce_scatter_v(input, output, counts, Sum);
    ox_all_to_all_v: (counts.iter().sum(), counts.iter().sum())
        => world.all_to_all_v(input, counts, output, counts);
    ox_barrier: (0, 0) => world.barrier();
    ox_ping_pong: (count, count) => match world.rank() {
        0 => world.send(input, 1, 0).and_then(|()| world.receive(output, 1, 0)),
        1 => world.receive(output, 0, 0).and_then(|()| world.send(input, 0, 0)),
        _ => Ok(()),
    };
}
