//! Ranks on several hosts: real ones made of namespaces, and pretended ones on loopback.

mod addresses;
mod admission;
mod containers;
mod failures;
mod joining;
mod limits;
mod operations;
mod rank;
mod retries;
mod strangers;

use std::io::{Read, Write};
use std::net::{Shutdown, SocketAddr, TcpStream};

use oxccl::{Communicator, Config, ReduceOp, Result};
use oxccl_tests::{config, each, expect_cause, expect_error};
use procfs::net::TcpState;

/// Settings that put every rank on a host of its own.
fn tcp() -> Config {
    config().pretend_hosts(&[1])
}

fn join(config: &Config, master: SocketAddr, rank: usize, size: usize) -> Result<Communicator> {
    config.join_master(&master.ip().to_string(), master.port(), rank == 0, rank, size)
}

/// Checks that all ranks, and only they, add to a sum. Each brings `salt` more than its rank.
fn check_sum(world: &mut Communicator, salt: usize) {
    let (mut sum, size) = ([(world.rank() + salt) as i64], world.size());
    world.all_reduce_in_place(&mut sum, ReduceOp::Sum).unwrap();
    assert_eq!(sum[0] as usize, size * (size - 1) / 2 + size * salt);
}

/// The TCP sockets that this process has open.
fn sockets() -> Vec<procfs::net::TcpNetEntry> {
    let process = procfs::process::Process::myself().unwrap();
    let targets: Vec<_> = process.fd().unwrap().flatten().map(|fd| fd.target).collect();
    let all = process.tcp().unwrap().into_iter().chain(process.tcp6().unwrap_or_default());
    let mut own: Vec<_> =
        all.filter(|one| targets.contains(&procfs::process::FDTarget::Socket(one.inode))).collect();
    // The table repeats rows if it changes while it is read.
    own.sort_by_key(|one| one.inode);
    own.dedup_by_key(|one| one.inode);
    own
}

/// Where this process listens.
fn listeners() -> impl Iterator<Item = SocketAddr> {
    sockets().into_iter().filter(|one| one.state == TcpState::Listen).map(|one| one.local_address)
}

/// Passes the bootstrap's messages both ways until both ends have closed, and counts those of each.
fn relay(near: &TcpStream, far: &TcpStream) -> Vec<usize> {
    each([(near, far), (far, near)], |(mut from, mut to)| {
        let (mut length, mut count) = ([0; 4], 0);
        while from.read_exact(&mut length).is_ok() {
            let mut body = vec![0; u32::from_le_bytes(length) as usize];
            from.read_exact(&mut body).unwrap();
            to.write_all(&[&length, &body[..]].concat()).unwrap();
            count += 1;
        }
        let _ = to.shutdown(Shutdown::Write);
        count
    })
}
