//! A connection manager and its transports, against a peer that has the token and sends damaged
//! messages.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, Shutdown, SocketAddr, TcpStream};
use std::sync::Arc;

use oxccl_plan::{CallSignature, Error, ErrorKind, Traffic};
use uuid::Uuid;
use zerocopy::IntoBytes;

use super::protocol::{ControlMessage, Greeting};
use super::{ConnectionManager, JobAddresses, TcpConnector};
use crate::health::{Flow, RankMap, StatusTable};
use crate::os::connection;
use crate::os::mutation::{expect_some_through, mutant, mutate};
use crate::transport::shm::Segment;
use crate::transport::{Connector, Envelope, NetworkTransport, Stop};

const TOKEN: Uuid = Uuid::max();

/// Rank 0 of two. What it dials for rank 1 is its own listener, which refuses that.
struct FuzzedRank {
    manager: Arc<ConnectionManager>,
    address: SocketAddr,
}

impl FuzzedRank {
    fn new() -> Self {
        let listener = connection::listen(&SocketAddr::from((Ipv4Addr::LOCALHOST, 0))).unwrap();
        let address = connection::local_address(&listener).unwrap();
        let settings = Default::default();
        let job = JobAddresses { rank: 0, token: TOKEN, addresses: vec![address; 2], settings };
        Self { manager: ConnectionManager::start(job, listener).unwrap(), address }
    }

    fn open(&self, id: Uuid) -> Arc<TcpConnector> {
        let (segment, rank_map) = (Segment::create(2).unwrap().0, RankMap::new(id, vec![id; 2]));
        let table = StatusTable::new(segment.control, 0, rank_map.into(), &[0, 1]);
        TcpConnector::open(Arc::clone(&self.manager), id, table.into())
    }

    /// Sends `bytes`, and no more.
    fn send(&self, bytes: &[u8]) -> TcpStream {
        let mut stream = TcpStream::connect(self.address).unwrap();
        let _ = stream.write_all(bytes).and_then(|()| stream.shutdown(Shutdown::Write));
        stream
    }
}

#[test]
fn a_manager_goes_on_whatever_it_is_told() {
    let rank = FuzzedRank::new();
    expect_some_through(|mut random| {
        let id = Uuid::from_u128(random.u128(..));
        let connector = rank.open(id);
        // A report with every part, in which some bytes are replaced.
        let (own, error) =
            (connector.table.own(), Error::new(ErrorKind::Timeout, 1, "late".into()));
        (1..random.u64(1..100))
            .for_each(|call| own.start(call, CallSignature(random.u64(..)), call));
        connector.table.report_failure(&error);
        let mut report = postcard::to_allocvec(&connector.table.report()).unwrap();
        for _ in 0..random.usize(..8) {
            let at = random.usize(..report.len());
            report[at] = random.u8(..);
        }
        let report = postcard::from_bytes(&report).unwrap_or_default();
        let mut bytes = mutant(&Greeting { token: TOKEN, from: 1, to: 0, data: None }, &mut random);
        for message in
            [ControlMessage::Status(id, report, Some(Box::default())), ControlMessage::Ask(id)]
        {
            bytes.extend(mutant(&message, &mut random));
        }
        let mut answer = Vec::new();
        // A data connection is kept open, so only its answer is read.
        let _ = rank.send(&bytes).take(6).read_to_end(&mut answer);
        drop(connector);
        assert!(!rank.manager.thread.as_ref().unwrap().is_finished());
        answer.len() == 6
    });
}

#[test]
fn a_frame_is_read_within_its_target_or_refused() {
    const BYTES: usize = 40;
    type Step<'a> = dyn FnMut(&mut dyn NetworkTransport) -> Result<(), Stop> + 'a;
    let rank = FuzzedRank::new();
    expect_some_through(|mut random| {
        let id = Uuid::from_u128(random.u128(..));
        let connector = rank.open(id);
        let mut transport = Arc::clone(&connector).connect(1, Traffic::Collectives);
        let greeting =
            Greeting { token: TOKEN, from: 1, to: 0, data: Some((id, Flow::Collectives)) };
        let frame = [[0, 0, 0, 2 * BYTES as u64].as_bytes(), &[7; 2 * BYTES]].concat();
        let damaged = mutate(frame.clone(), &mut random);
        let _open = rank.send(&[&connection::frame(&greeting)[..], &damaged].concat());

        let mut target = [0xee; 3 * BYTES];
        let has_ended = || connector.table.mirror(1).unwrap().has_ended(Flow::Collectives);
        let mut finish = |step: &mut Step<'_>| loop {
            match step(&mut *transport) {
                Err(Stop::Blocked(_)) if has_ended() != Some(true) => std::thread::yield_now(),
                outcome => return outcome.is_ok(),
            }
        };
        let is_read = finish(&mut |one| one.take(Envelope::default(), 0).map(drop))
            && finish(&mut |one| one.read_into(&mut target[BYTES..2 * BYTES]))
            && finish(&mut |one| one.read(BYTES).map(drop));
        assert!(target[..BYTES].iter().chain(&target[2 * BYTES..]).all(|&byte| byte == 0xee));
        assert!(is_read || damaged != frame);
        if is_read {
            assert_eq!(
                (&damaged[..24], &damaged[32..][..BYTES]),
                (&frame[..24], &target[BYTES..2 * BYTES])
            );
        }
        is_read
    });
}
