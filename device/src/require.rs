//! The kernel's one way to refuse a wrong argument.

use oxccl_shared::Status;

#[inline]
pub(crate) fn require(condition: bool) -> Result<(), Status> {
    if condition { Ok(()) } else { Err(Status::Parameter) }
}
