//! Running out of descriptors, memory and room. Each gives an error or a wait, never a signal.

use std::time::Duration;

use oxccl::ErrorKind::{InvalidArgument, System};
use oxccl::ReduceOp::Sum;
use oxccl::{Buffer, MAX_RANKS, Result};
use oxccl_tests::{limit, until_error};
use rustix::process::{Resource, getrlimit};

use crate::crew::{self, Place, run, serve};
use crate::{Net, expect_blame, expect_cause, expect_error};

over_each_net! {
    out_of_descriptors
    out_of_memory
    a_rank_with_no_descriptor_says_so
    past_each_limit_under_a_cap_on_memory
}

/// Lets the process map only `more` bytes.
pub fn cap_memory(more: u64) {
    // Not from `status`, which procfs cannot parse under gVisor.
    let mapped = procfs::process::Process::myself().unwrap().stat().unwrap().vsize;
    limit(Resource::As, Some(mapped + more));
}

/// Does all that takes resources: joining, zero-copy, messages, a background thread and a split.
fn work(place: &Place, values: &mut [u32]) -> Result<()> {
    let (rank, size) = (place.rank, place.size);
    let config = place.net.config().join_timeout(Duration::from_secs(2));
    let mut world = config.join(&format!("{}/short", place.id), rank, size)?;
    world.all_reduce_in_place(values, Sum)?;
    assert!(values.iter().all(|&value| value == size as u32));
    let (outgoing, incoming) = values.split_at_mut(values.len() / 2);
    world.queue(|queue| {
        queue.send(outgoing, (rank + 1) % size, 0)?;
        queue.receive(incoming, (rank + size - 1) % size, 0).map(drop)
    })?;
    world.split(0, 0)?.barrier()?;
    world.barrier()
}

/// One rank is left each of the `allowances` of something, the last of which is enough.
fn starve(net: Net, allowances: &[u64], restrict: fn(u64)) {
    serve(|place| {
        let [victim, allowance] = place.arguments[..] else { panic!() };
        let mut library = Buffer::from_slice(&[1; 100_000]).unwrap();
        let mut heap = library.to_vec();
        // The ranks start together, and all but the victim have their threads.
        Net::Shm.config().join(&place.id, place.rank, place.size).unwrap().barrier().unwrap();
        if place.rank as u64 == victim {
            restrict(allowance);
        }
        let outcome =
            work(&place, if place.rank as u64 == victim { &mut heap } else { &mut library });
        limit(Resource::As, getrlimit(Resource::As).maximum);
        let Err(error) = outcome else { return println!("outcome: Ok") };
        println!("outcome: Err\n{error}");
        expect_blame(&error, victim);
        assert!(place.rank as u64 != victim || error.kind() == System);
    });
    for victim in [0, 2] {
        let mut outcomes = Vec::new();
        // A job whose victim could not even speak waits for its timeout, so they run together.
        for some in allowances.chunks(8) {
            let start = |&allowance| crew::start(net, 3, &[victim, allowance]);
            for mut crew in some.iter().map(start).collect::<Vec<_>>() {
                crew.expect_success(0..3);
                let said = [0, 1, 2].map(|rank| crew.said(rank, "outcome: ").remove(0));
                assert!(said.iter().all(|outcome| *outcome == said[0]), "{said:?}");
                outcomes.push(said[0].clone());
            }
        }
        assert!(outcomes[0] == "Err" && outcomes.last().unwrap() == "Ok", "{outcomes:?}");
    }
}

/// Leaves the process only `spare` descriptors.
fn hoard_descriptors(spare: u64) {
    limit(Resource::Nofile, Some(128));
    let mut hoard: Vec<_> = std::iter::from_fn(|| std::fs::File::open("/dev/null").ok()).collect();
    hoard.truncate(hoard.len() - spare as usize);
    hoard.leak();
}

fn out_of_descriptors(net: Net) {
    starve(net, &[0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 12, 14, 16, 20, 64], hoard_descriptors);
}

/// Rank 2 has no connection yet, and can neither make nor accept one. Once it has failed it exits.
fn a_rank_with_no_descriptor_says_so(net: Net) {
    serve(|place| {
        let mut gate =
            Net::Shm.config().join(&format!("{}/gate", place.id), place.rank, 3).unwrap();
        let mut world = place.join();
        if place.rank == 2 {
            hoard_descriptors(0);
        }
        gate.barrier().unwrap();
        let outcome = match (place.arguments[0], place.rank) {
            _ if place.net == Net::Shm => world.split(0, 0).map(drop),
            (0, 2) => world.send(&[0u8], 0, 0),
            (1, 0) => world.send(&[0u8], 2, 0),
            (1, 2) => world.receive(&mut [0u8], 0, 0),
            _ => world.receive(&mut [0u8], 2, 0),
        };
        expect_cause(outcome, System, 2, &["rank 2 could not", "Too many open files"]);
        std::process::exit(0);
    });
    for mut crew in [0, 1].map(|is_dialed| crew::start(net, 3, &[is_dialed])) {
        crew.expect_success(0..3);
    }
}

fn out_of_memory(net: Net) {
    let mebibytes = [0, 1, 2, 4, 8, 12, 16, 20, 24, 32, 64, 200, 280, 540, 600, 4000];
    starve(net, &mebibytes, |mebibytes| cap_memory(mebibytes << 20));
}

fn past_each_limit_under_a_cap_on_memory(net: Net) {
    run(net, 2, |mut world| {
        let mut values = vec![[1u8]; 100_000];
        cap_memory(512 << 20);
        let refused = net.config().local(MAX_RANKS as usize + 1);
        expect_error(refused, InvalidArgument, &["`size` is 513"]);
        expect_error(Buffer::<u8>::zeroed(1 << 30), System, &["allocate"]);
        expect_error(Buffer::<u64>::zeroed(1 << 62), InvalidArgument, &["`len`"]);

        // Far more calls than a queue holds, while the peer is away.
        std::thread::sleep(Duration::from_millis(200 * world.rank() as u64));
        let queued = world.queue(|queue| {
            values.iter_mut().try_for_each(|value| queue.all_reduce_in_place(value, Sum).map(drop))
        });
        assert!(queued.is_ok() && values.iter().all(|&value| value == [2]), "{queued:?}");

        // Endless messages, none of them the one that is wanted.
        let outcome = match world.rank() {
            0 => until_error(|| world.send(&[0u8], 1, 7)),
            _ => world.receive(&mut [0u8], 0, 1),
        };
        expect_error(outcome, System, &["tag 7", "16384 messages"]);
    });
}

#[test]
fn a_full_dev_shm() {
    serve(|place| {
        // SAFETY: the strings are valid. Nothing is mounted until mounts are this thread's own.
        unsafe {
            let (none, private) = (std::ptr::null(), libc::MS_REC | libc::MS_PRIVATE);
            let (tmpfs, size) = (c"tmpfs".as_ptr(), c"size=4k".as_ptr().cast());
            assert_eq!(libc::unshare(libc::CLONE_NEWNS), 0, "a mount namespace takes root");
            assert_eq!(libc::mount(none, c"/".as_ptr(), none, private, none.cast()), 0);
            assert_eq!(libc::mount(tmpfs, c"/dev/shm".as_ptr(), tmpfs, 0, size), 0);
        }
        std::fs::write("/dev/shm/full", [0; 8192]).unwrap_err();
        let (mut world, mut values) = (place.join(), vec![place.rank as f32; 64 << 20]);
        world.all_reduce_in_place(&mut values, Sum).unwrap();
        assert!(values.iter().all(|&value| value == 28.0));
        crate::usage::Usage::now();
    });
    crew::start(Net::Shm, 8, &[]).expect_success(0..8);
}
