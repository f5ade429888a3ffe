//! Asks an operator library whether it would run the kernel.

use anyhow::Result;

use super::library::{Operators, World};

/// Which library has answered.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Responder {
    /// The `libhccl.so` on the loader's path: the drop-in, or the SDK's.
    Hccl,
    /// `liboxccl_ascend.so`, since that `libhccl.so` is the vendor's.
    Linked,
}

/// The answer of the first [`Responder`] that is found. With `uses_device` it is for a communicator of
/// the first device alone.
pub fn ask_about_kernel(uses_device: bool) -> Result<Option<(Responder, String)>> {
    let find = |source, found: Result<_>| Some((source, found.ok().filter(Operators::are_ours)?));
    let found = find(Responder::Hccl, Operators::on_path());
    let Some((source, library)) = found.or_else(|| find(Responder::Linked, Operators::ours()))
    else {
        return Ok(None);
    };
    let world = uses_device.then(|| World::join(1)).transpose()?;
    let verdict = library.explain(world.as_ref().map(|it| it.cards[0].comm).unwrap_or_default())?;
    world.map_or(Ok(()), World::close).map(|()| Some((source, verdict)))
}
