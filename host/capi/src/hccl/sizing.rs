//! What a call in graph mode will need, asked before there is a communicator.

use std::ffi::{c_char, c_void};
use std::sync::Mutex;

use oxccl::{DataType, Operation, Status};

use super::{HcclDataType, check, name, out};
use crate::boundary::{Outcome, Problem, exports, lock};
use crate::handles::{CAPACITY, Handle, Table};

/// C holds a pointer to one. That is a handle, and points nowhere.
type OpParamGraphMode = c_void;

static QUESTIONS: Table<Mutex<Question>, 0xc9> = Table::new();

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

fn find(question: *mut OpParamGraphMode) -> Outcome<&'static Mutex<Question>> {
    let handle = Handle::from(question);
    QUESTIONS.get(handle).ok_or_else(|| match handle {
        Handle::NULL => Problem::null(Status::Parameter, "opParam"),
        _ => Problem::argument(
            Status::Parameter,
            "opParam",
            handle,
            "one that has not been destroyed",
        ),
    })
}

/// # Safety
///
/// `value` is null or valid for reads.
unsafe fn given<T: Copy>(value: *const T, name: &'static str) -> Outcome<T> {
    // SAFETY: the caller's promise.
    unsafe { value.as_ref() }.copied().ok_or_else(|| Problem::null(Status::Parameter, name))
}

/// # Safety
///
/// Each result is null or valid for writes.
unsafe fn answer(
    question: *mut OpParamGraphMode,
    memory: *mut u64,
    [streams, tasks, cores]: [*mut u32; 3],
) -> Outcome {
    super::non_null(question, "opParam")?;
    // SAFETY: the caller's promise.
    let (memory, streams) = unsafe { (out(memory, "opMemSize")?, out(streams, "streamNum")?) };
    // SAFETY: the caller's promise.
    let (tasks, cores) = unsafe { (out(tasks, "taskNum")?, out(cores, "aivCoreNum")?) };
    let Question { operation, data_type, count, size } = *lock(find(question)?);
    let unset =
        |name| Problem::argument(Status::Parameter, name, "unset", "a value from its setter");
    let (operation, data_type) =
        (operation.ok_or_else(|| unset("opType"))?, data_type.ok_or_else(|| unset("dataType"))?);
    check::data_type(data_type as u32, "dataType", operation.shape().reduces)?;
    let needed = oxccl::raw::count_tasks(
        operation,
        data_type,
        count as usize,
        size.ok_or_else(|| unset("rankSize"))? as usize,
    )?;
    // Staging belongs to the communicator, and a call runs on its own stream alone.
    (_, _, _) = (memory.write(0), streams.write(0), cores.write(0));
    tasks.write(needed.try_into().unwrap_or(u32::MAX));
    Ok(())
}

exports! { HcclResult, "";
    fn HcclCreateOpParamGraphMode(result: *mut *mut OpParamGraphMode) {
        // SAFETY: see the crate.
        let result = unsafe { out(result, "opParam") }
            .map_err(|null| null.with_status(Status::Parameter))?;
        let full =
            || Problem::new(Status::Unavailable, format_args!("EI0007: {CAPACITY} exist already"));
        result.write(
            QUESTIONS.insert(|slot| *lock(slot) = Question::default()).ok_or_else(full)?.into(),
        );
        Ok(())
    }

    fn HcclDestroyOpParamGraphMode(question: *mut OpParamGraphMode) {
        find(question).map(|_| _ = QUESTIONS.remove(question.into(), |_| ()))
    }

    fn HcclSetOpParamGraphModeOpType(question: *mut OpParamGraphMode, text: *const c_char) {
        let question = find(question)?;
        // SAFETY: see the crate.
        let text = unsafe { name(text, "opType", 128) }
            .map_err(|bad| bad.with_status(Status::Parameter))?;
        let expect = "an operator with a graph mode, such as HcomAllReduce";
        let unknown =
            || Problem::argument(Status::Parameter, "opType", text.escape_debug(), expect);
        lock(question).operation = Some(operation(text).ok_or_else(unknown)?);
        Ok(())
    }

    fn HcclSetOpParamGraphModeDataCount(question: *mut OpParamGraphMode, count: *const u64) {
        // SAFETY: see the crate.
        let (question, count) = (find(question)?, unsafe { given(count, "dataCount") }?);
        check::count(count, "dataCount").map(|()| lock(question).count = count)
    }

    fn HcclSetOpParamGraphModeDataType(question: *mut OpParamGraphMode, of: HcclDataType) {
        let question = find(question)?;
        check::data_type(of, "dataType", false).map(|of| lock(question).data_type = Some(of))
    }

    fn HcclSetOpParamGraphModeRankSize(question: *mut OpParamGraphMode, size: *const u32) {
        // SAFETY: see the crate.
        let (question, size) = (find(question)?, unsafe { given(size, "rankSize") }?);
        check::size(size.into(), "rankSize").map(|()| lock(question).size = Some(size))
    }

    // Staging has a fixed size on a CPU, and there are no vector cores.
    fn HcclSetOpParamGraphModeHCCLBufferSize(question: *mut OpParamGraphMode, bytes: *const u64) {
        find(question)?;
        // SAFETY: see the crate.
        unsafe { given(bytes, "hcclBufferSize") }.map(drop)
    }

    fn HcclSetAivSelectOpParamGraphMode(question: *mut OpParamGraphMode, _limit: u32) {
        find(question).map(drop)
    }

    fn HcclCalcOpResOnlineGraphMode(
        question: *mut OpParamGraphMode,
        memory: *mut u64,
        streams: *mut u32,
        tasks: *mut u32,
        cores: *mut u32,
    ) {
        // SAFETY: see the crate.
        unsafe { answer(question, memory, [streams, tasks, cores]) }
    }

    fn HcclCalcOpResOfflineGraphMode(
        question: *mut OpParamGraphMode,
        memory: *mut u64,
        streams: *mut u32,
        tasks: *mut u32,
        cores: *mut u32,
    ) {
        // SAFETY: see the crate.
        unsafe { answer(question, memory, [streams, tasks, cores]) }
    }
}
