//! The stand-in's environment variables.

use std::ffi::CStr;
use std::str::FromStr;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use oxccl::Topology;
use oxccl_operators::environment::BadVariable;
use oxccl_shared::chip::Chip;
use oxccl_shared::limits::MAX_RANKS;
use oxccl_standin::Place;
use strum::VariantArray;

use crate::boundary::{Outcome, bad_variable, variable};

/// HCOMM 9.2.0, as `aclsysGetVersionNum` gives it.
pub(crate) const HCOMM_VERSION: i32 = 90_200_000;

static IS_ON: AtomicBool = AtomicBool::new(false);

#[derive(Debug)]
pub(crate) struct Settings {
    pub chip: Chip,
    /// Of every device that there is.
    pub places: Vec<Place>,
    pub seed: u64,
    pub hcomm_version: i32,
}

impl Settings {
    fn parse() -> Result<Option<Self>, BadVariable> {
        let is_chip = |text: &str| {
            Chip::VARIANTS.iter().copied().find(|chip| chip.to_string().eq_ignore_ascii_case(text))
        };
        let Some(chip) = read("OXCCL_SOC", "A2, A3 or 950", is_chip)? else { return Ok(None) };
        let expected = "a shape of at most 512 devices, such as 1x8, 2x8, 2x4x8 or 3+5";
        let places = read("OXCCL_TOPOLOGY", expected, places)?.or_else(|| places("1x8"));
        let version = read("OXCCL_HCOMM_VERSION", "a number such as 90200000", number)?;
        Ok(Some(Self {
            chip,
            places: places.unwrap_or_default(),
            seed: read("OXCCL_SEED", "a whole number", number)?.unwrap_or(0),
            hcomm_version: version.unwrap_or(HCOMM_VERSION),
        }))
    }

    pub fn soc_name(&self) -> &'static CStr {
        match self.chip {
            Chip::A2 => c"Ascend910B3",
            Chip::A3 => c"Ascend910_9391",
            Chip::Ascend950 => c"Ascend950PR_958b",
        }
    }
}

fn read<T>(
    name: &'static str,
    expected: &'static str,
    convert: impl FnOnce(&str) -> Option<T>,
) -> Result<Option<T>, BadVariable> {
    let convert =
        |value: String| convert(value.trim()).ok_or(BadVariable { name, value, expected });
    variable(name).filter(|value| !value.trim().is_empty()).map(convert).transpose()
}

fn number<T: FromStr>(text: &str) -> Option<T> {
    text.parse().ok()
}

fn places(shape: &str) -> Option<Vec<Place>> {
    let topology =
        shape.parse::<Topology>().ok().filter(|topology| topology.size() <= MAX_RANKS)?;
    let all = topology.locations();
    let place = |(index, at): (usize, &oxccl::topology::Location)| {
        let device =
            all[..index].iter().filter(|earlier| earlier.server == at.server).count() as u32;
        Place { pod: at.pod, server: at.server, module: at.module, device }
    };
    Some(all.iter().enumerate().map(place).collect())
}

/// The settings, if `OXCCL_SOC` is set, as they were when first needed.
pub(crate) fn get() -> Outcome<Option<&'static Settings>> {
    static PARSED: LazyLock<Result<Option<Settings>, BadVariable>> = LazyLock::new(|| {
        Settings::parse().inspect(|settings| IS_ON.store(settings.is_some(), Relaxed))
    });
    PARSED.as_ref().map(Option::as_ref).map_err(bad_variable)
}

/// Whether the stand-in is on. That is known by the time there is a device or a communicator.
#[inline(always)]
pub(crate) fn is_on() -> bool {
    IS_ON.load(Relaxed)
}
