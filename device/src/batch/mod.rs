//! How a batch's items are spread over lanes.
//!
//! The items with one peer and direction form a line, and run in order. Every line has a lane of
//! its own, so that no item waits behind one whose peer is not ready.

mod launches;

pub use launches::Cutter;
use oxccl_shared::limits::{MAX_BYTES, MAX_KERNEL_RANKS};
use oxccl_shared::{Direction, Item, ParamView, Status};

fn numbered<'a>(view: &ParamView<'a>) -> impl Iterator<Item = (u32, &'a Item)> + use<'a> {
    (0..).zip(view.items)
}

fn own<'a>(
    view: &ParamView<'a>,
    direction: Direction,
) -> impl Iterator<Item = (u32, &'a Item)> + use<'a> {
    let rank = view.param.rank;
    numbered(view).filter(move |(_, item)| item.peer == rank && item.direction == direction)
}

/// The items that a rank sends to itself, each with the item that receives it.
pub(crate) fn own_pairs<'a>(view: &ParamView<'a>) -> impl Iterator<Item = (u32, u32)> + use<'a> {
    own(view, Direction::Send).zip(own(view, Direction::Receive)).map(|(a, b)| (a.0, b.0))
}

/// Checks each item, and that those to and from the rank itself pair up.
pub(crate) fn check(view: &ParamView<'_>) -> Result<(), Status> {
    let is_valid = |item: &Item| {
        item.peer < view.param.rank_size
            && item.bytes <= MAX_BYTES
            && item.address.checked_add(item.bytes).is_some()
    };
    let lengths = |direction| own(view, direction).map(|(_, item)| item.bytes);
    if !view.items.iter().all(is_valid) || !lengths(Direction::Send).eq(lengths(Direction::Receive))
    {
        return Err(Status::Parameter);
    }
    if view.items.iter().any(|item| item.address == 0 && item.bytes > 0) {
        return Err(Status::Pointer);
    }
    Ok(())
}

/// The first item of each line. A receive from the rank itself is done by its send.
pub(crate) fn heads<'a>(view: &ParamView<'a>) -> impl Iterator<Item = u32> + use<'a> {
    let mut seen = [0u64; 2 * MAX_KERNEL_RANKS as usize / 64];
    let own = (view.param.rank, Direction::Receive);
    numbered(view).filter_map(move |(index, item)| {
        let line = 2 * item.peer as usize + item.direction as usize;
        let (word, bit) = (seen.get_mut(line / 64)?, 1 << (line % 64));
        let is_new = *word & bit == 0 && (item.peer, item.direction) != own;
        *word |= bit;
        is_new.then_some(index)
    })
}

/// The item after `index` in its line.
pub(crate) fn next(view: &ParamView<'_>, index: u32) -> Option<u32> {
    let mut later = numbered(view).skip(index as usize);
    let (_, this) = later.next()?;
    let (next, _) =
        later.find(|(_, item)| (item.peer, item.direction) == (this.peer, this.direction))?;
    Some(next)
}
