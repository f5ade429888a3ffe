//! A station and its wires, against a peer that has the token and sends damaged messages.

#![allow(unsafe_code)]

use std::io::{Read, Write};
use std::net::{Ipv4Addr, Shutdown, SocketAddr, TcpStream};
use std::sync::Arc;

use oxccl_plan::Traffic;
use uuid::Uuid;
use zerocopy::IntoBytes;

use super::connector::TcpConnector;
use super::manager::ConnectionManager;
use super::protocol::{ControlMessage, Flow, Greeting};
use super::transport::Wires;
use crate::health::StatusReport;
use crate::os::connection;
use crate::os::mutation::{mutant, mutate, rounds};
use crate::transport::Stop;
use crate::transport::shm::{Envelope, Segment};

const TOKEN: Uuid = Uuid::max();

/// Rank 0 of two. What it dials for rank 1 is its own listener, which refuses that.
struct Subject {
    station: Arc<ConnectionManager>,
    address: SocketAddr,
}

impl Subject {
    fn new() -> Self {
        let listener = connection::listen(&SocketAddr::from((Ipv4Addr::LOCALHOST, 0))).unwrap();
        let address = connection::local_address(&listener).unwrap();
        Self {
            station: ConnectionManager::start(
                0,
                TOKEN,
                listener,
                vec![address; 2],
                std::time::Duration::from_secs(75),
            )
            .unwrap(),
            address,
        }
    }

    fn open(&self, id: Uuid) -> (Arc<Segment>, TcpConnector) {
        let segment = Arc::new(Segment::create(2).unwrap().0);
        (
            Arc::clone(&segment),
            TcpConnector::open(Arc::clone(&self.station), id, segment, 0, &[0, 1], &[0, 1]),
        )
    }

    /// Sends `bytes`, and no more.
    fn send(&self, bytes: &[u8]) -> TcpStream {
        let mut stream = TcpStream::connect(self.address).unwrap();
        let _ = stream.write_all(bytes).and_then(|()| stream.shutdown(Shutdown::Write));
        stream
    }
}

#[test]
fn a_station_goes_on_whatever_it_is_told() {
    let (subject, mut answered, mut all) = (Subject::new(), 0, 0);
    for mut random in rounds() {
        let id = Uuid::from_u128(random.u128(..));
        let (segment, group) = subject.open(id);
        let mut bulletin =
            StatusReport::new(segment.control(), segment.status(1)).as_bytes().to_vec();
        (0..random.usize(..200))
            .for_each(|_| bulletin[random.usize(..size_of::<StatusReport>())] = random.u8(..));
        let mut bytes = mutant(&Greeting { token: TOKEN, from: 1, to: 0, data: None }, &mut random);
        for message in [ControlMessage::StatusReport(id, bulletin), ControlMessage::Ask(id)] {
            bytes.extend(mutant(&message, &mut random));
        }
        let mut answer = Vec::new();
        // A data connection is kept open, so only its answer is read.
        let _ = subject.send(&bytes).take(6).read_to_end(&mut answer);
        (answered, all) = (answered + usize::from(answer.len() == 6), all + 1);
        drop(group);
        assert!(!subject.station.thread.as_ref().unwrap().is_finished());
    }
    assert!((1..all).contains(&answered), "{answered} of {all} were answered");
}

#[test]
fn a_frame_is_read_within_its_target_or_refused() {
    const BYTES: usize = 40;
    let (subject, mut delivered, mut all) = (Subject::new(), 0, 0);
    for mut random in rounds() {
        let id = Uuid::from_u128(random.u128(..));
        let mut wires = Wires::new(Arc::new(subject.open(id).1), 0, 2, Traffic::Collectives);
        let greeting =
            Greeting { token: TOKEN, from: 1, to: 0, data: Some((id, Flow::Collectives)) };
        let greeting = postcard::to_allocvec(&greeting).unwrap();
        let frame = [[0, 0, 0, 2 * BYTES as u64].as_bytes(), &[7; 2 * BYTES]].concat();
        let damaged = mutate(frame.clone(), &mut random);
        let bytes = [&(greeting.len() as u32).to_le_bytes()[..], &greeting, &damaged].concat();
        let _open = subject.send(&bytes);

        let mut target = [0xee; 3 * BYTES];
        let mut finish = |step: &mut dyn FnMut(&mut Wires) -> Result<(), Stop>| loop {
            match step(&mut wires) {
                Err(Stop::Blocked(_)) if !wires.has_ended(1) => std::thread::yield_now(),
                outcome => return outcome.is_ok(),
            }
        };
        let is_read = finish(&mut |wires| wires.take(1, Envelope::default()))
            // SAFETY: the target is this test's.
            && finish(&mut |wires| unsafe { wires.read_into(1, &raw mut target[BYTES..2 * BYTES]) })
            && finish(&mut |wires| wires.fill(1, BYTES));
        assert!(target[..BYTES].iter().chain(&target[2 * BYTES..]).all(|&byte| byte == 0xee));
        assert!(is_read || damaged != frame);
        if is_read {
            assert_eq!(
                (&damaged[..24], &damaged[32..][..BYTES]),
                (&frame[..24], &target[BYTES..2 * BYTES])
            );
        }
        (delivered, all) = (delivered + usize::from(is_read), all + 1);
    }
    assert!((1..all).contains(&delivered), "{delivered} of {all} were read");
}
