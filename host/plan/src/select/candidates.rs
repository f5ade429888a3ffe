//! The routes that an operation may take. The cost function then chooses, and the first wins a tie.

use oxccl_device::Leg;

use super::cost::{Line, Pricer};
use super::levels::{Levels, Path, is_direct};
use super::{Forced, Platform, Reason, Settings};
use crate::configurator::{Determinism, Entry, Name, Rule};
use crate::refuse;
use crate::settings::check_registered;
use crate::{Algorithm as A, Operation, Result, registry};

/// A route that the kernel accepts, and its cost.
#[derive(Clone, Debug)]
pub(super) struct Candidate {
    pub path: Path,
    pub line: Line,
    /// The shortest block for which it is offered.
    pub least_bytes: u64,
}

/// An operation's candidates.
#[derive(Clone, Debug)]
pub(super) struct Menu {
    pub candidates: Vec<Candidate>,
    pub reason: Reason,
    /// The candidates of a call that must reduce in rank order.
    pub ordered: Vec<Candidate>,
    /// The one algorithm that was asked for, if it serves.
    pub algorithm: Option<A>,
}

impl Menu {
    pub const EMPTY: Self = Self {
        candidates: Vec::new(),
        ordered: Vec::new(),
        reason: Reason::Configured,
        algorithm: None,
    };
}

/// Makes the menu of one operation.
pub(super) struct Lister<'a> {
    pub platform: &'a Platform,
    pub settings: &'a Settings,
    pub levels: &'a Levels,
    pub pricer: &'a Pricer,
    pub operation: Operation,
    pub entry: Entry,
}

impl Lister<'_> {
    /// The menu is empty if the operation cannot run here, and an error if it cannot run as forced.
    pub fn menu(&self) -> Result<Menu> {
        let (operation, size) = (self.operation, self.levels.size());
        let forced = self.settings.forced(operation);
        let (algorithm, paths) = match forced {
            Some(Forced::Route(spec)) => (None, spec.paths(operation, self.levels)?),
            Some(Forced::AlgType(_)) => (None, Vec::new()),
            Some(&Forced::Algorithm(algorithm)) => (Some(algorithm), Vec::new()),
            None => (self.preferred(), Vec::new()),
        };
        let asked = self.first(algorithm.map_or(paths, |algorithm| self.everywhere(algorithm)));
        asked.iter().try_for_each(|candidate| self.check_costs(&candidate.path))?;
        let algorithm = algorithm.filter(|_| !asked.is_empty());
        let ordered = if operation.shape().reduces { self.all(self.meshes()) } else { Vec::new() };
        let menu = |reason, candidates| {
            Ok(Menu { candidates, reason, ordered: ordered.clone(), algorithm })
        };
        match forced {
            Some(Forced::Route(_)) if asked.is_empty() => {
                refuse!("route", "has a template that cannot serve {operation} where it stands")
            }
            Some(Forced::Algorithm(A::ANY_PATH)) if self.platform.is_cpu() => {
                refuse!("algorithm", "is any_path, which needs two fabrics, and CPUs have one")
            }
            Some(&Forced::Algorithm(algorithm)) if asked.is_empty() => {
                check_registered(algorithm)?;
                let name = registry::name(algorithm);
                refuse!("algorithm", "is {name}, which does not serve {operation} on {size} ranks")
            }
            _ => {}
        }
        if self.settings.determinism == Some(Determinism::Strict) && operation.shape().reduces {
            let is_strict = |Candidate { path: Path { route, tail }, .. }: &Candidate| {
                A::MESHES.contains(&route.algorithms[0])
                    && route.sizes[0] == size
                    && (tail.rank_map.is_empty() && tail.groups.is_empty())
            };
            return match (asked.first().is_some_and(is_strict), forced) {
                (true, _) => menu(Reason::Forced, asked),
                (false, Some(Forced::Route(_))) => {
                    refuse!("route", "is not the flat mesh in rank order that strict mode needs")
                }
                (false, _) => menu(Reason::Strict, ordered.clone()),
            };
        }
        if !asked.is_empty() {
            return menu(Reason::Forced, asked);
        }
        let candidates = self.configured();
        menu(if candidates.len() > 1 { Reason::Cheapest } else { Reason::Configured }, candidates)
    }

    /// Refuses a custom template whose cost could not be added up, compared or shown.
    fn check_costs(&self, path: &Path) -> Result<()> {
        let phases = self.pricer.phases(self.operation, &path.route(), &path.tail.groups);
        for Leg { algorithm, members, cost, .. } in phases.into_iter().flatten().map(|it| it.leg) {
            if A::CUSTOM.contains(&algorithm.0) && !cost.is_possible() {
                let name = registry::name(algorithm);
                refuse!(
                    "algorithm",
                    "is {name}, whose cost on {members} ranks is negative, too large or not a \
                     number: {cost:?}"
                );
            }
        }
        Ok(())
    }

    /// The algorithm that is asked of many operations, of which this may not be one.
    fn preferred(&self) -> Option<A> {
        let is_all_to_all = matches!(self.operation, Operation::AllToAll | Operation::AllToAllV);
        let named = match self.settings.hccl_algo.levels(Some(self.operation))[1] {
            Name::Pairwise => Some(A::PAIRWISE),
            Name::FullMesh => Some(A::MESH),
            _ => None,
        };
        // Under the other rules, the configurator ignores `HCCL_ALGO`.
        let is_heeded = matches!(self.entry.rule, Rule::Regular | Rule::UnequalPodsAllToAll);
        let named = named.filter(|_| is_all_to_all && is_heeded && !self.is_one_group());
        self.settings.algorithm.or(named)
    }

    pub fn is_one_group(&self) -> bool {
        self.levels.sizes[0] == self.levels.size()
    }

    pub fn price(&self, path: Path) -> Option<Candidate> {
        let line = self.pricer.line(self.operation, &path)?;
        Some(Candidate { path, line, least_bytes: 0 })
    }

    /// Those of `paths` that the kernel accepts, once each.
    pub fn all(&self, paths: impl IntoIterator<Item = Path>) -> Vec<Candidate> {
        let mut all: Vec<Candidate> = Vec::new();
        for path in paths {
            if all.iter().all(|other| other.path != path) {
                all.extend(self.price(path));
            }
        }
        all
    }

    /// The first of them.
    pub fn first(&self, paths: impl IntoIterator<Item = Path>) -> Vec<Candidate> {
        paths.into_iter().find_map(|path| self.price(path)).into_iter().collect()
    }

    pub fn meshes(&self) -> Vec<Path> {
        // Through a root, these would take two steps where the mesh takes one.
        let is_useful = |&one: &A| {
            one != A::STAR || matches!(self.operation, Operation::Reduce | Operation::Broadcast)
        };
        A::MESHES.into_iter().filter(is_useful).map(|one| self.levels.flat(one)).collect()
    }

    /// `algorithm` on as many levels as it can serve, and then on fewer.
    fn everywhere(&self, algorithm: A) -> Vec<Path> {
        let (levels, inside) = (self.levels, self.inside());
        let flat = levels.flat(algorithm);
        if self.is_one_group() || (is_direct(algorithm) && algorithm != A::MESH) {
            return vec![flat];
        }
        let lower = match algorithm {
            A::PIPELINE | A::ANY_PATH => {
                vec![[inside, algorithm, A::NHR], [A::MESH, algorithm, A::NHR]]
            }
            _ => vec![[algorithm; 3], [inside, algorithm, algorithm], [inside, A::NHR, algorithm]],
        };
        let unequal = lower.iter().filter_map(|one| levels.unequal_modules(one[0], one[1]));
        let paths = unequal.chain(lower.iter().map(|&one| levels.nested(one))).chain([flat]);
        paths
            .filter(|path| algorithm == A::MESH || path.route.algorithms.contains(&algorithm))
            .collect()
    }
}
