//! Reading and changing the algorithms of live communicators: `oxccl/algorithms.h`.

use std::collections::BTreeSet;
use std::ffi::{CStr, CString, c_char};
use std::fmt::Display;
use std::str::FromStr;
use std::sync::Mutex;

use oxccl::configurator::{AlgType, Configurator, Determinism, Hardware, HcclAlgo};
use oxccl::{Communicator, Operation, Status, Topology, registry};
use oxccl_hccl::ffi::{HcclResult, Out, Str, lock, report};
use oxccl_hccl::operators::environment::environment;
use oxccl_plan::{Error, Result};
use oxccl_shared::DeviceType;
use oxccl_shared::limits::NAME_BYTES;
use strum::VariantArray;

use super::HcclComm;
use crate::comm::{self, COMMS, Comm};
use crate::device;
use crate::exports::exports;

type HcclCMDType = u32;

/// What `HcclSetConfig` last gave.
static DETERMINISM: Mutex<Determinism> = Mutex::new(Determinism::Off);

/// The mode of a communicator whose config gives none.
pub(super) fn determinism() -> Result<Determinism> {
    Ok(environment()?.determinism.unwrap_or(*lock(&DETERMINISM)))
}

/// Logs the parts of `hccl_algo` that CPUs ignore, which do not depend on where the ranks are.
pub(super) fn warn_of(hccl_algo: &HcclAlgo) -> Result<()> {
    let alone = Topology::single(1)?;
    let hardware = Hardware::new(DeviceType::Cpu, &alone);
    let configurator = Configurator::new(&hardware, &alone, hccl_algo)?;
    configurator.warnings().iter().for_each(|warning| report::log(&format!("oxccl: {warning}")));
    Ok(())
}

/// Sets the mode of the process and of its communicators, unless the environment gives one.
pub(super) fn set_determinism(mode: Determinism) -> Result<()> {
    let mut current = lock(&DETERMINISM);
    if environment()?.determinism.is_some() {
        return Ok(());
    }
    // Only strict mode changes a plan on CPUs. A communicator that has failed is left alone.
    let is_strict = |mode| mode == Determinism::Strict;
    let is_changed = |open: &mut Communicator| open.selector().is_strict() != is_strict(mode);
    let mut changed = Vec::new();
    for (_, comm) in COMMS.iter().filter(|(_, comm)| comm.failure().is_none()) {
        if comm.visit(is_changed).unwrap_or(is_strict(*current) != is_strict(mode)) {
            // Each is checked before any is changed, so that a refusal leaves them all alike.
            comm.change(|_| Ok(()))?;
            changed.push(comm);
        }
    }
    changed.iter().try_for_each(|comm| comm.change(|open| open.set_determinism(mode)))?;
    *current = mode;
    Ok(())
}

/// The communicator of `handle`, unless its operators run as kernels. Those have a selector of their
/// own, which these functions do not reach.
fn on_cpus(handle: HcclComm) -> Result<&'static Comm> {
    if device::runs_kernels() {
        let text = "on a chip, algorithms are set by hcclAlgo, HCCL_ALGO and OXCCL_ALGORITHM";
        return Err(report::error(Status::NotSupported, text));
    }
    comm::find(handle)
}

fn operation(op: HcclCMDType) -> Result<Operation> {
    /// `HCCL_CMD_ALLTOALLVC`, which runs as an all-to-all-v.
    const MATRIX: u32 = 9;
    let number = if op == MATRIX { Operation::AllToAllV as u32 } else { op };
    let found = Operation::VARIANTS.iter().copied().find(|&one| one as u32 == number);
    found.ok_or_else(|| report::invalid(Status::Parameter, "op", op, "an operator"))
}

/// `name` as C text that is never freed. Each name is kept once, and there are few.
pub(super) fn lasting(name: impl Display) -> *const c_char {
    static NAMES: Mutex<BTreeSet<&CStr>> = Mutex::new(BTreeSet::new());
    let (mut names, name) = (lock(&NAMES), CString::new(name.to_string()).unwrap_or_default());
    let kept = names.get(name.as_c_str()).copied().unwrap_or_else(|| Box::leak(name.into()));
    names.insert(kept);
    kept.as_ptr()
}

fn unknown(parameter: &'static str, text: &str, names: Vec<String>) -> Error {
    let expect = format!("one of {}", names.join(", "));
    report::invalid(Status::Parameter, parameter, text.escape_debug(), expect)
}

fn level<T>(text: Str<'_>, parameter: &'static str) -> Result<T>
where
    T: Display + FromStr + VariantArray,
{
    let text = text.name(parameter, NAME_BYTES)?;
    text.parse()
        .map_err(|_| unknown(parameter, text, T::VARIANTS.iter().map(T::to_string).collect()))
}

exports! { HcclResult, "";
    /// Gives HCCL's name for how the ranks of a server are joined, such as "NP_MESH".
    fn OxcclCommGetTopoType(comm: HcclComm, name: Out<'_, *const c_char>) {
        let topo_type = on_cpus(comm)?.visit(|open| open.topo_type())?;
        name.required("name").map(|name| name.write(lasting(topo_type)))
    }

    /// Gives HCCL's name for the algorithm of `op` at `level` 0, 1 or 2, such as "NHR". `isDefault`
    /// gets 1 if nobody asked for that algorithm, in which case a call's size may change it.
    fn OxcclCommGetAlgType(
        comm: HcclComm,
        op: HcclCMDType,
        level: u32,
        name: Out<'_, *const c_char>,
        isDefault: Out<'_, u32>,
    ) {
        let (comm, operation) = (on_cpus(comm)?, operation(op)?);
        let (name, is_default) = (name.required("name")?, isDefault.required("isDefault")?);
        let entry = comm.visit(|open| open.selector().configurator().entry(operation))?;
        name.write(match level {
            0 => lasting(entry.alg_type.0),
            1 => lasting(entry.alg_type.1),
            2 => lasting(entry.alg_type.2),
            _ => return Err(report::invalid(Status::Parameter, "level", level, "0, 1 or 2")),
        });
        is_default.write((!entry.is_asked[level as usize]).into());
        Ok(())
    }

    /// Forces an algorithm on each level of `op`, by the names that OxcclCommGetAlgType gives.
    fn OxcclCommSetAlgType(
        comm: HcclComm,
        op: HcclCMDType,
        level0: Str<'_>,
        level1: Str<'_>,
        level2: Str<'_>,
    ) {
        let (comm, operation) = (on_cpus(comm)?, operation(op)?);
        let alg_type =
            AlgType(level(level0, "level0")?, level(level1, "level1")?, level(level2, "level2")?);
        comm.change(|open| open.set_alg_type(operation, alg_type))
    }

    /// Gives the template, such as "ring", that the outermost level of `op` gets on `bytes` a rank.
    fn OxcclCommGetAlgorithm(
        comm: HcclComm,
        op: HcclCMDType,
        bytes: u64,
        name: Out<'_, *const c_char>,
    ) {
        let (comm, operation) = (on_cpus(comm)?, operation(op)?);
        let algorithm = comm.visit(|open| open.algorithm(operation, bytes as usize))?;
        name.required("name").map(|name| name.write(lasting(registry::name(algorithm))))
    }

    /// Forces a template on `op`. A null name takes back whatever was set for it.
    fn OxcclCommSetAlgorithm(comm: HcclComm, op: HcclCMDType, name: Str<'_>) {
        let (comm, operation) = (on_cpus(comm)?, operation(op)?);
        let find = |_| {
            let name = name.name("name", NAME_BYTES)?;
            let names = || registry::all().map(|template| template.name.into()).collect();
            registry::named(name).map(|found| found.id).ok_or_else(|| unknown("name", name, names()))
        };
        let algorithm = name.optional().map(find).transpose()?;
        comm.change(|open| open.set_algorithm(operation, algorithm))
    }
}
