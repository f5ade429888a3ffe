//! Each barrier form's tasks, in order.

use std::task::Poll;

use oxccl_device::fabric::{DONE, Fabric, Lane, Move, Notify, Payload, Progress, Signal};
use oxccl_device::upstream::Barrier;

/// Takes every second task that it is offered.
#[derive(Default)]
struct Transcript {
    tasks: Vec<String>,
    is_willing: bool,
}

impl Transcript {
    fn take(&mut self, verb: &str, signal: Signal) -> Progress {
        let Signal::Channel { peer, notify, .. } = signal else { panic!("{signal:?}") };
        self.is_willing = !self.is_willing;
        if !self.is_willing {
            return Poll::Pending;
        }
        self.tasks.push(format!("{verb} {notify:?} {peer}"));
        DONE
    }
}

impl Fabric for Transcript {
    fn transfer(&mut self, _: Lane, task: &Move<'_>) -> Progress {
        panic!("{task:?}")
    }

    fn record(&mut self, _: Lane, signal: Signal, _: Payload) -> Progress {
        self.take("post", signal)
    }

    fn wait(&mut self, _: Lane, signal: Signal) -> Progress {
        self.take("wait", signal)
    }
}

fn tasks(barrier: Barrier) -> String {
    let (mut transcript, mut at) = (Transcript::default(), 0);
    while barrier.run(&mut transcript, 0, &mut at).is_pending() {}
    transcript.tasks.join(", ")
}

#[test]
fn every_form() {
    let (previous, next) = (1, 3);
    assert_eq!(tasks(Barrier::Channel(5)), "post Ack 5, wait Ack 5, post Data 5, wait Data 5");
    assert_eq!(
        tasks(Barrier::Ring { previous, next }),
        "post Ack 1, wait Ack 3, post Data 3, wait Data 1"
    );
    assert_eq!(
        tasks(Barrier::Pass { previous, next, notify: Notify::Fin }),
        "post Fin 3, wait Fin 1"
    );
    let acknowledged = |from, to| tasks(Barrier::Acknowledged { from, to });
    assert_eq!(
        acknowledged(Some(1), Some(3)),
        "post Ack 1, wait Ack 3, post Data 3, wait Data 1, post Fin 1, wait Fin 3"
    );
    assert_eq!(acknowledged(Some(1), None), "post Ack 1, wait Data 1, post Fin 1");
    assert_eq!(acknowledged(None, Some(3)), "wait Ack 3, post Data 3, wait Fin 3");
    assert_eq!([Notify::Ack, Notify::Data, Notify::Fin].map(Notify::index), [0, 1, 2]);
}
