//! Long calls on CPUs give the reference's bits, whichever tactics the ranks take.

use std::time::Duration;

use oxccl::raw::{Stores, Tactic};
use oxccl::{DataType, ErrorKind, Operation};
use oxccl_tests::{Buffers, collectives, draw, expect_refusal, threads};
use oxccl_verify::Case;
use strum::VariantArray;

fn floats(operation: Operation, size: u32, count: usize, random: &mut fastrand::Rng) -> Case {
    Case { data_type: DataType::Fp32, ..draw(operation, size, count, random) }
}

fn with_data() -> impl Iterator<Item = Operation> {
    collectives().filter(|&operation| operation != Operation::Barrier)
}

#[test]
fn each_rank_may_pin_its_own_stores_with_any_algorithm_and_chunk() {
    for size in 2..=4 {
        threads(size as usize, |mut world| {
            let mut random = fastrand::Rng::with_seed(size.into());
            let mut own = fastrand::Rng::with_seed(100 + world.rank() as u64);
            for operation in with_data().flat_map(|operation| [operation; 12]) {
                let case = floats(operation, size, random.usize(5000..40_000), &mut random);
                let (mut buffers, draws) = (Buffers::new(case, world.rank()), random.usize(..));
                let call = buffers.calls()[0];
                if let Some((menu, now)) = world.tactics(&call).unwrap() {
                    let (forms, chunks) = (menu.algorithms, Vec::from_iter(menu.chunks));
                    let tactic = Tactic {
                        algorithm: *forms.get(draws % forms.len().max(1)).unwrap_or(&now.algorithm),
                        chunk_log2: chunks[draws / 8 % chunks.len()],
                        staging: *own.choice(Stores::VARIANTS).unwrap(),
                        output: *own.choice(Stores::VARIANTS).unwrap(),
                        zero_copy: own.bool(),
                    };
                    world.pin_tactic(&call, tactic).unwrap();
                    assert_eq!(world.tactics(&call).unwrap().unwrap().1, tactic);
                }
                buffers.run(&mut world);
            }
        });
    }
}

#[test]
fn calls_are_right_all_through_a_search() {
    for size in [2, 3] {
        threads(size as usize, |mut world| {
            let mut random = fastrand::Rng::with_seed(size.into());
            for operation in with_data().flat_map(|operation| [operation; 250]) {
                let case = draw(operation, size, 0, &mut random);
                let count = random.usize(33_000..65_000) / case.data_type.size() as usize;
                Buffers::new(Case { count, ..case }, world.rank()).run(&mut world);
            }
        });
    }
}

#[test]
fn ranks_may_run_ahead_of_one_that_is_late() {
    threads(5, |mut world| {
        let (input, mut output) = ([world.rank() as u8; 5000], [0; 25_000]);
        for _ in 0..20 {
            world.barrier().unwrap();
            if world.rank() == 4 {
                std::thread::sleep(Duration::from_millis(10));
            }
            for root in (0..4).flat_map(|root| [root; 4]) {
                world.gather(&input, &mut output, root).unwrap();
                assert!(world.rank() != root || output[24_999] == 4);
                output.fill(0);
            }
        }
    });
}

#[test]
fn a_wrong_pin_is_refused_and_pins_that_differ_are_an_error() {
    threads(2, |mut world| {
        let mut short = Buffers::new(Case::new(Operation::AllReduce, 2, 10), world.rank());
        assert!(world.tactics(&short.calls()[0]).unwrap().is_none());
        expect_refusal(world.pin_tactic(&short.calls()[0], None), "call", "no tactics");

        let mut long = Buffers::new(Case::new(Operation::AllReduce, 2, 100_000), world.rank());
        let call = long.calls()[0];
        let (_, now) = world.tactics(&call).unwrap().unwrap();
        let huge = Tactic { chunk_log2: 200, ..now };
        expect_refusal(world.pin_tactic(&call, huge), "tactic", "not on the call's menu");

        world.pin_tactic(&call, Tactic { chunk_log2: 14 + world.rank() as u8, ..now }).unwrap();
        assert_eq!(long.call(&mut world).unwrap_err().kind(), ErrorKind::Mismatch);
    });
}
