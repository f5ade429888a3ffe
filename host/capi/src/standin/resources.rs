//! `hccl_res.h`: threads, channels and staging buffers.

use std::ffi::c_void;
use std::sync::atomic::Ordering::Relaxed;

use oxccl::Status;
use oxccl_hccl::operators::check::{non_null, out};
use oxccl_shared::chip::{self, Chip, Protocol};
use oxccl_standin::{ChannelRequest, Engine};

use super::records::{CHANNEL_MAGIC, EndpointDesc, HcclChannelDesc, THREAD_MAGIC, ThreadConfig};
use super::{Seat, problem, seat};
use crate::acl::{aclrtStream, stream};
use crate::boundary::{Outcome, Problem, exports, lock};
use crate::hccl::launch::find_stream;
use crate::hccl::{HcclComm, comm};

pub(super) type CommEngine = u32;
pub(super) type ThreadHandle = u64;
pub(super) type ChannelHandle = u64;

const MAX_DESCRIPTORS: u32 = 1 << 20;

pub(super) fn engine(value: CommEngine) -> Outcome<Engine> {
    let expect = "COMM_ENGINE_CPU, CPU_TS, AICPU or AICPU_TS";
    Engine::from_repr(value)
        .ok_or_else(|| Problem::argument(Status::NotSupported, "engine", value, expect))
}

fn engine_among(value: CommEngine, allowed: &[Engine], expect: &str) -> Outcome<Engine> {
    let found = Engine::from_repr(value).filter(|engine| allowed.contains(engine));
    found.ok_or_else(|| Problem::argument(Status::Parameter, "engine", value, expect))
}

/// An array of 1 to `most` entries. The names are its own and its count's.
///
/// # Safety
///
/// `pointer` is null, or has `count` entries.
pub(super) unsafe fn array<'a, T>(
    pointer: *const T,
    count: u32,
    most: u32,
    [name, count_name]: [&'static str; 2],
) -> Outcome<&'a [T]> {
    non_null(pointer, name)?;
    within(count, most, count_name)?;
    // SAFETY: the caller's promise.
    Ok(unsafe { std::slice::from_raw_parts(pointer, count as usize) })
}

fn within(count: u32, most: u32, name: &'static str) -> Outcome {
    if !(1..=most).contains(&count) {
        return Err(Problem::argument(Status::Parameter, name, count, format_args!("1 to {most}")));
    }
    Ok(())
}

/// Writes the handles that `acquire` gives.
///
/// # Safety
///
/// `results` is null, or has room for them.
unsafe fn give(
    results: *mut u64,
    name: &'static str,
    acquire: impl FnOnce() -> oxccl_standin::Result<Vec<u64>>,
) -> Outcome {
    non_null(results, name)?;
    let handles = acquire().map_err(problem)?;
    // SAFETY: the caller's promise.
    unsafe { results.copy_from(handles.as_ptr(), handles.len()) };
    Ok(())
}

fn check_magic(found: u32, magic: u32, name: &'static str, initialiser: &str) -> Outcome {
    if found != magic {
        let expect = format_args!("what {initialiser} has set up");
        return Err(Problem::argument(Status::Parameter, name, format_args!("{found:#x}"), expect));
    }
    Ok(())
}

fn request(seat: &Seat, desc: &HcclChannelDesc) -> Outcome<ChannelRequest> {
    check_magic(desc.header.magicWord, CHANNEL_MAGIC, "channelDescs", "HcclChannelDescInit")?;
    let (peer, number) = (desc.remoteRank, desc.channelProtocol);
    let protocol = Protocol::from_repr(number).ok_or_else(|| {
        Problem::argument(Status::Parameter, "channelProtocol", number, "a CommProtocol")
    })?;
    if desc.memHandleNum != 0 {
        return Err(Problem::argument(Status::NotSupported, "memHandleNum", desc.memHandleNum, 0));
    }
    let ends = [
        ("localEndpoint", &desc.localEndpoint, seat.rank),
        ("remoteEndpoint", &desc.remoteEndpoint, peer),
    ];
    for (name, given, rank) in
        ends.into_iter().filter(|_| seat.machine.card().chip == Chip::Ascend950)
    {
        let place = seat.graph.places.get(rank as usize);
        if place.is_some_and(|&place| !given.is_at(&EndpointDesc::new(place, protocol))) {
            let expect = "the protocol, address and location in a CommLink with remoteRank";
            return Err(Problem::argument(Status::Parameter, name, "another endpoint", expect));
        }
    }
    Ok(ChannelRequest { peer, protocol, notifies: desc.notifyNum })
}

/// # Safety
///
/// Each result is null or valid for writes.
unsafe fn staging(
    handle: HcclComm,
    channel: Option<u64>,
    buffer: *mut *mut c_void,
    size: *mut u64,
) -> Outcome {
    // SAFETY: the caller's promise.
    let (seat, buffer, size) =
        unsafe { (seat(handle)?, out(buffer, "buffer")?, out(size, "size")?) };
    let range = seat.machine.staging(seat.id, channel).map_err(problem)?;
    buffer.write(std::ptr::with_exposed_provenance_mut(range.start));
    size.write(range.len() as u64);
    Ok(())
}

/// `HcclThreadAcquireWithConfig`.
///
/// # Safety
///
/// As the crate.
pub(super) unsafe fn acquire_with_config(
    handle: HcclComm,
    of: CommEngine,
    count: u32,
    kind: u32,
    configs: *const ThreadConfig,
    results: *mut ThreadHandle,
) -> Outcome {
    let seat = seat(handle)?;
    let engine = engine_among(of, &[Engine::Cpu, Engine::Aicpu], "COMM_ENGINE_CPU or AICPU")?;
    if kind != 0 {
        return Err(Problem::argument(Status::Parameter, "type", kind, "THREAD_TYPE_TS"));
    }
    let notifies = |config: &ThreadConfig| {
        check_magic(config.header.magicWord, THREAD_MAGIC, "config", "ThreadConfigInit")?;
        Ok(config.notifyNumPerThread.into())
    };
    // SAFETY: the caller's promise.
    let configs = unsafe { array(configs, count, chip::THREADS, ["config", "threadNum"]) }?;
    let notifies = configs.iter().map(notifies).collect::<Outcome<Vec<_>>>()?;
    // SAFETY: the caller's promise.
    unsafe { give(results, "threads", || seat.machine.acquire_threads(seat.id, engine, &notifies)) }
}

/// `HcclThreadResGetInfo`, which has one kind of resource.
///
/// # Safety
///
/// As the crate.
pub(super) unsafe fn tell_stream(
    handle: HcclComm,
    thread: ThreadHandle,
    kind: u32,
    room: u32,
    info: *mut *mut c_void,
) -> Outcome {
    // SAFETY: the caller's promise.
    let (seat, info) = (seat(handle)?, unsafe { out(info, "info") }?);
    if (kind, room as usize) != (0, size_of::<aclrtStream>()) {
        let expect = "THREAD_RES_TYPE_STREAM, and the size of a stream";
        return Err(Problem::argument(Status::Parameter, "resType", kind, expect));
    }
    let device = comm::find(handle)?.identity().device;
    let new =
        || stream::create(device).inspect(|&new| lock(&seat.streams).push(new)).map(Into::into);
    info.write(
        aclrtStream::from(seat.machine.stream_of(seat.id, thread, new).map_err(problem)??).into(),
    );
    Ok(())
}

exports! { HcclResult, "";
    fn HcclThreadAcquire(
        handle: HcclComm,
        of: CommEngine,
        count: u32,
        notifies: u32,
        results: *mut ThreadHandle,
    ) {
        let seat = seat(handle)?;
        let engine = engine(of)?;
        within(count, chip::THREADS, "threadNum")?;
        let acquire =
            || seat.machine.acquire_threads(seat.id, engine, &vec![notifies; count as usize]);
        // SAFETY: see the crate.
        unsafe { give(results, "threads", acquire) }
    }

    fn HcclThreadAcquireWithStream(
        handle: HcclComm,
        of: CommEngine,
        stream: aclrtStream,
        notifies: u32,
        result: *mut ThreadHandle,
    ) {
        let (seat, device) = (seat(handle)?, comm::find(handle)?.identity().device);
        engine_among(of, &[Engine::CpuTs], "COMM_ENGINE_CPU_TS")?;
        if find_stream(stream)?.device.load(Relaxed) != device {
            let expect = format_args!("a stream of device {device}");
            return Err(Problem::argument(Status::Parameter, "stream", stream, expect));
        }
        let acquire =
            || Ok(vec![seat.machine.acquire_stream_thread(seat.id, stream.into(), notifies)?]);
        // SAFETY: see the crate.
        unsafe { give(result, "thread", acquire) }
    }

    fn HcclThreadExportToCommEngine(
        handle: HcclComm,
        count: u32,
        threads: *const ThreadHandle,
        to: CommEngine,
        results: *mut ThreadHandle,
    ) {
        let (seat, engine) = (seat(handle)?, engine(to)?);
        // SAFETY: see the crate.
        unsafe {
            let threads = array(threads, count, chip::EXPORTED_THREADS, ["threads", "threadNum"])?;
            give(results, "exportedThreads", || {
                seat.machine.export_threads(seat.id, threads, engine)
            })
        }
    }

    fn HcclChannelAcquire(
        handle: HcclComm,
        of: CommEngine,
        descs: *const HcclChannelDesc,
        count: u32,
        results: *mut ChannelHandle,
    ) {
        let (seat, engine) = (seat(handle)?, engine(of)?);
        if comm::find(handle)?.visit(|_| ()).is_ok() {
            seat.machine.check_all_attached(seat.id).map_err(problem)?;
        }
        // SAFETY: see the crate.
        let descs =
            unsafe { array(descs, count, MAX_DESCRIPTORS, ["channelDescs", "channelNum"]) }?;
        let requests =
            descs.iter().map(|desc| request(&seat, desc)).collect::<Outcome<Vec<_>>>()?;
        // SAFETY: see the crate.
        unsafe {
            give(results, "channels", || seat.machine.acquire_channels(seat.id, engine, &requests))
        }
    }

    fn HcclGetHcclBuffer(handle: HcclComm, buffer: *mut *mut c_void, size: *mut u64) {
        // SAFETY: see the crate.
        unsafe { staging(handle, None, buffer, size) }
    }

    fn HcclChannelGetHcclBuffer(
        handle: HcclComm,
        channel: ChannelHandle,
        buffer: *mut *mut c_void,
        size: *mut u64,
    ) {
        // SAFETY: see the crate.
        unsafe { staging(handle, Some(channel), buffer, size) }
    }
}
