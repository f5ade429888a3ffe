//! A failure on one communicator, which makes a rank go from another. Its peers there name the rank
//! that failed first.

use std::time::Duration;

use oxccl::Communicator;
use oxccl::ErrorKind::{Aborted, PeerLost, Timeout};
use oxccl_tests::{each, kill_self};

use crate::crew::{self, run_and_lose, serve};
use crate::{Net, expect_cause};

over_each_net! {
    a_rank_that_goes_passes_on_the_cause
    a_rank_that_exits_passes_on_the_cause
    a_culprit_that_is_no_member_is_only_mentioned
    a_rank_that_has_carried_on_has_no_root_cause
    a_failed_join_is_passed_on
    other_ranks_of_the_process_have_no_root_cause
}

/// Three ranks, and a pair in which rank 2 of them is rank 0.
fn world_and_pair(net: Net) -> ([Communicator; 3], [Communicator; 2]) {
    let mut world = net.local();
    let mut groups =
        each(&mut world, |one| one.split(u32::from(one.rank() > 0), -(one.rank() as i64)).unwrap());
    (world, [groups.remove(2), groups.remove(1)])
}

fn a_rank_that_goes_passes_on_the_cause(net: Net) {
    // Each returns what is left of the rank.
    type Way = fn(Communicator) -> Option<Communicator>;
    let ways: [(&str, Way); 2] = [
        ("rank 1 left the communicator", |_| None),
        ("rank 1 aborted the communicator: no point", |world| {
            world.monitor().abort("no point");
            Some(world)
        }),
    ];
    for (way, go) in ways {
        for is_message in [false, true] {
            let ([mut first, second, _late], [_late_too, mut pair]) = world_and_pair(net);
            pair.set_timeout(Duration::from_millis(20));
            assert_eq!(pair.barrier().unwrap_err().rank(), Some(0));
            let _rest = go(second);
            let outcome =
                if is_message { first.receive(&mut [0u8], 1, 0) } else { first.barrier() };
            let cause = "after \"world/1\", whose rank 0 is rank 2 here, had failed: rank 1 timed";
            expect_cause(outcome, Timeout, 2, &[way, cause]);
        }
    }
}

/// The pair is a job of its own, as PyTorch's groups are. Rank 0 needs nothing of the dead rank.
fn a_rank_that_exits_passes_on_the_cause(net: Net) {
    serve(|place| {
        let mut world = place.join();
        if place.rank == 0 {
            let outcome = world.receive(&mut [0u8], 1, 0);
            let cause = "after \"pair\", whose rank 1 is rank 2 here, had failed: rank 1 exited";
            expect_cause(outcome, PeerLost, 2, &["rank 1 exited or was killed", cause]);
            return;
        }
        let id = format!("{}/pair", place.id);
        let mut pair = place.net.config().name("pair").join(&id, place.rank - 1, 2).unwrap();
        pair.barrier().unwrap();
        if place.rank == 2 {
            kill_self();
        }
        pair.barrier().unwrap_err();
        std::process::exit(0);
    });
    crew::start(net, 3, &[]).expect_survivors(2);
}

fn a_culprit_that_is_no_member_is_only_mentioned(net: Net) {
    let ([first, mut second, _third], [mut last, pair]) = world_and_pair(net);
    first.monitor().abort("a test");
    second.barrier().unwrap_err();
    drop(pair);
    let words = ["rank 1 left", "whose rank 0 has no number here, had failed: rank 0 aborted"];
    expect_cause(last.barrier(), PeerLost, 1, &words);
}

fn a_rank_that_has_carried_on_has_no_root_cause(net: Net) {
    run_and_lose(net, 3, 1, |mut world| {
        let mut group = world.split(0, 0).unwrap();
        if world.rank() == 2 {
            group.monitor().abort("a test");
        }
        expect_cause(group.barrier(), Aborted, 2, &[]);
        // The first gets the root causes to all, and the second needs no report.
        world.barrier().and_then(|()| world.barrier()).unwrap();
        if world.rank() == 1 {
            kill_self();
        }
        let error = expect_cause(world.barrier(), PeerLost, 1, &["rank 1 exited or was killed"]);
        assert!(!error.to_string().contains("after"), "{error}");
    });
}

fn a_failed_join_is_passed_on(net: Net) {
    let [_late, second, mut third] = net.local();
    let brief = Duration::from_millis(20);
    let config = net.config().join_timeout(brief).timeout(brief);
    // Across hosts it is the first call that waits.
    let joined = config.join_within(&second.family(), "pair", &[0, 1]);
    joined.and_then(|mut pair| pair.barrier()).unwrap_err();
    drop(second);
    expect_cause(third.barrier(), Timeout, 0, &["rank 1 left", "had failed"]);
}

fn other_ranks_of_the_process_have_no_root_cause(net: Net) {
    let ([mut first, second], [_peer, other]) = (net.local(), net.local());
    other.monitor().abort("another job");
    drop(second);
    let error = expect_cause(first.barrier(), PeerLost, 1, &["rank 1 left"]);
    assert!(!error.to_string().contains("after"), "{error}");
}
