//! What a call in graph mode will need, asked before there is a communicator. A library exports
//! these functions with [`export_sizing`](crate::export_sizing), and `hccl_graph.h` describes each.

#![allow(missing_docs)]

use std::collections::BTreeMap;
use std::ffi::c_void;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use oxccl_plan::{DataType, Error, Operation, Result, Status};
use oxccl_shared::limits::MAX_KERNEL_RANKS;

use super::argument::{HcclDataType, Named};
use super::check;
use crate::ffi::{In, Out, Str, lock, report};

/// C holds a pointer to one. That is a handle, and points nowhere.
pub type OpParamGraphMode = c_void;
type Handle = *mut OpParamGraphMode;

/// The most tasks that a backend puts on the stream for an operation, type, count and size.
pub type CountTasks = fn(Operation, DataType, usize, usize) -> Result<u64>;

static QUERIES: Mutex<BTreeMap<usize, SizingQuery>> = Mutex::new(BTreeMap::new());

/// What the setters have been given for one handle.
#[derive(Clone, Copy, Debug, Default)]
struct SizingQuery {
    operation: Option<Operation>,
    data_type: Option<DataType>,
    count: u64,
    size: Option<u32>,
}

fn operation(name: &str) -> Option<Operation> {
    Some(match name.strip_prefix("Hcom")? {
        "AllReduce" => Operation::AllReduce,
        "Reduce" => Operation::Reduce,
        "Broadcast" => Operation::Broadcast,
        "AllGather" => Operation::AllGather,
        "AllGatherV" => Operation::AllGatherV,
        "ReduceScatter" => Operation::ReduceScatter,
        "ReduceScatterV" => Operation::ReduceScatterV,
        "AllToAll" => Operation::AllToAll,
        "AllToAllV" | "AllToAllVC" => Operation::AllToAllV,
        "Send" => Operation::Send,
        "Receive" => Operation::Receive,
        _ => return None,
    })
}

/// HCCL's setters give this status even for a null pointer.
fn as_parameter(error: Error) -> Error {
    error.with_status(Status::Parameter)
}

fn with<T>(handle: Handle, body: impl FnOnce(&mut SizingQuery) -> Result<T>) -> Result<T> {
    check::non_null(handle, "opParam").map_err(as_parameter)?;
    body(lock(&QUERIES).get_mut(&handle.addr()).ok_or_else(|| {
        let expected = "one that has not been destroyed";
        report::invalid(Status::Parameter, "opParam", format_args!("{handle:p}"), expected)
    })?)
}

pub fn create(result: Out<'_, Handle>) -> Result<()> {
    // No handle is used twice, or is an address that a program could have.
    static NEXT: AtomicUsize = AtomicUsize::new(0xc9 << 56);
    let result = result.required("opParam").map_err(as_parameter)?;
    let handle = NEXT.fetch_add(1, Relaxed);
    lock(&QUERIES).insert(handle, SizingQuery::default());
    result.write(std::ptr::without_provenance_mut(handle));
    Ok(())
}

/// Checks a handle, for a setting that changes no answer.
pub fn ignore(handle: Handle) -> Result<()> {
    with(handle, |_| Ok(()))
}

pub fn destroy(handle: Handle) -> Result<()> {
    ignore(handle).map(|()| _ = lock(&QUERIES).remove(&handle.addr()))
}

pub fn set_operation(handle: Handle, name: Str<'_>) -> Result<()> {
    with(handle, |query| {
        let name = name.name("opType", 128).map_err(as_parameter)?;
        let expected = "an operator with a graph mode, such as HcomAllReduce";
        let unknown =
            || report::invalid(Status::Parameter, "opType", name.escape_debug(), expected);
        operation(name).ok_or_else(unknown).map(|operation| query.operation = Some(operation))
    })
}

pub fn set_count(handle: Handle, count: In<'_, u64>) -> Result<()> {
    with(handle, |query| {
        let count = Named("dataCount", *count.get("dataCount").map_err(as_parameter)?);
        count.check().map(|count| query.count = count)
    })
}

pub fn set_data_type(handle: Handle, HcclDataType(of): HcclDataType) -> Result<()> {
    with(handle, |query| {
        check::data_type(of, "dataType", false).map(|of| query.data_type = Some(of))
    })
}

pub fn set_size(handle: Handle, size: In<'_, u32>) -> Result<()> {
    with(handle, |query| match *size.get("rankSize").map_err(as_parameter)? {
        size @ 1..=MAX_KERNEL_RANKS => Ok(_ = query.size.insert(size)),
        size => {
            let expected = format_args!("1 to {MAX_KERNEL_RANKS} ranks");
            Err(report::invalid(Status::Parameter, "rankSize", size, expected))
        }
    })
}

/// The buffer's size changes nothing that a call puts on its stream.
pub fn set_buffer_size(handle: Handle, bytes: In<'_, u64>) -> Result<()> {
    with(handle, |_| bytes.get("hcclBufferSize").map(drop).map_err(as_parameter))
}

pub fn answer(
    handle: Handle,
    memory: Out<'_, u64>,
    [streams, tasks, cores]: [Out<'_, u32>; 3],
    count_tasks: CountTasks,
) -> Result<()> {
    check::non_null(handle, "opParam")?;
    let (memory, streams) = (memory.required("opMemSize")?, streams.required("streamNum")?);
    let (tasks, cores) = (tasks.required("taskNum")?, cores.required("aivCoreNum")?);
    let SizingQuery { operation, data_type, count, size } = with(handle, |query| Ok(*query))?;
    let unset = |name| report::invalid(Status::Parameter, name, "unset", "a value from its setter");
    let operation = operation.ok_or_else(|| unset("opType"))?;
    let data_type = data_type.ok_or_else(|| unset("dataType"))?;
    check::data_type(data_type as u32, "dataType", operation.shape().reduces)?;
    let size = size.ok_or_else(|| unset("rankSize"))?;
    let needed = count_tasks(operation, data_type, count as usize, size as usize)?;
    tasks.write(needed.try_into().unwrap_or(u32::MAX));
    // Staging and lanes belong to the communicator, and a call runs on its own stream alone.
    memory.write(0);
    [streams, cores].iter().for_each(|none| none.write(0));
    Ok(())
}

/// Exports graph mode's sizing by a macro like [`exports`](crate::exports). It counts tasks by a
/// [`CountTasks`](crate::operators::sizing::CountTasks).
#[macro_export]
macro_rules! export_sizing {
    ($exports:path, $count_tasks:expr) => {
        use $crate::ffi::{In, Out, Str};
        use $crate::operators::sizing::{self, OpParamGraphMode};
        use $crate::operators::types::HcclDataType;

        $exports! { HcclResult, "";
            fn HcclCreateOpParamGraphMode(result: Out<'_, *mut OpParamGraphMode>) {
                sizing::create(result)
            }
            fn HcclDestroyOpParamGraphMode(of: *mut OpParamGraphMode) { sizing::destroy(of) }
            fn HcclSetOpParamGraphModeOpType(of: *mut OpParamGraphMode, name: Str<'_>) {
                sizing::set_operation(of, name)
            }
            fn HcclSetOpParamGraphModeDataCount(of: *mut OpParamGraphMode, count: In<'_, u64>) {
                sizing::set_count(of, count)
            }
            fn HcclSetOpParamGraphModeDataType(of: *mut OpParamGraphMode, value: HcclDataType) {
                sizing::set_data_type(of, value)
            }
            fn HcclSetOpParamGraphModeRankSize(of: *mut OpParamGraphMode, size: In<'_, u32>) {
                sizing::set_size(of, size)
            }
            fn HcclSetOpParamGraphModeHCCLBufferSize(of: *mut OpParamGraphMode, bytes: In<'_, u64>) {
                sizing::set_buffer_size(of, bytes)
            }
            fn HcclSetAivSelectOpParamGraphMode(of: *mut OpParamGraphMode, _limit: u32) {
                sizing::ignore(of)
            }
            fn HcclCalcOpResOnlineGraphMode(
                of: *mut OpParamGraphMode, memory: Out<'_, u64>, streams: Out<'_, u32>,
                tasks: Out<'_, u32>, cores: Out<'_, u32>
            ) {
                sizing::answer(of, memory, [streams, tasks, cores], $count_tasks)
            }
            fn HcclCalcOpResOfflineGraphMode(
                of: *mut OpParamGraphMode, memory: Out<'_, u64>, streams: Out<'_, u32>,
                tasks: Out<'_, u32>, cores: Out<'_, u32>
            ) {
                sizing::answer(of, memory, [streams, tasks, cores], $count_tasks)
            }
        }
    };
}
