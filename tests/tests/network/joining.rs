//! The ways to join, and how a join fails.

use std::net::{TcpListener, TcpStream};
use std::time::Duration;

use oxccl::ErrorKind::{Mismatch, System, Timeout};
use oxccl::{Invitation, env};
use oxccl_tests::{Job, config, each, expect_refusal, limit, loopback};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::rank::Folder;
use crate::{check_sum, expect_error, join, relay, sockets, tcp};

#[test]
fn any_rank_can_be_the_master_and_come_last() {
    for (config, hosts) in [(config(), [0, 0, 0]), (config().pretend_hosts(&[2]), [0, 0, 1])] {
        let at = loopback();
        each(0..3, |rank| {
            std::thread::sleep(Duration::from_millis(if rank == 2 { 50 } else { 0 }));
            let mut world =
                config.join_master(&at.ip().to_string(), at.port(), rank == 2, rank, 3).unwrap();
            assert_eq!((world.master(), world.hosts()), (2, &hosts[..]));
            check_sum(&mut world, 0);
        });
    }
}

#[test]
fn through_a_store_that_still_has_the_last_run() {
    let folder = tempfile::tempdir().unwrap();
    let store = Folder { path: folder.path(), host: Some("127.0.0.1".into()), sets: 0.into() };
    for run in 0..3 {
        each(0..4, |rank| {
            std::thread::sleep(Duration::from_millis(if rank == 0 { 30 } else { 0 }));
            check_sum(&mut tcp().join_store(&store, "key", rank, 4).unwrap(), run);
        });
    }
    let outcome = tcp().join_timeout(Duration::from_millis(50)).join_store(&store, "other", 1, 2);
    expect_error(outcome, Timeout, &["rank 0 has not set \"other\""]);
    assert_eq!(store.sets.into_inner(), 3);
}

#[test]
fn by_an_invitation_which_serves_once() {
    let config = tcp().local_address(loopback().ip());
    let bytes = config.invite().unwrap().to_bytes();
    let invitation = Invitation::from_bytes(&bytes).unwrap();
    each(0..3, |rank| check_sum(&mut config.join_invitation(&invitation, rank, 3).unwrap(), 0));
    expect_error(config.join_invitation(&invitation, 0, 3), Mismatch, &["has closed"]);
    assert!((0..bytes.len()).all(|cut| Invitation::from_bytes(&bytes[..cut]).is_none()));
}

#[test]
fn two_jobs_restart_fifty_times_on_their_ports() {
    let masters = [loopback(), loopback()];
    each([(0, 0), (0, 1), (1, 0), (1, 1)], |(job, rank)| {
        for run in 0..50 {
            check_sum(&mut join(&tcp(), masters[job], rank, 2).unwrap(), 1000 * job + run);
        }
    });
}

#[test]
fn subgroups_of_two_jobs_do_not_meet_under_one_id() {
    let masters = [loopback(), loopback()];
    each([(0, 0), (0, 1), (1, 0), (1, 1)], |(job, rank)| {
        let world = join(&config(), masters[job], rank, 2).unwrap();
        // Rank 0 of one job and rank 1 of the other would make a whole group between them.
        if rank == job {
            let brief = config().join_timeout(Duration::from_secs(1));
            expect_error(brief.join_within(&world.family(), "pair", &[0, 1]), Timeout, &[]);
        }
    });
}

#[test]
fn a_busy_port_is_named() {
    let at = loopback();
    let _taken = TcpListener::bind(at).unwrap();
    let port = format!("port {}", at.port());
    expect_error(join(&tcp(), at, 0, 2), System, &[&port, "in use"]);
    let outcome = join(&tcp().join_timeout(Duration::from_millis(50)), at, 1, 2);
    expect_error(outcome, Timeout, &[&port, "did not answer"]);
}

#[test]
fn two_claims_to_a_rank_or_two_sizes_fail_the_start() {
    let (first, second) = (loopback(), loopback());
    each([0, 1, 1], |rank| {
        expect_error(join(&tcp(), first, rank, 3), Mismatch, &["two ranks claim to be rank 1"]);
    });
    each(0..2, |rank| {
        let words = ["size", "rank 0 has 2", "rank 1 has 3"];
        expect_error(join(&tcp(), second, rank, 2 + rank), Mismatch, &words);
    });
}

#[test]
fn ranks_that_never_come_are_named() {
    let (at, config) = (loopback(), tcp().join_timeout(Duration::from_secs(1)));
    each([0, 2], |rank| {
        expect_error(join(&config, at, rank, 4), Timeout, &["ranks 1, 3 did not join"]);
    });
}

#[test]
fn another_secret_or_job_is_refused_and_does_no_harm() {
    let (at, ours) = (loopback(), tcp().secret("ours").job("one"));
    each(0..2, |rank| {
        let others = [
            (ours.clone().secret("theirs"), "has another secret"),
            (tcp().job("one"), "has another secret"),
            (ours.clone().job("two"), "belongs to another job"),
        ];
        for (other, words) in others.iter().filter(|_| rank == 1) {
            expect_error(join(other, at, 1, 2), Mismatch, &[words]);
        }
        check_sum(&mut join(&ours, at, rank, 2).unwrap(), 0);
    });
}

#[test]
fn wrong_addresses_are_refused_at_once() {
    for (address, port, argument) in [
        ("", 1, "address"),
        ("0.0.0.0", 1, "address"),
        ("[::]", 1, "address"),
        ("127.0.0.1:80", 1, "address"),
        ("tcp://localhost", 1, "address"),
        ("127.0.0.1", 0, "port"),
    ] {
        expect_refusal(tcp().join_master(address, port, true, 0, 1), argument, "");
    }
    expect_refusal(config().pretend_hosts(&[1, 0]).local(2), "pretend_hosts", "");
}

#[test]
fn sixty_four_ranks_and_twenty_subgroups_open_only_the_sockets_that_they_use() {
    const RANKS: usize = 64;
    Job::act(|rank| {
        setrlimit(Resource::Nofile, Rlimit { current: Some(1024), maximum: Some(1024) }).unwrap();
        let world = tcp().from_env().unwrap();
        // Group `g` pairs ranks that differ in the bits of `g`.
        let pair = |group: usize| {
            let members = [rank.min(rank ^ group), rank.max(rank ^ group)];
            tcp()
                .join_within(&world.family(), &format!("{group}/{}", members[0]), &members)
                .unwrap()
        };
        let mut groups: Vec<_> = (1..=20).map(pair).collect();
        groups[..3].iter_mut().for_each(|group| check_sum(group, 0));
        // The listener, and for each partner two connections, which both may have dialed.
        let sockets = sockets().len();
        // No goodbye comes before all have counted. This join opens no TCP socket.
        config().join(&std::env::var(env::MASTER_ADDR).unwrap(), rank, RANKS).unwrap();
        assert!(sockets <= 1 + 3 * 4, "{sockets}");
    });
    let at = loopback();
    let mut job = Job::here(RANKS, |_, rank| {
        rank.env_remove(env::JOB).env(env::MASTER_ADDR, at.ip().to_string());
        rank.env(env::MASTER_PORT, at.port().to_string());
    });
    job.expect_success(0..RANKS);
}

#[test]
fn a_rank_exchanges_as_many_messages_to_join_a_large_job_as_a_small_one() {
    let counts = [3, 24].map(|size| {
        let (config, master) = (tcp().secret("ours"), loopback());
        let counts = each(0..size, |rank| {
            if rank == 0 {
                return join(&config, master, 0, size).map(|_| None).unwrap();
            }
            // The relay listens only once the master has answered, so the rank dials it just once.
            let dial = || TcpStream::connect(master).inspect_err(|_| std::thread::yield_now()).ok();
            let upstream = &std::iter::repeat_with(dial).flatten().next().unwrap();
            let listener = TcpListener::bind((master.ip(), 0)).unwrap();
            std::thread::scope(|scope| {
                scope.spawn(|| join(&config, listener.local_addr().unwrap(), rank, size).unwrap());
                Some(relay(&listener.accept().unwrap().0, upstream))
            })
        });
        counts.into_iter().flatten().collect::<std::collections::BTreeSet<_>>()
    });
    assert!(counts[0].len() == 1 && counts[0] == counts[1], "{counts:?}");
}

/// `make bench-tcp` measures how the cost of this grows.
#[test]
fn the_most_ranks_join_at_once() {
    Job::run(1, |_| {
        limit(Resource::Nofile, getrlimit(Resource::Nofile).maximum);
        let (at, size) = (loopback(), oxccl::MAX_RANKS as usize);
        let config = config().pretend_hosts(&[size / 2]);
        let worlds = each(0..size, |rank| join(&config, at, rank, size).unwrap());
        let expected: Vec<u32> = (0..size).map(|rank| u32::from(rank >= size / 2)).collect();
        assert!(worlds.iter().all(|world| world.hosts() == expected));
    });
}
