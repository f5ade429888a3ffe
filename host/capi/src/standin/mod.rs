//! The C interface of the stand-in for an Ascend chip, which `OXCCL_SOC` turns on: HCOMM, and ACL's
//! kernel launch. `oxccl_standin` has the model, and this only converts arguments.

pub(crate) mod absent;
pub(crate) mod context;
mod errors;
pub(crate) mod launch;
pub(crate) mod primitives;
pub(crate) mod rank_graph;
pub(crate) mod records;
pub(crate) mod releases;
pub(crate) mod resources;
pub(crate) mod settings;
mod table;
pub(crate) mod vendor;

use std::ffi::{CStr, c_void};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use oxccl::Status;
use oxccl_cpu::Generation;
use oxccl_hccl::ascend::Install;
use oxccl_hccl::operators::ascend::Installed;
use oxccl_hccl::operators::check::out;
use oxccl_standin::{Graph, Machine, NewRank, RankId, Report, StreamTask};
use procfs::process::{MMapPath, Process};

use self::records::{CommLink, OxcclStandInCounts};
use crate::acl::queue::Task;
use crate::boundary::{Outcome, Problem, environment, exports, lock};
use crate::handles::Handle;
use crate::hccl::comm::{self, Identity};
use crate::hccl::launch::{find_stream, push};

pub(crate) fn problem(report: Report) -> oxccl_plan::Error {
    Problem::new(report.status, report)
}

/// This process's machine, if the stand-in is on.
pub(crate) fn machine() -> Option<&'static Machine> {
    static MACHINE: Mutex<Option<(Generation, &Machine)>> = Mutex::new(None);
    let settings = settings::get().ok()??;
    let mut machine = lock(&MACHINE);
    // A forked child lacks the threads of its parent's.
    machine.take_if(|machine| !machine.0.is_current());
    let new = || {
        (
            Generation::current(),
            &*Box::leak(Box::new(Machine::new(settings::card(settings), settings.seed))),
        )
    };
    Some(machine.get_or_insert_with(new).1)
}

fn require() -> Outcome<&'static Machine> {
    settings::get()?;
    let text = "this needs an Ascend chip; set OXCCL_SOC to A2, A3 or 950 for the stand-in";
    machine().ok_or_else(|| Problem::new(Status::NotSupported, text))
}

/// The SDK that this library was loaded from, in the part of a card's software.
#[derive(Debug)]
pub(crate) struct Sdk;

impl Installed for Sdk {
    /// `AI_CPU`, also under a release that cannot be asked.
    const MODE: Option<u32> = Some(0);

    fn sees_groups() -> bool {
        true
    }

    fn vendors_operator(name: &CStr) -> Result<*const c_void, String> {
        crate::hccl::entries::current(name).ok_or("the stand-in has no such operator".into())
    }

    fn install() -> Outcome<Install> {
        let here = (Self::install as *const ()).addr() as u64;
        let maps = Process::myself().and_then(|process| process.maps());
        let maps = maps.map_err(|error| Problem::new(Status::Syscall, error))?;
        let own = maps.into_iter().find(|map| (map.address.0..map.address.1).contains(&here));
        let Some(MMapPath::Path(path)) = own.map(|map| map.pathname) else {
            return Err(Problem::new(Status::NotFound, "the SDK's folder cannot be found"));
        };
        let runtime = "liboxccl_runtime.so";
        Ok(Install { hcomm: runtime.into(), acl: runtime.into(), home: path.with_file_name("..") })
    }
}

/// A communicator's rank on the stand-in.
#[derive(Debug)]
pub(crate) struct Seat {
    machine: &'static Machine,
    id: RankId,
    rank: u32,
    graph: Arc<Graph>,
    /// The number of each layer, and the links last asked for. C borrows both.
    layers: Vec<u32>,
    links: Mutex<Vec<CommLink>>,
    /// The streams of its threads.
    streams: Mutex<Vec<Handle>>,
}

impl Seat {
    /// Takes a seat for a new communicator, if the stand-in is on.
    pub fn take(identity: &Identity, rank: u32, size: u32) -> Outcome<Option<Arc<Self>>> {
        let (Some(settings), Some(machine)) = (settings::get()?, machine()) else {
            return Ok(None);
        };
        let (fitting, environment) = (&identity.fitting, environment()?);
        let place = |rank: u32| {
            let number = fitting.places.as_ref().map_or(rank, |places| places[rank as usize]);
            let listed =
                fitting.table.as_ref().map(|table| table::place(settings.chip, table, number));
            listed.or_else(|| settings::place(settings, number)).ok_or_else(|| {
                let devices = settings.topology.size();
                let text = format!(
                    "EI0001: OXCCL_TOPOLOGY has {devices} devices, and none for rank {rank}"
                );
                Problem::new(Status::Parameter, text)
            })
        };
        let graph = Arc::new(Graph::new(
            settings.chip,
            machine.card().network,
            (0..size).map(place).collect::<Outcome<_>>()?,
            rank,
        ));
        let joining = NewRank {
            id: identity.id,
            name: identity.name.clone(),
            rank,
            device: identity.device,
            graph: Arc::clone(&graph),
            staging_mib: 2 * u64::from(fitting.buffer_mib.unwrap_or(environment.buffer_mib)),
            timeout: environment.join_timeout(),
        };
        let (id, layers) =
            (machine.join(joining).map_err(problem)?, (0..graph.layers.len() as u32).collect());
        Ok(Some(Arc::new(Self {
            machine,
            id,
            rank,
            graph,
            layers,
            links: Mutex::default(),
            streams: Mutex::default(),
        })))
    }

    /// Waits for the rank's tasks, and gives up all that it has.
    pub fn leave(&self) -> Outcome {
        let left = self.machine.leave(self.id).map_err(problem);
        // A kernel's failure is its communicator's too, and a reset may have destroyed the stream.
        lock(&self.streams).drain(..).for_each(|stream| _ = crate::acl::stream::destroy(stream));
        left
    }

    pub fn failure(&self) -> Option<oxccl_plan::Error> {
        self.machine.check(self.id).err().map(problem)
    }
}

fn seat(handle: Handle) -> Outcome<Arc<Seat>> {
    let seat = lock(&comm::find(handle)?.seat).clone();
    require()?;
    seat.ok_or_else(|| Problem::new(Status::Parameter, "the communicator is being destroyed"))
}

/// Puts `task` on its stream.
fn enqueue(task: StreamTask) -> Outcome {
    let stream = find_stream(task.stream().into())?;
    stream.refuse_capture().map_err(|problem| problem.with_status(Status::NotSupported))?;
    push(stream, [Task::OnChip(task)])
}

exports! { HcclResult, "";
    fn OxcclStandInGetCounts(result: *mut OxcclStandInCounts) {
        let counts = require()?.counts();
        // SAFETY: see the crate.
        unsafe { out(result, "counts") }?.write(OxcclStandInCounts {
            kernels: counts.kernels,
            innerCalls: vendor::INNER_CALLS.load(Relaxed),
            tasks: counts.tasks,
            acquisitions: counts.acquisitions + launch::binaries() as u64,
        });
        Ok(())
    }

    fn OxcclStandInGetVendorCalls(result: *mut u64) {
        require()?;
        // SAFETY: see the crate.
        unsafe { out(result, "calls") }?.write(vendor::CURRENT_CALLS.load(Relaxed));
        Ok(())
    }
}
