//! Models of the doorbell and the control block.

use std::rc::Rc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use oxccl_plan::{CallSignature, Error, ErrorKind};
use uuid::Uuid;

use crate::model::memory::unwatched;
use crate::model::{check, spawn};

use super::sync::AtomicU32;
use super::{ControlBlock, HISTORY, Presence};
use crate::os::{self, Mapping};

const PROCESS: Uuid = Uuid::from_u64_pair(3, 4);

/// Two handles on a control block in which rank 0 has joined, and rank 1 has not.
fn control_block() -> [ControlBlock; 2] {
    unwatched(|| {
        let file = os::memory_file("oxccl-model", ControlBlock::bytes(2)).unwrap();
        let control = ControlBlock::create(Mapping::writable(file).unwrap(), 2);
        control.status(0).claim(PROCESS);
        [control.clone(), control]
    })
}

#[test]
fn model_of_a_sleeper_whose_peer_withdraws() {
    check(4, || {
        let [ours, theirs] = control_block();
        let peer = spawn(move || {
            theirs.status(0).withdraw(Presence::Left);
            theirs.status(1).doorbell.ring();
        });
        let doorbell = &ours.status(1).doorbell;
        while {
            doorbell.arm();
            ours.status(0).presence() == Presence::Joined
        } {
            doorbell.sleep(Duration::MAX);
        }
        peer.join().unwrap();
    });
}

/// A ring may be missed. A sleeper that hears one must see what the ringer wrote before it.
#[test]
fn model_of_a_sleeper_that_is_rung() {
    check(4, || {
        let ([ours, theirs], news) = (control_block(), Rc::new(AtomicU32::default()));
        let (doorbell, told) = (&ours.status(1).doorbell, Rc::clone(&news));
        doorbell.arm();
        let peer = spawn(move || {
            told.store(1, Relaxed);
            assert!(theirs.status(1).doorbell.ring());
        });
        doorbell.sleep(Duration::MAX);
        assert!(doorbell.arm());
        assert_eq!(news.load(Relaxed), 1);
        peer.join().unwrap();
    });
}

#[test]
fn model_of_joining_and_leaving() {
    check(4, || {
        let [ours, theirs] = control_block();
        let peer = spawn(move || {
            theirs.status(1).claim(PROCESS);
            theirs.status(1).finish(1);
            theirs.status(1).withdraw(Presence::Left);
        });
        match ours.status(1).presence() {
            Presence::Joined => assert_eq!(ours.status(1).endpoint(), PROCESS),
            // Otherwise it would be blamed for a call that it had finished.
            Presence::Left => assert_eq!(ours.status(1).finished(), 1),
            _ => {}
        }
        peer.join().unwrap();
    });
}

/// A torn entry would be reported as a mismatch.
#[test]
fn model_of_an_entry_that_is_read_as_it_is_written_and_replaced() {
    check(4, || {
        let [ours, theirs] = control_block();
        let peer = spawn(move || {
            for sequence in [1, HISTORY, HISTORY + 1] {
                theirs.status(0).start(sequence, CallSignature(sequence), sequence);
            }
        });
        if let Some(call) = ours.status(0).call(1) {
            assert_eq!(call, (CallSignature(1), 1));
        }
        peer.join().unwrap();
    });
}

#[test]
fn model_of_two_ranks_that_fail_at_once() {
    check(4, || {
        let fault = |rank| Error::new(ErrorKind::Timeout, rank, format!("rank {rank} is late"));
        let [ours, theirs] = control_block();
        let peer = spawn(move || theirs.report(&fault(1), 7));
        ours.report(&fault(0), 5);
        let first = ours.failure();
        peer.join().unwrap();
        assert!(first == Some(fault(0)) || first == Some(fault(1)));
        assert_eq!((ours.failure(), ours.failed_at()), (first, 5));
    });
}
