//! A join that timed out or was interrupted can be tried again.

use std::time::Duration;

use oxccl::{Communicator, Config, ErrorKind, Interrupt};
use oxccl_tests::{Job, config, each, loopback};
use strum::VariantArray;

use crate::rank::{Way, folder};
use crate::{check_sum, expect_error, tcp};

const BRIEF: Duration = Duration::from_millis(50);

/// A function that joins one group of three, as the rank that it is given.
type Join<'a> = &'a (dyn Fn(&Config, usize) -> oxccl::Result<Communicator> + Sync);

/// Runs `test` for each way and transport.
fn for_each_way(test: impl Fn(&Config, Join<'_>)) {
    for (&way, config) in Way::VARIANTS.iter().flat_map(|way| [(way, config()), (way, tcp())]) {
        let (folder, at) = (folder(3), loopback());
        let (config, host) = (config.local_address(at.ip()), at.ip().to_string());
        if way == Way::Invitation {
            let invitation = config.invite().unwrap().to_bytes();
            std::fs::write(folder.path().join("invitation"), invitation).unwrap();
        }
        test(&config, &|config, rank| {
            way.join(config, (folder.path(), (&host, at.port())), rank, 3)
        });
    }
}

/// Some of the ranks time out, and then all come.
fn time_out_and_retry(config: &Config, join: Join<'_>) {
    let brief = config.clone().join_timeout(BRIEF);
    for ranks in [&[0][..], &[1], &[0, 1]] {
        each(ranks, |&rank| expect_error(join(&brief, rank), ErrorKind::Timeout, &[]));
    }
    each(0..3, |rank| check_sum(&mut join(config, rank).unwrap(), 0));
}

#[test]
fn after_a_timeout() {
    for_each_way(time_out_and_retry);
}

#[test]
fn after_an_interrupt_which_the_waiting_ranks_do_not_notice() {
    for interrupted in [0, 1] {
        for_each_way(|config, join| {
            let finish = |rank| check_sum(&mut join(config, rank).unwrap(), 0);
            std::thread::scope(|scope| {
                scope.spawn(|| finish(1 - interrupted));
                let interrupt = Interrupt::default();
                let raiser = interrupt.clone();
                scope.spawn(move || {
                    std::thread::sleep(BRIEF);
                    raiser.raise();
                });
                let outcome = interrupt.scope(|| join(config, interrupted));
                expect_error(outcome, ErrorKind::Aborted, &[]);
                each([interrupted, 2], finish);
            });
        });
    }
}

#[test]
fn from_env_when_only_one_rank_had_tried() {
    Job::run(2, |rank| {
        let gate = || config().join("gate", rank, 2).unwrap();
        for tries in [0, 1] {
            if rank == tries {
                expect_error(config().join_timeout(BRIEF).from_env(), ErrorKind::Timeout, &[]);
            }
            gate();
            check_sum(&mut config().from_env().unwrap(), 0);
        }
    });
}

#[test]
fn a_subgroup_after_a_timeout() {
    let families: Vec<_> = config().local(3).unwrap().iter().map(|one| one.family()).collect();
    let join =
        |config: &Config, rank: usize| config.join_within(&families[rank], "all", &[0, 1, 2]);
    time_out_and_retry(&config(), &join);
}
