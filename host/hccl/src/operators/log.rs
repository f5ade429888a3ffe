//! The entry log: a line before each operator, with its arguments, and one after it.

use std::fmt::{Display, Write};
use std::time::Instant;

use oxccl_plan::raw::Call;
use oxccl_plan::{DataType, Operation, Result};

use super::argument::{Buf, HcclDataType, HcclReduceOp, Named};
use super::backend::Backend;
use super::batch::Items;
use super::entries::{CountMatrix, Counts};
use crate::ffi::report::{self, CANN_LOG};

/// Entries of an array on one line.
const ROW: usize = 64;

/// HCCL's word for a type.
pub(super) fn type_name(data_type: DataType) -> &'static str {
    match data_type {
        DataType::Fp16 => "float16",
        DataType::Fp32 => "float32",
        DataType::Fp64 => "float64",
        DataType::Bf16 => "bfloat16",
        other => other.into(),
    }
}

/// The tag that HCCL gives the `calls` of an `operator` outside graph mode.
pub(super) fn tag<B: Backend>(operator: &str, comm: B::Comm, calls: &[Call<'_>]) -> String {
    let (operator, name, rank) =
        (operator.trim_start_matches("Hccl"), B::name(comm), B::rank(comm));
    match calls.first().filter(|_| operator != "BatchSendRecv").map(|it| (it.operation, it.root)) {
        Some((Operation::Send, peer)) => format!("SendRecv_{name}_{rank}_{peer}"),
        Some((Operation::Receive, peer)) => format!("SendRecv_{name}_{peer}_{rank}"),
        Some((Operation::AllToAll | Operation::AllToAllV, _)) => {
            format!("{}_{name}", operator.to_uppercase())
        }
        _ => format!("{operator}_{name}"),
    }
}

/// An operator's arguments, in the parts of its line. HCCL lists them by kind.
#[derive(Debug, Default)]
pub(super) struct LogEntry {
    buffers: String,
    counts: String,
    others: String,
    /// The values of its arrays, on lines of their own.
    arrays: String,
}

impl LogEntry {
    /// Writes the entry, runs `launch`, and writes the exit.
    pub fn around(
        self,
        operator: &str,
        tag: &str,
        (stream, device): (i32, i32),
        launch: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let (Self { buffers, counts, others, arrays }, tag) = (self, tag.escape_debug());
        let place = format_args!("streamId[{stream}], deviceId[{device}]");
        write(&format!("Entry-{operator}: tag[{tag}]{buffers}{counts}{others}, {place}{arrays}"));
        let start = Instant::now();
        launch()?;
        write(&format!("Exit-{operator}: time[{} us], tag[{tag}]", start.elapsed().as_micros()));
        Ok(())
    }

    fn array(&mut self, array: Result<Named<&[usize]>>) {
        let Ok(Named(name, values)) = array else { return };
        for (first, row) in (0..).step_by(ROW).zip(values.chunks(ROW)) {
            let (last, len) = (first + row.len() - 1, values.len());
            let _ = write!(self.arrays, "\n{name}[{first}..{last}]/{len}={row:?}");
        }
        field(&mut self.counts, name, format_args!("{:p}", values.as_ptr()));
    }
}

fn field(part: &mut String, name: &str, value: impl Display) {
    let _ = write!(part, ", {name}[{value}]");
}

fn write(lines: &str) {
    report::log(lines);
    CANN_LOG.get().inspect(|cann| lines.lines().for_each(|line| cann.info(line)));
}

/// An argument that the entry log shows. It has passed its operator's checks.
pub(super) trait Logged {
    fn log<B: Backend>(self, comm: B::Comm, entry: &mut LogEntry);
}

macro_rules! logged {
    (|$this:ident, $comm:ident, $entry:ident| $($type:ty => $body:expr;)*) => {$(
        #[allow(unused_variables)]
        impl Logged for Named<$type> {
            fn log<B: Backend>(self, $comm: B::Comm, $entry: &mut LogEntry) {
                let $this = self;
                $body;
            }
        }
    )*};
}

logged! { |it, comm, entry|
    Buf => field(&mut entry.buffers, it.0, format_args!("{:p}", it.1.0));
    u64 => field(&mut entry.counts, it.0, it.1);
    Counts<'_> => entry.array(it.get::<B>(comm));
    CountMatrix<'_> => entry.array(it.get::<B>(comm));
    HcclDataType => field(&mut entry.others, it.0, DataType::from_repr(it.1.0).map_or("", type_name));
    HcclReduceOp => it.check().into_iter().for_each(|op| field(&mut entry.others, "reduceOp", op));
    u32 => field(&mut entry.others, it.0, it.1);
    Items<'_> => {};
}
