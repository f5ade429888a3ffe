//! `hccl_res.h`: threads, channels and staging buffers.

use std::ffi::c_void;
use std::sync::atomic::Ordering::Relaxed;

use oxccl::Status;
use oxccl_hccl::ffi::{Array, HcclResult, In, Out, OutArray, lock, report};
use oxccl_plan::{Error, Result};
use oxccl_shared::chip::{self, Chip, CommProtocol};
use oxccl_standin::{ChannelRequest, EngineKind, StreamId};

use super::rank_of;
use super::releases::since_release;
use crate::acl::aclrtStream;
use crate::acl::stream::{self, OwnedStream};
use crate::comm;
use crate::device::{ChipRank, to_error};
use crate::exports::exports;
use crate::hccl::HcclComm;
use crate::hccl::launch::find_stream;
use crate::records::{CHANNEL_MAGIC, EndpointDesc, HcclChannelDesc, THREAD_MAGIC, ThreadConfig};

type ThreadType = u32;
type ThreadResType = u32;
pub(super) type CommEngine = u32;
pub(super) type ThreadHandle = u64;
pub(super) type ChannelHandle = u64;

const MAX_DESCRIPTORS: u32 = 1 << 20;

pub(super) fn engine(value: CommEngine) -> Result<EngineKind> {
    let expect = "COMM_ENGINE_CPU, CPU_TS, AICPU or AICPU_TS";
    EngineKind::from_repr(value)
        .ok_or_else(|| report::invalid(Status::NotSupported, "engine", value, expect))
}

fn engine_among(value: CommEngine, allowed: &[EngineKind], expect: &str) -> Result<EngineKind> {
    let found = EngineKind::from_repr(value).filter(|engine| allowed.contains(engine));
    found.ok_or_else(|| report::invalid(Status::Parameter, "engine", value, expect))
}

/// The `count` entries of `array`, which must be 1 to `most`. The names are its own and `count`'s.
pub(super) fn entries<'a, T>(
    array: Array<'a, T>,
    count: u32,
    most: u32,
    [name, count_name]: [&'static str; 2],
) -> Result<&'a [T]> {
    if array.is_null() {
        return Err(report::null(name));
    }
    within(count, most, count_name).and_then(|()| array.get(name))
}

fn within(count: u32, most: u32, name: &'static str) -> Result<()> {
    if !(1..=most).contains(&count) {
        return Err(report::invalid(Status::Parameter, name, count, format_args!("1 to {most}")));
    }
    Ok(())
}

/// Writes the handles that `acquire` gives.
fn give(
    results: OutArray<'_, u64>,
    name: &'static str,
    acquire: impl FnOnce() -> oxccl_standin::Result<Vec<u64>>,
) -> Result<()> {
    results.required(name)?.write(&acquire().map_err(to_error)?);
    Ok(())
}

fn check_magic(found: u32, magic: u32, name: &'static str, initialiser: &str) -> Result<()> {
    if found != magic {
        let expect = format_args!("what {initialiser} has set up");
        return Err(report::invalid(Status::Parameter, name, format_args!("{found:#x}"), expect));
    }
    Ok(())
}

fn request(own: &ChipRank, desc: &HcclChannelDesc) -> Result<ChannelRequest> {
    check_magic(desc.header.magicWord, CHANNEL_MAGIC, "channelDescs", "HcclChannelDescInit")?;
    let (peer, number) = (desc.remoteRank, desc.channelProtocol);
    let protocol = CommProtocol::from_repr(number).ok_or_else(|| {
        report::invalid(Status::Parameter, "channelProtocol", number, "a CommProtocol")
    })?;
    if desc.memHandleNum != 0 {
        return Err(report::invalid(Status::NotSupported, "memHandleNum", desc.memHandleNum, 0));
    }
    let ends = [
        ("localEndpoint", &desc.localEndpoint, own.number),
        ("remoteEndpoint", &desc.remoteEndpoint, peer),
    ];
    for (name, given, rank) in
        ends.into_iter().filter(|_| own.machine.card().chip == Chip::Ascend950)
    {
        let place = own.graph.places.get(rank as usize);
        if place.is_some_and(|&place| !given.is_at(&EndpointDesc::new(place, protocol))) {
            let expect = "the protocol, address and location in a CommLink with remoteRank";
            return Err(report::invalid(Status::Parameter, name, "another endpoint", expect));
        }
    }
    Ok(ChannelRequest { peer, protocol, notifies: desc.notifyNum })
}

fn give_staging(
    handle: HcclComm,
    channel: Option<u64>,
    buffer: Out<'_, *mut c_void>,
    size: Out<'_, u64>,
) -> Result<()> {
    let (own, buffer, size) =
        (rank_of(handle)?, buffer.required("buffer")?, size.required("size")?);
    let range = own.machine.staging(own.id, channel).map_err(to_error)?;
    buffer.write(std::ptr::with_exposed_provenance_mut(range.start));
    size.write(range.len() as u64);
    Ok(())
}

exports! { HcclResult, "";
    fn HcclThreadAcquire(
        handle: HcclComm,
        of: CommEngine,
        count: u32,
        notifies: u32,
        #[len(count)] results: Out<'_, ThreadHandle>,
    ) {
        let (own, engine) = (rank_of(handle)?, engine(of)?);
        within(count, chip::THREADS, "threadNum")?;
        let notifies = vec![notifies; count as usize];
        give(results, "threads", || own.machine.acquire_threads(own.id, engine, &notifies))
    }

    fn HcclThreadAcquireWithStream(
        handle: HcclComm,
        of: CommEngine,
        stream: aclrtStream,
        notifies: u32,
        result: Out<'_, ThreadHandle>,
    ) {
        let (own, device) = (rank_of(handle)?, comm::find(handle)?.identity().device);
        engine_among(of, &[EngineKind::CpuTs], "COMM_ENGINE_CPU_TS")?;
        if find_stream(stream)?.device.load(Relaxed) != device {
            let expect = format_args!("a stream of device {device}");
            return Err(report::invalid(Status::Parameter, "stream", stream, expect));
        }
        let (result, stream) = (result.required("thread")?, StreamId(stream.into()));
        result.write(own.machine.acquire_stream_thread(own.id, stream, notifies).map_err(to_error)?);
        Ok(())
    }

    fn HcclThreadExportToCommEngine(
        handle: HcclComm,
        count: u32,
        #[len(count)] threads: In<'_, ThreadHandle>,
        to: CommEngine,
        #[len(count)] results: Out<'_, ThreadHandle>,
    ) {
        let (own, engine) = (rank_of(handle)?, engine(to)?);
        // A copy, since a program may export an array in place.
        let threads =
            entries(threads, count, chip::EXPORTED_THREADS, ["threads", "threadNum"])?.to_vec();
        give(results, "exportedThreads", || own.machine.export_threads(own.id, &threads, engine))
    }

    fn HcclChannelAcquire(
        handle: HcclComm,
        of: CommEngine,
        #[len(count)] descs: In<'_, HcclChannelDesc>,
        count: u32,
        #[len(count)] results: Out<'_, ChannelHandle>,
    ) {
        let (own, engine) = (rank_of(handle)?, engine(of)?);
        if comm::find(handle)?.visit(|_| ()).is_ok() {
            own.machine.check_all_attached(own.id).map_err(to_error)?;
        }
        let descs = entries(descs, count, MAX_DESCRIPTORS, ["channelDescs", "channelNum"])?;
        let requests = descs.iter().map(|desc| request(&own, desc)).collect::<Result<Vec<_>>>()?;
        give(results, "channels", || own.machine.acquire_channels(own.id, engine, &requests))
    }

    fn HcclGetHcclBuffer(handle: HcclComm, buffer: Out<'_, *mut c_void>, size: Out<'_, u64>) {
        give_staging(handle, None, buffer, size)
    }

    fn HcclChannelGetHcclBuffer(
        handle: HcclComm,
        channel: ChannelHandle,
        buffer: Out<'_, *mut c_void>,
        size: Out<'_, u64>,
    ) {
        give_staging(handle, Some(channel), buffer, size)
    }
}

since_release! { HcclResult;
    fn HcclThreadAcquireWithConfig(
        handle: HcclComm,
        of: CommEngine,
        count: u32,
        kind: ThreadType,
        #[len(count)] configs: In<'_, ThreadConfig>,
        #[len(count)] results: Out<'_, ThreadHandle>,
    ) {
        let own = rank_of(handle)?;
        let engine = engine_among(of, &[EngineKind::Cpu, EngineKind::Aicpu], "COMM_ENGINE_CPU or AICPU")?;
        if kind != 0 {
            return Err(report::invalid(Status::Parameter, "type", kind, "THREAD_TYPE_TS"));
        }
        let notifies = |config: &ThreadConfig| {
            check_magic(config.header.magicWord, THREAD_MAGIC, "config", "ThreadConfigInit")?;
            Ok(config.notifyNumPerThread.into())
        };
        let configs = entries(configs, count, chip::THREADS, ["config", "threadNum"])?;
        let notifies = configs.iter().map(notifies).collect::<Result<Vec<_>>>()?;
        give(results, "threads", || own.machine.acquire_threads(own.id, engine, &notifies))
    }

    // A thread's stream is the only kind of resource.
    fn HcclThreadResGetInfo(
        handle: HcclComm,
        thread: ThreadHandle,
        kind: ThreadResType,
        room: u32,
        info: Out<'_, *mut c_void>,
    ) {
        let (own, info) = (rank_of(handle)?, info.required("info")?);
        if (kind, room as usize) != (0, size_of::<aclrtStream>()) {
            let expect = "THREAD_RES_TYPE_STREAM, and the size of a stream";
            return Err(report::invalid(Status::Parameter, "resType", kind, expect));
        }
        let device = comm::find(handle)?.identity().device;
        let new = || {
            let stream = stream::create(device)?;
            lock(&own.streams).push(Box::new(OwnedStream(stream)));
            Ok::<_, Error>(StreamId(stream.into()))
        };
        let stream = own.machine.stream_of(own.id, thread, new).map_err(to_error)??;
        info.write(aclrtStream::from(stream.0).into());
        Ok(())
    }
}
