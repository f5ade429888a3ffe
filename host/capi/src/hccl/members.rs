//! Communicators whose members the caller lists: devices of this process, or ranks of a parent.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use oxccl::{Config, Status};
use oxccl_hccl::ffi::{lock, report};
use oxccl_hccl::operators::check;
use oxccl_hccl::operators::environment::environment;
use oxccl_plan::Result;
use oxccl_plan::settings::Settings;
use oxccl_shared::limits::NAME_BYTES;
use uuid::Uuid;
use zerocopy::IntoBytes;

use super::group;
use super::init::{begin, config, generated_name};
use crate::acl::device;
use crate::comm::{self, Lifecycle};
use crate::handles::Handle;
use crate::identity::CommName;

/// Checks that `values` are all different.
fn check_distinct(values: &[u32], name: &'static str) -> Result<()> {
    match (1..values.len()).find(|&index| values[..index].contains(&values[index])) {
        Some(index) => {
            Err(report::invalid(Status::Parameter, name, values[index], "no value twice"))
        }
        None => Ok(()),
    }
}

pub(super) fn all_devices(devices: &[i32]) -> Result<Vec<Handle>> {
    let check = |&device| {
        device::check(device, "devices").map_err(|error| error.with_status(Status::Parameter))
    };
    let devices = devices.iter().map(check).collect::<Result<Vec<_>>>()?;
    check_distinct(&devices, "devices")?;
    let (id, settings, mut handles) = (Uuid::new_v4(), environment()?, Vec::new());
    let communicators = config(&generated_name(id), settings)?.local(devices.len())?;
    for ((rank, communicator), &device) in (0..).zip(communicators).zip(&devices) {
        let numbers = [rank, devices.len() as u32, device];
        let identity = CommName::new(generated_name(id), id, numbers, settings.clone());
        let identity = CommName { indices: devices.clone(), ..identity };
        match comm::create(identity, || Ok(Lifecycle::Open(Box::new(communicator)))) {
            Ok(handle) => handles.push(handle),
            Err(error) => return handles.into_iter().try_for_each(comm::destroy).and(Err(error)),
        }
    }
    Ok(handles)
}

pub(super) fn sub_communicator(
    parent: &comm::Comm,
    ranks: &[u32],
    number: u64,
    rank: u32,
    settings: Settings,
) -> Result<Handle> {
    ranks.iter().try_for_each(|&member| check::rank(member, "rankIds", parent.size()).map(drop))?;
    check_distinct(ranks, "rankIds")?;
    if ranks[rank as usize] != parent.rank() {
        let expect = format_args!("the place of rank {} in rankIds", parent.rank());
        return Err(report::invalid(Status::Parameter, "subCommRankId", rank, expect));
    }
    if !group::is_open() {
        parent.await_ranks()?;
    }
    let family = parent.visit(|parent| parent.family())?;
    let (whole, suffix) = (parent.identity(), format!("_sub_{number}"));
    let stem = &whole.name[..whole.name.floor_char_boundary(NAME_BYTES - 1 - suffix.len())];
    let kind = Uuid::new_v5(&whole.id, &[number.as_bytes(), ranks.as_bytes()].concat());
    let made = Arc::clone(lock(&parent.children).entry(kind).or_default());
    let serial = made.fetch_add(1, Relaxed);
    // A failed attempt is not counted, so that the next has the same id as a member's first.
    let uncount = move || _ = made.compare_exchange(serial + 1, serial, Relaxed, Relaxed);
    let (id, numbers) =
        (Uuid::new_v5(&kind, serial.as_bytes()), [rank, ranks.len() as u32, whole.device]);
    let identity = CommName {
        indices: ranks.iter().map(|&member| whole.index_in_topology(member)).collect(),
        table: whole.table.clone(),
        ..CommName::new(format!("{stem}{suffix}"), id, numbers, settings)
    };
    let members: Vec<usize> = ranks.iter().map(|&member| member as usize).collect();
    let failed = uncount.clone();
    let join = move |config: Config| {
        config.join_within(&family, &id.to_string(), &members).inspect_err(|_| failed())
    };
    begin(identity, join).inspect_err(|_| uncount())
}
