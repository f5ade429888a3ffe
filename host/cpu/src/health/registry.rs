//! The communicators of this process.
//!
//! A program that meets a failure on one communicator usually drops the others, aborts them or
//! exits. Its peers there would then blame it, so it first publishes the *root cause* on each.

use std::sync::Mutex;
use std::time::Instant;

use oxccl_plan::Error;
use oxccl_shared::Rank;

use super::{Monitor, RankMap, Roster};
use crate::os;

/// A monitor for each communicator, and for some that have gone.
static MONITORS: Mutex<Vec<Monitor>> = Mutex::new(Vec::new());

pub(super) fn register(monitor: Monitor) {
    os::answer_inquiries_with(|| {
        monitors().iter().filter_map(Monitor::flight_record).collect::<Vec<_>>().join("\n\n")
    });
    os::between_forks(&MONITORS, |all| {
        all.retain(Monitor::is_live);
        all.push(monitor);
    });
}

fn monitors() -> Vec<Monitor> {
    os::between_forks(&MONITORS, |all| all.clone())
}

/// Publishes `cause` as the root cause on the other communicators that a rank is in, and waits
/// until their peers have been told. That is `rank` of `failed`, which has no `name` while it is
/// joined.
pub(crate) fn spread_root_cause(failed: &RankMap, rank: Rank, name: Option<&str>, cause: &Error) {
    let subject = name.map_or("a join".into(), |name| format!("{name:?}"));
    let began = Instant::now();
    let publish = |other: &Roster| {
        let translate = |rank| other.rank_map.translate(failed, rank);
        if translate(rank) != Some(other.rank) {
            return;
        }
        let culprit = cause.culprit().and_then(translate);
        let numbers = match (cause.culprit(), culprit) {
            (Some(there), Some(here)) if there != here => {
                format!(", whose rank {there} is rank {here} here,")
            }
            (Some(there), None) => format!(", whose rank {there} has no number here,"),
            _ => String::new(),
        };
        let message = format!("{subject}{numbers} had failed: {cause}");
        other.publish_root_cause(&Error::new(cause.kind(), culprit, message), began);
    };
    monitors().iter().for_each(|monitor| _ = monitor.visit(publish));
}
