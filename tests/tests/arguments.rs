//! A bad argument is named, and leaves the communicator usable.

#![allow(unsafe_code)]

use std::ptr::slice_from_raw_parts_mut;

use oxccl::ReduceOp::Sum;
use oxccl::raw::{Buffers, Call};
use oxccl::{Blocks, Communicator, Config, DataType, Operation, Status};
use oxccl_tests::{expect_refusal, threads};

type BadCall = fn(&mut Communicator) -> oxccl::Result<()>;

/// Has rank 1 alone make each bad call. The next collective must still match the other ranks'.
fn refuses(calls: &[(&str, &str, BadCall)]) {
    threads(3, |mut world| {
        for &(argument, words, call) in calls {
            if world.rank() == 1 {
                let words = format!("`{argument}` {words}");
                let error = expect_refusal(call(&mut world), argument, &words);
                assert_eq!(error.status(), Status::Parameter, "{error}");
                assert!(error.to_string().starts_with("rank 1 of \"world\": "), "{error}");
            }
            let mut sum = [1u8];
            world.all_reduce_in_place(&mut sum, Sum).unwrap();
            assert_eq!(sum, [3]);
        }
    });
}

#[test]
fn wrong_lengths() {
    refuses(&[
        ("input", "holds 3 elements, but `output` calls for 4", |w| {
            w.all_reduce(&[0u8; 3], &mut [0; 4], Sum)
        }),
        ("input", "holds 3 elements, but `output` calls for 0", |w| {
            w.reduce(&[0u8; 3], &mut [], Sum, 1)
        }),
        ("output", "holds 5 elements, but needs 2 for each of 3", |w| {
            w.all_gather(&[0u8; 2], &mut [0; 5])
        }),
        ("output", "holds 9 elements, but needs 2 for each of 3", |w| {
            w.gather(&[0u8; 2], &mut [0; 9], 1)
        }),
        ("input", "holds 7 elements, but needs 2 for each of 3", |w| {
            w.reduce_scatter(&[0u8; 7], &mut [0; 2], Sum)
        }),
        ("input", "holds 0 elements, but needs 2 for each of 3", |w| {
            w.scatter(&[], &mut [0u8; 2], 1)
        }),
        ("input", "holds 4 elements, but needs the same number", |w| {
            w.all_to_all(&[0u8; 4], &mut [0; 4])
        }),
        ("output", "holds 6 elements, but `input` holds 3", |w| {
            w.all_to_all(&[0u8; 3], &mut [0; 6])
        }),
        ("buffer", "holds 4 elements, but needs the same number", |w| {
            w.all_gather_in_place(&mut [0u8; 4])
        }),
        ("input", "holds 2 elements, but `output` calls for 1", |w| {
            w.all_gather_v(&[0u8; 2], &mut [0; 9], &[1; 3])
        }),
    ]);
}

#[test]
fn wrong_blocks() {
    const MAX: usize = usize::MAX;
    refuses(&[
        ("blocks", "has 2 counts, but there are 3", |w| {
            w.all_gather_v(&[0u8], &mut [0; 9], &[1; 2])
        }),
        ("blocks", "has 4 displacements", |w| {
            w.all_gather_v_in_place(&mut [0u8; 9], Blocks::placed(&[1; 3], &[0; 4]))
        }),
        ("blocks", "gives rank 2 elements 2..4, but the buffer holds 3", |w| {
            w.reduce_scatter_v(&[0u8; 3], &mut [0], &[1, 1, 2], Sum)
        }),
        ("blocks", "places ranks 0 and 2 over each other", |w| {
            w.all_gather_v(&[0u8], &mut [0; 9], Blocks::placed(&[2, 1, 2], &[4, 0, 3]))
        }),
        ("blocks", "places ranks 0 and 1 over each other", |w| {
            w.reduce_scatter_v_in_place(&mut [0u8; 9], Blocks::placed(&[2; 3], &[0, 1, 5]), Sum)
        }),
        ("output_blocks", "expects 2 elements from this rank itself", |w| {
            w.all_to_all_v(&[0u8; 3], &[1; 3], &mut [0; 9], &[2; 3])
        }),
        (
            "input_blocks",
            "gives rank 0 18446744073709551615 elements from 0 on, and the size in bytes overflows",
            |w| w.all_to_all_v(&[0u8], &[MAX, 1, 1], &mut [0; 3], &[1; 3]),
        ),
        ("blocks", "gives rank 2 1 elements from 4611686018427387904 on", |w| {
            w.all_gather_v(&[0u32], &mut [0; 3], Blocks::placed(&[1; 3], &[0, 1, 1 << 62]))
        }),
    ]);
}

#[test]
fn ranks_out_of_range() {
    refuses(&[
        ("root", "is 3, but there are 3 ranks", |w| w.broadcast(&mut [0u8], 3)),
        ("root", "is 4294967296", |w| w.reduce_in_place(&mut [0u8], Sum, 1 << 32)),
        ("root", "is 3", |w| w.queue(|queue| queue.scatter_in_place(&mut [0u8; 0], 3).map(drop))),
        ("peer", "is 7, but there are 3 ranks", |w| w.send(&[0u8], 7, 0)),
        ("peer", "is this rank", |w| w.receive(&mut [0u8], 1, 0)),
    ]);
}

/// A call on two parts of one array, each given as its offset and length in bytes.
fn raw(
    world: &mut Communicator,
    operation: Operation,
    data_type: DataType,
    parts: [(usize, usize); 2],
) -> oxccl::Result<()> {
    let mut memory = [0u8; 64];
    let start = memory.as_mut_ptr();
    let [input, output] =
        parts.map(|(offset, bytes)| slice_from_raw_parts_mut(start.wrapping_add(offset), bytes));
    // SAFETY: a part that is not within the array is refused before it is used.
    unsafe { world.call(&Call::new(operation, data_type, Buffers::Two(input, output))) }
}

#[test]
fn wrong_raw_buffers() {
    use DataType::{Fp8e4m3, Fp32};
    use Operation::*;
    refuses(&[
        ("input", "overlaps `output`", |w| raw(w, AllReduce, Fp32, [(0, 16), (4, 16)])),
        ("input", "overlaps `output`", |w| raw(w, AllReduce, Fp32, [(15, 16), (0, 16)])),
        ("input", "overlaps `output`", |w| raw(w, AllGather, Fp32, [(0, 8), (0, 24)])),
        ("output", "overlaps `input`", |w| raw(w, ReduceScatter, Fp32, [(0, 24), (16, 8)])),
        ("output", "overlaps `input`", |w| raw(w, AllToAll, Fp32, [(0, 24), (8, 24)])),
        ("output", "is 18446744073709551612 bytes long, which overflows", |w| {
            raw(w, Broadcast, Fp32, [(0, 0), (0, usize::MAX - 3)])
        }),
        ("input", "is 6 bytes long, which is not a whole number of fp32", |w| {
            raw(w, AllReduce, Fp32, [(0, 6), (8, 6)])
        }),
        ("data_type", "is fp8e4m3, which cannot be reduced", |w| {
            raw(w, AllReduce, Fp8e4m3, [(0, 8), (8, 8)])
        }),
        ("operation", "is a batch", |w| raw(w, BatchSendReceive, Fp32, [(0, 8), (8, 8)])),
        ("buffer", "is null", |w| {
            let null = Buffers::One(slice_from_raw_parts_mut(std::ptr::null_mut(), 4));
            // SAFETY: the call is refused.
            unsafe { w.call(&Call::new(Broadcast, Fp32, null)) }
        }),
    ]);
}

#[test]
fn wrong_settings() {
    expect_refusal(Communicator::local(0), "size", "");
    expect_refusal(Communicator::local(513), "size", "");
    expect_refusal(Communicator::join("unused", 2, 2), "rank", "");
    expect_refusal(Config::new().name("n".repeat(128)).local(1), "name", "");
    expect_refusal(Communicator::from_env(), "OXCCL_RANK", "");
}
