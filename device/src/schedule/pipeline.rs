//! Pipeline: a ring between servers, overlapped with a mesh inside each.
//!
//! With `m` servers there are `m` steps. In each, a server's members reduce one server's slices
//! among themselves, while the ring brings them the earlier servers' sums of the same slices and
//! takes away those of the step before. A step takes as long as the slower of the two fabrics, not
//! their sum.

use super::{Exchange, Group, Schedule, Strand, Transfer};

/// The reduce-scatter. A server is [`Group::inner`] consecutive members.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct Pipeline;

impl Schedule for Pipeline {
    fn steps(&self, group: Group) -> u32 {
        group.size / group.inner
    }

    fn steps_to_connect(&self, _: Group) -> u32 {
        2
    }

    fn exchange(&self, group: Group, step: u32) -> Exchange {
        let (devices, device) = (group.inner, group.rank % group.inner);
        let server = group.rank - device;
        // The slice that this member works on. At the last step it is its own.
        let slice = group.ahead((step + 1) * devices);
        let mesh = Exchange::new(
            Strand::fan(devices, Transfer::one(server, slice - device), 1),
            Strand::fan(devices, Transfer::one(server, slice), 0),
        );
        if step == 0 {
            return mesh;
        }
        let sent = Transfer::one(group.behind(devices), group.ahead(step * devices));
        mesh.beside(Exchange::new(sent, Transfer::one(group.ahead(devices), slice)))
    }
}
