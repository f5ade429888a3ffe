//! Reading and changing the algorithms of live communicators.

use std::collections::BTreeSet;
use std::ffi::{CStr, CString, c_char};
use std::fmt::Display;
use std::str::FromStr;
use std::sync::Mutex;

use oxccl::configurator::{AlgType, Configurator, Determinism, Hardware, HcclAlgo};
use oxccl::{Communicator, Operation, Status, Topology, registry};
use oxccl_shared::DeviceType;
use oxccl_shared::limits::NAME_BYTES;
use strum::VariantArray;

use super::comm::{self, COMMS, Comm};
use super::{HcclComm, name, out};
use crate::boundary::{Outcome, Problem, environment, exports, lock, log};

type HcclCMDType = u32;

/// What `HcclSetConfig` last gave.
static DETERMINISM: Mutex<Determinism> = Mutex::new(Determinism::Off);

/// The mode of a communicator whose config gives none.
pub(super) fn determinism() -> Outcome<Determinism> {
    Ok(environment()?.determinism.unwrap_or(*lock(&DETERMINISM)))
}

/// Logs the parts of `hccl_algo` that CPUs ignore, which do not depend on where the ranks are.
pub(super) fn warn_of(hccl_algo: &HcclAlgo) -> Outcome {
    let alone = Topology::single(1)?;
    let hardware = Hardware::new(DeviceType::Cpu, &alone);
    let configurator = Configurator::new(&hardware, &alone, hccl_algo)?;
    configurator.warnings().iter().for_each(|warning| log(&format!("oxccl: {warning}")));
    Ok(())
}

/// Sets the mode of the process and of its communicators, unless the environment gives one.
pub(super) fn set_determinism(mode: Determinism) -> Outcome {
    let mut current = lock(&DETERMINISM);
    if environment()?.determinism.is_some() {
        return Ok(());
    }
    // The other two modes run alike here, and a communicator that has failed runs nothing.
    let is_strict = |mode| mode == Determinism::Strict;
    let is_changed = |open: &mut Communicator| open.selector().is_strict() != is_strict(mode);
    let mut changed = Vec::new();
    for (_, comm) in COMMS.iter().filter(|(_, comm)| comm.failure().is_none()) {
        if comm.visit(is_changed).unwrap_or(is_strict(*current) != is_strict(mode)) {
            // Before any is changed, so that a refusal leaves them all alike.
            comm.change(|_| Ok(()))?;
            changed.push(comm);
        }
    }
    changed.iter().try_for_each(|comm| comm.change(|open| open.set_determinism(mode)))?;
    *current = mode;
    Ok(())
}

/// On a chip the operators keep a selector of their own, which these functions do not reach.
fn on_cpus(handle: HcclComm) -> Outcome<&'static Comm> {
    if crate::standin::settings::is_on() {
        let text = "on a chip, algorithms are set by hcclAlgo, HCCL_ALGO and OXCCL_ALGORITHM";
        return Err(Problem::new(Status::NotSupported, text));
    }
    comm::find(handle)
}

fn operation(op: HcclCMDType) -> Outcome<Operation> {
    /// `HCCL_CMD_ALLTOALLVC`, which runs as an all-to-all-v.
    const MATRIX: u32 = 9;
    let number = if op == MATRIX { Operation::AllToAllV as u32 } else { op };
    let found = Operation::VARIANTS.iter().copied().find(|&one| one as u32 == number);
    found.ok_or_else(|| Problem::argument(Status::Parameter, "op", op, "an operator"))
}

/// `name` as C text that is never freed. There are only so many names.
fn lasting(name: impl Display) -> *const c_char {
    static NAMES: Mutex<BTreeSet<&CStr>> = Mutex::new(BTreeSet::new());
    let (mut names, name) = (lock(&NAMES), CString::new(name.to_string()).unwrap_or_default());
    let kept = names.get(name.as_c_str()).copied().unwrap_or_else(|| Box::leak(name.into()));
    names.insert(kept);
    kept.as_ptr()
}

fn unknown(parameter: &'static str, text: &str, names: Vec<String>) -> oxccl_plan::Error {
    let expect = format!("one of {}", names.join(", "));
    Problem::argument(Status::Parameter, parameter, text.escape_debug(), expect)
}

/// # Safety
///
/// See the crate.
unsafe fn level<T>(text: *const c_char, parameter: &'static str) -> Outcome<T>
where
    T: Display + FromStr + VariantArray,
{
    // SAFETY: the caller's promise.
    let text = unsafe { name(text, parameter, NAME_BYTES) }?;
    text.parse()
        .map_err(|_| unknown(parameter, text, T::VARIANTS.iter().map(T::to_string).collect()))
}

exports! { HcclResult, "";
    fn OxcclCommGetTopoType(handle: HcclComm, result: *mut *const c_char) {
        let topo_type = on_cpus(handle)?.visit(|open| open.topo_type())?;
        // SAFETY: see the crate.
        unsafe { out(result, "name") }?.write(lasting(topo_type));
        Ok(())
    }

    fn OxcclCommGetAlgType(
        handle: HcclComm,
        op: HcclCMDType,
        level: u32,
        result: *mut *const c_char,
        is_default: *mut u32,
    ) {
        let (comm, operation) = (on_cpus(handle)?, operation(op)?);
        // SAFETY: see the crate.
        let (result, is_default) = unsafe { (out(result, "name")?, out(is_default, "isDefault")?) };
        let entry = comm.visit(|open| open.selector().configurator().entry(operation))?;
        result.write(match level {
            0 => lasting(entry.alg_type.0),
            1 => lasting(entry.alg_type.1),
            2 => lasting(entry.alg_type.2),
            _ => return Err(Problem::argument(Status::Parameter, "level", level, "0, 1 or 2")),
        });
        is_default.write((!entry.is_asked[level as usize]).into());
        Ok(())
    }

    fn OxcclCommSetAlgType(
        handle: HcclComm,
        op: HcclCMDType,
        level0: *const c_char,
        level1: *const c_char,
        level2: *const c_char,
    ) {
        let (comm, operation) = (on_cpus(handle)?, operation(op)?);
        // SAFETY: see the crate.
        let alg_type = unsafe {
            AlgType(level(level0, "level0")?, level(level1, "level1")?, level(level2, "level2")?)
        };
        comm.change(|open| open.set_alg_type(operation, alg_type))
    }

    fn OxcclCommGetAlgorithm(
        handle: HcclComm,
        op: HcclCMDType,
        bytes: u64,
        result: *mut *const c_char,
    ) {
        let (comm, operation) = (on_cpus(handle)?, operation(op)?);
        let algorithm = comm.visit(|open| open.algorithm(operation, bytes as usize))?;
        // SAFETY: see the crate.
        unsafe { out(result, "name") }?.write(lasting(registry::name(algorithm)));
        Ok(())
    }

    fn OxcclCommSetAlgorithm(handle: HcclComm, op: HcclCMDType, text: *const c_char) {
        let (comm, operation) = (on_cpus(handle)?, operation(op)?);
        // SAFETY: see the crate.
        let text = (!text.is_null()).then(|| unsafe { name(text, "name", NAME_BYTES) });
        let find = |text: &str| {
            let names = || registry::all().map(|template| template.name.into()).collect();
            registry::named(text).map(|found| found.id).ok_or_else(|| unknown("name", text, names()))
        };
        let algorithm = text.transpose()?.map(find).transpose()?;
        comm.change(|open| open.set_algorithm(operation, algorithm))
    }
}
