//! The calls that make up a case: their sizes, types, roots and buffers, and the room that they
//! get.

use anyhow::Result;
use fastrand::Rng;
use oxccl::select::DeviceType;
use oxccl::{DataType, Operation, ReduceOp, registry};
use oxccl_plan::Traffic;
use oxccl_shared::chip::{self, Chip};
use oxccl_verify::{Case, Cluster, RoutedCase};

use super::matrix::Suite;
use super::routes::{self, Router};
use super::{Algo, Verify};
use crate::simulate;

/// The most ranks at which every root is tried.
const EVERY_ROOT: u32 = 9;

/// The most ranks at which a case gets both a long call and a short one. Tasks grow as the square.
const BOTH: u32 = 16;

/// The most ranks at which a batch is also tried between pairs that are drawn.
const DRAWN_PAIRS: u32 = 64;

/// A large shape's buffer, unless `--bytes` is given.
const USUAL_BYTES: u64 = 64 << 20;

/// Calls that run back to back.
#[derive(Debug)]
pub(super) struct Trial {
    pub cluster: Cluster,
    pub calls: Vec<RoutedCase>,
}

pub(super) fn can_reduce(soc: DeviceType, data_type: DataType, op: ReduceOp) -> bool {
    op.takes(data_type)
        && Chip::of(soc).is_none_or(|chip| chip.joins() || chip::reduces_locally(data_type, op))
}

impl Suite {
    /// Gives `run` each trial of each operation.
    pub(super) fn each_trial(
        &self,
        options: &Verify,
        mut run: impl FnMut(Operation, Trial) -> Result<()>,
    ) -> Result<()> {
        let (router, cluster) = (&Router::new(self)?, &Cluster::of(self.soc, &self.topology));
        for &operation in &self.operations {
            let random = self.random(operation, options.seed);
            let mut maker = Maker { suite: self, options, router, cluster, operation, random };
            for mut trial in maker.trials()? {
                trial.cluster.has_second_rail = trial.calls.iter().any(simulate::needs_second_rail);
                run(operation, trial)?;
            }
        }
        Ok(())
    }
}

struct Maker<'a> {
    suite: &'a Suite,
    options: &'a Verify,
    router: &'a Router<'a>,
    cluster: &'a Cluster,
    operation: Operation,
    random: Rng,
}

impl Maker<'_> {
    fn trials(&mut self) -> Result<Vec<Trial>> {
        let (size, is_cpu) = (self.cluster.size(), self.suite.soc == DeviceType::Cpu);
        if self.operation == Operation::BatchSendReceive && size == 1 && is_cpu {
            // The host copies a message to its own rank.
            return Ok(Vec::new());
        }
        if let Some(bytes) = self.options.bytes.or(self.suite.is_single.then_some(USUAL_BYTES)) {
            return Ok(vec![self.of_size(bytes)?]);
        }
        let mut trials = Vec::new();
        for call in self.router.all(Case::new(self.operation, size, 1), &mut self.random)? {
            trials.push(self.cramped(&call));
            if size <= EVERY_ROOT {
                trials.push(self.every_root(&call));
            }
            if self.operation == Operation::BatchSendReceive && !is_cpu && size <= DRAWN_PAIRS {
                trials.push(self.drawn_pairs(&call));
            }
        }
        if self.suite.algo == Algo::Auto && size <= BOTH {
            // As in HCCL's own tests. A CPU's chunks are a thousand times shorter than a chip's.
            let elements = self.pick([1, 13, (1 << 20) - 1, (200 << 20) + 1, 500 << 20]);
            trials.push(self.of_size(if is_cpu { elements.min(1 << 18) } else { elements } * 4)?);
        }
        Ok(trials)
    }

    fn pick<T: Copy, const N: usize>(&mut self, values: [T; N]) -> T {
        values[self.random.usize(..N)]
    }

    /// The call that a communicator would make for a buffer of `bytes`. Unless the shape is large,
    /// a second call follows: in place, from the last root and on mapped buffers.
    fn of_size(&mut self, bytes: u64) -> Result<Trial> {
        let data_type = self.options.datatype.unwrap_or(DataType::Fp32);
        let mut case = Case { data_type, ..Case::new(self.operation, self.cluster.size(), 0) };
        case.count = (bytes / (data_type.size() * case.most_blocks())).max(bytes.min(1)) as usize;
        let mut calls = vec![self.router.chosen(case)?];
        if !self.suite.is_single {
            let in_place = self.operation != Operation::BatchSendReceive;
            let case = Case { in_place, root: case.size - 1, is_ragged: true, ..case };
            calls.push(RoutedCase { mapped: u64::MAX, ..self.router.chosen(case)? });
        }
        let is_batch = self.operation == Operation::BatchSendReceive;
        let traffic = if is_batch { Traffic::Messages } else { Traffic::Collectives };
        Ok(Trial { cluster: self.cluster.clone().sized_for(traffic), calls })
    }

    /// A cluster with slots of a few lines, and sometimes few threads and short queues. AnyPath
    /// leaves short slices whole, so it gets long slots.
    fn shrunk(&mut self, call: &RoutedCase) -> (Cluster, u64) {
        let (mut cluster, size) = (self.cluster.clone(), u64::from(call.case.size));
        let slot =
            if simulate::needs_second_rail(call) { 128 << 10 } else { self.pick([256, 384, 1024]) };
        if cluster.device_type == DeviceType::Cpu {
            (cluster.staging_bytes, cluster.inline_bytes) = (2 * size * slot, self.pick([32, 96]));
            cluster.eager_bytes = self.pick([0, 128, slot]);
        } else {
            // Above level 0, whole buffers and unequal shares need more room to land in.
            let is_whole = |template: &registry::Template| !template.serves_below(self.operation);
            let templates: Vec<_> =
                routes::levels(&call.route).filter_map(registry::find).collect();
            let is_tight = !call.groups.is_empty()
                || (templates.len() > 1 && templates.into_iter().any(is_whole));
            cluster.staging_bytes =
                3 * size * slot * if is_tight { size } else { 1 } + self.pick([0, 100]);
            cluster.lanes = self.pick([2, 3, 8, cluster.lanes]);
            // A batch needs a thread for each direction, and room in their queues.
            if self.operation != Operation::BatchSendReceive {
                cluster.lanes = self.pick([1, cluster.lanes, cluster.lanes]);
                cluster.queue_depth = self.pick([cluster.queue_depth, 4]);
            }
        }
        (cluster, slot)
    }

    /// `route`'s call with about `slots` of `slot` bytes in each slice, and everything else drawn.
    fn draw(&mut self, route: &RoutedCase, slot: u64, slots: f64) -> RoutedCase {
        let (operation, size, soc) = (self.operation, route.case.size, self.suite.soc);
        let drawn = (
            self.pick([DataType::Fp32, DataType::Fp16, DataType::Int8, DataType::Fp64]),
            self.pick([ReduceOp::Sum, ReduceOp::Max, ReduceOp::Prod]),
        );
        let (data_type, op) = match self.options.datatype {
            Some(data_type) => (data_type, ReduceOp::Sum),
            None if can_reduce(soc, drawn.0, drawn.1) => drawn,
            None => (DataType::Fp32, ReduceOp::Sum),
        };
        let is_batch = operation == Operation::BatchSendReceive;
        let mut case = Case {
            data_type,
            op,
            root: if operation.shape().rooted { self.random.u32(..size) } else { 0 },
            in_place: self.random.bool() && !is_batch,
            is_ragged: true,
            ..route.case
        };
        // A chunk has a slot for each rank, unless whole buffers cross the slots in one step.
        let is_whole = |template: &registry::Template| {
            template.all_reduce.or(template.reduce).is_some_and(|schedule| !schedule.relays())
        };
        let is_cut = case.most_blocks() == 1
            && !is_batch
            && !routes::levels(&route.route).filter_map(registry::find).all(is_whole);
        let bytes = slots * slot as f64 * f64::from(if is_cut { size } else { 1 });
        case.count = (bytes as u64 / data_type.size() + self.random.u64(..3)) as usize;
        RoutedCase {
            case,
            chunk_bytes: self.pick([slot, u64::MAX]),
            direct_bytes: self.pick([0, 0, slot, u64::MAX]),
            mapped: self.pick([0, u64::MAX, 0x9e37_79b9_7f4a_7c15]),
            has_barrier: size <= EVERY_ROOT && self.random.u32(..4) == 0,
            reduces_in_transit: self.random.bool(),
            is_unbatched: size > 1 && self.random.bool(),
            ..route.clone()
        }
    }

    /// A call of three chunks, so that both banks are used and the first again, beside a short one
    /// with a template's parameters. On many ranks: one of two chunks, or a short one.
    fn cramped(&mut self, route: &RoutedCase) -> Trial {
        let (cluster, slot) = self.shrunk(route);
        let short = self.pick([0.0, 0.05, 0.6]);
        if route.case.size > BOTH {
            let slots = self.pick([1.3, 1.3, short]);
            let mut call = self.draw(route, slot, slots);
            if self.random.u32(..3) == 0 {
                routes::twist(&mut call, &mut self.random);
            }
            return Trial { cluster, calls: vec![call] };
        }
        let mut calls = vec![self.draw(route, slot, 2.3), self.draw(route, slot, short)];
        calls[1].case.in_place =
            !calls[0].case.in_place && self.operation != Operation::BatchSendReceive;
        routes::twist(&mut calls[1], &mut self.random);
        self.random.shuffle(&mut calls);
        Trial { cluster, calls }
    }

    /// Batches between a few pairs, and between all. On few ranks one takes several launches.
    fn drawn_pairs(&mut self, route: &RoutedCase) -> Trial {
        let (cluster, slot) = self.shrunk(route);
        let long = if route.case.size <= EVERY_ROOT { 250.0 } else { 2.3 };
        let call = |(density, slots)| {
            let mut call = self.draw(route, slot, slots);
            (call.case.density, call.case.seed) = (density, self.random.u64(..));
            RoutedCase { is_unbatched: false, ..call }
        };
        Trial { cluster, calls: [(20, long), (100, 1.4), (50, 0.3)].map(call).into() }
    }

    /// A call from each root, or two if there is none, and then two with a template's parameters.
    fn every_root(&mut self, route: &RoutedCase) -> Trial {
        let (cluster, slot) = self.shrunk(route);
        let is_rooted = self.operation.shape().rooted;
        let plain = if is_rooted { route.case.size } else { 2 };
        let call = |index| {
            let slots = self.pick([0.0, 0.3, 1.0, 1.4, 3.1]);
            let mut call = self.draw(route, slot, slots);
            if index >= plain {
                routes::twist(&mut call, &mut self.random);
            } else if is_rooted {
                call.case.root = index;
            }
            call
        };
        Trial { cluster, calls: (0..plain + 2).map(call).collect() }
    }
}
