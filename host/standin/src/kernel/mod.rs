//! The calls that a running kernel makes into HCOMM, and how it blocks in them.
//!
//! Each launch has an OS thread of its own, so a kernel that blocks holds up only its stream.

mod queue;
mod sequence;

use std::sync::PoisonError;
use std::time::Duration;

use oxccl_shared::Status;

use crate::machine::{Guard, State};
use crate::report::broken;
use crate::running::CURRENT;
use crate::{Machine, RankId, Result};

impl Machine {
    /// Runs `body` if a kernel is calling. A rule that it breaks fails the launch, whatever the
    /// kernel does with the status.
    pub(crate) fn in_kernel(&self, body: impl FnOnce(u64) -> Result) -> Result {
        let Some(ticket) = CURRENT.get() else { return Ok(()) };
        body(ticket).inspect_err(|report| {
            let mut state = self.lock();
            state.kernel(ticket).broken.get_or_insert_with(|| report.clone());
            state.fail_kernel(ticket, report.clone());
        })
    }

    /// Blocks a kernel until `is_over`, or the communicator of `id` fails. `timeout` is the most
    /// seconds to wait, and the status to give after them.
    fn block<'a>(
        &self,
        mut state: Guard<'a>,
        (ticket, id): (u64, RankId),
        timeout: Option<(u32, Status)>,
        purpose: impl Fn() -> String,
        is_over: impl Fn(&State) -> bool,
    ) -> Result<Guard<'a>> {
        if is_over(&state) {
            return Ok(state);
        }
        state.kernel(ticket).blocked = Some((id, purpose()));
        state.waiters += 1;
        self.work.notify_one();
        let (limit, status) = timeout
            .map_or((Duration::MAX, Status::Timeout), |(seconds, status)| {
                (Duration::from_secs(seconds.into()), status)
            });
        let is_blocked =
            |state: &mut State| !is_over(state) && state.ranks[&id].control.check().is_ok();
        let waited = self.progress.wait_timeout_while(state, limit, is_blocked);
        let (mut state, _) = waited.unwrap_or_else(PoisonError::into_inner);
        state.waiters -= 1;
        let outcome = match state.ranks[&id].control.check() {
            Ok(()) if !is_over(&state) => {
                Err(state.timeout(id, &purpose(), limit.as_secs()).with(status))
            }
            outcome => outcome,
        };
        state.kernel(ticket).blocked = None;
        let rank = &state.ranks[&id];
        rank.control.note_change(rank.number);
        outcome.map(|()| state)
    }

    /// Reports a call of a primitive that no kernel can use here.
    pub fn refuse(&self, primitive: &str) -> Result {
        let refuse = |_| broken!(MissingPrimitive, "{primitive} is not supported");
        self.in_kernel(refuse).and_then(|()| refuse(0))
    }

    /// Sets the seconds that a wait takes by default. 0 is for ever.
    pub fn set_wait_timeout(&self, seconds: u32) {
        self.lock().wait_timeout = seconds;
    }

    /// Sets the seconds that the calling kernel waits for room in a 950's queue. 0 is for ever.
    pub fn set_queue_timeout(&self, seconds: u32) {
        if let Some(ticket) = CURRENT.get() {
            self.lock().kernel(ticket).queue_timeout = Some(seconds);
        }
    }
}
