//! The slice maths, on cases worked by hand and on seeded random ones.

use oxccl_device::slice::*;
use oxccl_device::upstream::*;
use oxccl_shared::Status;

const fn at(offset: u64, bytes: u64) -> Slice {
    Slice { offset, bytes }
}

#[test]
fn parts_are_aligned_and_empty_ones_sit_at_the_end() {
    let parts = |count, unit, base| {
        let partition = prepare_slice_data(count, unit, 4, base).unwrap();
        [0, 1, 2, 3].map(|index| partition.part(index))
    };
    assert_eq!(parts(1000, 4, 0), [at(0, 1024), at(1024, 1024), at(2048, 1024), at(3072, 928)]);
    assert_eq!(parts(65, 2, 500), [at(500, 128), at(628, 2), at(630, 0), at(630, 0)]);
    assert_eq!(parts(0, 8, 7), [at(7, 0); 4]);
}

#[test]
fn a_streams_empty_part_sits_at_the_start() {
    let parts =
        [0, 1, 2].map(|stream| prepare_slice_mesh_stream(at(1000, 200), 3, stream).unwrap());
    assert_eq!(parts, [at(1000, 128), at(1128, 72), at(1000, 0)]);
}

#[test]
fn parts_tile_the_whole_at_every_alignment() {
    let mut random = fastrand::Rng::with_seed(1);
    for alignment in [align::SLICE, ON_CHIP_ALIGNMENT, A2_ALIGNMENT, align::A3].repeat(500) {
        let (whole, count) =
            (at(random.u64(..1 << 40), random.u64(..) >> random.u32(16..64)), random.u32(1..70));
        let partition = Partition::new(whole, count, alignment).unwrap();
        let parts: Vec<Slice> = (0..count).map(|index| partition.part(index)).collect();
        let mut packed: Vec<Slice> = parts.iter().map(|part| at(0, part.bytes)).collect();
        pack(&mut packed, whole.offset).unwrap();
        assert_eq!((sum(&parts), &packed), (Ok(whole.bytes), &parts));
        assert!(
            parts
                .iter()
                .all(|part| part.bytes == 0 || (part.offset - whole.offset) % alignment == 0)
        );
    }
}

#[test]
fn a_split_gives_the_first_fabric_whole_units() {
    assert_eq!(at(5, 1 << 20).split(90), Ok([at(5, 57 * 16384), at(5 + 57 * 16384, 7 * 16384)]));
    assert_eq!(at(0, 16384).split(10), Ok([at(0, 16384), at(16384, 0)]));
    assert_eq!(at(0, 20000).split(100), Ok([at(0, 20000), at(20000, 0)]));
    assert_eq!(at(0, 20000).split(101), Err(Status::Parameter));
}

#[test]
fn rounding() {
    assert_eq!([0, 1, 128].map(|bytes| align::up(bytes, 128)), [Some(0), Some(128), Some(128)]);
    assert_eq!([align::up(u64::MAX, 128), align::up(1, 0)], [None; 2]);
    assert_eq!([align::down(255, 128), align::down(255, 0)], [128, 0]);
    assert_eq!(slot_bytes(200 << 20, 7), Ok(29_959_296));
}

#[test]
fn impossible_requests_are_refused() {
    assert_eq!(prepare_slice_data(100, 4, 0, 0), Err(Status::Parameter));
    assert_eq!(prepare_slice_data(u64::MAX, 2, 1, 0), Err(Status::Parameter));
    assert_eq!(prepare_slice_data(8, 1, 1, u64::MAX), Err(Status::Parameter));
    assert_eq!(prepare_slice_mesh_stream(at(0, 8), 0, 0), Err(Status::Parameter));
    assert_eq!(sum(&[at(0, u64::MAX), at(0, 1)]), Err(Status::Parameter));
    assert_eq!(pack(&mut [at(0, 2)], u64::MAX), Err(Status::Parameter));
    assert_eq!(slot_bytes(128 * 8 - 1, 8), Err(Status::Unavailable));
}
