//! [`ProcessGroup`] for C. `include/oxccl/process_group.h` documents each function.

#![allow(unsafe_code)]

mod status;

use std::cell::RefCell;
use std::ffi::{CString, c_char, c_int};
use std::ptr::{from_ref, slice_from_raw_parts_mut};
use std::time::Duration;

use oxccl::tensor::ScalarType;
use oxccl::{DataType, Error, GroupOptions, ProcessGroup, Result};
use oxccl_hccl::ffi::{Array, In, Out, Str, exports};
use status::{LAST, Status, c_string};
use zerocopy::{IntoBytes, TryFromBytes};

type Handle<'a> = In<'a, ProcessGroup>;

/// `oxccl_group_options`.
#[repr(C)]
struct Options<'a> {
    master_address: Str<'a>,
    local_address: Str<'a>,
    master_port: u16,
    rank: c_int,
    world_size: c_int,
    is_master: u8,
    timeout_seconds: c_int,
}

impl Options<'_> {
    fn convert(&self) -> Result<GroupOptions> {
        let unsigned = |number: c_int, name| {
            usize::try_from(number).map_err(|_| Error::invalid(name, format_args!("is {number}")))
        };
        let master = text(self.master_address, "master_address")?;
        let (rank, size) = (unsigned(self.rank, "rank")?, unsigned(self.world_size, "world_size")?);
        let mut options =
            GroupOptions::new(master, self.master_port, rank, size, self.is_master != 0);
        options.local_address = text(self.local_address, "").unwrap_or_default();
        if let seconds @ 1.. = unsigned(self.timeout_seconds, "timeout_seconds")? {
            options.timeout = Duration::from_secs(seconds as u64);
        }
        Ok(options)
    }
}

fn text(text: Str<'_>, name: &'static str) -> Result<String> {
    Ok(text.get(name)?.to_string_lossy().into())
}

/// One of the header's enums.
fn variant<T: TryFromBytes>(number: u32, name: &'static str) -> Result<T> {
    T::try_read_from_bytes(number.as_bytes())
        .map_err(|_| Error::invalid(name, format_args!("is {number}, which stands for nothing")))
}

/// The bytes in `count` elements.
fn length(count: usize, scalar_type: ScalarType) -> Result<usize> {
    let numbers = (count as u64).saturating_mul(1 + u64::from(scalar_type.is_complex()));
    let bytes = scalar_type.data_type().bytes(numbers).map(|bytes| bytes as usize);
    bytes.ok_or_else(|| {
        Error::invalid("count", format_args!("is too large: the size in bytes overflows"))
    })
}

/// The type of a call's tensors, from its `oxccl_data_type`, and their memory.
fn tensors(
    starts: Array<'_, *mut u8>,
    count: usize,
    data_type: u32,
) -> Result<(ScalarType, impl Iterator<Item = *mut [u8]>)> {
    let scalar_type = match data_type {
        256 => ScalarType::COMPLEX32,
        257 => ScalarType::COMPLEX64,
        258 => ScalarType::COMPLEX128,
        259 => ScalarType::FP8E4M3FNUZ,
        260 => ScalarType::FP8E5M2FNUZ,
        _ => variant::<DataType>(data_type, "type")?.into(),
    };
    let (bytes, starts) = (length(count, scalar_type)?, starts.get("tensors")?);
    Ok((scalar_type, starts.iter().map(move |&start| slice_from_raw_parts_mut(start, bytes))))
}

exports! { Status, "oxccl_";
    fn group_instance(options: In<'_, Options<'_>>, group: Out<'_, *const ProcessGroup>) {
        let group = group.required("group")?;
        // Once it has been joined, even options that are wrong are ignored.
        let options = options.optional().filter(|_| ProcessGroup::joined_instance().is_none());
        group.write(ProcessGroup::instance(options.map(Options::convert).transpose()?.as_ref())?);
        Ok(())
    }

    fn group_create(options: In<'_, Options<'_>>, group: Out<'_, *mut ProcessGroup>) {
        let (options, group) = (options.get("options")?.convert()?, group.required("group")?);
        group.write(Box::into_raw(Box::new(ProcessGroup::new(&options)?)));
        Ok(())
    }

    fn group_destroy(group: *mut ProcessGroup) {
        let instance = ProcessGroup::joined_instance().map(from_ref);
        if group.is_null() || instance == Some(group) {
            return Ok(());
        }
        // SAFETY: any other group came from `group_create`, and C uses it no more.
        unsafe { Box::from_raw(group) }.close()
    }

    fn group_close(group: Handle<'_>) {
        group.get("group")?.close()
    }

    fn group_all_gather(
        group: Handle<'_>,
        #[len(k)] inputs: In<'_, *mut u8>,
        k: usize,
        count: usize,
        data_type: u32,
        output: *mut u8,
    ) {
        let group = group.get("group")?;
        let (scalar_type, inputs) = tensors(inputs, count, data_type)?;
        let bytes = length(count.saturating_mul(k).saturating_mul(group.size()), scalar_type)?;
        let output = slice_from_raw_parts_mut(output, bytes);
        // SAFETY: the header asks for tensors of these lengths, which nothing else uses meanwhile.
        unsafe { group.all_gather_raw(scalar_type, inputs, output) }
    }

    fn group_all_reduce(
        group: Handle<'_>,
        #[len(k)] starts: In<'_, *mut u8>,
        k: usize,
        count: usize,
        data_type: u32,
        op: u32,
    ) {
        let (scalar_type, tensors) = tensors(starts, count, data_type)?;
        // SAFETY: as in `group_all_gather`.
        unsafe { group.get("group")?.all_reduce_raw(scalar_type, tensors, variant(op, "op")?) }
    }

    fn group_broadcast(
        group: Handle<'_>,
        #[len(k)] starts: In<'_, *mut u8>,
        k: usize,
        count: usize,
        data_type: u32,
    ) {
        let (scalar_type, tensors) = tensors(starts, count, data_type)?;
        // SAFETY: as in `group_all_gather`.
        unsafe { group.get("group")?.broadcast_raw(scalar_type, tensors) }
    }

    fn group_abort(group: Handle<'_>, reason: Str<'_>) {
        group.get("group")?.monitor().abort(&text(reason, "reason")?);
        Ok(())
    }

    fn group_flight_record(group: Handle<'_>, table: Out<'_, *const c_char>) {
        thread_local! {
            /// The table that C was last given a pointer to.
            static TABLE: RefCell<CString> = RefCell::default();
        }
        let (group, table) = (group.get("group")?, table.required("table")?);
        TABLE.set(c_string(&group.monitor().flight_record().ok_or_else(Error::forked)?));
        table.write(TABLE.with_borrow(|table| table.as_ptr()));
        Ok(())
    }

    fn local_host_ip(
        #[len(node_count)] nodes: In<'_, Str<'_>>,
        node_count: usize,
        #[len(own_count)] own: In<'_, Str<'_>>,
        own_count: usize,
        index: Out<'_, usize>,
    ) {
        let texts = |list: Array<'_, Str<'_>>, name| -> Result<Vec<String>> {
            list.get(name)?.iter().map(|&one| text(one, name)).collect()
        };
        let (nodes, own) = (texts(nodes, "nodes")?, texts(own, "own")?);
        let found = ProcessGroup::local_host_ip(&nodes, &own)?;
        index.required("index")?.write(nodes.iter().take_while(|node| *node != found).count());
        Ok(())
    }
}

exports! { c_int, "oxccl_";
    fn group_rank(group: Handle<'_>) {
        Ok(group.optional().map_or(-1, |group| group.rank() as c_int))
    }

    fn group_size(group: Handle<'_>) {
        Ok(group.optional().map_or(-1, |group| group.size() as c_int))
    }

    fn group_master(group: Handle<'_>) {
        Ok(group.optional().map_or(-1, |group| group.master() as c_int))
    }

    fn last_error_rank() {
        Ok(LAST.try_with(|last| last.borrow().1).unwrap_or(-1))
    }
}

exports! { *const c_char, "oxccl_";
    fn last_error() {
        Ok(LAST.try_with(|last| last.borrow().0.as_ptr()).unwrap_or(c"".as_ptr()))
    }
}
