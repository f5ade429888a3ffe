//! What a call in graph mode will need, asked before there is a communicator. A library exports
//! these with [`export_sizing`](crate::export_sizing).

// `hccl_graph.h` describes each, and the crate says what is safe.
#![allow(missing_docs, clippy::missing_safety_doc)]

use std::collections::BTreeMap;
use std::ffi::{c_char, c_void};
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use oxccl_plan::{DataType, Operation, Status};
use oxccl_shared::limits::MAX_KERNEL_RANKS;

use crate::operators::boundary::{Outcome, Problem, lock};
use crate::operators::check::{self, name, non_null, out};

/// C holds a pointer to one. That is a handle, and points nowhere.
pub type OpParamGraphMode = c_void;
type Handle = *mut OpParamGraphMode;

/// The most tasks that a platform puts on the stream for an operation, type, count and size.
pub type Tasks = fn(Operation, DataType, usize, usize) -> oxccl_plan::Result<u64>;

static QUESTIONS: Mutex<BTreeMap<usize, Question>> = Mutex::new(BTreeMap::new());

#[derive(Clone, Copy, Debug, Default)]
struct Question {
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

fn with<T>(handle: Handle, body: impl FnOnce(&mut Question) -> Outcome<T>) -> Outcome<T> {
    if handle.is_null() {
        return Err(Problem::null(Status::Parameter, "opParam"));
    }
    body(lock(&QUESTIONS).get_mut(&handle.addr()).ok_or_else(|| {
        let expect = "one that has not been destroyed";
        Problem::argument(Status::Parameter, "opParam", format_args!("{handle:p}"), expect)
    })?)
}

/// # Safety
///
/// `value` is null or valid for reads.
unsafe fn given<T: Copy>(value: *const T, name: &'static str) -> Outcome<T> {
    // SAFETY: the caller's promise.
    unsafe { value.as_ref() }.copied().ok_or_else(|| Problem::null(Status::Parameter, name))
}

pub unsafe fn create(result: *mut Handle) -> Outcome {
    // No handle is used twice, or is an address that a program could have.
    static NEXT: AtomicUsize = AtomicUsize::new(0xc9 << 56);
    // SAFETY: see the crate.
    let result =
        unsafe { out(result, "opParam") }.map_err(|null| null.with_status(Status::Parameter))?;
    let handle = NEXT.fetch_add(1, Relaxed);
    lock(&QUESTIONS).insert(handle, Question::default());
    result.write(std::ptr::without_provenance_mut(handle));
    Ok(())
}

/// Checks a handle, for a setting that changes no answer.
pub fn ignore(handle: Handle) -> Outcome {
    with(handle, |_| Ok(()))
}

pub fn destroy(handle: Handle) -> Outcome {
    ignore(handle).map(|()| _ = lock(&QUESTIONS).remove(&handle.addr()))
}

pub unsafe fn set_operation(handle: Handle, text: *const c_char) -> Outcome {
    with(handle, |question| {
        // SAFETY: see the crate.
        let text = unsafe { name(text, "opType", 128) }
            .map_err(|bad| bad.with_status(Status::Parameter))?;
        let expect = "an operator with a graph mode, such as HcomAllReduce";
        let unknown =
            || Problem::argument(Status::Parameter, "opType", text.escape_debug(), expect);
        question.operation = Some(operation(text).ok_or_else(unknown)?);
        Ok(())
    })
}

pub unsafe fn set_count(handle: Handle, count: *const u64) -> Outcome {
    with(handle, |question| {
        // SAFETY: see the crate.
        let count = unsafe { given(count, "dataCount") }?;
        check::count(count, "dataCount").map(|()| question.count = count)
    })
}

pub fn set_data_type(handle: Handle, of: u32) -> Outcome {
    with(handle, |question| {
        check::data_type(of, "dataType", false).map(|of| question.data_type = Some(of))
    })
}

pub unsafe fn set_size(handle: Handle, size: *const u32) -> Outcome {
    with(handle, |question| {
        // SAFETY: see the crate.
        let size = unsafe { given(size, "rankSize") }?;
        if !(1..=MAX_KERNEL_RANKS).contains(&size) {
            let expect = format_args!("1 to {MAX_KERNEL_RANKS} ranks");
            return Err(Problem::argument(Status::Parameter, "rankSize", size, expect));
        }
        question.size = Some(size);
        Ok(())
    })
}

/// The buffer's size changes nothing that a call puts on its stream.
pub unsafe fn set_buffer_size(handle: Handle, bytes: *const u64) -> Outcome {
    // SAFETY: see the crate.
    with(handle, |_| unsafe { given(bytes, "hcclBufferSize") }.map(drop))
}

pub unsafe fn answer(
    handle: Handle,
    memory: *mut u64,
    [streams, tasks, cores]: [*mut u32; 3],
    count_tasks: Tasks,
) -> Outcome {
    non_null(handle, "opParam")?;
    // SAFETY: see the crate.
    let (memory, streams) = unsafe { (out(memory, "opMemSize")?, out(streams, "streamNum")?) };
    // SAFETY: see the crate.
    let (tasks, cores) = unsafe { (out(tasks, "taskNum")?, out(cores, "aivCoreNum")?) };
    let Question { operation, data_type, count, size } = with(handle, |question| Ok(*question))?;
    let unset =
        |name| Problem::argument(Status::Parameter, name, "unset", "a value from its setter");
    let (operation, data_type) =
        (operation.ok_or_else(|| unset("opType"))?, data_type.ok_or_else(|| unset("dataType"))?);
    check::data_type(data_type as u32, "dataType", operation.shape().reduces)?;
    let size = size.ok_or_else(|| unset("rankSize"))?;
    let needed = count_tasks(operation, data_type, count as usize, size as usize)?;
    // Staging and lanes belong to the communicator, and a call runs on its own stream alone.
    (_, _, _) = (memory.write(0), streams.write(0), cores.write(0));
    tasks.write(needed.try_into().unwrap_or(u32::MAX));
    Ok(())
}

/// Exports graph mode's sizing by a macro like [`exports`](crate::exports). It counts tasks by a
/// [`Tasks`](crate::operators::sizing::Tasks).
#[macro_export]
macro_rules! export_sizing {
    ($exports:path, $count_tasks:expr) => {
        use $crate::operators::sizing::OpParamGraphMode;
        use $crate::operators::types::{HcclDataType, c_char};

        $crate::export_sizing! { @each $exports;
            HcclCreateOpParamGraphMode(result: *mut *mut OpParamGraphMode) => create(result);
            HcclDestroyOpParamGraphMode(of: *mut OpParamGraphMode) => destroy(of);
            HcclSetOpParamGraphModeOpType(of: *mut OpParamGraphMode, text: *const c_char)
                => set_operation(of, text);
            HcclSetOpParamGraphModeDataCount(of: *mut OpParamGraphMode, count: *const u64)
                => set_count(of, count);
            HcclSetOpParamGraphModeDataType(of: *mut OpParamGraphMode, value: HcclDataType)
                => set_data_type(of, value);
            HcclSetOpParamGraphModeRankSize(of: *mut OpParamGraphMode, size: *const u32)
                => set_size(of, size);
            HcclSetOpParamGraphModeHCCLBufferSize(of: *mut OpParamGraphMode, bytes: *const u64)
                => set_buffer_size(of, bytes);
            HcclSetAivSelectOpParamGraphMode(of: *mut OpParamGraphMode, _limit: u32) => ignore(of);
            HcclCalcOpResOnlineGraphMode(
                of: *mut OpParamGraphMode, memory: *mut u64, streams: *mut u32, tasks: *mut u32,
                cores: *mut u32
            ) => answer(of, memory, [streams, tasks, cores], $count_tasks);
            HcclCalcOpResOfflineGraphMode(
                of: *mut OpParamGraphMode, memory: *mut u64, streams: *mut u32, tasks: *mut u32,
                cores: *mut u32
            ) => answer(of, memory, [streams, tasks, cores], $count_tasks);
        }
    };
    (
        @each $exports:path;
        $($name:ident($($argument:ident: $type:ty),*) => $function:ident $arguments:tt;)*
    ) => {
        $exports! { HcclResult, "";
            $(fn $name($($argument: $type),*) {
                #[allow(unused_unsafe)]
                // SAFETY: see the crate.
                unsafe { $crate::operators::sizing::$function $arguments }
            })*
        }
    };
}
