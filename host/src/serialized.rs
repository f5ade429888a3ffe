//! Collectives on a binding's serialized objects, whose lengths only their senders know.
//!
//! The first step is the operation itself on *heads* of one size. A head has its object's length,
//! and the object too if that fits. A second step moves the objects that did not fit. Where every
//! rank has seen every head, they all skip it if there are none.

use std::borrow::Cow;
use std::time::Duration;

use zerocopy::little_endian::U64;
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

use crate::raw::{Alias, Intent, Purpose};
use crate::typed::TypedCall;
use crate::{DataType, Error, Operation, OwnedQueue, Result, validate};

const INTENT: Intent = Intent::new(Alias::Object, Purpose::User);

/// The longest object that travels in its head.
const INLINE_BYTES: usize = 128;

#[derive(Clone, Copy, Debug, FromBytes, Immutable, IntoBytes)]
#[repr(C)]
struct Head {
    length: U64,
    /// [`ObjectCall::meaning`], padded with zeros.
    meaning: [u8; 32],
    data: [u8; INLINE_BYTES],
}

impl Head {
    fn new(object: &[u8], meaning: &str) -> Self {
        let mut head = Self { length: (object.len() as u64).into(), ..Self::new_zeroed() };
        head.meaning.iter_mut().zip(meaning.bytes()).for_each(|(to, byte)| *to = byte);
        if object.len() <= INLINE_BYTES {
            head.data[..object.len()].copy_from_slice(object);
        }
        head
    }

    /// The bytes that follow in the second step.
    fn rest(&self) -> usize {
        Some(self.length.get() as usize).filter(|&length| length > INLINE_BYTES).unwrap_or(0)
    }

    fn meaning(&self) -> String {
        String::from_utf8_lossy(&self.meaning).trim_end_matches('\0').into()
    }
}

/// One collective on serialized objects.
#[derive(Clone, Copy, Debug)]
pub struct ObjectCall<'a> {
    /// A broadcast, all-gather, gather, scatter or all-to-all.
    pub operation: Operation,
    /// What the binding does by it, such as "scan by sum". Ranks must agree on the first 32 bytes.
    pub meaning: &'a str,
    /// Ignored unless the operation has a root.
    pub root: usize,
    /// What this rank sends: none, one, or one for each rank, as the operation's input has blocks.
    pub objects: &'a [&'a [u8]],
}

/// What a rank has received in an [`ObjectCall`].
#[derive(Debug)]
pub struct ReceivedObjects {
    heads: Vec<Head>,
    long: Vec<u8>,
}

impl ReceivedObjects {
    /// The objects, in the order of their senders. The root of a broadcast has none.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = &[u8]> {
        let mut long = &self.long[..];
        self.heads.iter().map(move |head| match head.rest() {
            0 => &head.data[..head.length.get() as usize],
            length => long.split_off(..length).expect("it has the rest of every object"),
        })
    }
}

impl OwnedQueue {
    /// Runs `call` to its end, and runs `check` after each `slice` of time. An error from that
    /// aborts the communicator.
    pub fn run_on_objects<E: From<Error>>(
        &self,
        call: ObjectCall<'_>,
        slice: Duration,
        mut check: impl FnMut() -> Result<(), E>,
    ) -> Result<ReceivedObjects, E> {
        use Operation::{AllGather, AllGatherV, AllToAll, AllToAllV, Broadcast, Gather, Scatter};
        let ObjectCall { operation, meaning, root, objects } = call;
        let (rank, size) = (self.rank(), self.size());
        let senders = self.senders(call).map_err(|error| self.identity.refused(meaning, error))?;
        let mut launch = |call: TypedCall<'_, '_, u8>| {
            self.launch(call.holding(DataType::Uint8, INTENT), slice, &mut check)
        };

        let sent: Vec<Head> = objects.iter().map(|object| Head::new(object, meaning)).collect();
        let mut heads = vec![Head::new_zeroed(); senders.len()];
        launch(match operation {
            Broadcast if root == rank => TypedCall::broadcast_from(sent.as_bytes(), rank),
            Broadcast => TypedCall::one(Broadcast, heads.as_mut_bytes()).root(root),
            _ => TypedCall::two(operation, sent.as_bytes(), heads.as_mut_bytes()).root(root),
        })?;
        let mut long = self.make_room(meaning, &heads, senders.start).map_err(|fault| {
            // The peers may be waiting for the second step.
            self.monitor().fail(&fault);
            self.identity.failed(&fault)
        })?;

        let input: Cow<'_, [u8]> = match objects {
            [object] if object.len() > INLINE_BYTES => Cow::Borrowed(object),
            _ => Vec::from_iter(objects.iter().copied().filter(|one| one.len() > INLINE_BYTES))
                .concat()
                .into(),
        };
        let counts = |heads: &[Head], first: usize| {
            let mut counts = vec![0; size];
            counts[first..].iter_mut().zip(heads).for_each(|(count, head)| *count = head.rest());
            counts
        };
        match operation {
            Broadcast | AllGather if input.is_empty() && long.is_empty() => {}
            Broadcast if root == rank => launch(TypedCall::broadcast_from(&input, rank))?,
            Broadcast => launch(TypedCall::one(Broadcast, &mut long).root(root))?,
            AllGather => {
                launch(TypedCall::two(AllGatherV, &input, &mut long).blocks(&counts(&heads, 0)))?
            }
            _ => {
                debug_assert!(matches!(operation, Gather | Scatter | AllToAll));
                let to = counts(&sent, if operation == Gather { root } else { 0 });
                let from = counts(&heads, senders.start);
                launch(
                    TypedCall::two(AllToAllV, &input, &mut long).blocks(&to).output_blocks(&from),
                )?
            }
        }
        Ok(ReceivedObjects { heads, long })
    }

    /// Checks `call`, and gives the ranks that send this one an object.
    fn senders(&self, call: ObjectCall<'_>) -> Result<std::ops::Range<usize>> {
        let (root, size, is_root) = (call.root, self.size(), call.root == self.rank());
        if call.operation.shape().rooted {
            validate::rank(root, "root", size)?;
        }
        let (sent, senders) = match call.operation {
            Operation::Broadcast if is_root => (1, 0..0),
            Operation::Broadcast => (0, root..root + 1),
            Operation::Scatter => (if is_root { size } else { 0 }, root..root + 1),
            Operation::Gather if !is_root => (1, 0..0),
            Operation::Gather | Operation::AllGather => (1, 0..size),
            Operation::AllToAll => (size, 0..size),
            other => oxccl_plan::refuse!("operation", "is {other}, which does not move objects"),
        };
        if call.objects.len() != sent {
            oxccl_plan::refuse!("input", "has {} entries, but needs {sent}", call.objects.len());
        }
        Ok(senders)
    }

    /// Checks the `heads` of the ranks from `first` on, and allocates what is to follow them.
    fn make_room(&self, meaning: &str, heads: &[Head], first: usize) -> Result<Vec<u8>> {
        let (rank, own) = (self.rank() as u32, Head::new(&[], meaning));
        let mut senders = (first as u32..).zip(heads);
        if let Some((peer, head)) = senders.find(|(_, head)| head.meaning != own.meaning) {
            let (ours, theirs) = ((rank, own.meaning()), (peer, head.meaning()));
            return Err(Error::mismatch("a call on objects", "operation", ours, theirs));
        }
        let bytes = heads.iter().map(Head::rest).fold(0, usize::saturating_add);
        u8::new_vec_zeroed(bytes)
            .map_err(|_| Error::system(rank, &format!("hold {bytes} bytes of objects"), "no room"))
    }
}
