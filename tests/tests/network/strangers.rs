//! Clients that are not of the job. They try only listeners that this process has opened.

use std::io::{ErrorKind, Read, Write};
use std::net::{IpAddr, SocketAddr, TcpStream};
use std::time::Duration;

use oxccl_tests::{each, eventually, loopback};

use crate::{check_sum, join, tcp};

/// This process's listeners at `address`, once there are `count`.
fn listeners(address: IpAddr, count: usize) -> Vec<SocketAddr> {
    let mut found = Vec::new();
    assert!(eventually(|| {
        found = crate::listeners().filter(|one| one.ip() == address).collect();
        found.len() == count
    }));
    found
}

fn framed(body: &[u8]) -> Vec<u8> {
    [&(body.len() as u32).to_le_bytes(), body].concat()
}

/// Sends all kinds of junk to `target`, and checks that each sender is dropped. Returns those that
/// are silent, or have stopped within a message.
fn pester(target: SocketAddr) -> Vec<TcpStream> {
    let send = |bytes: &[u8]| {
        let mut stream = TcpStream::connect(target).unwrap();
        stream.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
        // It may be dropped before it has written all.
        let _ = stream.write_all(bytes);
        stream
    };
    let mut random = fastrand::Rng::with_seed(26);
    let mut junk = vec![
        b"GET / HTTP/1.1\r\n\r\n".to_vec(),
        u32::MAX.to_le_bytes().to_vec(),
        vec![0xff; 1 << 20],
        framed(&[]),
    ];
    // Greetings to ranks 0 and 1 that are well formed, with another job's token.
    junk.extend([0, 1].map(|to| framed(&[&[16][..], &[7; 16], &[1 - to, to, 0]].concat())));
    junk.extend(
        (1..100).map(|length| framed(&(0..length).map(|_| random.u8(..)).collect::<Vec<_>>())),
    );
    for bytes in junk {
        let ending = send(&bytes).read_to_end(&mut Vec::new()).map_err(|error| error.kind());
        assert!(matches!(ending, Ok(_) | Err(ErrorKind::ConnectionReset)), "{ending:?}");
    }
    let cut_off = framed(&[1; 40]);
    (0..cut_off.len()).for_each(|length| drop(send(&cut_off[..length])));
    (0..200).map(|number| send(&cut_off[..number % cut_off.len()])).collect()
}

#[test]
fn at_the_master_they_are_dropped_and_the_job_starts() {
    for config in [tcp(), tcp().secret("shared")] {
        let at = loopback();
        each(0..2, |rank| {
            let _silent = (rank == 1).then(|| pester(listeners(at.ip(), 1)[0]));
            check_sum(&mut join(&config, at, rank, 2).unwrap(), 0);
        });
    }
}

#[test]
fn at_a_rank_they_are_dropped_and_the_job_goes_on() {
    let at = loopback();
    let mut ranks = each(0..2, |rank| join(&tcp(), at, rank, 2).unwrap());
    let listeners = listeners(at.ip(), 2);
    assert!(!listeners.contains(&at), "the master takes no newcomer");
    // Before the ranks have connected to each other, and after.
    for salt in 0..2 {
        let mut silent: Vec<_> = listeners.iter().map(|&listener| pester(listener)).collect();
        each(&mut ranks, |world| check_sum(world, salt));
        let oldest = silent[0][0].read(&mut [0]).map_err(|error| error.kind());
        assert!(matches!(oldest, Ok(0) | Err(ErrorKind::ConnectionReset)), "{oldest:?}");
    }
}
