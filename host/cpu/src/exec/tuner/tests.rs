//! The search on made-up times, and whole ranks whose stores have been slowed.

#![allow(unsafe_code)]

use std::cell::Cell;
use std::sync::Arc;

use oxccl_plan::raw::{Buffers, Call};
use oxccl_plan::select::{Platform, Selector, Settings};
use oxccl_plan::validate::Validator;
use oxccl_plan::{BorrowedCall, CpuPlanner, Stores, Topology};
use oxccl_shared::{Algorithm, DataType};

use super::*;
use crate::exec::kernels::{self, Pair};
use crate::exec::{ExecContext, PlanRunner};
use crate::transport::{Effort, Stop};

fn whole_menu() -> Menu {
    Menu {
        first: Tactic {
            algorithm: Algorithm::STAR,
            chunk_log2: 19,
            staging: Stores::Vector,
            output: Stores::Vector,
            zero_copy: true,
        },
        algorithms: Algorithm::MESHES.into(),
        chunks: 14..=19,
        streams_staging: true,
        streams_output: true,
        has_zero_copy: true,
    }
}

/// Makes so many `calls`, each taking what `time` gives its tactic, and gives their times.
fn run(search: &mut Search, calls: usize, mut time: impl FnMut(Tactic) -> u32) -> Vec<u32> {
    let call = |_| {
        let Step { tactic, glimpse, round } = search.step(&whole_menu(), 1);
        let part = glimpse.map_or(tactic, |it| Tactic {
            staging: it.staging,
            output: it.output,
            ..tactic
        });
        let spent = (3 * time(tactic) + time(part)) / 4;
        round.inspect(|_| search.observe(spent));
        spent
    };
    (0..calls).map(call).collect()
}

/// A time that grows by a fifth for each way in which `tactic` differs from `ideal`.
fn distance(ideal: Tactic, tactic: Tactic) -> u32 {
    let differences = [
        tactic.algorithm != ideal.algorithm,
        tactic.staging != ideal.staging,
        tactic.output != ideal.output,
        tactic.zero_copy != ideal.zero_copy,
    ];
    let steps =
        tactic.chunk_log2.abs_diff(ideal.chunk_log2) + differences.map(u8::from).iter().sum::<u8>();
    (0..steps).fold(1000, |time, _| time * 6 / 5)
}

#[test]
fn a_search_finds_any_tactic_on_the_menu_through_noise() {
    let mut random = fastrand::Rng::with_seed(1);
    for ideal in whole_menu().all() {
        let mut search = Search::new(whole_menu().first, MOST_SAMPLES);
        run(&mut search, 4000, |tactic| match random.u32(..50) {
            0 => 100_000,
            noise => distance(ideal, tactic) + noise,
        });
        assert_eq!(search.best, ideal);
    }
}

#[test]
fn stores_that_are_five_times_slower_never_double_a_call() {
    let first = whole_menu().first;
    let is_first = |it: Tactic| (it.staging, it.output) == (first.staging, first.output);
    let times = run(&mut Search::new(first, 3), 2000, |it| if is_first(it) { 100 } else { 500 });
    assert_eq!(times.iter().max(), Some(&200));
}

#[test]
fn a_settled_search_seldom_explores_and_still_follows_a_change() {
    let (old, mut search) = (whole_menu().first, Search::new(whole_menu().first, 3));
    let times = run(&mut search, 100_000, |tactic| distance(old, tactic));
    assert!(times.iter().filter(|&&time| time > 1000).count() < 500);
    let new = Tactic { staging: Stores::Streaming, ..old };
    run(&mut search, 40_000, |tactic| distance(new, tactic));
    assert_eq!(search.best, new);
}

#[test]
fn the_log_gives_all_ranks_the_first_finding_and_the_last_rank_s_time() {
    let all = Membership::all(2).unwrap();
    let log = all[0].segment.control.trial_log();
    let finding = |number: u64| Finding {
        is_near: number & 1 == 0,
        is_mapped: number & 2 == 0,
        nanoseconds: (number & 4 == 0).then_some(!number as u32),
    };
    for number in 1..1000 {
        assert_eq!(log.agree(number, || finding(number)), Some(finding(number)));
        assert_eq!(log.agree(number, || finding(!number)), Some(finding(number)));
    }
    assert_eq!(log.agree(1, || finding(1)), None);

    // The clock's low bits wrap during the trial.
    let start = (7 << 40) - 150;
    log.stamp(0, 9, [start, start + 400]);
    assert_eq!(log.nanoseconds(9, start + 500), None);
    log.stamp(1, 9, [start + 100, start + 350]);
    assert_eq!(log.nanoseconds(9, start + 500), Some(300));
    assert_eq!(log.nanoseconds(9 + TRIALS as u64, start + 500), None);
}

thread_local! {
    static FAST: Cell<Stores> = const { Cell::new(Stores::Vector) };
}

/// The real copy, which then sleeps unless its stores are the [`FAST`] ones.
unsafe fn slowed(pair: Pair, bytes: usize, stores: Stores) {
    // SAFETY: this has the conditions of the kernel that it stands for.
    unsafe { (kernels::select().copy)(pair, bytes, stores) };
    if stores != FAST.get() {
        std::thread::sleep(Duration::from_nanos(8 * bytes as u64));
    }
}

/// Two ranks take turns on this thread, and make `operation` until its output has the `FAST` stores.
fn the_choice_moves(operation: Operation) {
    let topology = Topology::single(2).unwrap();
    let selector = Selector::new(Platform::cpu(&topology, 0.5), topology, Settings::default());
    let selector = Arc::new(selector.unwrap());
    let rank = |membership: Membership| {
        let planner = CpuPlanner::new(&selector, membership.rank, "slowed", None);
        let validator = Validator::new(membership.rank as usize, 2);
        let mut context = ExecContext::new(membership, Box::new(planner));
        context.interpreters[0].kernels.copy = slowed;
        let buffers = [vec![validator.rank as u8 + 1; 256 << 10], vec![0; 512 << 10]];
        (PlanRunner::for_collectives(&context), context, validator, buffers)
    };
    let mut ranks = Vec::from_iter(Membership::all(2).unwrap().into_iter().map(rank));
    let blocks = oxccl_plan::Blocks::from(&[256usize << 10; 2][..]);
    let mut call_and_ask = || {
        let mut calls = Vec::new();
        for (runner, context, validator, [input, output]) in &mut ranks {
            output.fill(0);
            let buffers = Buffers::Two(&raw const input[..], &raw mut output[..]);
            let call =
                Call { output_blocks: blocks, ..Call::new(operation, DataType::Uint8, buffers) };
            let (call, blocks) = validator.check(&call).unwrap();
            // SAFETY: the call is valid, and ends below.
            runner.start(context, &unsafe { BorrowedCall::new(call, blocks) }, 0).unwrap();
            calls.push(call);
        }
        let mut unfinished = vec![0, 1];
        while !unfinished.is_empty() {
            unfinished.retain(|&rank| {
                let (runner, context, ..) = &mut ranks[rank];
                match runner.advance(context, Effort { spins: 0, bytes: usize::MAX }) {
                    Err(Stop::Blocked(_)) => true,
                    outcome => outcome.map(|()| false).unwrap(),
                }
            });
        }
        let (_, context, _, [_, output]) = &ranks[0];
        assert_eq!(*output, [[1; 256 << 10], [2; 256 << 10]].as_flattened());
        context.tactics(&calls[0]).unwrap().1
    };
    for fast in [Stores::String, Stores::Vector] {
        FAST.set(fast);
        let mut tactics = std::iter::repeat_with(&mut call_and_ask).take(5000);
        assert!(tactics.any(|it| (it.staging, it.output) == (fast, fast)), "{fast} was not found");
    }
}

#[test]
fn a_joint_choice_moves_off_stores_that_have_been_slowed() {
    the_choice_moves(Operation::AllGather);
}

#[test]
fn a_solo_choice_moves_off_stores_that_have_been_slowed() {
    the_choice_moves(Operation::AllGatherV);
}
