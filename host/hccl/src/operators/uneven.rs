//! The operators with a count for each rank. Each makes its checks in HCCL's order, and gives its
//! call.

use oxccl_plan::Operation::{AllGatherV, AllToAllV, ReduceScatterV};
use oxccl_plan::raw::{Buffers, Call};
use oxccl_plan::{Blocks, DataType, Result};

use super::argument::{Buf, HcclDataType, HcclReduceOp, Named};
use super::backend::{Backend, Handles, Invocation};
use super::entries::{CountMatrix, Counts};

impl Named<&[usize]> {
    /// Checks each count or displacement.
    #[inline(always)]
    fn check(self) -> Result<()> {
        self.1.iter().try_for_each(|&value| self.with(value as u64).check().map(drop))
    }
}

/// The arguments that place an uneven buffer's blocks.
#[derive(Clone, Copy, Debug)]
struct BlockArguments<'a> {
    counts: Named<&'a [usize]>,
    displacements: Named<&'a [usize]>,
}

impl<'a> BlockArguments<'a> {
    #[inline(always)]
    fn new<B: Backend>(comm: B::Comm, [counts, starts]: [Named<Counts<'a>>; 2]) -> Result<Self> {
        Ok(Self { counts: counts.get::<B>(comm)?, displacements: starts.get::<B>(comm)? })
    }

    #[inline(always)]
    fn is_used(self) -> bool {
        self.counts.1.iter().any(|&count| count > 0)
    }

    #[inline(always)]
    fn check(self) -> Result<()> {
        self.counts.check().and_then(|()| self.displacements.check())
    }

    /// Checks the lists, and the `count` that the caller also gave for the block of its own `rank`.
    #[inline(always)]
    fn check_with_own(self, count: Named<u64>, rank: u32) -> Result<()> {
        count.check().and_then(|_| self.check())?;
        count.check_equal(Named("this rank's entry of the counts", self.count(rank)))
    }

    #[inline(always)]
    fn count(self, rank: u32) -> u64 {
        self.counts.1[rank as usize] as u64
    }

    /// The memory of `buffer` to the end of its last block, and its blocks.
    #[inline(always)]
    fn place(self, buffer: Named<Buf>, data_type: DataType) -> (*mut [u8], Blocks<'a>) {
        let (counts, starts) = (self.counts.1, self.displacements.1);
        let filled = counts.iter().zip(starts).filter(|&(&count, _)| count > 0);
        let end = filled.map(|(count, start)| count + start).max().unwrap_or(0);
        (buffer.memory(end as u64, data_type), Blocks::placed(counts, starts))
    }
}

#[inline(always)]
pub(super) fn all_gather_v<'a, B: Backend>(
    at: &Invocation<'_, B>,
    [send, receive]: [Named<Buf>; 2],
    count: Named<u64>,
    lists: [Named<Counts<'a>>; 2],
    data_type: Named<HcclDataType>,
) -> Result<(Handles<B>, Call<'a>)> {
    let comm = at.comm()?;
    let (lists, stream) = (BlockArguments::new::<B>(comm, lists)?, at.stream()?);
    send.check(count.1 > 0)?;
    receive.check(lists.is_used())?;
    at.tag()?;
    lists.check_with_own(count, B::rank(comm))?;
    let data_type = data_type.check(AllGatherV)?;
    let (output, output_blocks) = lists.place(receive, data_type);
    let buffers = Buffers::Two(send.memory(count.1, data_type), output);
    Ok(((comm, stream), Call { output_blocks, ..Call::new(AllGatherV, data_type, buffers) }))
}

#[inline(always)]
pub(super) fn reduce_scatter_v<'a, B: Backend>(
    at: &Invocation<'_, B>,
    [send, receive]: [Named<Buf>; 2],
    count: Named<u64>,
    lists: [Named<Counts<'a>>; 2],
    data_type: Named<HcclDataType>,
    op: Named<HcclReduceOp>,
) -> Result<(Handles<B>, Call<'a>)> {
    let (stream, comm) = (at.stream()?, at.comm()?);
    let lists = BlockArguments::new::<B>(comm, lists)?;
    receive.check(count.1 > 0)?;
    send.check(lists.is_used())?;
    at.tag()?;
    lists.check_with_own(count, B::rank(comm))?;
    let (data_type, op) = (data_type.check(ReduceScatterV)?, op.check()?);
    let (input, input_blocks) = lists.place(send, data_type);
    let buffers = Buffers::Two(input, receive.memory(count.1, data_type));
    Ok(((comm, stream), Call { op, input_blocks, ..Call::new(ReduceScatterV, data_type, buffers) }))
}

#[inline(always)]
pub(super) fn all_to_all_v<'a, B: Backend>(
    at: &Invocation<'_, B>,
    [send, receive]: [Named<Buf>; 2],
    [sent, received]: [[Named<Counts<'a>>; 2]; 2],
    types: [Named<HcclDataType>; 2],
) -> Result<(Handles<B>, Call<'a>)> {
    let comm = at.comm()?;
    let (sent, received) =
        (BlockArguments::new::<B>(comm, sent)?, BlockArguments::new::<B>(comm, received)?);
    let stream = at.stream()?;
    receive.check_apart(send)?;
    send.check(sent.is_used())?;
    receive.check(received.is_used())?;
    at.tag()?;
    sent.check().and_then(|()| received.check())?;
    let (data_type, rank) = (one_type(types)?, B::rank(comm));
    let to_itself = Named("what this rank sends itself", sent.count(rank));
    received.counts.with(received.count(rank)).check_equal(to_itself)?;
    let (input, output) = (sent.place(send, data_type), received.place(receive, data_type));
    Ok(((comm, stream), exchange(data_type, input, output)))
}

/// `column` gets the counts that this rank receives.
pub(super) fn all_to_all_vc<'a, B: Backend>(
    at: &Invocation<'_, B>,
    [send, receive]: [Named<Buf>; 2],
    matrix: Named<CountMatrix<'a>>,
    types: [Named<HcclDataType>; 2],
    column: &'a mut Vec<usize>,
) -> Result<(Handles<B>, Call<'a>)> {
    let comm = at.comm()?;
    let (matrix, stream) = (matrix.get::<B>(comm)?, at.stream()?);
    receive.check_apart(send)?;
    at.tag()?;
    matrix.check()?;
    let (rank, size) = (B::rank(comm) as usize, B::size(comm) as usize);
    let row = &matrix.1[rank * size..][..size];
    column.extend(matrix.1[rank..].iter().step_by(size));
    let [sent, received] = [row, column].map(|counts| counts.iter().sum::<usize>() as u64);
    send.check(sent > 0)?;
    receive.check(received > 0)?;
    let data_type = one_type(types)?;
    let input = (send.memory(sent, data_type), Blocks::packed(row));
    let output = (receive.memory(received, data_type), Blocks::packed(column));
    Ok(((comm, stream), exchange(data_type, input, output)))
}

/// The one type of an uneven all-to-all.
#[inline(always)]
fn one_type([send, receive]: [Named<HcclDataType>; 2]) -> Result<DataType> {
    let (data_type, _) = (send.check(AllToAllV)?, receive.check(AllToAllV)?);
    receive.check_equal(send).map(|()| data_type)
}

#[inline(always)]
fn exchange<'a>(
    data_type: DataType,
    (input, input_blocks): (*mut [u8], Blocks<'a>),
    (output, output_blocks): (*mut [u8], Blocks<'a>),
) -> Call<'a> {
    let buffers = Buffers::Two(input, output);
    Call { input_blocks, output_blocks, ..Call::new(AllToAllV, data_type, buffers) }
}
