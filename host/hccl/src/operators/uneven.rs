//! The operators with a count for each rank. They follow the rules of [`even`](crate::operators::even).

use oxccl_plan::raw::{Buffers, Call};
use oxccl_plan::{Blocks, DataType, Operation, Status};

use crate::operators::boundary::{Outcome, Problem};
use crate::operators::check::{self, memory, non_null};
use crate::operators::even::{Even, Pointer, apart, equal};
use crate::operators::{Member, Platform, Road, Site};

/// The one type of an uneven all-to-all.
#[inline(always)]
fn both_types([send, receive]: [u32; 2]) -> Outcome<DataType> {
    let data_type = check::data_type(send, "sendType", false)?;
    check::data_type(receive, "recvType", false)?;
    equal("recvType", receive.into(), "sendType", send.into()).map(|()| data_type)
}

/// One of the caller's arrays.
#[derive(Clone, Copy, Debug)]
struct List<'a> {
    name: &'static str,
    values: &'a [usize],
}

impl List<'_> {
    #[inline(always)]
    unsafe fn new(pointer: Pointer, name: &'static str, len: u32) -> Outcome<Self> {
        non_null(pointer, name)?;
        if !pointer.cast::<usize>().is_aligned() {
            return Err(Problem::argument(
                Status::Pointer,
                name,
                format_args!("{pointer:p}"),
                "an aligned array of uint64_t",
            ));
        }
        // SAFETY: see the module.
        let values = unsafe { std::slice::from_raw_parts(pointer.cast(), len as usize) };
        Ok(Self { name, values })
    }

    #[inline(always)]
    fn check(self) -> Outcome {
        self.values.iter().try_for_each(|&value| check::count(value as u64, self.name))
    }
}

/// An uneven buffer: its counts, and its displacements.
#[derive(Clone, Copy, Debug)]
struct Uneven<'a>(List<'a>, List<'a>);

impl<'a> Uneven<'a> {
    #[inline(always)]
    unsafe fn new(
        comm: impl Member,
        lists: [Pointer; 2],
        names: [&'static str; 2],
    ) -> Outcome<Self> {
        // SAFETY: see the module.
        unsafe {
            Ok(Self(
                List::new(lists[0], names[0], comm.size())?,
                List::new(lists[1], names[1], comm.size())?,
            ))
        }
    }

    #[inline(always)]
    fn is_used(self) -> bool {
        self.0.values.iter().any(|&count| count > 0)
    }

    #[inline(always)]
    fn check(self) -> Outcome {
        self.0.check().and_then(|()| self.1.check())
    }

    /// The count that the caller also gave for its own block.
    #[inline(always)]
    fn check_own(self, comm: impl Member, name: &'static str, count: u64) -> Outcome {
        check::count(count, name).and_then(|()| self.check())?;
        equal(
            name,
            count,
            "this rank's entry of the counts",
            self.0.values[comm.rank() as usize] as u64,
        )
    }

    #[inline(always)]
    fn blocks(self) -> Blocks<'a> {
        Blocks::placed(self.0.values, self.1.values)
    }

    /// The buffer at `pointer`, to the end of its last block.
    #[inline(always)]
    fn memory(self, pointer: Pointer, data_type: DataType) -> *mut [u8] {
        let filled = self.0.values.iter().zip(self.1.values).filter(|&(&count, _)| count > 0);
        memory(
            pointer,
            filled.map(|(count, start)| count + start).max().unwrap_or(0) as u64,
            data_type,
        )
    }

    fn log(self, log: &mut crate::operators::log::Entry) {
        log.array(self.0.name, self.0.values).array(self.1.name, self.1.values);
    }
}

#[inline(always)]
pub(super) unsafe fn all_gather_v<P: Platform>(
    site: &Site<P>,
    even: Even,
    lists: [Pointer; 2],
) -> Outcome<Road> {
    let comm = site.comm()?;
    // SAFETY: see the module.
    let (blocks, stream) =
        (unsafe { Uneven::new(comm, lists, ["recvCounts", "recvDispls"]) }?, site.stream()?);
    check::buffer(even.send, "sendBuf", even.count > 0)?;
    check::buffer(even.receive, "recvBuf", blocks.is_used())?;
    site.tag()?;
    blocks.check_own(comm, "sendCount", even.count)?;
    let data_type = check::data_type(even.data_type, "dataType", false)?;
    let buffers = Buffers::Two(
        memory(even.send, even.count, data_type),
        blocks.memory(even.receive, data_type),
    );
    let call = Call {
        output_blocks: blocks.blocks(),
        ..Call::new(Operation::AllGatherV, data_type, buffers)
    };
    // SAFETY: see the module.
    unsafe {
        site.launch((comm, stream), call, move |log| {
            blocks.log(
                log.pointer("sendBuf", even.send)
                    .pointer("recvBuf", even.receive)
                    .field("sendCount", even.count),
            );
            log.data_type("dataType", data_type);
        })
    }
}

#[inline(always)]
pub(super) unsafe fn reduce_scatter_v<P: Platform>(
    site: &Site<P>,
    even: Even,
    lists: [Pointer; 2],
    op: u32,
) -> Outcome<Road> {
    let (stream, comm) = (site.stream()?, site.comm()?);
    // SAFETY: see the module.
    let blocks = unsafe { Uneven::new(comm, lists, ["sendCounts", "sendDispls"]) }?;
    check::buffer(even.receive, "recvBuf", even.count > 0)?;
    check::buffer(even.send, "sendBuf", blocks.is_used())?;
    site.tag()?;
    blocks.check_own(comm, "recvCount", even.count)?;
    let (data_type, op) =
        (check::data_type(even.data_type, "dataType", true)?, check::reduce_op(op)?);
    let buffers = Buffers::Two(
        blocks.memory(even.send, data_type),
        memory(even.receive, even.count, data_type),
    );
    let call = Call {
        op,
        input_blocks: blocks.blocks(),
        ..Call::new(Operation::ReduceScatterV, data_type, buffers)
    };
    // SAFETY: see the module.
    unsafe {
        site.launch((comm, stream), call, move |log| {
            blocks.log(log.pointer("sendBuf", even.send).pointer("recvBuf", even.receive));
            log.field("recvCount", even.count)
                .data_type("dataType", data_type)
                .field("reduceOp", op);
        })
    }
}

#[inline(always)]
pub(super) unsafe fn all_to_all_v<P: Platform>(
    site: &Site<P>,
    [send, receive]: [Pointer; 2],
    lists: [[Pointer; 2]; 2],
    types: [u32; 2],
) -> Outcome<Road> {
    let comm = site.comm()?;
    // SAFETY: see the module.
    let (sent, received) = unsafe {
        (
            Uneven::new(comm, lists[0], ["sendCounts", "sdispls"])?,
            Uneven::new(comm, lists[1], ["recvCounts", "rdispls"])?,
        )
    };
    let stream = site.stream()?;
    apart(send, receive)?;
    check::buffer(send, "sendBuf", sent.is_used())?;
    check::buffer(receive, "recvBuf", received.is_used())?;
    site.tag()?;
    sent.check().and_then(|()| received.check())?;
    let data_type = both_types(types)?;
    let own = comm.rank() as usize;
    equal(
        "recvCounts",
        received.0.values[own] as u64,
        "what this rank sends itself",
        sent.0.values[own] as u64,
    )?;
    let buffers = Buffers::Two(sent.memory(send, data_type), received.memory(receive, data_type));
    let (input_blocks, output_blocks) = (sent.blocks(), received.blocks());
    let call =
        Call { input_blocks, output_blocks, ..Call::new(Operation::AllToAllV, data_type, buffers) };
    // SAFETY: see the module.
    unsafe {
        site.launch((comm, stream), call, move |log| {
            sent.log(log.pointer("sendBuf", send).pointer("recvBuf", receive));
            received.log(log);
            log.data_type("sendType", data_type).data_type("recvType", data_type);
        })
    }
}

pub(super) unsafe fn all_to_all_vc<P: Platform>(
    site: &Site<P>,
    [send, receive]: [Pointer; 2],
    matrix: Pointer,
    types: [u32; 2],
) -> Outcome<Road> {
    let comm = site.comm()?;
    // SAFETY: see the module.
    let matrix = unsafe { List::new(matrix, "sendCountMatrix", comm.size() * comm.size()) }?;
    let stream = site.stream()?;
    apart(send, receive)?;
    site.tag()?;
    matrix.check()?;
    let (rank, size) = (comm.rank() as usize, comm.size() as usize);
    let row = &matrix.values[rank * size..][..size];
    let column: Vec<usize> = matrix.values[rank..].iter().step_by(size).copied().collect();
    let [sent, received] = [row, &column].map(|counts| counts.iter().sum::<usize>() as u64);
    check::buffer(send, "sendBuf", sent > 0)?;
    check::buffer(receive, "recvBuf", received > 0)?;
    let data_type = both_types(types)?;
    let buffers = Buffers::Two(memory(send, sent, data_type), memory(receive, received, data_type));
    let (input_blocks, output_blocks) = (Blocks::packed(row), Blocks::packed(&column));
    let call =
        Call { input_blocks, output_blocks, ..Call::new(Operation::AllToAllV, data_type, buffers) };
    // SAFETY: see the module.
    unsafe {
        site.launch((comm, stream), call, move |log| {
            log.pointer("sendBuf", send)
                .pointer("recvBuf", receive)
                .array(matrix.name, matrix.values);
            log.data_type("sendType", data_type).data_type("recvType", data_type);
        })
    }
}
