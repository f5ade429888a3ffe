//! Reading and changing the choices of a live communicator.

use oxccl_cpu::in_default_float_mode;
use uuid::Uuid;

use crate::configurator::{AlgType, Determinism, HcclAlgo, TopoType};
use crate::raw::Purpose;
use crate::select::{Forced, Platform, RouteSpec, Selector, Settings};
use crate::topology::Topology;
use crate::{Algorithm, Communicator, Error, Operation, Result};
use oxccl_plan::refuse;

/// # Algorithms
///
/// A setter drops the cached plans, and is refused while a call is unfinished. All ranks must set
/// the same before their next call of an operation that it affects, or that call fails. What is set
/// for a single operation does not pass to sub-communicators.
impl Communicator {
    /// How the ranks of a host are joined, in HCCL's terms.
    pub fn topo_type(&self) -> TopoType {
        self.selector().configurator().topo_type()
    }

    /// HCCL's algorithm for each level of `operation`. Where a level was left at its default, a
    /// call's size may change it.
    pub fn alg_type(&self, operation: Operation) -> AlgType {
        self.selector().configurator().alg_type(operation)
    }

    /// The algorithm that the outermost level of `operation` gets on `bytes` a rank.
    pub fn algorithm(&self, operation: Operation, bytes: usize) -> Algorithm {
        // A communicator is small enough for the mesh to serve every operation.
        let choice = self.selector().select(operation, bytes as u64);
        choice.map_or(Algorithm::MESH, |choice| choice.algorithm())
    }

    /// Forces `algorithm` on `operation`, or with `None` takes back whatever was set for it.
    pub fn set_algorithm(
        &mut self,
        operation: Operation,
        algorithm: impl Into<Option<Algorithm>>,
    ) -> Result<()> {
        let forced = algorithm.into().map(Forced::Algorithm);
        self.change(|settings| settings.set_forced(operation, forced))
    }

    /// Forces an algorithm on each level of `operation`.
    pub fn set_alg_type(&mut self, operation: Operation, alg_type: AlgType) -> Result<()> {
        self.change(|settings| settings.set_forced(operation, Some(alg_type.into())))
    }

    /// Changes [`Config::hccl_algo`](crate::Config::hccl_algo).
    pub fn set_hccl_algo(&mut self, hccl_algo: HcclAlgo) -> Result<()> {
        self.change(|settings| settings.hccl_algo = hccl_algo)
    }

    /// Changes [`Config::determinism`](crate::Config::determinism).
    pub fn set_determinism(&mut self, determinism: Determinism) -> Result<()> {
        self.change(|settings| settings.determinism = Some(determinism))
    }

    /// Gives `operation` its templates and their parameters. All ranks must call this, as they
    /// check that they agree. After an error nothing has changed.
    pub fn set_route(&mut self, operation: Operation, spec: RouteSpec) -> Result<()> {
        let (old, subject) = (self.selector(), format!("{operation} {spec:?}"));
        let settings = self.config.settings.clone().force(operation, spec);
        let new = selector(*old.platform(), old.topology().clone(), &settings);
        self.agree("route", &subject, new).map(|()| self.config.settings = settings)
    }

    /// Has the algorithms treat the ranks as grouped so, wherever they really are. Any grouping
    /// gives right results. All ranks must call this, as for [`set_route`](Self::set_route).
    pub fn set_topology(&mut self, topology: Topology) -> Result<()> {
        let (old, subject) = (self.selector(), format!("{topology:?}"));
        let (size, ranks) = (self.size(), topology.size());
        let new = if ranks as usize == size {
            let hardware = Platform::cpu(&topology, 1.0).hardware;
            selector(Platform { hardware, ..*old.platform() }, topology, &self.config.settings)
        } else {
            Err(Error::invalid("topology", format_args!("has {ranks} ranks, not {size}")))
        };
        self.agree("topology", &subject, new)
    }

    fn change(&mut self, change: impl FnOnce(&mut Settings)) -> Result<()> {
        let old = self.selector();
        let mut settings = self.config.settings.clone();
        change(&mut settings);
        self.set_selector(selector(*old.platform(), old.topology().clone(), &settings)?)?;
        self.config.settings = settings;
        Ok(())
    }

    /// Takes `new` if every rank has the same `subject`. A rank whose own is wrong still takes
    /// part, so that the others do not wait for it.
    fn agree(&mut self, name: &'static str, subject: &str, new: Result<Selector>) -> Result<()> {
        self.check_idle()?;
        let subject = if new.is_ok() { subject } else { "" };
        let own = Uuid::new_v5(&Uuid::nil(), subject.as_bytes()).into_bytes();
        let mut all = vec![[0; 16]; self.size()];
        self.exchange(Purpose::Routing, &own, all.as_flattened_mut())?;
        let new = new?;
        if let Some(other) = all.iter().position(|digest| *digest != own) {
            refuse!(name, "is not the one that rank {other} gave");
        }
        self.set_selector(new)
    }
}

/// All ranks must work out the same costs, whatever their threads' floating-point modes.
fn selector(platform: Platform, topology: Topology, settings: &Settings) -> Result<Selector> {
    in_default_float_mode(|| Selector::new(platform, topology, settings))
}
