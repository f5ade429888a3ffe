//! Models of the bell and the board.

use std::rc::Rc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use uuid::Uuid;

use super::sync::AtomicU32;
use super::{HISTORY, Presence, Segment};
use crate::model::memory::unwatched;
use crate::model::{check, spawn};
use crate::{Error, ErrorKind};
use oxccl_plan::Signature;

const PROCESS: Uuid = Uuid::from_u64_pair(3, 4);

/// Two handles on a segment in which rank 0 has joined, and rank 1 has not.
fn segment() -> [Rc<Segment>; 2] {
    let segment = Rc::new(unwatched(|| {
        let segment = Segment::create(2).unwrap().0;
        segment.member(0).claim(PROCESS);
        segment
    }));
    [Rc::clone(&segment), segment]
}

#[test]
fn model_of_a_sleeper_whose_peer_withdraws() {
    check(4, || {
        let [ours, theirs] = segment();
        let peer = spawn(move || {
            theirs.member(0).withdraw(Presence::Left);
            theirs.member(1).bell.ring();
        });
        let bell = &ours.member(1).bell;
        while {
            bell.arm();
            ours.member(0).presence() == Presence::Joined
        } {
            bell.sleep(Duration::MAX);
        }
        peer.join().unwrap();
    });
}

/// A call's ring may be missed. One that is heard brings its news with it.
#[test]
fn model_of_a_sleeper_that_is_rung() {
    check(4, || {
        let ([ours, theirs], news) = (segment(), Rc::new(AtomicU32::default()));
        let (bell, told) = (&ours.member(1).bell, Rc::clone(&news));
        bell.arm();
        let peer = spawn(move || {
            told.store(1, Relaxed);
            assert!(theirs.member(1).bell.ring());
        });
        bell.sleep(Duration::MAX);
        assert!(bell.arm());
        assert_eq!(news.load(Relaxed), 1);
        peer.join().unwrap();
    });
}

#[test]
fn model_of_joining_and_leaving() {
    check(4, || {
        let [ours, theirs] = segment();
        let peer = spawn(move || {
            theirs.member(1).claim(PROCESS);
            theirs.member(1).finish(1);
            theirs.member(1).withdraw(Presence::Left);
        });
        match ours.member(1).presence() {
            Presence::Joined => assert_eq!(ours.member(1).endpoint(), PROCESS),
            // Otherwise it would be blamed for a call that it had finished.
            Presence::Left => assert_eq!(ours.member(1).finished(), 1),
            _ => {}
        }
        peer.join().unwrap();
    });
}

/// A torn entry would be reported as a mismatch.
#[test]
fn model_of_an_entry_that_is_read_as_it_is_written_and_replaced() {
    check(4, || {
        let [ours, theirs] = segment();
        let peer = spawn(move || {
            for sequence in [1, HISTORY, HISTORY + 1] {
                theirs.member(0).start(sequence, Signature(sequence), sequence);
            }
        });
        if let Some(call) = ours.member(0).call(1) {
            assert_eq!(call, (Signature(1), 1));
        }
        peer.join().unwrap();
    });
}

#[test]
fn model_of_two_ranks_that_fail_at_once() {
    check(4, || {
        let fault = |rank| Error::new(ErrorKind::Timeout, rank, format!("rank {rank} is late"));
        let [ours, theirs] = segment();
        let peer = spawn(move || theirs.board().report(&fault(1), 7));
        ours.board().report(&fault(0), 5);
        let first = ours.board().fault();
        peer.join().unwrap();
        assert!(first == Some(fault(0)) || first == Some(fault(1)));
        assert_eq!((ours.board().fault(), ours.board().failed_at()), (first, 5));
    });
}
