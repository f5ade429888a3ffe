//! Reading and pinning how a communicator's long calls move their data.

use oxccl_plan::{CheckedCall, refuse};

use crate::raw::{Call, Menu, Tactic};
use crate::{Communicator, Result};

/// # Tactics
///
/// A communicator times its long calls, and takes the fastest [`Tactic`] for each operation and
/// each power of two of lengths. These methods only check their `call`, and do not make it.
impl Communicator {
    /// The tactics that are tried on `call`, and the one that it now takes. A short call has none.
    pub fn tactics(&mut self, call: &Call<'_>) -> Result<Option<(Menu, Tactic)>> {
        let call = self.checked(call)?;
        Ok(self.engine.get().map_err(|error| self.identity.failed(&error))?.tactics(&call))
    }

    /// Has calls like `call` take `tactic` and try no other, or with `None` takes that back. All
    /// ranks must pin alike before their next such call, or it fails.
    pub fn pin_tactic(&mut self, call: &Call<'_>, tactic: impl Into<Option<Tactic>>) -> Result<()> {
        let (tactic, checked) = (tactic.into(), self.checked(call)?);
        let Some((menu, _)) = self.tactics(call)? else {
            refuse!("call", "has blocks under {} bytes, and so no tactics", Tactic::LEAST_BYTES);
        };
        // The rest of the menu depends on where this rank's core and buffers are just now.
        let shared = |tactic: Tactic| (tactic.algorithm, tactic.chunk_log2);
        if let Some(wrong) = tactic.filter(|&it| shared(menu.nearest(it)) != shared(it)) {
            refuse!("tactic", "is {wrong:?}, whose algorithm or chunk is not on the call's menu");
        }
        self.engine.get().map_err(|error| self.identity.failed(&error))?.pin(&checked, tactic);
        Ok(())
    }

    fn checked(&mut self, call: &Call<'_>) -> Result<CheckedCall> {
        self.check_idle()?;
        let checked = self.validator.check(call).map(|(checked, _)| checked);
        checked.map_err(|error| self.identity.refused(call.operation, error))
    }
}
