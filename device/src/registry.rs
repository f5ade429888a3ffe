//! The templates that the kernel can expand: those built in, and those that users add.

use oxccl_shared::{Algorithm, Operation, Route, Status};

use crate::schedule::*;
use crate::upstream::BinaryBlock;

/// Custom templates that a process can hold.
pub const MAX_CUSTOM: usize = 32;

/// A schedule that a template may lack.
pub type Pattern = Option<&'static dyn Schedule>;

/// An algorithm: a name, and a schedule for each pattern that it has. Operations are composed from
/// those and their mirror images.
///
/// | Operation | Needs |
/// |---|---|
/// | Reduce-scatter | `reduce_scatter` |
/// | All-gather, barrier | `all_gather`, or else the mirror of `reduce_scatter` |
/// | Scatter, gather | `scatter` |
/// | All-to-all | `all_to_all` |
/// | All-reduce | `all_reduce`, or else `halving`, `reduce_scatter` or `reduce` and its mirror |
/// | Reduce, broadcast | `reduce`, or else `reduce_scatter` and `scatter` |
///
/// Below the top level of a hierarchy, `halving`, `reduce` and `all_reduce` will not do.
#[derive(Clone, Copy, Debug)]
pub struct Template {
    /// What an `OpParam` calls it.
    pub id: Algorithm,
    /// What people call it.
    pub name: &'static str,
    /// Leaves member `i` with the reduction of slice `i`.
    pub reduce_scatter: Pattern,
    /// An all-gather, where the mirror of `reduce_scatter` is not the best.
    pub all_gather: Pattern,
    /// Leaves the reduction of each slice with some member.
    pub halving: Pattern,
    /// Takes slice `i` from the root to member `i`.
    pub scatter: Pattern,
    /// Leaves the root with the reduction of a buffer that is not sliced.
    pub reduce: Pattern,
    /// Leaves every member with the reduction of a buffer that is not sliced, in one step.
    pub all_reduce: Pattern,
    /// Takes each member's slice `j` to member `j`: one a transfer, with no stop on the way.
    pub all_to_all: Pattern,
    /// Whether the last step of a call lands in the caller's buffer, which saves a copy. That step
    /// must bring a member at most one slice.
    pub is_direct: bool,
    /// Whether it treats its level and the level below as one group.
    pub spans_levels: bool,
    /// Whether it needs a second channel to each peer.
    pub has_two_rails: bool,
}

impl Template {
    /// A template with no schedule yet.
    pub const fn new(id: Algorithm, name: &'static str) -> Self {
        Self {
            id,
            name,
            reduce_scatter: None,
            all_gather: None,
            halving: None,
            scatter: None,
            reduce: None,
            all_reduce: None,
            all_to_all: None,
            is_direct: false,
            spans_levels: false,
            has_two_rails: false,
        }
    }
}

/// A template whose operations are all made from a reduce-scatter and a scatter.
const fn sliced(
    id: Algorithm,
    name: &'static str,
    reduce_scatter: &'static dyn Schedule,
    scatter: &'static dyn Schedule,
) -> Template {
    Template {
        reduce_scatter: Some(reduce_scatter),
        scatter: Some(scatter),
        ..Template::new(id, name)
    }
}

/// In the order of their ids.
static BUILT_IN: &[Template] = {
    use Algorithm as A;
    use HalvingDoubling as Hd;
    use Ring::{ReduceScatter, Scatter};
    &[
        Template {
            all_to_all: Some(&AllToAll),
            ..sliced(A::MESH, "mesh", &Mesh::Full, &Mesh::FromRoot)
        },
        sliced(A::RING, "ring", &ReduceScatter, &Scatter),
        Template { all_gather: Some(&Bruck), ..sliced(A::NB, "nb", &Nb, &Binomial::Forwards) },
        Template { halving: Some(&PackedNhr), ..sliced(A::NHR, "nhr", &Nhr, &Binomial::Backwards) },
        Template {
            is_direct: true,
            ..sliced(A::RING_DIRECT, "ring_direct", &ReduceScatter, &Scatter)
        },
        sliced(A::DOUBLE_RING, "double_ring", &DoubleRing(ReduceScatter), &DoubleRing(Scatter)),
        Template {
            halving: Some(&Hd::Halving),
            ..sliced(A::HALVING_DOUBLING, "halving_doubling", &Hd::ReduceScatter, &Hd::Scatter)
        },
        Template { halving: Some(&BinaryBlock), ..Template::new(A::BINARY_BLOCK, "binary_block") },
        Template { all_to_all: Some(&Pairwise), ..Template::new(A::PAIRWISE, "pairwise") },
        Template {
            reduce_scatter: Some(&Pipeline),
            spans_levels: true,
            ..Template::new(A::PIPELINE, "pipeline")
        },
        Template {
            scatter: Some(&Mesh::FromRoot),
            reduce: Some(&Mesh::ToRoot),
            ..Template::new(A::STAR, "star")
        },
        Template {
            has_two_rails: true,
            ..sliced(A::ANY_PATH, "any_path", &AnyPath(ReduceScatter), &AnyPath(Scatter))
        },
        Template {
            all_reduce: Some(&Mirror(Mesh::Full)),
            ..Template::new(A::MESH_ONE_SHOT, "mesh_one_shot")
        },
        Template { reduce: Some(&Tree), ..Template::new(A::TREE, "tree") },
        Template { reduce: Some(&Ring::Reduce), ..Template::new(A::CHAIN, "chain") },
    ]
};

static CUSTOM: [spin::Once<&Template>; MAX_CUSTOM] = [const { spin::Once::new() }; MAX_CUSTOM];

/// Every template: the built-in ones by id, then the custom ones as they were registered.
pub fn all() -> impl Iterator<Item = &'static Template> {
    BUILT_IN.iter().chain(CUSTOM.iter().map_while(|entry| entry.get().copied()))
}

/// The template with this id.
pub fn find(id: Algorithm) -> Option<&'static Template> {
    let built_in = BUILT_IN.get(id.0 as usize).filter(|template| template.id == id);
    built_in.or_else(|| all().find(|template| template.id == id))
}

/// The template with this name, in any case.
pub fn named(name: &str) -> Option<&'static Template> {
    all().find(|template| template.name.eq_ignore_ascii_case(name))
}

/// The name of the template with this id, or "unknown".
pub fn name(id: Algorithm) -> &'static str {
    find(id).map_or("unknown", |template| template.name)
}

/// Whether the template with this id [serves](Template::serves) `operation`.
pub fn serves(id: Algorithm, operation: Operation) -> bool {
    find(id).is_some_and(|template| template.serves(operation))
}

/// Whether a level of `route` needs a second channel to each peer.
pub fn needs_second_rail(route: &Route) -> bool {
    route.algorithms.into_iter().filter_map(find).any(|template| template.has_two_rails)
}

/// Adds a custom template for the rest of the process's life.
///
/// A wrong one can give wrong results, fail or hang, but its tasks stay inside the call's buffers.
///
/// # Errors
///
/// [`Status::Internal`] if its id is outside [`Algorithm::CUSTOM`], or its id or name is taken, and
/// [`Status::Unavailable`] past [`MAX_CUSTOM`].
pub fn register(template: &'static Template) -> Result<(), Status> {
    let clashes = |other: &Template| {
        other.id == template.id || other.name.eq_ignore_ascii_case(template.name)
    };
    if !Algorithm::CUSTOM.contains(&template.id.0) || BUILT_IN.iter().any(clashes) {
        return Err(Status::Internal);
    }
    // Entries fill in order, so if two threads register one id, the slower finds the faster one's
    // entry.
    for entry in &CUSTOM {
        let mut is_ours = false;
        let held = entry.call_once(|| {
            is_ours = true;
            template
        });
        if is_ours {
            return Ok(());
        } else if clashes(held) {
            return Err(Status::Internal);
        }
    }
    Err(Status::Unavailable)
}
