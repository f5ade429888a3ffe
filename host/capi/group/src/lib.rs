//! [`ProcessGroup`] for C. `make headers` declares each function in `process_group.h`.

#![allow(unsafe_code, non_camel_case_types)]

mod status;

use std::cell::RefCell;
use std::ffi::{CString, c_char, c_int, c_void};
use std::ptr::{from_ref, slice_from_raw_parts_mut};
use std::time::Duration;

use oxccl::tensor::ScalarType;
use oxccl::{DataType, Error, GroupOptions, ProcessGroup, Result};
use oxccl_hccl::ffi::{Array, In, Out, Str, exports};
use status::{LAST, StatusCode, c_string};
use zerocopy::{IntoBytes, TryFromBytes};

type oxccl_data_type = u32;
type oxccl_reduce_op = u32;
/// A C `bool`, which a program may have left with any value.
type CBool = u8;

/// Where a rank finds its group, and who it is there.
#[repr(C)]
struct Options<'a> {
    /// A host name, or an IPv4 or IPv6 address.
    master_address: Str<'a>,
    /// NULL or "" for the address by which this rank reaches the master.
    local_address: Str<'a>,
    master_port: u16,
    rank: c_int,
    world_size: c_int,
    /// Whether this rank is the master. Exactly one is, whatever its number.
    is_master: CBool,
    /// The timeout of joining, and of a call that makes no progress. 0 means 120.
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

/// The type of a call's tensors, and their memory.
fn memory<P: Copy>(
    starts: Array<'_, P>,
    pointer: impl Fn(P) -> *mut c_void,
    count: usize,
    data_type: oxccl_data_type,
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
    Ok((
        scalar_type,
        starts.iter().map(move |&start| slice_from_raw_parts_mut(pointer(start).cast(), bytes)),
    ))
}

exports! { StatusCode, "oxccl_";
    /// Gives the process's own group. The first call that succeeds joins it, and later calls'
    /// options are ignored. Until then, NULL options are an error.
    fn group_instance(options: In<'_, Options<'_>>, group: Out<'_, *mut ProcessGroup>) {
        let group = group.required("group")?;
        // Once it has been joined, even options that are wrong are ignored.
        let options = options.optional().filter(|_| ProcessGroup::joined_instance().is_none());
        let instance = ProcessGroup::instance(options.map(Options::convert).transpose()?.as_ref())?;
        group.write(from_ref(instance).cast_mut());
        Ok(())
    }

    /// Joins another group, at a port of its own.
    fn group_create(options: In<'_, Options<'_>>, group: Out<'_, *mut ProcessGroup>) {
        let (options, group) = (options.get("options")?.convert()?, group.required("group")?);
        group.write(Box::into_raw(Box::new(ProcessGroup::new(&options)?)));
        Ok(())
    }

    /// Leaves a group that was created. No thread may be using it. NULL and the instance are
    /// ignored. It reports a mismatch that no call has, and the group is gone all the same.
    fn group_destroy(group: *mut ProcessGroup) {
        let instance = ProcessGroup::joined_instance().map(from_ref);
        if group.is_null() || instance == Some(group) {
            return Ok(());
        }
        // SAFETY: any other group came from `group_create`, and C uses it no more.
        unsafe { Box::from_raw(group) }.close()
    }

    /// Leaves any group, the instance too, once other threads' calls have ended. Later calls fail.
    /// It reports a mismatch that no call has. A group that was created must still be destroyed.
    fn group_close(group: In<'_, ProcessGroup>) {
        group.get("group")?.close()
    }

    /// Fills `output` with k * size tensors, of which number r * k + j is input j of rank r.
    fn group_all_gather(
        group: In<'_, ProcessGroup>,
        #[len(k)] inputs: In<'_, *const c_void>,
        k: usize,
        count: usize,
        r#type: oxccl_data_type,
        output: *mut c_void,
    ) {
        let group = group.get("group")?;
        let (scalar_type, inputs) = memory(inputs, |start| start.cast_mut(), count, r#type)?;
        let bytes = length(count.saturating_mul(k).saturating_mul(group.size()), scalar_type)?;
        let output = slice_from_raw_parts_mut(output.cast(), bytes);
        // SAFETY: the header asks for tensors of these lengths, which nothing else uses meanwhile.
        unsafe { group.all_gather_raw(scalar_type, inputs, output) }
    }

    /// Replaces each tensor with the reduction of all tensors of all ranks.
    fn group_all_reduce(
        group: In<'_, ProcessGroup>,
        #[len(k)] tensors: In<'_, *mut c_void>,
        k: usize,
        count: usize,
        r#type: oxccl_data_type,
        op: oxccl_reduce_op,
    ) {
        let (scalar_type, tensors) = memory(tensors, |start| start, count, r#type)?;
        // SAFETY: as in `group_all_gather`.
        unsafe { group.get("group")?.all_reduce_raw(scalar_type, tensors, variant(op, "op")?) }
    }

    /// Replaces each tensor with the master's first.
    fn group_broadcast(
        group: In<'_, ProcessGroup>,
        #[len(k)] tensors: In<'_, *mut c_void>,
        k: usize,
        count: usize,
        r#type: oxccl_data_type,
    ) {
        let (scalar_type, tensors) = memory(tensors, |start| start, count, r#type)?;
        // SAFETY: as in `group_all_gather`.
        unsafe { group.get("group")?.broadcast_raw(scalar_type, tensors) }
    }

    /// Fails the group on every rank. It ends another thread's call, and does not wait for its turn.
    fn group_abort(group: In<'_, ProcessGroup>, reason: Str<'_>) {
        group.get("group")?.monitor().abort(&text(reason, "reason")?);
        Ok(())
    }

    /// Gives a table of which ranks have reached which call, without waiting for its turn. The text
    /// is valid until this thread asks again.
    fn group_flight_record(group: In<'_, ProcessGroup>, table: Out<'_, *const c_char>) {
        thread_local! {
            /// The table that C was last given a pointer to.
            static TABLE: RefCell<CString> = RefCell::default();
        }
        let (group, table) = (group.get("group")?, table.required("table")?);
        TABLE.set(c_string(&group.monitor().flight_record().ok_or_else(Error::forked)?));
        table.write(TABLE.with_borrow(|table| table.as_ptr()));
        Ok(())
    }

    /// Finds the first of `nodes`, the addresses of a job's hosts, that is among this host's `own`.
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
    /// Gives this process's rank, or -1 for a NULL group.
    fn group_rank(group: In<'_, ProcessGroup>) {
        Ok(group.optional().map_or(-1, |group| group.rank() as c_int))
    }

    /// Gives the number of ranks, or -1 for a NULL group.
    fn group_size(group: In<'_, ProcessGroup>) {
        Ok(group.optional().map_or(-1, |group| group.size() as c_int))
    }

    /// Gives the master's rank, or -1 for a NULL group.
    fn group_master(group: In<'_, ProcessGroup>) {
        Ok(group.optional().map_or(-1, |group| group.master() as c_int))
    }

    /// Gives the rank at fault in this thread's last error, or -1.
    fn last_error_rank() {
        Ok(LAST.try_with(|last| last.borrow().1).unwrap_or(-1))
    }
}

exports! { *const c_char, "oxccl_";
    /// Gives this thread's last error, which is valid until its next.
    fn last_error() {
        Ok(LAST.try_with(|last| last.borrow().0.as_ptr()).unwrap_or(c"".as_ptr()))
    }
}
