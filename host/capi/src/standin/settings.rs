//! Whether the stand-in is on, and what it is told to be.

use std::ffi::CStr;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use oxccl_hccl::operators::environment::{BadVariable, StandIn};
use oxccl_shared::chip::{Chip, Release};
use oxccl_standin::{Assumption, Card, Place};

use crate::boundary::{Outcome, bad_variable, variable};

static IS_ON: AtomicBool = AtomicBool::new(false);

/// The settings, if `OXCCL_SOC` is set, as they were when first needed.
pub(crate) fn get() -> Outcome<Option<&'static StandIn>> {
    static PARSED: LazyLock<Result<Option<StandIn>, BadVariable>> = LazyLock::new(|| {
        let settings = StandIn::parse(variable)?;
        settings.iter().try_for_each(|_| broken().map(drop))?;
        Ok(settings).inspect(|settings| IS_ON.store(settings.is_some(), Relaxed))
    });
    PARSED.as_ref().map(Option::as_ref).map_err(bad_variable)
}

/// Whether the stand-in is on. That is known by the time there is a device or a communicator.
#[inline(always)]
pub(crate) fn is_on() -> bool {
    IS_ON.load(Relaxed)
}

/// `OXCCL_BREAK`.
fn broken() -> Result<Option<Assumption>, BadVariable> {
    let (name, expected) = ("OXCCL_BREAK", "the name of a probe of `oxccl doctor --devices`");
    let parse = |value: String| value.trim().parse().or(Err(BadVariable { name, value, expected }));
    variable(name).filter(|value| !value.is_empty()).map(parse).transpose()
}

pub(super) fn card(settings: &StandIn) -> Card {
    let StandIn { chip, network, full_queue_seconds, .. } = *settings;
    Card {
        chip,
        release: Release::of(settings.hcomm_version),
        network,
        full_queue_seconds,
        broken: broken().unwrap_or_default(),
    }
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
