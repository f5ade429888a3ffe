//! The typed interface, as a program would use it.

use allocation_counter::measure;
use oxccl::ReduceOp::{Max, Min, Prod, Sum};
use oxccl::{Blocks, Buffer, Communicator, ErrorKind, Result, bf16, f16};
use oxccl_tests::{config, each, threads};

#[test]
fn reductions() {
    threads(3, |mut world| {
        let r = world.rank() as i32;
        let (input, mut output) = ([r + 1, 10 * r], [0; 2]);
        world.all_reduce(&input, &mut output, Sum).unwrap();
        assert_eq!(output, [6, 30]);
        world.reduce(&input, &mut output, Prod, 1).unwrap();
        assert_eq!(output, if r == 1 { [6, 0] } else { [6, 30] });

        let mut buffer = input;
        world.reduce_in_place(&mut buffer, Max, 0).unwrap();
        assert_eq!(buffer, if r == 0 { [3, 20] } else { input });
        world.all_reduce_in_place(&mut buffer, Min).unwrap();
        assert_eq!(buffer, [2, 10]);

        let (mut blocks, mut own) = ([r, r + 10, r + 20], [0]);
        world.reduce_scatter(&blocks, &mut own, Sum).unwrap();
        assert_eq!(own, [3 + 30 * r]);
        let mut uneven = vec![0; [2, 0, 1][r as usize]];
        world.reduce_scatter_v(&blocks, &mut uneven, &[2, 0, 1], Sum).unwrap();
        assert_eq!(uneven, [&[3, 33][..], &[], &[63]][r as usize]);
        let mut copy = blocks;
        world.reduce_scatter_v_in_place(&mut copy, &[2, 0, 1], Sum).unwrap();
        assert_eq!(copy, [[3, 33, 20], [1, 11, 21], [2, 12, 63]][r as usize]);
        world.reduce_scatter_in_place(&mut blocks, Sum).unwrap();
        assert_eq!(blocks, [[3, 10, 20], [1, 33, 21], [2, 12, 63]][r as usize]);
    });
}

#[test]
fn gathers_and_scatters() {
    threads(3, |mut world| {
        let (rank, r) = (world.rank(), world.rank() as u8);
        let mut all = [9; 3];
        world.gather(&[r], &mut all, 2).unwrap();
        assert_eq!(all, if r == 2 { [0, 1, 2] } else { [9; 3] });
        world.broadcast(&mut all, 2).unwrap();
        assert_eq!(all, [0, 1, 2]);
        world.all_gather(&[r + 3], &mut all).unwrap();
        assert_eq!(all, [3, 4, 5]);
        all[rank] = r + 6;
        world.all_gather_in_place(&mut all).unwrap();
        assert_eq!(all, [6, 7, 8]);

        let mut own = [0];
        world.scatter(if r == 1 { &all } else { &[] }, &mut own, 1).unwrap();
        assert_eq!(own, [r + 6]);
        let mut buffer = if r == 1 { vec![20u8, 21, 22] } else { vec![0] };
        world.scatter_in_place(&mut buffer, 1).unwrap();
        assert_eq!(buffer, [&[20][..], &[20, 21, 22], &[22]][rank]);
        buffer.iter_mut().for_each(|value| *value += r);
        world.gather_in_place(&mut buffer, 1).unwrap();
        assert_eq!(buffer, [&[20][..], &[20, 22, 24], &[24]][rank]);

        let mut gaps = [9; 5];
        world
            .all_gather_v(
                &vec![r; rank],
                &mut gaps,
                Blocks::placed(&[0, 1, 2], &[usize::MAX, 4, 1]),
            )
            .unwrap();
        assert_eq!(gaps, [9, 2, 2, 9, 1]);
        let mut packed = [r; 3];
        world.all_gather_v_in_place(&mut packed, &vec![0, 1, 2]).unwrap();
        assert_eq!(packed, [1, 2, 2]);
    });
}

#[test]
fn all_to_alls() {
    threads(2, |mut world| {
        let (rank, r) = (world.rank(), world.rank() as u16 * 10);
        let (mut input, mut output) = ([r, r + 1], [0; 2]);
        world.all_to_all(&input, &mut output).unwrap();
        world.all_to_all_in_place(&mut input).unwrap();
        assert_eq!((input, output), ([[0, 10], [1, 11]][rank], input));

        let (mut input, mut output) = ([r, r + 1, r + 2], [99; 4]);
        world.all_to_all_v(&input, &[1, 2], &mut output, &[rank + 1; 2]).unwrap();
        assert_eq!(output, [[0, 10, 99, 99], [1, 2, 11, 12]][rank]);
        world.all_to_all_v_in_place(&mut input, &[[1, 2], [2, 1]][rank]).unwrap();
        assert_eq!(input, [[0, 10, 11], [1, 2, 12]][rank]);
    });
}

#[test]
fn no_rank_leaves_a_barrier_early() {
    use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
    let arrived = AtomicUsize::new(0);
    threads(5, |mut world| {
        for round in 1..200 {
            arrived.fetch_add(1, SeqCst);
            world.barrier().unwrap();
            assert!(arrived.load(SeqCst) >= 5 * round);
        }
    });
}

#[test]
fn nan_wins_with_the_same_bits_on_every_rank() {
    threads(4, |mut world| {
        macro_rules! check {
            ($($float:ty),*) => {$(
                for (op, holder) in [Sum, Prod, Max, Min].into_iter().flat_map(|op| (0..4).map(move |rank| (op, rank))) {
                    let odd_nan = <$float>::from_bits(!0);
                    let mut values = [if world.rank() == holder { odd_nan } else { <$float>::from(3u8) }; 67];
                    world.all_reduce_in_place(&mut values, op).unwrap();
                    assert_eq!(values.map(<$float>::to_bits), [<$float>::NAN.to_bits(); 67]);
                }
            )*};
        }
        check!(f16, bf16, f32, f64);
    });
}

#[test]
fn sub_communicators_work_beside_their_parent_and_outlive_it() {
    threads(5, |mut world| {
        let rank = world.rank();
        let mut half = world.split(rank as u32 % 2, -(rank as i64)).unwrap();
        assert_eq!(half.name(), format!("world/{}", rank % 2));
        let mut members = vec![0; half.size()];
        half.all_gather(&[rank as u64], &mut members).unwrap();
        assert_eq!(members, [&[4, 2, 0][..], &[3, 1]][rank % 2]);
        world.barrier().unwrap();
        drop(world);

        let mut same = half.split(0, 0).unwrap();
        assert_eq!((same.rank(), same.size()), (half.rank(), half.size()));
        same.all_reduce_in_place(&mut members, Sum).unwrap();
        assert_eq!(members, [&[12, 6, 0][..], &[6, 2]][rank % 2]);
    });
}

#[test]
fn an_id_can_be_used_again_at_once() {
    let id = uuid::Uuid::new_v4().to_string();
    each(0..3, |rank| {
        for round in 0..50u32 {
            let mut value = [round];
            config().join(&id, rank, 3).unwrap().all_reduce_in_place(&mut value, Sum).unwrap();
            assert_eq!(value, [3 * round]);
        }
    });
}

#[test]
fn library_memory_starts_as_zeros_and_grows() {
    for len in [0, 1, 1000, 100_000] {
        let mut used = Buffer::<u32>::zeroed(len).unwrap();
        assert!(used.len() == len && used.iter().all(|&value| value == 0));
        used.fill(7);
        drop(used);
        assert!(Buffer::<u32>::zeroed(len).unwrap().iter().all(|&value| value == 0));
    }
    // Past the first arena, and read by a peer from its far end.
    threads(2, |mut world| {
        let mut large = Buffer::<u8>::zeroed(300 << 20).unwrap();
        let end = &mut large[299 << 20..];
        end.fill(world.rank() as u8 + 1);
        world.broadcast(end, 1).unwrap();
        assert!(end.iter().all(|&byte| byte == 2));
    });
    assert_eq!(Buffer::<u64>::zeroed(usize::MAX / 4).unwrap_err().argument(), Some("len"));
    assert_eq!(Buffer::<u8>::zeroed(1 << 47).unwrap_err().kind(), ErrorKind::System);
}

fn step(world: &mut Communicator, input: &[f32], output: &mut [f32]) -> Result<()> {
    let (peer, counts) = (1 - world.rank(), [input.len() / 2; 2]);
    world.all_reduce(input, output, Sum)?;
    world.broadcast(output, 0)?;
    world.all_to_all_v(input, &counts, output, &counts)?;
    world.barrier()?;
    if peer == 1 { world.send(input, peer, 0) } else { world.receive(output, peer, 0) }
}

#[test]
fn a_repeated_call_allocates_nothing() {
    assert!(measure(|| drop(config().local(1))).count_total > 0);
    threads(2, |mut world| {
        for len in [2, 1000, 20_000, 4 << 20] {
            let (heap, mut library) = (vec![0.0; len], Buffer::zeroed(len).unwrap());
            // Mapping a peer's library memory allocates, once, in whichever call first reads it.
            (0..2).for_each(|root| world.broadcast(&mut library, root).unwrap());
            step(&mut world, &heap, &mut library).unwrap();
            for round in 0..30 {
                // Now and then the peer has to wait long enough to sleep, and to probe this rank.
                if round % 15 == world.rank() {
                    std::thread::sleep(std::time::Duration::from_millis(130));
                }
                let allocations = measure(|| step(&mut world, &heap, &mut library).unwrap());
                assert_eq!(allocations.count_total, 0, "{len} elements");
            }
        }
    });
}
