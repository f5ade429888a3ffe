//! Whether the stand-in is on, and what it is told to be.

use std::ffi::CStr;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use oxccl_plan::settings::{Scope, Settings, StandIn};
use oxccl_shared::chip::{Chip, Release};
use oxccl_standin::{Card, Place};

use crate::boundary::{Outcome, bad_variable};

static IS_ON: AtomicBool = AtomicBool::new(false);

/// What the environment asked when ACL first needed it. HCCL reads it later, for itself.
pub(crate) fn acl() -> Outcome<&'static Settings> {
    static READ: LazyLock<Outcome<Settings>> = LazyLock::new(|| {
        let settings = Settings::from_env();
        settings.check(Scope::Acl).map_err(bad_variable)?;
        IS_ON.store(settings.stand_in.is_some(), Relaxed);
        Ok(settings)
    });
    READ.as_ref().map_err(Clone::clone)
}

/// The stand-in's settings, if `OXCCL_SOC` is set.
pub(crate) fn get() -> Outcome<Option<&'static StandIn>> {
    Ok(acl()?.stand_in.as_ref())
}

/// Whether the stand-in is on. That is known by the time there is a device or a communicator.
#[inline(always)]
pub(crate) fn is_on() -> bool {
    IS_ON.load(Relaxed)
}

pub(super) fn card(settings: &StandIn) -> Card {
    let StandIn { chip, full_queue_seconds, broken, .. } = *settings;
    let network = acl().map(|all| all.links).unwrap_or_default();
    Card { chip, release: Release::of(settings.hcomm_version), network, full_queue_seconds, broken }
}

pub(crate) fn soc_name(settings: &StandIn) -> &'static CStr {
    match settings.chip {
        Chip::A2 => c"Ascend910B3",
        Chip::A3 => c"Ascend910_9391",
        Chip::Ascend950 => c"Ascend950PR_958b",
    }
}

/// Where device `number` is, if there is one.
pub(super) fn place(settings: &StandIn, number: u32) -> Option<Place> {
    let (earlier, rest) = settings.topology.locations().split_at_checked(number as usize)?;
    let at = rest.first()?;
    let device = earlier.iter().filter(|other| other.server == at.server).count() as u32;
    Some(Place { pod: at.pod, server: at.server, module: at.module, device })
}
