//! What a rank knows of a peer on another host, and the reports from which it learns that.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU8, AtomicU64, Ordering::Relaxed};

use oxccl_plan::{CallSignature, Error};
use serde::{Deserialize, Serialize};
use zerocopy::FromZeros;

use super::status::NOTE_WORDS;
use super::{ControlBlock, HISTORY, Presence, RankStatus};

/// How a rank on another host has gone.
#[derive(Clone, Copy, Debug, Deserialize, Eq, PartialEq, Serialize)]
pub(crate) enum Fate {
    /// It closed its connections in order, or was gone before this rank could see how.
    Closed,
    /// Its process ended with connections open.
    Died,
    /// Its host has been silent for the host timeout.
    Vanished,
}

/// One of the three kinds of traffic with a peer. Across hosts, each has its own data connection.
#[derive(Clone, Copy, Debug, Deserialize, Eq, strum::FromRepr, Hash, PartialEq, Serialize)]
pub(crate) enum Flow {
    /// Collectives use one connection both ways, so that data carries the acknowledgements.
    Collectives,
    /// Messages have a connection each way. Data that came to a sender after its exit would reset
    /// the connection, and so lose what it had sent.
    Outbound,
    Inbound,
}

/// A copy of one rank's status, and of its host's first failure. Any value is safe to apply.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub(crate) struct StatusReport {
    /// Counts up. Two ranks may have two control connections, so a later report can come first.
    pub serial: u64,
    presence: u32,
    started: u64,
    finished: u64,
    /// The signature and count of each collective back from `started`, or zeros if it is forgotten.
    calls: Vec<(u64, u64)>,
    notes: [u64; NOTE_WORDS],
    root_cause: Option<Error>,
    /// With the first collective that it affects.
    failure: Option<(Error, u64)>,
}

impl StatusReport {
    /// Reads `status`, whose rank may be running.
    pub fn new(control: &ControlBlock, status: &RankStatus) -> Self {
        static SERIALS: AtomicU64 = AtomicU64::new(1);
        // The presence is read first: once it says that the rank has gone, the rest is final.
        let (presence, serial) = (status.presence() as u32, SERIALS.fetch_add(1, Relaxed));
        let (finished, started) = (status.finished(), status.started());
        let calls = (1..=started).rev().take(HISTORY as usize).map(|sequence| {
            status.call(sequence).map_or((0, 0), |(signature, count)| (signature.0, count))
        });
        Self {
            serial,
            presence,
            started,
            finished,
            calls: calls.collect(),
            notes: status.load_notes(),
            root_cause: status.root_cause(),
            failure: control.failure().map(|error| (error, control.failed_at())),
        }
    }
}

/// One rank's copy of the status of a peer on another host. It is as old as the last report.
#[derive(Debug)]
pub(crate) struct RemoteStatus {
    pub status: RankStatus,
    /// Set if the peer is known to have died or vanished.
    pub(super) fate: OnceLock<Fate>,
    /// The serial number of the newest report, and how many reports have come.
    serial: AtomicU64,
    reports: AtomicU64,
    /// By [`Flow`]: 0 until the connection is open, then 1, and 2 once it has ended.
    flows: [AtomicU8; 3],
}

impl RemoteStatus {
    /// The mirror of a rank that has just joined.
    pub(super) fn new() -> Box<Self> {
        let (status, (fate, serial, reports, flows)) =
            (RankStatus::new_zeroed(), Default::default());
        status.claim(uuid::Uuid::nil());
        Box::new(Self { status, fate, serial, reports, flows })
    }

    /// How many reports have come.
    pub(super) fn reports(&self) -> u64 {
        self.reports.load(Relaxed)
    }

    /// Notes that the connection of `flow` has opened, or that it `has_ended`.
    pub fn note_flow(&self, flow: Flow, has_ended: bool) {
        self.flows[flow as usize].store(1 + u8::from(has_ended), Relaxed);
    }

    /// Whether the connection of `flow` has ended, if it was ever open. Its end follows its last
    /// data.
    pub fn has_ended(&self, flow: Flow) -> Option<bool> {
        Some(self.flows[flow as usize].load(Relaxed).checked_sub(1)? == 1)
    }

    /// Brings the mirror up to date, and passes the report's failure on to this host's `control`
    /// block.
    pub(super) fn apply(&self, report: &StatusReport, control: &ControlBlock) {
        let (status, known) = (&self.status, self.status.started());
        let forgotten = report.started.saturating_sub(HISTORY).max(known);
        if forgotten > known {
            status.skip_to(forgotten);
        }
        for sequence in (forgotten..report.started).map(|before| before + 1) {
            let call = report.calls.get((report.started - sequence) as usize);
            let (signature, count) = call.copied().unwrap_or_default();
            status.start(sequence, CallSignature(signature), count);
        }
        status.finish(report.finished.max(status.finished()));
        if self.serial.fetch_max(report.serial, Relaxed) <= report.serial {
            status.store_notes(report.notes);
            status.set_root_cause(report.root_cause.as_ref());
        }
        // The failure goes before the presence, so that nobody blames the peer for giving up.
        if let Some((error, sequence)) = &report.failure {
            control.report(error, *sequence);
        }
        if let Some(presence @ (Presence::Failed | Presence::Left)) =
            Presence::from_repr(report.presence)
        {
            status.withdraw(presence);
        }
        self.reports.fetch_add(1, Relaxed);
    }
}
