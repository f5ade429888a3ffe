//! [`ProcessGroup`] for C. `include/oxccl/process_group.h` documents each function.
//!
//! Every entry is unsafe in the same way: each pointer is null, or what the header says it is.

#![allow(unsafe_code)]

mod boundary;

use std::cell::RefCell;
use std::ffi::{CString, c_char, c_int};
use std::mem::MaybeUninit;
use std::ptr::{from_ref, slice_from_raw_parts_mut};
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};
use std::time::Duration;

use boundary::{
    LAST, Outcome, Problem, Status, guard, list, memory, scalar_type, text, unsigned, variant,
};
use oxccl::tensor::ScalarType;
use oxccl::{GroupOptions, ProcessGroup};

type Group<'a> = Option<&'a ProcessGroup>;
type Out<'a, T> = Option<&'a mut MaybeUninit<T>>;

/// The process's own group, which is never destroyed.
static INSTANCE: AtomicPtr<ProcessGroup> = AtomicPtr::new(std::ptr::null_mut());

/// `oxccl_group_options`.
#[repr(C)]
struct Options {
    master_address: *const c_char,
    local_address: *const c_char,
    master_port: u16,
    rank: c_int,
    world_size: c_int,
    is_master: u8,
    timeout_seconds: c_int,
}

impl Options {
    unsafe fn read(&self) -> Outcome<GroupOptions> {
        // SAFETY: see the crate.
        let (master, local) =
            unsafe { (text(self.master_address, "master_address")?, text(self.local_address, "")) };
        let (rank, size) = (unsigned(self.rank, "rank")?, unsigned(self.world_size, "world_size")?);
        let mut options =
            GroupOptions::new(master, self.master_port, rank, size, self.is_master != 0);
        options.local_address = local.unwrap_or_default();
        if let seconds @ 1.. = unsigned(self.timeout_seconds, "timeout_seconds")? {
            options.timeout = Duration::from_secs(seconds as u64);
        }
        Ok(options)
    }
}

fn given<T>(argument: Option<T>, name: &str) -> Outcome<T> {
    argument.ok_or_else(|| Problem::null(name))
}

/// The `k` tensors of a call, and their type.
unsafe fn tensors(
    starts: *const *mut u8,
    k: usize,
    count: usize,
    data_type: u32,
) -> Outcome<(ScalarType, impl Iterator<Item = *mut [u8]>)> {
    let data_type = scalar_type(data_type)?;
    let bytes = memory(std::ptr::null_mut(), count, data_type)?.len();
    // SAFETY: see the crate.
    let starts = unsafe { list(starts, k, "tensors") }?;
    Ok((data_type, starts.iter().map(move |&start| slice_from_raw_parts_mut(start, bytes))))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn oxccl_group_instance(
    options: Option<&Options>,
    group: Out<'_, *const ProcessGroup>,
) -> Status {
    guard(|| {
        let group = given(group, "group")?;
        // Once it has been joined, even options that are wrong are ignored.
        let options = options.filter(|_| INSTANCE.load(Relaxed).is_null());
        // SAFETY: see the crate.
        let options = options.map(|options| unsafe { options.read() }).transpose()?;
        let instance = from_ref(ProcessGroup::instance(options.as_ref())?);
        INSTANCE.store(instance.cast_mut(), Relaxed);
        group.write(instance);
        Ok(())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn oxccl_group_create(
    options: Option<&Options>,
    group: Out<'_, *mut ProcessGroup>,
) -> Status {
    guard(|| {
        // SAFETY: see the crate.
        let (options, group) =
            (unsafe { given(options, "options")?.read() }?, given(group, "group")?);
        group.write(Box::into_raw(Box::new(ProcessGroup::new(&options)?)));
        Ok(())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn oxccl_group_destroy(group: *mut ProcessGroup) -> Status {
    guard(|| {
        if !group.is_null() && group != INSTANCE.load(Relaxed) {
            // SAFETY: see the crate. Any other group came from a box.
            unsafe { Box::from_raw(group) }.close()?;
        }
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn oxccl_group_close(group: Group<'_>) -> Status {
    guard(|| Ok(given(group, "group")?.close()?))
}

#[unsafe(no_mangle)]
extern "C" fn oxccl_group_rank(group: Group<'_>) -> c_int {
    group.map_or(-1, |group| group.rank() as c_int)
}

#[unsafe(no_mangle)]
extern "C" fn oxccl_group_size(group: Group<'_>) -> c_int {
    group.map_or(-1, |group| group.size() as c_int)
}

#[unsafe(no_mangle)]
extern "C" fn oxccl_group_master(group: Group<'_>) -> c_int {
    group.map_or(-1, |group| group.master() as c_int)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn oxccl_group_all_gather(
    group: Group<'_>,
    inputs: *const *mut u8,
    k: usize,
    count: usize,
    data_type: u32,
    output: *mut u8,
) -> Status {
    // SAFETY: see the crate.
    guard(|| unsafe {
        let (group, (data_type, inputs)) =
            (given(group, "group")?, tensors(inputs, k, count, data_type)?);
        let output =
            memory(output, count.saturating_mul(k).saturating_mul(group.size()), data_type)?;
        Ok(group.all_gather_raw(data_type, inputs, output)?)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn oxccl_group_all_reduce(
    group: Group<'_>,
    starts: *const *mut u8,
    k: usize,
    count: usize,
    data_type: u32,
    op: u32,
) -> Status {
    // SAFETY: see the crate.
    guard(|| unsafe {
        let (data_type, tensors) = tensors(starts, k, count, data_type)?;
        Ok(given(group, "group")?.all_reduce_raw(data_type, tensors, variant(op, "op")?)?)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn oxccl_group_broadcast(
    group: Group<'_>,
    starts: *const *mut u8,
    k: usize,
    count: usize,
    data_type: u32,
) -> Status {
    // SAFETY: see the crate.
    guard(|| unsafe {
        let (data_type, tensors) = tensors(starts, k, count, data_type)?;
        Ok(given(group, "group")?.broadcast_raw(data_type, tensors)?)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn oxccl_group_abort(group: Group<'_>, reason: *const c_char) -> Status {
    guard(|| {
        // SAFETY: see the crate.
        given(group, "group")?.monitor().abort(&unsafe { text(reason, "reason") }?);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn oxccl_group_flight_record(group: Group<'_>, table: Out<'_, *const c_char>) -> Status {
    thread_local! {
        static LENT: RefCell<CString> = RefCell::default();
    }
    guard(|| {
        let (group, table) = (given(group, "group")?, given(table, "table")?);
        let forked =
            || Problem::new(oxccl::ErrorKind::Forked, "the group is this process's parent's");
        LENT.set(boundary::c_string(&group.monitor().flight_record().ok_or_else(forked)?));
        table.write(LENT.with_borrow(|lent| lent.as_ptr()));
        Ok(())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn oxccl_local_host_ip(
    nodes: *const *const c_char,
    node_count: usize,
    own: *const *const c_char,
    own_count: usize,
    index: Out<'_, usize>,
) -> Status {
    // SAFETY: see the crate.
    let texts = |start, len, name| unsafe {
        list(start, len, name)?.iter().map(|&one| text(one, name)).collect::<Outcome<Vec<_>>>()
    };
    guard(|| {
        let (nodes, own) = (texts(nodes, node_count, "nodes")?, texts(own, own_count, "own")?);
        let found = ProcessGroup::local_host_ip(&nodes, &own)?;
        given(index, "index")?.write(nodes.iter().take_while(|node| *node != found).count());
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn oxccl_last_error() -> *const c_char {
    let message = LAST.try_with(|last| last.borrow().as_ref().map(|last| last.message.as_ptr()));
    message.ok().flatten().unwrap_or(c"".as_ptr())
}

#[unsafe(no_mangle)]
extern "C" fn oxccl_last_error_rank() -> c_int {
    LAST.try_with(|last| last.borrow().as_ref().map(|last| last.rank)).ok().flatten().unwrap_or(-1)
}
