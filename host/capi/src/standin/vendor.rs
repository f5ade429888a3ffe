//! The vendor's operators, which the CPU runtime plays: the older `Inner` ones, and the current
//! ones of its `libhccl.so`. They differ only on a 950.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use oxccl::Operation;
use oxccl::raw::Call;
use oxccl_shared::chip::{Chip, Release};

use super::problem;
use crate::boundary::{Outcome, lock, log};
use crate::hccl::comm::Comm;
use crate::hccl::group;

pub(super) static INNER_CALLS: AtomicU64 = AtomicU64::new(0);
pub(super) static CURRENT_CALLS: AtomicU64 = AtomicU64::new(0);

/// Does to the stand-in what the vendor's operator `api` does beside moving data, and says whether
/// its `calls` run at all.
pub(crate) fn admit(api: &str, comm: &Comm, calls: &[Call<'_>], is_inner: bool) -> Outcome<bool> {
    let seat = lock(&comm.seat).clone();
    let is_950 = seat.as_ref().is_some_and(|seat| seat.machine.card().chip == Chip::Ascend950);
    if is_inner || !is_950 { &INNER_CALLS } else { &CURRENT_CALLS }.fetch_add(1, Relaxed);
    let Some(seat) = seat else { return Ok(true) };

    seat.machine.disturb_channels(seat.id).map_err(problem)?;
    let card = seat.machine.card();
    if is_inner && is_950 && card.release >= Release::V9_1 && group::is_open() {
        log(&format!("stand-in: {api}Inner never runs inside a group, on a 950"));
        return Ok(false);
    }
    let is_scatter = matches!(calls, [Call { operation: Operation::Scatter, .. }]);
    if !is_inner && (is_950 || (card.chip == Chip::A3 && is_scatter)) {
        seat.machine.claim_vendors_channels(seat.id).map_err(problem)?;
    }
    Ok(true)
}
