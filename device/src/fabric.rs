//! The hardware boundary: move, record, wait.
//!
//! Tasks name [`Place`]s, never addresses, so the same tasks serve any buffers of the same shape.

use core::task::Poll;

use oxccl_shared::{DataType, Rank, ReduceOp, Status, chip};

/// An in-order queue of tasks: an HCOMM thread. Lane 0 is the main one.
pub type Lane = u32;

/// One of the channels to a peer. The usual one is 0.
pub type Rail = u8;

/// The rail of a template that stripes its slices over two fabrics.
pub const SECOND_FABRIC: Rail = 1;

/// The rail of a message to a lower rank, where the usual channel is `ORDERED`. A send and a
/// receive with one peer can then run side by side.
pub const REVERSE: Rail = 2;

/// A fabric's answer. `Ready` means that the task is done, or queued behind the lane's earlier
/// tasks. `Pending` means that it was not taken, and will be offered again.
pub type Progress = Poll<Result<(), Status>>;

/// The answer to a task that was taken.
pub const DONE: Progress = Poll::Ready(Ok(()));

/// What runs the kernel's tasks. Tasks on one lane take effect in order; only notifies order
/// anything else. [`Capabilities`](oxccl_shared::Capabilities) limit the tasks that it is given.
pub trait Fabric {
    /// Moves data. A move that read a peer's mapped buffer fails if that peer has given up.
    fn transfer(&mut self, lane: Lane, task: &Move<'_>) -> Progress;

    /// Copies data to a slot that only `reader` will read, from wherever the next offer says that
    /// it is. So a fabric may put the data in an eager buffer instead.
    fn pack(&mut self, lane: Lane, task: &Move<'_>, _reader: Rank) -> Progress {
        self.transfer(lane, task)
    }

    /// Sets a notify of another rank or lane, after the lane's earlier tasks have taken effect.
    fn record(&mut self, lane: Lane, signal: Signal, payload: Payload) -> Progress;

    /// Holds back the lane's later tasks until a notify is set, and clears it.
    fn wait(&mut self, lane: Lane, signal: Signal) -> Progress;

    /// One short move, of a signature. Only a signed call on a fabric without `FUSED` has these.
    fn sign(&mut self, _lane: Lane, _task: Signing) -> Progress {
        DONE
    }

    /// An empty task, which gives a task graph a node where lanes fork and join: upstream's
    /// `ExecEmptyTask`.
    fn mark(&mut self, _lane: Lane) -> Progress {
        DONE
    }

    /// Says that the tasks which follow, on `lane` and those that it forks, belong to `step`. A
    /// resumed round repeats the call.
    fn begin(&mut self, _lane: Lane, _step: Step) {}
}

/// Memory that a task can name.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Buffer {
    /// The call's input.
    Input,
    /// The call's output.
    Output,
    /// The buffer of one item of a batch.
    Item(u32),
    /// One slot of a rank's staging buffer. A peer's slot is reached on rail 0.
    Staging(Slot),
    /// A bank of a rank's staging buffer, as one run of
    /// [`Plan::bank_bytes`](crate::Plan::bank_bytes). A call uses either work banks or slots, so a
    /// fabric may give both the same memory.
    Work {
        /// The rank whose buffer it is.
        owner: Rank,
        /// The bank.
        bank: Bank,
        /// The channel that reaches it, if it is a peer's.
        rail: Rail,
    },
    /// The data of the header last awaited from a peer, until the next wait for that peer. On a
    /// `FRAMED` channel it is read from front to back, each byte once.
    Announced(Rank),
    /// The data of the next offer to a peer on a `FRAMED` channel, written from front to back. It
    /// need not be copied: each source stays as it is until the wait for the offer's release, or
    /// until the peer has read it.
    Outgoing(Rank),
}

impl Buffer {
    /// The place `offset` bytes into this buffer.
    pub const fn at(self, offset: u64) -> Place {
        Place { buffer: self, offset }
    }
}

/// A slot of a staging buffer. Each bank has one a rank, of
/// [`Plan::slot_bytes`](crate::Plan::slot_bytes). How they lie in memory is up to the fabric.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct Slot {
    /// The rank whose buffer it is.
    pub owner: Rank,
    /// The bank.
    pub bank: Bank,
    /// Its number in the bank. An owner uses the slot of its own number for what all peers read.
    pub number: u16,
}

/// Where an operand starts.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct Place {
    /// The buffer.
    pub buffer: Buffer,
    /// Bytes into it.
    pub offset: u64,
}

impl Place {
    /// The same place in the work bank of `owner`, reached on `rail`. A place outside a work bank
    /// is unchanged.
    #[must_use]
    pub(crate) const fn of(mut self, owner: Rank, rail: Rail) -> Self {
        if let Buffer::Work { bank, .. } = self.buffer {
            self.buffer = Buffer::Work { owner, bank, rail };
        }
        self
    }
}

/// One of the moves that take a [`Signature`](oxccl_shared::Signature) from a sender to its
/// receiver.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Signing {
    /// Puts a collective's signatures in this rank's staging buffer.
    Publish,
    /// Puts one message's signature in this rank's staging buffer.
    PublishTo {
        /// Its receiver.
        peer: Rank,
        /// Its bytes.
        count: u64,
    },
    /// Writes a signature to a peer whose channel cannot read.
    Push {
        /// The peer.
        peer: Rank,
        /// The channel to it.
        rail: Rail,
    },
    /// Fetches a peer's signature, to be compared once the call has finished.
    Fetch {
        /// The peer.
        peer: Rank,
        /// The channel to it.
        rail: Rail,
        /// The count that the signature should have, if counts differ from pair to pair.
        count: Option<u64>,
    },
}

/// Reduces `sources` from left to right, and stores the result in every one of `targets`.
///
/// Without `FUSED`, a move with several sources or targets has a first target that is local and is
/// not one of the later sources. It can then be done two operands at a time.
#[derive(Clone, Copy, Debug)]
pub struct Move<'a> {
    /// At least one place. With exactly one, the move is a copy.
    pub sources: &'a [Place],
    /// At least one place.
    pub targets: &'a [Place],
    /// The length of each operand, never 0.
    pub bytes: u64,
    /// The elements' type.
    pub data_type: DataType,
    /// How sources are combined.
    pub reduce_op: ReduceOp,
}

/// A part of a staging buffer. Rounds alternate between two: one fills while peers read the other.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Bank {
    /// For even rounds.
    Even = 0,
    /// For odd rounds.
    Odd = 1,
    /// Where a peer's piece lands before it is used. No peer reads it, and no notify names it. A
    /// fabric with `FUSED` has no slots in it.
    Landing = 2,
}

/// A one-bit signal at one end of a channel. The kernel never records one that may still be set,
/// unless the record has an inline payload.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Notify {
    /// "Ready", of a barrier or of the receiver of a write.
    Ack,
    /// "Done", of a barrier or of a write.
    Data,
    /// "Your done has arrived".
    Fin,
    /// The sender's data can be read.
    Offer(Bank),
    /// The receiver has finished with the offer. It does not cross a `FRAMED` channel, where the
    /// wait for it ends when the offer has left.
    Release(Bank),
    /// The receiver has finished with the offer, and the reduced result can be read.
    Reply(Bank),
    /// The reply has been read. Needs `DIRECT`; it takes effect, and is awaited, only where the
    /// reply pointed into a mapped buffer.
    Return(Bank),
}

impl Notify {
    /// Notifies that each end of one of HCOMM's channels needs.
    pub const COUNT: u32 = chip::SHARED_NOTIFIES;

    /// The notify's number on one of HCOMM's channels. There both banks share a notify, since an
    /// offer is released before the next is made. A release takes the fenced notify, as it must
    /// follow the reads before it.
    pub const fn index(self) -> u32 {
        match self {
            Self::Ack | Self::Offer(_) => 0,
            Self::Data | Self::Release(_) | Self::Reply(_) | Self::Return(_) => chip::FENCED_NOTIFY,
            Self::Fin => 2,
        }
    }
}

/// The notify that a record sets or a wait clears.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Signal {
    /// A record sets the peer's end of the channel, and a wait clears this end.
    Channel {
        /// The rank at the other end.
        peer: Rank,
        /// Which channel to it.
        rail: Rail,
        /// Which notify.
        notify: Notify,
        /// The element count that both ends should have for this pair. A CPU sends it in the
        /// header, and compares the two.
        count: u64,
    },
    /// A notify of one of this rank's lanes.
    Lane {
        /// The lane that waits on it.
        owner: Lane,
        /// Its number there.
        index: u32,
    },
}

/// What the header of a record says about its data. The peer reads that data as
/// [`Buffer::Announced`].
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Payload {
    /// Nothing: the data, if there is any, is in the default slot or follows as a frame.
    None,
    /// A copy of these bytes travels with the header. Needs `INLINE`.
    Inline(Place, u64),
    /// The data is here, in a staging or a mapped buffer. Needs `DIRECT`.
    At(Place),
}

/// Which part of a call some tasks belong to.
#[derive(Clone, Copy, Debug, Default, Eq, Hash, Ord, PartialEq, PartialOrd)]
pub struct Step {
    /// The chunk of the data.
    pub chunk: u64,
    /// The phase, as [`outline`](crate::outline) lists them.
    pub phase: u32,
    /// The step of that phase's schedule.
    pub step: u32,
}
