//! Communicators whose members the caller lists: devices of this process, or ranks of a parent.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use oxccl::{Config, Status};
use oxccl_shared::limits::NAME_BYTES;
use uuid::Uuid;
use zerocopy::IntoBytes;

use super::{begin, config, generated_name};
use crate::acl::device;
use crate::boundary::{Outcome, Problem, environment, lock};
use crate::handles::Handle;
use crate::hccl::comm::{self, Fitting, Identity, Link};
use crate::hccl::{check, group};
use oxccl_plan::settings::Settings;

/// Checks that `values` are all different.
fn check_distinct(values: &[u32], name: &'static str) -> Outcome {
    match (1..values.len()).find(|&index| values[..index].contains(&values[index])) {
        Some(index) => {
            Err(Problem::argument(Status::Parameter, name, values[index], "no value twice"))
        }
        None => Ok(()),
    }
}

pub(super) fn all_devices(devices: &[i32]) -> Outcome<Vec<Handle>> {
    let check = |&device| {
        device::check(device, "devices").map_err(|problem| problem.with_status(Status::Parameter))
    };
    let devices = devices.iter().map(check).collect::<Outcome<Vec<_>>>()?;
    check_distinct(&devices, "devices")?;
    let id = Uuid::new_v4();
    let (name, mut handles) = (generated_name(id), Vec::new());
    for (communicator, &device) in
        config(&name, environment()?)?.local(devices.len())?.into_iter().zip(&devices)
    {
        let (rank, size) = (communicator.rank() as u32, communicator.size() as u32);
        let identity = Identity { name: name.clone(), device, id, fitting: Fitting::at(&devices) };
        match comm::create(identity, rank, size, || Ok(Link::Open(Box::new(communicator)))) {
            Ok(handle) => handles.push(handle),
            Err(problem) => {
                return handles.into_iter().try_for_each(comm::destroy).and(Err(problem));
            }
        }
    }
    Ok(handles)
}

pub(super) fn sub_communicator(
    parent: &comm::Comm,
    ranks: &[u32],
    number: u64,
    rank: u32,
    settings: &Settings,
) -> Outcome<Handle> {
    ranks.iter().try_for_each(|&member| check::rank(member, "rankIds", parent.size()).map(drop))?;
    check_distinct(ranks, "rankIds")?;
    if ranks[rank as usize] != parent.rank() {
        let expect = format_args!("the place of rank {} in rankIds", parent.rank());
        return Err(Problem::argument(Status::Parameter, "subCommRankId", rank, expect));
    }
    if !group::is_open() {
        parent.await_ranks()?;
    }
    let family = parent.visit(|parent| parent.family())?;
    let Identity { name, device, id, fitting } = parent.identity();
    let suffix = format!("_sub_{number}");
    let name =
        format!("{}{suffix}", &name[..name.floor_char_boundary(NAME_BYTES - 1 - suffix.len())]);
    let kind = Uuid::new_v5(&id, &[number.as_bytes(), ranks.as_bytes()].concat());
    let made = Arc::clone(lock(&parent.children).entry(kind).or_default());
    let serial = made.fetch_add(1, Relaxed);
    // A try that fails does not count, so the next finds a member that is on its first.
    let uncount = move || _ = made.compare_exchange(serial + 1, serial, Relaxed, Relaxed);
    let id = Uuid::new_v5(&kind, serial.as_bytes());
    let identity = Identity { name, device, id, fitting: fitting.among(ranks) };
    let members: Vec<usize> = ranks.iter().map(|&member| member as usize).collect();
    let failed = uncount.clone();
    let join = move |config: Config, _, _| {
        config.join_within(&family, &id.to_string(), &members).inspect_err(|_| failed())
    };
    begin(identity, (rank, ranks.len() as u32), settings, join).inspect_err(|_| uncount())
}
