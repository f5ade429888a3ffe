//! Records are viewed in place, and bad bytes get a status.

use std::mem::offset_of;

use oxccl_shared::*;
use zerocopy::{FromZeros, IntoBytes, TryFromBytes};

/// An aligned `OpParam` for two ranks, with `tail` after it.
fn record(operation: Operation, tail: &[u64]) -> Vec<u64> {
    let mut words = vec![0; size_of::<OpParam>() / 8];
    set(&mut words, offset_of!(OpParam, operation), operation as u32);
    let mut param = OpParam::try_read_from_bytes(words.as_bytes()).unwrap();
    param.header = OpParam::header(size_of_val(tail) as u64);
    param.rank_size = 2;
    param.write_to(words.as_mut_bytes()).unwrap();
    [&words, tail].concat()
}

fn set(words: &mut [u64], offset: usize, value: u32) {
    value.write_to_prefix(&mut words.as_mut_bytes()[offset..]).unwrap();
}

fn status(bytes: &[u8]) -> Status {
    ParamView::new(bytes).err().unwrap_or(Status::Success)
}

#[test]
fn a_view_points_into_the_bytes() {
    let words = record(Operation::AllToAllV, &[1, 2, 3, 4, 5, 6, 7, 8]);
    let view = ParamView::new(words.as_bytes()).unwrap();
    assert_eq!(std::ptr::from_ref(view.param).addr(), words.as_ptr().addr());
    assert_eq!(view.input_blocks[1], Block { count: 3, displacement: 4 });
    assert_eq!(view.output_blocks[0], Block { count: 5, displacement: 6 });
}

#[test]
fn every_shorter_length_is_refused() {
    let words = record(Operation::AllGatherV, &[1, 0, 1, 1]);
    let bytes = words.as_bytes();
    assert_eq!(status(bytes), Status::Success);
    for length in 0..bytes.len() {
        assert_eq!(status(&bytes[..length]), Status::Parameter, "{length} bytes");
    }
}

#[test]
fn misaligned_bytes_are_refused() {
    let words = record(Operation::Barrier, &[]);
    for shift in 1..8 {
        let mut shifted = vec![0u64; words.len() + 1];
        words.write_to_prefix(&mut shifted.as_mut_bytes()[shift..]).unwrap();
        assert_eq!(status(&shifted.as_bytes()[shift..]), Status::Pointer);
    }
}

#[test]
fn a_wrong_field_is_refused() {
    for (offset, value, expected) in [
        (offset_of!(RecordHeader, magic), 7, Status::Parameter),
        (offset_of!(RecordHeader, version), 1, Status::NotSupported),
        (offset_of!(RecordHeader, tail_bytes), u32::MAX, Status::Parameter),
        (offset_of!(OpParam, operation), 0, Status::Parameter),
        (offset_of!(OpParam, data_type), 13, Status::Parameter),
        (offset_of!(OpParam, reduce_op), 255, Status::Parameter),
        (offset_of!(OpParam, route.stage), 999, Status::Parameter),
    ] {
        let mut words = record(Operation::AllReduce, &[]);
        set(&mut words, offset, value);
        assert_eq!(status(words.as_bytes()), expected, "offset {offset}");
    }
}

#[test]
fn the_tail_must_suit_the_operation() {
    let status = |operation, tail| status(record(operation, tail).as_bytes());
    assert_eq!(status(Operation::AllToAllV, &[0; 4]), Status::Parameter);
    assert_eq!(status(Operation::AllReduce, &[0; 3]), Status::Parameter);
    assert_eq!(status(Operation::BatchSendReceive, &[0; 3]), Status::Success);
    assert_eq!(status(Operation::BatchSendReceive, &[0, 0, 2]), Status::Parameter);
    assert_eq!(status(Operation::BatchSendReceive, &[0; 3 * 1025]), Status::Parameter);
}

#[test]
fn a_resource_tail_holds_threads_then_channels() {
    let context = ResourceContext {
        header: ResourceContext::header(40),
        lanes: 2,
        ..FromZeros::new_zeroed()
    };
    let mut words = [0, 0, 0, 0, 0, 0, 10, 11, 20, 21, 2u64];
    context.write_to_prefix(words.as_mut_bytes()).unwrap();
    let view = ResourceView::new(words.as_bytes()).unwrap();
    assert_eq!(view.threads, [10, 11]);
    assert_eq!(
        view.channels,
        [Channel { handle: 20, staging: 21, capabilities: Capabilities::READ_REDUCE, reserved: 0 }]
    );
    assert_eq!(ParamView::new(words.as_bytes()).unwrap_err(), Status::Parameter);
}

#[test]
fn names_are_those_that_hccl_test_takes() {
    assert_eq!("bfp16".parse(), Ok(DataType::Bf16));
    assert_eq!("fp8e4m3".parse(), Ok(DataType::Fp8e4m3));
    assert_eq!("uint64".parse(), Ok(DataType::Uint64));
    assert_eq!(Operation::AllToAllV.to_string(), "all_to_all_v");
}
