//! A join that timed out or was interrupted can be tried again.

use std::time::Duration;

use oxccl::{Config, ErrorKind, Interrupt};
use oxccl_tests::{Job, config, each, loopback};
use strum::VariantArray;

use crate::rank::{Way, folder};
use crate::{check_sum, tcp};

const BRIEF: Duration = Duration::from_millis(50);

/// Runs `test` for each way and transport. It gets a function that joins one group of three.
fn for_each_way(
    test: impl Fn(&Config, &(dyn Fn(&Config, usize) -> oxccl::Result<oxccl::Communicator> + Sync)),
) {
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

#[test]
fn after_a_timeout() {
    for_each_way(|config, join| {
        for ranks in [&[0][..], &[1], &[0, 1]] {
            each(ranks, |&rank| {
                let error = join(&config.clone().join_timeout(BRIEF), rank).unwrap_err();
                assert_eq!(error.kind(), ErrorKind::Timeout, "{error}");
            });
        }
        each(0..3, |rank| check_sum(&mut join(config, rank).unwrap(), 0));
    });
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
                let error = interrupt.scope(|| join(config, interrupted)).unwrap_err();
                assert_eq!(error.kind(), ErrorKind::Aborted, "{error}");
                each([interrupted, 2], finish);
            });
        });
    }
}

#[test]
fn from_env_when_only_one_rank_had_tried() {
    Job::act(|rank| {
        let gate = || config().join("gate", rank, 2).unwrap();
        for tries in [0, 1] {
            if rank == tries {
                let error = config().join_timeout(BRIEF).from_env().unwrap_err();
                assert_eq!(error.kind(), ErrorKind::Timeout, "{error}");
            }
            gate();
            check_sum(&mut config().from_env().unwrap(), 0);
        }
    });
    Job::here(2, |_, _| ()).expect_success(0..2);
}

#[test]
fn a_subgroup_after_a_timeout() {
    let families: Vec<_> = config().local(3).unwrap().iter().map(|one| one.family()).collect();
    let join = |config: Config, rank: usize| config.join_within(&families[rank], "all", &[0, 1, 2]);
    for ranks in [&[0][..], &[1], &[0, 1]] {
        each(ranks, |&rank| {
            assert_eq!(
                join(config().join_timeout(BRIEF), rank).unwrap_err().kind(),
                ErrorKind::Timeout
            )
        });
    }
    each(0..3, |rank| check_sum(&mut join(config(), rank).unwrap(), 0));
}
