//! Lists the routes that a [`Policy`] leaves an operation, and prices them.

use oxccl_device::{Leg, registry};
use oxccl_shared::Algorithm as A;

use super::cost::{CostModel, LinearCost};
use super::levels::{Levels, Path, is_direct, meshes};
use super::policy::{Allowed, Nested, Policy, Wish};
use super::{Reason, tuning};
use crate::Result;
use crate::overrides::Override;
use crate::refuse;
use crate::settings::check_registered;

/// A route that the kernel accepts, and its cost.
#[derive(Clone, Debug)]
pub(super) struct Candidate {
    pub path: Path,
    pub cost: LinearCost,
    /// The shortest block for which it is offered.
    pub least_bytes: u64,
}

/// One operation's candidates. A call takes the cheapest, and the first wins a tie.
#[derive(Clone, Debug, Default)]
pub(super) struct Candidates {
    pub usual: Vec<Candidate>,
    /// Why a call takes one of the usual candidates.
    pub reason: Reason,
    /// The candidates of a call that must reduce in rank order, whatever the settings.
    pub in_rank_order: Vec<Candidate>,
    /// What the user has asked, as far as it has an effect.
    pub asked: Override,
}

/// Finds one operation's candidates.
pub(super) struct Search<'a> {
    pub policy: &'a Policy<'a>,
    pub levels: &'a Levels,
    pub model: &'a CostModel,
}

impl Search<'_> {
    /// There are none if the operation cannot run here, and an error if it cannot run as forced.
    pub fn candidates(&self) -> Result<Candidates> {
        let Policy { operation, is_strict, wish, levels_code, .. } = *self.policy;
        let granted = wish.map(|wish| self.grant(wish)).transpose()?.flatten();
        let algorithm = match wish.filter(|_| granted.is_some()) {
            Some(Wish::Preferred(algorithm) | Wish::Required(algorithm)) => Some(algorithm),
            _ => None,
        };
        let in_rank_order = match operation.shape().reduces {
            true => self.all(self.flat(&meshes(operation))),
            false => Vec::new(),
        };
        let is_route = matches!(wish, Some(Wish::Route(_)));
        let (reason, usual) = match granted {
            Some(one) if !is_strict || one.path.is_in_rank_order() => (Reason::Forced, vec![one]),
            _ if is_strict && is_route => {
                refuse!("route", "is not the flat mesh in rank order that strict mode needs")
            }
            _ if is_strict => (Reason::Strict, in_rank_order.clone()),
            _ => match self.allowed(&self.policy.allowed) {
                several if several.len() > 1 => (Reason::Cheapest, several),
                only => (Reason::Configured, only),
            },
        };
        let slices = usual.iter().flat_map(|candidate| &candidate.path.tail.slices);
        let ends = slices.filter(|it| it.count > 0).map(|it| it.displacement + it.count);
        let code = Override::code(levels_code, is_route, is_strict);
        let asked = Override { algorithm, code, least_count: ends.max().unwrap_or(0) };
        Ok(Candidates { usual, reason, in_rank_order, asked })
    }

    /// The best route that does as the user wishes, if there is one.
    fn grant(&self, wish: Wish<'_>) -> Result<Option<Candidate>> {
        let (operation, size) = (self.policy.operation, self.levels.size());
        let granted = self.first(match wish {
            Wish::Route(route) => route.paths(operation, self.levels)?,
            Wish::Preferred(algorithm) | Wish::Required(algorithm) => {
                check_registered(algorithm)?;
                self.everywhere(algorithm)
            }
        });
        match (wish, &granted) {
            (Wish::Required(A::ANY_PATH), _) if self.model.platform.is_cpu() => {
                refuse!("algorithm", "is any_path, which needs two fabrics, and CPUs have one")
            }
            (_, Some(candidate)) => self.check_custom_costs(&candidate.path)?,
            (Wish::Preferred(_), None) => {}
            (Wish::Required(algorithm), None) => {
                let name = registry::name(algorithm);
                refuse!("algorithm", "is {name}, which does not serve {operation} on {size} ranks")
            }
            (Wish::Route(_), None) => {
                refuse!("route", "has a template that cannot serve {operation} where it stands")
            }
        }
        Ok(granted)
    }

    /// Refuses a custom template whose cost could not be added up, compared or shown.
    fn check_custom_costs(&self, path: &Path) -> Result<()> {
        for Leg { algorithm, members, cost, .. } in self.phases(path).map(|phase| phase.leg) {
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

    /// `algorithm` on as many levels as it can serve, and then on fewer.
    fn everywhere(&self, algorithm: A) -> Vec<Path> {
        let (levels, level0) = (self.levels, self.policy.level0);
        let flat = levels.flat(algorithm);
        if levels.sizes[0] == levels.size() || (is_direct(algorithm) && algorithm != A::MESH) {
            return vec![flat];
        }
        let nestings = match algorithm {
            A::PIPELINE | A::ANY_PATH => {
                vec![[level0, algorithm, A::NHR], [A::MESH, algorithm, A::NHR]]
            }
            _ => vec![[algorithm; 3], [level0, algorithm, algorithm], [level0, A::NHR, algorithm]],
        };
        let unequal = nestings.iter().filter_map(|one| levels.unequal_modules(one[0], one[1]));
        let paths = unequal.chain(nestings.iter().map(|&one| levels.nested(one))).chain([flat]);
        paths.filter(|path| path.route.algorithms.contains(&algorithm)).collect()
    }

    /// The allowed routes that the kernel accepts, or if it accepts none, a flat route.
    fn allowed(&self, Allowed { flat, nested, pipeline_bytes }: &Allowed) -> Vec<Candidate> {
        let mut candidates = match nested {
            Some(nested) => self.nested(flat, nested),
            None => self.all(self.flat(flat)),
        };
        if candidates.is_empty() {
            candidates.extend(self.first(self.flat(&[A::MESH, A::NHR])));
        }
        let is_wide = |one: &Candidate| self.phases(&one.path).any(tuning::is_wide);
        if self.model.platform.is_cpu() && !candidates.iter().all(is_wide) {
            let least_bytes = tuning::least_wide_bytes(self.policy.operation, self.levels.size());
            for candidate in candidates.iter_mut().filter(|one| is_wide(one)) {
                candidate.least_bytes = least_bytes;
            }
        }
        candidates.extend(pipeline_bytes.and_then(|least_bytes| {
            let pipeline = self.price(self.levels.nested([A::MESH, A::PIPELINE, A::MESH]))?;
            Some(Candidate { least_bytes, ..pipeline })
        }));
        candidates
    }

    /// The `flat` templates' routes, and then those of `nested`.
    fn nested(&self, flat: &[A], nested: &Nested) -> Vec<Candidate> {
        let (levels, level0) = (self.levels, nested.level0);
        let whole_groups = nested.level1.iter().flat_map(|&between| {
            [levels.unequal_modules(level0, between), levels.unequal_pods(between)]
        });
        let whole_groups = self.all(whole_groups.flatten());
        if nested.keeps_groups_whole && !whole_groups.is_empty() {
            return whole_groups;
        }
        let mut paths = self.flat(flat);
        paths.extend(whole_groups.into_iter().map(|candidate| candidate.path));
        // A pipeline overlaps its ring with a mesh, whatever the level below would be.
        let below = |above, own| if above == A::PIPELINE { A::MESH } else { own };
        for &level1 in &nested.level1 {
            paths.extend(nested.level2.iter().map(|&level2| {
                let level2 = if levels.sizes[2] > 1 { level2 } else { A::MESH };
                let level1 = below(level2, level1);
                levels.nested([below(level1, level0), level1, level2])
            }));
        }
        self.all(paths.into_iter().chain(self.flat(&nested.flat_rivals)))
    }

    fn flat(&self, algorithms: &[A]) -> Vec<Path> {
        algorithms.iter().map(|&one| self.levels.flat(one)).collect()
    }

    fn phases(&self, path: &Path) -> impl Iterator<Item = super::PricedPhase> + use<> {
        let phases = self.model.phases(self.policy.operation, &path.route(), &path.tail.groups);
        phases.into_iter().flatten()
    }

    fn price(&self, path: Path) -> Option<Candidate> {
        let cost = self.model.cost(self.policy.operation, &path)?;
        Some(Candidate { path, cost, least_bytes: 0 })
    }

    /// Those of `paths` that the kernel accepts, once each.
    fn all(&self, paths: impl IntoIterator<Item = Path>) -> Vec<Candidate> {
        let mut all: Vec<Candidate> = Vec::new();
        for path in paths {
            if all.iter().all(|other| other.path != path) {
                all.extend(self.price(path));
            }
        }
        all
    }

    /// The first of `paths` that the kernel accepts.
    fn first(&self, paths: Vec<Path>) -> Option<Candidate> {
        paths.into_iter().find_map(|path| self.price(path))
    }
}
