//! Pincer, an example of a custom template: a ring that closes in on each slice from both sides.
//!
//! Of the other members, `f = ⌈p / 2⌉` pass a slice forwards to its owner, and the rest pass it
//! backwards. Each member sends the same `n (p - 1) / p` bytes as in a ring, but over two links and
//! in `f` steps. The backward arm is the shorter, so the two never reach the owner at once.
//!
//! ```sh
//! cargo run -p oxccl-example --features command -- verify --algo pincer
//! linker/build.sh aarch64 target/pincer oxccl-example
//! ```

#![no_std]

use oxccl_device::registry::Template;
use oxccl_device::schedule::{Cost, Exchange, Group, Schedule, Transfer};
use oxccl_shared::Algorithm;

/// Every collective but all-to-all is composed from these two schedules.
pub static PINCER: Template = Template {
    reduce_scatter: Some(&Pincer::ReduceScatter),
    scatter: Some(&Pincer::Scatter),
    ..Template::new(Algorithm(1000), "pincer")
};

oxccl_kernel::entry!(&PINCER);

#[derive(Debug)]
enum Pincer {
    ReduceScatter,
    /// The same steps, in which only the root's slices travel.
    Scatter,
}

impl Pincer {
    /// One arm, of `length` links. `next` gives the member so many places along it, and `back` the
    /// member so many places against it.
    fn arm(
        &self,
        group: Group,
        step: u32,
        length: u32,
        [next, back]: [fn(Group, u32) -> u32; 2],
    ) -> Exchange {
        let Some(left @ 1..) = length.checked_sub(step) else { return Exchange::default() };
        let from_root = |member| {
            next(Group { rank: 0, ..group }, (member + group.size - group.root) % group.size)
        };
        let transfer = |sender, peer| {
            let has_slice = matches!(self, Self::ReduceScatter) || from_root(sender) <= step;
            has_slice.then(|| Transfer::one(peer, next(Group { rank: sender, ..group }, left)))
        };
        Exchange::new(
            transfer(group.rank, next(group, 1)),
            transfer(back(group, 1), back(group, 1)),
        )
    }
}

impl Schedule for Pincer {
    fn steps(&self, group: Group) -> u32 {
        group.size.div_ceil(2).min(group.size - 1)
    }

    fn exchange(&self, group: Group, step: u32) -> Exchange {
        let length = self.steps(group);
        let forwards = self.arm(group, step, length, [Group::ahead, Group::behind]);
        forwards.beside(self.arm(
            group,
            step,
            group.size - 1 - length,
            [Group::behind, Group::ahead],
        ))
    }

    fn cost(&self, group: Group) -> Cost {
        let (steps, transfers) = (self.steps(group), group.size - 1);
        Cost { steps, transfers, link: steps.into(), port: transfers.into() }
    }
}
